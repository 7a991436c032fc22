"""From a study file to its cohort: read each column by its role, then find the photos."""

import re
from collections.abc import Callable

import numpy as np
import pandas as pd

from lesion_audit.base.errors import AuditError, listing, refuse
from lesion_audit.base.privacy import NOT_RECORDED
from lesion_audit.data import advice, demo, ids, parsing
from lesion_audit.data.cohort import UNKNOWN, Cohort
from lesion_audit.data.doubts import doubts
from lesion_audit.data.imported import model_names, read_imported
from lesion_audit.data.joined_table import JoinedTable
from lesion_audit.data.labels import MOST_CLASSES, cancers, read_label
from lesion_audit.data.photos import Photos, find
from lesion_audit.data.schema import CohortSpec, Imported, Kind, Subgroup
from lesion_audit.data.splits import linked_groups
from lesion_audit.data.study import Study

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
    if study.spec.synthetic:
        demo.ensure(study.folder)
    if not study.has_data:
        raise AuditError(f"{study.name}: {study.how_to_get_data()}")
    return cohort_of_sheet(study, _sheet(study))


def field_cells(cohort: Cohort) -> pd.DataFrame:
    """The text from which each of the cohort's fields was read."""
    spec, sheet = cohort.study.spec.cohort, _sheet(cohort.study)
    needed = _needed(cohort.study, sheet)
    sheet.narrow(spec)
    names = _roles(sheet.cells, spec, needed)["image_id"]("image_id").drop_duplicates()
    places = names.index[pd.Index(names).get_indexer(cohort.rows["image_id"])]
    return sheet.cells.loc[places, list(spec.fields)].set_axis(cohort.rows.index)


def _sheet(study: Study) -> JoinedTable:
    spec, given = study.spec.cohort, study.spec.predictions
    return JoinedTable.of_files(study.folder, spec, given.columns if given else [], not given)


def _prediction_columns(study: Study, sheet: JoinedTable) -> list[str]:
    given = study.spec.predictions
    return [sheet.predictions_in(name) for name in given.columns] if given else []


def _needed(study: Study, sheet: JoinedTable) -> list[str]:
    return list(dict.fromkeys([*study.spec.cohort.columns, *_prediction_columns(study, sheet)]))


def cohort_of_sheet(study: Study, sheet: JoinedTable) -> Cohort:
    spec, given = study.spec.cohort, study.spec.predictions
    predictions, needed = _prediction_columns(study, sheet), _needed(study, sheet)
    filtered = sheet.narrow(spec)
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
        rows = rows.join(
            sheet.read(
                {"cancer": lambda _: cancers(rows["label"].rename(spec.label_columns[0]), spec)}
            )
        )
    sheet.refuse()
    models = model_names(sheet, given)
    with sheet.placing_faults():
        _refuse_repeats(table, rows, models, spec, given)
        first = _first_of_image(table, rows, models, spec)

    kept = reason == ""
    excluded = subgroups.assign(label=rows["label"], reason=reason)[~kept].astype(object)
    excluded = pd.concat([excluded, filtered.to_frame("reason")])
    rows = rows[kept].sort_values("image_id")
    if not 2 <= rows["label"].nunique() <= MOST_CLASSES:
        count = rows["label"].nunique()
        refuse([f"The label has {count} classes, and must have 2 to {MOST_CLASSES}."])
    imported, notes = pd.DataFrame({"model": []}), []
    if given:
        imported = read_imported(sheet, rows, given, spec)
        notes = doubts(sheet, rows, imported, study.spec)
        imported.index = pd.Index(first[imported.index])
        rows = rows[first[rows.index] == rows.index]
    images, rows = rows.index, _finish(rows, spec, sheet)
    pooled = pd.DataFrame({"reason": "pooled into its lesion"}, images.difference(rows.index))
    excluded = pd.concat([excluded, pooled]).sort_values(list(excluded)).reset_index(drop=True)
    used = [*spec.label_columns, *spec.id_columns, *spec.fields, *predictions]
    others = table.drop(columns=used).apply(parsing.canonicals)
    frames = [
        each.loc[rows.index].reset_index(drop=True)
        for each in (rows, fields, unknown, subgroups, others)
    ]
    imported.index = rows.index.get_indexer(imported.index)
    rows, fields, unknown, subgroups, others = frames
    return Cohort(study, rows, fields, unknown, subgroups, others, excluded, imported, tuple(notes))


def _roles(table: pd.DataFrame, spec: CohortSpec, needed: list[str]) -> Readers:
    def named(role: str) -> pd.Series:
        return ids.read_ids(table, role, spec)

    def numbered(_: str) -> pd.Series:
        # Numbered by content, so that sorting the file changes no result.
        rank = table[needed].apply(parsing.typed).sort_values(needed).index
        return pd.Series([f"row-{i:07d}" for i in range(len(table))], rank)

    readers: Readers = {"image_id": numbered, "label": lambda _: read_label(table, spec)}
    readers |= {
        role: named for role in ("image_id", "patient_id", "lesion_id") if getattr(spec, role)
    }
    if biopsied := spec.biopsied:
        marks = _answers(table[biopsied.column], spec.unknown)
        readers["biopsied"] = lambda _: parsing.selected(marks, biopsied.values)
    return readers


