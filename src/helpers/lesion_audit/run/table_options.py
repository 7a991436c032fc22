"""The table options of `new`, `audit` and `evaluate`, turned into parts of a study file."""

import json
import os
import re
from argparse import Namespace
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Self

import pandas as pd

from lesion_audit.base.errors import AuditError, listing, require
from lesion_audit.data import advice, parsing
from lesion_audit.data.imported import model_names
from lesion_audit.data.joined_table import JoinedTable
from lesion_audit.data.labels import read_label
from lesion_audit.data.schema import CohortSpec, Imported
from lesion_audit.data.study import validated
from lesion_audit.data.table_files import column_names

CANCER_WORDS = ["true", "yes", "y", "t", "1", "malignant", "cancer"]
MOST_CODES = 6  # a column with more different numbers is a measurement
Block = dict[str, Any]


@dataclass
class TableOptions:
    """How to read a table. An item of a list of names may itself list several, as `a,b`."""

    label: list[str]
    malignant: list[str] = field(default_factory=list)
    classes: list[str] = field(default_factory=list)
    unmarked: str | None = None
    image_id: str | None = None
    patient_id: str | None = None
    lesion_id: str | None = None
    by: list[str] = field(default_factory=list)
    fields: list[str] = field(default_factory=list)
    bins: dict[str, list[str]] = field(default_factory=dict)
    where: dict[str, list[str]] = field(default_factory=dict)
    exclude: dict[str, list[str]] = field(default_factory=dict)
    recode: dict[str, dict[str, str]] = field(default_factory=dict)
    blank: list[str] = field(default_factory=list)
    score: list[str] = field(default_factory=list)
    predicted: list[str] = field(default_factory=list)
    threshold: list[str] = field(default_factory=list)  # numbers, or each as MODEL=number
    target_sensitivity: float | None = None
    model: str | None = None

    @classmethod
    def of_command(cls, options: Namespace) -> Self:
        given = {name: getattr(options, name) for name in cls.__annotations__ if name in options}
        given["label"] = [options.label]
        for key, usage in (("where", "VALUE"), ("exclude", "VALUE"), ("bins", "10,41")):
            given[key] = {}
            for text in getattr(options, key):
                name, value = _pair(text, "=", f"--{key} COL={usage}")
                given[key].setdefault(name, []).append(value)
        given["recode"] = {}
        for text in options.recode:
            if not (parts := re.fullmatch("(?s)(.+?):(.*)=(.*)", text)):
                raise AuditError(f"'{text}' does not fit --recode COL:OLD=NEW.")
            given["recode"].setdefault(parts[1], {})[parts[2]] = parts[3]
        return cls(**given)


def cohort_block(options: Namespace, table: Path, beside: Path) -> tuple[Block, JoinedTable]:
    """What the table options say, with paths from the folder `beside`; and the rows they select."""
    asked = TableOptions.of_command(options)
    joins = [_pair(text, ":", "--join FILE:KEY", last=True) for text in options.join]
    lists = [*asked.label, *asked.by, *asked.score, *asked.predicted]
    columns = []
    if any("," in text for text in lists):
        likely = [*lists, *split_names(lists, []), *(key for _, key in joins)]
        files = [table, *(Path(file) for file, _ in joins)]
        columns = [name for file in files for name in column_names(file, likely)]

    def open_sheet(spec: CohortSpec) -> JoinedTable:
        predictions = split_names([*asked.score, *asked.predicted], columns)
        return JoinedTable.of_files(Path(), spec, predictions, every_column=True)

    source: Block = {"table": str(table), "join": [{"table": f, "key": key} for f, key in joins]}
    block, sheet = block_of(asked, source, columns, open_sheet)
    for key, role in (("patient_id", "patient id"), ("lesion_id", "lesion id")):
        if key in block and not getattr(asked, key):
            print(f"Taking the column '{block[key]}' as the {role}.")
    for each in (block, *block.get("join", [])):
        each["table"] = _relative(Path(each["table"]), beside)
    if images := getattr(options, "images", None):
        if not options.image_id:
            raise AuditError("--images needs --image-id: the column that names each photo.")
        block["photos"] = _relative(images, beside)
    return block, sheet


