"""The unseen patient, who gives small samples their width.

Resampling cannot show an outcome that the sample lacks: three cancers, all found, resample to 100%
every time. So each resample gains one more patient, whose outcome is the best or the worst by the
toss of a coin. For a proportion this gives the mid-P interval. It fades as patients are added, and
any formula of the resamples inherits it. docs/intervals.md has the measured coverage.
"""

from dataclasses import dataclass

import numpy as np
from scipy.special import ndtr, ndtri

Z95 = float(ndtri(0.975))
Span = tuple[float, float]
SHARE: Span = (0.0, 1.0)
UNBOUNDED: Span = (-np.inf, np.inf)
STARTS = 2**17


def effective_patients(patient: np.ndarray) -> float:
    """Kish's count, taking a patient's images as fully alike: at most the number of patients."""
    images = np.bincount(patient).astype(float)
    return float(images.sum() ** 2 / (images**2).sum())


def expansion(patients: float) -> float:
    """To first order, what Student's t asks beyond the resamples' own spread.

    It stops growing at 30 patients, where the unseen patient takes over.
    """
    return 1 + 3 / max(patients, 30)


@dataclass(frozen=True)
class Unseen:
    """One more patient in each resample."""

    share: np.ndarray  # of the resample's weight
    high: np.ndarray  # whether the outcome is the highest or the lowest

    def added_to(self, mean: np.ndarray | float, outcomes: Span = SHARE) -> np.ndarray:
        lowest, highest = np.array(outcomes, np.float32)
        return mean + self.share * (lowest + self.high * (highest - lowest) - mean)

    def moves_threshold(self, rate: np.ndarray, matched: float) -> np.ndarray:
        """A rate when this patient joins the other side, whose rate is held at `matched`.

        Past the last patient seen, the ROC curve is taken to go on as a binormal one.
        """
        asked = (matched - self.share * self.high) / (1 - self.share * (1 - 1e-6))
        asked = asked.clip(matched / 10, 1 - (1 - matched) / 10)
        return ndtr(ndtri(rate.clip(0, 1)) + ndtri(matched) - ndtri(asked))


class Chance:
    """Unseen patients, who depend only on the seed, the rows that they join and the model."""

    def __init__(self, resamples: int, seed: int) -> None:
        rng, size = np.random.default_rng([seed, 0, 1]), STARTS + resamples
        self.resamples = resamples
        self.normal = rng.standard_normal((2, size), np.float32)
        self.scale = np.sqrt(2 * rng.standard_exponential(size, np.float32))

    def unseen(self, rows: int, model: int, patients: float, unrelated: float) -> Unseen:
        """`rows` and `model` are hashes.

        Two models' outcomes for this patient are independent among up to `unrelated` patients,
        and converge beyond that, where the patients seen tell how far the models differ.
        """
        shared, own = (
            slice(start % STARTS, start % STARTS + self.resamples) for start in (rows, rows + model)
        )
        apart = min(unrelated / patients, 1)
        outcome = (1 - apart**2) ** 0.5 * self.normal[0, shared] + apart * self.normal[1, own]
        weight = np.abs(outcome) * self.scale[shared]  # exponential, as every patient's is
        return Unseen(-np.expm1(-weight / patients), outcome > 0)
