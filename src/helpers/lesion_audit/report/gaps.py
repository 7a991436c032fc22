"""Why a model finds fewer cancers in one group: its ranking, its threshold, or the diseases.

matched = gaps.at_matched_specificity(cohort, predictions["image"], by=cohort.subgroups)
"""

from typing import Any

import numpy as np
import pandas as pd

from lesion_audit.base import words
from lesion_audit.data.cohort import Cohort
from lesion_audit.data.conditions import diagnoses_of
from lesion_audit.stats.adjusting import adjusted_gap_terms
from lesion_audit.stats.estimate import Estimate
from lesion_audit.stats.estimate_table import Estimates
from lesion_audit.stats.metrics import point_scores


def at_matched_specificity(cohort: Cohort, table: pd.DataFrame, **cut: Any) -> Estimates:
    """Each group's sensitivity at its own threshold for the model's overall specificity."""
    specificity = point_scores(table, ["cancer_specificity"], cohort.malignant)[
        "cancer_specificity"
    ]
    matched = f"cancer_sensitivity@{np.clip(specificity, 0.01, 0.99):.2f}"
    return cohort.bootstrap().evaluate(table, [matched], **cut).assign(metric="matched_sensitivity")


def adjusted_for_diagnosis(
    cohort: Cohort, table: pd.DataFrame, group: pd.Series, rest: pd.Series
) -> Estimate:
    """Sensitivity in `group` minus that in `rest`, among cancers of one finer diagnosis."""
    kinds, cancer = diagnoses_of(cohort), cohort.rows["cancer"]
    on_both_sides = kinds.isin(kinds[cancer & group]) & kinds.isin(kinds[cancer & rest])
    compared = cancer & (group | rest) & on_both_sides
    cancers = table[compared[table.index].to_numpy()]
    draws = [
        rows.assign(
            gap=adjusted_gap_terms(
                rows["predicted"].isin(cohort.malignant), group[rows.index], kinds[rows.index]
            )
        )
        for _, rows in cancers.groupby(cancers.get("draw", np.zeros(len(cancers))))
    ]
    gap = cohort.bootstrap().evaluate(pd.concat(draws or [cancers.assign(gap=0.0)]), ["gap"]).one()
    if not cohort.may_show(kinds.where(compared), group & compared):
        return Estimate(np.nan, gap.draws * np.nan, resampling=gap.resampling, withheld=True)
    # The influence of a handful of patients says little of the next handful's.
    fewest = min(cohort.rows["patient_id"][compared & side].nunique() for side in (group, rest))
    return gap if fewest >= 30 else gap.without_interval()


def cause(sensitivity: Estimate, specificity: Estimate, matched: Estimate) -> str:
    """In words, from a group's gaps in the three. A threshold trades the first for the second."""
    ranks = {"lower": "worse", "higher": "better"}.get(matched.against(0))
    clear = specificity.against(0) != "inconclusive"
    if clear and (sensitivity.value - matched.value) * specificity.value < 0:
        shift = f"the threshold acts {'more' if specificity.value > 0 else 'less'} strictly there"
        if ranks:
            return f"the model ranks lesions {ranks}, and {shift}"
        return f"{shift}, and no difference in ranking is shown"
    return (
        f"the model ranks lesions {ranks} there"
        if ranks
        else "ranking and threshold cannot be told apart"
    )


def outcome(before: Estimate, after: Estimate, moves: Estimates, light: str, dark: str) -> str:
    """What a remedy did to a gap of `dark` minus `light`, by its `moves` in each and in "gap"."""
    between = f"the gap between {words.who('tone', dark)} and {words.who('tone', light)}"
    if moves.one(tone="gap").against(0) == "inconclusive":
        return f"is not shown to change {between}"
    grew = abs(after.value) > abs(before.value)
    if after.against(0) == "inconclusive":
        gone = abs(after.value) < abs(before.value) / 4 and after.within(abs(before.value))
        done = "shifted" if grew else "closed" if gone else "narrowed"
    elif before.value * after.value > 0:
        if grew:
            return f"widened {between}"
        done = "narrowed"
    elif before.against(0) == "inconclusive":
        return f"opened {between.replace('the', 'a', 1)}"
    else:
        done = "reversed"
    ahead, behind = (light, dark) if before.value < 0 else (dark, light)
    ways = {"finding more cancers": (behind, "higher"), "doing worse": (ahead, "lower")}
    how = [
        f"{way} on {words.who('tone', group)}"
        for way, (group, verdict) in ways.items()
        if moves.one(tone=group).against(0) == verdict
    ]
    return f"{done} the gap by {words.series(how)}" if how else f"{done} {between}"
