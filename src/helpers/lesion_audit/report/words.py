"""Results as words and as text for tables."""

from collections.abc import Iterable

import numpy as np
import pandas as pd

METRIC_NAMES = {
    "macro_f1": "macro-F1",
    "macro_auroc": "macro AUROC",
    "auroc": "AUROC",
    "cancer_auroc": "cancer AUROC",
    "npv": "negative predictive value",
    "cancer_npv": "cancer NPV",
    "flipped": "cancers flipped to benign",
    "brier": "Brier score",
    "ece": "calibration error",
}


def metric_name(metric: str) -> str:
    return METRIC_NAMES.get(metric, metric.replace("_", " "))


def number(value: float, style: str = ".3f") -> str:
    if np.isnan(value):
        return "undefined"
    sign, point, rest = style.partition(".")
    return format(value, f"{sign}z{point}{rest}").replace("-", "−")  # z: never a negative zero


def share(value: float) -> str:
    return number(value, ".0%")


def given(value: float | None, style: str = ".3f") -> str:
    """A published figure, or a dash where the source gives none."""
    return "–" if value is None else number(value, style)


def interval(row: pd.Series, style: str = ".3f") -> str:
    """An estimate with its limits, such as 0.751 (0.722 to 0.780)."""
    if np.isnan(row["estimate"]):
        return "too few" if row["n_patients"] else "undefined"
    if np.isnan(row["low"]):
        return f"{number(row['estimate'], style)} (no interval)"
    estimate, low, high = (number(row[name], style) for name in ("estimate", "low", "high"))
    return f"{estimate} ({low} to {high})"


def percent(row: pd.Series) -> str:
    return interval(row, ".0%")


def change(row: pd.Series) -> str:
    return interval(row, "+.3f")


def series(items: Iterable[object], empty: str = "none", most: int = 12) -> str:
    """a, b and c."""
    names = [str(item) for item in items]
    if len(names) > most:
        names[most - 1 :] = [f"{len(names) - most + 1} more"]
    return f"{', '.join(names[:-1])} and {names[-1]}" if len(names) > 1 else (names or [empty])[0]


def each(table: pd.DataFrame, template: str, empty: str = "none", style: str = ".3f") -> str:
    """The rows of a table of estimates as a series, such as "{model} {interval}".

    The template may name any column, and `interval`, `change` or `percent`.
    """
    texts = []
    for _, row in table.iterrows():
        shown = {"interval": style, "change": f"+{style}", "percent": ".0%"}
        named = {name: interval(row, how) for name, how in shown.items()}
        named["metric"] = metric_name(row.get("metric", ""))
        texts.append(template.format_map(row.to_dict() | named))
    return series(texts, empty)


def count(amount: int, plural: str) -> str:
    return f"{amount:,} {plural.removesuffix('s') if amount == 1 else plural}"


def wide(
    table: pd.DataFrame, rows: str | list[str], columns: str, style: str = ".3f"
) -> pd.DataFrame:
    """A table of estimates as text, in the order in which its keys first appear."""
    index = [rows] if isinstance(rows, str) else rows
    text = table.assign(text=[interval(row, style) for _, row in table.iterrows()])
    if "metric" in text:
        text["metric"] = text["metric"].map(metric_name)
    pivoted = text.pivot(index=index, columns=columns, values="text")
    order = text[index].drop_duplicates().set_index(index).index
    return (
        pivoted.reindex(index=order, columns=text[columns].unique())
        .fillna("–")
        .rename_axis(columns=None)
    )
