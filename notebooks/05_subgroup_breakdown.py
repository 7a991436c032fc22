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
from itertools import combinations

import numpy as np
import pandas as pd

from lesion_audit import (
    BREAKDOWN,
    NOT_RECORDED,
    Estimates,
    Page,
    cancer_probability,
    gaps,
    held_out_thresholds,
    kinds,
    plots,
    recap,
    release,
    words,
)

# %% tags=["parameters", "reads-predictions"]
study = "demo"
crossings: list[kinds.Pair] = []  # if empty, every pair of attributes
target_sensitivity: kinds.Fraction = 0.95  # for the operating point
prevalence: kinds.Share = 0.05  # of cancer where the model would be used
enough_patients: kinds.Whole = 30  # for the interval of a gap's size, or of its parts
assumed_rates: dict[str, kinds.Share] = {}  # for sample sizes: by metric, or by cancer
power: kinds.Share = 0.8
photo_correlation: kinds.Fraction = 1.0  # of being called right, between one patient's photos

# %%
page = Page(study, "05_subgroup_breakdown", globals())
cohort, bootstrap = page.cohort, page.cohort.bootstrap()
predictions = page.predictions(every_draw=True)
audited = page.audited(list(predictions), strict=True)
# Of a user's own models, all are judged unless one is named.
own_models = list(predictions) if page.spec.predictions else list(page.spec.trained)
judged = own_models if own_models and not page.spec.audited else [audited]
calls, groups = page.predictions()[audited], cohort.subgroups
has_scores = f"p_{cohort.classes[0]}" in calls
its_name = words.named(audited)
page.say(f"This page audits {its_name}, on {len(calls):,} images. {' '.join(cohort.caveats)}")
for caution in page.notes("cautions"):
    page.say(caution["text"])

# %% [markdown]
# ## Every group, every measure
#
# People with no value for an attribute form a group of their own. Precision, predictive values,
# sensitivity and specificity are for cancer against the rest. Every model is scored in every group,
# and the audited one also where two attributes cross. Where a model was fitted on several draws of
# the folds, its figures are their mean, and their spread widens the intervals.

# %%
pairs_asked = crossings or list(combinations(groups, 2))
crossed, of_judged = cohort.crossed(pairs_asked), {model: predictions[model] for model in judged}
by_group = bootstrap.evaluate(predictions, BREAKDOWN, by=groups)
by_pair = bootstrap.evaluate(of_judged, BREAKDOWN, by=crossed).without(attribute="all")
page.save(Estimates.concat([by_group, by_pair]), "subgroups")

# %%
RATES = ["cancer_sensitivity", "cancer_specificity"]
headlines = [*RATES, "cancer_auroc" if has_scores else "accuracy"]
hue = "model" if len(judged) > 1 else None
figure = by_group.where(model=judged, metric=headlines).plot("who", hue=hue)
title = f"How {words.names(judged)} did in each group, with 95% intervals"
alt = recap.extremes(by_group.where(model=audited, metric=RATES[0]), "{estimate:.0%} for {who}")
page.figure(figure, "subgroups", title, f"Cancers that {its_name} finds: {alt}.")

# %% [markdown]
# The other measures depend on a group's mix of diseases, and differ even under a model that treats
# everyone alike. Balanced accuracy is over the classes that each group has.

# %%
further = ["accuracy", "cancer_precision", "cancer_npv", "balanced_accuracy", "ece"]
measures = by_group.where(model=audited, metric=further).wide("who", style=".2f")
sizes = [size.counted for size in by_group.where(model=audited, metric="accuracy")]
measures.insert(0, cohort.unit, sizes)
page.table(measures, f"More measures of {its_name}.")
page.table(
    by_group.where(model=audited, metric="recall").wide("who", "class", ".2f"),
    "Recall: the share of each class that is given its right name.",
)

# %% [markdown]
# Where two attributes cross, a pair of groups is drawn if it has both cancers and other lesions.
# The saved table has the others too.

# %%
pairs = by_pair.where(model=audited, metric=headlines)
one_sided = pairs.filter(lambda estimate: not estimate.defined)["group"]
if two_sided := pairs.without(group=one_sided):
    title = f"How {its_name} did where two attributes cross, with 95% intervals"
    alt = recap.extremes(two_sided.where(metric=RATES[0]), "{estimate:.0%} for {who}")
    page.figure(two_sided.plot("who"), "crossings", title, f"Cancers found: {alt}.", "subgroups")
