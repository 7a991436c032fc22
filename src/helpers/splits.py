"""Folds that keep a patient, and every copy of a photo, on one side."""

import warnings

import numpy as np
import pandas as pd

from helpers.errors import AuditError


def linked_groups(keys: pd.DataFrame) -> np.ndarray:
    """Number the rows so that two which share any key, even through others, share a number."""
    codes = [pd.factorize(keys[name])[0] for name in keys]
    groups = pd.Series(np.arange(len(keys)))
    while True:
        merged = groups
        for code in codes:
            merged = merged.groupby(code).transform("min")
        if merged.equals(groups):
            return pd.factorize(groups)[0]
        groups = merged.iloc[merged].reset_index(drop=True)


def stratified_folds(labels: pd.Series, groups: pd.Series, folds: int, seed: int) -> pd.Series:
    from sklearn.model_selection import (
        StratifiedGroupKFold,
    )  # slow to import; `check` needs no folds

    if groups.nunique() < folds or labels.value_counts().max() < folds:
        raise AuditError(f"{groups.nunique()} patients are too few for {folds} folds.")
    fold = np.empty(len(labels), dtype=int)
    splitter = StratifiedGroupKFold(folds, shuffle=True, random_state=seed)
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "The least populated class")
        for number, (_, test) in enumerate(splitter.split(labels, labels.astype(str), groups)):
            fold[test] = number
    return pd.Series(fold, labels.index, name="fold")
