"""Whether one more published rate would let a reader isolate a few patients by subtraction."""

from collections.abc import Callable
from dataclasses import dataclass
from itertools import combinations

import numpy as np
import pandas as pd

from lesion_audit.base.privacy import FEWEST_PATIENTS

SLICE_WITHHELD = (
    "A slice on which a model does worse is withheld: beside the other published groups, it would "
    "give away one to four patients. The study's owner has it in full."
)


@dataclass
class Published:
    """The sets of rows whose rates a reader has, each taken among cancers and among the rest."""

    rows: pd.DataFrame  # patient_id, cancer
    sets: list[pd.Series]  # of yes and no
    tell: Callable[[str], None] | None  # with nobody to tell, everything may be shown

    def admit(self, new: pd.Index, scored: pd.Index, essential: bool) -> bool:
        """Add rows of one side, out of those that a model `scored`, unless that is unsafe."""
        if self.tell is None:
            return True
        inside = pd.Series(self.rows.index.isin(new), self.rows.index)
        side = self.rows.index.isin(scored) & (self.rows["cancer"] == self.rows["cancer"][new[0]])
        design = np.column_stack([side, *self.sets, inside])[side]
        if isolates_few(design, pd.factorize(self.rows["patient_id"][side])[0]):
            if essential:
                self.tell(SLICE_WITHHELD)
            return False
        self.sets.append(inside)
        return True


def isolates_few(design: np.ndarray, patient: np.ndarray) -> bool:
    """Whether the last of these rows x sets may be a sum of the others but for 1 to 4 patients.

    Deal the patients into hands. Any four are in at most four hands, so all is well if the set is
    still no such sum with any four hands left out. This errs only towards yes.
    """
    products = _products(design)
    factors = np.linalg.lstsq(products[:-1, :-1], products[:-1, -1], rcond=1e-12)[0]
    unexplained = np.bincount(patient, (design @ np.r_[factors, -1]) ** 2)
    if unexplained.sum() < 1e-9:  # the reader has it already
        return False
    turn = np.argsort(np.argsort(-unexplained, kind="stable"))[patient]

    def safe_with(count: int) -> bool:
        hands = [_products(design[turn % count == hand]) for hand in range(count)]
        kept = combinations(hands, count - (FEWEST_PATIENTS - 1))
        return not any(_last_is_a_sum(np.sum(some, axis=0)) for some in kept)

    # More hands leave out fewer patients, but take longer.
    return not (safe_with(FEWEST_PATIENTS) or safe_with(2 * FEWEST_PATIENTS))


def _products(design: np.ndarray) -> np.ndarray:
    ones = design.astype(np.float32)  # in which counts are exact
    return (ones.T @ ones).astype(float)


def _last_is_a_sum(products: np.ndarray) -> bool:
    others, shared = products[:-1, :-1], products[:-1, -1]
    factors = np.linalg.solve(others + 1e-7 * np.eye(len(others)), shared)
    return bool(products[-1, -1] - shared @ factors < 1e-2)
