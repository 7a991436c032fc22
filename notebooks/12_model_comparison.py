# ---
# jupyter:
#   kernelspec:
#     display_name: Python 3 (ipykernel)
#     language: python
#     name: python3
# ---

# %% [markdown]
# # Comparison: may one model stand in for another?
#
# A new version can lead on average and still lose cancers that the old one found, or lead only in
# one kind of patient. This page trains nothing. It compares models on the same images. A
# clinician's calls are compared like any other model's.

# %%
from lesion_audit import Page, comparison, galleries, kinds, thresholds_of, words

# %% tags=["parameters", "reads-predictions"]
study = "demo"
baseline = ""  # a model to compare every other with
margin: kinds.Share = 0.05  # a loss shown to be smaller than this is "no worse"
matched_sensitivity: kinds.Share = 0.95

# %%
page = Page(study, "12_model_comparison", globals())
cohort, bootstrap, predictions = page.cohort, page.cohort.bootstrap(), page.predictions()
own = [*page.spec.trained, *cohort.imported["model"].unique()]
audited = page.audited(list(predictions), strict=True)
if "image" in predictions and not own and "kernel" not in (audited, baseline):
    predictions.pop("kernel", None)  # the same model, under notebook 07's name for it
pairs = comparison.pairs(predictions, own if own and not page.spec.audited else [audited], baseline)
if not pairs:
    page.finding("There is only one model, so there is nothing to compare.")
elif len(thresholds := thresholds_of(cohort)):
    page.table(thresholds, "A lesion is called cancer from this score up.", "thresholds")

# %% [markdown]
# ## The differences
#
# Sensitivity and specificity are of each model's own calls, so a model can gain one by giving up
# the other. AUROC and *matched specificity* leave the thresholds out: for the latter, both models
# are set to find the same share of the cancers in the group.
#
# Each difference is paired: both models are scored on the same resamples of patients. A model is
# **better** if the whole interval is above zero, and **no worse** if it rules out a loss as large
# as the margin. Failing that, it is **worse** if the whole interval is below zero. The intervals of
# a pair's groups are corrected as one family, and everyone's for the number of pairs.

# %%
every_draw = page.predictions(every_draw=True)
gaps = comparison.differences(bootstrap, every_draw, pairs, cohort.subgroups, matched_sensitivity)
judged = comparison.judge(gaps, margin)
by_pair = {(a, b): found for a, b in pairs if (found := judged.where(model=a, versus=b))}
if pairs:
    page.source(comparison.verdict)
    page.save(judged, "comparison")
    page.say(
        f"The margin is {margin:g}, and the matched sensitivity "
        f"{words.setting(matched_sensitivity)}. The saved table has each pair both ways round."
    )
if apart := [f"{words.named(a)} with {words.named(b)}" for a, b in pairs if (a, b) not in by_pair]:
    page.finding(
        f"Some models cannot be compared: {words.series(apart)}. They scored different images, or "
        "so nearly the same "
        "that the few others could be worked out."
    )

# %%
for (model, versus), found in by_pair.items():
    table = found.where(attribute="all").wide("metric", "model", "+.3f")
    table.columns = ["difference"]
    table["verdict"] = [item["verdict"] for item in found.where(attribute="all")]
    page.table(
        table.rename_axis("measure"),
        f"{words.named(model)} minus {words.named(versus)}, for everyone.",
    )

# %%
FINDING = {
    "better": "finds more cancers than {}",
    "no worse": "is no worse than {} at finding cancers",
    "worse": "finds fewer cancers than {}",
    "inconclusive": "is not shown to find as many cancers as {}",
}
CLEARING = {
    "better": "raises fewer false alarms",
    "no worse": "is no worse on false alarms",
    "worse": "raises more false alarms",
    "inconclusive": "may raise more false alarms",
}


def points(gap):
    if gap.against(0) == "inconclusive":
        return f"differs by {words.per_100(gap)} points"
    return f"is {words.per_100(gap)} points {gap.against(0)}"


