# ---
# jupyter:
#   kernelspec:
#     display_name: Python 3 (ipykernel)
#     language: python
#     name: python3
# ---

# %% [markdown] tags=["section-needs-photos", "section-needs-fields"]
# # Missing fields: what happens when the form is blank?
#
# A model that reads a record will meet incomplete ones. If, in its training data, forms were filled
# in only for worrying lesions, it learns that a blank form means all is well. This page hides
# fields at test time, measures the damage, and tests a model built to take no evidence from a
# blank.

# %%
import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator, clone

from lesion_audit import (
    NOT_RECORDED,
    Estimates,
    Page,
    cancer_probability,
    cross_fit,
    hide,
    hide_at_random,
    image_features,
    kinds,
    pilot_fits,
    plots,
    point_scores,
    usual_arms,
    words,
)

# %% tags=["parameters", "makes-image", "makes-metadata", "makes-fusion", "makes-guarded_fusion", "makes-dropout_fusion", "makes-fusion_without_form", "makes-own-models"]
study = "demo"
levels: kinds.Some[kinds.Fraction] = [0.0, 0.1, 0.2, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 0.9, 1.0]
masks: kinds.Count = 5  # at each level, which is a share of the fields to hide
dropout_shares: list[kinds.Fraction] = [0.3, 0.6]
shuffles: kinds.Count = 5
shortcut_limit: kinds.Share = 0.02  # the largest gap that passes the shortcut test
pilot_levels: kinds.Some[kinds.Fraction] = [0.0, 0.3, 0.5, 0.7]
pilot_backbone: kinds.Backbone = "resnet18.a1_in1k"
pilot_per_class: kinds.Count = 80
pilot_draws: kinds.Count = 10

# %%
page = Page(study, "04_missingness_sweep", globals())
cohort, bootstrap, seed = page.cohort, page.cohort.bootstrap(), page.spec.seed
fields = cohort.fields

# %% [markdown]
# ## The pilot's experiment
#
# The fusion pilot hides each test field independently. Its remedy, `dropout_fusion`, also trains on
# copies of each record with some fields hidden.


# %%
class WithHiddenCopies(BaseEstimator):
    def __init__(self, model):
        self.model = model

    def fit(self, X, y):
        rng = np.random.default_rng([seed, 1])
        copies = [
            X.assign(**hide_at_random(X[fields.columns], share, rng)) for share in dropout_shares
        ]
        self.model_ = clone(self.model).fit(pd.concat([X, *copies]), np.tile(y, 1 + len(copies)))
        self.classes_ = self.model_.classes_
        return self

    def predict_proba(self, X):
        return self.model_.predict_proba(X)


# %% [markdown]
# The protocol is the pilot's own, as on the fusion page: a few hundred images and one test fold.
# Each draw has fresh images, folds and masks.

# %%
pilot_features = image_features(cohort, pilot_backbone)


def pilot(draw):
    fitted = pilot_fits(
        cohort, pilot_features, pilot_per_class, draw, {"dropout_fusion": WithHiddenCopies}
    )
    rng = np.random.default_rng([draw, 2])
    hidden = {level: hide_at_random(fields, level, rng) for level in pilot_levels}
    return {
        (name, level): fitted[name].predict(records.loc[fitted[name].fields.index])
        for name in ("fusion", "dropout_fusion", "metadata")
        for level, records in hidden.items()
    }


draws = [pilot(seed + draw) for draw in range(pilot_draws)]


# %%
def mean_over_draws(first):
    tables = [each[first["model"], first["hidden"]] for each in draws]
    return np.mean([point_scores(table, ["macro_f1"])["macro_f1"] for table in tables])


first_draw = bootstrap.evaluate(draws[0], ["macro_f1"], ["model", "hidden"])
pilot_sweep = first_draw.annotate(mean_over_draws=mean_over_draws)
page.save(pilot_sweep, "pilot_sweep")
beside = pilot_sweep.annotate(published=page.published("pilot_sweep", "model", "hidden"))
line, caption = (
    "{model}, macro-F1 with {hidden:.0%} hidden",
    "The first draw under the pilot's protocol.",
)
page.beside_published("Fusion pilot", {"pilot": beside}, line, caption)

# %% [markdown]
# ## A model that takes no evidence from a blank
#
# `guarded_fusion` starts from the image model's log-probabilities. For each field with a real
# answer, it adds how much likelier that answer is in one class than overall, *among the records
# where the field is known*. A blank or an unknown adds exactly nothing, so with every field hidden
# it is the image model. No list of leaky fields is needed.

