"""The one way to a cohort: read from its study file, with near-duplicate photos linked."""

import os
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd

from lesion_audit.base.cache import ArrayStore, code_digest, digest, file_digest, rebuilding
from lesion_audit.base.errors import AuditError, require
from lesion_audit.data import parsing
from lesion_audit.data.cohort import FRAMES, Cohort
from lesion_audit.data.loading import read_cohort
from lesion_audit.data.splits import components, linked_groups
from lesion_audit.data.study import Study, external_study, load_study
from lesion_audit.vision.recipe import FEATURE_CODE

NEIGHBOURS = 10


def load_cohort(study: str | Path | Study, data: str | Path | None = None) -> Cohort:
    """A study's cohort, by its name in `params/` or the path of its file.

    cohort = load_cohort("pad-ufes-20", data="data")
    """
    study = study if isinstance(study, Study) else open_study(study, data)
    return rebuilding(lambda: _linked(read_cohort(study)))


def _linked(cohort: Cohort) -> Cohort:
    spec = cohort.study.spec.cohort
    if not spec.near_duplicates:
        return cohort
    rows = cohort.rows.copy()
    linked = clusters(neighbours(cohort), len(rows), spec.near_duplicates.threshold)
    rows["group"] = linked_groups(rows[["group"]].assign(linked=linked))
    if not spec.patient_id:
        rows["patient_id"] = rows.groupby("group")["patient_id"].transform("first")
    return replace(cohort, rows=rows)


def open_study(study: str | Path, data: str | Path | None = None) -> Study:
    """A study as Python sees it: from the current folder, or from above `notebooks/`."""
    root = Path.cwd().parent if Path.cwd().name == "notebooks" else Path.cwd()
    data = data or os.environ.get("DATA")
    return load_study(str(study), root, root / data if data else None)


def neighbours(cohort: Cohort) -> pd.DataFrame:
    """Each photo's most similar others: rows `first` and `second`, and their `cosine`.

    close = neighbours(cohort).query("cosine > 0.95")
    """
    spec, study = cohort.study.spec.cohort.near_duplicates, cohort.study
    if not spec:
        raise AuditError("Add `near_duplicates: {}` to the study file's cohort first.")
    weights = study.weights.get(spec.backbone)
    code = digest(code_digest(_search), NEIGHBOURS, FEATURE_CODE)
    network = spec.backbone, weights and file_digest(weights), study.spec.photo_side
    key = digest(list(cohort.rows["photo"]), network, code)
    # Kept, so that a page which only reads predictions need not load a network.
    store = ArrayStore(study.cache / "neighbours.sqlite")
    if store.missing([key]):
        store.write({key: _search(cohort, spec.backbone)})
    pairs = pd.DataFrame(next(store.read([key])), columns=["first", "second", "cosine"])
    return pairs.astype({"first": int, "second": int}).drop_duplicates(["first", "second"])


def _search(cohort: Cohort, backbone: str) -> np.ndarray:
    from lesion_audit.vision.features import FINAL_LAYER, tokens

    described = tokens(cohort.study, cohort.rows["photo"], backbone, FINAL_LAYER)
    whole = described[:, 0].astype(np.float32)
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
    """A number for each row, shared by photos that a chain of similar pairs connects.

    cluster = clusters(neighbours(cohort), len(cohort), threshold=0.92)
    """
    close = pairs[pairs["cosine"] >= threshold]
    return components(close["first"], close["second"], rows)


def load_external(cohort: Cohort) -> Cohort:
    """With our labels, fields and definition of cancer; theirs stay as `their_...` in `rows`."""
    spec = cohort.study.spec.external
    assert spec
    require(spec.labels.values(), cohort.classes, "class")
    other = load_cohort(external_study(cohort.study))
    rows = other.rows.assign(their_label=other.rows["label"], their_cancer=other.rows["cancer"])
    if there := spec.cancer_there:
        require([there.column], other.others, "further column")
        rows["their_cancer"] = parsing.selected(other.others[there.column], there.values)
    rows["label"] = rows["label"].astype(object).map(spec.labels).astype(cohort.rows["label"].dtype)
    rows["cancer"] = rows["label"].isin(cohort.malignant)
    rows["group"] += cohort.rows["group"].max() + 1

    fields = cohort.fields[:0].reindex(rows.index)
    for theirs, ours in spec.fields.items():
        column = other.fields[theirs]
        if isinstance(kind := fields[ours].dtype, pd.CategoricalDtype):
            spelling = {parsing.canonical(str(level)): level for level in kind.categories}
            # A value that training never saw can only be treated as missing.
            column = (
                column.astype(object)
                .map(lambda v: parsing.canonical(str(v)), na_action="ignore")
                .map(spelling)
            )
        fields[ours] = column.astype(kind)
    other = replace(other, rows=rows, fields=fields)
    ours, theirs = (each["photo"].str.split("+").explode() for each in (cohort.rows, rows))
    other = other.subset(~theirs.isin(ours).groupby(level=0).any())
    index = other.rows.index + cohort.rows.index.max() + 1  # so that the two can be stacked
    return replace(other, **{name: getattr(other, name).set_axis(index) for name in FRAMES})
