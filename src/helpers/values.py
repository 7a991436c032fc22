"""Turn a column of text into numbers, booleans or categories, refusing what is unclear."""

import re
from collections.abc import Iterable
from itertools import pairwise

import numpy as np
import pandas as pd

from helpers.errors import AuditError, listing

BOOLEANS = dict.fromkeys(["true", "t", "yes", "y", "1"], "True") | dict.fromkeys(
    ["false", "f", "no", "n", "0"], "False"
)
NUMBER = r"[+-]?(?:\d+[.,]?\d*|[.,]\d+)(?:[eE][+-]?\d{1,3})?"
SPREADSHEET_ERROR = r"#(?:N/A|VALUE!|REF!|DIV/0!|NAME\?|NUM!|NULL!|#+)"


def canonical(text: str) -> str:
    """What stays the same when a spreadsheet saves a value again: 3.0 and 3, Male and MALE."""
    return re.sub(r"^([+-]?\d+)[.,]0*$", r"\1", " ".join(text.split())).casefold()


def canonicals(column: pd.Series) -> pd.Series:
    return column.map({text: canonical(text) for text in column.unique()})


def among(column: pd.Series, values: Iterable[str]) -> pd.Series:
    return canonicals(column).isin([canonical(value) for value in values])


def refuse_cells(cells: pd.Series, fault: str) -> None:
    if len(cells):
        count = "1 cell" if len(cells) == 1 else f"{len(cells):,} cells"
        line = cells.index.min()
        raise AuditError(
            f"column '{cells.name}': {fault} ({count}, first on line {line}: '{cells[line]}')."
        )


def numbers(column: pd.Series) -> pd.Series:
    """Floats, with NaN for an empty cell. A decimal comma is read unless it could be 1,000."""
    filled = column[column != ""]
    refuse_cells(
        filled[~filled.str.fullmatch(NUMBER)],
        "not a number; if it means no answer, list it under cohort.blank or cohort.unknown",
    )
    commas = filled[filled.str.contains(",")]
    if filled.str.contains(".", regex=False).any():
        refuse_cells(commas, "both a comma and a point are used in numbers")
    if commas.str.fullmatch(r"[+-]?[1-9]\d{0,2},\d{3}").all():
        refuse_cells(commas, "the comma could mark decimals or thousands")
    return filled.str.replace(",", ".").astype(float).reindex(column.index)


def booleans(column: pd.Series) -> pd.Series:
    """'True' or 'False', with an empty cell left empty."""
    read = canonicals(column).map(BOOLEANS | {"": ""})
    refuse_cells(
        column[read.isna()],
        "not yes or no; if it means no answer, list it under cohort.blank or cohort.unknown",
    )
    return read


def categories(column: pd.Series, preferred: Iterable[str] = ()) -> pd.Series:
    """One spelling for each category: the preferred one, or else the commonest."""
    refuse_cells(column[column.str.fullmatch(SPREADSHEET_ERROR)], "a spreadsheet's error code")
    rarest_first = column.value_counts().sort_index().sort_values(kind="stable").index
    spelling = {canonical(text): text for text in rarest_first}
    spelling |= {key: key for key in spelling if re.fullmatch(r"[+-]?\d+", key)}
    spelling |= {key: key.title() for key in ("true", "false")}
    spelling |= {canonical(text): text for text in preferred}
    return canonicals(column).map(spelling)


def selected(column: pd.Series, values: Iterable[str]) -> pd.Series:
    """Which rows hold one of the values. TRUE, yes and 1 all match True."""
    wanted = list(values)
    if set(wanted) <= {"True", "False"}:
        return booleans(column).isin(wanted)
    return among(column, wanted)


def banded(column: pd.Series, edges: list[float]) -> pd.Series:
    """Numbers in bands; an edge belongs to the band above it."""
    between = pairwise(edges)
    names = [f"under {edges[0]:g}", *(f"{a:g} to under {b:g}" for a, b in between)]
    names.append(f"{edges[-1]:g} and over")
    return pd.cut(numbers(column), [-np.inf, *edges, np.inf], right=False, labels=names)


def grouped(column: pd.Series, groups: dict[str, list[str]]) -> pd.Series:
    names = {canonical(value): name for name, values in groups.items() for value in values}
    read = canonicals(column).map(names)
    stray = column[read.isna() & (column != "")]
    refuse_cells(stray, f"in no group of the study file: {listing(sorted(set(stray)))}")
    return read.astype(pd.CategoricalDtype(list(groups)))


def natural_order(values: Iterable[str]) -> list[str]:
    """Sorted with 2 before 10."""
    return sorted(values, key=lambda v: (0, int(v), v) if v.isdecimal() else (1, 0, v))