# %%
features = image_features(cohort)
usual = usual_arms(cohort, features, cohort.folds)
page.source(usual["guarded_fusion"].model.predict_proba)

# %% [markdown]
# The obvious alternative is to leave the suspect form out altogether, so that is tried too. Every
# model is fitted once a fold, on the records as they are, and is never told which scenario it
# faces.

# %%
form, fusion = next(iter(cohort.blocks), None), usual["fusion"]
arms = {name: usual[name] for name in ("image", "metadata", "fusion")}
arms |= {"dropout_fusion": fusion._replace(model=WithHiddenCopies(fusion.model))} | usual
if form:
    arms["fusion_without_form"] = fusion._replace(fields=fields.drop(columns=cohort.blocks[form]))
fits = {name: cross_fit(cohort, *arm) for name, arm in arms.items()}
recorded = {name: fit.predict() for name, fit in fits.items()}
page.save_predictions(recorded)

# %% [markdown]
# A scenario is a version of the records. Fields vanish at random; or a whole form is absent; or one
# field is. All models get the same versions, and a level's masks are pooled.

# %%
masking, copies = np.random.default_rng([seed, 3]), pd.concat([fields] * masks)
scenarios = {
    ("random", level): hide_at_random(copies if 0 < level < 1 else fields, level, masking)
    for level in sorted({0.0, *levels})
}
scenarios |= {(name, 1.0): hide(fields, members) for name, members in cohort.blocks.items()}
scenarios |= {(f"field: {name}", 1.0): hide(fields, [name]) for name in fields}

# %% [markdown]
# A *flip* is a cancer that was called a cancer as recorded and is now called benign.


# %%
def with_flips(name, table):
    was_found = recorded[name]["predicted"].isin(cohort.malignant)[table.index]
    flipped = was_found & ~table["predicted"].isin(cohort.malignant)
    return table.assign(
        flipped=flipped.astype("boolean").where(table["label"].isin(cohort.malignant))
    )


# %% [markdown]
# In one more kind of scenario, a group of patients is asked nothing. It is scored on that group
# alone, with its records whole and with them blank.

# %%
metrics = [
    "cancer_sensitivity",
    "cancer_specificity",
    "flipped",
    "balanced_accuracy",
    "macro_f1",
    "ece",
]


def in_every_scenario(name):
    faced = {
        key: with_flips(name, table) for key, table in fits[name].predict_each(scenarios).items()
    }
    return bootstrap.evaluate(faced, metrics, ["scenario", "hidden"])


def in_every_group(name):
    ends = {0.0: recorded[name], 1.0: fits[name].predict(hide(fields, list(fields)))}
    faced = {hidden: with_flips(name, table) for hidden, table in ends.items()}
    found = bootstrap.evaluate(faced, metrics, "hidden", by=cohort.subgroups)
    found = found.filter(lambda estimate: estimate["group"] not in ("all", NOT_RECORDED))
    return found.assign(scenario=lambda e: f"patients: {e['attribute']} {e['group']}").grouped_by(
        "scenario"
    )


sweep = Estimates.concat(
    scored(name).assign(model=name)
    for name in fits
    for scored in (in_every_scenario, in_every_group)
)
page.save(sweep, "missingness")

# %% [markdown]
# ## The same cancers, with the form left blank
#
# Nothing about the lesions changes between the two bars: only whether somebody filled in the form.

# %%
sensitivity = sweep.where(metric="cancer_sensitivity")
before = sensitivity.where(scenario="random", hidden=0)
if form:
    after, what = sensitivity.where(scenario=form, hidden=1), f"the {form}"
else:
    after, what = (
        sensitivity.where(scenario="random", hidden=max(levels)),
        f"{words.setting(max(levels))} of the fields",
    )
was, now = ({share["model"]: share for share in found} for found in (before, after))

# %%
ax = plots.bars({"as recorded": before, f"with {what} blank": after}, "model")
ax.set_xlabel("cancers found, %")
title = (
    f"With {what} blank, ordinary fusion finds {words.share(now['fusion'].value)} of cancers; "
    f"guarded fusion finds {words.share(now['guarded_fusion'].value)}"
)
page.figure(ax, "blank_form", title, "Bars of cancer sensitivity for each model, before and after.")

