# ---
# jupyter:
#   kernelspec:
#     display_name: Python 3 (ipykernel)
#     language: python
#     name: python3
# ---

# %% [markdown]
# # Subgroups: whom does the model fail?
#
# A good average can hide a group for whom a model does not work. This page trains nothing. It takes
# a table of predictions, breaks it down, asks why groups differ, and applies a rule for release.

# %%
import numpy as np
import pandas as pd

from lesion_audit import (
    BREAKDOWN,
    NOT_RECORDED,
    Estimates,
    Page,
    cancer_probability,
    held_out_thresholds,
    kinds,
    plots,
    release,
    words,
)

# %% tags=["parameters", "reads-predictions"]
study = "demo"
crossings: list[kinds.Pair] = []  # if empty, every pair among the first three attributes
target_sensitivity: kinds.Fraction = 0.95  # for the operating point
prevalence: kinds.Share = 0.05  # of cancer where the model would be used
enough_patients: kinds.Whole = 30  # for an interval that can only come from resampling

# %%
page = Page(study, "05_subgroup_breakdown", globals())
cohort, bootstrap, predictions = page.cohort, page.cohort.bootstrap(), page.predictions()
audited = page.audited(list(predictions), strict=True)
# Of a user's own models, all are judged unless one is named.
judged = list(predictions) if page.spec.predictions and not page.spec.audited else [audited]
calls, groups = predictions[audited], cohort.subgroups
has_scores = f"p_{cohort.classes[0]}" in calls
page.say(f"The audited model is {audited}, on {len(calls):,} images. {' '.join(cohort.caveats)}")
for caution in page.notes("cautions"):
    page.say(caution["text"])

# %% [markdown]
# ## Every group, every measure
#
# People with no value for an attribute form a group of their own. Precision, predictive values,
# sensitivity and specificity are for cancer against the rest. Every model is scored in every group,
# and the audited one also where two attributes cross.

# %%
crossed, of_judged = cohort.crossed(crossings), {model: predictions[model] for model in judged}
by_group = bootstrap.evaluate(predictions, BREAKDOWN, by=groups)
by_pair = bootstrap.evaluate(of_judged, BREAKDOWN, by=crossed).without(attribute="all")
page.save(Estimates.concat([by_group, by_pair]), "subgroups")

# %%
RATES = ["cancer_sensitivity", "cancer_specificity"]
headlines = [*RATES, "cancer_auroc" if has_scores else "accuracy"]
hue = "model" if len(judged) > 1 else None
figure = by_group.where(model=judged, metric=headlines).plot("who", hue=hue)
title = f"{words.series(judged)} by group, with 95% intervals"
page.figure(
    figure, "subgroups", title, "Forest plots of sensitivity, specificity and AUROC by group."
)

# %% [markdown]
# The other measures depend on a group's mix of diseases, and differ even under a model that treats
# everyone alike. Balanced accuracy is over the classes that each group has.

# %%
further = ["accuracy", "cancer_precision", "cancer_npv", "balanced_accuracy", "ece"]
measures = by_group.where(model=audited, metric=further).wide("who", style=".2f")
sizes = [size.counted for size in by_group.where(model=audited, metric="accuracy")]
measures.insert(0, cohort.unit, sizes)
page.table(measures, f"More measures of {audited}.")
page.table(
    by_group.where(model=audited, metric="recall").wide("who", "class", ".2f"), "Recall by class."
)

# %% [markdown]
# Where two attributes cross, a pair of groups is drawn if it has both cancers and other lesions.
# Every pair is in the saved table.

# %%
pairs = by_pair.where(model=audited, metric=headlines)
one_sided = pairs.filter(lambda estimate: not estimate.defined)["group"]
if two_sided := pairs.without(group=one_sided):
    alt = "Forest plots of sensitivity, specificity and AUROC for each pair of groups."
    page.figure(two_sided.plot("who"), "crossings", f"{audited} where attributes cross", alt)

