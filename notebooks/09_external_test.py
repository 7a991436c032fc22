# ---
# jupyter:
#   kernelspec:
#     display_name: Python 3 (ipykernel)
#     language: python
#     name: python3
# ---

# %% [markdown]
# # External test: does it work on somebody else's patients?
#
# A test split shares its data set's cameras, clinics and habits. Here the models are trained on the
# whole cohort and tested, unchanged, on a second one.

# %% tags=["parameters"]
study = "demo"

# %%
from dataclasses import replace

import numpy as np
import pandas as pd

from lesion_audit.base.privacy import masked_count
from lesion_audit.load import load_external
from lesion_audit.models import reference as models
from lesion_audit.models.cross_fitting import cross_fit
from lesion_audit.report import plots, words
from lesion_audit.report.page import Page
from lesion_audit.stats.estimates import select
from lesion_audit.stats.metrics import ALL
from lesion_audit.vision.features import image_features

page = Page(study, "09_external_test", globals())
cohort = page.cohort

# %% [markdown] tags=["needs-photos", "needs-external"]
# ## Matching the two cohorts
#
# The study file maps the second cohort's labels and fields onto ours. Fields that it lacks are
# blank, and any photo that is in both is left out. Cancer means what it means in the training
# cohort.

# %% tags=["needs-photos", "needs-external"]
other = load_external(cohort)
there = other.study.spec
mapping = other.rows.groupby(
    ["their_label", "label", "cancer", "their_cancer"], observed=True
).size()
mapping = mapping.map(masked_count).reset_index()
mapping.columns = ["their label", "our class", "cancer here", "cancer there", "images"]
page.table(mapping, f"The labels of {there.title}.", "external_labels")
disputed = mapping["their label"][mapping["cancer here"] != mapping["cancer there"]]
absent = [name for name in cohort.classes if not (other.rows["label"] == name).any()]
page.say(
    f"The cohorts disagree on whether these are cancer: {words.series(disputed)}. Our classes that "
    f"it lacks: {words.series(absent)}. Fields carried over: "
    f"{words.series(page.spec.external.fields.values())}. {there.credit}"
)
if other.caveats:
    page.say(f"These notes are of its rows with those labels. {' '.join(other.caveats)}")
for limit in there.limits:
    page.say(limit)

# %% [markdown] tags=["needs-photos", "needs-external"]
# ## At home and away
#
# The home figures are out-of-fold, on the classes that both cohorts have. Sensitivity alone can
# move just because the scores shift, so specificity and AUROC stand beside it.

# %% tags=["needs-photos", "needs-external"]
rows, fields = (
    pd.concat([getattr(cohort, part), getattr(other, part)], join="inner", ignore_index=True)
    for part in ("rows", "fields")
)
both = replace(cohort, rows=rows, fields=fields)
split = pd.Series(np.repeat([-1, 0], [len(cohort), len(other)]))  # -1 only ever trains
features = image_features(both)


def predict_all(patients, folds):
    arms = models.usual_arms(patients, features, folds)
    arms.pop("metadata", None)
    return {name: cross_fit(patients, *arm, folds=folds).predict() for name, arm in arms.items()}


shared = cohort.rows["label"].isin(other.rows["label"])
home = {name: table[shared] for name, table in predict_all(cohort, cohort.folds).items()}
away = {name: table.set_axis(other.rows.index) for name, table in predict_all(both, split).items()}

# %% tags=["needs-photos", "needs-external"]
cancer = ["cancer_sensitivity", "cancer_specificity", "cancer_auroc"]


def by_tone(tables, patients, place):
    tone = patients.subgroups.get("tone", pd.Series(ALL, patients.rows.index, dtype="category"))
    cells = {(name, ALL): table for name, table in tables.items()}
    cells |= {(n, g): t[tone[t.index] == g] for n, t in tables.items() for g in tone.cat.categories}
    metrics = [*cancer, "balanced_accuracy", "recall"]
    return page.bootstrap(patients).evaluate(cells, metrics, ["model", "tone"]).assign(cohort=place)


