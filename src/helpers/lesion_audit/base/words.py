"""Numbers and lists as they read in a sentence.

words.series(["BCC", "MEL", "SCC"])  # 'BCC, MEL and SCC'
"""

from collections.abc import Iterable
from math import isnan

METRIC_NAMES = {
    "macro_f1": "macro-F1",
    "macro_auroc": "macro AUROC",
    "auroc": "AUROC",
    "cancer_auroc": "cancer AUROC",
    "npv": "negative predictive value",
    "cancer_npv": "cancer NPV",
    "flipped": "cancers flipped to benign",
    "matched_sensitivity": "sensitivity at matched specificity",
    "adjusted_sensitivity": "sensitivity within diagnoses",
    "brier": "Brier score",
    "ece": "calibration error",
}


def metric_name(metric: str) -> str:
    return METRIC_NAMES.get(metric, metric.replace("_", " "))


def number(value: float, style: str = ".3f") -> str:
    if isnan(value):
        return "undefined"
    sign, point, rest = style.partition(".")
    return format(value, f"{sign}z{point}{rest}").replace("-", "−")  # z: never a negative zero


def share(value: float) -> str:
    """A whole percentage, unless rounding would make it none or all."""
    if 0 < value <= 0.005 or 0.995 <= value < 1:
        return f"{min(max(value, 0.001), 0.999):.1%}"
    return number(value, ".0%")


def setting(value: float) -> str:
    """A share that the user set, with every digit that they gave."""
    return f"{100 * value:g}%"


def series(items: Iterable[object], empty: str = "none", most: int = 12) -> str:
    """a, b and c."""
    names = [str(item) for item in items]
    if len(names) > most:
        names[most - 1 :] = [f"{len(names) - most + 1} more"]
    return f"{', '.join(names[:-1])} and {names[-1]}" if len(names) > 1 else (names or [empty])[0]


def count(amount: int, plural: str) -> str:
    return f"{amount:,} {plural.removesuffix('s') if amount == 1 else plural}"
