"""The audit of a DataFrame, with no study and no files."""

import warnings
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import pandas as pd

from lesion_audit.base.errors import AuditError, listing, require
from lesion_audit.data import conditions
from lesion_audit.data.cohort import Cohort
from lesion_audit.run.frames import cohort_of_frame
from lesion_audit.stats import comparison, slices
from lesion_audit.stats.estimate_table import Estimates
from lesion_audit.stats.metrics import BREAKDOWN, METRICS, matched_at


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
    require([name for name in metrics if not matched_at(name)], METRICS, "metric")
    cohort = _read(frame, options)
    bootstrap, tables = cohort.bootstrap(), cohort.imported_predictions
    by_group = bootstrap.evaluate(tables, metrics, by=cohort.subgroups)
    by_pair = bootstrap.evaluate(tables, metrics, by=cohort.crossed()).without(attribute="all")
    return Estimates.concat([by_group, by_pair])


def find_failures(frame: pd.DataFrame, *, depth: int = 3, **options: Any) -> Estimates:
    """The slices on which each model misses cancers or raises false alarms, worst first.

    found = find_failures(frame, label="dx", malignant=["mel"], score="risk",
                          patient_id="patient", by=["tone", "sex"], fields=["age", "site"])

    The options are `evaluate`'s. A slice joins up to `depth` conditions on `by`, `bins` and
    `fields`. docs/failures.md explains the result.
    """
    if depth not in (1, 2, 3):
        raise AuditError(f"`depth=` takes 1, 2 or 3, not {depth!r}.")
    cohort = _read(frame, options)
    if cohort.subgroups.columns.empty and cohort.fields.columns.empty:
        raise AuditError("Say which columns to search, with `by=`, `bins=` or `fields=`.")
    tables, diagnoses = cohort.imported_predictions, conditions.diagnoses_of(cohort)
    found = slices.search(tables, conditions.of(cohort), cohort.malignant, diagnoses, depth)
    # Those are rows of our own sorted copy, which would pick the wrong ones from the frame.
    items = [replace(item, keys={k: item[k] for k in item.keys if k != "rows"}) for item in found]
    return replace(found, items=items)


def compare(
    frame: pd.DataFrame,
    *,
    baseline: str = "",
    margin: float = 0.05,
    matched_sensitivity: float = 0.95,
    **options: Any,
) -> Estimates:
    """Paired differences between models, overall and in every group, each with a verdict.

    found = compare(frame, label="dx", malignant=["mel"], score=["old", "new"],
                    threshold=[0.5, 0.3], patient_id="patient", by="tone")

    The options are `evaluate`'s. A loss shown to be under `margin` is "no worse".
    docs/failures.md explains the result.
    """
    for name, value in {"margin": margin, "matched_sensitivity": matched_sensitivity}.items():
        if not (isinstance(value, float) and 0 < value < 1):
            raise AuditError(f"`{name}=` takes a number between 0 and 1, not {value!r}.")
    cohort = _read(frame, options)
    if len(tables := cohort.imported_predictions) < 2:
        raise AuditError("A comparison needs two models: give `score=`, `predicted=` or `model=`.")
    bootstrap, pairs = cohort.bootstrap(), comparison.pairs(tables, list(tables), baseline)
    found = comparison.differences(bootstrap, tables, pairs, cohort.subgroups, matched_sensitivity)
    return comparison.judge(found, margin)


def _read(frame: pd.DataFrame, options: dict[str, Any]) -> Cohort:
    cohort = cohort_of_frame(frame, **options)
    doubts = [f"Rows left out, {why}: {n:,}." for why, n in _unasked(cohort.excluded).items()]
    if "diagnosis" in cohort.rows:
        others = sorted(set(cohort.rows["diagnosis"][~cohort.rows["cancer"]]))
        if len(others) > 1 and "classes" not in options:
            doubts.append(f"Counted as not cancer: {listing(others, 30)}.")
    for doubt in [*doubts, *cohort.notes]:
        warnings.warn(doubt, stacklevel=3)
    return cohort


def _unasked(excluded: pd.DataFrame) -> pd.Series:
    """How many rows went for each reason other than the caller's own filters."""
    return excluded["reason"][excluded["label"].notna()].value_counts()