if too_fine := [
    f"{words.named(a)} with {words.named(b)}" for a, b in pairs_asked if f"{a} × {b}" not in crossed
]:
    page.say(f"Not crossed, as that gives over 60 groups: {words.series(too_fine)}.")

# %% [markdown]
# The counts behind these rates are saved too, for checking against other software. Over several
# draws of the folds they are means, and need not be whole.

# %%
rates = bootstrap.evaluate(predictions, RATES, by=groups, empty=True)
pair_rates = bootstrap.evaluate(of_judged, RATES, by=crossed, empty=True).without(attribute="all")
counts = Estimates.concat([rates, pair_rates]).table.set_index(["model", "attribute", "group"])
confusion = {}
for metric, (right, wrong) in zip(RATES, [("tp", "fn"), ("tn", "fp")], strict=True):
    side = counts[counts["metric"] == metric]
    confusion[right] = (side["estimate"] * side["n_images"].astype(float)).round(3)
    confusion[wrong] = side["n_images"].astype(float) - confusion[right]
page.save(pd.DataFrame(confusion).reset_index(), "confusion")

# %% [markdown]
# Cancers are not alike, and a good average can hide a missed melanoma. For a patient it matters
# that a cancer is flagged, whatever it is called, so this is the share of each that is called any
# cancer. Recall, above, asks for the right name too.

# %%
flagged = release.by_cancer(page, predictions)
page.save(flagged, "by_cancer")
if len(flagged["group"]) > 1:
    page.table(flagged.wide("group", "model", ".0%").rename_axis("cancer"), "Called any cancer.")
found_overall = by_group.one(model=audited, group="all", metric="cancer_sensitivity")
if found_overall.defined:
    text = (
        f"{its_name} misses {words.in_100(1 - found_overall.value)} of every 100 cancers here. It "
        f"finds {found_overall:.0%}"
    )
    each_cancer = flagged.where(model=audited).largest()
    if (
        len(each_cancer) > 1
        and (lowest := each_cancer.items[-1]).value < found_overall.value - 0.02
    ):
        text += f"; its lowest figure is {lowest:.0%}, for {words.named(lowest['group'])}"
    page.finding(f"{text}.", "subgroups", lead=True)

# %% [markdown]
# A lesion that was biopsied looked worrying, so it may be harder to clear than one that was not.
# Where biopsies are known, specificity is given for each kind.

# %%
page.save(clearing := recap.specificities(cohort, predictions[audited]), "specificity")
if (cleared_overall := clearing.items[0]).defined:
    page.finding(
        f"{its_name} raises a false alarm on {words.in_100(1 - cleared_overall.value)} of "
        "every 100 other lesions. "
        f"Its specificity is {recap.specificity(cohort, predictions[audited])}.",
        lead=True,
    )

# %% [markdown]
# An attribute may be recorded more often for worrying lesions. Its groups are then a selected
# sample, and their specificity is measured on the non-cancers that looked most like cancer.

# %%
for attribute, members in groups.items():
    presence = {"recorded": members != NOT_RECORDED, "absent": members == NOT_RECORDED}
    cancers = bootstrap.evaluate(cohort.rows.loc[calls.index], ["cancer"], by=presence, empty=True)
    recorded, absent = cancers
    if (recorded - absent).against(0) != "inconclusive":
        page.say(
            f"Whether {words.named(attribute)} is recorded goes with the diagnosis: "
            f"{recorded.value:.0%} of images "
            f"with it are cancers, and {absent.value:.0%} of those without."
        )

# %% [markdown]
# ## The release rule
#
# A model that fails one group should not be used at all, as an essay by Spora Health argues. Here
# a group **passes** if the lower ends of both its intervals meet the minimums, and **fails** if
# either upper end is below. Otherwise it is **inconclusive**, and so is a group with no cases, or
# too few to show. Those with no value recorded are judged on the side that they have, and a cancer
# may have a minimum of its own. A model passes only if every group does, here and in any external
# test. The calls are the model's own, not those of the operating point below.

# %%
page.source(release.verdict, release.judge)
rule = release.judge(page, predictions)

# %% [markdown]
# How many patients would a group need, to pass? That depends on the model's true rate, which a
# small group cannot tell us, so it is assumed: unless set, halfway between the minimum and 100%.
# A patient's photos are taken to be called right or wrong together, unless the correlation is set
# lower. The counts are of patients with cancer for sensitivity, and without for specificity. A
# few patients with very many photos raise a count far more than the mean in the table suggests.

