"""One of the models that we fit, ready to be shown changed records and photos out-of-fold."""

from collections.abc import Callable, Mapping, Sequence
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from lesion_audit.data.cohort import Cohort
from lesion_audit.models.cross_fitting import Photo, cross_fit, image_heads
from lesion_audit.models.fields import hide
from lesion_audit.models.reference import usual_arms

# The features of these rows' photos, each with its change.
Describe = Callable[[pd.Index, Sequence[str]], pd.DataFrame]


class RefittedModel:
    """Asked like a `TrainedModel`. A row only meets the fits that did not train on it."""

    unsteady, cheap_records = "", True

    def __init__(self, cohort: Cohort, name: str, describe: Describe | None) -> None:
        self.cohort, self.name, self.fields, self._describe = cohort, name, cohort.fields, describe
        self.passes = len(cohort.study.spec.views)  # of each backbone, for one photo
        self._features = describe(cohort.rows.index, [""] * len(cohort)) if describe else None
        arms = usual_arms(cohort, self._features, cohort.folds)
        self._fit = cross_fit(cohort, *arms["image" if name == "kernel" else name])

    @cached_property
    def fatal_blanks(self) -> dict[str, str]:
        fatal = {}
        for name in self.fields if self.name in self.cohort.study.spec.models else []:
            try:
                self._fit.predict(hide(self.fields[:1], [name]))
            except Exception as error:  # the user's estimator may raise anything
                fatal[name] = f"raises {type(error).__name__}"
        return fatal

    def predict(self) -> pd.DataFrame:
        return self._as_recorded

    @cached_property
    def _as_recorded(self) -> pd.DataFrame:
        return self._fit.predict()

    def predict_each(
        self, versions: Mapping[Any, pd.DataFrame], photos: Mapping[Any, str] = {}
    ) -> dict[Any, pd.DataFrame]:
        fatal = list(self.fatal_blanks)
        versions = {key: each.dropna(subset=fatal) for key, each in versions.items()}
        tables = dict.fromkeys(versions, self._as_recorded[:0])
        versions = {key: each for key, each in versions.items() if len(each)}
        shown = [key for key in versions if photos.get(key) and self._fit.photo is not None]
        tables |= self._fit.predict_each({k: v for k, v in versions.items() if k not in shown})
        if shown and self._describe:
            sizes = [len(versions[key]) for key in shown]
            rows = pd.Index(np.concatenate([versions[key].index for key in shown]))
            features = self._describe(rows, list(np.repeat([photos[k] for k in shown], sizes)))
            for key, size, end in zip(shown, sizes, np.cumsum(sizes), strict=True):
                photo = self._image_columns(features.iloc[end - size : end])
                tables[key] = self._fit.with_photo(photo).predict(versions[key])
        return tables

    def _image_columns(self, features: pd.DataFrame) -> Photo:
        features = features[~features.index.duplicated()]
        return features if isinstance(self._fit.photo, pd.DataFrame) else self._heads(features)

    @cached_property
    def _heads(self) -> Callable[[pd.DataFrame], Photo]:
        return image_heads(self.cohort, self._features)
