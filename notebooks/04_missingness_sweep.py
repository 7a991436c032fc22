# ---
# jupyter:
#   kernelspec:
#     display_name: Python 3 (ipykernel)
#     language: python
#     name: python3
# ---

# %% [markdown]
# # Missing fields: what happens when the form is blank?
#
# A model that reads a record will meet incomplete ones. If, in its training data, forms were filled
# in only for worrying lesions, it learns that a blank form means all is well. This page hides
# fields at test time, measures the damage, and tests a model built to be immune.

# %% tags=["parameters"]
study = "demo"
levels = [0.0, 0.1, 0.2, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 0.9, 1.0]  # shares of fields hidden
masks = 5  # at each level
dropout_shares = [0.3, 0.6]
shuffles = 5
shortcut_limit = 0.02  # the largest gap that passes the shortcut test
pilot_levels = [0.0, 0.3, 0.5, 0.7]
pilot_backbone = "resnet18.a1_in1k"
pilot_per_class = 80
pilot_draws = 10

# %%
import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator, clone

from lesion_audit.data.cohort import NOT_RECORDED
from lesion_audit.data.splits import first_only
from lesion_audit.models import reference as models
from lesion_audit.models.cross_fitting import cancer_probability, cross_fit
from lesion_audit.models.fields import field_names, hide, hide_at_random, known, named_blocks
from lesion_audit.models.guard import GuardedFusion
from lesion_audit.report import plots, words
from lesion_audit.report.page import Page
from lesion_audit.stats.estimates import select
from lesion_audit.stats.metrics import point_scores
from lesion_audit.vision.features import image_features

page = Page(study, "04_missingness_sweep", globals())
cohort, seed = page.cohort, page.spec.seed
fields = cohort.fields
bootstrap = page.bootstrap()

# %% [markdown] tags=["needs-photos", "needs-fields"]
# ## The pilot's experiment
#
# The fusion pilot hides each test field independently. Its remedy, `dropout_fusion`, also trains on
# copies of each record with some fields hidden.


# %% tags=["needs-photos", "needs-fields"]
class WithHiddenCopies(BaseEstimator):
    def __init__(self, model):
        self.model = model

    def fit(self, X, y):
        rng, names = np.random.default_rng([seed, 1]), field_names(X)
        copies = [X.assign(**hide_at_random(X[names], share, rng)) for share in dropout_shares]
        self.model_ = clone(self.model).fit(pd.concat([X, *copies]), np.tile(y, 1 + len(copies)))
        self.classes_ = self.model_.classes_
        return self

    def predict_proba(self, X):
        return self.model_.predict_proba(X)


# %% tags=["needs-photos", "needs-fields"]
pilot_features = image_features(cohort, pilot_backbone)


def pilot(draw):
    """Test predictions by model and level, for one draw of images, folds and masks."""
    few = cohort.sample(pilot_per_class, draw)
    model = models.logistic(C=1, class_weight="balanced")
    small = {
        "photo": pilot_features,
        "fields": few.fields,
        "folds": first_only(few.split(draw)),
        "balanced": True,
    }
    fits = {
        "fusion": cross_fit(few, model, **small),
        "dropout_fusion": cross_fit(few, WithHiddenCopies(model), **small),
        "metadata": cross_fit(
            cohort, model, fields=fields, folds=first_only(cohort.split(draw)), balanced=True
        ),
    }
    rng = np.random.default_rng([draw, 2])
    hidden = {level: hide_at_random(fields, level, rng) for level in pilot_levels}
    return {
        (name, level): fit.predict(records.loc[fit.fields.index])
        for name, fit in fits.items()
        for level, records in hidden.items()
    }


# %% tags=["needs-photos", "needs-fields"]
runs = [pilot(seed + draw) for draw in range(pilot_draws)]
pilot_sweep = bootstrap.evaluate(runs[0], ["macro_f1"], keys=["model", "hidden"]).table
f1 = [[point_scores(table, ["macro_f1"])["macro_f1"] for table in run.values()] for run in runs]
pilot_sweep["mean_over_draws"] = np.mean(f1, axis=0)
page.save(pilot_sweep, "pilot_sweep")

