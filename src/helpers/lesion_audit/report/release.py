"""The study's release rule, applied to any cohort's predictions.

rule = release.judge(page, page.predictions())
release.overall(rule.where(model="image")["verdict"])
"""

from collections.abc import Mapping

import numpy as np
import pandas as pd

from lesion_audit.base import words
from lesion_audit.base.privacy import NOT_RECORDED
from lesion_audit.data.cohort import Cohort
from lesion_audit.report.names import CANCER
from lesion_audit.report.page import Page
from lesion_audit.stats.estimate import Estimate
from lesion_audit.stats.estimate_table import Estimates, worded
from lesion_audit.stats.release import overall, verdict
from lesion_audit.stats.sample_size import independent_cases, patients_a_case

SENSITIVITY, SPECIFICITY = RATES = ["cancer_sensitivity", "cancer_specificity"]


def covered(page: Page, cohort: Cohort) -> list[str]:
    """The attributes whose groups must meet the rule."""
    named = page.spec.release.attributes
    return [n for n in cohort.subgroups if n in (page.cohort.subgroups if named is None else named)]


def judge(
    page: Page, predictions: Mapping[str, pd.DataFrame], of: Cohort | None = None
) -> Estimates:
    """Each rate that the rule asks for, with its `minimum` and `verdict`."""
    rule, cohort = page.spec.release, page.cohort if of is None else of
    groups, bootstrap = cohort.subgroups[covered(page, cohort)], page.cohort.bootstrap(of=cohort)
    rates = bootstrap.evaluate(predictions, RATES, by=groups, empty=True)
    # Nobody can recruit more people "not recorded", so they are judged on the side that they have.
    rates = rates.filter(
        lambda rate: rate["group"] != NOT_RECORDED or rate.defined or rate.withheld
    )
    cancers = by_cancer(page, predictions, cohort).filter(
        lambda rate: rate["group"] in rule.cancers
    )

    def minimum(rate: Estimate) -> float:
        return (
            rule.cancers[rate["group"]]
            if rate["attribute"] == CANCER
            else getattr(rule, rate["metric"])
        )

    asked = Estimates.concat([rates, cancers]).grouped_by("model").annotate(minimum=minimum)
    silent = {model for model, table in predictions.items() if _unanswered(cohort, table)}

    def judgement(rate: Estimate) -> str:
        own = verdict(rate, rate["minimum"])
        partial = rate["model"] in silent and rate["attribute"] == "all"
        return overall([own, "inconclusive"]) if partial else own

    return asked.annotate(verdict=judgement)


def _unanswered(cohort: Cohort, table: pd.DataFrame) -> int:
    """Without image ids, the rows of a long file are each one model's own."""
    spec = cohort.study.spec
    if spec.predictions and spec.predictions.model and not spec.cohort.image_id:
        return 0
    return len(cohort) - table.index.nunique()


def by_cancer(
    page: Page, predictions: Mapping[str, pd.DataFrame], of: Cohort | None = None
) -> Estimates:
    """The share of each cancer that is called a cancer of any kind."""
    cohort, named = page.cohort if of is None else of, page.spec.release.cancers
    diagnoses = cohort.rows.get("diagnosis", cohort.rows["label"])
    pooled = cohort.pooled(diagnoses, most=diagnoses.nunique()).rename(CANCER)
    pooled = pooled.cat.add_categories([c for c in named if c not in pooled.cat.categories])
    found = page.cohort.bootstrap(of=cohort).evaluate(
        predictions, [SENSITIVITY], by=pooled.to_frame(), empty=True
    )
    return found.where(attribute=CANCER).filter(lambda rate: rate.defined or rate["group"] in named)


