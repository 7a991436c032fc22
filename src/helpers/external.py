"""A second cohort in the first one's terms, appended to it as rows that are only ever tested."""

from dataclasses import replace

import numpy as np
import pandas as pd

from helpers import values
from helpers.cohort import Cohort
from helpers.duplicates import with_near_duplicates
from helpers.errors import require
from helpers.loading import load_cohort
from helpers.study import external_study


def load_external(cohort: Cohort) -> Cohort:
    """With our labels, fields and definition of cancer; theirs stay as `their_...` in `rows`."""
    spec = cohort.study.spec.external
    assert spec
    require(spec.labels.values(), cohort.classes, "class")
    other = with_near_duplicates(load_cohort(external_study(cohort.study)))
    rows = other.rows.assign(their_label=other.rows["label"], their_cancer=other.rows["cancer"])
    if there := spec.cancer_there:
        require([there.column], other.others, "further column")
        rows["their_cancer"] = values.selected(other.others[there.column], there.values)
    rows["label"] = rows["label"].astype(object).map(spec.labels).astype(cohort.rows["label"].dtype)
    rows["cancer"] = rows["label"].isin(cohort.malignant)
    rows["group"] += cohort.rows["group"].max() + 1

    fields = cohort.fields[:0].reindex(rows.index)
    for theirs, ours in spec.fields.items():
        column = other.fields[theirs]
        if isinstance(kind := fields[ours].dtype, pd.CategoricalDtype):
            spelling = {values.canonical(level): level for level in kind.categories}
            # A value that training never saw can only be treated as missing.
            column = column.astype(object).map(values.canonical, na_action="ignore").map(spelling)
        fields[ours] = column.astype(kind)
    other = replace(other, rows=rows, fields=fields)
    return other.subset(~rows["photo"].isin(cohort.rows["photo"]))


def stacked(cohort: Cohort, other: Cohort) -> tuple[Cohort, pd.Series]:
    """Both cohorts as one, and folds that train on all of the first and test the second."""
    rows, fields = (
        pd.concat([getattr(cohort, name), getattr(other, name)], join="inner", ignore_index=True)
        for name in ("rows", "fields")
    )
    folds = pd.Series(np.repeat([-1, 0], [len(cohort), len(other)]))
    return replace(cohort, rows=rows, fields=fields), folds
