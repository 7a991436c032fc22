"""Estimates that keep their resamples, so that any two can be compared."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any, Self

import numpy as np
import pandas as pd

from lesion_audit.stats import small_samples
from lesion_audit.stats.small_samples import Z95, Limits

COLUMNS = ["estimate", "low", "high", "n_images", "n_patients"]
# An interval is undefined if the metric is in more than this share of resamples.
MOST_UNDEFINED = 0.2
ROUNDING = 1e-6  # resamples are scored in single precision


@dataclass(frozen=True)
class Estimate:
    value: float
    draws: np.ndarray
    n_images: int
    n_patients: int
    kind: str = "other"
    few: Limits | None = None  # replaces the percentile interval when patients are few
    withheld: bool = False  # on too few patients to show, though a mean may still use it

    @property
    def resamplable(self) -> bool:
        return self.n_patients > 1 and float(np.isnan(self.draws).mean()) <= MOST_UNDEFINED

    def limits(self, z: float = Z95) -> tuple[float, float]:
        if np.isnan(self.value) or not (self.few or self.resamplable):
            return np.nan, np.nan
        if self.few:
            return self.few(z)
        low, high = small_samples.percentile(self.draws, z)
        if self.kind == "ece":  # resampling adds noise, and noise only ever raises this metric
            bias = float(np.nanmean(self.draws)) - self.value
            return max(min(low - 2 * max(bias, 0), self.value), 0), max(high, self.value)
        return low, high


def weighted_sum(
    terms: Sequence[Estimate], weights: Sequence[float], paired: bool = False
) -> Estimate:
    """A difference or a mean of estimates. `paired` ones were measured on the same rows."""
    factors, values = np.array(weights, float), np.array([term.value for term in terms])
    draws = np.stack([term.draws for term in terms])
    count = max if paired else sum
    # Combining limits suits proportions, paired or not; for paired AUROCs it is far too wide.
    combine = any(term.few and (term.kind == "proportion" or not paired) for term in terms)
    few = partial(small_samples.combined, factors, values, [term.limits for term in terms], draws)
    return Estimate(
        float(factors @ values),
        factors.astype(np.float32) @ draws,
        count(term.n_images for term in terms),
        count(term.n_patients for term in terms),
        few=few if combine else None,
        withheld=any(term.withheld for term in terms),
    )


def derived(
    formula: Callable[..., Any],
    *terms: Estimate,
    like: Estimate | None = None,
    interval: bool = True,
) -> Estimate:
    """Any formula of estimates, resample by resample, with the counts of `like` or the first.

    Turn `interval` off where patients are too few for resampling to be trusted.
    """
    with np.errstate(invalid="ignore", divide="ignore"):
        value = float(formula(*(np.float64(term.value) for term in terms)))
        draws = formula(*(term.draws for term in terms))
    like = like or terms[0]
    value = np.nan if np.isnan(like.value) else value
    return replace(
        like, value=value, draws=draws if interval else draws * np.nan, kind="other", few=None
    )


def rising(formula: Callable[..., Any], *terms: Estimate) -> Estimate:
    """A formula that rises with every term. On few patients, its limits are those of the terms."""

    def few(z: float) -> tuple[float, float]:
        low, high = formula(*np.array([term.limits(z) for term in terms]))
        return float(low), float(high)

    return replace(
        derived(formula, *terms),
        few=few if any(term.few for term in terms) else None,
        withheld=any(term.withheld for term in terms),
    )


@dataclass(frozen=True)
class Estimates:
    keys: pd.DataFrame  # a row an estimate; the last column is `metric`
    items: list[Estimate]

    @classmethod
    def of(cls, rows: Iterable[tuple[dict[str, Any], Estimate]]) -> Self:
        pairs = list(rows)
        keys = (
            pd.DataFrame([key for key, _ in pairs]) if pairs else pd.DataFrame(columns=["metric"])
        )
        return cls(keys[[*keys.columns.drop("metric"), "metric"]], [item for _, item in pairs])

    def __add__(self, other: Self) -> Self:
        if not (self.items and other.items):
            return self if self.items else other
        keys = pd.concat([self.keys, other.keys], ignore_index=True)
        return type(self)(keys, self.items + other.items)

    def where(self, **wanted: Any) -> Self:
        """The estimates whose keys have these values; a list allows several."""
        rows = np.flatnonzero(matching(self.keys, wanted))
        return type(self)(
            self.keys.iloc[rows].reset_index(drop=True), [self.items[i] for i in rows]
        )

    def assign(self, **constants: Any) -> Self:
        """With these keys set, and in front."""
        order = list(dict.fromkeys([*constants, *self.keys]))
        return type(self)(self.keys.assign(**constants)[order], self.items)

    def by_keys(self) -> dict[tuple[Any, ...], Estimate]:
        return dict(zip(self.keys.itertuples(index=False, name=None), self.items, strict=True))

    def one(self, **wanted: Any) -> Estimate:
        (item,) = self.where(**wanted).items
        return item

    @cached_property
    def table(self) -> pd.DataFrame:
        return self._table([item.limits() for item in self.items])

    def _table(self, bounds: list[tuple[float, float]]) -> pd.DataFrame:
        pairs = zip(self.items, bounds, strict=True)
        rows = [
            (
                *([np.nan] * 3 if item.withheld else [item.value, *bound]),
                item.n_images,
                item.n_patients,
            )
            for item, bound in pairs
        ]
        return self.keys.join(pd.DataFrame(rows, columns=COLUMNS))

    def differences(self, key: str, pairs: Iterable[Sequence[Any]], paired: bool = True) -> Self:
        """For each pair of `key`'s values, the first minus the second, all other keys alike."""
        if not self.items:
            return self
        others = list(self.keys.columns.drop([key, "versus"], errors="ignore"))
        names = self.keys[[key, *others]].itertuples(index=False, name=None)
        found = dict(zip(names, self.items, strict=True))
        return self.of(
            (
                {key: first, "versus": second} | dict(zip(others, rest, strict=True)),
                weighted_sum([item, found[second, *rest]], [1, -1], paired),
            )
            for first, second in pairs
            for (name, *rest), item in found.items()
            if name == first and (second, *rest) in found
        )

    def mean_over(self, key: str) -> Self:
        """Average over repeated runs, with the runs resampled as well as the patients."""
        if not self.items:
            return self
        others = list(self.keys.columns.drop(key))
        runs = self.keys[key].nunique()
        shape = len(self.items[0].draws)
        drawn = np.random.default_rng(0).multinomial(runs, [1 / runs] * runs, shape) / runs
        # A bootstrap of a handful of runs understates their variance by (runs - 1) / runs.
        wobble = (drawn - 1 / runs) * np.sqrt(runs / max(runs - 1, 1))
        rows = []
        for names, group in self.keys.groupby(others, sort=False):
            items = [self.items[i] for i in group.sort_values(key).index]
            mean = weighted_sum(items, [1 / runs] * runs, paired=True)
            draws = mean.draws + (wobble @ [item.value for item in items]).astype(np.float32)
            spread = float(np.std(wobble @ [item.value for item in items]))
            few = partial(_mean_limits, items, spread) if any(item.few for item in items) else None
            averaged = replace(mean, draws=draws, few=few, kind=items[0].kind)
            rows.append((dict(zip(others, names, strict=True)), averaged))
        return self.of(rows)

    def verdicts(self, reference: float = 0, corrected: bool = True) -> pd.DataFrame:
        """The table, each row `higher` or `lower` than the reference, or `inconclusive`.

        Corrected intervals hold for all of them at once, by the largest standardized deviation.
        """
        table = self.table
        if corrected and len(self.items) > 1:
            z = self._family_quantile()
            table = self._table([_simultaneous(item, z) for item in self.items])
        clear = [table["low"] > reference + ROUNDING, table["high"] < reference - ROUNDING]
        return table.assign(verdict=np.select(clear, ["higher", "lower"], "inconclusive"))

    def _family_quantile(self) -> float:
        largest = np.zeros(len(self.items[0].draws))
        for item in self.items:
            if item.resamplable and (spread := np.nanstd(item.draws)) > ROUNDING:
                largest = np.fmax(largest, np.abs(item.draws - np.nanmean(item.draws)) / spread)
        return max(float(np.quantile(largest, 0.95)), Z95)


