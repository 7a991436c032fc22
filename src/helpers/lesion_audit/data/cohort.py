"""A study's rows: roles, typed fields, subgroups, exclusions and photos."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from hashlib import sha256
from itertools import combinations
from typing import Any, Self

import pandas as pd

from lesion_audit.base.cache import digest
from lesion_audit.base.privacy import FEWEST_PATIENTS, NOT_RECORDED, Privacy, regrouped, settle
from lesion_audit.data.forms import ALIKE, named_blocks
from lesion_audit.data.parsing import typed
from lesion_audit.data.photos import FAULTS, SIDE, Photos
from lesion_audit.data.splits import TRAINING, held_out, stratified_folds
from lesion_audit.data.study import Study
from lesion_audit.stats.bootstrap import Bootstrap
from lesion_audit.stats.estimate_table import CROSSED

UNKNOWN = "UNK"
MOST_CROSSED = 60
FRAMES = ("rows", "fields", "unknown", "subgroups", "others")


@dataclass(frozen=True)
class Cohort:
    """Frames that share one index, a row an image, in an order that the file's cannot change."""

    study: Study
    # image_id, patient_id, group, label, cancer; and if given, lesion_id, biopsied, photo, side
    rows: pd.DataFrame
    fields: pd.DataFrame  # floats, or categories (True and False, for yes or no); a blank is NaN
    unknown: pd.DataFrame  # where a field holds an unknown marker
    subgroups: pd.DataFrame
    others: pd.DataFrame  # the table's remaining columns, as text: screened, never inputs
    excluded: pd.DataFrame  # the rows left out: reason, label, and their subgroups
    imported: pd.DataFrame  # predictions that came with the table: model, predicted, p_<class>
    notes: tuple[str, ...] = ()  # how the table was read, where a reader could doubt it
    privacy: Privacy = field(default_factory=Privacy)
    probes: Mapping[str, Any] = field(default_factory=dict)  # of each trained model, once tried

    def __len__(self) -> int:
        return len(self.rows)

    @property
    def classes(self) -> list[str]:
        return list(self.rows["label"].cat.categories)

    def classes_to_plot(self, most: int = 12) -> list[str]:
        """The commonest classes; none, if results by class are withheld."""
        sizes = self.rows["patient_id"].groupby(self.rows["label"], observed=True).nunique()
        shown = sizes.nlargest(most if self.may_show(self.rows["label"]) else 0).index
        return [name for name in self.classes if name in shown]

    @property
    def malignant(self) -> list[str]:
        cancers = set(self.rows["label"][self.rows["cancer"]])
        return [name for name in self.classes if name in cancers]

    @property
    def unit(self) -> str:
        """What is kept whole in splits and resampled, in the plural."""
        spec = self.study.spec.cohort
        if spec.patient_id or spec.lesion_id:
            return "patients" if spec.patient_id else "lesions"
        return "photo clusters" if spec.near_duplicates else "cases"

    @property
    def resamples(self) -> int:
        """10,000, falling to 1,000 for large cohorts, whose intervals are narrow in any case."""
        usual = max(1_000, min(10_000, round(10**8 // len(self), -3)))
        return self.study.spec.resamples or usual

    @cached_property
    def supports(self) -> set[str]:
        tone = self.study.spec.cohort.subgroups.get("tone")
        has = {
            "photos": "photo" in self.rows,
            "fields": not self.fields.columns.empty,
            "reference": self.study.spec.fits_reference_models,
            "model": self.study.spec.callable_models,
            "papers": self.study.spec.reproduces_papers,
            # The order of a scale is never guessed.
            "tone": tone and (tone.groups or tone.bins) and len(self.for_sharing(print).tones) > 1,
        }
        return {name for name, present in has.items() if present}

    @property
    def caveats(self) -> list[str]:
        """What a reader of any figure should know about these rows."""
        notes, spec = list(self.notes), self.study.spec.cohort
        if not spec.patient_id:
            taken = "rows" if self.unit == "cases" else self.unit
            notes.append(f"There is no patient id, so {taken} were taken as independent.")
        if spec.one_case_a_lesion:
            notes.append(
                "A lesion's photos are pooled and scored as one; counts of images are of lesions."
            )
        side = self.rows["side"].max() if "side" in self.rows else None
        if side and side <= SIDE and self.study.spec.published.larger_photos:
            notes.append(
                f"The photos used here are reduced copies, {side:.0f} px on the short side."
            )
        if absent := len(self.without_photo):
            notes.append(f"This is a part of the data set: {absent:,} rows lack a usable photo.")
        return notes

    @property
    def without_photo(self) -> pd.DataFrame:
        return self.excluded[self.excluded["reason"].isin(FAULTS)]

    @property
    def photos(self) -> Photos:
        return Photos(self.study.cache)

    @cached_property
    def photo_files(self) -> pd.DataFrame:
        """The `path` of each row's photo, and the hash of its `content`."""
        folder = self.study.folder / (self.study.spec.cohort.photos or "")
        found = self.photos.files(folder, list(self.rows["image_id"]), list(self.rows["photo"]))
        return found.set_axis(self.rows.index)

    @property
    def complete(self) -> pd.Series:
        """Rows with no blank field. An unknown marker is an answer, not a blank."""
        return ~self.blank.any(axis=1)

    @property
    def blank(self) -> pd.DataFrame:
        return self.fields.isna() & ~self.unknown

    @property
    def answers(self) -> pd.DataFrame:
        """The fields where they hold a real answer: neither blank nor unknown."""
        return self.fields.mask(self.unknown)

    @property
    def blocks(self) -> dict[str, list[str]]:
        """The fields of each form: those that the study file names, and any found in the data."""
        return named_blocks(self.blank, self.study.spec.cohort.blocks)

    @property
    def unused(self) -> pd.DataFrame:
        """The columns that no model is given, each as numbers or as text."""
        read = {name: typed(column).where(column != "") for name, column in self.others.items()}
        return pd.DataFrame(read, self.rows.index)

    @property
    def gaps(self) -> dict[tuple[str, str], pd.Series]:
        """Where each form, field or unused column is `blank`, and each field `unknown`."""
        blank, gaps = self.blank.join(self.unused.isna()), {}
        for form, members in self.blocks.items():
            gaps["blank", form] = whole = self.blank[members].all(axis=1)
            alike = [name for name in members if whole.sum() >= ALIKE * self.blank[name].sum()]
            blank = blank.drop(columns=alike, errors="ignore")
        gaps |= {("blank", name): column for name, column in blank.items()}
        gaps |= {("unknown", name): column for name, column in self.unknown.items()}
        return {key: gap for key, gap in gaps.items() if gap.any() and not gap.all()}

    @property
    def tones(self) -> list[str]:
        """The recorded groups of skin tone that have rows, in the study file's order."""
        present = self.subgroups["tone"].cat.remove_unused_categories().cat.categories
        return list(present.drop(NOT_RECORDED, errors="ignore"))

    def crossed(self, pairs: Iterable[Sequence[str]] = ()) -> pd.DataFrame:
        """Each row's group where two attributes cross: these pairs, or every pair."""
        crossings = pd.DataFrame(index=self.rows.index)
        for first, second in pairs or combinations(self.subgroups, 2):
            cells = self.subgroups.groupby([first, second], observed=True)
            if cells.ngroups <= MOST_CROSSED:
                names = [f"{first} {a}{CROSSED}{second} {b}" for a, b in cells.size().index]
                crossings[first + CROSSED + second] = pd.Categorical.from_codes(
                    cells.ngroup(), names
                )
        return crossings

    @property
    def imported_predictions(self) -> dict[str, pd.DataFrame]:
        """A predictions table for each model that came with the cohort's table."""
        known = self.rows[["image_id", "patient_id", "label"]]
        return {
            model: known.join(own.drop(columns="model").dropna(axis=1, how="all"), how="inner")
            for model, own in self.imported.groupby("model", sort=False)
        }

    def bootstrap(self, of: Self | None = None, unit: str = "patient_id") -> Bootstrap:
        """Resamples of these patients or, with the same settings, `of` another cohort."""
        of, spec = self if of is None else of, self.study.spec
        origin = "" if spec.cohort.image_id else self.digest
        return Bootstrap(
            of.rows, self.malignant, self.resamples, spec.seed, of.privacy, unit, origin
        )

    def for_sharing(self, tell: Callable[[str], None]) -> Self:
        """With small groups merged, and fine tables withheld, unless the data are public."""
        if self.study.spec.public:
            return self
        ordered = [n for n, s in self.study.spec.cohort.subgroups.items() if s.groups or s.bins]
        groups, untested = settle(
            self.subgroups, self.rows["patient_id"], self.rows["cancer"], ordered
        )
        merged = {n: dict(zip(self.subgroups[n], groups[n], strict=True)) for n in untested}
        excluded = self.excluded.assign(
            **{n: self.excluded[n].map(new) for n, new in merged.items()}
        )
        return replace(self, subgroups=groups, excluded=excluded, privacy=Privacy(tell, untested))

    def may_show(self, *columns: pd.Series) -> bool:
        """Whether a table that crosses these columns may be published."""
        return self.privacy.allows(self.rows["patient_id"], *columns)

    def pooled(self, column: pd.Series, most: int = 12) -> pd.Series:
        """A column's values, the rarest merged until `most` are left and each may be shown."""
        column, patients = (
            column.astype("category").cat.remove_unused_categories(),
            self.rows["patient_id"],
        )
        sizes = patients.groupby(column.cat.codes).nunique().sort_values(kind="stable")
        rare = set(sizes.index[: len(sizes) - most + 1] if len(sizes) > most else [])
        if self.privacy.tell:
            rare |= set(sizes.index[sizes < FEWEST_PATIENTS])
        if rare:
            kept = [[place] for place in sorted(set(sizes.index) - rare)]
            column = regrouped(
                column, [*kept, sorted(rare)], unnamed=rare if self.privacy.tell else ()
            )
        if self.may_show(column, self.rows["cancer"]):
            return column
        return settle(column.to_frame("pooled"), patients, self.rows["cancer"])[0]["pooled"]

    @cached_property
    def folds(self) -> pd.Series:
        return self.split(self.study.spec.seed)

    @property
    def fold_draws(self) -> list[pd.Series]:
        """The study's `draws` of the folds, starting with `folds`. No other seed shares one."""
        spec = self.study.spec
        return [self.split(spec.seed + 10**6 * draw) for draw in range(spec.draws)]

    def split(self, seed: int, by_image: bool = False, first_only: bool = False) -> pd.Series:
        """A fold for each row. `by_image` lets patients leak, to measure how that flatters.

        With `first_only`, one fold is tested and the other rows only ever train.
        """
        groups = self.rows.index.to_series() if by_image else self.rows["group"]
        folds = stratified_folds(self.rows, groups, self.study.spec.folds, seed)
        return folds.where(folds == 0, TRAINING) if first_only else folds

    def hold_out(self, share: float, seed: int) -> pd.Series:
        """Images drawn at random: a `share` to test on, and as many to validate on."""
        return held_out(self.rows["label"], share, seed)

    def tested_on(self, other: Self) -> tuple[Self, pd.Series]:
        """Both cohorts as one, and folds under which this one trains and the other is tested."""
        rows = pd.concat([self.rows, other.rows], join="inner")
        fields, groups = pd.concat([self.fields, other.fields]), self.subgroups.reindex(rows.index)
        both = replace(self, rows=rows, fields=fields, subgroups=groups)
        return both, pd.Series(0, rows.index).mask(rows.index.isin(self.rows.index), TRAINING)

    def subset(self, keep: pd.Series | pd.Index) -> Self:
        """Some of the rows, under their old index, with folds of their own."""
        frames = {name: getattr(self, name).loc[keep] for name in FRAMES}
        imported = self.imported[self.imported.index.isin(frames["rows"].index)]
        return replace(self, imported=imported, **frames)

    def sample(self, per_class: int, seed: int) -> Self:
        """At most `per_class` images of each class, drawn at random."""
        shuffled = self.rows.sample(frac=1, random_state=seed)
        return self.subset(
            shuffled.groupby("label", observed=True).head(per_class).index.sort_values()
        )

    @property
    def inputs_digest(self) -> str:
        versions = [found["version"] for found in self.probes.values()]
        return digest(self.digest, self.study.spec.model_dump(exclude={"notebooks"}), versions)

    @cached_property
    def rows_digest(self) -> str:
        """Of what predictions were made from. Regrouping the subgroups leaves it alone."""
        return digest(_row_hashes(self.rows.join(self.fields.add_prefix("field:"))))

    @cached_property
    def digest(self) -> str:
        frames = [getattr(self, name) for name in (*FRAMES, "excluded", "imported")]
        return digest([(list(frame), _row_hashes(frame)) for frame in frames])


def _row_hashes(frame: pd.DataFrame) -> str:
    return sha256(pd.util.hash_pandas_object(frame).to_numpy().tobytes()).hexdigest()
