"""Measures of calibration, each as one value a row: the estimate plus that row's influence on it.

The mean of those values is the estimate, and their weighted mean is a resample of it to first
order. So nothing is fitted again for each resample.
"""

import numpy as np
from scipy.optimize import brentq
from scipy.special import expit, logit

ECE_BINS = 15
BIAS_LEFT = 0.6  # standard errors of a bin, either way, until its gap stands clear of them
SUREST = 1e-6  # a risk of exactly 0 or 1 has no logit
MOST_STEPS = 50


def error(
    confidence: np.ndarray, right: np.ndarray, patient: np.ndarray
) -> tuple[np.ndarray, float]:
    """Expected calibration error, with each bin's sampling variance taken off its squared gap.

    No estimate of an absolute value is unbiased, so the bias that may remain is returned too.
    """
    miss = right - confidence
    bin_ = (np.ceil(confidence * ECE_BINS).astype(int) - 1).clip(0, ECE_BINS - 1)
    pairs, pair = np.unique(patient * ECE_BINS + bin_, return_inverse=True)
    noise = np.bincount(pairs % ECE_BINS, np.bincount(pair, miss) ** 2)
    gap = np.bincount(bin_, miss)
    influence = np.sign(gap)[bin_] * miss
    size = np.sqrt((gap**2 - noise).clip(0)).sum() / len(miss)
    bias = np.minimum(BIAS_LEFT * np.sqrt(noise), noise / (2 * np.abs(gap)).clip(SUREST))
    return size + influence - influence.mean(), float(bias.sum() / len(miss))


def intercept(risk: np.ndarray, cancer: np.ndarray) -> np.ndarray:
    """What must be added to every logit for the mean risk to be the share of cancers."""
    odds = _log_odds(risk)
    shift = brentq(lambda shift: expit(odds + shift).mean() - cancer.mean(), -50, 50)
    fitted = expit(odds + shift)
    return shift + (cancer - fitted) / np.mean(fitted * (1 - fitted))


def slope(risk: np.ndarray, cancer: np.ndarray) -> np.ndarray | None:
    """Of a logistic regression of cancer on the logit. None if a threshold parts the two sides."""
    odds = _log_odds(risk)
    if odds[cancer].min() >= odds[~cancer].max() or odds[cancer].max() <= odds[~cancer].min():
        return None
    design, fit = np.stack([np.ones(len(odds)), odds - odds.mean()]), np.zeros(2)
    for _ in range(MOST_STEPS):  # Newton's method, whose steps are the mean influence
        fitted = expit(fit @ design)
        information = (design * (fitted * (1 - fitted))) @ design.T / len(odds)
        influence = np.linalg.pinv(information) @ (design * (cancer - fitted))
        step = influence.mean(axis=1)
        if np.abs(step).max() < 1e-6:
            return fit[1] + influence[1]
        fit += step
    return None


def _log_odds(risk: np.ndarray) -> np.ndarray:
    return logit(risk.clip(SUREST, 1 - SUREST))
