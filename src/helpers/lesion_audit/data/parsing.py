"""Turn a column of text into numbers, booleans or categories, refusing what is unclear."""

import re
from collections.abc import Callable, Iterable
from contextlib import suppress
from decimal import Decimal
from difflib import get_close_matches
from itertools import pairwise
from unicodedata import normalize

import numpy as np
import pandas as pd

from lesion_audit.base.errors import AuditError, listing, suggestion
from lesion_audit.data import advice

BOOLEANS = dict.fromkeys(["true", "t", "yes", "y", "1"], "True") | dict.fromkeys(
    ["false", "f", "no", "n", "0"], "False"
)
FILLERS = [-999, -99, -9, -1, 999, 9999]  # for a number that is not known
NUMBER = r"[+-]?(?:\d+[.,]?\d*|[.,]\d+)(?:[eE][+-]?\d{1,3})?"
WHOLE_NUMBER = re.compile(r"([+-]?\d+)(?:\.0*|,0{1,2})")
MISSING_WORDS = ["NA", "N/A", "NaN", "null"]
EXPONENT = re.compile(r"-?\d\.\d+e[+-]\d\d")
GAP_WORDS = {"", "na", "nan", "null", "none", "nil", "unk", "unknown", "notknown", "missing"}
GAP_WORDS |= {"notavailable", "notapplicable", "notrecorded", "nodata", "noid", "nodiagnosis"}
MONTH = (
    r"(?:jan|ene|gen|f[eé][bv]r?|m[aä]rs?|mrz|a[bpv]r|ma[gyi]|mei|ju[nl][ie]?|jui[nl]|giu|lug"
    r"|aug|ago|août|sept?|set|o[cktu]t|nov|d[eéi][cz])\.?"
)
DATE = (
    rf"(?i)\d\d?[-./ ]+{MONTH}(?:[-/ ]\d+)?|{MONTH}[-/ ]\d\d"
    r"|0\d[-.] ?[^\W\d]{3,4}\.?"  # a month in any other language
    r"|\d{4}-\d\d-\d\d(?: 00:00:00)?|\d\d?[./]\d\d?[./]\d{4}"
)
MOST_ADVISED = 5  # values named in one piece of advice
SPREADSHEET_ERROR = r"#(?:N/A|VALUE!|REF!|DIV/0!|NAME\?|NUM!|NULL!|#+)"


def _tidied(text: str) -> str:
    return " ".join(normalize("NFC", text).split())


def canonical(text: str) -> str:
    """What stays the same when a spreadsheet saves a value again: 3.0 and 3, Male and MALE."""
    plain = normalize("NFKC", _tidied(text)).casefold()
    if EXPONENT.fullmatch(plain):
        plain = repr(float(plain))
    return whole[1] if (whole := WHOLE_NUMBER.fullmatch(plain)) else plain


def letters(text: str) -> str:
    """Letters and digits alone, without accents: `n.a.` and `N/A` give `na`."""
    return "".join(filter(str.isalnum, normalize("NFKD", text))).casefold()


def is_gap(text: str) -> bool:
    """Whether this is how people write that there is no value: NA, unknown, ? or a dash."""
    return letters(text) in GAP_WORDS


def each_value(column: pd.Series, read: Callable[[str], str]) -> pd.Series:
    """Like `map`, with one call for each different value."""
    codes, texts = pd.factorize(column.to_numpy(object))
    found = np.array([read(text) for text in texts], dtype=object)
    return pd.Series(found[codes], column.index, name=column.name)


def canonicals(column: pd.Series) -> pd.Series:
    return each_value(column, canonical)


def among(column: pd.Series, values: Iterable[str]) -> pd.Series:
    wanted = [canonical(value) for value in values]
    return (canonicals(column) if wanted else column).isin(wanted)


