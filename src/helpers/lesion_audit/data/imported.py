"""Predictions made elsewhere, read from the columns of a user's table."""

import re

import numpy as np
import pandas as pd

from lesion_audit.base.errors import AuditError, listing
from lesion_audit.data import advice, parsing
from lesion_audit.data.joined_table import JoinedTable
from lesion_audit.data.labels import declared_classes
from lesion_audit.data.schema import CohortSpec, Imported

CANCER, OTHER = "cancer", "not cancer"


def model_names(sheet: JoinedTable, spec: Imported | None) -> pd.Series:
    """The model of each row of a long file; "" for each row of any other."""
    if not (spec and spec.model):
        return pd.Series("", sheet.cells.index)
    with sheet.placing_faults():
        return parsing.categories(sheet.cells[spec.model]).replace("", "unnamed")


def read_imported(
    sheet: JoinedTable, rows: pd.DataFrame, spec: Imported, cohort: CohortSpec
) -> pd.DataFrame:
    """Columns model, predicted and p_<class>, under the index of `rows`.

    Where the predictions only say cancer or not, the labels in `rows` are reduced to match, and
    kept as `diagnosis`.
    """
    columns = {name: sheet.predictions_in(name) for name in spec.columns}
    if same := [name for name in columns.values() if name in cohort.label_columns]:
        raise AuditError(f"'{same[0]}' cannot be both the label and the prediction.")
    if rows["cancer"].nunique() < 2:
        side = "Every" if rows["cancer"].all() else "No"
        raise AuditError(f"{side} row is a cancer. Check {advice.setting('malignant')}.")
    table = {name: sheet.cells[column][rows.index] for name, column in columns.items()}
    held = parsing.natural_order(rows["label"].unique())
    known = parsing.natural_order({*held, *declared_classes(cohort)})
    cancer_by_class = pd.Series({name: name in cohort.malignant for name in known})
    scores = sheet.read(dict.fromkeys(spec.score, lambda name: _filled_numbers(table[name])))
    calls = sheet.read(dict.fromkeys(spec.predicted, lambda name: _calls(table[name], known)))
    sheet.refuse()
    calls, scores = calls.loc[rows.index], scores.loc[rows.index]
    by_class = _columns_by_class(scores, held, known)
    if by_class and not (abs(scores - 0.5) <= 0.5 + 1e-6).all(axis=None):
        raise AuditError(
            f"{listing(spec.score)} must be probabilities, from 0 to 1. Apply softmax to logits."
        )
    models = ["model"] if by_class else spec.score or spec.predicted
    if spec.predicted and len(spec.predicted) != len(models):
        raise AuditError(
            f"{len(models)} models have scores, so give as many predicted columns, or none."
        )
    if by_class:
        scores = scores[list(by_class.values())].set_axis(list(by_class), axis=1)
        if spec.threshold is not None and len(by_class) > 2:
            raise AuditError("A threshold needs one cancer score, not a column for each class.")
        if spec.threshold is None and not spec.predicted:
            calls = scores.idxmax(axis=1).to_frame()

    # Classes are kept only if the predictions speak of just those that some row has.
    scores_fit = list(by_class) == held or not spec.score
    if scores_fit and calls.size and calls.isin(held).all(axis=None):
        tables = [scores.add_prefix("p_").assign(predicted=calls[name]) for name in calls]
    else:
        if by_class:
            scores = scores.loc[:, cancer_by_class[scores.columns]].sum(axis=1).to_frame("model")
        positive, negative = CANCER, OTHER
        if len(held) == len(by_class or held) == 2:
            negative, positive = cancer_by_class[held].sort_values().index
        else:
            rows["diagnosis"] = rows["label"]
        rows["label"] = np.where(rows["cancer"], positive, negative)
        meaning = {CANCER: True, OTHER: False} | cancer_by_class.to_dict()
        calls = calls.apply(lambda call: call.map(meaning).map({True: positive, False: negative}))
        tables = [
            _binary(scores.get(model), calls, number, spec.threshold, positive, negative)
            for number, model in enumerate(models)
        ]

    named = model_names(sheet, spec)[rows.index] if spec.model else None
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