# %% [markdown]
# The counts behind these rates are saved too, for checking against other software.

# %%
rates = bootstrap.evaluate(predictions, RATES, by=groups, empty=True)
pair_rates = bootstrap.evaluate(of_judged, RATES, by=crossed, empty=True).without(attribute="all")
counts = Estimates.concat([rates, pair_rates]).table.set_index(["model", "attribute", "group"])
confusion = {}
for metric, (right, wrong) in zip(RATES, [("tp", "fn"), ("tn", "fp")], strict=True):
    side = counts[counts["metric"] == metric]
    confusion[right] = (side["estimate"] * side["n_images"].astype(float)).round()
    confusion[wrong] = side["n_images"].astype(float) - confusion[right]
page.save(pd.DataFrame(confusion).reset_index(), "confusion")

# %% [markdown]
# An attribute may be recorded more often for worrying lesions. Its groups are then a selected
# sample, and their specificity is measured on the non-cancers that looked most like cancer.

# %%
for attribute, members in groups.items():
    presence = {"recorded": members != NOT_RECORDED, "absent": members == NOT_RECORDED}
    cancers = bootstrap.evaluate(cohort.rows.loc[calls.index], ["cancer"], by=presence, empty=True)
    recorded, absent = cancers
    if (recorded - absent).against(0) != "inconclusive":
        page.finding(
            f"Whether {attribute} is recorded goes with the label: {recorded.value:.0%} of images "
            f"with it are cancers, and {absent.value:.0%} of those without."
        )

# %% [markdown]
# ## Gaps against the rest
#
# Each group is compared with the other groups of its attribute. Those with no value recorded are
# not counted among the others: if they were easier, every recorded group would seem to trail.

# %%
compared = ["accuracy", *RATES, "cancer_auroc"]
rest = bootstrap.evaluate(predictions, [*compared, "recall"], by=groups, rest=True)
plain_gaps = by_group.where(metric=compared) - rest.where(metric=compared)

# %% [markdown]
# Mean recall is compared over the classes that both sides have on five patients or more. A model's
# intervals are corrected as one family. A gap that is inconclusive has not been shown to be absent.

# %%
ours, theirs = (
    side.where(metric="recall").filter(lambda recall: recall.n_patients >= 5)
    for side in (by_group, rest)
)
recall_gaps = ours.matching(theirs).mean_over("class", least=2) - theirs.matching(ours).mean_over(
    "class", least=2
)
all_gaps = Estimates.concat([plain_gaps, recall_gaps.assign(metric="mean_recall")])
gaps = all_gaps.grouped_by("model", "attribute", "group").verdicts(within="model")

# %%
if gaps:
    page.save(gaps, "subgroup_gaps")
    drawn = gaps.where(model=judged, metric=["accuracy", *headlines, "mean_recall"])
    title, alt = (
        "Each group minus the rest, with corrected intervals",
        "Forest plots of each group's gap, a panel a measure.",
    )
    page.figure(drawn.plot("who", hue=hue, reference=0), "gaps", title, alt)

# %%
READINGS = {
    ("cancer_sensitivity", "lower"): "finds fewer of the cancers",
    ("cancer_sensitivity", "higher"): "finds more of the cancers",
    ("cancer_specificity", "lower"): "clears fewer of the other lesions",
}


def gaps_in_words(model, own):
    clauses = [
        f"{reading} for {clear.listed('{who} by {estimate:+.3f}')}"
        for (metric, verdict), reading in READINGS.items()
        if (clear := own.where(metric=metric, verdict=verdict))
    ]
    for metric, behind in own.without(metric=RATES).where(verdict="lower").split("metric").items():
        clauses.append(f"trails in {words.metric_name(metric)} for {behind.listed('{who}')}")
    if clauses:
        return f"Against the other groups, and after correction, {model} {'. It '.join(clauses)}."
    return f"No group is shown to trail under {model}; small groups remain untested."