class CellError(AuditError):
    """Faulty cells of one column. Whoever knows their file and lines adds those."""

    def __init__(self, cells: pd.Series, fault: str, remedy: str = "") -> None:
        self.cells, self.fault, self.remedy = cells, f"column '{cells.name}': {fault}", remedy
        super().__init__(f"{self.fault}. {remedy}".strip())


def refuse_cells(cells: pd.Series, fault: str, remedy: str = "") -> None:
    if len(cells):
        raise CellError(cells, fault, remedy)


def commonest(cells: pd.Series) -> list[str]:
    return list(cells.value_counts().index[:MOST_ADVISED])


def numbers(column: pd.Series, remedy: Callable[[pd.Series], str] | None = None) -> pd.Series:
    """Floats, with NaN for an empty cell. A decimal comma is read unless it could be 1,000.

    27% is 0.27. `remedy` says what to do about cells that are not numbers.
    """
    filled = column[column != ""]
    readable = filled.str.fullmatch(NUMBER)
    words = filled[~readable]
    percent = words.str.fullmatch(rf"{NUMBER}\s?%").astype(bool)
    if len(words := words[~percent]):
        if words.str.fullmatch(r"\d+[.:]\d\d[.:]\d\d").any():
            # Where 40.0 became 40.00.00, 1.2 became 1.02 and only looks like a number.
            times = filled.str.fullmatch(r"\d+[.:][0-5]\d") | ~readable
            refuse_cells(filled[times], "a spreadsheet has turned numbers into times")
        refuse_dates_among_numbers(filled)
        thousands = words[words.str.fullmatch(r"[+-]?[1-9]\d{0,2}(?:[,.'\s]\d{3})+(?:[.,]\d+)?")]
        refuse_cells(thousands, "a mark between thousands", "Save the numbers without it.")
        refuse_cells(words, "not a number", (remedy or _if_no_answer)(words))
    if percent.any():
        bare = filled[readable & ~filled.str.fullmatch(r"0([.,]0*)?")]
        refuse_cells(bare, "a number with no % among percentages")
        filled = filled.str.rstrip("%").str.strip()
    commas = filled[filled.str.contains(",", regex=False)]
    if len(commas) and filled.str.contains(".", regex=False).any():
        refuse_cells(commas, "both a comma and a point are used in numbers")
    if commas.str.fullmatch(r"[+-]?[1-9]\d{0,2},\d{3}").all():
        refuse_cells(commas, "the comma could mark decimals or thousands")
    filled = filled.str.replace(",", ".") if len(commas) else filled
    if percent.any():  # in decimal, so that 29% is exactly what 0.29 is
        filled = each_value(filled, lambda text: str(Decimal(text) / 100))
    read = filled.astype(float)
    refuse_cells(filled[np.isinf(read)], "too large a number")
    return read.reindex(column.index)


def _if_no_answer(cells: pd.Series) -> str:
    blanks = dict.fromkeys(commonest(cells), "")
    blanking = advice.recoding(cells.name, blanks)
    return f"If it means no answer, give {blanking}. If not, recode it to a number."


def refuse_dates_among_numbers(column: pd.Series) -> None:
    """A spreadsheet turns 1.5 into 1 May, and leaves 15.5 alone."""
    values = column.drop_duplicates()
    if values.str.fullmatch(NUMBER).any():
        refuse_cells(
            column[column.isin(values[values.str.fullmatch(DATE)])],
            "a spreadsheet has turned numbers into dates",
            "Take the column from the original data again.",
        )


def booleans(column: pd.Series) -> pd.Series:
    """'True' or 'False', with an empty cell left empty."""
    read = canonicals(column).map(BOOLEANS | {"": ""})
    if len(words := column[read.isna()]):
        example = advice.recoding(column.name, {commonest(words)[0]: "yes"})
        refuse_cells(
            words,
            f"not yes or no: {listing(commonest(words))}",
            f"Recode each to yes, to no, or to nothing for no answer, as in {example}.",
        )
    return read


