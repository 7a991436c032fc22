"""A study's rows: roles, typed fields, subgroups, exclusions and photos."""

from dataclasses import dataclass, replace
from functools import cached_property
from hashlib import sha256
from typing import Self

import pandas as pd

from lesion_audit.base.cache import digest
from lesion_audit.base.privacy import FEWEST_PATIENTS
from lesion_audit.data.photos import FAULTS, SIDE, Photos
from lesion_audit.data.splits import stratified_folds
from lesion_audit.data.study import Study

UNKNOWN = "UNK"
NOT_RECORDED = "not recorded"
FRAMES = ("rows", "fields", "unknown", "subgroups", "others")


@dataclass(frozen=True)
class Cohort:
    """Frames that share one index, a row an image, in an order that the file's cannot change."""

    study: Study
    # image_id, patient_id, group, label, cancer; and if given, lesion_id, biopsied, photo, side
    rows: pd.DataFrame
    fields: pd.DataFrame  # numbers as floats, the rest as categories; a blank is NaN
    unknown: pd.DataFrame  # where a field holds an unknown marker
    subgroups: pd.DataFrame
    others: pd.DataFrame  # the table's remaining columns, as text: screened, never inputs
    excluded: pd.DataFrame  # the rows left out: reason, label, and their subgroups
    imported: pd.DataFrame  # predictions that came with the table: model, predicted, p_<class>
    notes: tuple[str, ...] = ()  # how the table was read, where a reader could doubt it

    def __len__(self) -> int:
        return len(self.rows)

    @property
    def classes(self) -> list[str]:
        return list(self.rows["label"].cat.categories)

    def classes_to_plot(self, most: int = 12) -> list[str]:
        """The commonest classes, without any that has too few patients to show."""
        sizes = self.rows["patient_id"].groupby(self.rows["label"], observed=True).nunique()
        shown = sizes[sizes >= FEWEST_PATIENTS].nlargest(most).index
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

    @property
    def supports(self) -> set[str]:
        tone = self.study.spec.cohort.subgroups.get("tone")
        has = {
            "photos": "photo" in self.rows,
            "fields": not self.fields.columns.empty,
            "tone": tone and (tone.groups or tone.bins),  # the order of a scale is never guessed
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

    @property
    def complete(self) -> pd.Series:
        """Rows with no blank field. An unknown marker is an answer, not a blank."""
        return ~self.blank.any(axis=1)

    @property
    def blank(self) -> pd.DataFrame:
        return self.fields.isna() & ~self.unknown

    @cached_property
    def folds(self) -> pd.Series:
        return self.split(self.study.spec.seed)

    def split(self, seed: int, by_image: bool = False) -> pd.Series:
        """A fold for each row. `by_image` lets patients leak, to measure how that flatters."""
        groups = self.rows.index.to_series() if by_image else self.rows["group"]
        return stratified_folds(self.rows["label"], groups, self.study.spec.folds, seed)

    def subset(self, keep: pd.Series | pd.Index) -> Self:
        """Some of the rows, under their old index, with folds of their own."""
        return replace(self, **{name: getattr(self, name).loc[keep] for name in FRAMES})

    def sample(self, per_class: int, seed: int) -> Self:
        """At most `per_class` images of each class, drawn at random."""
        shuffled = self.rows.sample(frac=1, random_state=seed)
        return self.subset(
            shuffled.groupby("label", observed=True).head(per_class).index.sort_values()
        )

    @property
    def inputs_digest(self) -> str:
        return digest(self.digest, self.study.spec.model_dump(exclude={"notebooks"}))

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
