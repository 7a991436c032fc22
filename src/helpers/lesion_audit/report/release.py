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
HARM = {"fails": 1, "inconclusive": 0.5, "passes": 0}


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


def second_site(page: Page) -> str:
    title = page.external.study.spec.title
    return "the second site" if title == page.spec.title else f"a second site ({title})"


def state(page: Page, rule: Estimates, judged: list[str], place: str, cohort: Cohort) -> None:
    """Give the `judged` models' verdicts as findings, and pass every model's to the summary."""
    where = f"on {place}" if cohort is page.cohort else f"at {second_site(page)}"
    failed = {note["model"] for note in page.notes("judgements") if note["verdict"] == "fails"}
    for model, own in rule.split("model").items():
        outcome = overall(own["verdict"])
        page.step.note("judgements", {"model": model, "place": place, "verdict": outcome})
        if model in judged:
            page.verdict(model, outcome)
            text = _verdict_in_words(words.named(model), own, where, again=model in failed)
            page.finding(text, lead=True, answers="release", harm=HARM[outcome])
    parts = ["everyone", *(f"{words.named(name)} on its own" for name in page.spec.release.cancers)]
    if attributes := covered(page, cohort):
        parts.append(f"each group of {words.names(attributes)}")
    scope = f"{words.capital(where)}, the release rule covers {words.series(parts)}."
    if spared := [name for name in cohort.subgroups if name not in attributes]:
        scope += f" It does not cover {words.names(spared)}."
    page.say(scope)
    page.step.note("release scope", {"text": scope})


def _verdict_in_words(model: str, rates: Estimates, where: str, again: bool) -> str:
    if failed := rates.where(verdict="fails"):
        if again:
            return f"{model} also falls short {where}. There it {_shortfalls(failed)}"
        return f"{model} is not ready for release. {words.capital(where)} it {_shortfalls(failed)}"
    if not (unsettled := rates.where(verdict="inconclusive")):
        return (
            f"{model} meets the release rule {where}. It reaches the minimums in every group "
            "that the rule covers."
        )
    text = (
        f"{words.capital(where)}, {model} is not yet shown to be ready. No group is shown to "
        "fail, but "
    )
    if any(r["verdict"] != verdict(r, r["minimum"]) for r in rates.where(attribute="all")):
        return f"{text}it gave no answer for some images."
    if any(rate.withheld for rate in unsettled):
        return (
            f"{text}some results are withheld for privacy. The study's owner has the full verdict."
        )
    # The group with the fewest patients is the furthest from a verdict.
    fewest_first = dict.fromkeys(
        worded(r, "{who}") for r in sorted(unsettled, key=lambda r: r.n_patients)
    )
    if "everyone" in fewest_first:
        return f"{text}more cases are needed to settle it, even for the cohort as a whole."
    return f"{text}more cases are needed for {words.series(fewest_first, most=5)}."


def _shortfalls(failed: Estimates) -> str:
    """Everyone's rate if that fails, and the rate that falls furthest short."""
    worst_first = sorted(failed, key=lambda rate: rate.value - rate["minimum"])
    everyone = [rate for rate in worst_first if rate["group"] == "all"][:1]
    quoted = [*everyone, *(rate for rate in worst_first if rate not in everyone)][
        : len(everyone) + 1
    ]
    clauses: list[str] = []
    for rate in quoted:
        lesions = "cancers" if rate["metric"] == SENSITIVITY else "other lesions"
        if rate["attribute"] == CANCER:
            lesions = worded(rate, "{who} cases")
        elif rate["group"] != "all":
            lesions += worded(rate, " for {who}")
        elif len(quoted) > 1:
            lesions = f"all {lesions}"
        deed = "finds" if rate["metric"] == SENSITIVITY else "clears"
        said = bool(clauses) and rate["metric"] == quoted[0]["metric"]
        clauses.append(f"{rate:.0%} of {lesions}" if said else f"{deed} {rate:.0%} of {lesions}")
    minimums = dict.fromkeys(words.setting(rate["minimum"]) for rate in quoted)
    text = f"{' and '.join(clauses)}, below the {' and '.join(minimums)} required."
    named = {worded(rate, "{who}") for rate in quoted}
    if others := [who for who in failed["who"] if who not in named]:
        text += f" It also fails for {words.series(others, most=4)}."
    return text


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
