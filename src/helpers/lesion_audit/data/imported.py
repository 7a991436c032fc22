"""Predictions made elsewhere, read from the columns of a user's table."""

import re
from collections.abc import Sequence

import numpy as np
import pandas as pd

from lesion_audit.base.errors import AuditError, listing
from lesion_audit.data import parsing
from lesion_audit.data.joined_table import JoinedTable
from lesion_audit.data.schema import Imported

CANCER, OTHER = "cancer", "not cancer"


def read_imported(sheet: JoinedTable, rows: pd.DataFrame, spec: Imported) -> pd.DataFrame:
    """Columns model, predicted and p_<class>, under the index of `rows`.

    Where the predictions only say cancer or not, the labels in `rows` are reduced to match.
    """
    table = sheet.cells.loc[rows.index]
    classes = parsing.natural_order(rows["label"].unique())
    scores = sheet.read(dict.fromkeys(spec.score, lambda name: _filled_numbers(table[name])))
    sheet.refuse()
    by_class = columns_by_class(spec.score, classes)
    # With classes 0 and 1, model_0 and model_1 could as well be two models.
    numbered = all(name.isdecimal() for name in classes)
    if by_class and numbered and not np.allclose(scores.sum(axis=1), 1, atol=0.05):
        raise AuditError(
            f"{listing(spec.score)} are numbered like the classes, but do not sum to 1. "
            "If they are models, rename them; if classes, give probabilities."
        )
    if by_class and not (abs(scores - 0.5) <= 0.5 + 1e-6).all(axis=None):
        raise AuditError(
            f"{listing(spec.score)} must be probabilities, from 0 to 1. Apply softmax to logits."
        )
    models = ["model"] if by_class else spec.score or spec.predicted
    if spec.predicted and len(spec.predicted) != len(models):
        raise AuditError(
            f"{len(models)} models have scores, so give as many predicted columns, or none."
        )
    cancer_by_class = rows.groupby("label")["cancer"].first()
    calls = sheet.read(
        dict.fromkeys(spec.predicted, lambda name: _calls(table[name], cancer_by_class))
    )
    sheet.refuse()
    calls, scores = calls.loc[rows.index], scores.loc[rows.index]

    two_way = not by_class and (bool(spec.score) or not calls.isin(classes).all(axis=None))
    if two_way or (by_class and not calls.isin(classes).all(axis=None)):
        if by_class:
            scores = pd.DataFrame(
                {"model": scores[[by_class[c] for c in classes if cancer_by_class[c]]].sum(axis=1)}
            )
        names = {cancer: c for c, cancer in cancer_by_class.items()} if len(classes) == 2 else {}
        positive, negative = (names[True], names[False]) if len(names) == 2 else (CANCER, OTHER)
        rows["label"] = np.where(rows["cancer"], positive, negative)
        meaning = cancer_by_class.to_dict() | {CANCER: True, OTHER: False}
        calls = calls.apply(lambda call: call.map(meaning).map({True: positive, False: negative}))
        tables = [
            _binary(scores.get(m), calls, n, spec, positive, negative) for n, m in enumerate(models)
        ]
    elif by_class:
        if spec.threshold is not None and len(classes) > 2:
            raise AuditError("A threshold needs one cancer score, not a column for each class.")
        p = scores[[by_class[name] for name in classes]].set_axis(classes, axis=1)
        call = calls.iloc[:, 0] if spec.predicted else p.idxmax(axis=1)
        if spec.threshold is not None and not spec.predicted:
            negative, positive = cancer_by_class.sort_values().index
            call = (p[positive] >= spec.threshold).map({True: positive, False: negative})
        tables = [p.add_prefix("p_").assign(predicted=call)]
    else:
        tables = [calls[name].to_frame("predicted") for name in models]

    named = parsing.categories(table[spec.model]).replace("", "unnamed") if spec.model else None
    for model, each in zip(models, tables, strict=True):
        each["model"] = (
            model if named is None else named if len(models) == 1 else named + f", {model}"
        )
    found = (
        pd.concat(tables).sort_values("model", kind="stable") if spec.model else pd.concat(tables)
    )
    kind = pd.CategoricalDtype(parsing.natural_order(rows["label"].unique()))
    order = [f"p_{name}" for name in kind.categories if f"p_{name}" in found]
    return found.astype({"predicted": kind})[["model", "predicted", *order]]


def columns_by_class(columns: Sequence[str], classes: Sequence[str]) -> dict[str, str]:
    """Each class's column, if the columns are named after the classes; otherwise empty."""

    def named_class(column: str) -> str | None:
        for name in sorted(classes, key=len, reverse=True):
            word = re.escape(name)
            if re.fullmatch(rf"(?is)(.*[\W_])?{word}[)\]]?|{word}[\W_].*", column):
                return name
        return None

    found = {named_class(column): column for column in columns}
    if None in found or len(found) < max(len(columns), 2):
        return {}
    if absent := [name for name in classes if name not in found]:
        raise AuditError(
            f"The score columns are named after classes, but none is for {listing(absent)}."
        )
    return {name: found[name] for name in classes}


def _filled_numbers(column: pd.Series) -> pd.Series:
    parsing.refuse_cells(
        column[column == ""], "a score is missing; fill it in, or filter the row out"
    )
    return parsing.numbers(column)


def _calls(column: pd.Series, cancer_by_class: pd.Series) -> pd.Series:
    """Class names; or, of a yes-or-no column, cancer and not cancer."""
    classes = list(cancer_by_class.index)
    if parsing.is_boolean(column) and parsing.is_boolean(pd.Series(classes)):
        column = parsing.one_spelling(column, classes)
    calls = parsing.categories(column, classes)
    if (
        not calls.isin(classes).all()
        and parsing.is_boolean(column)
        and not calls.isin(classes).any()
    ):
        calls = parsing.booleans(column).map({"True": CANCER, "False": OTHER})
    stray = column[~calls.isin([*classes, CANCER, OTHER])]
    parsing.refuse_cells(stray, f"neither yes or no, nor one of the labels {listing(classes)}")
    return calls


def _binary(
    score: pd.Series | None,
    calls: pd.DataFrame,
    number: int,
    spec: Imported,
    positive: str,
    negative: str,
) -> pd.DataFrame:
    if score is None:
        return calls.iloc[:, number].to_frame("predicted")
    table = pd.DataFrame({f"p_{positive}": score, f"p_{negative}": 1 - score})
    if spec.predicted:
        return table.assign(predicted=calls.iloc[:, number])
    if spec.threshold is None and not score.between(0, 1).all():
        raise AuditError(
            f"'{score.name}' is not a probability, so give --threshold or --predicted."
        )
    threshold = 0.5 if spec.threshold is None else spec.threshold
    return table.assign(predicted=np.where(score >= threshold, positive, negative))
