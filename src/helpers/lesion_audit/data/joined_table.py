"""A study's tables as one sheet of text, joined and filtered, that knows each cell's origin."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Self

import pandas as pd

from lesion_audit.base.errors import AuditError, listing, refuse, require
from lesion_audit.data import advice, parsing
from lesion_audit.data.ids import MOST_KINDS, image_keys
from lesion_audit.data.parsing import CellError
from lesion_audit.data.schema import CohortSpec, Join
from lesion_audit.data.table_files import read_table

TICKS = ["x", "×", "✓", "✔"]


class JoinedTable:
    def __init__(
        self, name: str, cells: pd.DataFrame, place: Callable[[int], str] = "line {}".format
    ) -> None:
        """`cells` are text under an index of whole numbers, which `place` puts into words."""
        self.name, self.cells, self._place = name, cells, place
        self.problems: list[str] = []
        self.unused: dict[str, int] = {}  # by joined file, its rows that match none of ours
        self._origins: dict[str, tuple[str, pd.Series]] = {}
        self._unmatched: list[tuple[pd.Series, str]] = []
        self._ids: Sequence[str] = ()

    @classmethod
    def of_files(
        cls,
        folder: Path,
        spec: CohortSpec,
        predictions: Sequence[str] = (),
        every_column: bool = False,
    ) -> Self:
        """The study's table, with the joined columns that it names, or else all of them."""
        needed = list(dict.fromkeys([*spec.columns, *predictions]))
        keys = [join.on or join.key for join in spec.join]
        sheet = cls(Path(spec.table).name, read_table(folder / spec.table, keys or needed, needed))
        if spec.join:  # a challenge's submission has the very headings of its truth
            twice = [n for n in spec.label_columns if n in predictions and n in sheet.cells]
            sheet.cells = sheet.cells.rename(columns={n: sheet._own(n) for n in twice})
        for join in spec.join:
            other = read_table(folder / join.table, [join.key], needed)
            settled = other.groupby(image_keys(other[join.key])).nunique().max() == 1
            spare = other.columns[settled].difference(sheet.cells.columns) if every_column else []
            used = [name for name in other if name in needed or name in spare]
            sheet._join(Path(join.table), other, join, [name for name in used if name != join.key])
        require([*spec.columns, *map(sheet.predictions_in, predictions)], sheet.cells, "column")
        return sheet

    def _own(self, name: str) -> str:
        return f"{name} of {self.name}"

    def predictions_in(self, name: str) -> str:
        """The column of predictions by this name, which the joined labels may share."""
        return self._own(name) if self._own(name) in self.cells else name

    def _join(self, path: Path, other: pd.DataFrame, join: Join, used: list[str]) -> None:
        ours, theirs = image_keys(self.cells[join.on or join.key]), image_keys(other[join.key])
        matched = theirs.isin(ours) & (theirs != "")
        self.unused[path.name] = int((~matched).sum())
        alike = pd.concat([other[used], theirs], axis=1).duplicated()
        theirs = theirs[matched & ~alike]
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
                self._fault(
                    self.cells[name][differs & lines.notna()],
                    f"differs from the column of that name in {path.name}",
                    "Rename the one that is not meant.",
                )
            else:
                self.cells[name], self._origins[name] = column, (path.name, lines)

    def narrow(self, spec: CohortSpec) -> pd.Series:
        """Recode, keep the rows that the study asks for, and return why each other one went."""
        self._ids = spec.id_columns
        self._recode(spec)
        reasons = pd.Series("", self.cells.index, dtype=object)
        for name, wanted in spec.where.items():
            kept = parsing.required(self.cells[name], wanted, optional=spec.classes)
            reasons[~kept & (reasons == "")] = f"{name} is not {self._told(name, wanted)}"
        for name, unwanted in spec.exclude.items():
            column = self.cells[name]
            # A mistyped id would leave a withdrawn patient in the study.
            if absent := parsing.absent(column, unwanted):
                raise AuditError(
                    f"{advice.setting('exclude')}: no row has {name} = {listing(absent)}."
                )
            gone = parsing.matching(column, unwanted) & (reasons == "")
            reasons[gone] = f"{name} is {self._told(name, [v or 'blank' for v in unwanted])}"
        self.cells = self.cells[reasons == ""].copy()
        if self.cells.empty:
            raise AuditError(f"The filters leave no row of {self.name}.")
        for cells, file in self._unmatched:
            self._fault(cells[cells.index.isin(self.cells.index)], f"has no match in {file}")
        self.refuse()
        return reasons[reasons != ""]

    def _recode(self, spec: CohortSpec) -> None:
        cells = self.cells
        for name, changes in spec.recode.items():
            new = parsing.canonicals(cells[name]).map(
                {parsing.canonical(old): new for old, new in changes.items()}
            )
            cells[name] = new.astype(object).where(new.notna(), cells[name]).astype(object)
        for name in cells:
            cells[name] = cells[name].mask(parsing.among(cells[name], spec.blank), "")
        if not isinstance(spec.label, str):
            for name in spec.label:
                cells[name] = cells[name].mask(parsing.among(cells[name], TICKS), "1")

    def _told(self, column: str, listed: list[str]) -> str:
        """Reasons are published, so what may be an id is not spelled out."""
        most = min(max(len(self.cells) / 10, 6), MOST_KINDS)
        many = column in self._ids or self.cells[column].nunique() > most
        return "among those listed" if many else listing(listed, 3)

    def read(self, readers: dict[str, Callable[[str], pd.Series]]) -> pd.DataFrame:
        """Run every reader, noting faults rather than stopping, so that all are told at once."""
        columns = {}
        for name, reader in readers.items():
            try:
                columns[name] = reader(name)
            except CellError as error:
                self.note(error)
            except AuditError as error:
                self.problems.append(str(error))
        return pd.DataFrame(columns, index=self.cells.index)

    @contextmanager
    def placing_faults(self) -> Iterator[None]:
        """Refuse faulty cells at once, with their file and line."""
        try:
            yield
        except CellError as error:
            self.note(error)
        self.refuse()

    def _fault(self, cells: pd.Series, fault: str, remedy: str = "") -> None:
        if len(cells):
            self.note(CellError(cells, fault, remedy))

    def note(self, error: CellError) -> None:
        cells = error.cells
        file, lines = self._origins.get(str(cells.name), (self.name, cells.index.to_series()))
        first = lines[cells.index].idxmin()
        count = "1 cell, on" if len(cells) == 1 else f"{len(cells):,} cells, first on"
        where = f"{count} {self._place(int(lines[first]))}: '{cells[first]}'"
        self.problems.append(f"{file}, {error.fault} ({where}). {error.remedy}".strip())

    def refuse(self) -> None:
        refuse(list(dict.fromkeys(self.problems)))