def _relative(path: Path, beside: Path) -> str:
    try:
        return Path(os.path.relpath(path.absolute(), beside.resolve())).as_posix()
    except ValueError:  # on Windows, no relative path leads to another drive
        return path.absolute().as_posix()


def block_of(
    asked: TableOptions,
    source: Block,
    columns: list[str],
    open_sheet: Callable[[CohortSpec], JoinedTable],
) -> tuple[Block, JoinedTable]:
    """The `cohort` of a study file for the table at `source`, and the rows that it selects."""
    label = split_names(asked.label, columns)
    if not label:
        raise AuditError(f"Say which column holds the diagnosis, with {advice.setting('label')}.")
    block = source | {"label": label if len(label) > 1 else label[0], "malignant": ["?"]}
    for key in ("unmarked", "image_id", "patient_id", "lesion_id", "where", "exclude", "recode"):
        block[key] = getattr(asked, key)
    block["blank"] = split_names(asked.blank, [])
    block["subgroups"] = _subgroups(asked, columns)

    spec = cohort_spec(block)
    sheet = open_sheet(spec)
    sheet.narrow(spec)
    for role in ("patient_id", "lesion_id"):  # overlooking one would let a patient leak
        free = [name for name in sheet.cells if name not in spec.label_columns]
        found = [name for name in free if re.fullmatch(rf"(?i){role[:-3]}[ _-]?(id)?", name)]
        block[role] = block[role] or next(iter(found), None)
    with sheet.placing_faults():
        held = parsing.natural_order(set(read_label(sheet.cells, spec)) - {""})
    block["classes"] = split_names(asked.classes, held)
    block["malignant"] = split_names(asked.malignant, [*held, *label]) or [_cancer_class(held)]
    return {key: value for key, value in block.items() if value not in (None, [], {})}, sheet


def _subgroups(asked: TableOptions, columns: list[str]) -> Block:
    subgroups: Block = {name: {"column": name} for name in split_names(asked.by, columns)}
    for name, texts in asked.bins.items():
        edges = split_names(texts, [])
        if not edges or not all(re.fullmatch(parsing.NUMBER, edge) for edge in edges):
            raise AuditError(f"{advice.setting('bins', {name: texts})}: the edges must be numbers.")
        subgroups[name] = {"column": name, "bins": sorted(set(map(float, edges)))}
    # In a table of results, `all` is everyone.
    return {"by all" if name == "all" else name: each for name, each in subgroups.items()}


def _cancer_class(classes: list[str]) -> str:
    """The one class that can only mean cancer: a yes beside a no, or one that says so."""
    found = [name for name in classes if name.casefold() in CANCER_WORDS]
    if len(found) != 1 or (len(classes) > 2 and len(found[0]) < 6) or "2" in classes:
        raise AuditError(
            f"Say which classes are cancer with {advice.setting('malignant')}. "
            f"They are: {listing(classes, 60)}."
        )
    return found[0]


def cohort_spec(block: Block) -> CohortSpec:
    return validated(Path("the options"), {"title": "", "notebooks": {}, "cohort": block}).cohort


def predictions_block(asked: TableOptions, sheet: JoinedTable) -> Block:
    """The `predictions` of a study file."""
    score, predicted = (split_names(names, sheet.cells) for names in (asked.score, asked.predicted))
    if not score and not predicted:  # the layout of our own predictions files
        score = [name for name in sheet.cells if name.startswith("p_")]
        predicted = [name for name in sheet.cells if name == "predicted"]
    if not score and not predicted:
        either = f"{advice.setting('score')} or {advice.setting('predicted')}"
        raise AuditError(f"Say where the predictions are, with {either}.")
    block: Block = {"score": score, "predicted": predicted, "threshold": None, "model": asked.model}
    if asked.threshold:
        block["threshold"] = _thresholds(asked, score, sheet)
    if asked.target_sensitivity is not None:
        block["target_sensitivity"] = asked.target_sensitivity
    return block