def _mean_limits(runs: list[Estimate], spread: float, z: float) -> tuple[float, float]:
    """The runs' small-sample limits, averaged, then widened by the spread between runs."""
    value = np.mean([run.value for run in runs])
    down, up = np.hypot(np.mean([run.limits(z) for run in runs], axis=0) - value, z * spread)
    return float(np.clip(value - down, 0, 1)), float(np.clip(value + up, 0, 1))


def _simultaneous(item: Estimate, z: float) -> tuple[float, float]:
    if item.few:
        return item.limits(z)
    # Stretched rather than read off the far tails, where few resamples lie.
    low, high = (item.value + (bound - item.value) * z / Z95 for bound in item.limits())
    return low, high


def matching(table: pd.DataFrame, wanted: dict[str, Any]) -> np.ndarray:
    """Which rows have the wanted values. Write `class_` for the key `class`."""
    keep = np.ones(len(table), dtype=bool)
    for key, value in wanted.items():
        allowed = value if isinstance(value, list) else [value]
        if len(table):
            keep &= table[key.removesuffix("_")].isin(allowed).to_numpy()
    return keep


def select(table: pd.DataFrame, **wanted: Any) -> pd.DataFrame:
    return table[matching(table, wanted)]


def pick(table: pd.DataFrame, **wanted: Any) -> pd.Series:
    """The one row with these keys."""
    rows = select(table, **wanted)
    if len(rows) != 1:
        raise KeyError(f"{len(rows)} rows match {wanted}")
    return rows.iloc[0]