for model, own in gaps.where(model=judged).split("model").items():
    page.finding(
        gaps_in_words(model, own), "gaps" if model == audited else None, lead=model == audited
    )

# %% [markdown]
# ### Does another model widen or narrow the gaps?
#
# This is the size of each gap under one model minus its size under a baseline, on the same
# resamples. The baseline is the image model where there is one, and otherwise the audited model.
# Such a figure has no formula for small samples, so it gets an interval only where both sides of
# the gap have enough patients.


# %%
def if_enough(found):
    return found.map(lambda e: e if e.n_patients >= enough_patients else e.without_interval())


baseline = "image" if "image" in predictions else audited
gap_size = abs(if_enough(by_group.where(metric=RATES)) - if_enough(rest.where(metric=RATES)))
widening = gap_size.without(model=baseline) - gap_size.where(model=baseline)
DIRECTIONS = {"higher": "wider", "lower": "narrower", "inconclusive": "inconclusive"}
moved = (
    widening.drop("class")
    .corrected()
    .annotate(verdict=lambda change: DIRECTIONS[change.against(0)])
)

# %%
if moved:
    page.save(moved, "gap_changes")
    focus = moved.where(
        model=[m for m in moved["model"] if m in [*judged, "fusion"]] or moved["model"][:3]
    )
    title, alt = (
        f"Size of each gap minus its size under {baseline}",
        "Forest plots of how gaps change between models.",
    )
    page.figure(focus.plot("who", hue="model", reference=0), "gap_changes", title, alt)
    template, unclear = (
        "{verdict} for {who} in {metric} under {model}",
        "not shown to widen or narrow",
    )
    page.say(
        f"Against {baseline}, gaps are "
        f"{focus.without(verdict='inconclusive').listed(template, unclear)}."
    )
else:
    page.say("There is no second model, or no group, to compare.")

# %% [markdown]
# ## Case mix, or the model?
#
# An essay on Arthur's blog, about a dermatology app, noticed that the group with the best accuracy
# had the worst mean sensitivity. A simulation shows how. The made-up model is worse for group B on
# *both* diseases, but B mostly has the easy one.

# %%
rng = np.random.default_rng(page.spec.seed)


def simulate(share_easy, easy_recall, hard_recall):
    easy = rng.random(20_000) < share_easy
    right = rng.random(len(easy)) < np.where(easy, easy_recall, hard_recall)
    mean_recall = (right[easy].mean() + right[~easy].mean()) / 2
    return {
        "has the easy disease": easy.mean(),
        "accuracy": right.mean(),
        "mean sensitivity": mean_recall,
    }


simulated = pd.DataFrame({"A": simulate(0.5, 0.95, 0.7), "B": simulate(0.95, 0.92, 0.5)}).T
page.table(simulated.rename_axis("group"), "A simulation, not this cohort.")

# %% [markdown]
# So each real gap in accuracy is split in two (Kitagawa's decomposition). The **model** part is the
# gap that would remain if both sides had the same mix of classes: the difference in each class's
# recall, weighted by its mean share. The rest is **case mix**, and so is a class that only one side
# has.

# %%
mix, mix_rest = (
    if_enough(
        bootstrap.evaluate({audited: calls}, ["class_share"], by=groups, rest=others).where(
            metric="class_share"
        )
    )
    for others in (False, True)
)
recall, recall_rest = (side.where(metric="recall") for side in (by_group, rest))
accuracy_gap = plain_gaps.where(metric="accuracy").drop("class")

from_model = ((mix + mix_rest) / 2 * (recall - recall_rest)).sum_over("class")
from_mix = accuracy_gap - from_model

# %%
parts = Estimates.concat([from_mix.assign(metric="case mix"), from_model.assign(metric="model")])
causes = parts.grouped_by("attribute", "group").verdicts()
if causes:
    page.save(causes, "case_mix")
    axis = "part of the gap in accuracy, with corrected intervals"
    figure = causes.plot("who", panel=None, hue="metric", reference=0, xlabel=axis)
    title = f"Where {audited}'s gaps in accuracy come from"
    page.figure(figure, "case_mix", title, "Each group's gap, split into case mix and the model.")

