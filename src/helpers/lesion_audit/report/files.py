"""Figures and tables as files that an author can put in a manuscript."""

import io
import textwrap
from pathlib import Path
from typing import Any

import matplotlib.pyplot as plt
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from PIL import Image

from lesion_audit.base import words
from lesion_audit.data.table_files import write_csv

DPI = 300
# pdflatex knows none of these. A bracket or star that opens a row would be the last row's option.
LATEX = {"−": "$-$", "≥": r"$\geq$", "≤": r"$\leq$", "<": "$<$", ">": "$>$", "|": "$|$"}
LATEX |= {
    "≠": r"$\neq$",
    "*": "{*}",
    "[": "{[}",
    "]": "{]}",
    "\N{WORD JOINER}": "",
    "\\": r"\textbackslash{}",
}
LATEX |= {"~": r"\textasciitilde{}", "^": r"\textasciicircum{}"} | {c: f"\\{c}" for c in "&%$#_{}"}


def save_figure(drawn: Figure | Axes, stem: Path) -> None:
    """As a PDF and a PNG, with no title drawn in."""
    figure = _with_names(drawn)
    stem.parent.mkdir(parents=True, exist_ok=True)
    figure.savefig(raster := io.BytesIO(), format="tiff", dpi=DPI)
    # A plot has few colours, and a palette makes its file a third the size.
    picture = Image.open(raster).convert("RGB").quantize(method=Image.Quantize.FASTOCTREE)
    picture.putpalette([255 if level > 252 else level for level in picture.getpalette() or []])
    picture.save(f"{stem}.png", dpi=(DPI, DPI))
    figure.set_layout_engine("none")  # laid out already
    figure.savefig(f"{stem}.pdf", metadata={"CreationDate": None})
    plt.close(figure)


def save_photos(drawn: Figure, title: str, stem: Path) -> bytes:
    figure, path = _with_names(drawn), stem.with_suffix(".jpg")
    figure.suptitle(textwrap.fill(title, 95), x=0.005, ha="left", size=11, weight="bold")
    path.parent.mkdir(parents=True, exist_ok=True)
    figure.savefig(path, dpi=140)
    plt.close(figure)
    return path.read_bytes()


def _with_names(drawn: Figure | Axes) -> Any:
    figure: Any = drawn if isinstance(drawn, Figure) else drawn.figure
    legends = filter(None, [*figure.legends, *(ax.get_legend() for ax in figure.axes)])
    for text in [*(ax.title for ax in figure.axes), *(t for each in legends for t in each.texts)]:
        text.set_text(words.label(text.get_text()))
    for ax in figure.axes:
        for axis, width in [(ax.xaxis, 14), (ax.yaxis, 45)]:
            codes = axis.get_major_formatter().format_ticks(places := axis.get_majorticklocs())
            if (shown := [words.label(code) for code in codes]) != codes:
                axis.set_ticks(places, [textwrap.fill(name, width) for name in shown])
    return figure


def save_table(shown: pd.DataFrame, caption: str, stem: Path) -> None:
    """A table of text, as CSV and as LaTeX for the booktabs and adjustbox packages."""
    write_csv(shown, Path(f"{stem}.csv"))
    escapes = str.maketrans(LATEX)
    head, *body = (
        " & ".join(str(cell).translate(escapes) for cell in row) + r" \\"
        for row in [shown.columns, *shown.to_numpy()]
    )
    lines = [r"\begin{table}", r"\centering", rf"\caption{{{caption.translate(escapes)}}}"]
    lines.append(r"\begin{adjustbox}{max width=\linewidth}")
    lines += [rf"\begin{{tabular}}{{{'l' * shown.shape[1]}}}", r"\toprule", head, r"\midrule"]
    lines += [*body, r"\bottomrule", r"\end{tabular}", r"\end{adjustbox}", r"\end{table}", ""]
    Path(f"{stem}.tex").write_text("\n".join(lines), "utf-8", newline="\n")
