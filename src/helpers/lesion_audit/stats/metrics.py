"""Metrics of a predictions table under many patient weightings at once.

Each metric is a few sums over patients. The rows are reduced once to sparse sums x patients
matrices; one product with patients x resamples weights then scores every resample.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd
from scipy import sparse

from lesion_audit.base.errors import AuditError, suggestion

ALL = "all"
ECE_BINS = 15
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
METRICS = ["accuracy", *MEANS, *PER_CLASS, *CANCER, "brier", "ece"]
# What the subgroup page and `evaluate` report.
BREAKDOWN = ["accuracy", "cancer_sensitivity", "cancer_specificity", "cancer_auroc"]
BREAKDOWN += ["cancer_precision", "cancer_npv", "balanced_accuracy", "macro_auroc", "ece", "brier"]
BREAKDOWN += TWO_BY_TWO
# As `cancer_sensitivity@0.87`: at the threshold where the other rate is that number.
MATCHED = ("cancer_sensitivity", "cancer_specificity")
Key = tuple[str, str]  # metric, class


@dataclass(frozen=True)
class Measure:
    kind: str  # proportion, auroc, mean (of parts), ece or other: decides the interval's method
    rows: np.ndarray  # the rows that count
    value: Callable[[np.ndarray], np.ndarray] | None = None  # of the weights
    selectors: np.ndarray | None = None  # or: numerator and denominator, over confusion cells
    parts: tuple[Key, ...] = ()  # or: the measures to average
    positive: np.ndarray | None = None  # for an AUROC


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
                # A resample may miss a rare class; its mean is then over those it drew.
                parts = np.stack([scores[part] for part in measure.parts])
                drawn = (~np.isnan(parts)).sum(axis=0, dtype=parts.dtype)
                scores[key] = divide(np.nansum(parts, axis=0), drawn)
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
            cancer = np.isin(self.classes, self.malignant)
            actual, risk = cancer[self.label], self.probabilities[:, cancer].sum(axis=1)
            if metric.startswith("cancer_sensitivity"):
                return self._matched(actual, risk, rate)
            return self._matched(~actual, -risk, rate)
        if metric not in [*METRICS, "f1"]:
            if metric not in self.table:
                raise AuditError(f"There is no metric '{metric}'. {suggestion(metric, METRICS)}")
            column = self.table[metric]
            kind = "proportion" if pd.api.types.is_bool_dtype(column) else "other"
            return self._mean(kind, column.astype(float).to_numpy())
        if metric in MEANS:  # over the classes that these rows have
            parts = tuple(self._add(MEANS[metric], self.classes[k]) for k in np.unique(self.label))
            return Measure("mean", self.everyone, parts=parts)
        if metric == "accuracy":
            return self._proportion(lambda label, call: (label >= 0, label == call))
        if metric in ("brier", "ece") and not (abs(self.probabilities - 0.5) <= 0.5 + 1e-6).all():
            return self._undefined()  # hard labels, or scores that are not probabilities
        if metric == "brier":
            truth = self.label[:, None] == np.arange(len(self.classes))
            return self._mean("other", ((self.probabilities - truth) ** 2).sum(axis=1))
        if metric == "ece":
            return self._ece()
        target = np.isin(self.classes, self.malignant if metric in CANCER else [name])
        metric = CANCER.get(metric, metric)
        if metric == "auroc" and self._two_way_auroc and target.sum() == 1:
            return self._two_way_auroc
        if metric == "auroc":
            return self._auroc(target[self.label], self.probabilities[:, target].sum(axis=1))
        if metric == "f1":
            actual, called = (target[codes].astype(int) for codes in self._confusion[:2])
            selectors = np.stack([2 * actual * called, actual + called])
            return Measure("other", self.everyone, selectors=selectors)
        if metric == "class_share":
            return self._proportion(lambda label, _: (label >= 0, target[label]))
        return self._proportion(lambda label, call: TWO_BY_TWO[metric](target[label], target[call]))

    def _proportion(
        self, rule: Callable[[np.ndarray, np.ndarray], tuple[np.ndarray, np.ndarray]]
    ) -> Measure:
        counted, hit = rule(*self._confusion[:2])
        rows, _ = rule(self.label, self.predicted)
        return Measure("proportion", rows, selectors=np.stack([counted & hit, counted]))

    def _mean(self, kind: str, values: np.ndarray) -> Measure:
        rows = ~np.isnan(values)
        slot = np.repeat([0, 1], rows.sum())
        data = np.r_[values[rows], np.ones(rows.sum())]
        sums = self._sums(slot, np.tile(self.patient[rows], 2), 2, data)
        return Measure(kind, rows, lambda weights: divide(*(sums @ weights)))

    def _undefined(self) -> Measure:
        return Measure("other", self.everyone, lambda weights: np.full(weights.shape[1], np.nan))

    def _ece(self) -> Measure:
        confidence = self.probabilities.max(axis=1)
        error = (self.probabilities.argmax(axis=1) == self.label) - confidence
        bin_ = (np.ceil(confidence * ECE_BINS).astype(int) - 1).clip(0, ECE_BINS - 1)
        errors = self._sums(bin_, self.patient, ECE_BINS, error)
        total = self._sums(np.zeros_like(bin_), self.patient, 1)
        return Measure(
            "ece", self.everyone, lambda w: divide(np.abs(errors @ w).sum(axis=0), (total @ w)[0])
        )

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

        return Measure("auroc", self.everyone, value, positive=positive)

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

        return Measure("matched", positive, value, positive=positive)


def point_scores(
    table: pd.DataFrame, metrics: Sequence[str], malignant: Sequence[str] = ()
) -> dict[str, float]:
    """Whole-table metrics without intervals, for the spread over repeated runs.

    point_scores(predictions["fusion"], ["macro_f1"])  # {'macro_f1': 0.56}
    """
    scorer = Scorer(table, np.zeros(len(table), dtype=int), 1, metrics, malignant)
    values = dict(zip(scorer.measures, scorer.score(np.ones((1, 1)))[:, 0], strict=True))
    return {metric: float(values[metric, ALL]) for metric in metrics}
