"""From a study file to its cohort: read each column by its role, then find the photos."""

from collections.abc import Callable

import numpy as np
import pandas as pd

from lesion_audit.base.errors import AuditError, listing, refuse, suggestion
from lesion_audit.data import demo, parsing
from lesion_audit.data.cohort import NOT_RECORDED, UNKNOWN, Cohort
from lesion_audit.data.imported import read_imported
from lesion_audit.data.joined_table import JoinedTable
from lesion_audit.data.photos import MOST_PIXELS, Photos, find, stem
from lesion_audit.data.schema import CohortSpec, Kind, Subgroup
from lesion_audit.data.splits import linked_groups
from lesion_audit.data.study import Study

MOST_CLASSES = 200
MOST_GROUPS = 100
Readers = dict[str, Callable[[str], pd.Series]]


def absent_data(study: Study) -> str | None:
    """What to do if the study's table, or every one of its photos, is not there."""
    photos = study.spec.cohort.photos
    if not study.has_data:
        return study.how_to_get_data()
    if photos is not None and not study.spec.synthetic and not find(study.folder / photos):
        return study.how_to_get_data("photo")
    return None


def read_cohort(study: Study) -> Cohort:
    spec, given = study.spec.cohort, study.spec.predictions
    if study.spec.synthetic:
        demo.ensure(study.folder)
    if not study.has_data:
        raise AuditError(f"{study.name}: {study.how_to_get_data()}")
    needed = list(dict.fromkeys([*spec.columns, *(given.columns if given else [])]))
    sheet = JoinedTable(study.folder, spec.table, spec.join, needed)
    sheet.ids = spec.id_columns
    _tidy(sheet.cells, spec)
    filtered = sheet.narrow(spec.where, spec.exclude)
    table = sheet.cells

    unknown = sheet.read(
        dict.fromkeys(spec.fields, lambda n: parsing.among(table[n], spec.unknown))
    )
    rows = sheet.read(_roles(table, spec, needed))
    fields = sheet.read(
        dict.fromkeys(spec.fields, lambda n: _field(table[n], unknown[n], spec.fields[n]))
    )
    subgroups = sheet.read(
        dict.fromkeys(spec.subgroups, lambda n: _subgroup(table, spec.subgroups[n], spec.unknown))
    )
    reason = _exclusions(study, rows, sheet.problems)
    if "label" in rows:
        _mark_cancers(rows, spec, sheet.problems)
    sheet.refuse()

    kept = reason == ""
    excluded = subgroups.assign(label=rows["label"], reason=reason)[~kept].astype(object)
    excluded = pd.concat([excluded, filtered.to_frame("reason")])
    rows = rows[kept].sort_values("image_id")
    imported = pd.DataFrame({"model": []})
    if given:
        imported = read_imported(sheet, rows, given)
    images, rows = rows.index, _finish(rows, spec, sheet)
    pooled = pd.DataFrame({"reason": "pooled into its lesion"}, images.difference(rows.index))
    excluded = pd.concat([excluded, pooled]).sort_values(list(excluded)).reset_index(drop=True)
    used = [*spec.label_columns, *spec.id_columns, *spec.fields, *(given.columns if given else [])]
    others = table.drop(columns=used).apply(parsing.canonicals)
    frames = [
        each.loc[rows.index].reset_index(drop=True)
        for each in (rows, fields, unknown, subgroups, others)
    ]
    imported.index = rows.index.get_indexer(imported.index)
    rows, fields, unknown, subgroups, others = frames
    return Cohort(study, rows, fields, unknown, subgroups, others, excluded, imported)


def _tidy(table: pd.DataFrame, spec: CohortSpec) -> None:
    for name, changes in spec.recode.items():
        renamed = parsing.canonicals(table[name]).map(
            {parsing.canonical(k): v for k, v in changes.items()}
        )
        table[name] = renamed.where(renamed.notna(), table[name]).astype(object)
    for name in table if spec.blank else ():
        table.loc[parsing.among(table[name], spec.blank), name] = ""


def _roles(table: pd.DataFrame, spec: CohortSpec, needed: list[str]) -> Readers:
    def ids(role: str) -> pd.Series:
        column = table[getattr(spec, role)]
        column = column.mask(parsing.among(column, spec.unknown), "")
        if role != "lesion_id":
            parsing.refuse_cells(table[column.name][column == ""], "an id is missing")
        parsing.refuse_cells(
            column[column.str.fullmatch(r"\d[.,]\d+E\+[1-9]\d")],
            "a spreadsheet has rounded this id",
        )
        if role != "image_id":
            return parsing.categories(column)
        repeated = column.map(stem).str.casefold().duplicated()
        parsing.refuse_cells(column[repeated], "an image is listed more than once")
        return column.str.replace(r"^(\d+)\.0$", r"\1", regex=True)

    def numbered(_: str) -> pd.Series:
        # Numbered by content, so that sorting the file changes no result.
        rank = table[needed].apply(parsing.typed).sort_values(needed).index
        return pd.Series([f"row-{i:07d}" for i in range(len(table))], rank)

    readers: Readers = {"image_id": numbered, "label": lambda _: read_label(table, spec)}
    readers |= {
        role: ids for role in ("image_id", "patient_id", "lesion_id") if getattr(spec, role)
    }
    if biopsied := spec.biopsied:
        readers["biopsied"] = lambda _: parsing.selected(table[biopsied.column], biopsied.values)
    return readers