# %%
explained = [
    f"{effect} by {cause} for {clear.listed('{who}')}"
    for verdict, effect in {"lower": "lowered", "higher": "raised"}.items()
    for part, cause in {"case mix": "its case mix", "model": "the model"}.items()
    if (clear := causes.where(metric=part, verdict=verdict))
]
if any(part.defined for part in causes):
    page.finding(
        f"Accuracy is {'; '.join(explained)}."
        if explained
        else "No gap in accuracy has a clear cause."
    )
    ahead = gaps.where(model=audited, metric="accuracy").filter(lambda gap: gap.value > 0)["who"]
    trailing = gaps.where(model=audited, metric="mean_recall").filter(lambda gap: gap.value < 0)[
        "who"
    ]
    misleading = words.series(who for who in ahead if who in trailing)
    page.say(f"Ahead on accuracy but behind on mean recall, by point estimates: {misleading}.")

# %% [markdown]
# ## A clinical operating point
#
# A clinic would refer every lesion whose probability of cancer passes a threshold. Each fold's
# threshold is set on the other folds, to reach the target sensitivity there. For predictions made
# elsewhere, each patient's is set on all the other patients.

# %%
is_cancer, folds = calls["label"].isin(cohort.malignant), calls.get("fold", calls["patient_id"])
risk = cancer_probability(calls, cohort.malignant) if has_scores else None
can_set_threshold = (
    has_scores and folds[is_cancer].nunique() > 1 and cohort.may_show(cohort.rows["cancer"])
)
if can_set_threshold:
    thresholds = held_out_thresholds(risk, is_cancer, folds, target_sensitivity)
    benign = next(name for name in cohort.classes if name not in cohort.malignant)
    referred = calls.assign(predicted=np.where(risk >= thresholds, cohort.malignant[0], benign))
    at_point = bootstrap.evaluate({audited: referred}, RATES, by=groups)
else:
    page.say("Setting a threshold needs scores, and more patients with cancer and without.")

# %% [markdown]
# Predictive values depend on how common cancer is, so they are given by Bayes' rule for the stated
# prevalence, not for this cohort's.

# %%
odds = prevalence / (1 - prevalence)
if can_set_threshold:
    found, cleared = (at_point.where(group="all", metric=metric) for metric in RATES)
    precision = found.combine(lambda se, sp: odds * se / (odds * se + 1 - sp), cleared)
    npv = found.combine(lambda se, sp: sp / (sp + odds * (1 - se)), cleared)
    point = Estimates.concat(
        [at_point, precision.assign(metric="cancer_precision"), npv.assign(metric="cancer_npv")]
    )
    page.save(point, "operating_point")
    page.table(point.wide("who"), f"One threshold for all, near {thresholds.median():.3g}.")
    page.finding(
        f"Set to find {words.setting(target_sensitivity)} of cancers, {audited} finds "
        f"{found.one():.0%} "
        f"with a specificity of {cleared.one():.0%}. At a prevalence of "
        f"{words.setting(prevalence)}, and "
        f"with non-cancers like these, {precision.one():.0%} of its referrals would be cancer."
    )

# %% [markdown]
# Net benefit counts the cancers referred, less the needless referrals weighted by the odds of the
# threshold, for each lesion at this cohort's own share of cancers. A model is useful where it beats
# both referring everyone and referring nobody, which scores zero.

# %%
has_probabilities = can_set_threshold and risk.between(0, 1 + 1e-6).all()
if has_probabilities:
    policies = {
        (policy, cut): calls[["image_id", "patient_id"]].assign(
            net_benefit=refer * np.where(is_cancer, 1, -cut / (1 - cut))
        )
        for cut in [0.02, 0.05, 0.1, 0.15, 0.2, 0.3, 0.4, 0.5]
        for policy, refer in {audited: risk >= cut, "refer everyone": True}.items()
    }
    benefit = bootstrap.evaluate(policies, ["net_benefit"], ["model", "threshold"])
    page.save(benefit, "net_benefit")

