"""The patient bootstrap: one set of resamples, shared by every model and metric."""

import os
import zlib
from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import xlogy

from lesion_audit.base.cache import digest
from lesion_audit.base.errors import AuditError
from lesion_audit.base.privacy import FEWEST_PATIENTS, Privacy, as_set
from lesion_audit.stats.cells import By, Cell, cells, key_names
from lesion_audit.stats.estimate import Estimate, weighted_sum
from lesion_audit.stats.estimate_table import Estimates
from lesion_audit.stats.metrics import ALL, PER_CLASS, Key, Measure, Scorer, detail
from lesion_audit.stats.small_samples import Chance, effective_patients, expansion

WEIGHTS_AT_ONCE = 2**23
WEIGHTS_KEPT = 2**28
MOST_THREADS = 4
# Exponential weights (Rubin's Bayesian bootstrap), so that no resample loses a rare class. A random
# byte picks one of 256 equally likely values, each the mean of its slice of the distribution.
_ABOVE = np.linspace(1, 0, 257)
WEIGHTS = (256 * np.diff(xlogy(_ABOVE, _ABOVE) - _ABOVE)).astype(np.float32)
RUNS = ("seed", "(draw)")  # keys that tell apart runs of one model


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
        self.privacy, self.unit, self.ids_are_real = privacy or Privacy(), unit, not origin
        self.resampling = digest(
            self.patients.tolist(), self.images.tolist(), resamples, seed, origin
        )
        self.block = int(np.clip(WEIGHTS_AT_ONCE // len(self.patients), 16, 500))
        self._kept: dict[int, np.ndarray] = {}

    def weights(self, start: int) -> np.ndarray:
        """Each patient's weight: patients x the block of resamples from `start`."""
        if (picks := self._kept.get(start)) is None:
            shape = len(self.patients), min(self.block, self.resamples - start)
            picks = np.random.default_rng([self.seed, start]).integers(0, 256, shape, np.uint8)
            if len(self.patients) * self.resamples <= WEIGHTS_KEPT:
                self._kept[start] = picks
        return WEIGHTS[picks]

    @cached_property
    def _chance(self) -> Chance:
        return Chance(self.resamples, self.seed)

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
        models: dict[tuple[Any, ...], int] = {}

        def model_of(keys: Mapping[str, Any]) -> tuple[Any, ...]:
            return tuple(keys[name] for name in names if name not in RUNS)

        for label, table in labelled:
            if model_of(label) not in models:
                models[model_of(label)] = _fingerprint(table, metrics)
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
                model = models[model_of(part.keys)]
                items += self._shown(part, scorers[place], draws.pop(place), model)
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

    def _shown(
        self, cell: Cell, scorer: Scorer, draws: np.ndarray, model: int
    ) -> Iterator[Estimate]:
        values = scorer.score(np.ones((len(self.patients), 1)))[:, 0]
        image, found = cell.rows["(image)"].to_numpy(), dict[Key, Estimate]()
        for (key, measure), value, row in zip(scorer.measures.items(), values, draws, strict=True):
            if parts := [found[part] for part in measure.parts if found[part].defined]:
                row[:] = weighted_sum(parts, [1 / len(parts)] * len(parts)).draws
            elif not np.isnan(value):
                row[:] = self._widened(row, float(value), measure, scorer.patient, image, model)
            found[key] = Estimate(
                float(np.clip(value, *measure.span)),
                row,
                as_set(image[measure.rows], len(self.images)),
                as_set(scorer.patient[measure.rows], len(self.patients)),
                self.resampling,
                measure.span,
                keys={"class": key[1]} | cell.keys | {"metric": key[0]},
            )
        for key in scorer.wanted:
            allowed = cell.partition and cell.partition.allows(detail(key[0]))
            # A column may be filled in for only a few, or only a few may be called cancer.
            if allowed and (detail(key[0]) == "patient" or found[key].n_patients < FEWEST_PATIENTS):
                allowed = self.privacy.allows(cell.rows["patient_id"][scorer.measures[key].rows])
            yield found[key] if allowed else self._nothing(cell, key, withheld=True)

    def _widened(
        self,
        draws: np.ndarray,
        value: float,
        measure: Measure,
        patient: np.ndarray,
        image: np.ndarray,
        model: int,
    ) -> np.ndarray:
        counts = [effective_patients(patient[rows]) for rows in measure.strata]
        if np.isfinite(measure.unrelated):  # not a count, so its spread is estimated as well
            draws = value + (draws - value) * expansion(min(counts))
        unseen = []
        for place, (rows, count) in enumerate(zip(measure.strata, counts, strict=True)):
            joined = zlib.crc32(np.packbits(np.bincount(image[rows]) > 0), place)
            unseen.append(self._chance.unseen(joined, model, count, measure.unrelated))
        return measure.widened(draws, *unseen).clip(*measure.span)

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


def _fingerprint(table: pd.DataFrame, metrics: Sequence[str]) -> int:
    """Equal for equal predictions in any order, so that these differ by exactly nothing."""
    numbers = [name for name in table if name in metrics or name.startswith("p_")]
    said = table[numbers].astype(np.float32).assign(**table.filter(["(image)", "predicted"]))
    return zlib.crc32(np.unique(pd.util.hash_pandas_object(said, index=False)))
