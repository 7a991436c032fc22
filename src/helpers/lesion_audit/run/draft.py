"""Draft a commented study file from a table, giving the reason for each guess."""

import json
import re
import shlex
from argparse import Namespace
from collections.abc import Iterator
from typing import Any

import pandas as pd

from lesion_audit.base.errors import AuditError
from lesion_audit.data import parsing
from lesion_audit.data.loading import read_label
from lesion_audit.data.schema import MOST_LEVELS
from lesion_audit.run.table_options import cohort_block, cohort_spec

UNKNOWN_WORDS = ["unk", "unknown", "not known", "?", "don't know"]
ID_NAME = r"(?i)(^|[\W_])(u?u?id|mrn|\w*hash|url|file(name)?|path|name)([\W_]|$)|(?-i:[a-z]I[dD]$)"
AFTER_DIAGNOSIS = (
    r"(?i)biops|histo(?!ry)|patholog|diagnos|(^|_)dx|label|malignan|benign|confirm|treatment"
)
TONE_NAME = (
    r"(?i)fit[sz]|(^|[\W_])(tone|fst|mst|ita)([\W_]|$)|skin.?(type|tone|colou?r)|phototype|monk"
)
SITE_NAME = r"(?i)^(data.?set|source|hospital|clinic|cent(er|re)|device|camera|split|fold)$"


def write_draft(options: Namespace) -> None:
    if options.file.suffix not in (".yaml", ".yml"):
        raise AuditError(f"A study file's name ends in .yaml, unlike {options.file}.")
    if options.file.exists():
        raise AuditError(f"{options.file} exists already, and is left as it is.")
    text = new_study(options)
    options.file.parent.mkdir(parents=True, exist_ok=True)
    with options.file.open("x", encoding="utf-8") as file:
        file.write(text)
    for name, reason in re.findall(r"# (.+): \w+ # left out: (.+)", text):
        print(f"Left out of the inputs: {name}, because {reason}.")
    print(
        f"Wrote {options.file}. Read it, then run: lesion-audit reports "
        f"{shlex.quote(str(options.file))}"
    )


def new_study(options: Namespace) -> str:
    block, sheet = cohort_block(options, options.table, options.file.parent)
    table, spec = sheet.cells, cohort_spec(block)
    label = read_label(table, spec)
    columns = table.drop(columns=[*spec.label_columns, *spec.id_columns])
    markers = _present(columns, UNKNOWN_WORDS)
    gaps = _written_gaps(columns.apply(_without, words=markers))
    answers = columns.apply(lambda column: _without(column, markers + gaps.get(column.name, [])))
    subgroups = block.pop("subgroups", {})

    lines = [
        "# Drafted by `lesion-audit new`. Check each guess; `lesion-audit check` shows the effect."
    ]
    lines += [
        f"title: {_yaml(options.file.stem)}",
        'credit: "" # whose data these are, for the foot of each page',
        "",
        "cohort:",
    ]
    lines += [f"  {key}: {_yaml(value)}" for key, value in block.items()]
    lines.append(
        f"  # The classes are {_yaml(parsing.natural_order(set(_without(label, markers)) - {''}))}."
    )
    if "photos" in block:
        lines.append("  allow_missing_photos: false # true leaves out rows with no readable photo")
    if "lesion_id" in block:
        lines.append("  one_case_a_lesion: false # true pools a lesion's photos and scores it once")
    lines.append(f"  unknown: {_yaml(markers)} # answers that mean 'not known'")
    if gaps:
        lines.append(
            "  recode: # read as empty cells; remove a line where the word is a real answer"
        )
        lines += [f"    {_yaml(n)}: {_yaml(dict.fromkeys(words, ''))}" for n, words in gaps.items()]
    fields = [_field_line(name, answers[name], label) for name in answers]
    used = [n for n, line in zip(answers, fields, strict=True) if not line.lstrip().startswith("#")]
    has_fields = bool(used)
    lines += [
        "  fields:"
        + ("" if has_fields else " {}")
        + " # model inputs: number, category or boolean",
        *fields,
    ]
    groups = list(_subgroup_lines(answers, subgroups))
    has_groups = any(not line.lstrip().startswith("#") for line in groups)
    lines += ["  subgroups:" + ("" if has_groups else " {}"), *groups]
    lines += ["", "# Every group must reach both for the model to pass. Set your own."]
    lines += ["release: {cancer_sensitivity: 0.8, cancer_specificity: 0.6}", ""]
    if "photos" in block:
        lines += [
            "# Any timm models; each view of a photo costs one more pass of each.",
            "backbones: [vit_small_patch16_224.augreg_in21k_ft_in1k]",
            "views: [{}, {rotation: 180, zoom: 1.6}]",
            "",
        ]
    complete = (answers[used] != "").all(axis=1).sum()
    lines += ["notebooks:", *_notebook_lines("photos" in block, has_fields, complete)]
    return "\n".join(lines) + "\n"


def _yaml(value: object) -> str:
    """Quoted unless it is a plain word, so that YAML changes nothing."""
    if isinstance(value, list):
        return f"[{', '.join(map(_yaml, value))}]"
    if isinstance(value, dict):
        return "{" + ", ".join(f"{_yaml(k)}: {_yaml(v)}" for k, v in value.items()) + "}"
    plain = isinstance(value, str) and re.fullmatch(
        r"(?!(?i:true|false|null)$)[A-Za-z][\w./-]*", value
    )
    return str(value) if plain else json.dumps(value, ensure_ascii=False)