# %%
plans = release.sample_sizes(page, assumed_rates, power, photo_correlation)
page.save(plans, "sample_sizes")
page.table(
    plans.assign(metric=plans["metric"].map(words.metric_name)).rename(columns=words.metric_name),
    f"The {cohort.unit} needed in each group.",
)
needs = plans.set_index(["class", "metric"])["needed"].astype(float)


def needed(rate):
    diagnosis = rate["group"] if rate["attribute"] == release.CANCER else "all"
    return needs[diagnosis, rate["metric"]] if rate["verdict"] == "inconclusive" else np.nan


with_needs = rule.annotate(needed=needed)
page.save(with_needs, "release")

# %% [markdown]
# A group that already has that many and is still inconclusive probably has a rate close to the
# minimum.

# %%
cards = {model: release.card(own, cohort.unit) for model, own in with_needs.split("model").items()}
on_both_sides = (cohort.rows.groupby("patient_id")["cancer"].nunique() > 1).any()
note = (
    f" Some {cohort.unit} have both a cancer and another lesion, and count in both columns."
    if on_both_sides
    else ""
)
for model in judged:
    page.table(cards[model], f"The release rule for {words.named(model)}.{note}", summary=True)
release.state(page, rule, judged, "this cohort", cohort)

# %%
if len(predictions) > len(judged):
    side_by_side = pd.DataFrame({model: lines["verdict"] for model, lines in cards.items()})
    page.table(side_by_side, "The same rule for every model.")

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
# Mean recall is compared over the classes that both sides have on five patients or more.

# %%
plentiful, plentiful_rest = (
    side.where(metric="recall").filter(lambda recall: recall.n_patients >= 5)
    for side in (by_group, rest)
)
recall, recall_rest = plentiful.matching(plentiful_rest), plentiful_rest.matching(plentiful)
recall_gaps = recall.mean_over("class", least=2) - recall_rest.mean_over("class", least=2)

# %% [markdown]
# A model can find fewer cancers in a group for two reasons. It may rank that group's lesions
# worse; or its threshold may sit elsewhere among their scores, and then it also raises fewer false
# alarms there. To tell which, each side gets the threshold at which it has the model's overall
# specificity. A gap that remains is one of ranking.


# %%
def matched_gaps(model):
    own, others = (
        gaps.at_matched_specificity(cohort, predictions[model], by=groups, rest=side)
        for side in (False, True)
    )
    return (own - others).assign(model=model)


# %% [markdown]
# Groups may also have different cancers. Where the study names a finer diagnosis, sensitivity is
# compared again among cancers of the same one, with Mantel and Haenszel's weights.


# %%
def adjusted(gap):
    members = groups[gap["attribute"]]
    others = ~members.isin([gap["group"], NOT_RECORDED])
    return gaps.adjusted_for_diagnosis(
        cohort, predictions[gap["model"]], members == gap["group"], others
    )


kinds_of_gap = [plain_gaps, recall_gaps.assign(metric="mean_recall"), *map(matched_gaps, judged)]
if page.spec.cohort.finer_diagnosis:
    unadjusted = plain_gaps.where(model=judged, metric="cancer_sensitivity")
    kinds_of_gap.append(unadjusted.map(adjusted).assign(metric="adjusted_sensitivity"))

# %% [markdown]
# A model's intervals are corrected as one family. A gap that is inconclusive has not been shown to
# be absent.

# %%
every_gap = Estimates.concat(kinds_of_gap).grouped_by("model", "attribute", "group")
judged_gaps = every_gap.verdicts(within="model")
if judged_gaps:
    page.save(judged_gaps, "subgroup_gaps")
    drawn = judged_gaps.where(model=judged, metric=["accuracy", *headlines, "mean_recall"])
    title = "Each group minus the rest, with corrected intervals"
    behind = drawn.where(verdict="lower")["who"]
    alt = f"Shown to trail the rest on some measure: {words.series(behind, 'no group')}."
    page.figure(drawn.plot("who", hue=hue, reference=0), "gaps", title, alt, "subgroup_gaps")

# %%
DEEDS = {
    "cancer_sensitivity": ("misses more cancers", "finds {} fewer of every 100 cancers"),
    "cancer_specificity": (
        "raises more false alarms",
        "clears {} fewer of every 100 other lesions",
    ),
}
STANDINGS = {  # by the release rule, so that the two do not seem to conflict
    "passes": " That group still passes the release rule, which asks only for a minimum.",
    "inconclusive": " Whether it meets the release rule's minimum is unsettled.",
}


