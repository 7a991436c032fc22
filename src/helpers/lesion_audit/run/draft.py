"""Draft a commented study file from a table, giving the reason for each guess."""

import json
import re
import shlex
from argparse import Namespace
from collections.abc import Iterator
from typing import Any

import pandas as pd
from pydantic import ValidationError

from lesion_audit.base.errors import AuditError, listing, require
from lesion_audit.data import parsing
from lesion_audit.data.loading import read_label
from lesion_audit.data.schema import BUILT_IN_MODELS, Trained
from lesion_audit.run import column_guesses as guess
from lesion_audit.run.table_options import cohort_block, cohort_spec, split_names

UNKNOWN_WORDS = ["unk", "unknown", "not known", "?", "don't know"]
FOR_TRAINED = ["01", "04", "05", "08", "10", "11", "12"]  # the rest only fit our own models
FEW_LEVELS = 12  # more may be names, which must reach neither the draft nor a report


def write_draft(options: Namespace) -> None:
    if options.file.suffix not in (".yaml", ".yml"):
        raise AuditError(f"A study file's name ends in .yaml, unlike {options.file}.")
    if options.file.exists():
        raise AuditError(f"{options.file} exists already, and is left as it is.")
    text = new_study(options)
    options.file.parent.mkdir(parents=True, exist_ok=True)
    with options.file.open("x", encoding="utf-8") as file:
        file.write(text)
    name = shlex.quote(str(options.file))
    print(f"Wrote {options.file}. Read it, then run: lesion-audit reports {name}")


def new_study(options: Namespace) -> str:
    trained = _trained(options)
    block, sheet = cohort_block(options, options.table, options.file.parent)
    table, spec = sheet.cells, cohort_spec(block)
    named = split_names(options.fields, list(table))
    require(named, table, "column")
    cohort_spec(block | {"fields": dict.fromkeys(named, "category")})  # refuses ids and the label
    columns = table.drop(columns=[*spec.label_columns, *spec.id_columns])
    markers = _present(columns, UNKNOWN_WORDS)
    gaps = _written_gaps(columns.apply(_without, words=markers))
    answers = columns.apply(lambda column: _without(column, markers + gaps.get(column.name, [])))
    recode = block.pop("recode", {})
    for name, words in gaps.items():
        recode[name] = recode.get(name, {}) | dict.fromkeys(words, "")
    meaning = guess.meanings(answers)
    subgroups = block.pop("subgroups", {})

    if not spec.patient_id:
        lesions = table[spec.lesion_id] if spec.lesion_id else pd.Series("", table.index)
        candidates = [name for name in answers if name not in [*named, *subgroups]]
        if patient := _patient_id(guess.patient_columns(answers, meaning, candidates, lesions)):
            block["patient_id"], answers = patient, answers.drop(columns=patient)
    wanted = [n for n in answers if n in named or meaning.get(n) in guess.INPUTS]
    if trained and named:  # a trained model gets just what it was made for, as it stands
        wanted = list(dict.fromkeys(named))
    for name in (n for n in wanted if not trained and guess.is_tick_box(table[n])):
        recode[name] = recode.get(name, {}) | {"": "no"}
        answers[name] = answers[name].replace("", "no")
    label = _without(read_label(table, spec), markers)
    fields = _fields(answers[label != ""], meaning, label[label != ""], spec.malignant)
    inputs = [name for name in wanted if name in named or not fields[name][1]]
    _tell(inputs, wanted, fields)

    lines = [
        "# Drafted by `lesion-audit new`. Check each guess; `lesion-audit check` shows the effect.",
        f"title: {_yaml(options.file.stem)}",
        'credit: "" # whose data these are, for the foot of each page',
        "# public: false # true shows small groups too, for data that are published already",
        "",
        "cohort:",
        *(f"  {key}: {_yaml(value)}" for key, value in block.items()),
        f"  # The classes are {_yaml(parsing.natural_order(set(label) - {''}))}.",
    ]
    if "photos" in block:
        lines.append("  allow_missing_photos: false # true leaves out rows with no readable photo")
    if "lesion_id" in block and not trained:
        lines.append("  one_case_a_lesion: false # true pools a lesion's photos and scores it once")
    lines.append(f"  unknown: {_yaml(markers)} # answers that mean 'not known'")
    if recode:
        lines.append("  recode: # words for an empty cell, and empty tick boxes; check each line")
        lines += [f"    {_yaml(name)}: {_yaml(changes)}" for name, changes in recode.items()]
    lines.append(f"  fields:{'' if inputs else ' {}'} # model inputs: number, category or boolean")
    lines += [f"    {_yaml(name)}: {fields[name][0]}" for name in inputs]
    if len(inputs) < len(fields):
        lines.append("    # Left out. Add only what is known before the diagnosis.")
    for name, (kind, objection) in fields.items():
        if name not in inputs:
            lines.append(f"    # {_yaml(name)}: {kind}" + (f" # {objection}" if objection else ""))
    lines += _subgroup_lines(answers, meaning, subgroups)
    lines += ["", "# Every group must reach both for the model to pass. Set your own."]
    lines += ["release: {cancer_sensitivity: 0.8, cancer_specificity: 0.6}", ""]
    if trained:
        name = re.sub(r"\W", "_", options.predict.partition(":")[0].rpartition(".")[2])
        lines += [
            "# This names code, which `check` and `reports` run. It is called, and never fitted.",
            "trained:",
            f"  {_yaml(f'my_{name}' if name in BUILT_IN_MODELS else name)}: {_yaml(trained)}",
            "reference_models: false # true fits ours beside it",
            "",
        ]
    elif "photos" in block:
        lines += [
            "# Any timm models; each view of a photo costs one more pass of each.",
            "backbones: [vit_small_patch16_224.augreg_in21k_ft_in1k]",
            "views: [{}, {rotation: 180, zoom: 1.6}]",
            "",
        ]
    complete = (answers[inputs] != "").all(axis=1).sum()
    lines += ["notebooks:", *_notebook_lines("photos" in block, bool(inputs), complete, trained)]
    return "\n".join(lines) + "\n"


