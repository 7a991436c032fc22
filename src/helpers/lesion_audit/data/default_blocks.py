"""Find fields that sit at one value together, as those of a skipped form do when it is exported.

Within each class, the fields are taken as independent but for some extra records that hold every
one of the values. A block grows for as long as another field makes those extra records likelier.
Real answers are correlated too, so it must also stand out from the records that differ a little.
"""

from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy.special import xlogy

from lesion_audit.base import words
from lesion_audit.data.cohort import Cohort

FEWEST_FIELDS = 3  # counting a blank one; two may simply be correlated
LEAST_EXCESS = 2  # times as many patients as independence allows
LEAST_ODDS_RATIO = 4
LEAST_SHARE = 0.05  # of patients
MOST_PATIENTS = 3000
BLANK = "(blank)"
YES_NO = {"True": "yes", "False": "no"}


class DefaultBlock(NamedTuple):
    values: dict[str, Any]  # by field
    blank: list[str]  # a form or field that is blank in the same rows
    rows: pd.Series  # where all of this holds

    def __str__(self) -> str:
        names = pd.Series(list(self.values)).groupby(
            [YES_NO.get(str(v), str(v)) for v in self.values.values()]
        )
        parts = [f"{words.names(own, most=20)} at “{value}”" for value, own in names]
        return ", with ".join([*parts, *(f"{words.named(name)} blank" for name in self.blank)])


def default_blocks(cohort: Cohort) -> list[DefaultBlock]:
    """Sets of three fields or more that hold one value each far too often to be real answers.

    for block in default_blocks(cohort):
        print(block, block.rows.sum())
    """
    if cohort.fields.shape[1] < FEWEST_FIELDS:
        return []
    people = cohort.rows.drop_duplicates("group")
    people = people.sample(min(len(people), MOST_PATIENTS), random_state=0)
    held = _common_values(cohort, people.index)
    if held.shape[1] < FEWEST_FIELDS:
        return []
    at = held.loc[people.index].to_numpy(np.float32)
    classes = pd.get_dummies(people["label"]).to_numpy(np.float32).T
    cancer = people["cancer"].to_numpy()
    sides = [classes * cancer, classes * ~cancer]
    # Blanks that go together are a form, not a default, so a block takes one at most.
    source = np.array(["" if value == BLANK else name for name, value in held])
    grown = [_grow(start, at, classes, source) for start in range(at.shape[1])]
    blocks, taken = [], set[int]()
    for gain, members, seen, expected in sorted(grown, reverse=True):
        # Chance may choose any of the members, and a number of extra records in each class.
        chance = len(members) * np.log(at.shape[1]) + len(classes)
        excess = gain > chance and seen >= LEAST_EXCESS * expected
        new = len(members) >= FEWEST_FIELDS and taken.isdisjoint(members)
        if new and excess and any(_stands_out(at[:, members], s) for s in sides):
            taken.update(members)
            own = held.iloc[:, members]
            values = {name: value for name, value in own if value != BLANK}
            blank = [name for name, value in own if value == BLANK]
            blocks.append(DefaultBlock(values, blank, own.eq(1).all(axis=1)))
    return blocks


def _common_values(cohort: Cohort, people: pd.Index) -> pd.DataFrame:
    """A column for each (field, value): 1 where it is held, and NaN where there is no answer."""
    held = {}
    for name, column in cohort.answers.items():
        counts = column[people].value_counts()
        common = counts.index[counts.between(LEAST_SHARE * len(people), counts.sum() - 1)][:3]
        # No form ticks its boxes by default, and real symptoms do come together.
        for value in (value for value in common.tolist() if value is not True):
            held[name, value] = column.eq(value).astype(float).where(column.notna())
    for (kind, name), gap in cohort.gaps.items():
        if kind == "blank" and name not in cohort.others and gap[people].mean() >= LEAST_SHARE:
            held[name, BLANK] = gap.astype(float)
    # As levels of a MultiIndex, False and 0.0 would be one value.
    return pd.DataFrame(dict(enumerate(held.values()))).set_axis(
        pd.Index(list(held), tupleize_cols=False), axis=1
    )


def _stands_out(at: np.ndarray, classes: np.ndarray) -> bool:
    """Whether each field goes strongly with any other, where the rest are at their values.

    This is a Mantel-Haenszel odds ratio over classes and partners. Fields that merely share a
    cause, as symptoms do, have little left in common once the others are known.
    """
    off = (at == 0).sum(axis=1) + 3 * np.isnan(at).any(axis=1)
    none, near = classes @ (off == 0), (classes @ (off <= 2)).clip(1)
    one, two = ((classes * (off == count)) @ (at == 0) for count in (1, 2))
    apart = one * (one.sum(axis=1, keepdims=True) - one)
    strong = (none / near) @ two >= LEAST_ODDS_RATIO * (1 / near) @ apart
    return bool(strong.all() and none.sum() >= LEAST_SHARE * len(at))


def _grow(
    start: int, at: np.ndarray, classes: np.ndarray, source: np.ndarray
) -> tuple[float, list[int], float, float]:
    """The gain in log-likelihood, the members, and the patients seen and expected at them all."""
    best = 0.0, [start], 0.0, 0.0
    while True:
        gains, seen, expected = _with_each_other(best[1], at, classes)
        gains[np.isin(source, source[best[1]])] = 0
        if gains[new := int(gains.argmax())] <= best[0]:
            return best
        best = gains[new], sorted([*best[1], new]), seen[new], expected[new]


def _with_each_other(
    members: list[int], at: np.ndarray, classes: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    rows = ~np.isnan(at[:, members]).any(axis=1)
    at, classes = at[rows], classes[:, rows]
    answered, holds, own = (~np.isnan(at)).astype(at.dtype), np.nan_to_num(at), at[:, members]
    # Each is classes x candidates; `alone` has a layer for each member and one for the candidate.
    total, together = (classes @ answered).astype(float), (classes * own.all(axis=1)) @ holds
    alone = np.concatenate([(classes * own.T[:, None]) @ answered, [classes @ holds]])

    def shares(extra: Any) -> np.ndarray:
        return ((alone - extra) / (total - extra).clip(1e-9)).clip(0, 1)

    def likelihood(extra: Any) -> np.ndarray:
        p, spike = shares(extra), extra / total.clip(1)
        others = (xlogy(alone - together, p) + xlogy(total - alone, 1 - p)).sum(axis=0)
        at_all = xlogy(together, spike + (1 - spike) * p.prod(axis=0))
        return (at_all + xlogy(total - together, 1 - spike) + others).sum(axis=0)

    extra = together
    for _ in range(20):
        extra = (together - (total - extra) * shares(extra).prod(axis=0)).clip(0)
    gain = likelihood(extra) - likelihood(0)
    return gain, together.sum(axis=0), (together - extra).sum(axis=0)
