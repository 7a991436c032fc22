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
site = release.second_site(page)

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
page.table(
    mapping.rename(columns=HEADINGS),
    f"The diagnoses of {there.title}, and ours.",
    "external_labels",
)

# %%
disputed = mapping["their_label"][mapping["cancer"] != mapping["their_cancer"]]
shared = [name for name in cohort.classes if (other.rows["label"] == name).any()]
if len(disputed):
    page.say(f"The cohorts disagree on what counts as cancer: {words.series(disputed)}.")
if absent := [name for name in cohort.classes if name not in shared]:
    page.say(f"The second cohort lacks {words.names(absent)}.")
if carried := page.spec.external.fields.values():
    page.say(f"These fields are carried over: {words.names(carried)}.")
if there.credit:
    page.say(f"Its source: {there.credit}")
if other.caveats:
    page.say(f"These notes are about its rows with those diagnoses. {' '.join(other.caveats)}")
for limit in there.limits:
    page.say(limit)

# %% [markdown]
# ## At home and away
#
# Away, each model is fitted once, on every row of our cohort. The home figures are of patients
# that it has not seen, with the diagnoses that both cohorts have.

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
leading = audited in judged  # a model that is not tested here has no stand-in
model = words.named(audited)
twins = [
    n for n in away if n != audited and away[n]["predicted"].equals(away[audited]["predicted"])
]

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
found = overall.where(metric="cancer_sensitivity")
title = f"Each model at home, and on {len(other):,} photos from {site}."
shares = found.where(cohort="external").largest().listed("{model} finds {estimate.value:.0%}")
alt = f"At the second site, {shares} of cancers."
page.figure(overall.plot("model", hue="cohort"), "external", title, alt)
if leading:
    method = f"We also tested {model} on {len(other):,} images from {site}."
    page.step.note("methods", {"text": method})


# %%
def both_sites(name):
    now, was = (found.one(model=name, cohort=place) for place in ("external", LIKE))
    return now, was, f"{now:.0%} of cancers there, against {was:.0%} at home with the same fields"


now, was, shares = both_sites(audited)
# The cohorts are not paired, so a difference is claimed only where the intervals do not meet.
claim = "finds fewer" if now.high < was.low else "is not shown to find fewer"
page.finding(f"At {site}, {model} {claim} cancers than at home. It finds {shares}.", "external")
page.say(
    f"There it clears {overall.one(model=audited, cohort='external', metric=CANCER[1]):.0%} of "
    f"other lesions. At home it clears {recap.specificity(cohort, home[LIKE][audited])}."
)
if twins:
    page.say(f"There, {model} makes exactly the same calls as {words.names(twins)}.")
for name in (n for n in away if n not in [audited, *twins]):
    theirs, _, shares = both_sites(name)
    if theirs.high < now.low:
        claim = f"At the second site, {words.named(name)} finds fewer cancers than {model}."
        page.finding(f"{claim} It finds {theirs:.0%} of them, against {now:.0%}.")
    page.say(f"{words.named(name)} finds {shares}.")
if lacking:
    page.say(
        f"The second site lacks {len(lacking)} of the {other.fields.shape[1]} fields. "
        f"{words.named('guarded_fusion')} takes no evidence from a blank, but a model that learned "
        "from blanks can be misled."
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
    f"The release rule for {model} at {site}.",
    summary=leading,
)
release.state(page, rule, judged, "the second cohort", other)

# %% [markdown]
# ## Which cancers are missed?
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
    "The share of each cancer that is called a cancer of any kind.",
)

# %%
by_place = flagged.filter(lambda share: share["model"] == audited and share.defined).split("cohort")
if "external" in by_place and (worst := min(by_place["external"], key=float)).value < 1:
    cancer = words.named(worst["group"])
    others = [share for share in by_place["external"] if share is not worst]
    stands_out = others and all((worst - other).against(0) == "lower" for other in others)
    claim = (
        f"misses {cancer} more than any other cancer"
        if stands_out
        else f"misses some cases of {cancer}"
    )
    text = f"At {site}, {model} {claim}. It flags {worst:.0%} of those cases as any cancer"
    before = [share for share in by_place.get(LIKE, []) if share["group"] == worst["group"]]
    page.finding(
        f"{text}, against {before[0]:.0%} at home with the same fields." if before else f"{text}.",
        figure="external",
        lead=leading,
        answers="fails" if leading else None,
        harm=1 - worst.high,
        about=audited,
    )

# %% [markdown]
# A model can go on flagging a cancer, yet lose the ability to say which it is. Recall is the share
# of a diagnosis that is given its own name, so it is the stricter figure.

# %%
recalls = results.where(model=audited, metric="recall", class_=shared)
recalls = recalls.filter(lambda recall: recall["cohort"] == "external" or recall["tone"] == "all")
placed = recalls.assign(place=lambda e: f"{e['cohort']}, {e['tone']}".removesuffix(", all"))
if placed.largest():
    caption = f"The share that {model} names correctly, at home and by skin tone away."
    page.table(placed.wide("class", "place", ".0%"), caption)

# %% [markdown]
# ## By skin tone
#
# The second cohort may hold skin that ours hardly has, so its results are also given by its own
# groups of tone.


# %%
def found_by_tone(name):
    shares = external.where(model=name, metric="cancer_sensitivity").without(tone="all")
    each = [f"{e:.0%} for {words.who('tone', e['tone'])}" for e in shares if e.defined]
    return f"The share of cancers that {words.named(name)} finds there is {words.series(each)}."


own = external.where(model=audited, metric=CANCER)
if own.without(tone="all").where(metric="cancer_sensitivity").largest():
    figure = external.where(metric=CANCER).plot("tone", hue="model")
    title = "Each model at the second site, by skin tone."
    page.figure(figure, "external_tone", title, found_by_tone(audited), table="external")
    for name in (n for n in dict.fromkeys([audited, "image"]) if n not in twins):
        page.say(found_by_tone(name))
    sides = {f"{other.unit} with cancer": CANCER[0], "without": CANCER[1]}
    counts = {side: [e.counted for e in own.where(metric=rate)] for side, rate in sides.items()}
    page.table(own.wide("tone", style=".2f").assign(**counts), f"{model} at the second site.")
