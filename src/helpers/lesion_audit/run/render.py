"""An executed notebook as one HTML file that makes no request."""

import re
from collections.abc import Collection, Sequence
from itertools import count
from pathlib import Path
from typing import Any

import nbformat
from nbconvert import HTMLExporter
from pygments.formatters import HtmlFormatter

from lesion_audit.data.study import Study
from lesion_audit.report.steps import Step


def render(step: Step, steps: Sequence[Step], outdated: Collection[str], study: Study) -> str:
    notebook = nbformat.read(step.executed, as_version=4)
    for cell in notebook.cells:
        if cell.cell_type == "code":
            shown = [_shareable(output, study.spec.share_images) for output in cell.outputs]
            cell.outputs = [output for output in shown if output]
    notebook.cells = _join_silent_cells(notebook.cells)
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
        else sorted(f.name for f in step.shared.glob("tables/*")),
        "css": (templates / "page.css").read_text("utf-8")
        + HtmlFormatter().get_style_defs(".highlight"),
    }
    html, numbers = exporter.from_notebook_node(notebook, {"page": page})[0], count(1)
    # Sections take the anchors that Jupyter gives them, so one link serves in both places.
    html = re.sub(
        r"<h2>([\w ]+)</h2>", lambda m: f'<h2 id="{m[1].replace(" ", "-")}">{m[1]}</h2>', html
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


def _join_silent_cells(cells: list[Any]) -> list[Any]:
    """Code that shows nothing shares a fold with the code after it."""
    joined: list[Any] = []
    for cell in cells:
        if cell.cell_type == "code" and joined and joined[-1].get("outputs") == []:
            cell.source = f"{joined.pop().source.rstrip()}\n\n{cell.source}"
        joined.append(cell)
    return joined
