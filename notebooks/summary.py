# ---
# jupyter:
#   kernelspec:
#     display_name: Python 3 (ipykernel)
#     language: python
#     name: python3
# ---

# %% [markdown]
# # Summary

# %%
import pandas as pd

from lesion_audit import Page, guard_fields, recap, release, words

# %% tags=["parameters"]
study = "demo"

# %%
page = Page(study, "summary", globals())
cohort, spec = page.cohort, page.spec
if not page.earlier:
    page.say("No page has been built yet. Run `make reports` first.")

# %%
judgements = pd.DataFrame(page.notes("judgements"), columns=["model", "place", "verdict"])
verdicts = judgements.groupby(["model", "place"], sort=False)["verdict"].first().unstack(sort=False)
if spec.external:
    verdicts["the second cohort"] = verdicts.get("the second cohort")
verdicts["verdict"] = [release.overall(row) for row in verdicts.fillna("inconclusive").to_numpy()]

# %%
READINGS = {
    "passes": "meets the release rule",
    "fails": "is not ready for release",
    "inconclusive": "is not shown to be ready for release",
}
for model in dict.fromkeys(note["model"] for note in page.notes("release")):
    page.verdict(model, verdicts["verdict"][model])
for key, question in {
    "release": "May it be released?",
    "depends": "What does it depend on?",
    "fails": "Whom does it fail?",
}.items():
    recap.answer(question, recap.answers(page, key)[:3])

# %% [markdown]
# ## The verdicts
#
# A model's verdict is the worse of those on this cohort and on any second one. If the study has an
# external test that the model has not taken, it cannot pass. A group can trail the others and still
# pass, as the rule asks only for a minimum.

# %%
for note in page.notes("tables"):
    page.table(pd.DataFrame(note["rows"]), note["caption"])
if len(verdicts):
    every_model = verdicts.fillna("not tested").rename_axis(columns=None)
    page.table(every_model, "The release rule for each model.", "verdicts")
else:
    page.say("No page of this study applies the release rule.")

# %% [markdown]
# ## One figure from each page

# %%
recap.main_figures(page, [])

# %% [markdown]
# ## Model card and data card

# %%
start = "The photo" if "photos" in cohort.supports else "The class shares"
KINDS = {
    "image": "The photo alone, by frozen backbones, a kernel ridge head and logistic calibration.",
    "kernel": "The photo alone, by frozen backbones, a kernel ridge head and logistic calibration.",
    "metadata": "The patient's record alone, by logistic regression.",
    "fusion": "Photo and record, by logistic regression. A blank is a value like any other.",
    "dropout_fusion": "Fusion that is also trained on records with fields hidden.",
    "fusion_without_form": "Fusion without the first block of fields that are blank together.",
    "guarded_fusion": f"{start}, plus each answered field's evidence; a blank adds none.",
    "caen": "A backbone with attention, adaptive class costs and balancing augmentation.",
}
fitted = dict.fromkeys(note["name"] for note in page.notes("models"))
kinds = {name: KINDS.get(name, "Supplied by the study's authors.") for name in fitted}
if kinds:
    page.table(pd.DataFrame(kinds.items(), columns=["model", "what it is"]), "The models.")


# %%
def how_it_was_made(name):
    if spec.predictions or name in spec.trained:
        return {"origin": "Made elsewhere. How it was trained, and on whom, is not known here."}
    made = {"kind": kinds[name]}
    if "photos" in cohort.supports and name not in ("metadata", "caen"):
        views = words.count(len(spec.views), "views")
        made["backbones"] = f"{words.series(spec.backbones)}, on {views} of each photo"
    if name == "guarded_fusion":
        made["fields"] = str(guard_fields(cohort))
    elif name not in ("image", "kernel", "caen", "fusion_without_form"):
        made["fields"] = words.series(cohort.fields, most=40)
    draws = next(note.get("draws", 1) for note in page.notes("models") if note["name"] == name)
    made["tested"] = (
        f"Out-of-fold in {words.count(draws, 'draws')} of {spec.folds} folds, with "
        f"{cohort.unit} kept whole."
    )
    decisions = {"caen": "The likeliest class."} | dict.fromkeys(spec.models, "The model's own.")
    by_prior = "The largest probability divided by its training prior."
    return made | {"decision": decisions.get(name, by_prior)}


