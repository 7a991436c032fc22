"""A study's tables as one sheet of text, joined and filtered, that knows each cell's origin."""

from collections.abc import Callable, Sequence
from pathlib import Path

import pandas as pd

from lesion_audit.base.errors import AuditError, listing, refuse, require, suggestion
from lesion_audit.data import parsing
from lesion_audit.data.parsing import CellError
from lesion_audit.data.photos import without_extension
from lesion_audit.data.schema import Join
from lesion_audit.data.table_files import read_table

MOST_NAMED = 12  # a column with more different values may be an id


class JoinedTable:
    def __init__(
        self,
        folder: Path,
        table: str,
        joins: Sequence[Join],
        needed: Sequence[str],
        optional: Sequence[str] = (),
    ) -> None:
        self.name = Path(table).name
        self.ids: Sequence[str] = ()
        self.problems: list[str] = []
        keys = [join.on or join.key for join in joins]
        self.cells = read_table(folder / table, keys if joins else needed, needed)
        self._origins: dict[str, tuple[str, pd.Series]] = {}
        self._unmatched: list[tuple[pd.Series, str]] = []
        for join in joins:
            self._join(
                folder / join.table, join, [*needed, *(n for n in optional if n not in self.cells)]
            )
        require(needed, self.cells, "column")

    def _join(self, path: Path, join: Join, needed: Sequence[str]) -> None:
        def key(column: pd.Series) -> pd.Series:
            return parsing.canonicals(column.map(without_extension))

        other = read_table(path, [join.key], needed)
        ours = key(self.cells[join.on or join.key])
        other = other[key(other[join.key]).isin(ours) & (other[join.key] != "")]
        used = [name for name in other if name in needed and name != join.key]
        distinct = other[~other[used].assign(key=key(other[join.key])).duplicated()]
        theirs = key(distinct[join.key])
        if (again := theirs.duplicated()).any():
            line = theirs.index[again][0]
            raise AuditError(
                f"{path.name}, line {line}: '{other[join.key][line]}' is in the column "
                f"'{join.key}' again, with other values."
            )
        lines = ours.map(pd.Series(theirs.index, theirs))
        # A row with no match must not become a row of blanks, because blanks carry meaning.
        self._unmatched.append((self.cells[join.on or join.key][lines.isna()], path.name))
        for name in used:
            column = lines.map(other[name]).fillna("").astype(object).rename(name)
            if name in self.cells:
                differs = parsing.canonicals(column) != parsing.canonicals(self.cells[name])
                self._fault(self.cells[name][differs & lines.notna()], f"differs from {path.name}")
            else:
                self.cells[name], self._origins[name] = column, (path.name, lines)

    def narrow(self, where: dict[str, list[str]], exclude: dict[str, list[str]]) -> pd.Series:
        """Keep the rows that the study asks for, and return the reason for each that went."""
        reasons = pd.Series("", self.cells.index, dtype=object)
        for name, wanted in where.items():
            column = self.cells[name]
            if not (kept := parsing.selected(column, wanted)).any():
                hint = suggestion(wanted[0], column.unique())
                raise AuditError(f"No row has {name} = {listing(wanted)}. {hint}")
            reasons[~kept & (reasons == "")] = f"{name} is not {self._told(name, wanted)}"
        for name, unwanted in exclude.items():
            column = self.cells[name]
            # A mistyped id would leave a withdrawn patient in the study.
            if absent := parsing.absent(column, unwanted):
                raise AuditError(f"cohort.exclude: no row has {name} = {listing(absent)}.")
            gone = parsing.selected(column, unwanted) & (reasons == "")
            reasons[gone] = f"{name} is {self._told(name, [v or 'blank' for v in unwanted])}"
        self.cells = self.cells[reasons == ""].copy()
        if self.cells.empty:
            raise AuditError(f"The filters leave no row of {self.name}.")
        for cells, file in self._unmatched:
            self._fault(cells[cells.index.isin(self.cells.index)], f"has no match in {file}")
        self.refuse()
        return reasons[reasons != ""]

    def _told(self, column: str, listed: list[str]) -> str:
        """Reasons are published, so what may be an id is not spelled out."""
        most = min(max(len(self.cells) / 10, 6), MOST_NAMED)
        many = column in self.ids or self.cells[column].nunique() > most
        return "among those listed in the study file" if many else listing(listed, 3)

    def read(self, readers: dict[str, Callable[[str], pd.Series]]) -> pd.DataFrame:
        """Run every reader, noting faults rather than stopping, so that all are told at once."""
        columns = {}
        for name, reader in readers.items():
            try:
                columns[name] = reader(name)
            except CellError as error:
                self.note(error)
        return pd.DataFrame(columns, index=self.cells.index)

    def _fault(self, cells: pd.Series, fault: str) -> None:
        if len(cells):
            self.note(CellError(cells, fault))

    def note(self, error: CellError) -> None:
        cells = error.cells
        file, lines = self._origins.get(str(cells.name), (self.name, cells.index.to_series()))
        first = lines[cells.index].idxmin()
        count = "1 cell, on" if len(cells) == 1 else f"{len(cells):,} cells, first on"
        self.problems.append(
            f"{file}, {error} ({count} line {lines[first]:.0f}: '{cells[first]}')."
        )

    def refuse(self) -> None:
        refuse(list(dict.fromkeys(self.problems)))
