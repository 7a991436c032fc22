"""The slices of a cohort on which a model fails, corrected for the search that found them.

found = slices.search(predictions, conditions.of(cohort), cohort.malignant)
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import betaincinv, log_ndtr, ndtri

from lesion_audit.base.privacy import as_set
from lesion_audit.base.subtraction import Published
from lesion_audit.stats.conjunctions import Conjunction, strongest
from lesion_audit.stats.estimate import WITHHELD, Estimate
from lesion_audit.stats.estimate_table import Estimates
from lesion_audit.stats.small_samples import effective_patients

SIDES = {"cancer_sensitivity": True, "cancer_specificity": False}
RISK = 0.05 / len(SIDES)  # of calling any slice of a faultless model worse
NOTES = ["observed", "overall", "case_mix", "verdict"]
# By the least share of the gap that the slice's mix of diagnoses accounts for.
CASE_MIX = {2 / 3: "explains most", 1 / 3: "explains part", -np.inf: "explains little"}


def search(
    predictions: Mapping[str, pd.DataFrame],
    conditions: pd.DataFrame,
    malignant: Sequence[str],
    diagnoses: pd.Series | None = None,
    depth: int = 3,
    most: int = 5,
) -> Estimates:
    """For each model, up to `most` slices of missed cancers and of false alarms, worst first.

    `conditions` has a column of yes and no for each, and shares the tables' index, as do the
    `diagnoses` for case mix. A slice's rows are set aside before the next is sought, and the first
    that chance could explain ends the search. `item["rows"]` is a slice's part of the index.
    """
    items, everywhere = list[Estimate](), conditions.to_numpy(bool).T
    for model, table in predictions.items():
        place = conditions.index.get_indexer(table.index)
        cancer, called = (table[name].isin(malignant).to_numpy() for name in ("label", "predicted"))
        patient, _ = pd.factorize(table["patient_id"])
        kind, _ = pd.factorize(table["label"] if diagnoses is None else diagnoses.loc[table.index])
        own = []
        for metric, side in SIDES.items():
            rows = np.flatnonzero(cancer == side)
            holds, wrong = everywhere.take(place[rows], axis=1), called[rows] != side
            for found, inside in _one_by_one(holds, wrong, patient[rows], depth, most):
                keys = {
                    "model": model,
                    "slice": " and ".join(conditions.columns[list(found.members)]),
                    "conditions": list(conditions.columns[list(found.members)]),
                    "metric": metric,
                    "observed": float(1 - wrong[inside].mean()),
                    "overall": float(1 - wrong.mean()),
                    "case_mix": _case_mix(wrong, inside, kind[rows]),
                    "verdict": "worse" if _is_worse(found) else "inconclusive",
                    "rows": table.index[rows[inside]],
                }
                own.append((found.log_p, _estimate(found, keys, rows[inside], patient)))
        items += [item for _, item in sorted(own, key=lambda pair: pair[0])]
    known = {"model": set(predictions), "metric": set(SIDES)}
    return Estimates(items, ["model", "slice", "metric"], NOTES, known)


def _is_worse(found: Conjunction) -> bool:
    return bool(found.log_p < np.log(RISK))


def _one_by_one(
    holds: np.ndarray, wrong: np.ndarray, patient: np.ndarray, depth: int, most: int
) -> Iterator[tuple[Conjunction, np.ndarray]]:
    left = np.ones(len(wrong), bool)
    # Of conditions that hold for the same rows, the first speaks for all.
    firsts = {row.tobytes(): n for n, row in reversed(list(enumerate(np.packbits(holds, axis=1))))}
    distinct = np.array(sorted(firsts.values()), int)
    for _ in range(most):
        if not wrong[left].any():
            return
        found = strongest(holds[distinct].compress(left, axis=1), wrong[left], patient[left], depth)
        if not found:
            return
        members = distinct[list(found.members)]
        inside = holds[members].all(axis=0)
        if wrong[inside].mean() > wrong.mean():
            yield replace(found, members=tuple(members.tolist())), inside
        if not _is_worse(found):
            return
        left &= ~inside


def _estimate(
    found: Conjunction, keys: dict[str, Any], rows: np.ndarray, patient: np.ndarray
) -> Estimate:
    """The rate to expect in new patients, with Clopper and Pearson's interval, corrected."""
    observed, overall = keys["observed"], keys["overall"]
    value = overall + _share_that_is_real(found) * (observed - overall)
    right, wrong = effective_patients(patient[rows]) * np.array([observed, 1 - observed])
    low = float(betaincinv(right, wrong + 1, RISK / found.tests)) if right else 0.0
    high = 1 - float(betaincinv(wrong, right + 1, RISK / found.tests))
    images, patients = as_set(rows, len(patient)), as_set(patient[rows], len(patient))
    bounds = low, max(high, value)
    return Estimate(value, np.full(1, np.nan), images, patients, bounds=bounds, keys=keys)


def _share_that_is_real(found: Conjunction) -> float:
    """The likeliest share of its gap, given that it beat the z that one slice reaches by chance.

    In steps of a twentieth: more digits would tell of the few patients who have several rows.
    """
    shares, by_chance = np.linspace(0, 1, 21), -ndtri(1 / (found.tests + 1))
    means = shares * found.z
    likelihood = -((found.z - means) ** 2) / 2 - log_ndtr(means - by_chance)
    return float(shares[likelihood.argmax()])


def _case_mix(wrong: np.ndarray, inside: np.ndarray, kind: np.ndarray) -> str:
    """How much of the gap would remain if each diagnosis were missed as often as elsewhere."""
    _, kind = np.unique(kind, return_inverse=True)
    if not kind.any():
        return "one diagnosis"
    errors, sizes = (np.bincount(kind, weights) for weights in (wrong & ~inside, ~inside))
    # A diagnosis that only the slice has is case mix, all of it.
    expected = np.where(sizes[kind] > 0, (errors / sizes.clip(1))[kind], wrong)[inside].mean()
    elsewhere = wrong[~inside].mean()
    share = (expected - elsewhere) / (wrong[inside].mean() - elsewhere)
    return next(words for least, words in CASE_MIX.items() if share >= least)


def shareable(
    found: Estimates, predictions: Mapping[str, pd.DataFrame], published: Published
) -> Estimates:
    """Without the slices that would give away a few patients. A worse one keeps a blank line."""
    items = []
    for item in found:
        scored = predictions[item["model"]].index
        if published.admit(item["rows"], scored, essential=item["verdict"] == "worse"):
            items.append(item)
        elif item["verdict"] == "worse":
            blank = {
                "slice": WITHHELD,
                "conditions": [WITHHELD],
                "observed": np.nan,
                "case_mix": WITHHELD,
            }
            items.append(Estimate(np.nan, item.draws, withheld=True, keys={**item.keys, **blank}))
    return replace(found, items=items)
