"""One estimate that keeps its resamples, so that any two can be compared."""

import operator
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, partial, reduce
from itertools import product
from typing import Any

import numpy as np

from lesion_audit.base.errors import AuditError
from lesion_audit.base.words import number, share
from lesion_audit.stats import small_samples
from lesion_audit.stats.small_samples import Z95, Limits

# An interval is undefined if the metric is in more than this share of resamples.
MOST_UNDEFINED = 0.2
ROUNDING = 1e-6  # resamples are scored in single precision
# The word joiner tells this from a user's own value "withheld".
WITHHELD = "withheld\N{WORD JOINER}"


@dataclass(frozen=True, eq=False)
class Estimate:
    """A value with its 95% interval. It formats as both, and takes part in arithmetic.

    f"{found.one(metric='accuracy', group='all'):.0%}"  # '91% (88% to 93%)'
    """

    value: float
    draws: np.ndarray
    images: int = 0  # this and the next are sets of bits, so that a sum counts nobody twice
    patients: int = 0
    resampling: str = ""  # only estimates of the same resamples can be combined
    kind: str = "other"
    few: Limits | None = None  # replaces the percentile interval when patients are few
    withheld: bool = False
    bounds: tuple[float, float] | None = None  # once corrected for a family
    keys: Mapping[str, Any] = field(default_factory=dict)

    __array_ufunc__ = None  # so that a NumPy number on the left defers to us

    @property
    def n_images(self) -> int:
        return self.images.bit_count()

    @property
    def n_patients(self) -> int:
        return self.patients.bit_count()

    @property
    def counted(self) -> str:
        """The number of patients, for a table."""
        return WITHHELD if self.withheld else f"{self.n_patients:,}"

    @cached_property
    def interval(self) -> tuple[float, float]:
        return self.bounds or self.limits()

    @property
    def low(self) -> float:
        return self.interval[0]

    @property
    def high(self) -> float:
        return self.interval[1]

    @property
    def defined(self) -> bool:
        return not np.isnan(self.value)

    @property
    def resamplable(self) -> bool:
        return self.n_patients > 1 and float(np.isnan(self.draws).mean()) <= MOST_UNDEFINED

    def limits(self, z: float = Z95) -> tuple[float, float]:
        if not (self.defined and (self.few or self.resamplable)):
            return np.nan, np.nan
        if self.few:
            return self.few(z)
        low, high = small_samples.percentile(self.draws, z)
        if self.kind == "ece":  # resampling adds noise, and noise only ever raises this metric
            bias = float(np.nanmean(self.draws)) - self.value
            return max(min(low - 2 * max(bias, 0), self.value), 0), max(high, self.value)
        return low, high

    def against(self, reference: float = 0) -> str:
        """`higher` or `lower` if the whole interval is, and otherwise `inconclusive`."""
        if self.low > reference + ROUNDING:
            return "higher"
        return "lower" if self.high < reference - ROUNDING else "inconclusive"

    def within(self, margin: float) -> bool:
        return -margin < self.low and self.high < margin

    def without_interval(self) -> "Estimate":
        return replace(self, draws=self.draws * np.nan, few=None, bounds=None)

    def __getitem__(self, key: str) -> Any:
        return self.keys[key]

    def __float__(self) -> float:
        return self.value

    def __format__(self, style: str) -> str:
        if self.withheld or not self.defined:
            return WITHHELD if self.withheld else "undefined"
        text = share if style == ".0%" else partial(number, style=style or ".3f")
        if np.isnan(self.low):
            return f"{text(self.value)} (no interval)"
        return f"{text(self.value)} ({text(self.low)} to {text(self.high)})"

    def __repr__(self) -> str:
        return format(self)

    def __add__(self, other: "Estimate | float") -> "Estimate":
        if isinstance(other, Estimate):
            return weighted_sum([self, other], [1, 1])
        return monotone(lambda x: x + other, self) if np.isscalar(other) else NotImplemented

    def __sub__(self, other: "Estimate | float") -> "Estimate":
        if isinstance(other, Estimate):
            return weighted_sum([self, other], [1, -1])
        return self + -other if np.isscalar(other) else NotImplemented

    def __mul__(self, other: "Estimate | float") -> "Estimate":
        if isinstance(other, Estimate):
            return monotone(operator.mul, self, other)
        if not np.isscalar(other):
            return NotImplemented
        return replace(monotone(lambda x: x * other, self), kind=self.kind)

    def __truediv__(self, other: "Estimate | float") -> "Estimate":
        if not isinstance(other, Estimate):
            return self * (1 / other) if np.isscalar(other) else NotImplemented
        ratio = monotone(operator.truediv, self, other)
        return ratio.without_interval() if other.against(0) == "inconclusive" else ratio

    def __neg__(self) -> "Estimate":
        return self * -1

    def __abs__(self) -> "Estimate":
        return derived(np.abs, self)

    def __rsub__(self, other: float) -> "Estimate":
        return -self + other

    def __rtruediv__(self, other: float) -> "Estimate":
        return derived(lambda x: x * 0 + other, self) / self

    __radd__, __rmul__ = __add__, __mul__