# %% tags=["needs-photos", "needs-fields"]
published = page.spec.published.figures.get("pilot_sweep", {})
theirs = {(name, float(level)): v for name in published for level, v in published[name].items()}
beside = pd.DataFrame(
    {
        "figure": f"{row['model']}, macro-F1 with {row['hidden']:.0%} hidden",
        "published": words.given(theirs.get((row["model"], row["hidden"]))),
        "ours": words.interval(row),
        f"mean of {pilot_draws} draws": row["mean_over_draws"],
        "test images": row["n_images"],
    }
    for _, row in pilot_sweep.iterrows()
)
page.beside_published(beside, "Fusion pilot", "The first draw under the pilot's protocol.")

# %% [markdown] tags=["needs-photos", "needs-fields"]
# ## A model that a blank cannot fool
#
# `guarded_fusion` starts from the image model's log-probabilities. For each field with a real
# answer, it adds how much likelier that answer is in one class than overall, *among the records
# where the field is known*. A blank or an unknown adds exactly nothing, so with every field hidden
# it is the image model. No list of leaky fields is needed.

# %% tags=["needs-photos", "needs-fields"]
page.source(models.guarded_fusion, GuardedFusion.predict_proba)

# %% [markdown] tags=["needs-photos", "needs-fields"]
# The obvious alternative is to leave the suspect form out altogether, so that is tried too. Every
# model is fitted once a fold, on the records as they are, and is never told which scenario it
# faces.

# %% tags=["needs-photos", "needs-fields"]
blocks = named_blocks(cohort.blank, page.spec.cohort.blocks)
form = next(iter(blocks), None)
features = image_features(cohort)
arms = models.usual_arms(cohort, features, cohort.folds)
fusion = arms["fusion"]
arms["dropout_fusion"] = fusion._replace(model=WithHiddenCopies(fusion.model))
if form:
    arms["fusion_without_form"] = fusion._replace(fields=fields.drop(columns=blocks[form]))
order = dict.fromkeys(["image", "metadata", "fusion", "dropout_fusion", *arms])
fits = {name: cross_fit(cohort, *arms[name]) for name in order}
recorded = {name: fit.predict() for name, fit in fits.items()}
page.save_predictions(recorded)

# %% [markdown] tags=["needs-photos", "needs-fields"]
# A scenario is a version of the records. Fields vanish at random; or a whole form is absent; or one
# field is; or one group of patients is asked nothing. All models get the same versions, and a
# level's masks are pooled. A *flip* is a cancer that was called a cancer as recorded and is now
# called benign.

# %% tags=["needs-photos", "needs-fields"]
rng = np.random.default_rng([seed, 3])
copies = pd.concat([fields] * masks)
scenarios = {
    ("random", level): hide_at_random(copies if 0 < level < 1 else fields, level, rng)
    for level in sorted({0.0, *levels})
}
scenarios |= {(name, 1.0): hide(fields, members) for name, members in blocks.items()}
scenarios |= {(f"field: {name}", 1.0): hide(fields, [name]) for name in fields}
for attribute, groups in cohort.subgroups.items():
    sizes = groups.value_counts().drop(NOT_RECORDED, errors="ignore")
    for group in sizes.index[sizes > 0][:4].sort_values():
        members = fields[groups == group]
        scenarios[f"patients: {attribute} {group}", 0.0] = members
        scenarios[f"patients: {attribute} {group}", 1.0] = hide(members, list(fields))


# %% tags=["needs-photos", "needs-fields"]
def with_flips(name, table):
    was_found = recorded[name]["predicted"].isin(cohort.malignant)[table.index]
    flipped = was_found & ~table["predicted"].isin(cohort.malignant)
    return table.assign(
        flipped=flipped.astype("boolean").where(table["label"].isin(cohort.malignant))
    )


