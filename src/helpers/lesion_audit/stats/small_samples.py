"""Confidence limits for estimates on few patients, where resampling is too hopeful."""

from collections.abc import Callable, Sequence

import numpy as np
from scipy.optimize import brentq
from scipy.special import ndtr, ndtri

Z95 = float(ndtri(0.975))
Limits = Callable[[float], tuple[float, float]]  # of a normal quantile, such as Z95


def effective_patients(patient: np.ndarray) -> float:
    """Kish's count, taking a patient's images as fully alike: at most the number of patients."""
    images = np.bincount(patient).astype(float)
    return float(images.sum() ** 2 / (images**2).sum())


def wilson(share: float, count: float, z: float = Z95) -> tuple[float, float]:
    centre = share + z**2 / (2 * count)
    half = z * np.sqrt(share * (1 - share) / count + z**2 / (4 * count**2))
    low, high = (np.array([centre - half, centre + half]) / (1 + z**2 / count)).clip(0, 1)
    return min(float(low), share), max(float(high), share)


def auroc_score(area: float, positives: float, negatives: float, z: float) -> tuple[float, float]:
    """Newcombe's (2006) score interval, which keeps its width at an AUROC of 1."""

    def excess(t: float) -> float:
        spread = 1 + ((positives + negatives) / 2 - 1) * ((1 - t) / (2 - t) + t / (1 + t))
        return (area - t) ** 2 - z**2 * t * (1 - t) * spread / (positives * negatives)

    inside = min(max(area, 1e-9), 1 - 1e-9)
    low = brentq(excess, 0, inside) if area > 0 else 0.0
    high = brentq(excess, inside, 1) if area < 1 else 1.0
    return low, high


def percentile(draws: np.ndarray, z: float) -> tuple[float, float]:
    low, high = np.quantile(draws[~np.isnan(draws)], [ndtr(-z), ndtr(z)])
    return float(low), float(high)


def combined(
    weights: np.ndarray,
    estimates: np.ndarray,
    limits: Sequence[Limits],
    draws: np.ndarray,
    z: float,
) -> tuple[float, float]:
    """Limits of a weighted sum from those of its terms (Zou and Donner's MOVER, 2008)."""
    reach = weights[:, None] * (np.array([each(z) for each in limits]) - estimates[:, None])
    signed = np.sign(weights)[:, None] * draws
    centred = np.nan_to_num(signed - np.nanmean(signed, axis=1, keepdims=True))
    unit = centred / np.maximum(np.linalg.norm(centred, axis=1, keepdims=True), 1e-3)
    correlation = unit @ unit.T
    np.fill_diagonal(correlation, 1)
    down, up = (np.sqrt(max(r @ correlation @ r, 0)) for r in (reach.min(1), reach.max(1)))
    total = float(weights @ estimates)
    return total - float(down), total + float(up)