# %%
if has_probabilities:
    ax = plots.curves(benefit, "threshold", "model", plots.single(3))
    ax.axhline(0, color="black", linewidth=0.8)
    ax.set(
        xlabel="probability of cancer at which a referral is worthwhile",
        ylabel="net benefit",
        ylim=(-0.05, None),
    )
    ax.legend()
    alt = "Decision curves for the model and for referring everyone."
    page.figure(ax, "net_benefit", "Net benefit, with 95% bands", alt)
    lead = benefit.differences("model", [(audited, "refer everyone")]).verdicts()
    better = lead.where(verdict="higher").listed("{threshold:.0%}")
    page.say(f"Thresholds at which {audited} is shown to beat referring everyone: {better}.")

# %% [markdown]
# ## The release rule
#
# An essay by Spora Health holds that a model which fails one group should not be used at all. Here
# a group **passes** if the lower ends of both its intervals meet the minimums, and **fails** if
# either upper end is below. Otherwise it is **inconclusive**, and so is a group with no cases, or
# too few to show. A model passes only if every group does. The calls are the model's own, not those
# of the operating point above.

# %%
page.source(release.judge)
minimums = page.spec.release.model_dump(include=set(RATES))
required = list(groups) if page.spec.release.attributes is None else page.spec.release.attributes
judgements = release.judge(rates.where(attribute=["all", *required]).grouped_by("model"), minimums)

# %% [markdown]
# "Needed" is about how many patients of that kind, in all, would settle the matter, if the rate
# stayed as it is; for a group with no rate yet, if it matched everyone's.


# %%
def needed(rate):
    if rate["verdict"] != "inconclusive":
        return ""
    assumed = (
        rate if rate.defined else rates.one(model=rate["model"], group="all", metric=rate["metric"])
    )
    if not assumed.defined:
        return "unknown"
    patients = release.patients_needed(rate, assumed.value)
    return f"{patients:,.0f}" if patients < 10_000 else "over 10,000"


rule = judgements.annotate(needed=needed)
page.save(rule, "release")


# %%
def card(own):
    """A line a group: its verdict, its two rates, and the patients it has and would need."""
    lines = own.wide("who", style=".2f")
    lines.insert(
        0, "verdict", [release.overall(group["verdict"]) for group in own.split("who").values()]
    )
    for metric, kind in zip(RATES, ["with cancer", "without"], strict=True):
        lines[f"{cohort.unit} {kind}"] = [
            f"{rate.counted} ({rate['needed']} needed)" if rate["needed"] else rate.counted
            for rate in own.where(metric=metric)
        ]
    return lines.rename_axis("group")


cards = {model: card(own) for model, own in rule.split("model").items()}

# %%
demands = words.series(
    f"{words.metric_name(m)} of {words.setting(least)}" for m, least in minimums.items()
)
OPENINGS = {"passes": "meets", "fails": "fails", "inconclusive": "is not shown to meet"}
for model in judged:
    verdicts = cards[model]["verdict"]
    page.table(cards[model], f"The release rule for {model}.", summary=True)
    page.verdict(model, release.overall(verdicts))
    text = (
        f"{model} {OPENINGS[release.overall(verdicts)]} this study's release rule: {demands} in "
        "every group."
    )
    for kind, opening in [("fails", "It fails for"), ("inconclusive", "More cases are needed for")]:
        if (verdicts == kind).any():
            text += f" {opening} {words.series(verdicts.index[verdicts == kind])}."
    page.finding(text, lead=True)

# %%
if len(predictions) > len(judged):
    page.table(
        pd.DataFrame({model: lines["verdict"] for model, lines in cards.items()}),
        "The same rule for every model.",
    )
    page.finding(
        "Models that fail the rule for some group: "
        f"{words.series(rule.where(verdict='fails')['model'])}."
    )
