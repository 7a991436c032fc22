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
from importlib.metadata import version

import pandas as pd

from lesion_audit import Page, guard_fields, recap, release, thresholds_of, words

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
on_release = recap.answers(page, "release")
for model in dict.fromkeys(note["model"] for note in page.notes("release")):
    page.verdict(model, verdict := verdicts["verdict"][model])
    if verdict != "fails" and (untested := list(verdicts.columns[verdicts.loc[model].isna()])):
        text = (
            f"{words.named(model)} cannot pass yet. It has not been tested on "
            f"{words.series(untested)}, as the study asks."
        )
        on_release.insert(0, {"text": text, "link": "index.html#The-verdicts"})

# %%
UNANSWERED = {
    "May it be released?": "No page of this study applies the release rule.",
    "What does it depend on?": "No page of this study answers that for an audited model.",
    "Whom does it fail?": "No page of this study compares groups of patients.",
}
subjects = list(dict.fromkeys(note["model"] for note in page.notes("release")))
room = 2 + max(len(subjects), 1)
depends = recap.shortlist(recap.answers(page, "depends"), room, subjects)
fails = [
    finding
    for finding in recap.answers(page, "fails")
    if not subjects or finding.get("about") in (None, *subjects)
]
first_screen = [on_release, depends, fails[:room]]
if spec.predictions and not spec.trained:
    UNANSWERED["What does it depend on?"] = "Saved predictions cannot tell. That needs the model."
for (question, otherwise), findings in zip(UNANSWERED.items(), first_screen, strict=True):
    if any(first_screen):
        recap.answer(question, findings or [{"text": otherwise}])
if page.earlier and not any(first_screen):
    page.say("No page of this study judges a model for release, or compares groups of patients.")

# %% [markdown]
# ## The verdicts
#
# A group **passes** if it is shown to reach the study's minimums, **fails** if it is shown to fall
# short, and is otherwise **inconclusive**. A model takes the worst verdict of any group, here or on
# a second cohort.

# %%
for note in page.notes("tables"):
    page.table(pd.DataFrame(note["rows"]), note["caption"])
for note in page.notes("release scope"):
    page.say(note["text"])
if len(verdicts):
    every_model = verdicts.fillna("not tested").rename_axis(columns=None)
    if verdicts.shape == (1, 2):  # the first screen has said it all
        page.save(every_model.reset_index(), "verdicts")
    else:
        page.table(every_model, "The release rule for each model.", "verdicts")

# %% [markdown]
# ## Each study section in one figure

# %%
recap.main_figures(page, said=[finding["text"] for each in first_screen for finding in each])

# %% [markdown]
# ## Limits
#
# - Intervals allow for other patients like these, and say nothing of another clinic or camera.
# - An inconclusive result is not evidence that there is no gap.
# - Labels and subgroups are taken as recorded, with whatever errors they hold.
# - The release rule's minimums are the study file's, not a clinical standard. Meeting them is not
#   evidence of clinical safety.

# %%
for caveat in [*cohort.caveats, *(note["text"] for note in page.notes("caveats")), *spec.limits]:
    page.say(caveat)

# %% [markdown]
# ## For authors and referees

# %% [markdown] tags=["folded"]
# ### Model card and data card

# %%
start = "the photo's" if "photos" in cohort.supports else "the class shares"
FROZEN = "reads the photo alone, by frozen backbones, a kernel ridge head and logistic calibration"
KINDS = {
    "image": FROZEN,
    "kernel": FROZEN,
    "metadata": "reads the patient's record alone, by logistic regression",
    "fusion": "reads photo and record by logistic regression, with a blank as one more value",
    "dropout_fusion": "reads photo and record, and is also trained on records with fields hidden",
    "fusion_without_form": "reads photo and record, less the first block of fields",
    "guarded_fusion": f"adds each answered field's evidence to {start}, and none for a blank",
    "caen": "is a Cost-Aware EfficientNet (CAEN), with attention, class costs and augmentation",
}
fitted = dict.fromkeys(note["name"] for note in page.notes("models"))
kinds = {name: KINDS.get(name, "was supplied by the study's authors") for name in fitted}
if kinds:
    described = [(name, f"“{name}”", f"It {kind}.") for name, kind in kinds.items()]
    page.table(pd.DataFrame(described, columns=["model", "in files", "what it is"]), "The models.")


# %%
def how_it_was_made(name):
    if spec.predictions or name in spec.trained:
        return {"origin": "Made elsewhere. How it was trained, and on whom, is not known here."}
    made = {"kind": f"It {kinds[name]}."}
    if "photos" in cohort.supports and name not in ("metadata", "caen"):
        views = f", on {len(spec.views)} views of each photo" if len(spec.views) > 1 else ""
        made["backbones"] = f"{words.series(spec.backbones)}{views}"
    if name == "guarded_fusion":
        made["fields"] = str(guard_fields(cohort))
    elif name not in ("image", "kernel", "caen", "fusion_without_form"):
        made["fields"] = words.names(cohort.fields, most=40)
    draws = next(note.get("draws", 1) for note in page.notes("models") if note["name"] == name)
    repeated = f", repeated {draws} times" if draws > 1 else ""
    made["tested"] = f"{spec.folds}-fold cross-validation with {cohort.unit} kept whole{repeated}."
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
size = words.count(len(rows), "images")
if cohort.unit != "cases":
    size += f" of {words.count(rows['patient_id'].nunique(), cohort.unit)}"
