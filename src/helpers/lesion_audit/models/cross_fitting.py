"""Out-of-fold fitting, and the predictions table that every model ends in."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import Any, Literal, Self, TypeAlias

import joblib
import numpy as np
import pandas as pd
from sklearn.base import clone
from sklearn.utils.validation import has_fit_parameter

from lesion_audit.base.cache import ArrayStore, code_digest, digest
from lesion_audit.base.errors import require
from lesion_audit.data.cohort import Cohort
from lesion_audit.data.splits import tested
from lesion_audit.models import kernel
from lesion_audit.models.fields import IMAGE_PREFIX

ROWS_AT_ONCE = 30_000
KERNEL_CODE = code_digest(kernel)
# Image columns: the same in every fold (features), or a frame a fold (a fitted head's scores).
Photo: TypeAlias = pd.DataFrame | Mapping[int, pd.DataFrame]
# The largest probability over its training prior; the largest; or what the model's `predict` says.
Decision: TypeAlias = Literal["prior", "likeliest", "own"]


def predictions_table(
    cohort: Cohort,
    rows: pd.Index,
    fold: int | np.ndarray,
    probabilities: np.ndarray,
    prior: np.ndarray | None = None,
) -> pd.DataFrame:
    """The call is the likeliest class; given a training `prior`, after dividing by that."""
    table = cohort.rows.loc[rows, ["image_id", "patient_id", "label"]]
    table.insert(2, "fold", fold)
    support = probabilities if prior is None else probabilities / np.where(prior > 0, prior, np.inf)
    table["predicted"] = pd.Categorical.from_codes(support.argmax(1), dtype=table["label"].dtype)
    columns = [f"p_{name}" for name in cohort.classes]
    return pd.concat([table, pd.DataFrame(probabilities, rows, columns)], axis=1)


def one_hot(cohort: Cohort) -> np.ndarray:
    return np.eye(len(cohort.classes))[cohort.rows["label"].cat.codes]


def image_scores(
    cohort: Cohort, features: pd.DataFrame, folds: pd.Series | None = None, grouped: bool = True
) -> dict[int, pd.DataFrame]:
    """For each fold, every row's class scores: the mean over a kernel head for each backbone.

    Test rows are scored by the head of that fold's training rows. Each training row is scored
    without its own patient, so no row's score has seen its label.

    fit = cross_fit(cohort, logistic(), image_scores(cohort, image_features(cohort)))
    """
    folds = cohort.folds if folds is None else folds
    features, truth = features.loc[cohort.rows.index], one_hot(cohort)
    groups = (cohort.rows["group"] if grouped else cohort.rows.index).to_numpy()
    columns = [f"{IMAGE_PREFIX}{name}" for name in cohort.classes]
    trains = {fold: (folds != fold).to_numpy() for fold in tested(folds)}
    by_backbone = [
        _kept(cohort, "scores", own, truth, groups, list(trains.values()))
        for own in _by_backbone(features)
    ]
    scores = zip(trains, np.mean(by_backbone, axis=0), strict=True)
    return {fold: pd.DataFrame(each, features.index, columns) for fold, each in scores}


def image_heads(cohort: Cohort, features: pd.DataFrame) -> Callable[[pd.DataFrame], Photo]:
    """The heads behind `image_scores`, as a function that scores other photos of the same rows."""
    truth, groups = one_hot(cohort), cohort.rows["group"].to_numpy()
    columns = [f"{IMAGE_PREFIX}{name}" for name in cohort.classes]
    trains = {fold: (cohort.folds != fold).to_numpy() for fold in tested(cohort.folds)}
    heads: dict[int, list[kernel.KernelHead]] = {fold: [] for fold in trains}
    for own in _by_backbone(features):
        for number, (fold, train) in enumerate(trains.items()):
            weights = _kept(cohort, f"weights {number}", own, truth, groups, list(trains.values()))
            heads[fold].append(kernel.KernelHead().restore(own[train], truth[train], weights))

    def scores(other: pd.DataFrame, fold: int) -> pd.DataFrame:
        other = other[cohort.folds[other.index] == fold]
        each = [h.scores(own) for h, own in zip(heads[fold], _by_backbone(other), strict=True)]
        return pd.DataFrame(np.mean(each, axis=0), other.index, columns)

    return lambda other: {fold: scores(other, fold) for fold in heads}


def _kept(cohort: Cohort, part: str, features: np.ndarray, *rest: Any) -> np.ndarray:
    """A part of `kernel.out_of_fold`. Several notebooks ask, and a large cohort's is slow."""
    store = ArrayStore(cohort.study.cache / "kernel-scores.sqlite")
    given: Any = np.ascontiguousarray(features), *rest
    key = digest(joblib.hash(given), KERNEL_CODE)
    if store.missing([f"{key} {part}"]):
        store.write({f"{key} {name}": each for name, each in kernel.out_of_fold(*given).items()})
    return next(store.read([f"{key} {part}"]))