def _present(table: pd.DataFrame, words: list[str]) -> list[str]:
    return sorted(
        {text for _, column in table.items() for text in column[parsing.among(column, words)]}
    )


def _written_gaps(table: pd.DataFrame) -> dict[str, list[str]]:
    """The columns in which words such as NA stand for an empty cell, with those words.

    Among numbers NA can only be a gap. Among categories it may be North America, so it is taken as
    a gap only if those rows have gaps among their numbers too.
    """
    marked = {name: parsing.among(column, parsing.MISSING_WORDS) for name, column in table.items()}
    marked = {name: rows for name, rows in marked.items() if rows.any()}
    certain = [n for n, rows in marked.items() if _kind(table[n][~rows]) != "category"]
    gappy = pd.DataFrame({name: marked[name] for name in certain}, table.index).any(axis=1)
    return {
        n: sorted(set(table[n][rows])) for n, rows in marked.items() if gappy[rows].mean() > 0.9
    }


def _without(column: pd.Series, words: list[str]) -> pd.Series:
    return column.mask(parsing.among(column, words), "")


def _kind(column: pd.Series) -> str:
    if parsing.is_boolean(column):
        return "boolean"
    # Mostly numbers is enough: the rest are then refused by name, not taken as categories.
    filled = column[column != ""]
    mostly = filled.str.fullmatch(parsing.NUMBER).mean() > 0.8
    return "number" if mostly and filled.nunique() > 7 else "category"


def _field_line(name: str, column: pd.Series, label: pd.Series) -> str:
    kind = _kind(column)
    line = f"{_yaml(name)}: {kind}"
    if reason := _reason_to_leave_out(name, parsing.canonicals(column), kind, label):
        return f"    # {line} # left out: {reason}"
    return f"    {line}"


def _reason_to_leave_out(name: str, column: pd.Series, kind: str, label: pd.Series) -> str | None:
    filled = column[column != ""]
    if filled.nunique() < 2:
        return "it never varies"
    if re.search(ID_NAME, name) or (
        filled.is_unique and len(filled) > 30 and filled.str.isdecimal().all()
    ):
        return "it looks like an id"
    if kind == "category" and filled.nunique() > min(MOST_LEVELS, max(len(filled) / 2, 10)):
        return "it looks like free text, a date or an id"
    if re.search(AFTER_DIAGNOSIS, name):
        return "its name suggests that it follows from the diagnosis"
    if re.search(SITE_NAME, name):
        return "it says where a row came from, not what the lesion is"
    if _settles(filled, label[filled.index]):
        return "it gives the label away"
    return None


def _settles(column: pd.Series, label: pd.Series) -> bool:
    """Whether some class can be read off the column almost perfectly."""
    if column.str.fullmatch(parsing.NUMBER).all() and column.nunique() > 20:
        column = pd.qcut(column.str.replace(",", ".").astype(float), 20, duplicates="drop")
    counts = pd.crosstab(column, label)
    counts = counts.loc[:, counts.sum() >= 20]
    if counts.shape[1] < 2:
        return False
    own = counts / counts.sum()
    rest = counts.rsub(counts.sum(axis=1), axis=0)
    return bool((own - rest / rest.sum()).clip(lower=0).sum().max() >= 0.9)


def _subgroup_lines(answers: pd.DataFrame, asked: dict[str, Any]) -> Iterator[str]:
    for name, subgroup in asked.items():
        yield f"    {_yaml(name)}: {_yaml(subgroup)}"
    for name, column in answers.items():
        if re.search(TONE_NAME, name):
            levels = parsing.natural_order(set(parsing.categories(column)) - {""})
            yield f"    # {_yaml(name)} looks like skin tone, with the values {_yaml(levels[:20])}."
            yield "    # Scales run both ways, so sort the values yourself, lightest group first."
            groups: dict[str, list[str]] = {"light": [], "moderate": [], "dark": []}
            yield f"    # tone: {_yaml({'column': name, 'groups': groups})}"
            if name not in asked and len(levels) <= 12:
                yield f"    {_yaml(f'{name} as recorded')}: {_yaml({'column': name})}"
        elif name in asked:
            continue
        elif re.fullmatch(r"(?i)sex|gender|race|ethnicity", name):
            yield f"    {_yaml(name)}: {_yaml({'column': name})}"
        elif re.match(r"(?i)age([\W_]|$)", name) and _kind(column) == "number":
            yield f"    {_yaml(name)}: {_yaml({'column': name, 'bins': [45, 60, 75]})}"


def _notebook_lines(photos: bool, fields: bool, complete: int) -> Iterator[str]:
    notebooks = {
        "01_data_profile": (True, ""),
        "02_feature_randomization": (
            photos and fields and complete >= 200,
            "photos, and 200 records with no blank",
        ),
        "03_fusion_vs_image": (photos or fields, "photos or fields"),
        "04_missingness_sweep": (photos and fields, "photos and fields"),
        "05_subgroup_breakdown": (photos or fields, "a model to audit"),
        "06_rebalancing": (photos or fields, "photos or fields"),
        "07_cost_aware_training": (
            False,
            "photos, and a subgroup named tone with its groups in order",
        ),
        "08_robustness_saliency": (
            False,
            "photos, and a subgroup named tone with its groups in order",
        ),
    }
    for name, (supported, needs) in notebooks.items():
        yield f"  {name}:" if supported else f"  # {name}: # needs {needs}"
