"""A study's rows: roles, typed fields, subgroups, exclusions and photos."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np
import pandas as pd

from helpers import demo, values
from helpers.cache import digest
from helpers.errors import AuditError, listing, refuse, suggestion
from helpers.photos import Photos, stem
from helpers.schema import CohortSpec, Kind, Subgroup
from helpers.splits import linked_groups, stratified_folds
from helpers.study import Study
from helpers.tables import read_table

UNKNOWN = "UNK"
NOT_RECORDED = "not recorded"
MOST_CLASSES = 200


@dataclass(frozen=True)
class Cohort:
    """Frames that share one index, a row an image, in an order that the file's cannot change."""

    study: Study
    rows: (
        pd.DataFrame
    )  # image_id, patient_id, group, label, cancer; lesion_id, biopsied, photo, side
    fields: pd.DataFrame  # numbers as floats, the rest as categories; a blank is NaN
    unknown: pd.DataFrame  # where a field holds an unknown marker
    subgroups: pd.DataFrame
    others: pd.DataFrame  # the table's remaining columns, as text: screened, never inputs
    excluded: pd.DataFrame  # the rows left out: reason, label, and their subgroups

    def __len__(self) -> int:
        return len(self.rows)

    @property
    def classes(self) -> list[str]:
        return list(self.rows["label"].cat.categories)

    @property
    def malignant(self) -> list[str]:
        return [name for name in self.classes if name in self.study.spec.cohort.malignant]

    @property
    def unit(self) -> str:
        """What is kept whole in splits and resampled, in the plural."""
        spec = self.study.spec.cohort
        return "patients" if spec.patient_id else "lesions" if spec.lesion_id else "cases"

    @property
    def supports(self) -> set[str]:
        has = {
            "photos": "photo" in self.rows,
            "fields": not self.fields.columns.empty,
            "tone": "tone" in self.subgroups,
        }
        return {name for name, present in has.items() if present}

    @property
    def caveats(self) -> list[str]:
        """How these data fall short of the published ones."""
        notes = []
        side = self.study.spec.published.photo_side
        if side and "side" in self.rows and self.rows["side"].max() < side / 2:
            longest = self.rows["side"].max()
            notes.append(f"The photos used here are reduced copies, at most {longest:.0f} px.")
        if absent := self.excluded["reason"].str.startswith("photo").sum():
            notes.append(f"This is a part of the data set: {absent:,} rows lack a usable photo.")
        return notes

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
        frames = ("rows", "fields", "unknown", "subgroups", "others")
        return replace(self, **{name: getattr(self, name).loc[keep] for name in frames})

    def sample(self, per_class: int, seed: int) -> Self:
        """At most `per_class` images of each class, drawn at random."""
        shuffled = self.rows.sample(frac=1, random_state=seed)
        return self.subset(
            shuffled.groupby("label", observed=True).head(per_class).index.sort_values()
        )

    @cached_property
    def digest(self) -> str:
        frames = (self.rows, self.fields, self.unknown, self.subgroups, self.others, self.excluded)
        return digest([frame.to_csv(index=False, lineterminator="\n") for frame in frames])


def load_cohort(study: Study) -> Cohort:
    spec = study.spec.cohort
    if study.spec.synthetic:
        demo.ensure(study.folder)
    if not study.has_data:
        raise AuditError(f"{study.name}: {study.how_to_get_data()}")
    table = _tidy(read_table(study.folder / spec.table, spec.columns), spec)
    unknown = table[list(spec.fields)].apply(values.among, values=spec.unknown).astype(bool)

    # Every column is read before any is refused, so the user hears of all faults at once.
    problems: list[str] = []

    def frame(readers: dict[str, Callable[[str], pd.Series]]) -> pd.DataFrame:
        columns = {}
        for name, read in readers.items():
            try:
                columns[name] = read(name)
            except AuditError as error:
                problems.append(f"{spec.table}, {error}")
        return pd.DataFrame(columns, index=table.index)

    rows = frame(_role_readers(table, spec))
    fields = frame(
        dict.fromkeys(spec.fields, lambda n: _field(table[n], unknown[n], spec.fields[n]))
    )
    subgroups = frame(
        dict.fromkeys(spec.subgroups, lambda n: _subgroup(table, spec.subgroups[n], spec.unknown))
    )
    refuse(list(dict.fromkeys(problems)))

    others = table.drop(columns=[spec.label, *spec.id_columns, *spec.fields])
    reason = _exclude(study, rows)
    excluded = subgroups.assign(label=rows["label"], reason=reason)[reason != ""]
    order = rows[reason == ""].sort_values("image_id").index
    rows, fields, unknown, subgroups, others = (
        each.loc[order].reset_index(drop=True)
        for each in (rows, fields, unknown, subgroups, others)
    )
    excluded = excluded.sort_values(list(excluded)).reset_index(drop=True)
    return Cohort(study, _finish(rows, study), fields, unknown, subgroups, others, excluded)