# %% tags=["needs-photos", "needs-fields"]
metrics = [
    "cancer_sensitivity",
    "cancer_specificity",
    "flipped",
    "balanced_accuracy",
    "macro_f1",
    "ece",
]
keys = ["model", "scenario", "hidden"]
sweep = bootstrap.evaluate({}, metrics, keys)
for name in fits:  # a model at a time, to bound memory
    tables = fits[name].predict_each(scenarios)
    faced = {(name, *key): with_flips(name, table) for key, table in tables.items()}
    sweep += bootstrap.evaluate(faced, metrics, keys)
results = sweep.table
page.save(results, "missingness")

# %% [markdown] tags=["needs-photos", "needs-fields"]
# ## The same cancers, with the form left blank
#
# Nothing about the lesions changes between the two bars: only whether somebody filled in the form.

# %% tags=["needs-photos", "needs-fields"]
scenario, what = (form, f"the {form}") if form else ("random", "every field")
level = 1.0 if form else max(levels)
found = select(results, metric="cancer_sensitivity").set_index("model")
before, after = (
    select(found, scenario="random", hidden=0),
    select(found, scenario=scenario, hidden=level),
)
was, now = (table["estimate"].map(words.share) for table in (before, after))

# %% tags=["needs-photos", "needs-fields"]
ax = plots.single(1.3 + 0.55 * len(fits))
for shift, table, colour, label in [
    (-0.2, before, "#b9c2ca", "as recorded"),
    (0.2, after, plots.RED, f"with {what} blank"),
]:
    place, share = np.arange(len(table)) + shift, 100 * table[["estimate", "low", "high"]]
    ax.barh(place, share["estimate"], 0.38, color=colour, label=label)
    ax.hlines(place, share["low"], share["high"], color="black", linewidth=1)
    for y, (value, _, high) in zip(place, share.to_numpy(), strict=True):
        ax.text(
            high + 1, y, words.share(value / 100), va="center", weight="bold" if shift > 0 else None
        )
ax.set(
    yticks=range(len(before)), yticklabels=before.index, xlim=(0, 105), xlabel="cancers found, %"
)
ax.invert_yaxis()
ax.grid(axis="y", visible=False)
plots.legend(ax.figure)
title = (
    f"With {what} blank, ordinary fusion finds {now['fusion']} of cancers; guarded fusion "
    f"finds {now['guarded_fusion']}"
)
page.figure(ax, "blank_form", title, "Bars of cancer sensitivity for each model, before and after.")

# %% tags=["needs-photos", "needs-fields"]
rivals = select(after.reset_index(), model=["image", "dropout_fusion", "fusion_without_form"])
page.finding(
    f"Ordinary fusion finds {was['fusion']} of cancers, and {words.percent(after.loc['fusion'])} "
    f"of the same cancers with {what} blank. guarded_fusion goes from {was['guarded_fusion']} to "
    f"{words.percent(after.loc['guarded_fusion'])}. With the same blanks, "
    f"{words.each(rivals, '{model} finds {percent}')}.",
    figure="blank_form",
    lead=True,
)

# %% [markdown] tags=["needs-photos", "needs-fields"]
# ## Fields hidden at random
#
# `image` never reads the record, so it is the floor: a fusion model that sinks below it would be
# better off ignoring the record.

# %% tags=["needs-photos", "needs-fields"]
figure, axes = plots.panels(metrics)
for metric, ax in axes:
    plots.curves(select(results, scenario="random", metric=metric), "hidden", "model", ax)
    ax.set(title=words.metric_name(metric), xlabel="share of fields hidden")
plots.legend(figure, columns=6)
page.figure(
    figure,
    "sweep",
    "Performance as fields go missing, with 95% bands",
    "Six measures against the share hidden.",
)