# %%
rivals = after.filter(
    lambda share: share["model"] in ("image", "dropout_fusion", "fusion_without_form")
)
page.finding(
    f"Ordinary fusion finds {words.share(was['fusion'].value)} of cancers, and {now['fusion']:.0%} "
    f"of the same cancers with {what} blank. guarded_fusion goes from "
    f"{words.share(was['guarded_fusion'].value)} to {now['guarded_fusion']:.0%}. With the same "
    f"blanks, {rivals.listed('{model} finds {estimate:.0%}')}.",
    figure="blank_form",
    lead=True,
)

# %% [markdown]
# ## Fields hidden at random
#
# `image` never reads the record, so it is the floor: a fusion model that sinks below it would be
# better off ignoring the record.

# %%
figure, axes = plots.panels(metrics)
for metric, ax in axes:
    plots.curves(sweep.where(scenario="random", metric=metric), "hidden", "model", ax)
    ax.set(title=words.metric_name(metric), xlabel="share of fields hidden")
plots.legend(figure, columns=6)
title = "Performance as fields go missing, with 95% bands"
page.figure(figure, "sweep", title, "Six measures against the share hidden.")

# %%
readers = [name for name in fits if name not in ("image", "metadata")]
at_random = sweep.where(scenario="random", metric="balanced_accuracy")
over_floor = at_random.differences("model", [(name, "image") for name in readers]).verdicts()
page.save(over_floor, "missingness_against_image")
sunk = over_floor.where(verdict="lower").split("model")
depths = [f"{name}, at worst {min(found, key=float):+.3f}" for name, found in sunk.items()]
page.finding(
    "As fields go missing, these are shown to sink below the photo alone in balanced accuracy: "
    f"{words.series(depths, 'no fusion model')}."
)

# %% [markdown]
# ## Blanks as clinics make them
#
# A clinic may never ask one question. Or it may skip the record for some patients, say the young,
# and then the harm falls on that group alone.


# %%
def show_flips(prefix, name, title):
    models = ["fusion", "dropout_fusion", "guarded_fusion", *page.spec.models]
    flips = sweep.where(metric="flipped", model=models)
    if flips := flips.filter(
        lambda share: share["hidden"] == 1 and share["scenario"].startswith(prefix)
    ):
        flips = flips.assign(scenario=lambda share: share["scenario"].removeprefix(prefix))
        figure = flips.plot("scenario", panel="model", xlabel="share of cancers", sharex=True)
        page.figure(
            figure, name, title, "Share of cancers flipped in each scenario, a panel a model."
        )


show_flips("field: ", "one_field", "Cancers that flip to benign when one field is blank")
show_flips(
    "patients: ", "one_group", "A group's cancers that flip to benign when its records are blank"
)

# %% [markdown]
# ### One record, a field at a time
#
# This record belongs to nobody. It takes the commonest answers and the median image scores of the
# commonest cancer, and loses its fields one by one, the form's first.

# %%
cancer = cohort.rows["label"][cohort.rows["cancer"]].mode()[0]
typical = cohort.rows["label"] == cancer
record = fields[cohort.folds == 0][:1].copy()
for name, column in cohort.answers[typical].items():
    usual_answer = column.median() if column.dtype == float else column.mode().get(0, np.nan)
    record[name] = pd.Series(usual_answer, record.index, column.dtype)
order = list(dict.fromkeys([*cohort.blocks.get(form, []), *fields]))
fading = pd.concat([hide(record, order[:count]) for count in range(len(order) + 1)])
median_photo = pd.DataFrame([fusion.photo[0][typical].median()], record.index)

# %%
if cohort.privacy.allows(cohort.rows["patient_id"][typical]):
    ax = plots.single(3.6)
    for name, (colour, marker) in plots.styles(
        ["fusion", "dropout_fusion", "guarded_fusion"]
    ).items():
        chance = cancer_probability(
            fits[name].with_photo(median_photo).predict(fading), cohort.malignant
        )
        ax.plot(chance.to_numpy(), color=colour, marker=marker, markersize=4, label=name)
    ax.set_xticks(range(len(fading)), ["nothing", *order], rotation=40, ha="right")
    ax.set(
        ylim=(0, 1.02), ylabel="probability of cancer", xlabel="hidden so far, from left to right"
    )
    ax.legend()
    title = f"An illustrative {cancer} record as its fields are hidden"
    page.figure(
        ax, "one_record", title, "Each model's probability of cancer as more fields are hidden."
    )

