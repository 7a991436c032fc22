"""Cut predictions tables into the groups that are scored, and say how much of each may be shown."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import product
from typing import Any, TypeAlias

import pandas as pd

from lesion_audit.base.privacy import NOT_RECORDED, Privacy
from lesion_audit.stats.metrics import ALL

# Attributes side by side, one attribute, or named subsets that may overlap.
By: TypeAlias = pd.DataFrame | pd.Series | Mapping[str, pd.Series] | None


@dataclass(frozen=True)
class Partition:
    """A table with the group of each row. Its cells are shown together or not at all."""

    table: pd.DataFrame
    groups: Sequence[pd.Series]
    privacy: Privacy
    malignant: Sequence[str]
    _allowed: dict[str, bool] = field(default_factory=dict)

    def allows(self, detail: str) -> bool:
        """Whether it may be shown by `patient` alone, by `side` (cancer or not), or by `class`."""
        if detail not in self._allowed:
            self._allowed[detail] = self._qualifies(detail)
        return self._allowed[detail]

    def _qualifies(self, detail: str) -> bool:
        columns = list(self.groups)
        if "label" in self.table and (detail != "patient" or self.groups):
            label = self.table["label"]
            columns.append(label if detail == "class" else label.isin(self.malignant))
        return self.privacy.allows(self.table["patient_id"], *columns)


@dataclass(frozen=True)
class Cell:
    keys: dict[str, Any]
    rows: pd.DataFrame
    partition: Partition | None  # none, for a group that was merged away


def key_names(by: By) -> list[str]:
    if isinstance(by, pd.DataFrame):
        return ["attribute", "group"]
    return (
        [] if by is None else [str(by.name or "group") if isinstance(by, pd.Series) else "subset"]
    )


def cells(
    tables: Sequence[tuple[dict[str, Any], pd.DataFrame]],
    by: By,
    rest: bool,
    privacy: Privacy,
    malignant: Sequence[str],
) -> Iterator[Cell]:
    """Each table whole, then each by group; with `rest`, the other recorded groups instead."""
    names = key_names(by)
    if isinstance(by, Mapping):
        for (subset, keep), (keys, table) in product(by.items(), tables):
            kept = keep.loc[table.index].to_numpy(bool)
            split = Partition(table, [pd.Series(kept)], privacy, malignant)
            yield Cell(keys | {"subset": subset}, table[kept], split)
        return
    if not rest:
        for keys, table in tables:
            whole = Partition(table, [], privacy, malignant)
            yield Cell(keys | dict.fromkeys(names, ALL), table, whole)
    attributes = pd.DataFrame(by).astype("category")
    for keys, table in tables:
        for attribute, column in attributes.items():
            groups = column.loc[table.index]
            split = Partition(table, [groups], privacy, malignant)
            for group in [*groups.cat.categories, *privacy.untested.get(attribute, [])]:
                place = dict(zip(names, [attribute, group][-len(names) :], strict=True))
                rows = groups == group
                if rest and rows.any():  # a group of nobody has no rest to be compared with
                    rows = groups.notna() & ~groups.isin([group, NOT_RECORDED])
                if group in groups.cat.categories:
                    yield Cell(keys | place, table[rows.to_numpy()], split)
                elif not rest:
                    yield Cell(keys | place, table[:0], None)
