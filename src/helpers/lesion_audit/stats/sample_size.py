"""How many patients a study needs, to show that a rate meets a minimum."""

import numpy as np
import pandas as pd
from scipy.stats import binom

from lesion_audit.stats.small_samples import Z95

MOST_CASES = 100_000


def independent_cases(minimum: float, assumed: float, power: float) -> float:
    """The fewest from which on Wilson's lower limit reaches the minimum with that power.

    Exact power rises in a sawtooth, so a smaller study that happens to reach it does not count.
    """
    cases = np.arange(1, MOST_CASES + 1)
    least_hits = np.ceil(cases * minimum + Z95 * np.sqrt(cases * minimum * (1 - minimum)))
    short = cases[binom.sf(least_hits - 1, cases, assumed) < power]
    return np.nan if MOST_CASES in short else float(short.max(initial=0) + 1)


def patients_a_case(patients: pd.Series, correlation: float) -> float:
    """How many patients, with as many photos each as these, are worth one independent case."""
    photos = patients.value_counts().to_numpy(float)
    return float((1 + correlation * (photos @ photos / photos.sum() - 1)) / photos.mean())