def card(rule: Estimates, unit: str) -> pd.DataFrame:
    """One model's verdict and rates in each group, with its patients and any more it needs."""

    def patients(rate: Estimate) -> str:
        needed = rate.keys.get("needed", np.nan)
        return (
            f"{rate.counted} ({needed:,.0f} needed)" if needed > rate.n_patients else rate.counted
        )

    lines = rule.wide("who", style=".2f")
    lines.insert(0, "verdict", [overall(group["verdict"]) for group in rule.split("who").values()])
    for metric, kind in zip(RATES, ["with cancer", "without"], strict=True):
        by_group = rule.where(metric=metric).split("who")
        lines[f"{unit} {kind}"] = pd.Series({who: patients(r.one()) for who, r in by_group.items()})
    return lines.fillna("–").rename_axis("group")


def state(page: Page, rule: Estimates, judged: list[str], place: str, cohort: Cohort) -> None:
    """Give the `judged` models' verdicts as findings, and pass every model's to the summary."""
    parts = ["everyone", *(f"{name} on its own" for name in page.spec.release.cancers)]
    if attributes := covered(page, cohort):
        parts.append(f"each group of {words.series(attributes)}")
    scope = words.series(parts)
    for model, own in rule.split("model").items():
        outcome = overall(own["verdict"])
        page.step.note("judgements", {"model": model, "place": place, "verdict": outcome})
        if model not in judged:
            continue
        page.verdict(model, outcome)
        opening = {"passes": "meets", "fails": "fails", "inconclusive": "is not shown to meet"}
        text = f"On {place}, {model} {opening[outcome]} the release rule, which covers {scope}."
        if failed := own.where(verdict="fails"):
            text += f" {_shortfalls(failed)}"
        if open_groups := [
            w for w in own.where(verdict="inconclusive")["who"] if w not in failed["who"]
        ]:
            text += f" More cases would be needed to settle it for {words.series(open_groups)}."
        everyone = own.where(attribute="all")
        if any(rate["verdict"] != verdict(rate, rate["minimum"]) for rate in everyone):
            text += " It gave no answer for some images, so it cannot pass for everyone."
        if spared := [name for name in cohort.subgroups if name not in attributes]:
            text += f" The rule does not cover {words.series(spared)}."
        page.finding(text, lead=True, answers="release")
        page.step.note("release findings", {"text": text})


def _shortfalls(failed: Estimates) -> str:
    sentences = []
    for metric, deed in {
        SENSITIVITY: "finds too few cancers",
        SPECIFICITY: "clears too few other lesions",
    }.items():
        for least, rates in failed.where(metric=metric).split("minimum").items():
            ranked = sorted(rates, key=lambda rate: (rate["group"] != "all", rate.value))
            figures = words.series(worded(rate, "{estimate:.0%} for {who}") for rate in ranked[:2])
            if len(ranked) > 2:
                figures += f", and {words.count(len(ranked) - 2, 'more groups')} besides"
            sentences.append(f"It {deed}, with {words.setting(least)} required: {figures}.")
    return " ".join(sentences)


def sample_sizes(
    page: Page, assumed: Mapping[str, float], power: float, correlation: float
) -> pd.DataFrame:
    """The patients that a group needs, for each minimum of the rule. No model's scores enter."""
    rule, rows = page.spec.release, page.cohort.rows
    asked = [(metric, "all", getattr(rule, metric)) for metric in RATES]
    asked += [(SENSITIVITY, name, least) for name, least in rule.cancers.items()]
    lines = []
    for metric, name, least in asked:
        rate = assumed.get(metric if name == "all" else name, (1 + least) / 2)
        patients = rows["patient_id"][rows["cancer"] == (metric == SENSITIVITY)]
        if not page.cohort.privacy.allows(patients):
            patients = rows["patient_id"]
        cases = independent_cases(least, rate, power)
        needed = np.ceil(cases * patients_a_case(patients, correlation) - 1e-9)
        lines.append(
            (
                name,
                metric,
                least,
                rate,
                power,
                len(patients) / patients.nunique(),
                correlation,
                needed,
            )
        )
    columns = [
        "class",
        "metric",
        "minimum",
        "assumed",
        "power",
        "photos_a_patient",
        "correlation",
        "needed",
    ]
    return pd.DataFrame(lines, columns=columns).astype({"needed": "Int64"})
