"""Guess things about a patient from a photo's features, once the diagnosis is held fixed."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from lesion_audit.data.cohort import Cohort
from lesion_audit.models.fields import in_bins
from lesion_audit.models.kernel import KernelHead

MOST_VALUES = 6
FEWEST_AT_A_VALUE = 15  # patients of one class


def read_within_class(
    cohort: Cohort, features: pd.DataFrame, attributes: Mapping[tuple[Any, ...], pd.Series]
) -> dict[tuple[Any, ...], pd.DataFrame]:
    """A predictions table for each attribute in each class, whose "label" is the attribute.

    Each row is scored by a head that never saw its patient. Numbers are split at their median, and
    only the commonest values count. Their names are replaced by numbers.

    tables = read_within_class(cohort, features, {("sex",): cohort.answers["sex"]})
    found = bootstrap.evaluate(tables, ["macro_auroc"], ["attribute", "within"]).mean_over("within")
    """
    rows = cohort.rows
    values = {key: _comparable(column[rows.index], rows) for key, column in attributes.items()}
    values = {key: codes for key, codes in values.items() if len(codes)}
    if not values:
        return {}
    targets = pd.concat(
        [_surprise(v, rows) for v in values.values()], axis=1, keys=range(len(values))
    )
    head = KernelHead().fit(
        features.loc[rows.index].to_numpy(), targets.to_numpy(), rows["group"].to_numpy()
    )
    scores, tables = pd.DataFrame(head.held_out_, rows.index, targets.columns), {}
    for place, (key, codes) in enumerate(values.items()):
        for name, own in codes.groupby(rows["label"], observed=True):
            score = scores[place].loc[own.index, np.unique(own)]
            table = rows.loc[own.index, ["image_id", "patient_id"]]
            table = table.assign(label=own, predicted=score.idxmax(axis=1))
            tables[*key, name] = table.join(score.add_prefix("p_"))
    return tables


def _comparable(column: pd.Series, rows: pd.DataFrame) -> pd.Series:
    """The rows whose class holds enough patients at their value, and at some other."""
    column = column.dropna()
    column = column if column.nunique() <= MOST_VALUES else in_bins(column, 2)
    codes = pd.Series(pd.factorize(column)[0], column.index)
    codes = codes[codes.isin(codes.value_counts().index[:MOST_VALUES])].astype(str)
    own = rows.loc[codes.index]
    patients = own["group"].groupby([own["label"], codes], observed=True).transform("nunique")
    codes = codes[patients >= FEWEST_AT_A_VALUE]
    return codes[codes.groupby(rows["label"], observed=True).transform("nunique") > 1]


def _surprise(codes: pd.Series, rows: pd.DataFrame) -> pd.DataFrame:
    """One-hot values less their class's shares, so that the head gains nothing from the class."""
    held = pd.get_dummies(codes, dtype=float)
    usual = held.groupby(rows["label"], observed=True).transform("mean")
    return (held - usual).reindex(rows.index, fill_value=0)
