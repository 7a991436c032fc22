"""What was read as it stands in a table of predictions, but may not be what its owner meant."""

import re
from collections.abc import Iterator

import numpy as np
import pandas as pd

from lesion_audit.data import ids, parsing
from lesion_audit.data.joined_table import JoinedTable
from lesion_audit.data.schema import StudySpec

PERSON_COLUMN = (
    r"(?i)(^|[\W_])(p?id|mrn|subject|participant|person|record|case)([\W_]|$)|pa[tcz]ient"
)


def doubts(
    sheet: JoinedTable, rows: pd.DataFrame, imported: pd.DataFrame, study: StudySpec
) -> list[str]:
    """Sentences for the report. They name columns and models, and never a row's values."""
    unused = [
        f"{count:,} rows of {file} have no prediction, and were not used."
        for file, count in sheet.unused.items()
        if count
    ]
    return [
        *_reversed_models(rows, imported),
        *_numbered_decisions(sheet, rows, study),
        *_overlooked_patients(sheet, rows, study),
        *unused,
    ]


def _reversed_models(rows: pd.DataFrame, imported: pd.DataFrame) -> Iterator[str]:
    malignant = rows["label"][rows["cancer"]].unique()
    scores = [f"p_{name}" for name in malignant if f"p_{name}" in imported]
    for model, own in imported.groupby("model", sort=False):
        cancer = rows["cancer"][own.index].to_numpy()
        if scores and _worse_than_chance(own[scores].sum(axis=1), cancer):
            yield (
                f"The scores of {model} are lower for cancers than for other lesions, so they may "
                "be reversed. They were read as chances of cancer."
            )
        elif _worse_than_chance(own["predicted"].isin(malignant), cancer):
            yield f"The decisions of {model} are worse than chance, so they may be reversed."


def _worse_than_chance(score: pd.Series, cancer: np.ndarray) -> bool:
    """Whether the AUROC is two standard errors under 0.5, by the rank-sum test."""
    ranks, cancers, others = score.rank().to_numpy(), cancer.sum(), (~cancer).sum()
    if not cancers or not others:
        return False
    spread = np.sqrt(ranks.var(ddof=1) * cancers * others / len(ranks))
    return bool(ranks[cancer].sum() - cancers * ranks.mean() < -2 * spread)


def _numbered_decisions(sheet: JoinedTable, rows: pd.DataFrame, study: StudySpec) -> Iterator[str]:
    """Beside classes with names, 0 and 1 could also be places in a list of the classes."""
    assert study.predictions
    labels = rows.get("diagnosis", rows["label"])
    for name in study.predictions.predicted:
        calls = sheet.cells[sheet.predictions_in(name)][rows.index]
        if parsing.among(calls, ["0", "1"]).all() and not (
            parsing.is_boolean(labels) or parsing.among(labels, ["0", "1"]).any()
        ):
            yield f"In the column '{name}', 1 was read as cancer and 0 as not cancer."


def _overlooked_patients(sheet: JoinedTable, rows: pd.DataFrame, study: StudySpec) -> Iterator[str]:
    assert study.predictions
    spec, model = study.cohort, study.predictions.model
    if spec.patient_id:
        return
    table = sheet.cells.loc[rows.index]
    for name in table.columns.difference([*spec.id_columns, *study.predictions.columns]):
        if re.search(PERSON_COLUMN, name) and ids.looks_like_ids(table[name]):
            named = table[table[name] != ""]
            if named.duplicated([name, model] if model else name).any():
                yield (
                    f"The column '{name}' repeats as a patient id would. If it is one, these "
                    "intervals are too narrow until it is named as the patient id."
                )
