"""A notebook's source: its parameters, and what it needs of a cohort."""

import ast
import re
from pathlib import Path
from typing import Any

from lesion_audit.base.errors import AuditError, refuse, suggestion
from lesion_audit.data.study import Study, available

LACKS = {
    "photos": "photos",
    "fields": "record fields",
    "tone": "ordered groups of skin tone",
    "external": "a second cohort",
}
KINDS = {
    bool: "true or false",
    int: "a whole number",
    float: "a number",
    str: "text",
    list: "a list",
    dict: "a mapping",
}


def sources(study: Study) -> dict[str, Path]:
    """The study's notebooks in run order, summary last, once their parameters are known good."""
    found = available("notebooks", "*.py", study.root)
    names = [name for name in study.spec.notebooks if name != "summary"] + ["summary"]
    problems = []
    for name in names:
        if name in found:
            faults = _parameter_faults(defaults(found[name]), study.spec.notebooks.get(name, {}))
        else:
            faults = [f"there is no such notebook. {suggestion(name, found)}"]
        problems += [f"{study.file.name}: notebooks.{name}: {fault}" for fault in faults]
    refuse(problems)
    return {name: found[name] for name in names}


def defaults(source: Path) -> dict[str, Any]:
    """The parameters cell, of literals only: papermill would not redo a derived value."""
    cells = re.split(r"^# %%", source.read_text("utf-8"), flags=re.MULTILINE)
    tagged = [
        cell.partition("\n")[2] for cell in cells if '"parameters"' in cell.partition("\n")[0]
    ]
    try:
        statements: list[Any] = ast.parse(tagged[0]).body
        return {s.targets[0].id: ast.literal_eval(s.value) for s in statements}
    except (IndexError, AttributeError, ValueError, SyntaxError):
        raise AuditError(
            f"{source.name} needs a cell tagged parameters, of name = literal."
        ) from None


def _parameter_faults(usual: dict[str, Any], given: dict[str, Any]) -> list[str]:
    faults = []
    settable = [name for name in usual if name != "study"]
    for name, value in given.items():
        if name not in settable:
            faults.append(f"unknown parameter '{name}'. {suggestion(name, settable)}")
        elif (kind := type(usual[name])) in KINDS and type(value) not in (
            kind,
            kind is float and int,
        ):
            faults.append(f"'{name}' must be {KINDS[kind]}, not {value!r}.")
    return faults


def supported(cells: list[Any], supports: set[str]) -> list[Any]:
    """Cells that the cohort cannot support are left out, with one line for each thing it lacks."""
    from nbformat.v4 import new_markdown_cell

    kept, told = [], set(supports)
    for cell in cells:
        needed = [need for need in LACKS if f"needs-{need}" in cell.metadata.get("tags", [])]
        if supports.issuperset(needed):
            kept.append(cell)
        elif lacking := [LACKS[need] for need in needed if need not in told]:
            line = f"*What needs {' and '.join(lacking)} is left out: this study has none.*"
            kept.append(new_markdown_cell(line))
            told.update(needed)
    return kept


def needs(source: Path, what: str) -> bool:
    return bool(re.search(rf'^# %%.*"needs-{what}"', source.read_text("utf-8"), flags=re.MULTILINE))


def title(source: Path) -> str:
    heading = re.search(r"^# # (.+)", source.read_text("utf-8"), flags=re.MULTILINE)
    return heading[1] if heading else source.stem
