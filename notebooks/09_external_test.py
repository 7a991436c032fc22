# ---
# jupyter:
#   kernelspec:
#     display_name: Python 3 (ipykernel)
#     language: python
#     name: python3
# ---

# %% [markdown] tags=["section-needs-photos", "section-needs-external", "section-needs-reference"]
# # External test: does it work on somebody else's patients?
#
# A test split shares its data set's cameras, clinics and habits. Here the models are trained on the
# whole cohort and tested, unchanged, on a second one.

# %%
import pandas as pd

from lesion_audit import (
    Estimates,
    Page,
    cross_fit,
    hide,
    image_features,
    recap,
    release,
    stacked,
    usual_arms,
    words,
)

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


def fit_all(rows, folds):
    arms = usual_arms(rows, features, folds)
    return {name: cross_fit(rows, *arms[name], folds=folds) for name in arms if name != "metadata"}


away = {name: fit.predict() for name, fit in fit_all(both, one_way).items()}
page.save_external_predictions(away)
audited = page.audited(list(away))
judged = [note["model"] for note in page.notes("release")] or [audited]
leading = audited if audited in judged else None  # a model that is not tested here has no stand-in

# %% [markdown]
# A model loses two things on the way: the clinic that it knows, and any fields that the second
# cohort lacks. To compare like with like, it is also scored at home with those fields blank.

# %%
alike = cohort.rows["label"].isin(shared)
if not cohort.may_show(alike, cohort.rows["cancer"]):  # or subtraction would give the few others
    alike = pd.Series(True, cohort.rows.index)
lacking = list(other.fields.columns[other.fields.isna().all()])
home_fits = [fit_all(cohort, folds) for folds in cohort.fold_draws]


def at_home(records):
    return stacked(
        [{name: fit.predict(records) for name, fit in fits.items()} for fits in home_fits]
    )


LIKE = "home, same fields" if lacking else "home"
home = {"home": at_home(cohort.fields[alike]), LIKE: at_home(hide(cohort.fields[alike], lacking))}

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


external = by_tone(away, other, other.rows["label"].isin(shared)).assign(cohort="external")
at_homes = [by_tone(tables, cohort, alike).assign(cohort=place) for place, tables in home.items()]
results = Estimates.concat([*at_homes, external])
page.save(results, "external")

# %%
overall = results.where(tone="all", metric=CANCER)
title = f"Trained on {page.spec.title}; tested at home and on {len(other):,} external images"
alt = "Cancer sensitivity, specificity and AUROC of each model, at home and away."
page.figure(overall.plot("model", hue="cohort"), "external", title, alt)

# %%
page.say(
    f"The specificity of {audited} at home, with the same fields, is "
    f"{recap.specificity(cohort, home[LIKE][audited])}."
)
for name in dict.fromkeys([audited, *away]):
    was, now = (overall.where(model=name, cohort=place) for place in (LIKE, "external"))
    found, found_here = (side.one(metric="cancer_sensitivity") for side in (now, was))
    page.finding(
        f"On {there.title}, {name} finds {found:.0%} of cancers, against {found_here:.0%} at home "
        f"with the same fields. There it clears {now.one(metric='cancer_specificity'):.0%} of "
        "other lesions.",
        figure="external" if name == audited else None,
    )

# %% [markdown]
# ## The release rule, away from home
#
# The rule asks for the same minimums there, of everyone and of each group that it covers and the
# second cohort records. A model's verdict on the summary page is the worse of its two.

# %%
rule = release.judge(page, away, of=other)
page.save(rule, "external_release")
page.table(
    release.card(rule.where(model=audited), other.unit),
    f"The release rule for {audited} on {there.title}.",
    summary=bool(leading),
)
release.state(page, rule, judged, "the second cohort", other)
if lacking:
    page.finding(
        f"{len(lacking)} of the {other.fields.shape[1]} fields are blank for everyone there. "
        "guarded_fusion takes no evidence from them; a model that learned from blanks may be "
        "misled."
    )

# %% [markdown]
# ## By class, and by skin tone
#
# For a patient it matters that a cancer is flagged, whatever it is called. So first comes the share
# of each cancer that is called any cancer.

# %%
flagged = Estimates.concat(
    [
        *(release.by_cancer(page, tables).assign(cohort=place) for place, tables in home.items()),
        release.by_cancer(page, away, of=other).assign(cohort="external"),
    ]
)
if not cohort.may_show(cohort.rows["label"]):  # pooled with classes that are not scored here
    flagged = flagged.filter(lambda share: share["cohort"] == "external")
page.save(flagged, "external_by_cancer")
page.table(
    flagged.wide(["group", "model"], "cohort", ".0%").rename_axis(["cancer", "model"]),
    "Called any cancer.",
)

# %%
for name in dict.fromkeys([audited, "image"]):
    if shares := flagged.filter(
        lambda e, name=name: e["model"] == name and e["cohort"] == "external"
    ).largest():
        worst = shares.items[-1]
        text = (
            f"The cancer that {name} misses most there is {worst['group']}: it flags {worst:.0%} "
            "as any cancer"
        )
        if before := flagged.filter(lambda e: e["cohort"] == LIKE).where(
            model=name, group=worst["group"]
        ):
            text += f", against {before.one():.0%} at home with the same fields"
        page.finding(
            f"{text}.", figure="external" if name == audited else None, lead=name == leading
        )

# %% [markdown]
# A model can go on flagging a cancer, yet lose the ability to say which it is. Recall is the share
# of a class that is given its own name, so it is the stricter figure.

# %%
recalls = results.where(model=audited, metric="recall", class_=shared)
recalls = recalls.filter(lambda recall: recall["cohort"] == "external" or recall["tone"] == "all")
by_place = recalls.assign(
    place=lambda e: f"{e['cohort']}, tone {e['tone']}".removesuffix(", tone all")
)
page.table(by_place.wide("class", "place", ".2f"), f"Named correctly by {audited}.")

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
