"""Thresholds that no row has helped to set for itself."""

import numpy as np
import pandas as pd


def threshold_for(risks: pd.Series, sensitivity: float) -> float:
    """The threshold that these cancers' scores set for a new patient."""
    return float(np.sort(risks)[_place(np.array(len(risks)), sensitivity)])


def _place(cancers: np.ndarray, sensitivity: float) -> np.ndarray:
    """A new cancer falls below the k-th lowest of n with a chance of k / (n + 1)."""
    return (np.floor((cancers + 1) * (1 - sensitivity) + 1e-9).astype(int) - 1).clip(0, cancers - 1)


def held_out_thresholds(
    risk: pd.Series, is_cancer: pd.Series, folds: pd.Series, sensitivity: float
) -> pd.Series:
    """For each row, the threshold at which the cancers of the other folds reach `sensitivity`.

    referred = risk >= held_out_thresholds(risk, is_cancer, predictions["fold"], 0.95)
    """
    ranked = risk[is_cancer].sort_values(kind="stable")
    fold, count = pd.factorize(folds)[0], folds.nunique()
    own = pd.Series(fold, folds.index)[ranked.index].reset_index(drop=True)
    others = len(ranked) - np.bincount(own, minlength=count)
    place = _place(others, sensitivity)  # among the others
    # A fold's own cancers that rank below that place push it up the whole ranking.
    below = own.index - own.groupby(own).cumcount() <= place[own]
    return pd.Series(
        ranked.to_numpy()[place + np.bincount(own[below], minlength=count)][fold], risk.index
    )
