"""The one rule that keeps the diagnoses and calls of a few patients out of shared reports.

Groups are merged until each side of each (cancer, and not) has no patients or at least five. A
finer table is shown only if that holds for all its cells, since totals give back a blanked one.
"""

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import compress
from typing import TypeVar

import numpy as np
import pandas as pd

from lesion_audit.base.words import series

Key = TypeVar("Key")
FEWEST_PATIENTS = 5
NOT_RECORDED = "not recorded"
FINER_TABLES = (
    "Some finer tables, and the means made from them, are withheld: a cell would hold one to four "
    "patients. The study's owner has them in full."
)


def as_set(codes: np.ndarray, size: int) -> int:
    """Whole numbers under `size` as the bits of one integer: quick to join and to count."""
    present = np.zeros(size, dtype=bool)
    present[codes] = True
    return int.from_bytes(np.packbits(present).tobytes())


@dataclass(frozen=True)
class Privacy:
    """What may be shown: everything, until there is somebody to `tell` what was withheld."""

    tell: Callable[[str], None] | None = None
    untested: Mapping[str, list[str]] = field(default_factory=dict)  # groups merged away

    def allows(self, patients: pd.Series, *columns: pd.Series) -> bool:
        """Whether each cell of the columns' crossing has no patients, or enough of them."""
        if self.tell is None:
            return True
        cells = [np.zeros(len(patients)), *(pd.factorize(column)[0] for column in columns)]
        sizes = pd.Series(pd.factorize(patients)[0]).groupby(cells).nunique()
        if (sizes < FEWEST_PATIENTS).any():
            self.tell(FINER_TABLES)
            return False
        return True

    def allows_together(
        self, sets: Mapping[Key, pd.Series], beside: pd.DataFrame, rows: pd.DataFrame
    ) -> list[Key]:
        """Those sets of rows whose cancers may be counted, `beside` these groups and each other."""
        if self.tell is None:
            return list(sets)
        columns = pd.concat([beside, *sets.values()], axis=1, ignore_index=True).astype("category")
        _, merged = settle(columns, rows["patient_id"], rows["cancer"])
        allowed = [key for place, key in enumerate(sets, beside.shape[1]) if place not in merged]
        if len(allowed) < len(sets):
            self.tell(FINER_TABLES)
        return allowed


@dataclass(frozen=True)
class Group:
    members: tuple[int, ...]  # places among the column's categories
    sides: tuple[int, ...]  # the set of its patients on each side

    def __or__(self, other: "Group") -> "Group":
        sides = zip(self.sides, other.sides, strict=True)
        return Group(tuple(sorted(self.members + other.members)), tuple(a | b for a, b in sides))

    @property
    def size(self) -> int:
        return sum(side.bit_count() for side in self.sides)


def _thin(groups: Sequence[Group], shown: Sequence[Sequence[Group]]) -> dict[Group, set[int]]:
    """The groups with too few patients on a side, and those sides.

    So too where a group is a sum of another attribute's groups but for a few, or they of these.
    """
    thin: dict[Group, set[int]] = {}
    for side in (0, 1):
        own = [group.sides[side] for group in groups]
        found = [0 < patients.bit_count() < FEWEST_PATIENTS for patients in own]
        for theirs in ([group.sides[side] for group in earlier] for earlier in shown):
            for place, patients in enumerate(own):
                found[place] |= 0 < sum(_strays(patients, theirs)) < FEWEST_PATIENTS
            for strays in (_strays(patients, own) for patients in theirs):
                if sum(strays) < FEWEST_PATIENTS:
                    found = [
                        before or count > 0 for before, count in zip(found, strays, strict=True)
                    ]
        for group in compress(groups, found):
            thin.setdefault(group, set()).add(side)
    return thin


def _strays(patients: int, parts: Sequence[int]) -> list[int]:
    """For each part, how many patients keep it from lying wholly inside or outside the set."""
    return [min((part & patients).bit_count(), (part & ~patients).bit_count()) for part in parts]


def settle(
    columns: pd.DataFrame, patients: pd.Series, cancer: pd.Series, ordered: Sequence[str] = ()
) -> tuple[pd.DataFrame, dict[str, list[str]]]:
    """Categorical columns with their small groups merged, and those groups' names.

    A group of an `ordered` column joins a neighbour. Where most patients are in tiny groups the
    column may hold their names, so none is repeated.
    """
    patient, people = pd.factorize(patients)
    settled, untested, shown = columns.copy(), {}, list[list[Group]]()
    for name, column in columns.items():
        values, code = list(map(str, column.cat.categories)), column.cat.codes.to_numpy()
        groups = [
            Group(
                (n,),
                tuple(as_set(patient[(code == n) & s], len(people)) for s in (cancer, ~cancer)),
            )
            for n in range(len(values))
        ]
        thin = _thin(groups, shown)
        small = [values[group.members[0]] for group in groups if group in thin]
        tiny = {g.members[0]: g.size for g in groups if 0 < g.size < FEWEST_PATIENTS}
        recorded = sum(g.size for g in groups if values[g.members[0]] != NOT_RECORDED)
        named = name in ordered or sum(tiny.values()) <= recorded / 2
        groups = _merged(groups, shown, values, name in ordered)
        shown.append(groups)
        if small:
            settled[name] = regrouped(
                column, [group.members for group in groups], () if named else tiny
            )
            untested[name] = small if named else [f"{len(small)} small groups"]
    return settled, untested


def _merged(
    groups: list[Group], shown: list[list[Group]], values: list[str], ordered: bool
) -> list[Group]:
    groups = list(groups)
    while small := _thin(groups, shown):
        least = min(small, key=lambda group: group.size)
        unplaced = values[least.members[0]] == NOT_RECORDED  # it dilutes the largest group least
        if not (others := [group for group in groups if group != least and group.size]):
            break
        drawbacks = {
            other: (
                not any(other.sides[side] for side in small[least]),
                values[other.members[0]] == NOT_RECORDED,
                -other.size if unplaced else 0,
                min(abs(a - b) for a in least.members for b in other.members) if ordered else 0,
                other not in small,
                other.size,
            )
            for other in others
        }
        partner = min(drawbacks, key=drawbacks.__getitem__)
        groups = [least | partner, *(group for group in groups if group not in (least, partner))]
    return sorted(groups, key=lambda group: group.members)


def regrouped(
    column: pd.Series, groups: Sequence[Sequence[int]], unnamed: Collection[int]
) -> pd.Series:
    """A categorical column with each group of its categories, given by their places, as one."""
    values, names, place = (
        column.cat.categories,
        list[str](),
        np.empty(len(column.cat.categories) + 1, int),
    )
    place[-1] = -1  # a blank stays one
    for members in groups:
        name = " or ".join(str(values[member]) for member in members)
        if len(members) > 3 or any(member in unnamed for member in members):
            name = f"other ({len(members)} pooled)"
        place[list(members)] = len(names)
        names.append(f"{name} ({len(names) + 1})" if name in names else name)
    return pd.Series(
        pd.Categorical.from_codes(place[column.cat.codes], names), column.index, name=column.name
    )


def merger_note(attribute: str, small: Sequence[str]) -> str:
    return (
        f"Too small to show, and so untested: {attribute} {series(small)}. Their patients are "
        "counted with another group."
    )
