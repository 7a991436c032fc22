"""The table options of `new` and `audit`, turned into parts of a study file."""

import json
import os
import re
from argparse import Namespace
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from lesion_audit.base.errors import AuditError, listing
from lesion_audit.data import parsing
from lesion_audit.data.joined_table import JoinedTable
from lesion_audit.data.loading import read_label
from lesion_audit.data.schema import CohortSpec, Join
from lesion_audit.data.study import validated
from lesion_audit.data.table_files import read_table

CANCER_WORDS = ["true", "yes", "y", "t", "1", "malignant", "cancer"]


def cohort_block(
    options: Namespace, table: Path, beside: Path
) -> tuple[dict[str, Any], JoinedTable]:
    """What the table options say, with paths from the folder `beside`; and the rows they select."""

    def relative(path: Path | str) -> str:
        return Path(os.path.relpath(Path(path).absolute(), beside.resolve())).as_posix()

    label = options.label.split(",")
    block: dict[str, Any] = {
        "table": relative(table),
        "label": label if len(label) > 1 else label[0],
    }
    block["malignant"] = _items(options.malignant) or ["?"]
    if images := getattr(options, "images", None):
        if not options.image_id:
            raise AuditError("--images needs --image-id: the column that names each photo.")
        block["photos"] = relative(images)
    for role in ("image_id", "patient_id", "lesion_id"):
        if column := getattr(options, role, None):
            block[role] = column
    joins = [_pair(text, ":", "--join FILE:KEY", last=True) for text in options.join]
    block["join"] = [{"table": relative(file), "key": key} for file, key in joins]
    block["where"] = {}
    for name, value in (_pair(text, "=", "--where COL=VALUE") for text in options.where):
        block["where"].setdefault(name, []).append(value)
    block["subgroups"] = {name: {"column": name} for name in _items(options.by)}
    for name, edges in (_pair(text, "=", "--bins COL=10,41") for text in options.bins):
        if not all(re.fullmatch(parsing.NUMBER, edge) for edge in _items([edges])):
            raise AuditError(f"--bins {name}={edges}: the edges must be numbers.")
        block["subgroups"][name] = {
            "column": name,
            "bins": sorted({float(e) for e in _items([edges])}),
        }

    spec = cohort_spec(block)
    joined = [Join(table=file, key=key) for file, key in joins]
    extra = [name for join in joined for name in read_table(Path(join.table), [join.key])]
    sheet = JoinedTable(Path(), str(table), joined, spec.columns, extra)
    sheet.narrow(spec.where, {})
    for role in ("patient_id", "lesion_id"):  # overlooking one would let a patient leak
        found = [name for name in sheet.cells if re.fullmatch(rf"(?i){role[:-3]}[ _-]?(id)?", name)]
        if role not in block and found and found[0] not in spec.label_columns:
            block[role] = found[0]
            print(f"Taking the column '{found[0]}' as the {role.replace('_', ' ')}.")
    labels = sheet.read({"label": lambda _: read_label(sheet.cells, spec)})
    sheet.refuse()
    classes = parsing.natural_order(set(labels["label"]) - {""})
    if not options.malignant:
        block["malignant"] = [name for name in classes if name.casefold() in CANCER_WORDS]
        if (
            len(block["malignant"]) != 1
            or (len(classes) > 2 and len(block["malignant"][0]) < 6)
            or "2" in classes
        ):
            raise AuditError(
                f"Say which classes are cancer with --malignant. They are: {listing(classes, 60)}."
            )
    return {key: value for key, value in block.items() if value}, sheet


def cohort_spec(block: dict[str, Any]) -> CohortSpec:
    return validated(Path("the options"), {"title": "", "notebooks": {}, "cohort": block}).cohort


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


def _items(texts: list[str]) -> list[str]:
    return [item.strip() for text in texts for item in text.split(",") if item.strip()]


def _pair(text: str, separator: str, usage: str, last: bool = False) -> tuple[str, str]:
    first, found, second = text.rpartition(separator) if last else text.partition(separator)
    if not (first and found):
        raise AuditError(f"'{text}' does not fit {usage}.")
    return first, second


def audit_study(options: Namespace, file: Path) -> str:
    """A study that runs the subgroup page on the predictions in `options.file`."""
    block, sheet = cohort_block(options, options.file, file.parent)
    score, predicted = _items(options.score), _items(options.predicted)
    if not score and not predicted:  # the layout of our own predictions files
        score = [name for name in sheet.cells if name.startswith("p_")]
        predicted = [name for name in sheet.cells if name == "predicted"]
        if not score and not predicted:
            raise AuditError("Say where the predictions are, with --score or --predicted.")
    if predicted and options.threshold is not None:
        raise AuditError("Give --predicted or --threshold, not both.")
    release = {
        "cancer_sensitivity": options.min_sensitivity,
        "cancer_specificity": options.min_specificity,
    }
    study = {
        "title": file.stem,
        "credit": f"Predictions from {options.file.name}.",
        "cohort": block,
        "predictions": {
            "score": score,
            "predicted": predicted,
            "threshold": options.threshold,
            "model": options.model,
        },
        "release": {name: least for name, least in release.items() if least is not None},
        "notebooks": {"05_subgroup_breakdown": {}},
    }
    return json.dumps(study, indent=2, ensure_ascii=False) + "\n"  # JSON is YAML
