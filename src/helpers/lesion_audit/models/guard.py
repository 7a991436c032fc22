"""Fusion that uses what a field says, and takes no evidence from whether it was filled in."""

from typing import Any, Self

import numpy as np
import pandas as pd
from scipy.optimize import minimize
from scipy.special import log_softmax, softmax
from sklearn.base import BaseEstimator, ClassifierMixin, clone

from lesion_audit.data.cohort import UNKNOWN
from lesion_audit.data.schema import MOST_LEVELS
from lesion_audit.models.fields import field_names

RANK_POINTS = np.linspace(0, 1, 21)
RANK_BANDWIDTH = 0.06
GROUPS_AT_ONCE = 1000
FEWEST_FOR_EVIDENCE = 20  # patients at one level


class FieldEvidence:
    """One field's log-likelihood ratio for each class, among the rows where it is known.

    Conditioning on being known removes what being known says. A blank or unknown gives zeros,
    and so does a level that few patients hold, however many rows they have.
    """

    def __init__(
        self, answers: pd.Series, truth: np.ndarray, groups: np.ndarray, smoothing: float
    ) -> None:
        self.smoothing = smoothing
        self.numeric = pd.api.types.is_numeric_dtype(answers)
        seen = answers.dropna()
        self.seen: Any = (
            np.sort(seen) if self.numeric else seen.astype(str).value_counts().index[:MOST_LEVELS]
        )
        self.common = _patients(self._every_level(answers), groups) >= FEWEST_FOR_EVIDENCE
        self.counts = self._levels(answers).T @ truth
        overall = self.counts.sum(axis=1, keepdims=True) + 0.5
        self.overall = overall / overall.sum()

    def _levels(self, answers: pd.Series) -> np.ndarray:
        return self._every_level(answers)[:, self.common]

    def _every_level(self, answers: pd.Series) -> np.ndarray:
        """Rows x levels: one-hot, or for a number a bell curve around its rank."""
        if not self.numeric:
            return self.seen.get_indexer(answers)[:, None] == np.arange(len(self.seen))
        below, through = (np.searchsorted(self.seen, answers, side) for side in ("left", "right"))
        rank = (below + through) / max(2 * len(self.seen), 1)
        bell = softmax(-0.5 * ((rank[:, None] - RANK_POINTS) / RANK_BANDWIDTH) ** 2, axis=1)
        return bell * answers.notna().to_numpy()[:, None]

    def _ratios(self, counts: np.ndarray) -> np.ndarray:
        """A class with few answers is drawn towards everyone's, and so towards no evidence."""
        total = counts.sum(axis=-2, keepdims=True) + self.smoothing
        return np.log((counts + self.smoothing * self.overall) / total / self.overall)

    def ratios(self, answers: pd.Series) -> np.ndarray:
        return self._levels(answers) @ self._ratios(self.counts)

    def held_out(self, answers: pd.Series, truth: np.ndarray, groups: np.ndarray) -> np.ndarray:
        """Each training row's ratios as they would be without its group."""
        levels, label = self._levels(answers).astype(float), truth.argmax(axis=1)
        ratios = np.empty(truth.shape)
        for rows in pd.Series(groups).groupby(groups // GROUPS_AT_ONCE).indices.values():
            group = groups[rows] % GROUPS_AT_ONCE
            own = np.zeros((group.max() + 1, *self.counts.T.shape))
            np.add.at(own, (group, label[rows]), levels[rows])
            without = self._ratios((self.counts - own.mT).clip(0))
            ratios[rows] = np.einsum("rl,rlc->rc", levels[rows], without[group])
        return ratios


def _patients(levels: np.ndarray, groups: np.ndarray) -> np.ndarray:
    """How many hold each level; under a bell curve, Kish's effective number."""
    held = pd.DataFrame(levels, dtype=float).groupby(groups).max().to_numpy()
    return held.sum(axis=0) ** 2 / (held**2).sum(axis=0).clip(1e-300)


class GuardedFusion(ClassifierMixin, BaseEstimator):
    """The image model's log-probabilities, plus each known field's weighted evidence.

    Weights discount fields that repeat each other or the photo. They stay within 0 and 1, so they
    cannot inflate a field's noise into a signal that it was filled in.
    """

    def __init__(self, image_model: BaseEstimator, smoothing: float = 20, pull: float = 10) -> None:
        self.image_model, self.smoothing, self.pull = image_model, smoothing, pull

    def fit(self, X: pd.DataFrame, y: np.ndarray, groups: np.ndarray) -> Self:
        self.classes_, label = np.unique(y, return_inverse=True)
        truth, groups = np.eye(len(self.classes_))[label], pd.factorize(groups)[0]
        answers, image = _split(X)
        self.prior_ = truth.mean(axis=0)
        self.image_model_ = None if image.empty else clone(self.image_model).fit(image, y)
        self.evidence_ = {
            name: FieldEvidence(answers[name], truth, groups, self.smoothing) for name in answers
        }
        if not self.evidence_:
            self.weights_ = np.empty(0)
            return self
        ratios = np.stack(
            [e.held_out(answers[n], truth, groups) for n, e in self.evidence_.items()]
        )
        start = self._image_log_probabilities(image)

        def loss(weights: np.ndarray) -> tuple[float, np.ndarray]:
            log_p = log_softmax(start + np.tensordot(weights, ratios, 1), axis=1)
            drift = weights - 0.5
            slope = np.tensordot(ratios, np.exp(log_p) - truth, 2) + self.pull * drift
            return self.pull / 2 * drift @ drift - (log_p * truth).sum(), slope

        halves = np.full(len(ratios), 0.5)
        self.weights_ = minimize(loss, halves, jac=True, bounds=[(0, 1)] * len(ratios)).x
        return self

    def predict_proba(self, X: pd.DataFrame) -> np.ndarray:
        answers, image = _split(X)
        log_p = self._image_log_probabilities(image)
        for weight, (name, evidence) in zip(self.weights_, self.evidence_.items(), strict=True):
            log_p = log_p + weight * evidence.ratios(answers[name])
        return softmax(log_p, axis=1)

    def _image_log_probabilities(self, image: pd.DataFrame) -> np.ndarray:
        if self.image_model_ is None:
            return np.tile(np.log(self.prior_), (len(image), 1))
        return np.log(self.image_model_.predict_proba(image).clip(1e-12))


def _split(inputs: pd.DataFrame) -> tuple[pd.DataFrame, pd.DataFrame]:
    fields = inputs[field_names(inputs)]
    return fields.mask(fields == UNKNOWN), inputs.drop(columns=fields.columns)