def read_label(table: pd.DataFrame, spec: CohortSpec) -> pd.Series:
    if not isinstance(spec.label, str):
        marked = table[spec.label].apply(parsing.booleans) == "True"
        parsing.refuse_cells(
            table[spec.label[0]][marked.sum(axis=1) > 1], "the row has several labels"
        )
        return marked.idxmax(axis=1).where(marked.any(axis=1), "").astype(object)
    column = table[spec.label].mask(parsing.among(table[spec.label], spec.unknown), "")
    if parsing.is_boolean(column):  # one spelling for yes and one for no, however they were saved
        column = parsing.one_spelling(column, [*spec.malignant, *spec.classes])
    read = parsing.categories(column, [*spec.malignant, *spec.classes])
    parsing.refuse_cells(
        read[parsing.among(read, parsing.MISSING_WORDS) & ~read.isin(spec.classes)],
        "unclear whether this is a class or a gap; list it under cohort.classes or cohort.blank",
    )
    if spec.classes:
        parsing.refuse_cells(read[~read.isin(["", *spec.classes])], "not among cohort.classes")
    return read


def _field(column: pd.Series, unknown: pd.Series, kind: Kind) -> pd.Series:
    answers = column.mask(unknown, "")
    if kind == "number":
        return parsing.numbers(answers)
    read = parsing.booleans(answers) if kind == "boolean" else parsing.categories(answers)
    parsing.refuse_cells(
        read[read == UNKNOWN],
        "this is how we write unknown; list it under cohort.unknown, or recode it",
    )
    return _as_category(read.mask(unknown, UNKNOWN))


def _as_category(column: pd.Series) -> pd.Series:
    filled = column.where(column != "")
    return filled.astype(pd.CategoricalDtype(parsing.natural_order(filled.dropna().unique())))


def _subgroup(table: pd.DataFrame, spec: Subgroup, unknown: list[str]) -> pd.Series:
    column = table[spec.column].mask(parsing.among(table[spec.column], unknown), "")
    if spec.bins:
        read = parsing.banded(column, spec.bins)
    elif spec.groups:
        read = parsing.grouped(column, spec.groups, spec.contains)
    else:
        column = parsing.one_spelling(column, []) if parsing.is_boolean(column) else column
        read = _as_category(parsing.categories(column, [NOT_RECORDED]))
    if read.nunique() > MOST_GROUPS:
        parsing.refuse_cells(column, f"over {MOST_GROUPS} different values; give bins or groups")
    parsing.refuse_cells(column[read == "all"], "'all' means everyone here; recode it")
    if read.notna().all():
        return read
    names = [*read.cat.categories.drop(NOT_RECORDED, errors="ignore"), NOT_RECORDED]
    return read.cat.set_categories(names).fillna(NOT_RECORDED)


def _exclusions(study: Study, rows: pd.DataFrame, problems: list[str]) -> pd.Series:
    """Why each row is left out, or "". Adds the photos' keys to `rows` on the way."""
    spec = study.spec.cohort
    reason = pd.Series("", rows.index, dtype=object)
    if "label" in rows:
        reason[rows["label"] == ""] = "no diagnosis"
    if spec.photos is None or "image_id" not in rows:
        return reason
    wanted, folder = rows["image_id"][reason == ""], study.folder / spec.photos
    found = Photos(study.cache).ingest(folder, list(wanted)).set_axis(wanted.index)
    if not spec.allow_missing_photos or (found["fault"] != "").all():
        problems += [
            f"{fault.capitalize()} in {folder}, for {len(names):,} of {len(wanted):,} rows: "
            f"{listing(names, 20)}. To go on without them, set cohort.allow_missing_photos: true."
            + f" Photos over {MOST_PIXELS / 1e6:.0f} megapixels are not read."
            * ("unreadable" in fault)
            for fault, names in wanted.groupby(found["fault"])
            if fault
        ]
    rows[["photo", "side"]] = found[["photo", "side"]]
    reason[wanted.index] = found["fault"]
    return reason


def _mark_cancers(rows: pd.DataFrame, spec: CohortSpec, problems: list[str]) -> None:
    classes = set(rows["label"]) - {""}
    problems += [
        f"cohort.malignant names '{name}', which no row has. {suggestion(name, classes)}"
        for name in spec.malignant
        if name not in classes and name not in spec.classes
    ]
    rows["cancer"] = rows["label"].isin(spec.malignant)


def _finish(rows: pd.DataFrame, spec: CohortSpec, sheet: JoinedTable) -> pd.DataFrame:
    classes = parsing.natural_order(rows["label"].unique())
    if not 2 <= len(classes) <= MOST_CLASSES:
        refuse([f"The label has {len(classes)} classes, and must have 2 to {MOST_CLASSES}."])
    rows["label"] = rows["label"].astype(pd.CategoricalDtype(classes))
    if "lesion_id" in rows:  # a photo with no lesion id is a lesion of its own
        rows["lesion_id"] = rows["lesion_id"].mask(
            rows["lesion_id"] == "", "of " + rows["image_id"]
        )
    unit = next(role for role in ("patient_id", "lesion_id", "image_id") if role in rows)
    rows["group"] = linked_groups(rows[[unit, "photo"] if "photo" in rows else [unit]])
    if unit != "patient_id":
        rows["patient_id"] = rows.groupby("group")[unit].transform("first")
    if not spec.one_case_a_lesion:
        return rows
    lesions = rows.groupby(["patient_id", "lesion_id"])
    if (mixed := lesions["label"].transform("nunique") > 1).any():
        cells = sheet.cells[spec.lesion_id][mixed.index[mixed]]
        sheet.note(parsing.CellError(cells, "one lesion has several diagnoses"))
        sheet.refuse()
    if "photo" in rows:
        rows["photo"] = lesions["photo"].transform(lambda keys: "+".join(np.unique(keys)))
    return rows.drop_duplicates(["patient_id", "lesion_id"])