# %% [markdown]
# ## What does the guard cost?
#
# Paired differences on the records as they are, and on those with no blank at all, where a model
# that leans on blanks has least to lean on. Intervals are corrected as one family.

# %%
subsets = {"as recorded": pd.Series(True, fields.index), "complete": cohort.complete}
headlines = ["cancer_sensitivity", "cancer_specificity", "balanced_accuracy", "macro_auroc"]
standing = bootstrap.evaluate(recorded, headlines, by=subsets).rename(subset="records")
page.save(standing, "robustness")
page.table(standing.wide(["records", "model"]), "Each model with nothing hidden.")

# %%
pairs = [("guarded_fusion", other) for other in fits if other not in ("guarded_fusion", "metadata")]
costs = standing.differences("model", [*pairs, ("dropout_fusion", "fusion")]).verdicts()
page.save(costs, "robustness_cost")
by_pair = costs.assign(pair=lambda cost: f"{cost['model']} − {cost['versus']}")
title, alt = (
    "What robustness costs when nothing is hidden",
    "Forest plots of paired differences between models.",
)
page.figure(by_pair.plot("pair", hue="records", reference=0), "cost", title, alt)

# %%
leads = costs.where(model="guarded_fusion", metric="balanced_accuracy")
leads = leads.filter(lambda lead: lead["versus"] in ("image", "fusion", "fusion_without_form"))
for records, found in leads.split("records").items():
    against = found.listed("{estimate:+.3f} against {versus}")
    page.finding(f"guarded_fusion's balanced accuracy ({records}) is {against}.")

# %% [markdown]
# ## The shortcut test
#
# Shuffle each field's real answers among the rows that have one, leave blanks and unknowns where
# they are, give every row the same photo, and refit. All that is left to learn is which boxes were
# filled in. A model that ignores this gives cancers and other lesions the same mean probability of
# cancer.


# %%
def shuffled(rng):
    records = fields.copy()
    for name, answered in cohort.answers.notna().items():
        records.loc[answered, name] = rng.permutation(fields.loc[answered, name].to_numpy())
    return records


def without_evidence(arm, records):
    if arm.photo is not None:
        arm = arm._replace(photo=0 * (features if arm.photo is features else arm.photo[0]))
    if arm.fields is not None:
        arm = arm._replace(fields=records[arm.fields.columns])
    table = cross_fit(cohort, *arm).predict()
    return table.assign(gap=cancer_probability(table, cohort.malignant))


# %%
versions = [shuffled(np.random.default_rng([seed, 4, number])) for number in range(shuffles)]
refitted = {
    name: pd.concat([without_evidence(arm, v) for v in versions]) for name, arm in arms.items()
}
lesions = cohort.rows["cancer"].map({True: "cancer", False: "other"}).rename("lesions")
means = bootstrap.evaluate(refitted, ["gap"], by=lesions)
gaps = (means.where(lesions="cancer") - means.where(lesions="other")).drop("lesions")

# %% [markdown]
# A model passes if its whole (uncorrected) interval lies within the limit, and fails if all of it
# lies outside.


# %%
def verdict(gap):
    if gap.within(shortcut_limit):
        return "passes"
    return "fails" if gap.low > shortcut_limit or gap.high < -shortcut_limit else "inconclusive"


shortcut_test = gaps.annotate(verdict=verdict)
page.save(shortcut_test, "shortcut_test")
axis = "mean probability of cancer: cancers minus others (the band passes)"
figure = shortcut_test.plot("model", panel=None, hue="model", xlabel=axis)
figure.axes[0].axvspan(-shortcut_limit, shortcut_limit, color=plots.GREEN, alpha=0.15, linewidth=0)
title = "What each model learns from blanks and unknowns alone"
page.figure(
    figure, "shortcut_test", title, "The shortcut gap of each model, with the passing band."
)

# %%
passing, failing, unclear = (
    shortcut_test.where(verdict=v) for v in ("passes", "fails", "inconclusive")
)
text = (
    "In the shortcut test, blanks and unknowns alone move the mean probability of cancer by "
    f"under {shortcut_limit} for {passing.listed('{model}', 'no model')}, and by more for "
    f"{failing.listed('{model}', 'no model')}."
)
if unclear:
    text += f" Inconclusive: {unclear.listed('{model}')}."
page.finding(text, figure="shortcut_test")