def trailing(model, metric, behind):
    worst, *others = sorted(behind, key=float)
    fault, rate = DEEDS[metric]
    who = words.who(worst["attribute"], worst["group"])
    text = (
        f"{words.named(model)} {fault} for {who}. It {rate.format(words.per_100(worst))} there "
        "than in the other groups."
    )
    text += STANDINGS.get(cards[model]["verdict"].get(who), "")
    also = [words.who(gap["attribute"], gap["group"]) for gap in others]
    if also:
        text += f" It also trails for {words.series(also, most=4)}."
    if passing := [each for each in also if cards[model]["verdict"].get(each) == "passes"]:
        text += f" The release rule's minimum is still met for {words.series(passing, most=4)}."
    return text, -worst.value


def none_trailing(models):
    text = (
        f"On this cohort, no group by {words.names(groups, most=4)} is shown to trail the others "
        f"under {words.names(models)}."
    )
    if rule.where(model=models, verdict="fails"):
        text += " A group can fall short of the release rule without trailing."
    sizes = rates.where(model=models, metric=RATES[0]).without(attribute="all")
    small = sizes.filter(lambda e: e["group"] != NOT_RECORDED and e.n_patients < enough_patients)
    if small:
        return (
            f"{text} Little can be said of {words.series(small['who'], most=4)}, with cancers "
            f"in under {enough_patients} {cohort.unit}."
        )
    return f"{text} All groups were tested together, so a small gap could be missed."


# %%
lower = judged_gaps.where(model=judged, verdict="lower")
for model, own in lower.split("model").items():
    in_calls = own.where(metric=RATES)
    for metric, behind in in_calls.split("metric").items():
        text, harm = trailing(model, metric, behind)
        # A missed cancer matters more than a false alarm, and so is told first.
        weight = 1 if metric == RATES[0] else 0.25
        page.finding(text, "gaps", answers="fails", harm=weight * harm, about=model)
    for who, behind in own.without(metric=RATES).split("who").items():
        worst = min(behind, key=float)
        text = f"{words.named(model)} does worse for {who} in {behind.listed('{metric}')}."
        if who in in_calls["who"]:
            page.say(text)
        else:
            text += f" The widest gap to the other groups is {words.per_100(worst)} points."
            page.finding(text, "gaps", answers="fails", harm=-0.25 * worst.value, about=model)

# %%
for model, own in rule.where(model=judged, metric=RATES[0], verdict="fails").split("model").items():
    told = lower.where(model=model, metric=RATES[0])["who"]
    in_groups = own.filter(lambda rate: rate["attribute"] in groups).split("who")
    untold = {who: rate.one() for who, rate in in_groups.items() if who not in told}
    if untold and "all" not in own["attribute"]:
        who, worst = min(untold.items(), key=lambda each: each[1].value)
        text = (
            f"{words.named(model)} misses too many cancers for {words.series(untold, most=4)}. It "
            f"finds {worst:.0%} for {who}, under the release rule's minimum. Against all other "
            "groups pooled, the gap in cancers found is inconclusive."
        )
        page.finding(text, answers="fails", harm=worst["minimum"] - worst.value, about=model)

# %%
compared_models = judged_gaps.where(model=judged).filter(lambda gap: gap.defined)["model"]
if even := [model for model in compared_models if model not in lower["model"]]:
    page.finding(none_trailing(even), "gaps", answers="fails")
elif not compared_models and len(groups.columns):
    page.finding(
        "No groups can be compared: they are too small, or all patients are in one.",
        answers="fails",
    )

# %%
SENSITIVITIES = ["cancer_sensitivity", "matched_sensitivity", "adjusted_sensitivity"]
of_audited = judged_gaps.where(model=audited)
if has_scores and of_audited:
    caption = f"Each gap in the sensitivity of {its_name}, as it stands and like for like."
    page.table(
        of_audited.filter(lambda gap: gap["metric"] in SENSITIVITIES).wide("who", style="+.3f"),
        caption,
    )
    for who in of_audited.where(metric=RATES, verdict="lower")["who"]:
        own = of_audited.split("who")[who]
        *rate_gaps, matched = (own.one(metric=metric) for metric in [*RATES, "matched_sensitivity"])
        if matched.defined:
            page.say(
                f"For {who}, the gap in sensitivity at matched specificity is {matched:+.3f}: "
                f"{gaps.cause(*rate_gaps, matched)}."
            )