# %%
HEADLINES = ["balanced_accuracy", "macro_auroc", "cancer_sensitivity", "ece"]
rows, audited = cohort.rows, None
if spec.predictions or spec.trained or kinds:
    predictions = page.predictions(every_draw=True)
    audited = page.audited(list(predictions))
    rows = rows.loc[predictions[audited].index.unique()]
    scores = cohort.bootstrap().evaluate(predictions[audited], HEADLINES)
    model_card = {"model": audited} | how_it_was_made(audited)
    model_card |= {words.metric_name(score["metric"]): f"{score}" for score in scores}
    model_card["cancer specificity"] = recap.specificity(cohort, predictions[audited])
    page.table(
        pd.DataFrame(model_card.items(), columns=["item", "model card"]), "The audited model."
    )

# %%
full_names = spec.cohort.classes
classes = words.series(f"{c} ({full_names[c]})" if c in full_names else c for c in cohort.classes)
page.introduce(
    f"{len(rows):,} images of {rows['patient_id'].nunique():,} {cohort.unit}, diagnosed as "
    f"{classes}. Counted as cancer: {words.series(cohort.malignant)}. Brackets hold 95% intervals."
)
if kind := kinds.get(audited):
    page.introduce(f"The audited model is {audited}: {kind[0].lower()}{kind[1:]}")


# %%
def tally(column):
    patients = rows["patient_id"].groupby(column, observed=False).nunique()
    return "; ".join(f"{level} ({count:,})" for level, count in patients.items())


data_card = {
    "source": spec.credit or "Not stated.",
    "size": f"{len(rows):,} images of {rows['patient_id'].nunique():,} {cohort.unit}",
    "left out": words.count(len(cohort.excluded), "rows"),
    "classes": tally(
        cohort.pooled(cohort.rows.get("diagnosis", cohort.rows["label"]), 30)[rows.index]
    ),
    "cancer": words.series(cohort.malignant),
} | {attribute: tally(groups[rows.index]) for attribute, groups in cohort.subgroups.items()}
page.table(
    pd.DataFrame(data_card.items(), columns=["item", "data card"]),
    f"The cohort. Groups are counted in {cohort.unit}, and one may fall in several.",
)

# %% [markdown]
# ## Published figures beside ours

# %%
if published := page.notes("published"):
    page.table(
        pd.DataFrame(published),
        "Intervals are uncorrected. Each page says how our protocol differs.",
        "published",
    )
else:
    page.say("The study file gives no published figures.")

# %% [markdown]
# ## How to read the figures
#
# - Rates are shares of images. *Cancer sensitivity* is the share of cancers called any cancer, and
#   *cancer specificity* the share of other lesions called none. *Balanced accuracy* is the mean of
#   the classes' recalls; *macro AUROC* is the mean of their areas under the ROC curve.
# - Intervals come from resampling whole patients, or the unit that stands in for them. Each
#   resample gains one unseen patient, which widens the interval where cases are few.
# - A *corrected* interval is widened so that all those in its figure or table hold at once, by the
#   largest standardized deviation in each resample. Each page says which are corrected.
#
# ## Limits
#
# - Intervals allow for other patients and other folds of this cohort, and say nothing of another
#   clinic or camera.
# - An inconclusive result is not evidence that there is no gap.
# - Labels and subgroups are taken as recorded, with whatever errors they hold.
# - The release rule's minimums are the study file's, not a clinical standard. Meeting them is not
#   evidence of clinical safety.

# %%
for caveat in [*cohort.caveats, *(note["text"] for note in page.notes("caveats")), *spec.limits]:
    page.say(caveat)

# %% [markdown]
# ## Reporting checklists
#
# Topics that TRIPOD+AI and CLAIM ask about, and where this report answers them. This helps with the
# checklists and does not replace them.

# %%
TOPICS = {  # each with the tables that would answer it
    "Data source": "counts",
    "Exclusions": "exclusions",
    "Reference standard": "confirmation",
    "Demographics": "table_1",
    "Missing data": "missingness",
    "Partitions": "split_by_image cost_aware",
    "Model settings": "fusion cost_aware",
    "Class imbalance": "rebalancing cost_aware",
    "Calibration": "reliability net_benefit",
    "Subgroups and fairness": "subgroups",
    "Failures": "slices fusion_by_class degraded_photos confusion",
    "External test": "external",
}
checklist = [
    (topic, recap.link_to(page, tables.split()) or "not covered by this study")
    for topic, tables in TOPICS.items()
]
checklist += [
    (topic, "only the authors can answer")
    for topic in (
        "Intended use",
        "Ethics approval and consent",
        "Funding and conflicts of interest",
    )
]
page.table(pd.DataFrame(checklist, columns=["topic", "where"]), "Where each topic is answered.")
