"""The release rule.

judged = release.judge(found, {"cancer_sensitivity": 0.8, "cancer_specificity": 0.6})
release.overall(judged["verdict"])
"""

from collections.abc import Iterable, Mapping

import numpy as np

from lesion_audit.stats.estimate import Estimate
from lesion_audit.stats.estimate_table import Estimates
from lesion_audit.stats.small_samples import Z95

VERDICTS = ("fails", "inconclusive", "passes")  # worst first


def judge(found: Estimates, minimums: Mapping[str, float]) -> Estimates:
    """A rate passes if its whole interval meets the minimum, and fails if none of it does."""

    def verdict(rate: Estimate) -> str:
        if rate.low >= rate["minimum"]:
            return "passes"
        return "fails" if rate.high < rate["minimum"] else "inconclusive"

    rates = found.where(metric=list(minimums))
    return rates.annotate(minimum=lambda rate: minimums[rate["metric"]]).annotate(verdict=verdict)


def patients_needed(rate: Estimate, assumed: float) -> float:
    """The number at which an interval around the `assumed` rate would just clear the minimum."""
    least = rate["minimum"]
    bound = rate.low if assumed > least else rate.high
    # Wilson's count, or what narrowing the present interval takes if that is more.
    spread = np.fmax(Z95**2 * least * (1 - least), rate.n_patients * (assumed - bound) ** 2)
    return float(np.ceil(spread / np.maximum((assumed - least) ** 2, 1e-9)))


def overall(verdicts: Iterable[str]) -> str:
    """The worst of them."""
    return min(verdicts, key=VERDICTS.index)
