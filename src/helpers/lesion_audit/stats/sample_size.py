"""How many patients a study needs, to show that a rate meets a minimum."""

import numpy as np
import pandas as pd
from scipy.stats import binom, norm

from lesion_audit.stats.small_samples import Z95

MOST_CASES = 100_000
UNKNOWN_CLUSTERING = 0.2  # of the way to photos wholly alike; set by simulating the power


def independent_cases(minimum: float, assumed: float, power: float) -> float:
    """The fewest from which on the mid-P lower limit reaches the minimum with that power.

    Exact power rises in a sawtooth, so a smaller study that happens to reach it does not count.
    """
    if (
        assumed <= minimum
        or (ample := 50 + (Z95 + norm.ppf(power)) ** 2 / (assumed - minimum) ** 2 / 2) > MOST_CASES
    ):
        return np.nan
    cases = np.arange(1, int(ample))
    hits = binom.isf(0.025, cases, minimum)
    hits += binom.sf(hits, cases, minimum) + binom.pmf(hits, cases, minimum) / 2 > 0.025
    return float(cases[binom.sf(hits - 1, cases, assumed) < power].max(initial=0) + 1)


def patients_a_case(patients: pd.Series, correlation: float) -> float:
    """How many patients, with as many photos each as these, are worth one independent case."""
    photos = patients.value_counts().to_numpy(float)
    # An interval has to estimate how alike a patient's photos are, which costs power.
    correlation += UNKNOWN_CLUSTERING * (1 - correlation)
    return float((1 + correlation * (photos @ photos / photos.sum() - 1)) / photos.mean())
