"""Confidence limits that hold however often they are looked at while a sample grows.

They come from betting against each possible mean (Waudby-Smith and Ramdas, 2024). If that mean is
the true one the game is fair, and wealth ever reaches 1 / alpha with a chance of at most alpha.
"""

import numpy as np
from scipy.optimize import brentq
from scipy.special import logsumexp

STAKES = np.array([0.99, 0.7, 0.5, 0.25, 0.12, 0.06, 0.03, 0.015])  # each gets an equal purse


def anytime_limits(values: np.ndarray, alpha: float, least: float = -1) -> tuple[float, float]:
    """For the mean of independent values from `least` to 1. Each limit errs with chance `alpha`."""
    if not len(values):
        return np.nan, np.nan
    return least + _lower(values - least, alpha), 1 - _lower(1 - values, alpha)


def _lower(values: np.ndarray, alpha: float) -> float:
    """Of values that are never negative."""
    levels, counts = np.unique(values.clip(0), return_counts=True)

    def evidence(mean: float) -> float:
        wealth = np.log1p(STAKES[:, None] * (levels / mean - 1)) @ counts
        return float(logsumexp(wealth) + np.log(alpha / len(STAKES)))

    return brentq(evidence, 1e-9, values.mean()) if evidence(1e-9) > 0 else 0.0
