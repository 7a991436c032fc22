"""The estimators that several notebooks use, unfitted, and what each is given."""

from typing import Any, NamedTuple

import pandas as pd
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import Pipeline, make_pipeline

from lesion_audit.base.errors import AuditError
from lesion_audit.data.cohort import Cohort
from lesion_audit.data.study import Study
from lesion_audit.models import own_modules
from lesion_audit.models.cross_fitting import Decision, Photo, image_scores
from lesion_audit.models.fields import encoder
from lesion_audit.models.guard import GuardedFusion
from lesion_audit.models.guard_fields import guard_fields


def logistic(C: float = 0.3, class_weight: str | None = None) -> Pipeline:
    """Logistic regression on whatever it is given: fields, image columns or both.

    fit = cross_fit(cohort, logistic(), fields=cohort.fields)
    """
    return make_pipeline(
        encoder(), LogisticRegression(C=C, class_weight=class_weight, max_iter=2000)
    )


def guarded_fusion() -> GuardedFusion:
    """The image model, plus the evidence of each field that holds a real answer."""
    return GuardedFusion(image_model=logistic())


class Arm(NamedTuple):
    model: Any
    photo: Photo | None
    fields: pd.DataFrame | None
    decision: Decision = "prior"


def usual_arms(
    cohort: Cohort, features: pd.DataFrame | None, folds: pd.Series, grouped: bool = True
) -> dict[str, Arm]:
    """Those of the usual models that the cohort can feed, and the study file's own.

    arms = usual_arms(cohort, image_features(cohort), cohort.folds)
    fits = {name: cross_fit(cohort, *arm) for name, arm in arms.items()}
    """
    fields = cohort.fields if "fields" in cohort.supports else None
    scores = None if features is None else image_scores(cohort, features, folds, grouped)
    arms = {}
    if scores is not None:
        arms["image"] = Arm(logistic(), scores, None)
    if fields is not None:
        arms["metadata"] = Arm(logistic(), None, fields)
        if scores is not None:
            arms["fusion"] = Arm(logistic(), scores, fields)
        arms["guarded_fusion"] = Arm(guarded_fusion(), scores, fields[guard_fields(cohort).read])
    for name, own in own_models(cohort.study).items():
        # It may have weighted its classes or tuned a threshold, which the prior would do again.
        arms[name] = Arm(own, features, fields, "own" if hasattr(own, "predict") else "likeliest")
    return arms


def own_models(study: Study) -> dict[str, Any]:
    """The study file's `models`, each named as `module:function` and found beside that file."""
    models = {}
    for name, path in study.spec.models.items():
        found = own_modules.load(f"models.{name}", path, own_modules.folders(study), study.root)
        models[name] = found() if callable(found) else found
        if not hasattr(models[name], "predict_proba"):
            raise AuditError(f"models.{name}: {path} must give an estimator with predict_proba.")
    return models
