"""A notebook's source: its parameters, and what it needs of a cohort."""

import logging
import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from lesion_audit.base.errors import AuditError, refuse, suggestion
from lesion_audit.data.schema import StudySpec
from lesion_audit.data.study import Study, available
from lesion_audit.report import parameters
from lesion_audit.report.parameters import defaults

LACKS = {
    "photos": "photos",
    "fields": "record fields",
    "tone": "ordered groups of skin tone",
    "external": "a second cohort",
    "model": "a model that can be called again",
    "reference": "reference models",
    "papers": "",  # an author's own report does not miss them
}
# What the reference models learn from; a notebook makes those that the cohort can feed.
INPUTS = {
    "image": {"photos"},
    "metadata": {"fields"},
    "fusion": {"photos", "fields"},
    "guarded_fusion": {"fields"},
}

# papermill cannot read an annotation with a dot or a quote in it, and so takes that parameter for
# an unknown one. `sources` has refused those that really are.
logging.getLogger("papermill").addFilter(
    lambda record: not record.getMessage().startswith("Passed unknown parameter")
)


@dataclass(frozen=True)
class Contract:
    """What the tags of a notebook's parameters cell declare, for one study."""

    makes: list[str] | None  # None if it saves predictions without naming the models
    reads_predictions: bool
    photos_or_fields: bool
    complete_records: int


def sources(study: Study) -> dict[str, Path]:
    """The study's notebooks in run order, summary last, once their parameters are known good."""
    found = available("notebooks", "*.py", study.root)
    names = [name for name in study.spec.notebooks if name != "summary"] + ["summary"]
    problems = []
    for name in names:
        if name in found:
            faults = _parameter_faults(found[name], study.spec)
        else:
            faults = [f"there is no such notebook. {suggestion(name, found)}"]
        problems += [f"{study.file.name}: notebooks.{name}: {fault}" for fault in faults]
    refuse(problems)
    return {name: found[name] for name in names}


def _parameter_faults(source: Path, spec: StudySpec) -> list[str]:
    usual, given = defaults(source), spec.notebooks.get(source.stem, {})
    settable = [name for name in usual if name != "study"]
    faults = [
        f"unknown parameter '{name}'. {suggestion(name, settable)}"
        for name in given
        if name not in settable
    ]
    # A notebook that is left out may have inherited the names of another cohort's fields.
    if not left_out(source, spec):
        try:
            parameters.check(source, usual | given, spec)
        except AuditError as error:
            faults += str(error).splitlines()
    return faults


def offered(spec: StudySpec) -> set[str]:
    """Which of the things that a notebook may need the study file provides."""
    tone = spec.cohort.subgroups.get("tone")
    has = {
        "photos": spec.cohort.photos is not None,
        "fields": spec.cohort.fields,
        "tone": tone and (tone.groups or tone.bins),
        "external": spec.external,
        "model": spec.callable_models,
        "reference": spec.fits_reference_models,
        "papers": spec.reproduces_papers,
    }
    return {name for name, present in has.items() if present}


def left_out(source: Path, spec: StudySpec) -> bool:
    """Whether the notebook's title cell needs something that the study lacks."""
    header = re.search(r"^# %%.*(?=\n# # )", source.read_text("utf-8"), flags=re.MULTILINE)
    needed = re.findall(r'"section-needs-(\w+)"', header[0]) if header else []
    return not offered(spec).issuperset(LACKS.keys() & needed)


def contract(source: Path, spec: StudySpec) -> Contract:
    text = source.read_text("utf-8")
    header = "".join(re.findall(r'^# %%.*"parameters".*', text, flags=re.MULTILINE))
    named = re.findall(r'"makes-([\w-]+)"', header)
    makes = [name for name in named if INPUTS.get(name, set()) <= offered(spec)]
    if "own-models" in makes:
        makes = [name for name in [*makes, *spec.models] if name != "own-models"]
    if needs(source, "reference") and not spec.fits_reference_models:
        makes = []
    complete = re.search(r'"requires-(\d+)-complete-records"', header)
    return Contract(
        makes=None if not named and "save_predictions(" in text else makes,
        reads_predictions='"reads-predictions"' in header,
        photos_or_fields='"requires-photos-or-fields"' in header,
        complete_records=int(complete[1]) if complete else 0,
    )


def supported(cells: list[Any], supports: set[str]) -> list[Any]:
    """Cells that the cohort cannot support are left out, with one line for each thing it lacks."""
    from nbformat.v4 import new_markdown_cell

    kept, told = [], set(supports)
    for cell, needed in zip(cells, _needs_of_cells(cells), strict=True):
        if supports.issuperset(needed):
            kept.append(cell)
        elif "papers" in set(needed) - supports:
            continue
        elif lacking := [LACKS[need] for need in needed if need not in told]:
            line = f"*What needs {' and '.join(lacking)} is left out: this study has none.*"
            kept.append(new_markdown_cell(line))
            told.update(needed)
    return kept


def _needs_of_cells(cells: list[Any]) -> Iterator[list[str]]:
    """Each cell's own needs, with those of the headings that it stands under."""
    tags = [cell.metadata.get("tags", []) for cell in cells]
    preamble_end = next((i for i, own in enumerate(tags) if "parameters" in own), 0)
    sections: dict[int, list[str]] = {}  # the tags of the open headings, by level
    for place, (cell, own) in enumerate(zip(cells, tags, strict=True)):
        if cell.cell_type == "markdown" and (heading := re.match(r"\s*(#+) ", cell.source)):
            level = len(heading[1])
            sections = {above: sections[above] for above in sections if above < level}
            sections[level] = own
        inherited = set().union(*sections.values()) if place > preamble_end else set()
        yield [n for n in LACKS if f"needs-{n}" in own or f"section-needs-{n}" in inherited]


def needs(source: Path, what: str) -> bool:
    """Whether any part of the notebook needs this."""
    tag = rf'^# %%.*"(section-)?needs-{what}"'
    return bool(re.search(tag, source.read_text("utf-8"), flags=re.MULTILINE))


def title(source: Path) -> str:
    heading = re.search(r"^# # (.+)", source.read_text("utf-8"), flags=re.MULTILINE)
    return heading[1] if heading else source.stem
