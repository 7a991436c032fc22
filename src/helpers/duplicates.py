"""Near-duplicate photos, such as crops and retakes, linked so that they stay on one side."""

from dataclasses import replace

import numpy as np
import pandas as pd

from helpers.cache import ArrayStore, digest, file_digest
from helpers.cohort import Cohort
from helpers.splits import components, linked_groups
from helpers.study import PACKAGE

NEIGHBOURS = 10
CODE = [file_digest(PACKAGE / name) for name in ("duplicates.py", "features.py", "backbones.py")]


def neighbours(cohort: Cohort) -> pd.DataFrame:
    """Each photo's most similar others: rows `first` and `second`, and their `cosine`."""
    spec, study = cohort.study.spec.cohort.near_duplicates, cohort.study
    assert spec
    weights = study.weights.get(spec.backbone)
    key = digest(list(cohort.rows["photo"]), spec.backbone, weights and file_digest(weights), CODE)
    # Kept, so that a page which only reads predictions need not load a network.
    store = ArrayStore(study.cache / "neighbours.sqlite")
    if store.missing([key]):
        store.write({key: _search(cohort, spec.backbone)})
    pairs = pd.DataFrame(next(store.read([key])), columns=["first", "second", "cosine"])
    return pairs.astype({"first": int, "second": int}).drop_duplicates(["first", "second"])


def _search(cohort: Cohort, backbone: str) -> np.ndarray:
    from helpers.features import FINAL_LAYER, tokens

    whole = tokens(cohort.study, cohort.rows["photo"], backbone, FINAL_LAYER)[:, 0].astype(
        np.float32
    )
    whole /= np.linalg.norm(whole, axis=1, keepdims=True)
    count, found = min(NEIGHBOURS, len(whole) - 1), []
    for rows in np.array_split(np.arange(len(whole)), len(whole) // 1000 + 1):
        cosine = whole[rows] @ whole.T
        cosine[np.arange(len(rows)), rows] = -1
        nearest = np.argpartition(-cosine, count - 1)[:, :count]
        ends = np.sort([np.repeat(rows, count), nearest.ravel()], axis=0)
        found.append(np.c_[ends.T, np.take_along_axis(cosine, nearest, 1).ravel()])
    return np.concatenate(found)


def clusters(pairs: pd.DataFrame, rows: int, threshold: float) -> np.ndarray:
    """A number for each row, shared by photos that a chain of similar pairs connects."""
    close = pairs[pairs["cosine"] >= threshold]
    return components(close["first"], close["second"], rows)


def with_near_duplicates(cohort: Cohort) -> Cohort:
    spec = cohort.study.spec.cohort
    if not spec.near_duplicates:
        return cohort
    rows = cohort.rows.copy()
    linked = clusters(neighbours(cohort), len(rows), spec.near_duplicates.threshold)
    rows["group"] = linked_groups(rows[["group"]].assign(linked=linked))
    if not spec.patient_id:
        rows["patient_id"] = rows.groupby("group")["patient_id"].transform("first")
    return replace(cohort, rows=rows)
