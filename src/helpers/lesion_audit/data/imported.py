"""Predictions made elsewhere, read from the columns of a user's table."""

import re
from itertools import zip_longest

import numpy as np
import pandas as pd

from lesion_audit.base.errors import AuditError, listing
from lesion_audit.data import advice, parsing
from lesion_audit.data.joined_table import JoinedTable
from lesion_audit.data.labels import declared_classes
from lesion_audit.data.schema import CohortSpec, Imported
from lesion_audit.data.splits import linked_groups
from lesion_audit.stats.thresholds import held_out_thresholds, threshold_for

CANCER, OTHER = "cancer", "not cancer"
SIDES = {"malignant": CANCER, "benign": OTHER}


def model_names(sheet: JoinedTable, spec: Imported | None) -> pd.Series:
    """The model of each row of a long file; "" for each row of any other."""
    if not (spec and spec.model):
        return pd.Series("", sheet.cells.index)
    with sheet.placing_faults():
        return parsing.categories(sheet.cells[spec.model]).replace("", "unnamed")


def read_imported(
    sheet: JoinedTable, rows: pd.DataFrame, spec: Imported, cohort: CohortSpec
) -> pd.DataFrame:
    """Columns model, predicted, p_<class> and any threshold, under the index of `rows`.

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
    named = model_names(sheet, spec)[rows.index]
    scores = sheet.read(dict.fromkeys(spec.score, lambda n: _scores(table[n], named, spec)))
    calls = sheet.read(dict.fromkeys(spec.predicted, lambda name: _calls(table[name], known)))
    sheet.refuse()
    calls, scores = calls.loc[rows.index], scores.loc[rows.index]
    by_class = _columns_by_class(scores, held, known)
    if by_class and not (abs(scores - 0.5) <= 0.5 + 1e-6).all(axis=None):
        raise AuditError(
            f"{listing(spec.score)} must be probabilities, from 0 to 1. Apply softmax to logits."
        )
    scored = ["model"] if by_class else spec.score
    decided_by = _decision_columns(scored, spec)
    if by_class:
        scores = scores[list(by_class.values())].set_axis(list(by_class), axis=1)
        if spec.threshold is not None and len(by_class) > 2:
            raise AuditError("A threshold needs one cancer score, not a column for each class.")
        if not _sets_thresholds(spec) and not spec.predicted:
            calls, decided_by = scores.idxmax(axis=1).to_frame("model"), {"model": "model"}

    # Classes are kept only if the predictions speak of just those that some row has.
    scores_fit = list(by_class) == held or not spec.score
    positive, negative = CANCER, OTHER
    if scores_fit and all(decided_by.values()) and calls.isin(held).all(axis=None):
        tables = dict.fromkeys(scored, scores.add_prefix("p_"))
    else:
        if by_class:
            scores = scores.loc[:, cancer_by_class[scores.columns]].sum(axis=1).to_frame("model")
        if len(held) == len(by_class or held) == 2:
            negative, positive = cancer_by_class[held].sort_values().index
        else:
            rows["diagnosis"] = rows["label"]
        rows["label"] = np.where(rows["cancer"], positive, negative)
        meaning = {CANCER: True, OTHER: False} | cancer_by_class.to_dict()
        calls = calls.apply(lambda call: call.map(meaning).map({True: positive, False: negative}))
        tables = {
            model: pd.DataFrame({f"p_{positive}": score, f"p_{negative}": 1 - score})
            for model, score in scores.items()
        }

    def name_of(model: str) -> pd.Series | str:
        return model if not spec.model else named if len(decided_by) == 1 else named + f", {model}"

    parts = []
    for number, (model, column) in enumerate(decided_by.items()):
        own = tables.get(model, rows[[]]).assign(model=name_of(model))
        if column:
            parts.append(own.assign(predicted=calls[column]))
            continue
        given = _given_thresholds(spec, scored, named, number)
        called, threshold = _cut(scores[model], rows, named, given, spec.target_sensitivity)
        parts.append(
            own.assign(predicted=np.where(called, positive, negative), threshold=threshold)
        )
    found = pd.concat(parts)
    kind = pd.CategoricalDtype(parsing.natural_order(rows["label"].unique()))
    order = [f"p_{name}" for name in kind.categories if f"p_{name}" in found]
    if spec.model:  # the first model is the audited one, so those with scores lead
        found = found.assign(bare=found[order].isna().all(axis=1))
        found = found.sort_values(["bare", "model"], kind="stable")
    return found.astype({"predicted": kind}).filter(["model", "predicted", *order, "threshold"])


def _sets_thresholds(spec: Imported) -> bool:
    return spec.threshold is not None or spec.target_sensitivity is not None


def _decision_columns(scored: list[str], spec: Imported) -> dict[str, str]:
    """Each model's column of decisions, or "". A column that no score takes is a model itself."""
    threshold, target = advice.setting("threshold"), advice.setting("target_sensitivity")
    if spec.threshold is not None and spec.target_sensitivity is not None:
        raise AuditError(f"Give {threshold} or {target}, not both.")
    if spec.target_sensitivity == 0:
        raise AuditError(f"{target} must be above 0.")
    if _sets_thresholds(spec) and not scored:
        raise AuditError(f"{threshold} and {target} need {advice.setting('score')}.")
    taken = [] if _sets_thresholds(spec) else spec.predicted[: len(scored)]
    if 0 < len(taken) < len(scored):
        raise AuditError(
            f"{len(scored)} models have scores, so give as many predicted columns, or none. If "
            f"{listing(taken)} is somebody else's call, give the scores a {threshold}."
        )
    others = spec.predicted[len(taken) :]
    if twice := [name for name in others if name in scored]:
        raise AuditError(f"'{twice[0]}' would be the name of two models.")
    return dict(zip_longest(scored, taken, fillvalue="")) | {name: name for name in others}