READS = {
    "image": "reads the photo alone",
    "kernel": "reads the photo alone",
    "metadata": "reads the record alone",
    "fusion": "reads the photo and the record, blanks included",
    "guarded_fusion": "takes evidence from answers in the record but none from blanks",
}
audited_names = words.names(subjects or [audited])
opening = f"An audit of {audited_names} on {size}" if audited else size
cast = [
    f"{words.named(m)} {READS[m]}."
    for m in dict.fromkeys([audited, "fusion"])
    if m in READS and m in kinds
]
page.introduce(
    " ".join(
        [
            f"{opening}.",
            f"Counted as cancer: {words.names(cohort.malignant, most=5)}.",
            *cast,
            "Brackets hold 95% intervals.",
        ]
    )
)


# %%
def tally(column):
    patients = rows["patient_id"].groupby(column, observed=False).nunique()
    return "; ".join(f"{words.label(level)} ({count:,})" for level, count in patients.items())


data_card = {
    "source": spec.credit or "Not stated.",
    "size": size,
    "left out": words.count(len(cohort.excluded), "rows"),
    "classes": tally(
        cohort.pooled(cohort.rows.get("diagnosis", cohort.rows["label"]), 30)[rows.index]
    ),
    "cancer": words.names(cohort.malignant),
} | {attribute: tally(groups[rows.index]) for attribute, groups in cohort.subgroups.items()}
page.table(
    pd.DataFrame(data_card.items(), columns=["item", "data card"]),
    f"The cohort. Groups are counted in {cohort.unit}, and one may fall in several.",
)

# %% [markdown] tags=["folded"]
# ### Methods, in a paragraph for a manuscript

# %%
rule, made = spec.release, how_it_was_made(audited) if audited else {}
methods = [f"The cohort had {size}. We counted {words.names(cohort.malignant)} as cancer."]
if len(cohort.excluded):
    methods.append(f"We left out {words.count(len(cohort.excluded), 'rows')} of the table.")
if "tested" in made:
    methods.append(f"We audited {words.named(audited)}, which {kinds[audited]}.")
    if "backbones" in made:
        methods.append(f"Photo features came from {made['backbones']}.")
    methods.append(f"Predictions came from {made['tested']}")
elif audited:
    methods.append(f"We audited {audited_names} as supplied, without any refitting.")
for line in thresholds_of(cohort).itertuples():
    how = (
        ""
        if line.chosen in ("given", "by default")
        else f", set on the other patients {line.chosen}"
    )
    methods.append(
        f"{words.named(line.model)} called a cancer from a score of "
        f"{'about ' if how else ''}{line.threshold:.3g}{how}."
    )
if spec.photo_side < 224 and {"photos", "reference"} <= cohort.supports:
    methods.append(f"Our backbones saw photos at {spec.photo_side} px, unless fixed to one size.")
if len(cohort.subgroups.columns) and subjects:
    methods.append(f"We broke results down by {words.names(cohort.subgroups)}.")
units = f" of whole {cohort.unit}" if audited else ""
methods.append(
    f"Intervals are 95% intervals from {cohort.resamples:,} resamples{units}, conditional on the "
    "fitted models, with one unseen case added to each resample to widen them in small groups. "
    "Differences were paired on the same resamples, and families of comparisons were corrected by "
    "the largest standardized deviation in each resample."
)
methods += [note["text"] for note in page.notes("methods")]
if len(verdicts):
    methods.append(
        "A group passed the release rule if the lower limits of its sensitivity and specificity "
        "for cancer reached "
        f"{words.setting(rule.cancer_sensitivity)} and {words.setting(rule.cancer_specificity)}, "
        "and failed if either upper limit fell short."
    )
    methods += [
        f"The minimum for {words.named(c)} was {words.setting(least)}."
        for c, least in rule.cancers.items()
    ]
page.say(
    " ".join(
        [
            *methods,
            f"The software was lesion-audit {version('lesion-audit')}, with seed {spec.seed}.",
        ]
    )
)

# %% [markdown] tags=["folded"]
# ### What the measures mean
#
# - Rates are shares of images. *Cancer sensitivity* is the share of cancers called any cancer, and
#   *cancer specificity* the share of other lesions called none.
# - *Recall* is the share of a class that is given its right name, and *balanced accuracy* is the
#   mean of the classes' recalls.
# - *AUROC* is the chance that a case scores higher than a non-case: 0.5 is guessing, and 1 is
#   perfect. *Macro AUROC* is its mean over the classes.
# - A *corrected* interval is widened so that all those in its figure or table hold at once. Each
#   page says which are corrected.

# %% [markdown] tags=["folded", "section-needs-papers"]
# ### Published figures beside ours

# %%
if published := page.notes("published"):
    caption = "Intervals are uncorrected. Each page says how our protocol differs."
    page.table(pd.DataFrame(published), caption, "published")

# %% [markdown] tags=["folded"]
# ### Reporting checklists
#
# Topics that TRIPOD+AI and CLAIM ask about, and where this report answers them. This helps with the
# checklists and does not replace them.

# %%
TOPICS = {  # each with the tables that would answer it
    "Data source": "counts",
    "Exclusions": "exclusions",
    "Confirmation by biopsy": "confirmation",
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
STATED = {
    "Intended use": "intended_use",
    "Reference standard": "reference_standard",
    "Ethics approval and consent": "ethics",
    "Funding and conflicts of interest": "funding",
}
checklist += [
    (
        topic,
        getattr(spec.statements, key)
        or f"not stated; the study file takes statements: {{{key}: ...}}",
    )
    for topic, key in STATED.items()
]
page.table(pd.DataFrame(checklist, columns=["topic", "where"]), "Where each topic is answered.")
