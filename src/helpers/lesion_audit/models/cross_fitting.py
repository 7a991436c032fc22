"""Out-of-fold fitting, and the predictions table that every model ends in."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

import joblib
import numpy as np
import pandas as pd
from sklearn.base import clone
from sklearn.utils.validation import has_fit_parameter

from lesion_audit.base.cache import ArrayStore, code_digest, digest
from lesion_audit.data.cohort import Cohort
from lesion_audit.data.splits import tested
from lesion_audit.models import kernel
from lesion_audit.models.fields import IMAGE_PREFIX

ROWS_AT_ONCE = 30_000
KERNEL_CODE = code_digest(kernel)
# Image columns: the same in every fold (features), or a frame a fold (a fitted head's scores).
Photo: TypeAlias = pd.DataFrame | Mapping[int, pd.DataFrame]


def predictions_table(
    cohort: Cohort, rows: pd.Index, fold: int, probabilities: np.ndarray, prior: np.ndarray
) -> pd.DataFrame:
    """The decision is the largest probability divided by its training prior."""
    table = cohort.rows.loc[rows, ["image_id", "patient_id", "label"]]
    table.insert(2, "fold", fold)
    call = (probabilities / np.where(prior > 0, prior, np.inf)).argmax(axis=1)
    table["predicted"] = pd.Categorical.from_codes(call, dtype=table["label"].dtype)
    columns = [f"p_{name}" for name in cohort.classes]
    return pd.concat([table, pd.DataFrame(probabilities, rows, columns)], axis=1)


def cancer_probability(table: pd.DataFrame, malignant: Sequence[str]) -> pd.Series:
    return table[[f"p_{name}" for name in malignant]].sum(axis=1)


def one_hot(cohort: Cohort) -> np.ndarray:
    return np.eye(len(cohort.classes))[cohort.rows["label"].cat.codes]


def image_scores(
    cohort: Cohort, features: pd.DataFrame, folds: pd.Series | None = None, grouped: bool = True
) -> dict[int, pd.DataFrame]:
    """For each fold, every row's class scores: the mean over a kernel head for each backbone.

    Test rows are scored by the head of that fold's training rows. Each training row is scored
    without its own patient, so no row's score has seen its label.
    """
    folds = cohort.folds if folds is None else folds
    features, truth = features.loc[cohort.rows.index], one_hot(cohort)
    groups = (cohort.rows["group"] if grouped else cohort.rows.index).to_numpy()
    columns = [f"{IMAGE_PREFIX}{name}" for name in cohort.classes]
    backbone = np.array([str(name).rpartition(":")[0] for name in features])
    trains = {fold: (folds != fold).to_numpy() for fold in tested(folds)}
    # Several notebooks ask for the same scores, which are slow on a large cohort.
    store = ArrayStore(cohort.study.cache / "kernel-scores.sqlite")
    by_backbone: list[np.ndarray] = []
    for name in np.unique(backbone):
        own = features.loc[:, backbone == name].to_numpy(np.float32)
        given = np.ascontiguousarray(own), truth, groups, list(trains.values())
        key = digest(joblib.hash(given), KERNEL_CODE)
        if store.missing([key]):
            store.write({key: kernel.out_of_fold_scores(*given)})
        by_backbone += store.read([key])
    scores = zip(trains, np.mean(by_backbone, axis=0), strict=True)
    return {fold: pd.DataFrame(each, features.index, columns) for fold, each in scores}


@dataclass(frozen=True)
class CrossFit:
    """A model fitted once a fold. Each row is only ever scored by the fit that did not see it."""

    cohort: Cohort
    folds: pd.Series
    photo: Photo | None
    fields: pd.DataFrame
    fits: dict[int, Any]
    priors: dict[int, np.ndarray]

    def predict(self, fields: pd.DataFrame | None = None) -> pd.DataFrame:
        """Predictions in the order of `fields`, which may alter, drop or repeat rows."""
        fields = self.fields if fields is None else fields[self.fields.columns]
        tables, places = [], []
        for fold, fit in self.fits.items():
            place = np.flatnonzero(self.folds[fields.index] == fold)
            if len(place):
                inputs = _inputs(fields.iloc[place], self.photo, fold)
                scored = pd.DataFrame(fit.predict_proba(inputs), columns=fit.classes_)
                # A class too rare to be in these training rows gets no probability.
                p = scored.reindex(columns=self.cohort.classes, fill_value=0).to_numpy(float)
                rows = fields.index[place]
                tables.append(predictions_table(self.cohort, rows, fold, p, self.priors[fold]))
                places.append(place)
        return pd.concat(tables).iloc[np.argsort(np.concatenate(places))]

    def predict_each(self, versions: Mapping[Any, pd.DataFrame]) -> dict[Any, pd.DataFrame]:
        """`predict` for many versions of the fields, several to a call, which is much quicker."""
        tables, keys = {}, list(versions)
        ends = np.cumsum([len(fields) for fields in versions.values()])
        for _, batch in pd.Series(range(len(keys))).groupby(ends // ROWS_AT_ONCE):
            table, start = self.predict(pd.concat([versions[keys[i]] for i in batch])), 0
            for key in (keys[i] for i in batch):
                tables[key] = table.iloc[start : (start := start + len(versions[key]))]
        return tables


def cross_fit(
    cohort: Cohort,
    model: Any,
    photo: Photo | None = None,
    fields: pd.DataFrame | None = None,
    *,
    folds: pd.Series | None = None,
    balanced: bool = False,
) -> CrossFit:
    """Fit `model` on each fold's training rows. A `fit` that takes `groups` is given them.

    Say `balanced` of a model trained with equal class weights: its prior is then uniform.
    """
    folds = cohort.folds if folds is None else folds
    fields = cohort.fields[[]] if fields is None else fields
    fits, priors = {}, {}
    for fold in tested(folds):
        train = (folds != fold).to_numpy()
        rows = cohort.rows[train]
        extra = {"groups": rows["group"].to_numpy()} if has_fit_parameter(model, "groups") else {}
        fits[fold] = clone(model, safe=False)
        fits[fold].fit(_inputs(fields[train], photo, fold), rows["label"].to_numpy(str), **extra)
        prior = one_hot(cohort)[train].mean(axis=0)
        priors[fold] = np.sign(prior) if balanced else prior
    return CrossFit(cohort, folds, photo, fields, fits, priors)


def _inputs(fields: pd.DataFrame, photo: Photo | None, fold: int) -> pd.DataFrame:
    parts = [fields]
    if photo is not None:
        parts.append((photo if isinstance(photo, pd.DataFrame) else photo[fold]).loc[fields.index])
    return pd.concat([part.reset_index(drop=True) for part in parts], axis=1)
