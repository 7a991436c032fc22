"""An executed notebook as one HTML file that makes no request."""

import csv
import re
from collections.abc import Collection, Iterable, Sequence
from html import escape
from itertools import count, takewhile
from pathlib import Path
from typing import Any

import nbformat
from nbconvert import HTMLExporter
from pygments.formatters import HtmlFormatter
from ruamel.yaml import YAML

from lesion_audit.data.study import Study
from lesion_audit.report import show
from lesion_audit.report.steps import Step

SHOWS = re.compile(r"\b(page\.(table|figure|gallery|finding|say|beside_published)|recap\.\w+)\(")


def render(step: Step, steps: Sequence[Step], outdated: Collection[str], study: Study) -> str:
    notebook = nbformat.read(step.executed, as_version=4)
    for cell in notebook.cells:
        if cell.cell_type == "code":
            shown = [_shareable(output, study.spec.share_images) for output in cell.outputs]
            cell.outputs = [output for output in shown if output]
    notebook.cells = _with_folds(_join_silent_cells(_without_dead_prose(notebook.cells)))
    templates = Path(__file__).with_name("templates")
    exporter = HTMLExporter(
        template_name="basic", template_file="page.html.j2", extra_template_paths=[str(templates)]
    )
    exporter.exclude_anchor_links = True
    page = {
        "spec": study.spec,
        "step": step,
        "steps": sorted(steps, key=lambda each: each.name != "summary"),
        "outdated": outdated,
        "files": []
        if step.name in outdated
        else sorted(f.name for f in step.shared.glob("tables/*.csv")),
        "keys": _keys(step, templates / "keys.yaml"),
        "claimed": show.claimed,
        "css": show.STYLE.read_text("utf-8")
        + (templates / "page.css").read_text("utf-8")
        + HtmlFormatter().get_style_defs(".highlight"),
    }
    html, numbers = exporter.from_notebook_node(notebook, {"page": page})[0], count(1)
    # Sections take the anchors that Jupyter gives them, so one link serves in both places.
    html = re.sub(
        r"<h2>([\w ]+)</h2>", lambda m: f'<h2 id="{m[1].replace(" ", "-")}">{m[1]}</h2>', html
    )
    if step.name in outdated:  # its files are withdrawn
        html = re.sub(
            r'<p class="files">.*?</p>|<a href="figures/[^>]*>(<img[^>]*>)</a>', r"\1", html
        )
    return re.sub(
        '<p class="finding">', lambda _: f'<p class="finding" id="finding-{next(numbers)}">', html
    )


def _shareable(output: Any, share_images: bool) -> Any:
    if output.get("name") == "stderr":  # warnings and progress bars
        return None
    if output.get("metadata", {}).get("private") and not share_images:
        line = '<p class="aside">A gallery of photos stays under build/ and is not shared here.</p>'
        return nbformat.v4.new_output("display_data", {"text/html": line})
    return output


def _keys(step: Step, glossary: Path) -> dict[str, str]:
    """What the columns of the step's saved tables mean."""
    meanings, columns = YAML(typ="safe").load(glossary), set()
    for path in step.shared.glob("tables/*.csv"):
        with path.open(encoding="utf-8", newline="") as file:
            columns.update(next(csv.reader(file), []))
    return {key: meaning for key, meaning in meanings.items() if key in columns}


def _level(cell: Any) -> int:
    """That of the heading which opens the cell, or 0."""
    heading = re.match(r"\s*(#+) ", cell.source) if cell.cell_type == "markdown" else None
    return len(heading[1]) if heading else 0


def _without_dead_prose(cells: list[Any]) -> list[Any]:
    """Prose goes if the code under it could show something and shows nothing; so do sections."""

    def barren(following: Iterable[Any]) -> bool:
        code = [cell for cell in following if cell.cell_type == "code"]
        return any(SHOWS.search(c.source) for c in code) and not any(c.outputs for c in code)

    kept, dead_level = [], 0
    for place, cell in enumerate(cells):
        level, later = _level(cell), cells[place + 1 :]
        if 0 < level <= dead_level:
            dead_level = 0
        if level > 1 and not dead_level:
            section = takewhile(lambda c, above=level: not 0 < _level(c) <= above, later)  # type: ignore[misc]
            dead_level = level if barren(section) else 0
        if cell.cell_type == "markdown":
            own_code = takewhile(lambda c: c.cell_type == "code", later)
            if dead_level or (not level and barren(own_code)):
                continue
        kept.append(cell)
    return kept


def _with_folds(cells: list[Any]) -> list[Any]:
    """A section whose heading is tagged `folded` opens on a click."""
    shown, open_level, raw = [], 0, nbformat.v4.new_raw_cell
    for cell in cells:
        if 0 < _level(cell) <= open_level:
            shown.append(raw("</details>"))
            open_level = 0
        if _level(cell) and not open_level and "folded" in cell.metadata.get("tags", []):
            open_level = _level(cell)
            heading, _, cell.source = cell.source.lstrip("# \n").partition("\n")
            shown.append(raw(f'<details class="fold"><summary>{escape(heading)}</summary>'))
        shown.append(cell)
    return [*shown, raw("</details>")] if open_level else shown


def _join_silent_cells(cells: list[Any]) -> list[Any]:
    """Code that shows nothing shares a fold with the next code that does."""
    joined, waiting = [], []
    for cell in cells:
        if cell.cell_type == "code":
            waiting.append(cell.source.rstrip())
            if not cell.outputs:
                continue
            cell.source, waiting = "\n\n".join(waiting), []
        joined.append(cell)
    return [*joined, nbformat.v4.new_code_cell("\n\n".join(waiting))] if waiting else joined