# %% tags=["needs-photos", "needs-fields"]
readers = [name for name in fits if name not in ("image", "metadata")]
at_random = sweep.where(scenario="random", metric="balanced_accuracy")
over_floor = at_random.differences("model", [(name, "image") for name in readers]).verdicts()
page.save(over_floor, "missingness_against_image")
below = select(over_floor, verdict="lower").sort_values("estimate").drop_duplicates("model")
page.finding(
    "As fields go missing, these are shown to sink below the photo alone in balanced accuracy: "
    f"{words.each(below, '{model}, at worst {change}', 'no fusion model')}."
)

# %% [markdown] tags=["needs-photos", "needs-fields"]
# ## Blanks as clinics make them
#
# A clinic may never ask one question. Or it may skip the record for some patients, say the young,
# and then the harm falls on that group alone.

# %% tags=["needs-photos", "needs-fields"]
flips = select(
    results,
    metric="flipped",
    hidden=1,
    model=["fusion", "dropout_fusion", "guarded_fusion", *page.spec.models],
)
for prefix, name, title in [
    ("field: ", "one_field", "Cancers that flip to benign when one field is blank"),
    ("patients: ", "one_group", "A group's cancers that flip to benign when its records are blank"),
]:
    shown = flips[flips["scenario"].str.startswith(prefix)]
    if len(shown):
        shown = shown.assign(scenario=shown["scenario"].str.removeprefix(prefix))
        figure = plots.forests(shown, "scenario", by="model", sharex=True)
        figure.supxlabel("share of cancers", size=10)
        page.figure(
            figure, name, title, "Share of cancers flipped in each scenario, a panel a model."
        )

# %% [markdown] tags=["needs-photos", "needs-fields"]
# ### One record, a field at a time
#
# This record belongs to nobody. It takes the commonest answers and the median image scores of the
# commonest cancer, and loses its fields one by one, the form's first.

# %% tags=["needs-photos", "needs-fields"]
cancer = cohort.rows["label"][cohort.rows["cancer"]].mode()[0]
typical = cohort.rows["label"] == cancer
record = fields[:1].copy()
for name, column in fields.where(known(fields))[typical].items():
    usual = column.median() if column.dtype == float else column.mode().get(0)
    record.loc[:, name] = np.nan if pd.isna(usual) else usual
order = list(dict.fromkeys([*blocks.get(form, []), *fields]))
fading = pd.concat([hide(record, order[:count]) for count in range(len(order) + 1)])
fading = fading.assign(**fusion.photo[0][typical].median())

# %% tags=["needs-photos", "needs-fields"]
ax = plots.single(3.6)
for name, (colour, marker) in plots.styles(["fusion", "dropout_fusion", "guarded_fusion"]).items():
    fit = fits[name].fits[0]
    chance = fit.predict_proba(fading)[:, np.isin(fit.classes_, cohort.malignant)].sum(axis=1)
    ax.plot(chance, color=colour, marker=marker, markersize=4, label=name)
ax.set_xticks(range(len(fading)), ["nothing", *order], rotation=40, ha="right")
ax.set(ylim=(0, 1.02), ylabel="probability of cancer", xlabel="hidden so far, from left to right")
ax.legend()
title = f"An illustrative {cancer} record as its fields are hidden"
page.figure(
    ax, "one_record", title, "Each model's probability of cancer as more fields are hidden."
)

# %% [markdown] tags=["needs-photos", "needs-fields"]
# ## What does the guard cost?
#
# Paired differences on the records as they are, and on those with no blank at all, where a model
# that leans on blanks has least to lean on. Intervals are corrected as one family.

# %% tags=["needs-photos", "needs-fields"]
tables = {(name, "as recorded"): table for name, table in recorded.items()}
tables |= {(name, "complete"): table[cohort.complete] for name, table in recorded.items()}
standing = bootstrap.evaluate(
    tables, [*metrics[:2], "balanced_accuracy", "macro_auroc"], ["model", "records"]
)
page.save(standing.table, "robustness")
page.table(
    words.wide(standing.table, ["records", "model"], "metric"), "Each model with nothing hidden."
)

