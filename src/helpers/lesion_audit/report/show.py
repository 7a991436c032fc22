"""Notebook output as HTML, in which users' text stays text."""

import base64
import inspect
import re
import textwrap
from collections.abc import Mapping
from html import escape
from pathlib import Path
from typing import Any, NamedTuple
from urllib.parse import quote

import pandas as pd

from lesion_audit.base import words

STYLE = Path(__file__).with_name("results.css")
TONES = dict.fromkeys(["passes", "better", "no worse", "negligible", "holds"], "good")
TONES |= dict.fromkeys(["fails", "worse", "depends"], "bad") | {"inconclusive": "open"}


def html(markup: str, private: bool = False) -> None:
    from IPython.display import HTML, display  # the command renders pages without it

    # The last two classes keep JupyterLab from reading two dollar signs as mathematics.
    display(
        HTML(f'<div class="audit tex2jax_ignore mathjax_ignore">{markup}</div>'),
        metadata={"private": private},
    )


def text(sentences: str) -> None:
    html(f'<p class="result">{escape(words.sentences(sentences))}</p>')


def claim_and_rest(finding: str) -> list[str]:
    """A finding's first sentence is its claim."""
    return re.split(r"(?<=[.?])(?<! al\.) (?=[^a-z])", finding, maxsplit=1)


def claimed(finding: str) -> str:
    claim, *rest = claim_and_rest(finding)
    return " ".join([f"<strong>{escape(claim)}</strong>", *map(escape, rest)])


def links(files: Mapping[str, str]) -> str:
    """The line under a figure or a table: each word links to a file of the report."""
    parts = [f'<a href="{quote(file, "/#")}">{escape(kind)}</a>' for kind, file in files.items()]
    return f'<p class="files">{" ".join(parts)}</p>' if parts else ""


class Link(NamedTuple):
    """A table cell that links to another page of the report."""

    page: str
    words: str

    def __str__(self) -> str:
        return self.words


def as_text(frame: pd.DataFrame) -> pd.DataFrame:
    """A table as it reads on the page."""

    def spelled(value: Any) -> Any:
        if isinstance(value, bool):
            return "yes" if value else "no"
        if isinstance(value, int | float):
            return f"{value:,}" if isinstance(value, int) else words.number(value)
        return "–" if value is None or value is pd.NA else words.label(value)

    rows = [list(map(spelled, row)) for row in frame.itertuples(index=False)]
    headings = ["group" if name == "who" else words.label(name) for name in frame]
    return pd.DataFrame(rows, columns=headings, dtype=object)


def table(shown: pd.DataFrame, caption: str, files: Mapping[str, str]) -> None:
    head = "".join(f'<th scope="col">{escape(str(name))}</th>' for name in shown)
    body = "".join(f"<tr>{''.join(map(_cell, row))}</tr>\n" for row in shown.to_numpy())
    html(
        f'<p class="caption">{escape(caption)}</p>'
        f'<div class="scroll" tabindex="0" role="region" aria-label="{escape(caption)}"><table>'
        f"<thead><tr>{head}</tr></thead><tbody>\n{body}</tbody></table></div>{links(files)}"
    )


def _cell(value: Any) -> str:
    if isinstance(value, Link):
        return f'<td><a href="{escape(value.page)}">{escape(value.words)}</a></td>'
    if (value := str(value)) in TONES:
        return f'<td class="verdict {TONES[value]}">{value}</td>'
    wraps = ' class="prose"' if len(value) > 32 else ""
    # An interval is set apart from its estimate, and may drop below it in a narrow table.
    content = re.sub(r"^(\S*[\d%]) (\(\S+ to \S+\))$", r"\1 <small>\2</small>", escape(value))
    kind = ' class="estimate"' if content.endswith("</small>") else wraps
    return f"<td{kind}>{content}</td>"


def figure(png: bytes, name: str, title: str, alt: str, files: Mapping[str, str]) -> None:
    """With its files, a tap on the picture opens it at full size."""
    picture = _picture(png, "png", alt)
    if files:
        picture = f'<a href="{quote(files["PNG"])}" title="Open at full size">{picture}</a>'
    caption = f'<figcaption class="caption">{escape(title)}</figcaption>'
    html(f'<figure id="figure-{escape(name)}">{caption}{picture}</figure>{links(files)}')


def photos(jpeg: bytes, alt: str) -> None:
    picture = f'<div class="scroll" tabindex="0">{_picture(jpeg, "jpeg", alt)}</div>'
    html(f"<figure>{picture}</figure>", private=True)


def _picture(content: bytes, kind: str, alt: str) -> str:
    address = f"data:image/{kind};base64,{base64.b64encode(content).decode()}"
    return f'<img src="{address}" alt="{escape(alt)}">'


def source(*definitions: Any) -> None:
    from pygments import highlight
    from pygments.formatters import HtmlFormatter
    from pygments.lexers import PythonLexer

    code = "\n\n".join(textwrap.dedent(inspect.getsource(each)) for each in definitions)
    names = escape(words.series(each.__qualname__ for each in definitions))
    shown = highlight(code, PythonLexer(), HtmlFormatter())
    html(f'<details class="source"><summary>The source of {names}</summary>{shown}</details>')
