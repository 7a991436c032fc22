"""Folds that keep a patient, and every copy of a photo, on one side."""

import warnings

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from lesion_audit.base.errors import AuditError

TRAINING, VALIDATION = -1, -2  # in place of a fold's number, for rows that are never tested
MANY_GROUPS = 10_000  # scikit-learn weighs every group against every fold, which is slow past this


def components(first: ArrayLike, second: ArrayLike, rows: int) -> np.ndarray:
    """A number for each row, shared by those that a chain of the pairs connects."""
    graph = coo_array((np.ones(np.size(first)), (first, second)), shape=(rows, rows))
    return connected_components(graph, directed=False)[1].astype(int)


def linked_groups(keys: pd.DataFrame) -> np.ndarray:
    """Number the rows so that two which share any key, even through others, share a number."""
    row = pd.Series(np.arange(len(keys)), keys.index)
    firsts = [row.groupby(keys[name]).transform("first") for name in keys]
    return components(np.tile(row, len(firsts)), np.concatenate(firsts), len(keys))


def stratified_folds(labels: pd.Series, groups: pd.Series, folds: int, seed: int) -> pd.Series:
    from sklearn.model_selection import StratifiedGroupKFold  # slow to import

    if groups.nunique() < folds or labels.value_counts().max() < folds:
        raise AuditError(f"{groups.nunique()} patients are too few for {folds} folds.")
    if groups.nunique() > MANY_GROUPS:
        first = labels.groupby(groups).first()
        by_group = np.empty(len(first), dtype=int)
        shuffled = np.random.default_rng(seed).permutation(len(first))
        # Dealt out like cards, a class at a time; with this many groups their sizes even out.
        by_group[shuffled[np.argsort(first.to_numpy()[shuffled], kind="stable")]] = (
            np.arange(len(first)) % folds
        )
        return groups.map(pd.Series(by_group, first.index)).rename("fold")
    fold = np.empty(len(labels), dtype=int)
    splitter = StratifiedGroupKFold(folds, shuffle=True, random_state=seed)
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "The least populated class")
        for number, (_, test) in enumerate(splitter.split(labels, labels.astype(str), groups)):
            fold[test] = number
    return pd.Series(fold, labels.index, name="fold")


def held_out(labels: pd.Series, share: float, seed: int) -> pd.Series:
    """Rows drawn at random: a `share` to test on (fold 0), as many to validate on, and the rest."""
    from sklearn.model_selection import train_test_split

    codes, rest = labels.cat.codes.to_numpy(), np.arange(len(labels))
    fold, size = (
        np.full(len(labels), TRAINING),
        max(round(share * len(labels)), len(labels.cat.categories)),
    )
    for number in (0, VALIDATION):
        strata = codes[rest] if np.unique_counts(codes[rest]).counts.min() > 1 else None
        rest, part = train_test_split(rest, test_size=size, stratify=strata, random_state=seed)
        fold[part] = number
    return pd.Series(fold, labels.index, name="fold")


def tested(folds: pd.Series) -> list[int]:
    return sorted(folds[folds >= 0].unique().tolist())