# %% [markdown]
# ### Does another model widen or narrow the gaps?
#
# This is the size of each gap under one model minus its size under a baseline, on the same
# resamples. The figure's title names the baseline. A change gets an interval only where both sides
# of the gap have enough patients.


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
    clear = focus.without(verdict="inconclusive")
    changes = clear.listed(
        "{verdict} for {who} in {metric} under {model}", "not shown to widen or narrow"
    )
    result = f"Against {words.named(baseline)}, gaps are {changes}."
    title = f"Size of each gap minus its size under {words.named(baseline)}"
    page.figure(focus.plot("who", hue="model", reference=0), "gap_changes", title, result)
    page.say(result)

# %% [markdown]
# ## Case mix, or the model?
#
# A group can have the best accuracy only because it has the easiest diseases.

# %% [markdown] tags=["needs-papers"]
# An essay on Arthur's blog, about a dermatology app, noticed that the group with the best accuracy
# had the worst mean sensitivity. A simulation shows how. The made-up model is worse for group B on
# *both* diseases, but B mostly has the easy one.

# %% tags=["needs-papers"]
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
# Each gap in accuracy is split in two (Kitagawa's decomposition). The **model** part is the
# gap that would remain if both sides had the same mix of classes: the difference in each class's
# recall, weighted by its mean share. The rest is **case mix**, and so is a class that only one side
# has, or that either has on under five patients.


# %%
def class_mix(rest):
    found = bootstrap.evaluate({audited: calls}, ["class_share"], by=groups, rest=rest)
    return if_enough(found.where(metric="class_share"))


mix, mix_rest = class_mix(rest=False), class_mix(rest=True)
accuracy_gap = plain_gaps.where(metric="accuracy").drop("class")

from_model = ((mix + mix_rest) / 2 * (recall - recall_rest)).sum_over("class")
from_mix = accuracy_gap - from_model

# %%
parts = Estimates.concat([from_mix.assign(metric="case mix"), from_model.assign(metric="model")])
causes = parts.grouped_by("attribute", "group").verdicts()
explained = [
    f"{cause} {effect} it for {clear.listed('{who}')}."
    for verdict, effect in {"lower": "lowers", "higher": "raises"}.items()
    for part, cause in {"case mix": "The mix of diseases", "model": "The model itself"}.items()
    if (clear := causes.where(metric=part, verdict=verdict))
]
if causes:
    page.save(causes, "case_mix")
if any(part.defined for part in causes):
    result = (
        " ".join(["Accuracy differs between groups.", *explained])
        if explained
        else "No gap in accuracy has a clear cause."
    )
    axis = "part of the gap in accuracy, with corrected intervals"
    figure = causes.plot("who", panel=None, hue="metric", reference=0, xlabel=axis)
    page.figure(
        figure, "case_mix", f"Where the gaps in the accuracy of {its_name} come from", result
    )
    page.say(result)

# %%
ahead = of_audited.where(metric="accuracy").filter(lambda gap: gap.value > 0)["who"]
lagging = of_audited.where(metric="mean_recall").filter(lambda gap: gap.value < 0)["who"]
if misleading := [who for who in ahead if who in lagging]:
    page.say(
        f"Accuracy may flatter the model for {words.series(misleading)}: by point estimates it is "
        "above the rest there, while mean recall is below."
    )

# %% [markdown]
# ## A clinical operating point
#
# A clinic would refer every lesion whose probability of cancer passes a threshold. Each fold's
# threshold is set on the other folds, to reach the target sensitivity there. For predictions made
# elsewhere, each patient's is set on all the other patients. This section uses the first draw of
# the folds.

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
    lacking = "more patients with cancer and without" if has_scores else "scores, not only calls"
    page.say(f"An operating point and net benefit need {lacking}, so this section has no result.")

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
        f"Set to find {words.setting(target_sensitivity)} of cancers, {its_name} would send on "
        f"{words.in_100(1 - cleared.one().value)} of every 100 other lesions. It then finds "
        f"{found.one():.0%} of cancers. At a "
        f"prevalence of {words.setting(prevalence)}, and with other lesions like these, "
        f"{precision.one():.0%} of its referrals would be cancer."
    )
    page.say(f"Its specificity is then {recap.specificity(cohort, referred)}.")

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
    lead = benefit.differences("model", [(audited, "refer everyone")]).verdicts()
    better = lead.where(verdict="higher").listed("{threshold:.0%}", "")
    result = (
        f"{its_name} beats referring everyone at thresholds of {better}."
        if better
        else f"{its_name} is not shown to beat referring everyone at any threshold."
    )
    page.figure(ax, "net_benefit", "Net benefit, with 95% bands", result)
    page.say(result)
