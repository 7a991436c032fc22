"""Read users' tables as text, whatever saved them, and write CSV that is safe to open."""

import csv
import io
import re
import warnings
import zlib
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import closing
from itertools import islice
from pathlib import Path
from typing import Any
from zipfile import BadZipFile

import pandas as pd
from bs4 import UnicodeDammit

from lesion_audit.base.errors import AuditError, listing, refuse, suggestion

MOST_ROWS = 2_000_000
HEADER_SEARCH_LINES = 20
WORKBOOKS = (".xlsx", ".xlsm")
OTHER_FORMATS = (
    r"\.(xls|xlsb|ods|numbers|parquet|feather|arrow|jsonl?|xml|html?|pdf|docx?|sav|dta|sas7bdat"
    r"|rds|rdata|mat|np[yz]|pkl|pickle|h5|db|sqlite|zip|gz|bz2|xz|7z)"
)
SIGNATURES = {b"\xd0\xcf\x11\xe0": "an .xls or password-protected", b"PK\x03\x04": "a zipped"}
Rows = list[tuple[int, list[str]]]


def column_names(path: Path, likely: Sequence[str]) -> list[str]:
    """The headings alone. Some of the `likely` names tell the header from a title."""
    top = islice(_rows(path, likely), HEADER_SEARCH_LINES)
    return max((cells for _, cells in top), key=lambda cells: _fit(cells, likely), default=[])


def read_table(path: Path, needed: Sequence[str], optional: Sequence[str] = ()) -> pd.DataFrame:
    """Every cell as stripped text, indexed by its line in the file. Nothing becomes a blank.

    The columns that are `needed` tell the header from a title, and the separator.
    """
    required, needed = needed, [*needed, *optional]
    rows = list(_rows(path, needed))
    if len(rows) < 2:
        raise AuditError(f"{path.name} has no rows of data.")
    start = max(range(len(rows[:HEADER_SEARCH_LINES])), key=lambda i: _fit(rows[i][1], needed))
    header, body = _header(path, rows[start][1], needed, required), rows[start + 1 :]
    if not 0 < len(body) <= MOST_ROWS:
        raise AuditError(f"{path.name} has {len(body):,} rows; 1 to {MOST_ROWS:,} can be read.")
    width = max(i for i, name in enumerate(header) if name) + 1
    for line, cells in body:
        if len(cells) < width or any(cells[len(header) :]):
            raise AuditError(
                f"{path.name}, line {line}: {len(cells)} cells under {len(header)} headings. "
                f"The line starts with '{cells[0]}'."
            )
    lines = pd.Index([line for line, _ in body], name="line")
    table = pd.DataFrame([cells[:width] for _, cells in body], lines, header[:width], dtype=object)
    return table.loc[:, ~table.columns.str.fullmatch(r"|Unnamed: \d+")]  # saved row numbers


def _rows(path: Path, needed: Sequence[str]) -> Iterator[tuple[int, list[str]]]:
    """The rows that hold anything, each with its line."""
    if not path.is_file():
        raise AuditError(f"There is no file {path}.")
    suffix = path.suffix.lower()
    with path.open("rb") as file:
        kind = SIGNATURES.get(file.read(4))
        if suffix in WORKBOOKS and kind == "a zipped":
            return iter(_workbook_rows(path, needed))
        if re.fullmatch(OTHER_FORMATS, suffix):
            kind = f"a {suffix}"
        if kind:
            raise AuditError(
                f"{path.name} is {kind} file, which is not read. Save it as CSV or as plain .xlsx."
            )
        if next(islice(file, MOST_ROWS + 1, None), None):  # counted before any is kept
            raise AuditError(f"{path.name} has more than the {MOST_ROWS:,} rows that can be read.")
    return _text_rows(path, needed)


def _fit(cells: list[str], needed: Sequence[str]) -> tuple[int, int]:
    present = {cell.strip().casefold() for cell in cells}
    matches = len(present & {name.casefold() for name in needed})
    return matches, len(cells) if matches else 0


def _best_fit(rows: Rows, needed: Sequence[str]) -> tuple[int, int]:
    return max((_fit(cells, needed) for _, cells in rows[:HEADER_SEARCH_LINES]), default=(0, 0))


def _header(
    path: Path, cells: list[str], needed: Sequence[str], required: Sequence[str]
) -> list[str]:
    spelling = {name.casefold(): name for name in needed if name not in cells}
    header = [spelling.get(cell.casefold(), cell) for cell in cells]
    problems = [
        f"{path.name} has no column '{name}'. {suggestion(name, filter(None, header))}"
        for name in required
        if name not in header
    ]
    if twice := [name for name, count in Counter(header).items() if name and count > 1]:
        problems.append(f"{path.name} has more than one column named {listing(twice)}.")
    refuse(problems)
    return header


