"""One estimate that keeps its resamples, so that any two can be compared."""

import operator
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, partial, reduce
from typing import Any

import numpy as np
from scipy.special import ndtri

from lesion_audit.base.errors import AuditError
from lesion_audit.base.words import number, share
from lesion_audit.stats.small_samples import UNBOUNDED, Z95, Span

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
    span: Span = UNBOUNDED  # the values that it can take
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
        return self.defined and float(np.mean(~np.isfinite(self.draws))) <= MOST_UNDEFINED

    def limits(self) -> tuple[float, float]:
        """The plain interval, corrected for no family."""
        if not self.resamplable:
            return np.nan, np.nan
        low, high = np.clip(self.quantiles(0.025, 0.975), *self.span).tolist()
        return min(low, self.value), max(high, self.value)

    def quantiles(self, *shares: float) -> list[float]:
        return np.quantile(self.draws[np.isfinite(self.draws)], shares).tolist()

    def against(self, reference: float = 0) -> str:
        """`higher` or `lower` if the whole interval is, and otherwise `inconclusive`."""
        if self.low > reference + ROUNDING:
            return "higher"
        return "lower" if self.high < reference - ROUNDING else "inconclusive"

    def within(self, margin: float) -> bool:
        return -margin < self.low and self.high < margin

    def without_interval(self) -> "Estimate":
        return replace(self, draws=self.draws * np.nan, bounds=None)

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
        return _rescaled(self, 1, other) if np.isscalar(other) else NotImplemented

    def __sub__(self, other: "Estimate | float") -> "Estimate":
        if isinstance(other, Estimate):
            return weighted_sum([self, other], [1, -1])
        return self + -other if np.isscalar(other) else NotImplemented

    def __mul__(self, other: "Estimate | float") -> "Estimate":
        if isinstance(other, Estimate):
            return derived(operator.mul, self, other)
        return _rescaled(self, other, 0) if np.isscalar(other) else NotImplemented

    def __truediv__(self, other: "Estimate | float") -> "Estimate":
        if not isinstance(other, Estimate):
            return self * (1 / other) if np.isscalar(other) else NotImplemented
        ratio = derived(operator.truediv, self, other)
        return ratio.without_interval() if other.against(0) == "inconclusive" else ratio

    def __neg__(self) -> "Estimate":
        return self * -1

    def __abs__(self) -> "Estimate":
        size = replace(derived(np.abs, self), span=(0, max(map(abs, self.span))))
        if not self.resamplable:
            return size
        # Noise alone gives a size, which folded resamples only add to. So half of them stay
        # unfolded, less the size that noise may have given, and can reach a true size of nothing.
        spread = max(float(np.nanstd(self.draws)), ROUNDING)
        noise = spread * np.exp(-((self.value / spread) ** 2) / 8)
        size.draws[::2] = self.draws[::2] * np.copysign(1, self.value) - noise
        return size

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


def _rescaled(term: Estimate, factor: float, shift: float) -> Estimate:
    low, high = sorted(end * factor + shift if factor else shift for end in term.span)
    return replace(derived(lambda x: x * factor + shift, term), span=(low, high))


def weighted_sum(terms: Sequence[Estimate], weights: Sequence[float]) -> Estimate:
    """A difference or a mean of estimates."""
    _require_pairing(terms)
    factors, values = np.array(weights, float), np.array([term.value for term in terms])
    value = float(factors @ values)
    weighted = factors.astype(np.float32)[:, None] * np.stack([term.draws for term in terms])
    draws = weighted.sum(axis=0)
    # Each term's unseen patient pulls it towards the middle. Such pulls add up in full while errors
    # partly cancel, and would carry a mean over many classes off its value. So they cancel alike.
    if (uncancelled := weighted.std(axis=1).sum()) > ROUNDING:
        draws -= (draws.mean() - value) * (1 - draws.std() / uncancelled)
    low, high = np.sort(factors[:, None] * [term.span for term in terms]).sum(axis=0).tolist()
    return replace(_made_of(terms, value, draws.clip(low, high)), span=(low, high))


def total(terms: Sequence[Estimate]) -> Estimate:
    """The sum of those that are defined."""
    defined = [term for term in terms if term.defined] or terms
    found = weighted_sum(defined, [1] * len(defined))
    return _made_of(terms, found.value, found.draws)


def least(terms: Sequence[Estimate]) -> Estimate:
    """The least, found anew in each resample."""
    found = derived(lambda *each: np.min(each, axis=0), *terms)
    if not all(term.resamplable for term in terms):
        return found
    # The least of several near-equals is low by luck, and its resamples lower still. So their upper
    # half is stretched to the least of the terms' upper limits, these holding all at once.
    top = min(term.quantiles(1 - 0.025 / len(terms))[0] for term in terms)
    middle, high = found.quantiles(0.5, 0.975)
    stretch = max(top - high, 0) / max(high - middle, ROUNDING)
    low_end, high_end = np.min([term.span for term in terms], axis=0).tolist()
    draws = (found.draws + stretch * (found.draws - middle).clip(0)).clip(low_end, high_end)
    return replace(found, draws=draws, span=(low_end, high_end))


def derived(formula: Callable[..., Any], *terms: Estimate) -> Estimate:
    """Any formula of estimates, resample by resample."""
    _require_pairing(terms)
    with np.errstate(invalid="ignore", divide="ignore"):
        value = float(formula(*(np.float64(term.value) for term in terms)))
        return _made_of(terms, value, formula(*(term.draws for term in terms)))


def mean_of_runs(runs: Sequence[Estimate]) -> Estimate:
    """The mean of repeated runs on the same rows, with the runs resampled as well as patients."""
    if len(runs) == 1:
        return runs[0]
    count, values = len(runs), [run.value for run in runs]
    drawn = np.random.default_rng(0).multinomial(count, [1 / count] * count, len(runs[0].draws))
    # A bootstrap of a handful of runs understates their variance by (runs - 1) / runs.
    wobble = (drawn / count - 1 / count) * np.sqrt(count / max(count - 1, 1)) @ values
    mean = weighted_sum(runs, [1 / count] * count)
    return replace(mean, draws=(mean.draws + wobble.astype(np.float32)).clip(*mean.span))


def corrected(family: Sequence[Estimate]) -> list[Estimate]:
    """With intervals that hold for all at once, by the largest standardized deviation."""
    if len(family) < 2:
        return list(family)
    largest = np.zeros(len(family[0].draws))
    varying = [item for item in family if item.resamplable and item.high - item.low > ROUNDING]
    for item in varying:
        draws = np.where(np.isfinite(item.draws), item.draws, item.value)
        largest = np.maximum(largest, np.abs(draws - draws.mean()) / max(draws.std(), ROUNDING))
    # One long-tailed member would otherwise widen all the rest beyond Bonferroni's bound.
    z = np.clip(np.quantile(largest, 0.95), Z95, -ndtri(0.025 / max(len(varying), 1)))
    return [replace(item, bounds=_stretched(item, float(z) / Z95)) for item in family]


def _stretched(item: Estimate, factor: float) -> tuple[float, float]:
    """Not read off the far tails, where few resamples lie."""
    reach = np.array(item.limits()) - item.value
    low, high = (item.value + factor * reach).clip(*item.span).tolist()
    return low, high
