"""Turn a column of text into numbers, booleans or categories, refusing what is unclear."""

import re
from collections.abc import Iterable
from contextlib import suppress
from itertools import pairwise
from unicodedata import normalize

import numpy as np
import pandas as pd

from lesion_audit.base.errors import AuditError, listing

BOOLEANS = dict.fromkeys(["true", "t", "yes", "y", "1"], "True") | dict.fromkeys(
    ["false", "f", "no", "n", "0"], "False"
)
NUMBER = r"[+-]?(?:\d+[.,]?\d*|[.,]\d+)(?:[eE][+-]?\d{1,3})?"
WHOLE_NUMBER = re.compile(r"([+-]?\d+)(?:\.0*|,0{1,2})")
MISSING_WORDS = ["NA", "N/A", "NaN", "null"]
EXPONENT = re.compile(r"-?\d\.\d+e[+-]\d\d")
NO_ANSWER = "if it means no answer, list it under cohort.blank or cohort.unknown"
SPREADSHEET_ERROR = r"#(?:N/A|VALUE!|REF!|DIV/0!|NAME\?|NUM!|NULL!|#+)"


def _tidied(text: str) -> str:
    return " ".join(normalize("NFC", text).split())


def canonical(text: str) -> str:
    """What stays the same when a spreadsheet saves a value again: 3.0 and 3, Male and MALE."""
    plain = normalize("NFKC", _tidied(text)).casefold()
    if EXPONENT.fullmatch(plain):
        plain = repr(float(plain))
    return whole[1] if (whole := WHOLE_NUMBER.fullmatch(plain)) else plain


def canonicals(column: pd.Series) -> pd.Series:
    return column.map({text: canonical(text) for text in column.unique()})


def among(column: pd.Series, values: Iterable[str]) -> pd.Series:
    return canonicals(column).isin([canonical(value) for value in values])


class CellError(AuditError):
    """Faulty cells of one column. Whoever knows their file and lines adds those."""

    def __init__(self, cells: pd.Series, fault: str) -> None:
        super().__init__(f"column '{cells.name}': {fault}")
        self.cells = cells


def refuse_cells(cells: pd.Series, fault: str) -> None:
    if len(cells):
        raise CellError(cells, fault)


def numbers(column: pd.Series) -> pd.Series:
    """Floats, with NaN for an empty cell. A decimal comma is read unless it could be 1,000."""
    filled = column[column != ""]
    readable = filled.str.fullmatch(NUMBER)
    if (times := filled.str.fullmatch(r"\d+[.:]\d\d[.:]\d\d")).any():
        # Where 40.0 became 40.00.00, 1.2 became 1.02 and only looks like a number.
        times |= filled.str.fullmatch(r"\d+[.:][0-5]\d")
        refuse_cells(filled[times | ~readable], "a spreadsheet has turned numbers into times")
    refuse_cells(filled[~readable], f"not a number; {NO_ANSWER}")
    commas = filled[filled.str.contains(",")]
    if filled.str.contains(".", regex=False).any():
        refuse_cells(commas, "both a comma and a point are used in numbers")
    if commas.str.fullmatch(r"[+-]?[1-9]\d{0,2},\d{3}").all():
        refuse_cells(commas, "the comma could mark decimals or thousands")
    return filled.str.replace(",", ".").astype(float).reindex(column.index)


def booleans(column: pd.Series) -> pd.Series:
    """'True' or 'False', with an empty cell left empty."""
    read = canonicals(column).map(BOOLEANS | {"": ""})
    refuse_cells(column[read.isna()], f"not yes or no; {NO_ANSWER}")
    return read


def categories(column: pd.Series, preferred: Iterable[str] = ()) -> pd.Series:
    """One spelling for each category: the preferred one, or else the commonest."""
    refuse_cells(
        column[column.str.fullmatch(SPREADSHEET_ERROR)],
        "a spreadsheet's error code, or a formula that was never calculated",
    )
    column = column.map({text: _tidied(text) for text in column.unique()})
    rarest_first = column.value_counts().sort_index().sort_values(kind="stable").index
    spelling = {canonical(text): text for text in rarest_first}
    spelling |= {key: key for key in spelling if re.fullmatch(r"[+-]?\d+", key)}
    spelling |= {key: key.title() for key in ("true", "false")}
    spelling |= {canonical(text): text for text in preferred}
    return canonicals(column).map(spelling)


def selected(column: pd.Series, values: Iterable[str]) -> pd.Series:
    """Which rows hold one of the values. TRUE, yes and 1 all match True."""
    wanted = list(values)
    return among(column, wanted) | _as_yes_or_no(column, wanted)


def absent(column: pd.Series, values: Iterable[str]) -> list[str]:
    """The values that `selected` finds in no row, other than a blank, a yes or a no."""
    held = set(canonicals(column)) | {""} | (set(BOOLEANS) if is_boolean(column) else set())
    return [value for value in values if canonical(value) not in held]


def is_boolean(column: pd.Series) -> bool:
    held = {canonical(text) for text in column.unique() if text}
    # F, N and T together are codes, such as face, neck and trunk.
    return held <= BOOLEANS.keys() and not (held & {"t", "f"} and held & {"y", "n"})


def _as_yes_or_no(column: pd.Series, wanted: list[str]) -> pd.Series:
    meant = [BOOLEANS.get(canonical(value)) for value in wanted]
    return booleans(column).isin(meant) if is_boolean(column) else column.isin([])


def banded(column: pd.Series, edges: list[float]) -> pd.Series:
    """Numbers in bands; an edge belongs to the band above it."""
    between = pairwise(edges)
    names = [f"under {edges[0]:g}", *(f"{a:g} to under {b:g}" for a, b in between)]
    names.append(f"{edges[-1]:g} and over")
    return pd.cut(numbers(column), [-np.inf, *edges, np.inf], right=False, labels=names)


def grouped(column: pd.Series, groups: dict[str, list[str]], contains: bool) -> pd.Series:
    names = {canonical(value): name for name, values in groups.items() for value in values}
    keys = canonicals(column)
    read = (keys.str.extract(f"({'|'.join(map(re.escape, names))})")[0] if contains else keys).map(
        names
    )
    stray = column[read.isna() & (column != "")]
    refuse_cells(stray, f"in no group of the study file: {listing(sorted(set(stray)))}")
    return read.astype(pd.CategoricalDtype(list(groups)))


def natural_order(values: Iterable[str]) -> list[str]:
    """Sorted with 2 before 10."""
    return sorted(values, key=lambda v: (0, int(v), v) if v.isdecimal() else (1, 0, v))


def one_spelling(column: pd.Series, preferred: Iterable[str]) -> pd.Series:
    """A yes-or-no column with each answer spelled as preferred, or else as it first sorts."""
    spelling = {
        BOOLEANS.get(canonical(text)): text for text in [*sorted(column.unique())[::-1], *preferred]
    }
    return booleans(column).map(spelling | {"": ""})


def typed(column: pd.Series) -> pd.Series:
    """A column of no stated kind as booleans, numbers or text, the same however it was saved."""
    for read in (booleans, numbers):
        with suppress(CellError):
            return read(column)
    return canonicals(column)
