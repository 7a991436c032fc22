"""Fit the token fusion head on many versions of the records at once."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from itertools import product

import numpy as np
import pandas as pd

from lesion_audit.data.cohort import Cohort
from lesion_audit.data.splits import VALIDATION, tested
from lesion_audit.models.cross_fitting import predictions_table
from lesion_audit.models.fields import level_codes
from lesion_audit.vision.features import FINAL_LAYER
from lesion_audit.vision.networks import Head, TokenFusion
from lesion_audit.vision.tasks import together, train_all
from lesion_audit.vision.training import Job, Pictures, Schedule, Trained, Tuning

Run = tuple[str, int]  # arm, seed


@dataclass(frozen=True)
class _Part:
    """One job: some seeds and arms of one fold."""

    seeds: list[int]
    arms: list[int]
    job: Job
    test_codes: np.ndarray  # its seeds x every arm x test rows x fields


@dataclass(frozen=True)
class TokenFusionFits:
    cohort: Cohort
    folds: pd.Series
    arms: list[str]
    seeds: list[int]
    parts: list[tuple[_Part, Trained]]

    @property
    def head(self) -> Head:
        return self.parts[0][1].head

    def predict(self, trained_on: str | None = None) -> dict[Run, pd.DataFrame]:
        """Each run's test rows, as scored by its own model, or by that of the arm `trained_on`."""
        shape = len(self.seeds), len(self.arms), len(self.cohort), len(self.cohort.classes)
        scores, every_arm = np.zeros(shape, dtype=np.float32), list(range(len(self.arms)))
        for part, fit in self.parts:
            shown = part.arms
            if trained_on is not None:
                if (place := self.arms.index(trained_on)) not in part.arms:
                    continue
                head = fit.head.copies_of(part.arms.index(place), len(self.arms))  # type: ignore[operator]
                fit, shown = replace(fit, head=head), every_arm
            found = fit.probabilities(fit.test_tokens(part.job), part.test_codes[:, shown])
            scores[np.ix_(part.seeds, shown, part.job.test)] = found
        test = (self.folds >= 0).to_numpy()
        rows, folds = self.cohort.rows.index[test], self.folds[test].to_numpy()
        return {
            (arm, seed): predictions_table(self.cohort, rows, folds, scores[s, a, test])
            for (a, arm), (s, seed) in product(enumerate(self.arms), enumerate(self.seeds))
        }


def fit_token_fusion(
    cohort: Cohort,
    backbone: str,
    records: Mapping[Run, pd.DataFrame],
    folds: pd.Series,
    bins: int = 5,
    epochs: int = 12,
    batch: int = 64,
    tuning: Tuning | None = None,
) -> TokenFusionFits:
    """A model for each arm, seed and fold. Numbers are binned on the first arm's training rows.

    records = {("as recorded", seed): cohort.fields for seed in range(3)}
    tables = fit_token_fusion(cohort, "resnet18.a1_in1k", records, cohort.folds).predict()
    """
    arms, seeds = (list(dict.fromkeys(keys)) for keys in zip(*records, strict=True))
    pictures = Pictures.of(cohort.study, cohort.rows["photo"], backbone, FINAL_LAYER)
    labels, width = cohort.rows["label"].cat.codes.to_numpy(), pictures.tokens.shape[2]
    stacked = [pd.concat([records[arm, seed] for arm in arms], ignore_index=True) for seed in seeds]
    validation = np.flatnonzero(folds == VALIDATION) if (folds == VALIDATION).any() else None
    parts = []
    for fold in tested(folds):
        train, test = np.flatnonzero(~folds.isin([fold, VALIDATION])), np.flatnonzero(folds == fold)
        codes = np.stack([level_codes(fields, fields.iloc[train], bins) for fields in stacked])
        codes = codes.reshape(len(seeds), len(arms), len(cohort), -1)
        levels = (codes.max(axis=(0, 1, 2)).astype(int) + 1).tolist()
        for some_seeds, some_arms in together(len(seeds), len(arms), tuned=bool(tuning)):
            starts = [1000 * cohort.study.spec.seed + seeds[place] for place in some_seeds]
            head = TokenFusion(starts, len(some_arms), width, levels, len(cohort.classes))
            own, schedule = codes[np.ix_(some_seeds, some_arms)], Schedule(epochs, batch)
            job = Job(head, pictures, labels, train, test, validation, own, schedule, tuning)
            parts.append(_Part(some_seeds, some_arms, job, codes[some_seeds][:, :, test]))
    trained = train_all([part.job for part in parts], cohort.study)
    return TokenFusionFits(cohort, folds, arms, seeds, list(zip(parts, trained, strict=True)))