def _by_backbone(features: pd.DataFrame) -> list[np.ndarray]:
    backbone = np.array([str(name).rpartition(":")[0] for name in features])
    return [features.loc[:, backbone == name].to_numpy(np.float32) for name in np.unique(backbone)]


@dataclass(frozen=True)
class CrossFit:
    """A model fitted once a fold. Each row is only ever scored by the fit that did not see it."""

    cohort: Cohort
    folds: pd.Series
    photo: Photo | None
    fields: pd.DataFrame
    fits: dict[int, Any]
    priors: dict[int, np.ndarray]
    decision: Decision

    def predict(self, fields: pd.DataFrame | None = None) -> pd.DataFrame:
        """Predictions in the order of `fields`, which may alter, drop or repeat rows."""
        fields = self.fields if fields is None else fields[self.fields.columns]
        tables, places = [], []
        for fold in self.fits:
            place = np.flatnonzero(self.folds[fields.index] == fold)
            if len(place):
                tables.append(self._predict_fold(fold, fields.iloc[place]))
                places.append(place)
        return pd.concat(tables).iloc[np.argsort(np.concatenate(places))]

    def _predict_fold(self, fold: int, fields: pd.DataFrame) -> pd.DataFrame:
        fit, inputs = self.fits[fold], _inputs(fields, self.photo, fold)
        scored = pd.DataFrame(fit.predict_proba(inputs), columns=fit.classes_)
        # A class too rare to be in these training rows gets no probability.
        p = scored.reindex(columns=self.cohort.classes, fill_value=0).to_numpy(float)
        prior = self.priors[fold] if self.decision == "prior" else None
        table = predictions_table(self.cohort, fields.index, fold, p, prior)
        if self.decision == "own":
            calls = np.ravel(fit.predict(inputs)).astype(str)
            require(np.unique(calls), self.cohort.classes, "class")
            table["predicted"] = pd.Categorical(calls, dtype=table["label"].dtype)
        return table

    def with_photo(self, photo: Photo) -> Self:
        """The same fits, to be shown other image columns."""
        return replace(self, photo=photo)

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
    decision: Decision = "prior",
    *,
    folds: pd.Series | None = None,
    fit_with: Mapping[str, pd.Series] = {},
) -> CrossFit:
    """Fit `model` on each fold's training rows, whose `fit_with` columns go to its `fit`.

    So do their patients' numbers, if it takes `groups`.

    predictions = cross_fit(cohort, logistic(), fields=cohort.fields).predict()
    """
    folds = cohort.folds if folds is None else folds
    fields = cohort.fields[[]] if fields is None else fields
    fits, priors = {}, {}
    for fold in tested(folds):
        train = (folds != fold).to_numpy()
        rows = cohort.rows[train]
        extra = {"groups": rows["group"].to_numpy()} if has_fit_parameter(model, "groups") else {}
        extra |= {name: column[train].reset_index(drop=True) for name, column in fit_with.items()}
        fits[fold] = clone(model, safe=False)
        fits[fold].fit(_inputs(fields[train], photo, fold), rows["label"].to_numpy(str), **extra)
        priors[fold] = one_hot(cohort)[train].mean(axis=0)
    return CrossFit(cohort, folds, photo, fields, fits, priors, decision)


def _inputs(fields: pd.DataFrame, photo: Photo | None, fold: int) -> pd.DataFrame:
    # Encoders refuse booleans that stand beside the unknown marker.
    as_text = {n: c.cat.rename_categories(str) for n, c in fields.items() if c.dtype == "category"}
    parts = [pd.DataFrame(dict(fields.items()) | as_text, fields.index)]
    if photo is not None:
        parts.append((photo if isinstance(photo, pd.DataFrame) else photo[fold]).loc[fields.index])
    return pd.concat([part.reset_index(drop=True) for part in parts], axis=1)