def _answers(column: pd.Series, unknown: list[str]) -> pd.Series:
    return column.mask(parsing.among(column, unknown), "")


def _refuse_repeats(
    table: pd.DataFrame,
    rows: pd.DataFrame,
    models: pd.Series,
    spec: CohortSpec,
    given: Imported | None,
) -> None:
    """An image counted twice narrows every interval, whether or not its column was named."""
    remedy = "Keep one row for each image."
    if given:
        remedy += (
            f" If the rows are of different models, name that column with {advice.setting('model')}"
            f"; or choose among them with {advice.setting('where')}."
        )
    if spec.image_id:
        ids.refuse_repeated_images(
            rows["image_id"].rename(spec.image_id), models.to_frame(), remedy
        )
    elif given:
        within = rows.filter(["patient_id", "lesion_id"]).assign(model=models)
        for name in table.columns.difference([*spec.columns, *given.columns]):
            if re.fullmatch(ids.IMAGE_COLUMN, name) and ids.looks_like_ids(table[name]):
                other = f" If another column names the images, give {advice.setting('image_id')}."
                ids.refuse_repeated_images(table[name], within, remedy + other)


def _first_of_image(
    table: pd.DataFrame, rows: pd.DataFrame, models: pd.Series, spec: CohortSpec
) -> pd.Series:
    """For each row, the one that stands for its image. A long file has a row for each model."""
    own = rows.index.to_series()
    if not spec.image_id or models.nunique() == 1:
        return own
    by_model = models.sort_values().index
    first = own[by_model].groupby(ids.image_keys(rows["image_id"])).transform("first")[rows.index]
    facts = [*spec.label_columns, spec.patient_id, spec.lesion_id, *spec.fields]
    for name in filter(None, [*facts, *(each.column for each in spec.subgroups.values())]):
        read = parsing.typed(table[name]).astype(str).fillna("")
        differs = read.to_numpy() != read[first].to_numpy()
        parsing.refuse_cells(table[name][differs], "differs between the rows of one image")
    return first


def _field(column: pd.Series, unknown: pd.Series, kind: Kind) -> pd.Series:
    answers = column.mask(unknown, "")
    if kind == "number":
        return parsing.numbers(answers)
    parsing.refuse_dates_among_numbers(answers)
    read = parsing.booleans(answers) if kind == "boolean" else parsing.categories(answers)
    parsing.refuse_cells(
        read[read == UNKNOWN],
        "this is how we write unknown",
        f"If it means that, give {advice.setting('unknown', [UNKNOWN])}; if not, recode it.",
    )
    levels = _as_category(read.mask(unknown, UNKNOWN))
    return (
        levels.cat.rename_categories({"True": True, "False": False})
        if kind == "boolean"
        else levels
    )


def _as_category(column: pd.Series) -> pd.Series:
    filled = column.where(column != "")
    return filled.astype(pd.CategoricalDtype(parsing.natural_order(filled.dropna().unique())))


def _subgroup(table: pd.DataFrame, spec: Subgroup, unknown: list[str]) -> pd.Series:
    column = _answers(table[spec.column], unknown)
    if spec.bins:
        read = parsing.banded(column, spec.bins)
    elif spec.groups:
        read = parsing.grouped(column, spec.groups, spec.contains)
    else:
        parsing.refuse_dates_among_numbers(column)
        column = parsing.one_spelling(column, []) if parsing.is_boolean(column) else column
        read = _as_category(parsing.categories(column, [NOT_RECORDED]))
    if read.nunique() > MOST_GROUPS:
        bins = advice.setting("bins", {spec.column: [40, 60]})
        parsing.refuse_cells(
            column,
            f"over {MOST_GROUPS} different values",
            f"Recode them into fewer, or cut numbers into bands instead, as in {bins}.",
        )
    parsing.refuse_cells(
        column[read == "all"],
        "'all' means everyone here",
        f"Rename it, as in {advice.recoding(spec.column, {'all': 'all kinds'})}.",
    )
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
        told = wanted.where(found["detail"] == "", wanted + " (" + found["detail"] + ")")
        go_on = advice.setting("allow_missing_photos", True)
        problems += [
            f"{fault.capitalize()} in {folder}, for {len(names):,} of {len(wanted):,} rows: "
            f"{listing(names, 20)}. To go on without them, give {go_on}."
            for fault, names in told.groupby(found["fault"])
            if fault
        ]
    rows[["photo", "side"]] = found[["photo", "side"]]
    reason[wanted.index] = found["fault"]
    return reason


def _finish(rows: pd.DataFrame, spec: CohortSpec, sheet: JoinedTable) -> pd.DataFrame:
    classes = parsing.natural_order(rows["label"].unique())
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
        with sheet.placing_faults():
            parsing.refuse_cells(cells, "one lesion has several diagnoses")
    if "photo" in rows:
        rows["photo"] = lesions["photo"].transform(lambda keys: "+".join(np.unique(keys)))
    return rows.drop_duplicates(["patient_id", "lesion_id"])
