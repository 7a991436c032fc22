# ---
# jupyter:
#   kernelspec:
#     display_name: Python 3 (ipykernel)
#     language: python
#     name: python3
# ---

# %% [markdown] tags=["section-needs-photos", "section-needs-external"]
# # External test: does it work on somebody else's patients?
#
# A test split shares its data set's cameras, clinics and habits. Here the models are trained on the
# whole cohort and tested, unchanged, on a second one.

# %%
import pandas as pd

from lesion_audit import Estimates, Page, cross_fit, image_features, release, usual_arms, words

# %% tags=["parameters"]
study = "demo"

# %%
page = Page(study, "09_external_test", globals())
cohort, other = page.cohort, page.external
there = other.study.spec

# %% [markdown]
# ## Matching the two cohorts
#
# The study file maps the second cohort's labels and fields onto ours. Fields that it lacks are
# blank, and any photo that is in both is left out. Cancer means what it means in the training
# cohort.

# %%
HEADINGS = {
    "their_label": "their label",
    "label": "our class",
    "cancer": "cancer here",
    "their_cancer": "cancer there",
}
mapping = other.rows.groupby(list(HEADINGS), observed=True).size().reset_index(name="images")
if not other.may_show(other.rows["their_label"], other.rows["their_cancer"]):
    mapping = mapping.drop(columns="images")
page.table(mapping.rename(columns=HEADINGS), f"The labels of {there.title}.", "external_labels")

# %%
disputed = mapping["their_label"][mapping["cancer"] != mapping["their_cancer"]]
shared = [name for name in cohort.classes if (other.rows["label"] == name).any()]
page.say(
    f"The cohorts disagree on whether these are cancer: {words.series(disputed)}. Our classes that "
    f"it lacks: {words.series(name for name in cohort.classes if name not in shared)}. Fields "
    f"carried over: {words.series(page.spec.external.fields.values())}. {there.credit}"
)
if other.caveats:
    page.say(f"These notes are of its rows with those labels. {' '.join(other.caveats)}")
for limit in there.limits:
    page.say(limit)

# %% [markdown]
# ## At home and away
#
# Away, each model is fitted once, on every row of our cohort. The home figures are out-of-fold, on
# the classes that both cohorts have.

# %%
both, one_way = cohort.tested_on(other)
features = image_features(both)


def predict(rows, folds):
    arms = usual_arms(rows, features, folds)
    return {
        name: cross_fit(rows, *arms[name], folds=folds).predict()
        for name in arms
        if name != "metadata"
    }


alike = cohort.rows["label"].isin(shared)
home = {name: table[alike] for name, table in predict(cohort, cohort.folds).items()}
away = predict(both, one_way)
audited = page.audited(list(away))

# %% [markdown]
# Sensitivity alone can move just because the scores shift, so specificity and AUROC stand beside
# it. Each cohort's patients are resampled apart.

# %%
CANCER = ["cancer_sensitivity", "cancer_specificity", "cancer_auroc"]


def by_tone(tables, rows, scored):
    tone = rows.subgroups.get("tone")
    if tone is None or not rows.may_show(tone, scored, rows.rows["cancer"]):
        tone = pd.Series(index=rows.rows.index, dtype="category", name="tone")
    return cohort.bootstrap(of=rows).evaluate(
        tables, [*CANCER, "balanced_accuracy", "recall"], by=tone
    )


at_home = by_tone(home, cohort, alike).assign(cohort="home")
external = by_tone(away, other, other.rows["label"].isin(shared)).assign(cohort="external")
results = Estimates.concat([at_home, external])
page.save(results, "external")

# %%
overall = results.where(tone="all", metric=CANCER)
title = f"Trained on {page.spec.title}; tested at home and on {len(other):,} external images"
alt = "Cancer sensitivity, specificity and AUROC of each model, at home and away."
page.figure(overall.plot("model", hue="cohort"), "external", title, alt)

# %%
for name in dict.fromkeys([audited, *away]):
    moves = [
        f"{words.metric_name(was['metric'])} from {words.number(was.value, '.2f')} to {now:.2f}"
        for was, now in zip(*overall.where(model=name).split("cohort").values(), strict=True)
    ]
    text = f"Tested on {there.title}, {name} moves in {words.series(moves)}."
    page.finding(text, figure="external" if name == audited else None, lead=name == audited)

# %% [markdown]
# The study's release rule asks for the same minimums there as at home.

# %%
minimums = page.spec.release.model_dump(include=set(CANCER))
if failed := release.judge(external.where(model=audited, tone="all"), minimums).where(
    verdict="fails"
):
    text = f"On that cohort {audited} fails the release rule in {failed.listed('{metric}')}."
    page.finding(text, figure="external", lead=True)
if blank := other.fields.isna().all().sum():
    page.finding(
        f"{blank} of the {other.fields.shape[1]} fields are blank for everyone there. "
        "guarded_fusion takes no evidence from them; a model that learned from blanks may be "
        "misled."
    )

# %% [markdown]
# ## By class, and by skin tone
#
# A model can go on calling a cancer a cancer, yet lose the ability to say which.

# %%
recalls = Estimates.concat([at_home.where(tone="all"), external]).where(
    model=audited, metric="recall", class_=shared
)
by_place = recalls.assign(place=lambda e: f"{e['cohort']}, {e['tone']}".removesuffix(", all"))
page.table(by_place.wide("class", "place", ".2f"), f"Recall by class under {audited}.")

# %%
ends = {
    name: list(recalls.where(class_=name, tone="all"))
    for name in shared
    if name in cohort.malignant
}
falls = {name: was.value - now.value for name, (was, now) in ends.items() if was.value > now.value}
if falls:
    worst = max(falls, key=falls.get)
    was, now = ends[worst]
    text = f"The cancer whose recall falls most there is {worst}, from {was:.0%} to {now:.0%}."
    if now.high >= was.low:
        text += " The two intervals overlap."
    if (
        in_tones := recalls.where(class_=worst)
        .without(tone="all")
        .filter(lambda recall: recall.defined)
    ):
        text += f" By tone: {in_tones.listed('{tone} {estimate:.0%}')}."
    page.finding(text, figure="external", lead=bool(now.high < was.low))

# %% [markdown]
# The second cohort may hold skin that ours hardly has, so its results are also given by its own
# groups of tone.

# %%
alt = "Cancer sensitivity, specificity and AUROC of each model in each tone."
figure = external.where(metric=CANCER).plot("tone", hue="model")
page.figure(figure, "external_tone", "The external test by skin tone", alt)
own = external.where(model=audited, metric=CANCER)
sides = {f"{other.unit} with cancer": CANCER[0], "without": CANCER[1]}
counts = {
    side: [rate.counted for rate in own.where(metric=metric)] for side, metric in sides.items()
}
page.table(own.wide("tone", style=".2f").assign(**counts), f"{audited} on the external cohort.")

# %%
for name in dict.fromkeys([audited, "image"]):
    found = external.where(model=name, metric="cancer_sensitivity").without(tone="all")
    if found := found.filter(lambda share: share.defined):
        page.finding(
            f"Cancers that {name} calls any cancer there, by tone: "
            f"{found.listed('{tone} {estimate:.0%}')}."
        )