def _given_thresholds(
    spec: Imported, scored: list[str], named: pd.Series, number: int
) -> pd.Series | float | None:
    """Of the `number`th score. A list follows the scores, or a long file's models by name."""
    if not isinstance(spec.threshold, list):
        return spec.threshold
    by_name = spec.model and len(scored) == 1
    models = sorted(named.unique()) if by_name else scored
    if len(spec.threshold) != len(models):
        raise AuditError(
            f"{advice.setting('threshold')} takes one number, or one for each of: "
            f"{listing(models)}."
        )
    if by_name:
        return named.map(dict(zip(models, spec.threshold, strict=True)))
    return spec.threshold[number]


def _cut(
    score: pd.Series,
    rows: pd.DataFrame,
    named: pd.Series,
    given: pd.Series | float | None,
    sensitivity: float | None,
) -> tuple[pd.Series, pd.Series]:
    """Which rows are called cancer, and the threshold that their model would use on new ones."""
    threshold = pd.Series(0.5 if given is None else given, score.index, float)
    if sensitivity is None:
        for _, own in score.groupby(named):
            is_probability = own.between(0, 1).all()
            if given is None and not is_probability:
                raise AuditError(
                    f"'{score.name}' is not a probability, so give {advice.setting('threshold')} "
                    f"or {advice.setting('predicted')}."
                )
            if is_probability and not threshold[own.index].between(0, 1).all():
                raise AuditError(
                    f"'{score.name}' runs from 0 to 1, and so must {advice.setting('threshold')}."
                )
        return score >= threshold, threshold
    ids = rows.filter(["patient_id", "lesion_id", "image_id"])
    unit = ids.iloc[:, 0].where(ids.iloc[:, 0] != "", rows["image_id"])
    patient = pd.Series(linked_groups(rows.filter(["photo"]).assign(unit=unit)), rows.index)
    held_out = threshold.copy()
    for _, own in score.groupby(named):
        cancer, folds = rows["cancer"][own.index], patient[own.index]
        if folds[cancer].nunique() < 2:
            raise AuditError(
                f"{advice.setting('target_sensitivity')} needs two patients with cancer or more "
                f"for each model. Give {advice.setting('threshold')} instead."
            )
        held_out[own.index] = held_out_thresholds(own, cancer, folds, sensitivity)
        threshold[own.index] = threshold_for(own[cancer], sensitivity)
    return score >= held_out, threshold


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


def _scores(column: pd.Series, named: pd.Series, spec: Imported) -> pd.Series:
    """No score may be missing, but in a long file with decisions a model may have none at all."""

    def remedy(cells: pd.Series) -> str:
        if len(listed := parsing.commonest(cells)) < cells.nunique():
            return "Save the scores as plain numbers."
        leaving = advice.excluding(cells.name, listed)
        return f"Fill in the scores, or leave these rows out with {leaving}."

    missing = column == ""
    own_calls = len(spec.score) == len(spec.predicted) == 1 and not _sets_thresholds(spec)
    if own_calls and not missing.all():
        missing &= ~missing.groupby(named).transform("all")
    if len(empty := column[missing]):
        parsing.refuse_cells(empty, "a score is missing", remedy(empty))
    scores = parsing.numbers(column, remedy)
    beyond = scores.notna() & ~scores.between(0, 1)
    if scores[beyond].nunique() == 1 and (scores[beyond] % 1 == 0).all() and scores.nunique() > 12:
        fault = "the only value outside 0 to 1, and probably a filler for 'no score'"
        parsing.refuse_cells(column[beyond], fault, remedy(column[beyond]))
    return scores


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
    if not calls.isin(classes).any() and parsing.among(column, SIDES).all():
        calls = parsing.canonicals(column).map(SIDES)
    if len(stray := column[~calls.isin([*classes, CANCER, OTHER])]):
        example = advice.recoding(column.name, dict.fromkeys(parsing.commonest(stray), "CLASS"))
        parsing.refuse_cells(
            stray,
            f"neither yes or no, nor one of the labels {listing(classes)}",
            f"Recode each decision to its class, as in {example}; or, if no row has that "
            f"class, list every class with {advice.setting('classes')}.",
        )
    return calls
