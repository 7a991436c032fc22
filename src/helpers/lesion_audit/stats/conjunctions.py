"""Of all conjunctions of a few conditions, the one whose errors chance explains least well."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from scipy import sparse
from scipy.special import log_ndtr, xlogy

from lesion_audit.base.privacy import FEWEST_PATIENTS

SHORTLIST = 10  # of each length
ROUNDING = 1e-5  # the screen sums in single precision
Sums = tuple[np.ndarray, np.ndarray, np.ndarray]  # conditions x conjunctions, errors, sizes


@dataclass(frozen=True)
class Conjunction:
    members: tuple[int, ...]  # places among the conditions
    z: float  # of its errors against those of the other rows
    tests: int  # Bonferroni's multiplier, with each length given an equal share of the risk

    @property
    def log_p(self) -> float:
        return float(log_ndtr(-self.z) + np.log(self.tests))


def strongest(
    holds: np.ndarray, wrong: np.ndarray, patient: np.ndarray, depth: int
) -> Conjunction | None:
    """`holds` is conditions x rows. None, if no conjunction has enough patients and more errors.

    Every conjunction is screened with a patient's rows sharing one vote, which takes only matrix
    products. The best are then tested with a whole vote for each patient who has a row there.
    """
    weight = 1 / np.bincount(patient)[patient]
    everyone = float(weight @ wrong), float(weight.sum())
    families = [sums for sums in _screen(holds, wrong, weight, depth) if len(sums[1])]
    shortlist = []
    for members, errors, sizes in families:
        z = _z(errors, sizes, everyone[0] - errors, everyone[1] - sizes)
        best = np.argsort(-z, kind="stable")[:SHORTLIST]
        shortlist += [(members[:, place], len(z) * len(families)) for place in best]
    if not shortlist:
        return None
    inside = np.stack([holds[members].all(axis=0) for members, _ in shortlist], axis=1)
    tested = [
        Conjunction(tuple(members.tolist()), float(z), tests)
        for (members, tests), z in zip(shortlist, _by_patient(inside, wrong, patient), strict=True)
        if z > 0
    ]
    return min(tested, key=lambda each: each.log_p, default=None)


def _screen(holds: np.ndarray, wrong: np.ndarray, weight: np.ndarray, depth: int) -> list[Sums]:
    """For each length, the conjunctions with enough patients that no shorter one equals."""
    order = np.argsort(~wrong, kind="stable")
    table, root = np.ascontiguousarray(holds.T)[order], np.sqrt(weight[order], dtype=np.float32)
    mistakes = np.count_nonzero(wrong)

    def pair_sums(rows: np.ndarray, start: int) -> tuple[np.ndarray, np.ndarray]:
        scaled = table[rows, start:] * root[rows, None]
        cut = np.searchsorted(rows, mistakes)
        errors = scaled[:cut].T @ scaled[:cut]
        return errors, errors + scaled[cut:].T @ scaled[cut:]

    def counts(sizes: np.ndarray, of_parts: np.ndarray) -> np.ndarray:
        return (sizes > FEWEST_PATIENTS * (1 - ROUNDING)) & (sizes < of_parts * (1 - ROUNDING))

    errors, sizes = pair_sums(np.arange(len(table)), 0)
    alone = sizes.diagonal()
    singles = np.flatnonzero(counts(alone, weight.sum()))
    usable = np.zeros_like(sizes, bool)
    usable[np.ix_(singles, singles)] = True
    pairs = np.triu(usable & counts(sizes, np.minimum.outer(alone, alone)))

    def triples() -> Iterator[Sums]:
        for first in np.flatnonzero(pairs.sum(axis=1) > 1).tolist():
            start = int(pairs[first].argmax())
            wrongs, within = pair_sums(np.flatnonzero(table[:, first]), start)
            with_first, goes = sizes[first, start:], pairs[first, start:]
            parts = np.minimum(np.minimum.outer(with_first, with_first), sizes[start:, start:])
            kept = pairs[start:, start:] & goes & goes[:, None] & counts(within, parts)
            others = np.array(kept.nonzero()) + start
            yield np.vstack([np.full(others.shape[1], first), others]), wrongs[kept], within[kept]

    found: list[Sums] = [
        (singles[None], errors.diagonal()[singles], alone[singles]),
        (np.array(pairs.nonzero()), errors[pairs], sizes[pairs]),
    ]
    if depth > 2 and (longest := list(triples())):
        members, wrongs, within = (np.hstack(part) for part in zip(*longest, strict=True))
        found.append((members, wrongs, within))
    return found[:depth]


def _by_patient(inside: np.ndarray, wrong: np.ndarray, patient: np.ndarray) -> np.ndarray:
    """The z of each column of `inside`. A patient's vote is the share of their rows that err."""
    marks, row = np.stack([np.ones(len(wrong)), wrong]).astype(np.float32), np.arange(len(wrong))
    rows, errors = (sparse.csr_array((each, (patient, row))) for each in marks)
    within = rows @ inside, errors @ inside
    without = rows.sum(axis=1)[:, None] - within[0], errors.sum(axis=1)[:, None] - within[1]
    votes = []
    for count, mistakes in (within, without):
        votes += [(mistakes / count.clip(1)).sum(axis=0, dtype=float), (count > 0).sum(axis=0)]
    return _z(*votes)


def _z(errors: np.ndarray, size: np.ndarray, others: np.ndarray, rest: np.ndarray) -> np.ndarray:
    """The signed root of the G statistic, corrected for continuity: near Fisher's exact test.

    Pearson's z would overstate a few errors where hardly any are expected.
    """
    table = np.array([errors - 0.5, size - errors + 0.5, others + 0.5, rest - others - 0.5], float)
    a, b, c, d = table = table.clip(0)
    margins, total = np.array([a + b, c + d, a + c, b + d]), table.sum(axis=0)
    half = (xlogy(table, table) - xlogy(margins, margins)).sum(axis=0) + xlogy(total, total)
    return np.sign(a * d - b * c) * np.sqrt(2 * half.clip(0))