def _columns_by_class(scores: pd.DataFrame, held: list[str], known: list[str]) -> dict[str, str]:
    """Each class's column, if the columns are named after the classes; empty if they are models."""

    def named_class(column: str) -> str | None:
        for name in sorted(known, key=len, reverse=True):
            word = re.escape(name)
            if re.fullmatch(rf"(?is)(.*[\W_])?{word}[)\]]?|{word}[\W_].*", column):
                return name
        return None

    columns = list(scores)
    found = {name: column for column in columns if (name := named_class(column))}
    sum_to_one = len(columns) > 1 and np.allclose(scores.sum(axis=1), 1, atol=0.05)
    # With classes 0 and 1, model_0 and model_1 could as well be two models.
    numbered = all(name.isdecimal() for name in known)
    if numbered and not sum_to_one and len(found) == len(columns) > 1:
        raise AuditError(
            f"{listing(columns)} are numbered like the classes, but do not sum to 1. "
            "If they are models, rename them; if classes, give probabilities."
        )
    if not sum_to_one and (numbered or len(found) < 2):
        return {}
    if absent := [name for name in held if name not in found]:
        raise AuditError(
            f"The scores {listing(columns)} are one for each class, but none is for "
            f"{listing(absent)}. Start or end each column's name with its class, or give "
            f"{advice.setting('score')} one cancer score alone."
        )
    spare = [column for column in columns if column not in found.values()]
    if any(map(named_class, spare)):
        raise AuditError(
            f"{listing(columns)} hold more than one score for a class. Give one model's columns, "
            f"or stack the models in a long file and name them with {advice.setting('model')}."
        )
    if spare:
        name, column = next(iter(found.items()))  # p_mel shows that p_df is for df
        start, *_, end = re.split(re.escape(name), column, flags=re.IGNORECASE)
        others = [each.removeprefix(start).removesuffix(end) for each in spare]
        raise AuditError(
            f"The scores are one for each class, but no row has the class of {listing(spare)}. "
            f"List every class with {advice.setting('classes', [*known, *others])}, and each "
            f"cancer with {advice.setting('malignant')}."
        )
    return {name: found[name] for name in known if name in found}


def _filled_numbers(column: pd.Series) -> pd.Series:
    def remedy(cells: pd.Series) -> str:
        leaving = advice.excluding(cells.name, parsing.commonest(cells))
        return f"Fill in the scores, or leave these rows out with {leaving}."

    if len(empty := column[column == ""]):
        parsing.refuse_cells(empty, "a score is missing", remedy(empty))
    return parsing.numbers(column, remedy)


def _calls(column: pd.Series, classes: list[str]) -> pd.Series:
    """Class names; or, of a yes-or-no column, cancer and not cancer."""
    leaving = advice.excluding(column.name, [""])
    parsing.refuse_cells(
        column[column == ""],
        "a decision is missing",
        f"Fill in the decisions, or leave these rows out with {leaving}.",
    )
    if parsing.is_boolean(column) and parsing.is_boolean(pd.Series(classes)):
        column = parsing.one_spelling(column, classes)
    calls = parsing.categories(column, [CANCER, OTHER, *classes])
    if (
        not calls.isin(classes).all()
        and parsing.is_boolean(column)
        and not calls.isin(classes).any()
    ):
        calls = parsing.booleans(column).map({"True": CANCER, "False": OTHER})
    if len(stray := column[~calls.isin([*classes, CANCER, OTHER])]):
        example = advice.recoding(column.name, {parsing.commonest(stray)[0]: classes[0]})
        parsing.refuse_cells(
            stray,
            f"neither yes or no, nor one of the labels {listing(classes)}",
            f"Recode each decision to its class, as in {example}; or, if no row has that "
            f"class, list every class with {advice.setting('classes')}.",
        )
    return calls


def _binary(
    score: pd.Series | None,
    calls: pd.DataFrame,
    number: int,
    threshold: float | None,
    positive: str,
    negative: str,
) -> pd.DataFrame:
    if score is None:
        return calls.iloc[:, number].to_frame("predicted")
    table = pd.DataFrame({f"p_{positive}": score, f"p_{negative}": 1 - score})
    if calls.size:
        return table.assign(predicted=calls.iloc[:, number])
    is_probability = score.between(0, 1).all()
    if threshold is None and not is_probability:
        raise AuditError(
            f"'{score.name}' is not a probability, so give {advice.setting('threshold')} or "
            f"{advice.setting('predicted')}."
        )
    threshold = 0.5 if threshold is None else threshold
    if is_probability and not 0 <= threshold <= 1:
        raise AuditError(
            f"'{score.name}' runs from 0 to 1, and so must {advice.setting('threshold')}."
        )
    return table.assign(predicted=np.where(score >= threshold, positive, negative))
