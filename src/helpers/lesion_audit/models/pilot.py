"""The protocol of the fusion pilot, which two notebooks reproduce."""

from collections.abc import Callable, Mapping
from typing import Any

import pandas as pd

from lesion_audit.data.cohort import Cohort
from lesion_audit.models.cross_fitting import CrossFit, cross_fit
from lesion_audit.models.reference import logistic


def pilot_fits(
    cohort: Cohort,
    features: pd.DataFrame,
    per_class: int,
    draw: int,
    variants: Mapping[str, Callable[[Any], Any]] = {},
) -> dict[str, CrossFit]:
    """The pilot's models for one draw of images and folds. A variant wraps its fusion model.

    fits = pilot_fits(cohort, image_features(cohort, "resnet18.a1_in1k"), per_class=80, draw=0)
    """
    few, model = cohort.sample(per_class, draw), logistic(C=1, class_weight="balanced")

    def fit(rows: Cohort, model: Any, photo: Any, fields: Any) -> CrossFit:
        one_fold = rows.split(draw, first_only=True)
        return cross_fit(rows, model, photo, fields, "likeliest", folds=one_fold)

    return {
        "image": fit(few, model, features, None),
        "fusion": fit(few, model, features, few.fields),
        **{name: fit(few, wrap(model), features, few.fields) for name, wrap in variants.items()},
        "metadata": fit(cohort, model, None, cohort.fields),
    }
