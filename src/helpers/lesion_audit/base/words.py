"""Numbers, names and lists as they read in a sentence.

words.series(["BCC", "MEL", "SCC"])  # 'BCC, MEL and SCC'
"""

import re
from collections.abc import Iterable, Mapping
from math import isnan
from typing import Any

CROSSED = " × "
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
    "cancer_precision": "positive predictive value",
}
# The open page's names, as Matplotlib has one style: for sentences, and for tables and axes.
_names: dict[str, str] = {}
_labels: dict[str, str] = {}


def use_names(
    names: Mapping[str, str], models: Mapping[str, str], values: Iterable[str] = ()
) -> None:
    """`values` are the cohort's own, which a table must not take for a code spelled alike."""
    _names.clear()
    _names.update({**models, **names})
    _labels.clear()
    _labels.update({code: name.removeprefix("the ") for code, name in names.items()})
    for value in values:
        _labels.pop(value, None)


def named(code: object) -> str:
    """A model, field, block, attribute or class, as a sentence calls it."""
    return _names.get(str(code), str(code))


def names(codes: Iterable[object], empty: str = "none", most: int = 12) -> str:
    return series(map(named, codes), empty, most)


def label(text: Any) -> Any:
    """As a table or an axis calls it. A number is left alone, as it may be a count."""
    if not isinstance(text, str) or re.fullmatch(r"[-−\d.,]+", text):
        return text
    return _labels.get(text, text)


def who(attribute: str, group: str) -> str:
    """A group, or the crossing of two."""
    if CROSSED in attribute:
        parts = zip(attribute.split(CROSSED), group.split(CROSSED), strict=False)
        return CROSSED.join(who(of, part.removeprefix(f"{of} ")) for of, part in parts)
    return _names.get(f"{attribute} {group}") or f"{label(attribute)} {group}"


def conditions(parts: Iterable[str]) -> str:
    """A slice of patients, such as ["itch = no", "age ≥ 70"], by its display names."""

    def condition(match: re.Match[str]) -> str:
        name, sign, value = match.groups()
        group = _names.get(f"{name} {value}") if sign == "=" else None
        shapes = {"=": "{} ({})", "<": "{} under {}", "≥": "{} {} or more", "is": "{} {}"}
        if name.startswith("photo ") and sign in ("<", "≥"):  # whose scales nobody knows
            shapes |= {"<": "low {} (under {})", "≥": "high {} ({} or more)"}
        shapes["="] = {"yes": "{}", "no": "no {}"}.get(value, shapes["="])
        return group or shapes[sign].format(label(name), value)

    worded = [re.sub(r"^(.+?) (=|<|≥|is) (.+)$", condition, part) for part in parts]
    # A "no" comes last, so that it is not read as denying the rest too.
    return " and ".join(sorted(worded, key=lambda text: text.startswith("no ")))


def capital(text: str) -> str:
    return text[:1].upper() + text[1:]


def sentences(text: str) -> str:
    """With a capital wherever a name such as "the photo model" opens a sentence."""
    return re.sub(r"(^|[.?] )the ", r"\1The ", text)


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


def per_100(difference: Any) -> str:
    """An estimate times 100, such as "11 (9 to 14)", with signs only if it may lie either way."""
    one_sided = difference.against(0) != "inconclusive"
    sign = -1 if one_sided and difference.value < 0 else 1
    nearest = min(abs(difference.low), abs(difference.high))
    digits = 1 if abs(difference.value) < 0.03 or 0 < nearest < 0.005 else 0
    value, *limits = (
        number(100 * sign * each, f"{'' if one_sided else '+'}.{digits}f")
        for each in (difference.value, difference.low, difference.high)
    )
    if difference.withheld or isnan(difference.value):
        return format(difference)
    span = "no interval" if isnan(difference.low) else " to ".join(limits[::sign])
    return f"{value} ({span})"


def in_100(rate: float) -> str:
    """A share as a count of every 100, which rounding makes neither none nor all."""
    if rate in (0, 1):
        return f"{100 * rate:.0f}"
    return "under 1" if rate < 0.005 else "over 99" if rate >= 0.995 else f"about {100 * rate:.0f}"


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
