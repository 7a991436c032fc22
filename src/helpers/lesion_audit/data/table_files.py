"""Read users' tables as text, whatever saved them, and write CSV that is safe to open."""

import csv
import io
import re
from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import Any
from zipfile import BadZipFile

import pandas as pd

from lesion_audit.base.errors import AuditError, listing, refuse, suggestion

MOST_ROWS = 2_000_000
HEADER_SEARCH_LINES = 20
Rows = list[tuple[int, list[str]]]


def read_table(path: Path, needed: Sequence[str], optional: Sequence[str] = ()) -> pd.DataFrame:
    """Every cell as stripped text, indexed by its line in the file. Nothing becomes a blank.

    The columns that are `needed` tell the header from a title, and the separator.
    """
    if not path.is_file():
        raise AuditError(f"There is no file {path}.")
    required, needed = needed, [*needed, *optional]
    is_workbook = path.suffix.lower() in (".xlsx", ".xlsm")
    rows = _workbook_rows(path, needed) if is_workbook else _text_rows(path, needed)
    rows = [(line, cells) for line, cells in rows if any(cells)]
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


def _text_rows(path: Path, needed: Sequence[str]) -> Rows:
    try:
        text = path.read_text(encoding="utf-8-sig").replace("\0", "")
    except UnicodeDecodeError:
        raise AuditError(f"{path.name} is not UTF-8. Save it as 'CSV UTF-8' or as xlsx.") from None
    top = text.split("\n", HEADER_SEARCH_LINES)[:HEADER_SEARCH_LINES]
    rows: Rows = []
    try:
        separator = max(
            ",;\t|", key=lambda s: _best_fit([*enumerate(csv.reader(top, delimiter=s))], needed)
        )
        reader = csv.reader(
            io.StringIO(text), delimiter=separator, skipinitialspace=True, strict=True
        )
        for cells in reader:
            rows.append((reader.line_num, [cell.strip() for cell in cells]))
    except csv.Error as error:
        line = rows[-1][0] + 1 if rows else 1
        raise AuditError(
            f"{path.name}, line {line}: a quote may not be closed ({error})."
        ) from None
    return rows


def _workbook_rows(path: Path, needed: Sequence[str]) -> Rows:
    from openpyxl import load_workbook  # slow to import, and most tables are CSV

    try:
        workbook = load_workbook(path, data_only=True)
        formulas = load_workbook(path)
    except (BadZipFile, KeyError) as error:
        raise AuditError(f"{path.name} is not a readable workbook: {error}.") from None
    sheets = {
        sheet.title: _sheet_rows(sheet, formulas[sheet.title]) for sheet in workbook.worksheets
    }
    fits = {title: _best_fit(rows, needed)[0] for title, rows in sheets.items()}
    best = [title for title, fit in fits.items() if fit == max(fits.values())]
    if len(best) > 1 and fits[best[0]]:
        raise AuditError(f"{path.name}: sheets {listing(best)} each hold the columns. Keep one.")
    return sheets[best[0]]


def _sheet_rows(sheet: Any, formulas: Any) -> Rows:
    """Cells that only look empty are filled in, or marked so that they are refused where used."""
    rows = [[_cell_text(cell.value, cell.number_format) for cell in row] for row in sheet]
    for cell in (cell for row in formulas for cell in row if cell.data_type == "f"):
        stored = sheet[cell.coordinate]
        if stored.value is None and stored.data_type != "str":  # never calculated
            rows[cell.row - 1][cell.column - 1] = "#VALUE!"
    for merged in sheet.merged_cells.ranges:  # a value merged down a column is every row's
        column = merged.min_col - 1
        for row in rows[merged.min_row : merged.max_row]:
            row[column] = rows[merged.min_row - 1][column]
    return list(enumerate(rows, 1))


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
