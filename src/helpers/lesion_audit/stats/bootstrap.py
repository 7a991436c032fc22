"""The patient bootstrap: one set of resamples, shared by every model and metric."""

import os
from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from lesion_audit.base.cache import digest
from lesion_audit.base.errors import AuditError
from lesion_audit.base.privacy import Privacy, as_set
from lesion_audit.stats import small_samples
from lesion_audit.stats.cells import By, Cell, cells, key_names
from lesion_audit.stats.estimate import Estimate, combined_limits
from lesion_audit.stats.estimate_table import Estimates
from lesion_audit.stats.metrics import ALL, PER_CLASS, Key, Measure, Scorer, detail

WEIGHTS_AT_ONCE = 2**23
WEIGHTS_KEPT = 2**28
MOST_THREADS = 4
# Below these, in patients, percentile intervals cover too seldom.
FEW_OUTCOMES = 15
FEW_FOR_AUROC = 30


class Bootstrap:
    """Resamples of the patients in `rows`, which depend only on the set of ids and the seed.

    bootstrap = Bootstrap(cohort.rows, cohort.malignant)
    found = bootstrap.evaluate({"mine": predictions}, ["cancer_sensitivity"], by=cohort.subgroups)
    """

    def __init__(
        self,
        rows: pd.DataFrame,
        malignant: Sequence[str] = (),
        resamples: int = 10_000,
        seed: int = 0,
        privacy: Privacy | None = None,
        unit: str = "patient_id",
        origin: str = "",
    ) -> None:
        """`unit` is the column to resample. `origin` tells apart rows whose ids were made up."""
        self.patients = pd.Index(rows[unit].unique()).sort_values()
        self.images = pd.Index(rows["image_id"].unique()).sort_values()
        self.malignant, self.resamples, self.seed = malignant, resamples, seed
        self.privacy, self.unit = privacy or Privacy(), unit
        self.resampling = digest(
            self.patients.tolist(), self.images.tolist(), resamples, seed, origin
        )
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
        tables: Mapping[Any, pd.DataFrame] | pd.DataFrame,
        metrics: Sequence[str],
        keys: str | Sequence[str] = "model",
        by: By = None,
        rest: bool = False,
        empty: bool = False,
    ) -> Estimates:
        """Score predictions tables, whose labels in the mapping become the `keys`.

        `by` holds each row's group, under the tables' index: a frame of attributes, one named
        attribute, or a mapping of subsets to masks. With `rest`, a group stands for the other
        recorded groups. With `empty`, a group with no rows keeps its place.

        A table may hold an image several times, once a seed or mask: those rows are pooled, and
        are resampled together with their patient. A column `draw` instead tells apart draws of the
        folds: their scores are averaged, and their spread widens the intervals.
        """
        names = [keys] if isinstance(keys, str) else list(keys)
        if isinstance(tables, pd.DataFrame):
            tables, names = {(): tables}, []
        labelled = [
            (
                dict(zip(names, label if isinstance(label, tuple) else [label], strict=True)),
                self._coded(table),
            )
            for label, table in tables.items()
        ]
        redrawn = any("draw" in table and table["draw"].nunique() > 1 for _, table in labelled)
        if redrawn:
            names = [*names, "(draw)"]
            labelled = [
                (keys | {"(draw)": draw}, rows)
                for keys, table in labelled
                for draw, rows in table.groupby(table.get("draw", np.zeros(len(table))))
            ]
        parts = list(cells(labelled, by, rest, self.privacy, self.malignant))
        scorers = {
            place: Scorer(
                rows, rows["(patient)"].to_numpy(), len(self.patients), metrics, self.malignant
            )
            for place, part in enumerate(parts)
            if len(rows := part.rows)
        }
        draws = self._draws(scorers)
        items: list[Estimate] = []
        for place, part in enumerate(parts):
            if place in scorers:
                items += self._shown(part, scorers[place], draws.pop(place))
            elif empty or not part.partition:
                whole = [(metric, ALL) for metric in metrics if metric not in PER_CLASS]
                items += [self._nothing(part, key, withheld=not part.partition) for key in whole]
        known = {"metric": set(metrics), "class": {ALL}}
        known |= {name: {keys[name] for keys, _ in labelled} for name in names}
        known |= {name: {part.keys[name] for part in parts} for name in key_names(by)}
        by_class = ["class"] if any(metric in PER_CLASS for metric in metrics) else []
        found = Estimates(items, [*names, *key_names(by), *by_class, "metric"], known=known)
        return found.over_runs("(draw)") if redrawn else found

    def _coded(self, table: pd.DataFrame) -> pd.DataFrame:
        patient = self.patients.get_indexer(table[self.unit])
        image = self.images.get_indexer(table["image_id"])
        if (patient < 0).any() or (image < 0).any():
            raise AuditError(
                "The table holds a patient or image that this bootstrap was not given."
            )
        return table.assign(**{"(patient)": patient, "(image)": image})

    def _draws(self, scorers: Mapping[int, Scorer]) -> dict[int, np.ndarray]:
        draws = {
            place: np.empty((len(scorer.measures), self.resamples), dtype=np.float32)
            for place, scorer in scorers.items()
        }

        def score_block(start: int) -> None:
            weights = self.weights(start)
            for place, scorer in scorers.items():
                draws[place][:, start : start + self.block] = scorer.score(weights)

        with ThreadPoolExecutor(min(os.cpu_count() or 1, MOST_THREADS)) as pool:
            list(pool.map(score_block, range(0, self.resamples, self.block)))
        return draws

    def _shown(self, cell: Cell, scorer: Scorer, draws: np.ndarray) -> Iterator[Estimate]:
        values = scorer.score(np.ones((len(self.patients), 1)))[:, 0]
        image, found = cell.rows["(image)"].to_numpy(), dict[Key, Estimate]()
        for (key, measure), value, row in zip(scorer.measures.items(), values, draws, strict=True):
            images = as_set(image[measure.rows], len(self.images))
            patients = as_set(scorer.patient[measure.rows], len(self.patients))
            few = None if np.isnan(value) else _few(measure, float(value), scorer.patient, found)
            keys = {"class": key[1]} | cell.keys | {"metric": key[0]}
            found[key] = Estimate(
                float(value), row, images, patients, self.resampling, measure.kind, few, keys=keys
            )
        for key in scorer.wanted:
            allowed = cell.partition and cell.partition.allows(detail(key[0]))
            yield found[key] if allowed else self._nothing(cell, key, withheld=True)

    def _nothing(self, cell: Cell, key: Key, withheld: bool) -> Estimate:
        draws = np.broadcast_to(np.float32(np.nan), self.resamples)
        keys = {"class": key[1]} | cell.keys | {"metric": key[0]}
        return Estimate(np.nan, draws, resampling=self.resampling, withheld=withheld, keys=keys)


