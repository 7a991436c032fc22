"""The patient bootstrap: one set of resamples, shared by every model and metric."""

import os
from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from lesion_audit.base.errors import AuditError
from lesion_audit.base.privacy import FEWEST_PATIENTS
from lesion_audit.stats import small_samples
from lesion_audit.stats.estimates import Estimate, Estimates, weighted_sum
from lesion_audit.stats.metrics import PER_CLASS, Key, Measure, Scorer

WEIGHTS_AT_ONCE = 2**23
WEIGHTS_KEPT = 2**28
MOST_THREADS = 4
# Below these, in patients, percentile intervals cover too seldom.
FEW_OUTCOMES = 15
FEW_FOR_AUROC = 30


class Bootstrap:
    """Resamples of patients, which depend only on the set of ids and the seed."""

    def __init__(
        self,
        patient_ids: pd.Series,
        malignant: Sequence[str] = (),
        resamples: int = 10_000,
        seed: int = 0,
    ) -> None:
        self.patients = pd.Index(patient_ids.unique()).sort_values()
        self.malignant, self.resamples, self.seed = malignant, resamples, seed
        self.block = int(np.clip(WEIGHTS_AT_ONCE // len(self.patients), 16, 500))
        self._kept: dict[int, np.ndarray] = {}

    def weights(self, start: int) -> np.ndarray:
        """How often each patient is drawn: patients x the block of resamples from `start`."""
        if (counts := self._kept.get(start)) is None:
            rng, count = np.random.default_rng([self.seed, start]), len(self.patients)
            counts = np.empty((min(self.block, self.resamples - start), count), dtype=np.uint8)
            for some in np.array_split(
                counts, counts.size // 2**16 + 1
            ):  # these fit the CPU's cache
                drawn = rng.integers(count, size=some.shape) + count * np.arange(len(some))[:, None]
                some[:] = np.bincount(drawn.ravel(), minlength=some.size).reshape(some.shape)
            counts = np.ascontiguousarray(counts.T)
            if count * self.resamples <= WEIGHTS_KEPT:
                self._kept[start] = counts
        return counts.astype(np.float32)

    def evaluate(
        self,
        tables: Mapping[Any, pd.DataFrame],
        metrics: Sequence[str],
        keys: str | Sequence[str] = "model",
    ) -> Estimates:
        """Score predictions tables, whose labels in the mapping become the columns `keys`.

        A table may hold an image several times, once a seed or mask: those rows are pooled, and
        are resampled together with their patient.
        """
        names = [keys] if isinstance(keys, str) else list(keys)
        scorers = {
            label: Scorer(table, self._codes(table), len(self.patients), metrics, self.malignant)
            for label, table in tables.items()
            if len(table)
        }
        draws = {
            label: np.empty((len(scorer.measures), self.resamples), dtype=np.float32)
            for label, scorer in scorers.items()
        }

        def score_block(start: int) -> None:
            weights = self.weights(start)
            for label, scorer in scorers.items():
                draws[label][:, start : start + self.block] = scorer.score(weights)

        with ThreadPoolExecutor(min(os.cpu_count() or 1, MOST_THREADS)) as pool:
            list(pool.map(score_block, range(0, self.resamples, self.block)))

        by_class = any(metric in PER_CLASS for metric in metrics)
        rows = []
        for label, scorer in scorers.items():
            key = dict(zip(names, [label] if isinstance(keys, str) else label, strict=True))
            found = self._estimates(scorer, draws[label])
            for metric, name in scorer.wanted:
                place = {"class": name} if by_class else {}
                rows.append((key | place | {"metric": metric}, found[metric, name]))
        return Estimates.of(rows)

    def _codes(self, table: pd.DataFrame) -> np.ndarray:
        codes = self.patients.get_indexer(table["patient_id"])
        if (codes < 0).any():
            raise AuditError("The table holds a patient whom this bootstrap was not given.")
        return codes

    def _estimates(self, scorer: Scorer, draws: np.ndarray) -> dict[Key, Estimate]:
        values = scorer.score(np.ones((len(self.patients), 1)))[:, 0]
        if (patients := _distinct(scorer.patient)) < FEWEST_PATIENTS:
            # Even the counts by class would be diagnoses.
            nothing = Estimate(
                np.nan, draws[0] * np.nan, scorer.table["image_id"].nunique(), patients
            )
            return dict.fromkeys(scorer.measures, nothing)
        first_showing = ~scorer.table["image_id"].duplicated().to_numpy()
        repeats = None if first_showing.all() else pd.factorize(scorer.table["image_id"])[0]
        found: dict[Key, Estimate] = {}
        for (key, measure), value, row in zip(scorer.measures.items(), values, draws, strict=True):
            images = measure.rows.sum() if repeats is None else _distinct(repeats[measure.rows])
            counts = int(images), _distinct(scorer.patient[measure.rows])
            withheld = _fewest(measure, scorer.patient, found) < FEWEST_PATIENTS
            found[key] = Estimate(float(value), row, *counts, measure.kind, withheld=withheld)
            if not np.isnan(value):
                few = _few(measure, float(value), scorer.patient, found)
                found[key] = replace(found[key], few=few)
        return found


def _distinct(codes: np.ndarray) -> int:
    return int(np.count_nonzero(np.bincount(codes)))


def _fewest(measure: Measure, patient: np.ndarray, found: dict[Key, Estimate]) -> int:
    """How few patients this estimate could be said to describe."""
    if len(measure.parts) == 2 and any(found[key].withheld for key in measure.parts):
        return 0
    sides = [] if measure.positive is None else [measure.positive, ~measure.positive]
    return min(_distinct(patient[rows]) for rows in [measure.rows, *sides])


def _few(
    measure: Measure, value: float, patient: np.ndarray, found: dict[Key, Estimate]
) -> small_samples.Limits | None:
    """The small-sample limits, if this estimate needs them."""
    margin = min(value, 1 - value)
    if measure.kind == "proportion":
        if _distinct(patient[measure.rows]) * margin < FEW_OUTCOMES:
            return partial(
                small_samples.wilson, value, small_samples.effective_patients(patient[measure.rows])
            )
    elif measure.positive is not None:
        sides = patient[measure.positive], patient[~measure.positive]
        fewer = min(map(_distinct, sides))
        if fewer < FEW_FOR_AUROC or fewer * margin < 1:
            return partial(
                small_samples.auroc_score, value, *map(small_samples.effective_patients, sides)
            )
    elif measure.parts:
        parts = [found[key] for key in measure.parts]
        return weighted_sum(parts, [1 / len(parts)] * len(parts)).few
    return None
