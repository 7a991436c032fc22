"""A second cohort in the first one's terms."""

from dataclasses import replace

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
    ours, theirs = (each["photo"].str.split("+").explode() for each in (cohort.rows, rows))
    return other.subset(~theirs.isin(ours).groupby(level=0).any())