def categories(column: pd.Series, preferred: Iterable[str] = ()) -> pd.Series:
    """One spelling for each category: the preferred one, or else the commonest."""
    values = column.drop_duplicates()
    refuse_cells(
        column[column.isin(values[values.str.fullmatch(SPREADSHEET_ERROR)])],
        "a spreadsheet's error code, or a formula that was never calculated",
    )
    column = each_value(column, _tidied)
    rarest_first = column.value_counts().sort_index().sort_values(kind="stable").index
    spelling = {canonical(text): text for text in rarest_first}
    spelling |= {key: key for key in spelling if re.fullmatch(r"[+-]?\d+", key)}
    spelling |= {key: key.title() for key in ("true", "false")}
    spelling |= {canonical(text): text for text in preferred}
    return canonicals(column).map(spelling)


def matching(column: pd.Series, values: Iterable[str]) -> pd.Series:
    """Which rows hold one of the values. TRUE, yes and 1 all match True."""
    wanted = list(values)
    return among(column, wanted) | _as_yes_or_no(column, wanted)


def required(column: pd.Series, values: list[str], optional: Iterable[str] = ()) -> pd.Series:
    """Like `matching`, but some row must match, and a value that none has must not be a slip."""
    found = matching(column, values)
    if not found.any():
        hint = suggestion(listing(values[:1]), set(column) - {""})
        raise AuditError(f"No row has {column.name} = {listing(values)}. {hint}")
    for value in sorted(set(absent(column, values)) - set(optional)):
        if meant := get_close_matches(value, set(column[~found]), n=1, cutoff=0.75):
            raise AuditError(f"No row has {column.name} = {value}. Did you mean '{meant[0]}'?")
    return found


def selected(column: pd.Series, values: list[str]) -> pd.Series:
    """The rows that a column marks, such as those biopsied. It must never read as all false."""
    if "true" in map(canonical, values) and not is_boolean(column):
        filled = column[column != ""]
        if among(filled, ["true", "yes"]).any():
            return booleans(column) == "True"  # refuses the other words, by name
        refuse_cells(
            filled,
            f"not yes or no, but {listing(commonest(filled))}",
            "Beside `column`, list under `values` those that count as yes.",
        )
    return required(column, values)


def absent(column: pd.Series, values: Iterable[str]) -> list[str]:
    """The values that `matching` finds in no row, other than a blank, a yes or a no."""
    held = set(canonicals(column)) | {""} | (set(BOOLEANS) if is_boolean(column) else set())
    return [value for value in values if canonical(value) not in held]


def is_boolean(column: pd.Series) -> bool:
    held = set()
    for key in map(canonical, filter(None, column.unique())):
        if key not in BOOLEANS:
            return False
        held.add(key)
    # F, N and T together are codes, such as face, neck and trunk.
    return not (held & {"t", "f"} and held & {"y", "n"})


def _as_yes_or_no(column: pd.Series, wanted: list[str]) -> pd.Series:
    meant = [BOOLEANS.get(canonical(value)) for value in wanted]
    return booleans(column).isin(meant) if is_boolean(column) else column.isin([])


def banded(column: pd.Series, edges: list[float]) -> pd.Series:
    """Numbers in bands; an edge belongs to the band above it."""
    between = pairwise(edges)
    names = [f"under {edges[0]:g}", *(f"{a:g} to under {b:g}" for a, b in between)]
    names.append(f"{edges[-1]:g} and over")
    read = numbers(column)
    rest = read[~read.isin(FILLERS)].dropna()
    if len(rest) and len(
        fillers := column[
            ((read < 0) & (rest.min() >= 0)) | (read.isin(FILLERS) & (read > 5 * rest.max()))
        ]
    ):
        refuse_cells(
            fillers, "far from the other values, and probably a filler", _if_no_answer(fillers)
        )
    return pd.cut(read, [-np.inf, *edges, np.inf], right=False, labels=names)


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
    with suppress(CellError):
        return booleans(column) if is_boolean(column) else numbers(column)
    return canonicals(column)
