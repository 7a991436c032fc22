"""Encode and hide a record's fields."""

import numpy as np
import pandas as pd
from sklearn.compose import ColumnTransformer, make_column_selector, make_column_transformer
from sklearn.impute import SimpleImputer
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler

from lesion_audit.base.errors import require
from lesion_audit.data.schema import MOST_LEVELS

IMAGE_PREFIX = "image:"


def field_names(inputs: pd.DataFrame) -> list[str]:
    return [name for name in inputs if not name.startswith(IMAGE_PREFIX)]


def encoder() -> ColumnTransformer:
    """The usual recipe: numbers filled and scaled, categories one-hot, a blank a category too."""
    numbers = make_pipeline(
        SimpleImputer(strategy="median", keep_empty_features=True), StandardScaler()
    )
    levels = OneHotEncoder(handle_unknown="ignore", max_categories=MOST_LEVELS, sparse_output=False)
    return make_column_transformer(
        (numbers, make_column_selector(dtype_include="number")),
        (levels, make_column_selector(dtype_include="category")),
    )


def hide_at_random(fields: pd.DataFrame, share: float, rng: np.random.Generator) -> pd.DataFrame:
    """Blank each cell independently.

    hide_at_random(cohort.fields, 0.3, np.random.default_rng(0))
    """
    return fields.mask(rng.random(fields.shape) < share)


def hide(fields: pd.DataFrame, names: list[str]) -> pd.DataFrame:
    """Blank these fields in every row.

    fit.predict(hide(cohort.fields, ["age", "sex"]))
    """
    require(names, fields, "field")
    return fields.mask(np.broadcast_to(fields.columns.isin(names), fields.shape))


def in_bins(column: pd.Series, bins: int, reference: pd.Series | None = None) -> pd.Series:
    """A number as its quantile bin among the `reference` values; any other field as it is."""
    if not pd.api.types.is_float_dtype(column):
        return column
    seen = (column if reference is None else reference).dropna()
    edges = np.unique(seen.quantile(np.arange(1, bins) / bins)) if len(seen) else np.empty(0)
    return pd.Series(np.searchsorted(edges, column), column.index).where(column.notna())


def association(first: pd.Series, second: pd.Series) -> float:
    """Cramer's V with Bergsma's bias correction, over the rows where both are filled in.

    association(cohort.answers["age"], cohort.answers["sex"])
    """
    codes = np.stack([pd.factorize(in_bins(each, 4))[0] for each in (first, second)])
    codes = np.stack([pd.factorize(row)[0] for row in codes[:, (codes >= 0).all(axis=0)]])
    rows, levels = codes.shape[1], codes.max(axis=1, initial=0) + 1
    if levels.min() < 2 or levels.max() >= rows:
        return np.nan
    cells, together = np.unique(codes, axis=1, return_counts=True)
    expected = np.bincount(codes[0])[cells[0]] * np.bincount(codes[1])[cells[1]]
    phi_squared = (together**2 / expected).sum() - 1 - (levels - 1).prod() / (rows - 1)
    return float(np.sqrt(max(phi_squared, 0) / (levels - 1 - (levels - 1) ** 2 / (rows - 1)).min()))


def level_codes(fields: pd.DataFrame, training: pd.DataFrame, bins: int) -> np.ndarray:
    """Rows x fields of small integers. 0 is a gap, or a value that training rows seldom hold."""
    columns = []
    for name, column in fields.items():
        levels = in_bins(training[name], bins).value_counts().index[:MOST_LEVELS].sort_values()
        columns.append(levels.get_indexer(in_bins(column, bins, training[name])) + 1)
    return np.stack(columns, axis=1).astype(np.uint8)
