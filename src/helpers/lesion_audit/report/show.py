"""Notebook output as HTML, in which users' text stays text."""

import base64
import inspect
import re
import textwrap
from html import escape
from pathlib import Path
from typing import Any, NamedTuple

import matplotlib.pyplot as plt
import pandas as pd
from IPython.display import HTML, display
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from pygments import highlight
from pygments.formatters import HtmlFormatter
from pygments.lexers import PythonLexer

from lesion_audit.base.words import number, series
from lesion_audit.stats.release import VERDICTS


def html(markup: str, private: bool = False) -> None:
    # The class keeps JupyterLab from reading two dollar signs as mathematics.
    display(
        HTML(f'<div class="tex2jax_ignore mathjax_ignore">{markup}</div>'),
        metadata={"private": private},
    )


def text(words: str, kind: str = "result") -> None:
    html(f'<p class="{kind}">{escape(words)}</p>')


def heading(words: str, link: str) -> None:
    html(f'<h3><a href="{escape(link)}">{escape(words)}</a></h3>')


def table(frame: pd.DataFrame, caption: str) -> None:
    if frame.empty:
        return text(f"{caption} Nothing to list.")
    head = "".join(f'<th scope="col">{escape(str(name))}</th>' for name in frame)
    body = "".join(
        f"<tr>{''.join(map(_cell, row))}</tr>\n" for row in frame.itertuples(index=False)
    )
    html(
        f'<p class="caption">{escape(caption)}</p><div class="scroll" tabindex="0"><table>'
        f"<thead><tr>{head}</tr></thead><tbody>\n{body}</tbody></table></div>"
    )


class Link(NamedTuple):
    """A table cell that links to another page of the report."""

    page: str
    words: str


def _cell(value: Any) -> str:
    if isinstance(value, Link):
        return f'<td><a href="{escape(value.page)}">{escape(value.words)}</a></td>'
    if isinstance(value, str) and value in VERDICTS:
        return f'<td class="verdict {value}">{value}</td>'
    if isinstance(value, bool):
        value = "yes" if value else "no"
    elif isinstance(value, int | float):
        value = f"{value:,}" if isinstance(value, int) else number(value)
    wraps = ' class="prose"' if len(str(value)) > 32 else ""
    # An interval is set apart from its estimate, and may drop below it in a narrow table.
    content = re.sub(r"^(\S*[\d%]) (\(\S+ to \S+\))$", r"\1 <small>\2</small>", escape(str(value)))
    kind = ' class="estimate"' if content.endswith("</small>") else wraps
    return f"<td{kind}>{content}</td>"


def image(png: bytes, alt: str, private: bool = False) -> None:
    kind = "jpeg" if png.startswith(b"\xff\xd8") else "png"
    address = f"data:image/{kind};base64,{base64.b64encode(png).decode()}"
    html(
        f'<figure><img src="{address}" alt="{escape(alt)}" style="max-width:100%"></figure>',
        private,
    )


def source(*definitions: Any) -> None:
    code = "\n\n".join(textwrap.dedent(inspect.getsource(each)) for each in definitions)
    names = escape(series(each.__qualname__ for each in definitions))
    shown = highlight(code, PythonLexer(), HtmlFormatter())
    html(f'<details class="source"><summary>The source of {names}</summary>{shown}</details>')


def save_figure(drawn: Figure | Axes, title: str, stem: Path, photos: bool = False) -> bytes:
    """Title and save a figure, with a PDF for a manuscript, and return the picture."""
    figure: Any = drawn if isinstance(drawn, Figure) else drawn.figure
    figure.suptitle(textwrap.fill(title, 95), x=0.005, ha="left", size=11, weight="bold")
    stem.parent.mkdir(parents=True, exist_ok=True)
    picture = stem.with_suffix(".jpg" if photos else ".png")
    figure.savefig(picture, dpi=140)
    if not photos:
        figure.set_layout_engine("none")  # laid out already
        figure.savefig(stem.with_suffix(".pdf"), metadata={"CreationDate": None})
    plt.close(figure)
    return picture.read_bytes()
