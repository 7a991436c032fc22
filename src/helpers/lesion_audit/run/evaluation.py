"""The subgroup audit of a DataFrame, with no study and no files."""

import warnings
from collections.abc import Sequence
from typing import Any

import pandas as pd

from lesion_audit.base.errors import require
from lesion_audit.run.frames import cohort_of_frame
from lesion_audit.stats.estimate_table import Estimates
from lesion_audit.stats.metrics import BREAKDOWN, METRICS


def evaluate(
    frame: pd.DataFrame, *, metrics: str | Sequence[str] = BREAKDOWN, **options: Any
) -> Estimates:
    """Score any model's predictions, overall and in every group, as `lesion-audit audit` does.

    found = evaluate(frame, label="dx", malignant=["mel"], score="risk", threshold=0.5,
                     patient_id="patient", by=["tone", "sex"])

    The options are those of `audit`: docs/api.md lists them. Nothing is published, so no
    group is too small to show.
    """
    metrics = [metrics] if isinstance(metrics, str) else list(metrics)
    require(metrics, METRICS, "metric")
    cohort = cohort_of_frame(frame, **options)
    doubts = [f"Rows left out, {why}: {n:,}." for why, n in _unasked(cohort.excluded).items()]
    for doubt in [*doubts, *cohort.notes]:
        warnings.warn(doubt, stacklevel=2)
    bootstrap, tables = cohort.bootstrap(), cohort.imported_predictions
    by_group = bootstrap.evaluate(tables, metrics, by=cohort.subgroups)
    by_pair = bootstrap.evaluate(tables, metrics, by=cohort.crossed()).without(attribute="all")
    return Estimates.concat([by_group, by_pair])


def _unasked(excluded: pd.DataFrame) -> pd.Series:
    """How many rows went for each reason other than the caller's own filters."""
    return excluded["reason"][excluded["label"].notna()].value_counts()
