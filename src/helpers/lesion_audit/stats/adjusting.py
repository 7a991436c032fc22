"""A gap between two groups, among cases of the same kind."""

import numpy as np
import pandas as pd


def adjusted_gap_terms(outcome: pd.Series, in_group: pd.Series, kinds: pd.Series) -> np.ndarray:
    """A term for each row, whose mean is the Mantel-Haenszel difference, group minus the rest.

    Each is the gap plus the row's influence on it, so resampling their mean gives its interval.
    """
    outcome, in_group = (
        (column - column.groupby(kinds.to_numpy()).transform("mean")).to_numpy()
        for column in (outcome.astype(float), in_group.astype(float))
    )
    if not in_group.any():  # no kind has rows on both sides
        return np.full(len(outcome), np.nan)
    gap = in_group @ outcome / (in_group @ in_group)
    return gap + in_group * (outcome - gap * in_group) / np.mean(in_group**2)