def _tidy(table: pd.DataFrame, spec: CohortSpec) -> pd.DataFrame:
    for name, changes in spec.recode.items():
        for old, new in changes.items():
            table.loc[values.among(table[name], [old]), name] = new
    return table.mask(table.apply(values.among, values=spec.blank), "") if spec.blank else table


def _role_readers(table: pd.DataFrame, spec: CohortSpec) -> dict[str, Callable[[str], pd.Series]]:
    def ids(role: str) -> pd.Series:
        column = table[getattr(spec, role)]
        values.refuse_cells(column[column == ""], "an id is empty")
        values.refuse_cells(
            column[column.str.fullmatch(r"\d[.,]\d+E\+\d+")], "a spreadsheet has rounded this id"
        )
        if role != "image_id":
            return values.categories(column)
        repeated = column.map(stem).str.casefold().duplicated()
        values.refuse_cells(column[repeated], "an image is listed more than once")
        return column

    def numbered(_: str) -> pd.Series:
        # Numbered by content, so that sorting the file changes no result.
        rank = table[spec.columns].apply(values.canonicals).sort_values(spec.columns).index
        return pd.Series([f"row-{i:07d}" for i in range(len(table))], rank)

    def label(_: str) -> pd.Series:
        column = table[spec.label].mask(values.among(table[spec.label], spec.unknown), "")
        read = values.categories(column, [*spec.malignant, *spec.classes])
        if spec.classes:
            stray = read[~read.isin(["", *spec.classes])]
            values.refuse_cells(stray, "not among cohort.classes")
        return read

    readers: dict[str, Callable[[str], pd.Series]] = {"image_id": numbered, "label": label}
    readers |= {
        role: ids for role in ("image_id", "patient_id", "lesion_id") if getattr(spec, role)
    }
    if biopsied := spec.biopsied:
        readers["biopsied"] = lambda _: values.selected(table[biopsied.column], biopsied.values)
    return readers


def _field(column: pd.Series, unknown: pd.Series, kind: Kind) -> pd.Series:
    answers = column.mask(unknown, "")
    if kind == "number":
        return values.numbers(answers)
    read = values.booleans(answers) if kind == "boolean" else values.categories(answers)
    return _as_category(read.mask(unknown, UNKNOWN))


def _as_category(column: pd.Series) -> pd.Series:
    filled = column.where(column != "")
    return filled.astype(pd.CategoricalDtype(values.natural_order(filled.dropna().unique())))


def _subgroup(table: pd.DataFrame, spec: Subgroup, unknown: list[str]) -> pd.Series:
    column = table[spec.column].mask(values.among(table[spec.column], unknown), "")
    if spec.bins:
        read = values.banded(column, spec.bins)
    elif spec.groups:
        read = values.grouped(column, spec.groups)
    else:
        read = _as_category(values.categories(column, [NOT_RECORDED]))
    if read.notna().all():
        return read
    names = [*read.cat.categories.drop(NOT_RECORDED, errors="ignore"), NOT_RECORDED]
    return read.cat.set_categories(names).fillna(NOT_RECORDED)


def _exclude(study: Study, rows: pd.DataFrame) -> pd.Series:
    """Why each row is left out, or "". Adds the photos' keys to `rows` on the way."""
    spec = study.spec.cohort
    reason = pd.Series(np.where(rows["label"] == "", "no diagnosis", ""), rows.index, dtype=object)
    if spec.photos is None:
        return reason
    wanted = rows["image_id"][reason == ""]
    folder = study.folder / spec.photos
    found = Photos(study.cache).ingest(folder, list(wanted)).set_axis(wanted.index)
    if not spec.allow_missing_photos:
        refuse(
            [
                f"{fault.capitalize()} in {folder}, for {len(names):,} of {len(wanted):,} rows: "
                f"{listing(names)}. To go on without them, set cohort.allow_missing_photos: true."
                for fault, names in wanted.groupby(found["fault"])
                if fault
            ]
        )
    rows[["photo", "side"]] = found[["photo", "side"]]
    reason[wanted.index] = found["fault"]
    return reason


def _finish(rows: pd.DataFrame, study: Study) -> pd.DataFrame:
    spec = study.spec.cohort
    classes = values.natural_order(rows["label"].unique())
    problems = [
        f"cohort.malignant names '{name}', which no row has. {suggestion(name, classes)}"
        for name in spec.malignant
        if name not in classes and name not in spec.classes
    ]
    if not 2 <= len(classes) <= MOST_CLASSES:
        problems.append(f"'{spec.label}' holds {len(classes)} classes; 2 to {MOST_CLASSES} fit.")
    refuse(problems)
    rows["cancer"] = rows["label"].isin(spec.malignant)
    rows["label"] = rows["label"].astype(pd.CategoricalDtype(classes))
    if "patient_id" in rows:
        links = ["patient_id"]
    else:
        links = ["lesion_id" if "lesion_id" in rows else "image_id"]
    rows["group"] = linked_groups(rows[links + ["photo"] * ("photo" in rows)])
    if "patient_id" not in rows:
        rows["patient_id"] = rows.groupby("group")[links[0]].transform("first")
    return rows
