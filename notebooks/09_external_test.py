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
import pandas as pd

from helpers import models, plots, words
from helpers.estimates import pick, select
from helpers.external import load_external, stacked
from helpers.features import image_features
from helpers.metrics import ALL
from helpers.page import Page
from helpers.predictions import cross_fit, image_scores
from helpers.privacy import masked_count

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
page.say(
    f"The cohorts disagree on whether these are cancer: {words.series(disputed)}. Fields carried "
    f"over: {words.series(page.spec.external.fields.values())}. {there.credit} "
    f"{' '.join(other.caveats)}"
)

# %% [markdown] tags=["needs-photos", "needs-external"]
# ## At home and away
#
# The home figures are out-of-fold, on the classes that both cohorts have. Sensitivity alone can
# move just because the scores shift, so specificity and AUROC stand beside it.

# %% tags=["needs-photos", "needs-external"]
both, split = stacked(cohort, other)
features = image_features(both)


def fit_all(rows, folds):
    scores, fields = image_scores(rows, features, folds), rows.fields
    arms = {"image": (models.logistic(), scores, None)}
    if "fields" in cohort.supports:
        arms["fusion"] = models.logistic(), scores, fields
        arms["guarded_fusion"] = models.guarded_fusion(), scores, fields
    arms |= {name: (own, features, fields) for name, own in models.own_models(page.study).items()}
    return {
        n: cross_fit(m, rows, photo=p, fields=f, folds=folds).predict()
        for n, (m, p, f) in arms.items()
    }


shared = cohort.rows["label"].isin(other.rows["label"])
home = {name: table[shared] for name, table in fit_all(cohort, cohort.folds).items()}
away = {name: table.set_axis(other.rows.index) for name, table in fit_all(both, split).items()}


# %% tags=["needs-photos", "needs-external"]
def by_tone(tables, rows, place):
    tone = rows.subgroups.get("tone", pd.Series(ALL, rows.rows.index, dtype="category"))
    cells = {(name, ALL): table for name, table in tables.items()}
    cells |= {(n, g): t[tone[t.index] == g] for n, t in tables.items() for g in tone.cat.categories}
    metrics = [
        "cancer_sensitivity",
        "cancer_specificity",
        "cancer_auroc",
        "balanced_accuracy",
        "recall",
    ]
    return page.bootstrap(rows).evaluate(cells, metrics, ["model", "tone"]).assign(cohort=place)


scores = by_tone(home, cohort, "home") + by_tone(away, other, "external")
results = scores.table
page.save(results, "external")

# %% tags=["needs-photos", "needs-external"]
cancer = ["cancer_sensitivity", "cancer_specificity", "cancer_auroc"]
overall = select(results, tone=ALL, metric=cancer)
title = f"Trained on {page.spec.title}; tested at home and on {len(other):,} external images"
page.figure(
    plots.forests(overall, "model", hue="cohort"),
    "external",
    title,
    "Home against external, by model.",
)
for name in away:
    moves = (
        f"{words.metric_name(m)} from "
        f"{words.number(pick(overall, model=name, metric=m, cohort='home')['estimate'], '.2f')} "
        f"to {words.interval(pick(overall, model=name, metric=m, cohort='external'), '.2f')}"
        for m in cancer
    )
    page.finding(
        f"Tested on {there.title}, the {name} model moves in {words.series(moves)}.",
        figure="external" if name == "image" else None,
    )
if "fusion" in away:
    page.repeat_cautions()

# %% [markdown] tags=["needs-photos", "needs-external"]
# ## By skin tone, and by class

# %% tags=["needs-photos", "needs-external"]
shown = select(results, cohort="external", metric=cancer)
page.figure(
    plots.forests(shown, "tone", hue="model"),
    "external_tone",
    "The external test by skin tone",
    "Forest plots by tone.",
)
image = select(shown, model="image")
table = words.wide(image, "tone", "metric", ".2f")
for metric, kind in zip(cancer, ["cancers", "others"], strict=False):
    table[kind] = select(image, metric=metric).set_index("tone")["n_images"].map(masked_count)
page.table(table, "The image model on the external cohort.")
found = select(image, metric=cancer[0])[1:].dropna()
if len(found):
    page.finding(
        "Cancers that the image model finds there, by tone: "
        + words.series(f"{r['tone']} {words.percent(r)}" for _, r in found.iterrows())
        + "."
    )
recalls = select(
    results, model="image", tone=ALL, metric="recall", class_=list(other.rows["label"].unique())
)
page.table(words.wide(recalls, "class", "cohort", ".2f"), "The image model's recall by class.")