def _thresholds(asked: TableOptions, score: list[str], sheet: JoinedTable) -> float | list[float]:
    """One number for all, or a list in the order in which a study file takes the models."""
    option, models = advice.setting("threshold"), score
    if by_name := bool(asked.model and len(score) == 1):
        require([str(asked.model)], sheet.cells, "column")
        models = sorted(model_names(sheet, Imported(model=asked.model)).unique())
    names, _, texts = zip(*(text.rpartition("=") for text in asked.threshold), strict=True)
    try:
        numbers = list(map(float, texts))
    except ValueError:
        raise AuditError(f"{option} takes numbers, such as 0.3, not {listing(texts)}.") from None
    if not any(names) and len(numbers) == 1:
        return numbers[0]
    if not any(names) and not by_name:
        return numbers
    require(filter(None, names), models, "model")
    if sorted(names) != sorted(models):
        example = advice.setting("threshold", dict.fromkeys(models, 0.5))
        raise AuditError(f"Give one threshold for all, or one for each model, as in {example}.")
    return [numbers[names.index(model)] for model in models]


def fields_block(asked: TableOptions, sheet: JoinedTable) -> Block:
    """The `fields` of a study that only searches them."""
    names = split_names(asked.fields, sheet.cells)
    require(names, sheet.cells, "column")

    def kind(cells: pd.Series) -> str:
        if parsing.is_boolean(cells):
            return "boolean"
        numeric = cells.drop_duplicates().str.rstrip("% ").str.fullmatch(parsing.NUMBER)
        return "number" if numeric.sum() > MOST_CODES else "category"

    return {"fields": {name: kind(sheet.cells[name]) for name in names}} if names else {}


def audit_study(options: Namespace, file: Path) -> str:
    """A study that breaks down and searches the predictions in `options.file`."""
    block, sheet = cohort_block(options, options.file, file.parent)
    asked = TableOptions.of_command(options)
    block |= fields_block(asked, sheet)
    if options.allow_missing_photos:
        block["allow_missing_photos"] = True
    release = {
        "cancer_sensitivity": options.min_sensitivity,
        "cancer_specificity": options.min_specificity,
    }
    study = {
        "title": file.stem,
        "credit": f"Predictions from {options.file.name}.",
        "cohort": block,
        "predictions": predictions_block(asked, sheet),
        "release": {name: least for name, least in release.items() if least is not None},
        "notebooks": {"05_subgroup_breakdown": {}, "11_failure_search": {}},
    }
    return _written(study)


def with_comparison(text: str, options: Namespace, models: list[str]) -> str:
    """The same study, which also compares its models if they are several."""
    study = json.loads(text)
    given = {n: value for n in ("baseline", "margin") if (value := getattr(options, n)) is not None}
    if len(models) > 1:
        require(filter(None, [options.baseline]), models, "model")
        study["notebooks"]["12_model_comparison"] = given
    elif given:
        raise AuditError(f"--{next(iter(given))} is for a comparison, and there is one model.")
    return _written(study)


def _written(study: Block) -> str:
    return json.dumps(study, indent=2, ensure_ascii=False) + "\n"  # JSON is YAML


def split_names(texts: Iterable[str], choices: Iterable[str]) -> list[str]:
    """The names in lists such as `a,b`. A comma inside one of the choices is part of its name."""
    known, names = {parsing.canonical(choice) for choice in choices}, []
    for text in texts:
        parts = text.split(",")
        while parts:
            runs = (n for n in range(len(parts), 1, -1) if _is_among(",".join(parts[:n]), known))
            taken = next(runs, 1)
            names.append(",".join(parts[:taken]).strip())
            parts = parts[taken:]
    return [name for name in dict.fromkeys(names) if name]


def _is_among(name: str, known: set[str]) -> bool:
    return "," in (key := parsing.canonical(name)) and key in known  # 1,0 is two names, not 1.0


def _pair(text: str, separator: str, usage: str, last: bool = False) -> tuple[str, str]:
    first, found, second = text.rpartition(separator) if last else text.partition(separator)
    if not (first and found):
        raise AuditError(f"'{text}' does not fit {usage}.")
    return first, second