results = (by_tone(home, cohort, "home") + by_tone(away, other, "external")).table
page.save(results, "external")

# %% tags=["needs-photos", "needs-external"]
overall = select(results, tone=ALL, metric=cancer)
title = f"Trained on {page.spec.title}; tested at home and on {len(other):,} external images"
alt = "Cancer sensitivity, specificity and AUROC of each model, at home and away."
page.figure(plots.forests(overall, "model", hue="cohort"), "external", title, alt)

# %% tags=["needs-photos", "needs-external"]
audited = page.audited(list(away))
for name in dict.fromkeys([audited, *away]):
    before, after = (select(overall, model=name, cohort=place) for place in ("home", "external"))
    moves = after.assign(was=[words.number(value, ".2f") for value in before["estimate"]])
    moves = words.each(moves, "{metric} from {was} to {interval}", style=".2f")
    page.finding(
        f"Tested on {there.title}, {name} moves in {moves}.",
        figure="external" if name == audited else None,
        lead=name == audited,
    )

# %% tags=["needs-photos", "needs-external"]
minimums = page.spec.release.model_dump(include=set(cancer))
found = select(overall, model=audited, cohort="external")
if len(short := found[found["high"] < found["metric"].map(minimums)]):
    missed = words.each(short, "{metric}")
    page.finding(
        f"On that cohort {audited} fails the release rule in {missed}.",
        figure="external",
        lead=True,
    )
if blank := other.fields.isna().all().sum():
    page.finding(
        f"{blank} of the {other.fields.shape[1]} fields are blank for everyone there. "
        "guarded_fusion takes no evidence from them; a model that learned from blanks may be "
        "misled."
    )

# %% [markdown] tags=["needs-photos", "needs-external"]
# ## By class, and by skin tone
#
# A model can go on calling a cancer a cancer, yet lose the ability to say which.

# %% tags=["needs-photos", "needs-external"]
recalls = select(results, model=audited, metric="recall").query("`class` not in @absent")
recalls = recalls[(recalls["cohort"] == "external") | (recalls["tone"] == ALL)]
recalls = recalls.assign(place=recalls["cohort"] + (", " + recalls["tone"]).replace(", all", ""))
page.table(words.wide(recalls, "class", "place", ".2f"), f"Recall by class under {audited}.")
by_place = recalls.pivot(index="class", columns="place", values="estimate")
fall = (by_place["home"] - by_place["external"]).filter(cohort.malignant).dropna()
if len(fall) and fall.max() > 0:
    worst = select(recalls, class_=fall.idxmax()).dropna(subset="estimate")
    before, after = worst.iloc[0], worst.iloc[1]
    clear = bool(after["high"] < before["low"])
    tones = words.each(worst[2:], "{tone} {percent}", "")
    page.finding(
        f"The cancer whose recall falls most there is {fall.idxmax()}, from "
        f"{words.percent(before)} to {words.percent(after)}."
        + " The two intervals overlap." * (not clear)
        + f" By tone: {tones}." * bool(tones),
        figure="external",
        lead=clear,
    )

# %% tags=["needs-photos", "needs-external"]
shown = select(results, cohort="external", metric=cancer)
alt = "Cancer sensitivity, specificity and AUROC of each model in each tone."
figure = plots.forests(shown, "tone", hue="model")
page.figure(figure, "external_tone", "The external test by skin tone", alt)
own = select(shown, model=audited)
table = words.wide(own, "tone", "metric", ".2f")
for metric, kind in zip(cancer, ["cancers", "others"], strict=False):
    table[kind] = select(own, metric=metric).set_index("tone")["n_images"].map(masked_count)
page.table(table, f"{audited} on the external cohort.")

# %% tags=["needs-photos", "needs-external"]
for name in dict.fromkeys([audited, "image"]):
    if len(found := select(shown, model=name, metric=cancer[0])[1:].dropna()):
        shares = words.each(found, "{tone} {percent}")
        page.finding(f"Cancers that {name} calls any cancer there, by tone: {shares}.")