def stacked(draws: Sequence[Mapping[Any, pd.DataFrame]]) -> dict[Any, pd.DataFrame]:
    """Each model's predictions under several draws of the folds, as one table to be scored.

    found = bootstrap.evaluate(stacked([predict(folds) for folds in cohort.fold_draws]), metrics)
    """
    return {
        model: pd.concat(tables[model].assign(draw=draw) for draw, tables in enumerate(draws))
        for model in draws[0]
    }


def _distinct(codes: np.ndarray) -> int:
    return int(np.count_nonzero(np.bincount(codes)))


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
    elif measure.kind == "matched":
        sides = patient[measure.rows], patient[~measure.rows]
        if min(map(_distinct, sides)) * margin < FEW_OUTCOMES:
            count = 1 / sum(1 / small_samples.effective_patients(side) for side in sides)
            return partial(small_samples.wilson, value, count)
    elif measure.positive is not None:
        sides = patient[measure.positive], patient[~measure.positive]
        fewer = min(map(_distinct, sides))
        if fewer < FEW_FOR_AUROC or fewer * margin < 1:
            return partial(
                small_samples.auroc_score, value, *map(small_samples.effective_patients, sides)
            )
    elif measure.parts:
        parts = [found[key] for key in measure.parts]
        if any(part.few for part in parts):
            return combined_limits(parts, [1 / len(parts)] * len(parts))
    return None
