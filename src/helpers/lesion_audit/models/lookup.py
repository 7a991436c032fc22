"""The plainest model of one column, for the shortcut screen."""

import pandas as pd

from lesion_audit.data.cohort import Cohort
from lesion_audit.models.cross_fitting import one_hot, predictions_table
from lesion_audit.models.fields import in_bins

BINS = 8
PRIOR_ROWS = 2
NEARLY_ALL = 0.95


def lookup(cohort: Cohort, column: pd.Series) -> pd.DataFrame:
    """Out-of-fold predictions from the class shares at each value, for the rows that have one.

    predictions = lookup(cohort, cohort.fields["age"])
    """
    truth, column, tables = pd.DataFrame(one_hot(cohort), cohort.rows.index), column.dropna(), []
    for fold, test in column.groupby(cohort.folds):
        if len(train := column.drop(test.index)):
            prior = truth.loc[train.index].mean()
            seen = truth.loc[train.index].groupby(in_bins(train, BINS), observed=True).sum()
            seen = seen.reindex(in_bins(test, BINS, train)).fillna(0) + PRIOR_ROWS * prior
            shares = seen.div(seen.sum(axis=1), axis=0).to_numpy()
            tables.append(predictions_table(cohort, test.index, fold, shares, prior.to_numpy()))
    return pd.concat(tables) if tables else cohort.rows[:0]


def beginnings(text: pd.Series) -> pd.Series:
    """Each text up to where they first part ways: an address's host, a path's folder, a year.

    predictions = lookup(cohort, beginnings(cohort.unused["url"]))
    """
    for length in range(1, int(text.str.len().max()) + 1):
        if text.str[:length].value_counts(normalize=True).iloc[0] < NEARLY_ALL:
            break
    return text.str[:length]
