"""How estimates draw themselves, and the style that every figure shares."""

from collections.abc import Iterator, Sequence
from itertools import cycle
from typing import Any

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from lesion_audit.base.errors import AuditError, require
from lesion_audit.base.words import metric_name

# Okabe and Ito's palette, safe for colour-blind readers. Markers differ too, for print.
BLUE, ORANGE, GREEN, RED = "#0072B2", "#E69F00", "#009E73", "#D55E00"
SKY, PURPLE, GREY = "#56B4E9", "#CC79A7", "#555555"
STYLES = list(zip([BLUE, ORANGE, GREEN, RED, PURPLE, SKY, GREY], "os^DvPX", strict=True))
FIXED_STYLES = {
    "shortcut": (RED, "D"),
    "giveaway": (ORANGE, "^"),
    "inconclusive": (GREY, "s"),
    "image": (GREY, "s"),
    "metadata": (SKY, "v"),
    "fusion": (RED, "D"),
    "dropout_fusion": (ORANGE, "^"),
    "guarded_fusion": (BLUE, "o"),
    "caen": (GREEN, "^"),
    "kernel": (PURPLE, "P"),
}
WIDTH = 9.0
HEADLINES = ["cancer_sensitivity", "cancer_specificity", "cancer_auroc"]
STYLE: Any = {
    "axes.axisbelow": True,
    "axes.edgecolor": "#999999",
    "axes.grid": True,
    "axes.prop_cycle": plt.cycler(color=[colour for colour, _ in STYLES]),
    "axes.spines.right": False,
    "axes.spines.top": False,
    "axes.titlesize": 10,
    "figure.constrained_layout.use": True,
    "font.size": 9.5,
    "grid.color": "#ececec",
    "legend.frameon": False,
    "pdf.fonttype": 42,
    "text.parse_math": False,  # a $ in a user's label is only a $
}


def styles(names: Sequence[Any]) -> dict[Any, tuple[str, str]]:
    """A colour and a marker for each name. A model keeps its own on every page."""
    taken = {FIXED_STYLES[name][0] for name in names if name in FIXED_STYLES}
    spare = cycle([style for style in STYLES if style[0] not in taken])
    return {name: FIXED_STYLES.get(name) or next(spare) for name in names}


def panels(
    titles: Sequence[Any], height: float = 2.8, columns: int = 3, **shared: Any
) -> tuple[Figure, Iterator[tuple[Any, Axes]]]:
    """A figure with a titled panel for each title, and those pairs. `height` is one row's."""
    columns = min(columns, len(titles))
    rows = -(-len(titles) // columns)
    figure, grid = plt.subplots(
        rows, columns, figsize=(WIDTH, rows * height + 0.6), squeeze=False, **shared
    )
    for ax in grid.flat[len(titles) :]:
        ax.remove()
    for title, ax in zip(titles, grid.flat, strict=False):
        ax.set_title(str(title))
    return figure, zip(titles, grid.flat, strict=False)


def single(height: float = 3.2) -> Axes:
    return plt.subplots(figsize=(WIDTH, height))[1]


def legend(figure: Figure, columns: int = 4) -> None:
    """One legend under all the panels."""
    entries: dict[str, Any] = {}
    for ax in figure.axes:
        handles, labels = ax.get_legend_handles_labels()
        entries |= dict(zip(labels, handles, strict=True))
    if entries:
        figure.legend(
            list(entries.values()), list(entries), loc="outside lower center", ncols=columns
        )


def forest(
    table: pd.DataFrame, y: str, ax: Axes, hue: str | None = None, reference: float | None = None
) -> Axes:
    """A dot and an interval for each estimate, in the table's order."""
    names = pd.Index(table[y].unique())
    hues = list(table[hue].unique()) if hue else [None]
    step = 0.7 / len(hues) if table[y].duplicated().any() else 0
    for number, (name, (colour, marker)) in enumerate(styles(hues).items()):
        rows = table[table[hue] == name] if hue else table
        place = names.get_indexer(rows[y]) + (number - (len(hues) - 1) / 2) * step
        ax.hlines(place, rows["low"], rows["high"], color=colour, linewidth=1.6)
        label = None if hue in (None, y) else str(name)
        ax.plot(rows["estimate"], place, marker, color=colour, markersize=5, label=label)
    for place in np.flatnonzero(
        table.groupby(y, sort=False, observed=True)["estimate"].count() == 0
    ).tolist():
        ax.text(
            0.03,
            place,
            "too few cases",
            color=GREY,
            size=8,
            va="center",
            transform=ax.get_yaxis_transform(),
        )
    if reference is not None:
        ax.axvline(reference, color=GREY, linewidth=0.9, linestyle="--", zorder=1)
    ax.set_yticks(range(len(names)), [str(name) for name in names])
    ax.set_ylim(len(names) - 0.5, -0.5)
    ax.tick_params(axis="y", length=0)
    ax.locator_params(axis="x", nbins={1: 7, 2: 4, 3: 4}.get(len(ax.figure.axes), 3))
    return ax


@plt.rc_context(STYLE)  # type: ignore[operator]
def forests(
    table: pd.DataFrame,
    y: str,
    panel: str | None = "metric",
    hue: str | None = None,
    reference: float | None = None,
    xlabel: str = "",
    sharex: bool = False,
) -> Figure:
    """A forest plot for each value of `panel`, side by side, with a colour for each `hue`."""
    places = list(dict.fromkeys(filter(None, [y, hue, panel])))
    require(places, table, "key")
    if table.duplicated(places).any():
        raise AuditError("Several estimates would share a place. Choose among them with `where`.")
    table = table.assign(
        estimate=table["estimate"].where(table["low"].notna())
    )  # a bare dot looks surest
    every_row = table[[name for name in places if name != panel]].drop_duplicates()
    height = 0.7 + 0.17 * table[y].nunique() + 0.09 * len(every_row)
    titles = table[panel].unique() if panel else [""]
    figure, axes = panels(titles, height, 5 if len(titles) == 5 else 4, sharey=True, sharex=sharex)
    for name, ax in axes:
        rows = every_row.merge(table[table[panel] == name], how="left") if panel else table
        forest(rows, y, ax, hue, reference)
        ax.set(title=metric_name(name) if panel == "metric" else str(name), xlabel=xlabel)
    legend(figure)
    if "inline" in plt.get_backend():  # or a notebook shows it twice
        plt.close(figure)
    return figure


def overview(table: pd.DataFrame, keys: Sequence[str], **layout: Any) -> Figure:
    """Forest plots with a row for whatever varies. Of many metrics, the headlines are drawn."""
    if table["metric"].nunique() > 5 and table["metric"].isin(HEADLINES).any():
        table = table[table["metric"].isin(HEADLINES)]
    if "model" in keys and table["model"].nunique() > 1:
        layout = {"hue": "model"} | layout
    taken = [layout.get("hue"), layout.get("panel", "metric"), "attribute"]
    free = ["who" if key == "group" else key for key in keys if key not in taken]
    varied = [key for key in free if table[key].nunique() > 1] or free[-1:] or ["metric"]
    return forests(table.assign(row=table[varied].map(str).agg(", ".join, axis=1)), "row", **layout)
