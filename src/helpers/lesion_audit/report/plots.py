"""Figures that several notebooks draw. Forest plots are `Estimates.plot`.

figure, axes = plots.panels(["accuracy", "ece"])
for metric, ax in axes:
    plots.curves(sweep.where(metric=metric), "hidden", "model", ax)
"""

from collections.abc import Mapping, Sequence
from typing import Any

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from lesion_audit.base import words
from lesion_audit.stats.drawing import BLUE, GREEN, RED, SKY, WIDTH, legend, panels, single, styles  # noqa: F401
from lesion_audit.stats.estimate_table import Estimates, worded

PALE = "#b9c2ca"


def curves(found: Estimates, x: str, hue: str, ax: Axes) -> Axes:
    """A line for each `hue`, with its interval as a band."""
    table = found.table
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


def estimate_map(
    found: Estimates, rows: str, columns: str, template: str, ax: Axes, **options: Any
) -> Axes:
    """A heat map of estimates, each cell worded by the template."""
    table = found.table.assign(text=[worded(item, template).replace(" (", "\n(") for item in found])
    shades, text = (
        table.pivot(index=rows, columns=columns, values=name).loc[found[rows], found[columns]]
        for name in ("estimate", "text")
    )
    return heatmap(shades, ax, text, **options)


def bars(pairs: Mapping[str, Estimates], y: str) -> Axes:
    """Two labelled bars of percentages for each `y`: a pale one, then a red one."""
    names = next(iter(pairs.values()))[y]
    ax = single(1.3 + 0.55 * len(names))
    for (label, found), shift, colour in zip(pairs.items(), [-0.2, 0.2], [PALE, RED], strict=True):
        place, table = np.arange(len(found)) + shift, found.table
        ax.barh(place, 100 * table["estimate"], 0.38, color=colour, label=label)
        ax.hlines(place, 100 * table["low"], 100 * table["high"], color="black", linewidth=1)
        for height, item in zip(place, found, strict=True):
            if item.defined:
                ax.text(100 * item.high + 1, height, words.share(item.value), va="center")
    ax.set(yticks=range(len(names)), yticklabels=names, xlim=(0, 105))
    ax.invert_yaxis()
    ax.grid(axis="y", visible=False)
    legend(ax.figure)  # type: ignore[arg-type]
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


def under_map(pixels: np.ndarray, evidence: np.ndarray) -> np.ndarray:
    """A photo with a map of positive evidence laid over it."""
    return 0.55 * pixels / 255 + 0.45 * heat(evidence.clip(0) / max(evidence.max(), 1e-9))


def heat(shares: np.ndarray) -> np.ndarray:
    """Values from 0 to 1 as colours."""
    return plt.get_cmap("inferno")(shares)[..., :3]