def in_words(model, versus, found):
    finds, clears = (found.one(attribute="all", metric=metric) for metric in comparison.OF_CALLS)
    if all(gap.low == gap.high == 0 for gap in (finds, clears)):
        return f"{words.named(model)} makes the same calls here as {words.named(versus)}."
    text = (
        f"{words.named(model)} {FINDING[finds['verdict']].format(words.named(versus))}, and "
        f"{CLEARING[clears['verdict']]}. Its sensitivity {points(finds)}, and its specificity "
        f"{points(clears)}."
    )
    if "no worse" in (finds["verdict"], clears["verdict"]):
        text += f" “No worse” rules out a loss of {100 * margin:g} in 100."
    if behind := found.without(attribute="all").where(verdict="worse")["who"]:
        text += f" It does worse on some measure for {words.series(behind, most=4)}."
    return text


for place, (pair, found) in enumerate(by_pair.items()):
    page.finding(in_words(*pair, found), "comparison", lead=not place)

# %% [markdown]
# ## In every group
#
# A lead can come from one kind of patient alone. Where some have no value for an attribute, those
# who have one are also taken together, as *recorded*. Each group's difference is then set against
# everyone's, with a correction for all of a pair's groups.

# %%
if drawn := dict(list(by_pair.items())[:3]):
    named = judged.filter(lambda item: (item["model"], item["versus"]) in drawn).assign(
        pair=lambda item: f"{words.label(item['model'])} minus {words.label(item['versus'])}"
    )
    title = (
        f"Differences in each group: {words.series(named['pair'])}. Above zero, the first is ahead."
    )
    alt = named.where(attribute="all", metric="cancer_sensitivity").listed(
        "{pair} is {estimate:+.3f} in {metric}"
    )
    hue = "pair" if len(drawn) > 1 else None
    page.figure(named.plot("who", hue=hue, reference=0), "comparison", title, alt)

# %%
for place, (pair, found) in enumerate(by_pair.items()):
    tell = page.finding if own or not place else page.say
    metric = "cancer_auroc" if "cancer_auroc" in found["metric"] else "cancer_sensitivity"
    both_ways = judged.where(model=list(pair), versus=list(pair), metric=metric)
    for lead in both_ways.where(attribute="all", verdict="better"):
        groups = both_ways.where(model=lead["model"]).without(attribute="all")
        if smaller := groups.matching((groups - lead).verdicts().where(verdict="lower")):
            least = min(smaller.filter(lambda e: e["group"] == "recorded") or smaller, key=float)
            tell(
                f"The lead of {words.named(lead['model'])} over {words.named(lead['versus'])} is "
                f"uneven. In {words.metric_name(metric)} it is {lead:+.3f} for everyone, but "
                f"{least:+.3f} for {words.who(least['attribute'], least['group'])}."
            )
            page.say(f"That lead is shown to be smaller for {smaller.listed('{who}')}.")

# %% [markdown]
# ## Cancers that one finds and the other misses
#
# Two models with the same sensitivity need not find the same cancers. These are counts of images,
# under the first draw of the folds where models were fitted on several.

# %%
counts = comparison.disagreements(bootstrap, predictions, pairs, judged)
if len(counts):
    page.save(counts, "disagreements")
    headed = counts.rename(columns=lambda name: name.replace("_", " "))
    page.table(headed, "Which model calls each image rightly.")
    for first in counts[counts["among"] == "cancers"].head(1).itertuples():
        page.finding(
            f"{words.named(first.model)} finds {words.count(first.only_model_right, 'cancers')} "
            "that "
            f"{words.named(first.versus)} misses, and misses {first.only_versus_right:,} that it "
            "finds."
        )
elif any(gap.defined for gap in judged):
    page.finding(
        "No image is known to be scored by two models, so these cannot be counted and the "
        "differences are paired by patient at best. Name the images, with --image-id."
    )

# %% tags=["needs-photos"]
if pairs:
    galleries.disagreements(cohort, predictions, pairs).keep(page, "disagreements")