def _text_rows(path: Path, needed: Sequence[str]) -> Iterator[tuple[int, list[str]]]:
    text = UnicodeDammit(path.read_bytes(), user_encodings=["utf-8", "cp1252"]).unicode_markup
    lines = io.StringIO((text or "").replace("\0", ""), newline=None)
    top, line = list(islice(lines, HEADER_SEARCH_LINES)), 0
    lines.seek(0)
    try:
        separator = max(
            ",;\t|", key=lambda s: _best_fit([*enumerate(csv.reader(top, delimiter=s))], needed)
        )
        reader = csv.reader(lines, delimiter=separator, skipinitialspace=True, strict=True)
        for cells in reader:
            line = reader.line_num
            if any(cells := [cell.strip() for cell in cells]):
                yield line, cells
    except csv.Error as error:
        raise AuditError(
            f"{path.name}, line {line + 1}: a quote may not be closed ({error})."
        ) from None


def _workbook_rows(path: Path, needed: Sequence[str]) -> Rows:
    from openpyxl import load_workbook  # slow to import, and most tables are CSV

    try:
        with (
            warnings.catch_warnings(action="ignore"),  # about styles and validation rules
            closing(load_workbook(path, read_only=True)) as typed,
        ):
            shown = load_workbook(path, data_only=True).worksheets
            sheets = {sheet.title: _sheet_rows(sheet, typed[sheet.title]) for sheet in shown}
    except (BadZipFile, KeyError, ValueError, SyntaxError, zlib.error) as error:
        raise AuditError(f"{path.name} is not a readable workbook: {error}.") from None
    fits = {title: _best_fit(rows, needed)[0] for title, rows in sheets.items()}
    best = [title for title, fit in fits.items() if fit == max(fits.values())]
    if len(best) > 1 and fits[best[0]]:
        raise AuditError(f"{path.name}: sheets {listing(best)} each hold the columns. Keep one.")
    return sheets[best[0]]


def _sheet_rows(shown: Any, typed: Any) -> Rows:
    """Cells that only look empty are filled in, or marked so that they are refused where used.

    Only cells with something typed are visited: one formatted cell can span a million rows.
    """
    typed.reset_dimensions()
    rows: dict[int, dict[int, str]] = {}
    for row in typed.iter_rows():
        for entry in (entry for entry in row if entry.value is not None):
            line, column = entry.row, entry.column
            cell = shown.cell(line, column)
            if entry.data_type == "f" and cell.value is None and cell.data_type != "str":
                rows.setdefault(line, {})[column] = "#VALUE!"  # never calculated
            elif text := _cell_text(cell.value, cell.number_format):
                rows.setdefault(line, {})[column] = text
    for merged in shown.merged_cells.ranges:  # a value merged down a column is every row's
        if text := rows.get(merged.min_row, {}).get(merged.min_col, ""):
            for line in range(merged.min_row, merged.max_row + 1):
                rows.setdefault(line, {})[merged.min_col] = text
    width = max(map(max, islice(rows.values(), HEADER_SEARCH_LINES)), default=0)
    return [
        (line, [cells.get(n, "") for n in range(1, max(width, *cells) + 1)])
        for line, cells in sorted(rows.items())
    ]


def _cell_text(value: object, number_format: str) -> str:
    if type(value) is int and re.fullmatch("0+", number_format):  # an id shown as 007
        return str(value).zfill(len(number_format))
    return "" if value is None else str(value).strip()


def write_csv(table: pd.DataFrame, path: Path) -> None:
    """Write results. Text that a spreadsheet would run as a formula gets a leading apostrophe."""
    safe = table.rename(columns=_defuse)
    for name in safe.select_dtypes(exclude=["number", "bool"]):
        safe[name] = safe[name].astype(object).map(_defuse)
    path.parent.mkdir(parents=True, exist_ok=True)
    safe.to_csv(path, index=False, float_format="%.10g", lineterminator="\n")


def read_csv(path: Path, text: Sequence[str]) -> pd.DataFrame:
    """Undo `write_csv`. The columns named in `text` stay text."""
    table = pd.read_csv(path, dtype=dict.fromkeys(text, str), keep_default_na=False, na_values=[""])
    for name in table.select_dtypes(exclude=["number", "bool"]):
        table[name] = table[name].str.removeprefix("'")
    return table.rename(columns=lambda name: name.removeprefix("'"))


def _defuse(cell: object) -> object:
    risky = isinstance(cell, str) and cell.startswith(("=", "+", "-", "@", "\t", "\r", "'"))
    return f"'{cell}" if risky else cell
