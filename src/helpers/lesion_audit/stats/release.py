"""The release rule's verdicts."""

from collections.abc import Iterable

from lesion_audit.stats.estimate import Estimate

VERDICTS = ("fails", "inconclusive", "passes")  # worst first


def verdict(rate: Estimate, minimum: float) -> str:
    """A rate passes if its whole interval meets the minimum, and fails if none of it does."""
    if rate.low >= minimum:
        return "passes"
    return "fails" if rate.high < minimum else "inconclusive"


def overall(verdicts: Iterable[str]) -> str:
    """The worst of them."""
    return min(verdicts, key=VERDICTS.index)
