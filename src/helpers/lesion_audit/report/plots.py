"""Plots that several notebooks draw. Each takes and returns an Axes."""

from collections.abc import Iterator, Sequence
from itertools import cycle
from typing import Any

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from lesion_audit.report.words import metric_name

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


def use_style() -> None:
    plt.rcParams.update(
        {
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
    )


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
    ax.locator_params(axis="x", nbins=4 if len(ax.figure.axes) < 4 else 3)
    return ax


def forests(
    table: pd.DataFrame,
    y: str,
    by: str = "metric",
    hue: str | None = None,
    reference: float | None = None,
    columns: int = 4,
    sharex: bool = False,
) -> Figure:
    """A forest plot for each value of `by`, side by side."""
    dots = 1 if hue in (None, y) else table[hue].nunique()
    height = 0.7 + table[y].nunique() * (0.17 + 0.09 * dots)
    figure, axes = panels(table[by].unique(), height, columns, sharey=True, sharex=sharex)
    every_row = table[[y, hue] if hue and hue != y else [y]].drop_duplicates()
    for name, ax in axes:
        forest(every_row.merge(table[table[by] == name], how="left"), y, ax, hue, reference)
        ax.set_title(metric_name(name) if by == "metric" else str(name))
    legend(figure)
    return figure


def curves(table: pd.DataFrame, x: str, hue: str, ax: Axes) -> Axes:
    """A line for each `hue`, with its interval as a band."""
    for name, (colour, marker) in styles(list(table[hue].unique())).items():
        rows = table[table[hue] == name].sort_values(x)
        ax.fill_between(rows[x], rows["low"], rows["high"], color=colour, alpha=0.13, linewidth=0)
        ax.plot(
            rows[x], rows["estimate"], color=colour, marker=marker, markersize=3.5, label=str(name)
        )
    return ax


def heatmap(
    shades: pd.DataFrame, ax: Axes, text: pd.DataFrame | None = None, **options: Any
) -> Axes:
    import seaborn as sns  # slow to import, and only this plot needs it

    labelled = text is not None and max(shades.shape[1], shades.shape[0] / 3) <= 14
    settings = {"cmap": "Blues", "cbar": not labelled, "annot_kws": {"size": 8}} | options
    sns.heatmap(
        shades.astype(float),
        annot=text if labelled else None,
        fmt="",
        ax=ax,
        linewidths=0.5,
        xticklabels=True,
        yticklabels=True,
        **settings,
    )
    ax.grid(False)
    ax.tick_params(length=0)
    ax.tick_params(axis="y", rotation=0)
    return ax


def roc(positive: pd.Series, score: pd.Series, ax: Axes, **line: Any) -> Axes:
    from sklearn.metrics import roc_curve

    if positive.nunique() == 2:
        # On a grid, so that a shared figure holds no step for each image.
        grid = np.linspace(0, 1, 101) ** 2
        ax.plot(grid, np.interp(grid, *roc_curve(positive, score)[:2]), **line)
    ax.set(
        xlim=(-0.02, 1), ylim=(0, 1.02), xlabel="false positive rate", ylabel="true positive rate"
    )
    return ax


def photos(pixels: Sequence[np.ndarray], titles: Sequence[str], columns: int = 6) -> Figure:
    figure, axes = panels(titles, WIDTH / columns + 0.15, columns)
    for picture, (title, ax) in zip(pixels, axes, strict=True):
        ax.imshow(picture)
        ax.set_title(title, size=8)
        ax.axis("off")
    return figure


def heat(shares: np.ndarray) -> np.ndarray:
    """Values from 0 to 1 as colours."""
    return plt.get_cmap("inferno")(shares)[..., :3]
