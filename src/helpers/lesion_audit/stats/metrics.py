"""Metrics of a predictions table under many patient weightings at once.

Each metric is a few sums over patients. The rows are reduced once to sparse sums x patients
matrices; one product with patients x resamples weights then scores every resample.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import pandas as pd
from scipy import sparse

from lesion_audit.base.errors import AuditError, suggestion
from lesion_audit.stats import calibration
from lesion_audit.stats.small_samples import SHARE, UNBOUNDED, Span, Unseen

ALL = "all"
# These three were set by simulation (benchmarks/bench_coverage.py), on seeds that it does not use.
UNRELATED_RANKS, UNRELATED_VALUES = 5, 25
BEYOND_SEEN = 15  # among this many patients, an unseen value lies twice as far out as any seen
FEWEST_FOR_A_MEAN = 5  # patients; fewer say too little of how far an unbounded value can lie
# From "is positive" and "is called positive": which rows count, and which of them are hits.
TWO_BY_TWO: dict[str, Callable[[np.ndarray, np.ndarray], tuple[np.ndarray, np.ndarray]]] = {
    "recall": lambda actual, called: (actual, called),
    "specificity": lambda actual, called: (~actual, ~called),
    "precision": lambda actual, called: (called, actual),
    "npv": lambda actual, called: (~called, ~actual),
}
CANCER = {f"cancer_{n.replace('recall', 'sensitivity')}": n for n in [*TWO_BY_TWO, "auroc"]}
PER_CLASS = [*CANCER.values(), "class_share"]
MEANS = {"balanced_accuracy": "recall", "macro_f1": "f1", "macro_auroc": "auroc"}
RECALIBRATION: dict[str, Callable[[np.ndarray, np.ndarray], np.ndarray | None]] = {
    "calibration_slope": calibration.slope,
    "calibration_intercept": calibration.intercept,
}
OF_PROBABILITIES = ["brier", "ece", *RECALIBRATION]
METRICS = ["accuracy", *MEANS, *PER_CLASS, *CANCER, *OF_PROBABILITIES]
# What the subgroup page and `evaluate` report.
BREAKDOWN = ["accuracy", "cancer_sensitivity", "cancer_specificity", "cancer_auroc"]
BREAKDOWN += ["cancer_precision", "cancer_npv", "balanced_accuracy", "macro_auroc", "ece", "brier"]
BREAKDOWN += [*RECALIBRATION, *TWO_BY_TWO]
# As `cancer_sensitivity@0.87`: at the threshold where the other rate is that number.
MATCHED = ("cancer_sensitivity", "cancer_specificity")
Key = tuple[str, str]  # metric, class


def _with_each(draws: np.ndarray, *unseen: Unseen) -> np.ndarray:
    for patient in unseen:
        draws = patient.added_to(draws)
    return draws


def _f1_with(draws: np.ndarray, *unseen: Unseen) -> np.ndarray:
    overlap = _with_each(draws / (2 - draws), *unseen)  # Jaccard's index, which is a proportion
    return 2 * overlap / (1 + overlap)


@dataclass(frozen=True)
class Measure:
    rows: np.ndarray  # the rows that count
    value: Callable[[np.ndarray], np.ndarray] | None = None  # of the weights
    selectors: np.ndarray | None = None  # or: numerator and denominator, over confusion cells
    parts: tuple[Key, ...] = ()  # or: the measures to average
    strata: tuple[np.ndarray, ...] = ()  # the sets of rows that each gain an unseen patient
    widened: Callable[..., np.ndarray] = _with_each  # the resamples, given those patients
    unrelated: float = np.inf  # see `Chance.unseen`; a hit or a miss may always differ
    span: Span = SHARE  # the values that it can take


def detail(metric: str) -> str:
    """The finest cut of a table that a metric tells of."""
    if metric in [*PER_CLASS, *MEANS]:
        return "class"
    return "side" if metric in METRICS or matched_at(metric) else "patient"


def matched_at(metric: str) -> float | None:
    """The 0.87 of `cancer_sensitivity@0.87`, and None for any other kind of metric."""
    name, at, text = metric.partition("@")
    if not at or name not in MATCHED:
        return None
    if not 0 < (rate := float(pd.to_numeric(text, errors="coerce"))) < 1:
        raise AuditError(f"'{metric}' needs a number between 0 and 1 after the @, as {name}@0.9.")
    return rate


def cancer_probability(predictions: pd.DataFrame, malignant: Sequence[str]) -> pd.Series:
    """Each row's probability of any cancer.

    risk = cancer_probability(predictions["fusion"], cohort.malignant)
    """
    return predictions[[f"p_{name}" for name in malignant]].sum(axis=1)


def classes_of(predictions: pd.DataFrame) -> list[str]:
    if scored := [name[2:] for name in predictions if name.startswith("p_")]:
        return scored
    if isinstance(predictions["label"].dtype, pd.CategoricalDtype):
        return list(predictions["label"].cat.categories)
    return sorted({*predictions["label"], *predictions["predicted"]})


def divide(numerator: np.ndarray, denominator: np.ndarray) -> np.ndarray:
    """NaN, never 0, where the ratio is undefined."""
    with np.errstate(invalid="ignore", divide="ignore"):
        return numerator / denominator


class Scorer:
    """The metrics of one table. A column's name in `metrics` asks for that column's mean."""

    def __init__(
        self,
        table: pd.DataFrame,
        patient: np.ndarray,
        patients: int,
        metrics: Sequence[str],
        malignant: Sequence[str] = (),
    ) -> None:
        self.table, self.patient, self.patients = table, patient, patients
        self.malignant = malignant
        self.everyone = np.ones(len(table), dtype=bool)
        self.measures: dict[Key, Measure] = {}
        self.wanted = [
            self._add(metric, name)
            for metric in metrics
            for name in (self.classes if metric in PER_CLASS else [ALL])
        ]

    def score(self, weights: np.ndarray) -> np.ndarray:
        """Measures x resamples, in the order of `self.measures`."""
        scores: dict[Key, np.ndarray] = {}
        computed: dict[object, np.ndarray] = {}
        if ratios := {k: m.selectors for k, m in self.measures.items() if m.selectors is not None}:
            selectors = np.concatenate(list(ratios.values()), dtype=weights.dtype)
            sums = selectors @ (self._confusion[2] @ weights)
            scores = dict(zip(ratios, divide(sums[::2], sums[1::2]), strict=True))
        for key, measure in self.measures.items():
            if measure.value:
                if measure.value not in computed:
                    computed[measure.value] = measure.value(weights)
                scores[key] = computed[measure.value]
            elif measure.parts:
                parts = np.stack([scores[part] for part in measure.parts])
                defined = (~np.isnan(parts)).sum(axis=0, dtype=parts.dtype)
                scores[key] = divide(np.nansum(parts, axis=0), defined)
        return np.stack([scores[key] for key in self.measures])

    @cached_property
    def classes(self) -> list[str]:
        return classes_of(self.table)

    @cached_property
    def label(self) -> np.ndarray:
        return self._codes("label")

    @cached_property
    def predicted(self) -> np.ndarray:
        return self._codes("predicted")

    def _codes(self, column: str) -> np.ndarray:
        codes = pd.Index(self.classes).get_indexer(self.table[column])
        if (codes < 0).any():
            raise AuditError(f"'{column}' holds a value that is not among {self.classes}.")
        return codes

    @cached_property
    def probabilities(self) -> np.ndarray:
        """All NaN for a table of hard labels."""
        return self.table.reindex(columns=[f"p_{name}" for name in self.classes]).to_numpy(float)

    @cached_property
    def _cancer(self) -> tuple[np.ndarray, np.ndarray]:
        """Whether each row is a cancer, and its risk of being one."""
        malignant = np.isin(self.classes, self.malignant)
        return malignant[self.label], self.probabilities[:, malignant].sum(axis=1)

    @cached_property
    def _two_way_auroc(self) -> Measure | None:
        """Two classes whose scores mirror each other have one AUROC between them."""
        p = self.probabilities
        if len(self.classes) != 2 or not np.allclose(p.sum(axis=1), 1, rtol=0, atol=1e-9):
            return None
        side = int(self.classes[1] in self.malignant)
        return self._auroc(self.label == side, p[:, side])

    @cached_property
    def _confusion(self) -> tuple[np.ndarray, np.ndarray, sparse.csr_array]:
        """The label and the call of each confusion cell that occurs, and each patient's share."""
        cells, cell = np.unique(
            self.label * len(self.classes) + self.predicted, return_inverse=True
        )
        return *np.divmod(cells, len(self.classes)), self._sums(cell, self.patient, len(cells))

    def _sums(
        self, slot: np.ndarray, patient: np.ndarray, slots: int, values: np.ndarray | float = 1
    ) -> sparse.csr_array:
        data = np.broadcast_to(values, slot.shape).astype(np.float32)
        return sparse.csr_array((data, (slot, patient)), shape=(slots, self.patients))

    def _add(self, metric: str, name: str) -> Key:
        if (metric, name) not in self.measures:
            self.measures[metric, name] = self._measure(metric, name)
        return metric, name

    def _measure(self, metric: str, name: str) -> Measure:
        if rate := matched_at(metric):
            actual, risk = self._cancer
            if metric.startswith("cancer_sensitivity"):
                return self._matched(actual, risk, rate)
            return self._matched(~actual, -risk, rate)
        if metric not in [*METRICS, "f1"]:
            if metric not in self.table:
                raise AuditError(f"There is no metric '{metric}'. {suggestion(metric, METRICS)}")
            return self._column(self.table[metric])
        if metric in MEANS:  # over the classes that these rows have
            parts = tuple(self._add(MEANS[metric], self.classes[k]) for k in np.unique(self.label))
            return Measure(self.everyone, parts=parts)
        if metric == "accuracy":
            return self._proportion(lambda label, call: (label >= 0, label == call))
        if metric in OF_PROBABILITIES:
            return self._of_probabilities(metric)
        target = np.isin(self.classes, self.malignant if metric in CANCER else [name])
        metric = CANCER.get(metric, metric)
        if metric == "auroc" and self._two_way_auroc and target.sum() == 1:
            return self._two_way_auroc
        if metric == "auroc":
            return self._auroc(target[self.label], self.probabilities[:, target].sum(axis=1))
        if metric == "f1":
            actual, called = (target[codes].astype(int) for codes in self._confusion[:2])
            selectors = np.stack([2 * actual * called, actual + called])
            either = target[self.label] | target[self.predicted]
            return Measure(either, selectors=selectors, strata=(either,) * 2, widened=_f1_with)
        if metric == "class_share":
            return self._proportion(lambda label, _: (label >= 0, target[label]))
        return self._proportion(lambda label, call: TWO_BY_TWO[metric](target[label], target[call]))

    def _proportion(
        self, rule: Callable[[np.ndarray, np.ndarray], tuple[np.ndarray, np.ndarray]]
    ) -> Measure:
        counted, hit = rule(*self._confusion[:2])
        rows, _ = rule(self.label, self.predicted)
        selectors = np.stack([counted & hit, counted])
        return Measure(rows, selectors=selectors, strata=(rows,))

    def _column(self, column: pd.Series) -> Measure:
        values, distinct = column.astype(float).to_numpy(), set(column.dropna().unique()[:4])
        if pd.api.types.is_bool_dtype(column):
            return self._mean(values, SHARE, SHARE, np.inf)
        if distinct <= {-1, 0, 1}:  # changes of call, perhaps, of which one kind is yet to be seen
            return self._mean(values, SHARE if distinct == {0, 1} else (-1, 1), (-1, 1), np.inf)
        return self._mean(values, unrelated=np.inf if len(distinct) <= 3 else UNRELATED_VALUES)

    def _of_probabilities(self, metric: str) -> Measure:
        p = self.probabilities
        if not (abs(p - 0.5) <= 0.5 + 1e-6).all():
            return self._undefined()  # hard labels, or scores that are not probabilities
        if metric == "brier":
            errors = ((p - (self.label[:, None] == np.arange(p.shape[1]))) ** 2).sum(axis=1)
            return self._mean(errors, (0, 2), (0, 2))
        if metric == "ece":
            right = p.argmax(axis=1) == self.label
            values, doubt = calibration.error(p.max(axis=1), right, self.patient)

            def widened(draws: np.ndarray, unseen: Unseen) -> np.ndarray:
                return unseen.added_to(draws, (-1, 1)) + doubt * (2 * unseen.high - 1)

            return replace(self._mean(values, SHARE, unrelated=np.inf), widened=widened)
        cancer, risk = self._cancer
        if cancer.all() or not cancer.any():
            return self._undefined()
        if (fitted := RECALIBRATION[metric](risk, cancer)) is None:
            return self._undefined()
        # One sure mistake sways a fit, and so does its absence: the doubt runs both ways.
        centre, reach = fitted.mean(), np.abs(fitted - fitted.mean()).max()
        return self._mean(fitted, outcomes=(centre - reach, centre + reach))

    def _mean(
        self,
        values: np.ndarray,
        span: Span = UNBOUNDED,
        outcomes: Span | None = None,
        unrelated: float = UNRELATED_VALUES,
    ) -> Measure:
        """Unless its `outcomes` are known, the unseen patient lies a little beyond those seen."""
        rows = ~np.isnan(values)
        seen, patient = values[rows], self.patient[rows]
        mean = seen.mean() if len(seen) else np.nan
        slot, data = np.repeat([0, 1], len(seen)), np.r_[seen, np.ones(len(seen))]
        sums = self._sums(slot, np.tile(patient, 2), 2, data)
        reach = outcomes or (np.nan, np.nan)
        if not outcomes and (count := np.count_nonzero(np.bincount(patient))) >= FEWEST_FOR_A_MEAN:
            reach = tuple(
                mean + (np.array([seen.min(), seen.max()]) - mean) * (1 + BEYOND_SEEN / count)
            )
        return Measure(
            rows,
            lambda weights: divide(*(sums @ weights)),
            strata=(rows,),
            widened=lambda draws, unseen: unseen.added_to(draws, reach),
            unrelated=unrelated,
            span=span,
        )

    def _undefined(self) -> Measure:
        return Measure(self.everyone, lambda weights: np.full(weights.shape[1], np.nan))

    def _auroc(self, positive: np.ndarray, score: np.ndarray) -> Measure:
        if np.isnan(score).any() or positive.all() or not positive.any():
            return self._undefined()
        # Half of a negative is beaten by the positives at or above it and half by those above,
        # which counts a tie as a half. Positives that beat the same negatives share a step.
        ranked = np.sort(score[positive])
        beaten_from = [
            np.searchsorted(ranked, score[~positive], side) for side in ("left", "right")
        ]
        starts, step = np.unique(np.concatenate([[0], *beaten_from]), return_inverse=True)
        negatives = self._sums(step[1:], np.tile(self.patient[~positive], 2), len(starts), 0.5)
        own_step = np.searchsorted(starts, np.searchsorted(ranked, score[positive]), "right") - 1
        positives = self._sums(own_step, self.patient[positive], len(starts))

        def value(weights: np.ndarray) -> np.ndarray:
            beaten, winners = negatives @ weights, positives @ weights
            np.cumsum(beaten, axis=0, out=beaten)
            return divide(np.einsum("sr,sr->r", winners, beaten), winners.sum(axis=0) * beaten[-1])

        return Measure(
            self.everyone, value, strata=(positive, ~positive), unrelated=UNRELATED_RANKS
        )

    def _matched(self, positive: np.ndarray, score: np.ndarray, specificity: float) -> Measure:
        """Sensitivity on the ROC curve, whose corners are joined by straight lines."""
        if np.isnan(score).any() or positive.all() or not positive.any():
            return self._undefined()
        level = np.unique(score, return_inverse=True)[1]
        mix = np.sign(np.bincount(level, positive)) - np.sign(np.bincount(level, ~positive))
        # Neighbouring scores of one side alone lie on one line, so they share a step.
        step = np.cumsum(np.r_[True, (mix[1:] != mix[:-1]) | (mix[1:] == 0)])[level]
        sides = [
            self._sums(step[side], self.patient[side], step.max() + 1)
            for side in (~positive, positive)
        ]

        def value(weights: np.ndarray) -> np.ndarray:
            cleared, missed = (np.cumsum(side @ weights, axis=0) for side in sides)
            target, each = specificity * cleared[-1].astype(float), np.arange(weights.shape[1])
            end = np.maximum((cleared < target * (1 - 1e-9)).sum(axis=0), 1)
            before, after = (end - 1, each), (end, each)
            along = divide(target - cleared[before], cleared[after] - cleared[before]).clip(0, 1)
            lost = missed[before] + along * (missed[after] - missed[before])
            return 1 - divide(lost, missed[-1])

        def widened(draws: np.ndarray, own: Unseen, other: Unseen) -> np.ndarray:
            return other.moves_threshold(own.added_to(draws), specificity)

        return Measure(positive, value, strata=(positive, ~positive), widened=widened)


def point_scores(
    table: pd.DataFrame, metrics: Sequence[str], malignant: Sequence[str] = ()
) -> dict[str, float]:
    """Whole-table metrics without intervals, for the spread over repeated runs.

    point_scores(predictions["fusion"], ["macro_f1"])  # {'macro_f1': 0.56}
    """
    patient, ids = pd.factorize(table.get("patient_id", table.index))
    scorer = Scorer(table, patient, len(ids), metrics, malignant)
    values = dict(zip(scorer.measures, scorer.score(np.ones((len(ids), 1)))[:, 0], strict=True))
    return {metric: float(values[metric, ALL]) for metric in metrics}