def _trained(options: Namespace) -> dict[str, Any]:
    given = {key: getattr(options, key) for key in ("predict", "embed", "threshold")}
    given = {key: value for key, value in given.items() if value is not None}
    if given and "predict" not in given:
        raise AuditError(f"--{next(iter(given))} needs --predict MODULE:FUNCTION.")
    if "embed" in given and not options.images:
        raise AuditError("--embed needs --images.")
    try:
        return Trained(**given).model_dump(exclude_none=True) if given else {}
    except ValidationError as error:
        key = str(error.errors()[0]["loc"][0])
        form = "from 0 to 1" if key == "threshold" else "MODULE:FUNCTION, such as my_model:predict"
        raise AuditError(f"--{key} must be {form}, unlike {given[key]}.") from None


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
    certain = [n for n, rows in marked.items() if guess.kind(table[n][~rows]) != "category"]
    gappy = pd.DataFrame({name: marked[name] for name in certain}, table.index).any(axis=1)
    return {
        n: sorted(set(table[n][rows])) for n, rows in marked.items() if gappy[rows].mean() > 0.9
    }


def _without(column: pd.Series, words: list[str]) -> pd.Series:
    return column.mask(parsing.among(column, words), "")


def _patient_id(found: list[guess.PatientColumn]) -> str | None:
    """The column that is surely the patient's id. Any that only may be is pointed out."""
    if found and found[0].certain:
        print(f"Taking the column '{found[0].name}' as the patient id: {found[0].evidence}.")
        return found[0].name
    for name, evidence, _ in found[:3]:
        print(
            f"The column '{name}' may be the patient id: {evidence}. If it is, add `patient_id: "
            f"{_yaml(name)}` under cohort, or a patient will be both trained and tested on."
        )
    return None


def _fields(
    answers: pd.DataFrame, meaning: dict[str, str], label: pd.Series, malignant: list[str]
) -> dict[str, tuple[str, str | None]]:
    """Each column's kind, and any reason not to make it an input."""
    cancer = parsing.among(label, malignant)
    kinds = {name: guess.kind(answers[name], meaning.get(name, "")) for name in answers}
    return {
        n: (kind, guess.objection(answers[n], kind, label, cancer)) for n, kind in kinds.items()
    }


def _tell(inputs: list[str], wanted: list[str], fields: dict[str, tuple[str, str | None]]) -> None:
    print(f"Inputs: {listing(inputs, 40) or 'no column'}.")
    for name in wanted:
        if (objection := fields[name][1]) and name in inputs:
            print(f"{name} is an input as you asked, although {objection}.")
        elif objection:
            print(f"Left out: {name}, because {objection}.")
    if rest := [name for name in fields if name not in wanted]:
        print(f"Left out unless --fields names them: {listing(rest, 40)}.")


def _subgroup_lines(
    answers: pd.DataFrame, meaning: dict[str, str], asked: dict[str, Any]
) -> Iterator[str]:
    subgroups, notes = dict(asked), []
    for name, column in answers.items():
        levels = parsing.natural_order(set(column) - {""})
        few = 0 < len(levels) <= FEW_LEVELS
        if meaning.get(name) == "tone":
            values = f", with the values {_yaml(levels)}" if few else ""
            groups: dict[str, list[str]] = {"light": [], "moderate": [], "dark": []}
            notes += [
                f"{_yaml(name)} looks like skin tone{values}.",
                "Scales run both ways, so sort the values yourself, lightest group first.",
                f"tone: {_yaml({'column': name, 'groups': groups})}",
            ]
            if few and name not in asked:
                subgroups[f"{name} as recorded"] = {"column": name}
        elif meaning.get(name) == "age" and guess.kind(column, "age") == "number":
            subgroups.setdefault(name, {"column": name, "bins": [45, 60, 75]})
        elif meaning.get(name) in ("age", "sex", "race") and few:
            subgroups.setdefault(name, {"column": name})
    yield "  subgroups:" if subgroups else "  subgroups: {}"
    yield from (f"    {_yaml(name)}: {_yaml(each)}" for name, each in subgroups.items())
    yield from (f"    # {note}" for note in notes)


def _notebook_lines(photos: bool, fields: bool, complete: int, trained: object) -> Iterator[str]:
    either = None if photos or fields else "photos or fields"
    both = None if photos and fields else "photos and fields"
    records = None if complete >= 200 else "200 records with no blank"
    tone = "photos, and a subgroup named tone with its groups in order"
    lacking = {
        "01_data_profile": None,
        "02_feature_randomization": both or records,
        "03_fusion_vs_image": either,
        "04_missingness_sweep": both,
        "05_subgroup_breakdown": either,
        "06_rebalancing": either,
        "07_cost_aware_training": tone,
        "08_robustness_saliency": None if photos else "photos",
        "10_model_dependence": either,
        "11_failure_search": either,
        "12_model_comparison": None if fields and not trained else "two models or more",
    }
    if trained:
        lacking = {name: needs for name, needs in lacking.items() if name[:2] in FOR_TRAINED}
    for name, needs in lacking.items():
        yield f"  # {name}: # needs {needs}" if needs else f"  {name}:"