# %% tags=["needs-photos", "needs-fields"]
pairs = [("guarded_fusion", other) for other in fits if other not in ("guarded_fusion", "metadata")]
costs = standing.differences("model", [*pairs, ("dropout_fusion", "fusion")]).verdicts()
page.save(costs, "robustness_cost")
costs["pair"] = costs["model"] + " − " + costs["versus"]
figure = plots.forests(costs, "pair", hue="records", reference=0)
page.figure(
    figure,
    "cost",
    "What robustness costs when nothing is hidden",
    "Forest plots of paired differences between models.",
)
cost = select(costs, model="guarded_fusion", metric="balanced_accuracy")
rivals = cost[cost["versus"].isin(["image", "fusion", "fusion_without_form"])]
for records, rows in rivals.groupby("records"):
    leads = words.each(rows, "{change} against {versus}")
    page.finding(f"guarded_fusion's balanced accuracy ({records}) is {leads}.")

# %% [markdown] tags=["needs-photos", "needs-fields"]
# ## The shortcut test
#
# Shuffle each field's real answers among the rows that have one, leave blanks and unknowns where
# they are, give every row the same photo, and refit. All that is left to learn is which boxes were
# filled in. A model that ignores this gives cancers and other lesions the same mean probability of
# cancer.


# %% tags=["needs-photos", "needs-fields"]
def shuffled(rng):
    records = fields.copy()
    for name, answered in known(fields).items():
        records.loc[answered, name] = rng.permutation(fields.loc[answered, name].to_numpy())
    return records


def without_evidence(name, records):
    model, photo, used = arms[name]
    constant = None if photo is None else 0 * (features if photo is features else fusion.photo[0])
    given = None if used is None else records[used.columns]
    table = cross_fit(cohort, model, constant, given).predict()
    return table.assign(gap=cancer_probability(table, cohort.malignant))


# %% tags=["needs-photos", "needs-fields"]
versions = [shuffled(np.random.default_rng([seed, 4, number])) for number in range(shuffles)]
tables = {}
for name in fits:
    table = pd.concat([without_evidence(name, records) for records in versions])
    is_cancer = table["label"].isin(cohort.malignant)
    tables |= {(name, "cancer"): table[is_cancer], (name, "other"): table[~is_cancer]}
means = bootstrap.evaluate(tables, ["gap"], keys=["model", "lesions"])
gaps = means.differences("lesions", [("cancer", "other")], paired=False).table
gaps = gaps.drop(columns=["lesions", "versus"])

# %% [markdown] tags=["needs-photos", "needs-fields"]
# A model passes if its whole (uncorrected) interval lies within the limit, and fails if all of it
# lies outside.

# %% tags=["needs-photos", "needs-fields"]
inside = (gaps["low"] > -shortcut_limit) & (gaps["high"] < shortcut_limit)
outside = (gaps["low"] > shortcut_limit) | (gaps["high"] < -shortcut_limit)
gaps["verdict"] = np.select([inside, outside], ["passes", "fails"], "inconclusive")
page.save(gaps, "shortcut_test")
ax = plots.forest(gaps, "model", plots.single(1.2 + 0.28 * len(gaps)), hue="model")
ax.axvspan(-shortcut_limit, shortcut_limit, color=plots.GREEN, alpha=0.15, linewidth=0)
ax.set_xlabel("mean probability of cancer: cancers minus others (the band passes)")
title = "What each model learns from blanks and unknowns alone"
page.figure(ax, "shortcut_test", title, "The shortcut gap of each model, with the passing band.")
named = {v: words.series(rows["model"]) for v, rows in gaps.groupby("verdict")}
page.finding(
    "In the shortcut test, blanks and unknowns alone move the mean probability of cancer by "
    f"under {shortcut_limit} for {named.get('passes', 'no model')}, and by more for "
    f"{named.get('fails', 'no model')}."
    + (f" Inconclusive: {named['inconclusive']}." if "inconclusive" in named else ""),
    figure="shortcut_test",
)
