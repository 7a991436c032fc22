"""Whether one more published rate would let a reader isolate a few patients by subtraction."""

from collections.abc import Callable
from dataclasses import dataclass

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
    """Whether, with the last of these rows x sets, a sum of sets may span one to four patients.

    It errs only towards yes. Rows that are in the same sets cannot be told apart, so such a sum
    is zero wherever five patients are alike. One that is left is its own projection on all that
    are, so in its largest row the projection's weights on those few patients add up to 1 or more.
    """
    pattern, _ = pd.factorize(pd.Series(map(bytes, np.packbits(design, axis=1))))
    distinct = pd.DataFrame({"pattern": pattern, "patient": patient}).drop_duplicates()
    common = distinct.groupby("pattern")["patient"].transform("size") >= FEWEST_PATIENTS
    rare = distinct[~common]
    alike = design[distinct[common].drop_duplicates("pattern").index].astype(float)
    apart = design[rare.index].astype(float)
    before, after = _sums_left(alike[:, :-1], apart[:, :-1]), _sums_left(alike, apart)
    if after.shape[1] == before.shape[1]:
        return False
    owner, _ = pd.factorize(rare["patient"])
    weights = (np.bincount(owner, np.abs(after @ row)) for row in np.unique(after, axis=0))
    return any(np.sort(each)[1 - FEWEST_PATIENTS :].sum() > 1 - 1e-9 for each in weights)


def _sums_left(alike: np.ndarray, apart: np.ndarray) -> np.ndarray:
    """An orthonormal basis, on the rows `apart`, of the sums that are zero on the rows `alike`."""
    sizes, sums = np.linalg.eigh(alike.T @ alike)
    basis, sizes, _ = np.linalg.svd(apart @ sums[:, sizes < 1e-7], full_matrices=False)
    return basis[:, sizes > 1e-6]
