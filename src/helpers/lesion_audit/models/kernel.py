"""The image head: RBF kernel ridge, with leave-patient-out scores in closed form."""

from collections.abc import Sequence
from typing import Self

import numpy as np
from scipy.linalg import cholesky, solve_triangular


class KernelHead:
    """Turns image features into one score a class.

    After `fit`, `held_out_` scores each training row as if its group had been left out, so a
    later stage can learn from scores as noisy as those of new patients. The penalty is chosen on
    them too. Past `landmarks` rows the kernel is approximated (Nystroem), and cost grows linearly.
    """

    def __init__(
        self, penalties: Sequence[float] = (0.1, 0.3, 1.0), landmarks: int = 4000, seed: int = 0
    ) -> None:
        self.penalties, self.landmarks, self.seed = penalties, landmarks, seed

    def fit(self, features: np.ndarray, targets: np.ndarray, groups: np.ndarray) -> Self:
        rows, chosen = self._place(features, targets)
        kernel = self._kernel(rows)
        # The jitter lets copies of a photo be landmarks together.
        root = _root(kernel[chosen], 1e-3)
        basis = solve_triangular(root, kernel.T, lower=True, check_finite=False)
        gram = basis @ basis.T

        centred = (targets - self.offset_).astype(np.float32)
        blocks, least = _blocks_by_size(groups), np.inf
        for penalty in self.penalties:
            ridge = _root(gram, penalty)
            whitened = solve_triangular(ridge, basis, lower=True, check_finite=False).T
            projected = whitened.T @ centred
            residuals = _left_out(whitened, centred - whitened @ projected, blocks)
            if (error := float((residuals**2).sum())) < least:
                least, self.penalty_, self.held_out_ = error, penalty, targets - residuals
                weights = solve_triangular(ridge, projected, lower=True, trans="T")
                self.weights_ = solve_triangular(root, weights, lower=True, trans="T")
        return self

    def restore(self, features: np.ndarray, targets: np.ndarray, weights: np.ndarray) -> Self:
        """Ready to score, given the `weights_` of an earlier fit on these rows."""
        self._place(features, targets)
        self.weights_ = weights
        return self

    def scores(self, features: np.ndarray) -> np.ndarray:
        return self._kernel(self._scaled(features)) @ self.weights_ + self.offset_

    def _place(self, features: np.ndarray, targets: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The cheap part of a fit. Returns the scaled rows, and which are landmarks."""
        self._fit_scale(features)
        rows = self._scaled(features)
        order = np.random.default_rng(self.seed).permutation(len(rows))
        chosen = np.sort(order[: self.landmarks])
        self.landmarks_, self.offset_ = rows[chosen], targets.mean(axis=0)
        return rows, chosen

    def _fit_scale(self, features: np.ndarray) -> None:
        """Standardize, to a mean squared distance of 1 between rows."""
        values = np.asarray(features, np.float32)
        self.mean_, spread = values.mean(axis=0), values.std(axis=0)
        # The floor stops a unit that is nearly always off from outshouting the rest.
        spread = np.maximum(spread, 0.1 * np.median(spread) + 1e-6)
        self.scale_ = (1 / (spread * np.sqrt(2 * values.shape[1]))).astype(np.float32)

    def _scaled(self, features: np.ndarray) -> np.ndarray:
        return (np.asarray(features, np.float32) - self.mean_) * self.scale_

    def _kernel(self, rows: np.ndarray) -> np.ndarray:
        exponent = rows @ self.landmarks_.T
        exponent *= 2
        exponent -= np.einsum("ij,ij->i", rows, rows)[:, None]
        exponent -= np.einsum("ij,ij->i", self.landmarks_, self.landmarks_)
        return np.exp(exponent, out=exponent)


def out_of_fold(
    features: np.ndarray, targets: np.ndarray, groups: np.ndarray, trains: Sequence[np.ndarray]
) -> dict[str, np.ndarray]:
    """A head on each mask of training rows: `scores`, folds x rows x classes, and `weights <n>`."""
    found = {"scores": np.empty((len(trains), *targets.shape))}
    for number, (own, train) in enumerate(zip(found["scores"], trains, strict=True)):
        head = KernelHead().fit(features[train], targets[train], groups[train])
        own[train], own[~train] = head.held_out_, head.scores(features[~train])
        found[f"weights {number}"] = head.weights_
    return found


def _root(matrix: np.ndarray, ridge: float) -> np.ndarray:
    shifted = matrix.copy()
    shifted[np.diag_indices_from(shifted)] += ridge
    return cholesky(shifted, lower=True, overwrite_a=True, check_finite=False)


def _blocks_by_size(groups: np.ndarray) -> list[np.ndarray]:
    """Row numbers as groups x size arrays, one for each size of group, to solve in batches."""
    _, code, counts = np.unique(groups, return_inverse=True, return_counts=True)
    order = np.argsort(code, kind="stable")
    return [order[counts[code[order]] == size].reshape(-1, size) for size in np.unique(counts)]


def _left_out(whitened: np.ndarray, residuals: np.ndarray, blocks: list[np.ndarray]) -> np.ndarray:
    """A group's residuals without it are (I - its block of the hat matrix)^-1 times those with."""
    left_out = np.empty_like(residuals)
    for rows in blocks:
        own = whitened[rows]
        left_out[rows] = np.linalg.solve(np.eye(rows.shape[1]) - own @ own.mT, residuals[rows])
    return left_out
