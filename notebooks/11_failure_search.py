# ---
# jupyter:
#   kernelspec:
#     display_name: Python 3 (ipykernel)
#     language: python
#     name: python3
# ---

# %% [markdown]
# # Failure search: where else does the model fail?
#
# A breakdown shows only the groups that somebody thought to name. This page trains nothing. It
# searches every combination of up to three conditions for a *slice* of patients whose cancers are
# missed, or whose harmless lesions raise an alarm, more often than chance explains.

# %%
import textwrap
from typing import Literal

import pandas as pd

from lesion_audit import Page, conditions, galleries, kinds, slices, thresholds_of, words

# %% tags=["parameters", "reads-predictions"]
study = "demo"
depth: Literal[1, 2, 3] = 3  # the most conditions in a slice
most_slices: kinds.Count = 5  # of missed cancers, and as many of false alarms
photo_clusters: kinds.Whole = 8  # 0 for none
always_cluster = False  # true runs the study's backbones even if no earlier notebook has

# %%
page = Page(study, "11_failure_search", globals())
cohort, predictions = page.cohort, page.predictions()
audited = page.audited(list(predictions), strict=True)
own = [*page.spec.trained, *cohort.imported["model"].unique()]
judged = own if own and not page.spec.audited else [audited]
if len(thresholds := thresholds_of(cohort)):
    page.table(thresholds, "A lesion is called cancer from this score up.", "thresholds")

# %% [markdown]
# ## What is searched
#
# A condition is a group, an answer in the record, a blank, or a range of a number. With photos it
# may also be a simple property, such as exposure or sharpness, or a cluster of photos that look
# alike to the study's backbones. Ids, the diagnosis and unused columns are never conditions.
# Of several draws of the folds only the first is searched, so an overall rate here can differ from
# the mean on other pages.

# %%
has_features = always_cluster or "image" in [model["name"] for model in page.notes("models")]
clusters = None
if "photos" in cohort.supports and photo_clusters and has_features:
    from lesion_audit import image_features  # loads torch

    clusters = conditions.look_alikes(image_features(cohort), photo_clusters, page.spec.seed)
searched = conditions.of(cohort, clusters)
if searched.columns.empty:
    page.say(
        "There is nothing to search. That needs photos, or subgroups (--by) or fields (--fields) "
        "that are large enough to show."
    )
else:
    page.say(f"The search combines {words.count(searched.shape[1], 'conditions')}.")

# %% [markdown]
# ## The slices
#
# Among thousands of slices, some look bad by luck. So each is tested against the other patients,
# with one vote a patient, and the test is corrected for the number of slices. A model with no weak
# slice has at most a 5% chance that any is called **worse**.
#
# Slices overlap, and one fault would show in hundreds. So the clearest is kept, its rows are set
# aside, and the search runs again. It ends at the first slice that luck could explain, which is
# listed as **inconclusive**.

# %%
in_order = {model: predictions[model] for model in [*judged, *predictions]}
found = slices.search(
    in_order, searched, cohort.malignant, conditions.diagnoses_of(cohort), depth, most_slices
)
shown = slices.shareable(found, predictions, conditions.published_groups(cohort))
page.save(shown, "slices")

# %% [markdown]
# The worst of many slices looks worse than it is. The **expected** rate takes that luck out, and is
# the one to quote; for a slice that is no worse than a search finds by chance, it is everyone's
# rate. Its interval is corrected for the search too.
#
# **Case mix** asks how much of the gap would remain if each diagnosis in the slice were called as
# well as it is elsewhere. If it explains most, the slice holds harder diagnoses.

# %%
RATES = {"cancer_sensitivity": "cancers found", "cancer_specificity": "other lesions cleared"}
for model, of_model in shown.where(model=judged).split("model").items():
    lines = [
        {
            "slice": words.conditions(item["conditions"]),
            "rate": RATES[item["metric"]],
            cohort.unit: item.counted,
            "observed": words.share(item["observed"]),
            "expected": f"{item:.0%}",
            "everyone": words.share(item["overall"]),
            "case mix": item["case_mix"],
            "verdict": item["verdict"],
        }
        for item in of_model
        if not item.withheld
    ]
    page.table(pd.DataFrame(lines), f"The slices of {words.named(model)}, clearest first.")

# %%
FAULTS = {  # with the weight of each: a missed cancer matters more than a false alarm
    "cancer_sensitivity": ("misses more cancers", "finds {:.0%} of the cancers", 1),
    "cancer_specificity": ("raises more false alarms", "clears {:.0%} of the other lesions", 0.25),
}
CASE_MIX = {
    "explains most": " Harder diagnoses explain most of that.",
    "explains part": " Harder diagnoses explain part of that.",
}


def in_words(item):
    (fault, rate, _), model = FAULTS[item["metric"]], words.named(item["model"])
    if item.withheld:
        return f"{model} {fault} in a group that cannot be shown without giving patients away."
    return (
        f"{model} {fault} in this group: {words.conditions(item['conditions'])}. In those "
        f"{item.counted} {cohort.unit} it "
        f"{rate.format(item)}, against {words.share(item['overall'])} "
        f"overall.{CASE_MIX.get(item['case_mix'], '')}"
    )


def harm(item):
    """Only as much of the gap as the search has shown."""
    return FAULTS[item["metric"]][2] * max(item["overall"] - item.high, 0.001)


# %%
for model in judged:
    worse = shown.where(model=model, verdict="worse")
    told = [item for metric in RATES for item in worse.where(metric=metric).items[:2]]
    for item in told:
        lead = model == judged[0] and item is worse.where(metric=item["metric"]).items[0]
        answers = "fails" if item is told[0] else None
        page.finding(in_words(item), "slices", lead, answers=answers, harm=harm(item), about=model)
    if not worse and len(searched.columns):
        page.finding(
            f"A search of combined groups shows none on which {words.named(model)} does worse. A "
            "small or mild weakness would not be found.",
            lead=model == judged[0],
        )

# %%
if drawn := shown.where(model=judged[0], verdict="worse").filter(lambda item: item.defined):
    lines = drawn.assign(group_name=lambda item: words.conditions(item["conditions"]))
    named = lines.assign(
        line=lambda item: f"{textwrap.fill(item['group_name'], 45)}\n({RATES[item['metric']]})"
    )
    figure = named.plot("line", panel=None, xlabel="expected rate, with its corrected interval")
    figure.set_figheight(0.9 + 0.55 * len(drawn))
    overall = [item["overall"] for item in drawn]
    figure.axes[0].plot(overall, range(len(drawn)), "|", color="black", markersize=16)
    title = f"Where {words.named(judged[0])} does worse. The black tick is everyone's rate."
    page.figure(
        figure, "slices", title, lines.listed("{metric} is {estimate:.0%} for {group_name}")
    )

# %% [markdown] tags=["section-needs-photos"]
# ## The mistakes themselves
#
# A figure cannot show a wrong label, a ruler or a lesion out of frame. The gallery has the most
# confident misses of each cancer, the false alarms, and the mistakes in each slice.

# %%
galleries.mistakes(cohort, {model: predictions[model] for model in judged}, found).keep(
    page, "failures"
)