def _require_pairing(terms: Sequence[Estimate]) -> None:
    if len({term.resampling for term in terms}) > 1:
        raise AuditError(
            "These estimates come from different resamples, so they cannot be paired. Score the "
            "models in one call, or give each call the same rows with an image id."
        )


def _made_of(terms: Sequence[Estimate], value: float, draws: np.ndarray) -> Estimate:
    if any(term.withheld for term in terms):
        return Estimate(np.nan, draws * np.nan, resampling=terms[0].resampling, withheld=True)
    images = reduce(operator.or_, (term.images for term in terms))
    patients = reduce(operator.or_, (term.patients for term in terms))
    return Estimate(value, draws, images, patients, terms[0].resampling)


def weighted_sum(terms: Sequence[Estimate], weights: Sequence[float]) -> Estimate:
    """A difference or a mean of estimates."""
    factors, values = np.array(weights, float), np.array([term.value for term in terms])
    _require_pairing(terms)
    draws = np.stack([term.draws for term in terms])
    total = _made_of(terms, float(factors @ values), factors.astype(np.float32) @ draws)
    paired = total.n_images < sum(term.n_images for term in terms)
    # Combining limits suits proportions, paired or not; for paired AUROCs it is far too wide.
    if any(term.few and (term.kind == "proportion" or not paired) for term in terms):
        return replace(total, few=combined_limits(terms, weights))
    return total


def combined_limits(terms: Sequence[Estimate], weights: Sequence[float]) -> Limits:
    values, draws = np.array([t.value for t in terms]), np.stack([t.draws for t in terms])
    limits = [term.limits for term in terms]
    return partial(small_samples.combined, np.array(weights, float), values, limits, draws)


def derived(formula: Callable[..., Any], *terms: Estimate) -> Estimate:
    """Any formula of estimates, resample by resample."""
    _require_pairing(terms)
    with np.errstate(invalid="ignore", divide="ignore"):
        value = float(formula(*(np.float64(term.value) for term in terms)))
        return _made_of(terms, value, formula(*(term.draws for term in terms)))


def monotone(formula: Callable[..., Any], *terms: Estimate) -> Estimate:
    """A formula that moves one way with each term. On few patients, the terms' limits bound it."""

    def few(z: float) -> tuple[float, float]:
        corners = np.array(list(product(*(term.limits(z) for term in terms))))
        with np.errstate(invalid="ignore", divide="ignore"):
            reached = formula(*corners.T)
        return float(reached.min()), float(reached.max())

    return replace(derived(formula, *terms), few=few if any(t.few for t in terms) else None)


def mean_of_runs(runs: Sequence[Estimate]) -> Estimate:
    """The mean of repeated runs on the same rows, with the runs resampled as well as patients."""
    if len(runs) == 1:
        return runs[0]
    count, values = len(runs), [run.value for run in runs]
    drawn = np.random.default_rng(0).multinomial(count, [1 / count] * count, len(runs[0].draws))
    # A bootstrap of a handful of runs understates their variance by (runs - 1) / runs.
    wobble = (drawn / count - 1 / count) * np.sqrt(count / max(count - 1, 1)) @ values
    mean = weighted_sum(runs, [1 / count] * count)

    def few(z: float) -> tuple[float, float]:
        reach = np.mean([run.limits(z) for run in runs], axis=0) - np.mean(values)
        down, up = np.hypot(reach, z * float(np.std(wobble)))
        return max(float(np.mean(values) - down), 0), min(float(np.mean(values) + up), 1)

    draws = mean.draws + wobble.astype(np.float32)
    return replace(
        mean, draws=draws, few=few if any(r.few for r in runs) else None, kind=runs[0].kind
    )


def corrected(family: Sequence[Estimate]) -> list[Estimate]:
    """With intervals that hold for all at once, by the largest standardized deviation."""
    if len(family) < 2:
        return list(family)
    largest = np.zeros(len(family[0].draws))
    for item in family:
        if item.resamplable and (spread := np.nanstd(item.draws)) > ROUNDING:
            largest = np.fmax(largest, np.abs(item.draws - np.nanmean(item.draws)) / spread)
    z = max(float(np.quantile(largest, 0.95)), Z95)
    return [replace(item, bounds=_simultaneous(item, z)) for item in family]


def _simultaneous(item: Estimate, z: float) -> tuple[float, float]:
    if item.few:
        return item.limits(z)
    # Stretched rather than read off the far tails, where few resamples lie.
    low, high = (item.value + (bound - item.value) * z / Z95 for bound in item.limits())
    return low, high
