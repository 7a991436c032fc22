"""Paired differences between models, and whether one may stand in for another.

found = comparison.differences(bootstrap, predictions, [("new", "old")], cohort.subgroups)
comparison.judge(found, margin=0.05)
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import combinations, product

import pandas as pd

from lesion_audit.base.errors import require
from lesion_audit.base.privacy import NOT_RECORDED
from lesion_audit.stats.bootstrap import Bootstrap
from lesion_audit.stats.estimate import Estimate
from lesion_audit.stats.estimate_table import Estimates
from lesion_audit.stats.metrics import ALL

OF_CALLS = ["cancer_sensitivity", "cancer_specificity"]
OF_SCORES = ["cancer_auroc", "matched_specificity"]
RECORDED = "recorded"
MOST_IN_ALL_PAIRS = 5
Pair = tuple[str, str]  # model, versus
Tables = Mapping[str, pd.DataFrame]


def pairs(predictions: Tables, judged: Sequence[str], baseline: str = "") -> list[Pair]:
    """Each model against the `baseline`; or each judged one against all before it and the rest.

    Calls with no score, such as a clinician's, come before any model.
    """
    ordered = sorted(judged, key=lambda model: _has_scores(predictions[model]))
    if baseline or len(ordered) > MOST_IN_ALL_PAIRS:
        require([baseline := baseline or ordered[0]], predictions, "model")
        return [(model, baseline) for model in predictions if model != baseline]
    among = [(later, earlier) for earlier, later in combinations(ordered, 2)]
    return [*among, *product(judged, (model for model in predictions if model not in judged))]


def differences(
    bootstrap: Bootstrap,
    predictions: Tables,
    pairs: Sequence[Pair],
    groups: pd.DataFrame,
    sensitivity: float = 0.95,
) -> Estimates:
    """`model` minus `versus`, on the images that both scored: for everyone, and in each group.

    `matched_specificity` is the specificity with each model set to this `sensitivity` there.
    """
    if bootstrap.ids_are_real:  # on different images, a difference may be one of patients
        pairs = [(a, b) for a, b in pairs if predictions[a].index.isin(predictions[b].index).any()]
    whole = [pair for pair in pairs if _shared(predictions, pair) is None]
    tables = {model: predictions[model] for pair in whole for model in pair}
    scored = _scored(bootstrap, tables, groups, sensitivity)
    found = []
    for pair in pairs:
        own = scored
        if (shared := _shared(predictions, pair)) is not None:
            # Each model's rates on all its rows are published too, and would give away the rest.
            if not _may_narrow(bootstrap, predictions, pair, shared, groups[[]]):
                continue
            kept = [
                n for n in groups if _may_narrow(bootstrap, predictions, pair, shared, groups[[n]])
            ]
            narrowed = {model: predictions[model].loc[shared] for model in pair}
            own = _scored(bootstrap, narrowed, groups[kept], sensitivity)
        with_scores = all(_has_scores(predictions[model]) for model in pair)
        metrics = [*OF_CALLS, *OF_SCORES] if with_scores else OF_CALLS
        found.append(own.where(metric=metrics).differences("model", [pair]))
    keys = ["model", "versus", "attribute", "group", "metric"]
    known = {"metric": {*OF_CALLS, *OF_SCORES}, "attribute": {ALL}, "group": {ALL}}
    known |= {"model": set(predictions), "versus": set(predictions)}
    every = Estimates([item for part in found for item in part], keys, known=known)
    return every.grouped_by("model", "versus", "attribute", "group")


def _has_scores(table: pd.DataFrame) -> bool:
    return bool(table.filter(regex="^p_").notna().any(axis=None))


def _shared(predictions: Tables, pair: Pair) -> pd.Index | None:
    """The rows that both models scored, if those are only some of them."""
    first, second = (predictions[model].index.unique() for model in pair)
    shared = first.intersection(second)
    return shared if 0 < len(shared) < max(len(first), len(second)) else None


def _may_narrow(
    bootstrap: Bootstrap, predictions: Tables, pair: Pair, shared: pd.Index, groups: pd.DataFrame
) -> bool:
    return all(
        bootstrap.privacy.allows(
            table["patient_id"],
            pd.Series(table.index.isin(shared)),
            table["label"].isin(bootstrap.malignant),
            *(column.loc[table.index] for _, column in groups.items()),
        )
        for table in map(predictions.__getitem__, pair)
    )


def _scored(
    bootstrap: Bootstrap, tables: Tables, groups: pd.DataFrame, sensitivity: float
) -> Estimates:
    """In each group, and among all who have an attribute `recorded` where some do not."""
    matched = f"cancer_specificity@{sensitivity}"
    metrics = [*OF_CALLS, "cancer_auroc", matched]
    parts = [bootstrap.evaluate(tables, metrics, by=groups)]
    recorded = {
        name: column.astype(str).where(column == NOT_RECORDED, RECORDED)
        for name, column in groups.items()
        if NOT_RECORDED in (held := set(column.unique())) and RECORDED not in held and len(held) > 2
    }
    if recorded and tables:
        parts.append(
            bootstrap.evaluate(tables, metrics, by=pd.DataFrame(recorded)).where(group=RECORDED)
        )
    found = Estimates.concat(parts)
    return found.assign(metric=lambda e: OF_SCORES[1] if e["metric"] == matched else e["metric"])


def verdict(difference: Estimate, margin: float) -> str:
    """By the whole interval. A loss that is shown to be under the margin is `no worse`."""
    if difference.against(0) == "higher":
        return "better"
    if difference.low > -margin:
        return "no worse"
    return "worse" if difference.against(0) == "lower" else "inconclusive"


def judge(found: Estimates, margin: float) -> Estimates:
    """With corrected intervals and verdicts, and then each pair the other way round.

    Everyone's figures are the primary ones, and are corrected only for the number of pairs. A
    pair's groups are one family.
    """

    def place(item: Estimate) -> tuple[str, ...]:
        return tuple(item[key] for key in found.keys)

    families = list(found.where(attribute=ALL).split("metric").values())
    for own in found.without(attribute=ALL).split("model").values():
        families += own.split("versus").values()
    corrected = {place(item): item for family in families for item in family.corrected()}
    forward = [corrected[place(item)] for item in found]
    both = replace(found, items=[*forward, *map(_reversed, forward)])
    return both.annotate(verdict=lambda item: verdict(item, margin))


def _reversed(item: Estimate) -> Estimate:
    keys = {**item.keys, "model": item["versus"], "versus": item["model"]}
    return replace(-item, bounds=(-item.high, -item.low), keys=keys)


def who_is_right(predictions: Tables, pair: Pair, malignant: Sequence[str]) -> pd.DataFrame:
    """For each image that both called: `cancer`, and whether `model` and `versus` are right.

    Rows with no image in common are matched by patient, if each has one row and one diagnosis.
    """
    first, second = (predictions[model] for model in pair)
    if not first.index.isin(second.index).any():
        theirs, ours = (
            pd.MultiIndex.from_frame(table[["patient_id", "label"]]) for table in (second, first)
        )
        if first["patient_id"].is_unique and theirs.is_unique and set(theirs) == set(ours):
            second = second.iloc[theirs.get_indexer(ours)].set_axis(first.index)
    first, second = first.align(second, join="inner", axis=0)
    cancer = first["label"].isin(malignant)
    model, versus = (table["predicted"].isin(malignant) == cancer for table in (first, second))
    return first[["patient_id"]].assign(cancer=cancer, model=model, versus=versus)


def disagreements(
    bootstrap: Bootstrap, predictions: Tables, pairs: Sequence[Pair], shown: Estimates
) -> pd.DataFrame:
    """Of the cancers and the other lesions, how many each model alone calls rightly.

    Only where everyone's difference is among those `shown`, so that the privacy rule holds.
    """

    def lines() -> Iterator[list[object]]:
        for pair, (metric, side) in product(pairs, zip(OF_CALLS, [True, False], strict=True)):
            right = who_is_right(predictions, pair, bootstrap.malignant)
            own = right[right["cancer"] == side]
            gap = shown.one(model=pair[0], versus=pair[1], attribute=ALL, metric=metric)
            if len(own) and gap.defined:
                a, b = own["model"], own["versus"]
                counts = (int(each.sum()) for each in (a & b, a & ~b, ~a & b, ~a & ~b))
                yield [*pair, "cancers" if side else "other lesions", *counts]

    counted = ["both_right", "only_model_right", "only_versus_right", "both_wrong"]
    return pd.DataFrame(lines(), columns=["model", "versus", "among", *counted])
