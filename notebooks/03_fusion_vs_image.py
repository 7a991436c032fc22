# ---
# jupyter:
#   kernelspec:
#     display_name: Python 3 (ipykernel)
#     language: python
#     name: python3
# ---

# %% [markdown]
# # Fusion against image: does the patient's record add to the photo?
#
# Three models are compared on the same patients: `metadata` reads the record, `image` reads the
# photo, and `fusion` reads both. First comes the small experiment of an unreviewed pilot study, run
# as it describes itself; then the same question on the whole cohort.

# %%
import numpy as np
import pandas as pd

from lesion_audit import (
    Page,
    cross_fit,
    hide,
    image_features,
    kinds,
    logistic,
    pilot_fits,
    plots,
    point_scores,
    recap,
    stacked,
    usual_arms,
    words,
)

# %% tags=["parameters", "requires-photos-or-fields", "makes-image", "makes-metadata", "makes-fusion", "makes-guarded_fusion", "makes-own-models"]
study = "demo"
primary_metric: kinds.Metric = "balanced_accuracy"  # for fusion minus image
pilot_backbone: kinds.Backbone = "resnet18.a1_in1k"
pilot_per_class: kinds.Count = 80
pilot_draws: kinds.Count = 20

# %%
page = Page(study, "03_fusion_vs_image", globals())
cohort, bootstrap, seed = page.cohort, page.cohort.bootstrap(), page.spec.seed

# %% [markdown]
# Every model on this page but one is the same logistic regression. They differ in what they are
# given. Numbers are filled in and scaled, and a blank is a category of its own.

# %%
page.source(logistic)

# %% [markdown] tags=["section-needs-photos", "section-needs-fields"]
# ## The pilot's protocol
#
# The pilot draws a few hundred images, holds out one patient-grouped fold in five, and fits a
# class-weighted logistic regression on the features of a frozen ResNet-18. It does not say how it
# drew its images; at most 80 a class gives its count. Its metadata-only model uses the whole
# cohort.

# %%
page.source(pilot_fits)
pilot_features = image_features(cohort, pilot_backbone)
draws = []
for draw in range(pilot_draws):
    pilot = pilot_fits(cohort, pilot_features, pilot_per_class, seed + draw)
    draws.append({name: fit.predict() for name, fit in pilot.items()})

# %% [markdown]
# One run is one draw from a lottery. The first draw gets intervals, as a single study would give
# them. Repeating the draw shows how far the answer moves when nothing but luck changes.

# %%
pilot_metrics = ["macro_f1", "macro_auroc"]
first_draw = bootstrap.evaluate(draws[0], pilot_metrics)
spread = pd.DataFrame(
    {"draw": draw, "model": name} | point_scores(table, pilot_metrics)
    for draw, tables in enumerate(draws)
    for name, table in tables.items()
)
if not (by_class_shown := cohort.may_show(cohort.rows["label"])):
    spread[pilot_metrics] = np.nan
page.save(first_draw, "pilot")
page.save(spread, "pilot_draws")
by_draw = spread.pivot(index="draw", columns="model")
beside = first_draw.annotate(published=page.published("pilot", "model", "metric"))

# %%
figure, axes = plots.panels(pilot_metrics, height=2.2, sharey=True)
for metric, ax in axes:
    for place, first in enumerate(beside.where(metric=metric)):
        jitter = place + np.linspace(-0.2, 0.2, pilot_draws)
        ax.plot(
            by_draw[metric, first["model"]],
            jitter,
            "o",
            color=plots.SKY,
            ms=4,
            label="one draw of ours",
        )
        if first["published"]:
            ax.plot(first["published"], place, "|", color="black", ms=26, mew=2, label="published")
    ax.set(
        yticks=range(3),
        yticklabels=beside["model"],
        ylim=(2.5, -0.5),
        title=words.metric_name(metric),
    )
plots.legend(figure)
title = f"The pilot's protocol, drawn {pilot_draws} times"
page.figure(figure, "pilot", title, "Each draw's score for the three models.")


# %%
def over_draws(first):
    return "{:.3f} to {:.3f}".format(*by_draw[first["metric"], first["model"]].agg(["min", "max"]))


detailed = beside.annotate(
    **{"test images": lambda first: len(draws[0][first["model"]]), "range over draws": over_draws}
)
caption = "The first draw under the pilot's protocol."
gain = by_draw["macro_f1", "fusion"] - by_draw["macro_f1", "image"]
if by_class_shown:
    page.beside_published("Fusion pilot", {"pilot": detailed}, "{model}, {metric}", caption)
    page.say(
        f"With {len(cohort.sample(pilot_per_class, seed))} images and about "
        f"{len(draws[0]['image'])} "
        f"to test on, fusion's gain in macro-F1 ran from {gain.min():+.2f} to {gain.max():+.2f} "
        "across draws."
    )

# %% [markdown]
# ## The full study
#
# Now every image is tested once, by a model that never saw its patient. The photo passes through
# the study's frozen backbones and a kernel ridge head, which gives one score a class. The logistic
# regression learns from scores made without the row's own patient, so it trusts the photo no more
# than it should. Probabilities keep the cohort's prevalence; the call is the largest probability
# divided by its training share, which gives rare classes an equal chance. A model of the study's
# own makes its own calls.
#
# `guarded_fusion` takes no evidence from whether a field was filled in. It is here as a yardstick
# for `fusion`; the missingness page explains and tests it.

# %%
page.source(usual_arms)
features = image_features(cohort) if "photos" in cohort.supports else None


def fit_all(folds, grouped=True):
    arms = usual_arms(cohort, features, folds, grouped)
    return {name: cross_fit(cohort, *arm, folds=folds) for name, arm in arms.items()}


def predict_all(fitted):
    return {name: fit.predict() for name, fit in fitted.items()}


# %% [markdown]
# Other folds give slightly other models, so everything is fitted on several draws of the folds.
# Scores are their mean, and their spread widens the intervals. Curves and matrices show the first.

# %%
fold_draws = [fit_all(folds) for folds in cohort.fold_draws]
predicted = [predict_all(fitted) for fitted in fold_draws]
page.save_predictions(*predicted)
predictions, every_draw = predicted[0], stacked(predicted)
page.say(f"This study has {words.count(len(predicted), 'draws')} of {page.spec.folds} folds.")
audited = page.audited(list(predictions))

# %% [markdown]
# Two of the four headline measures are about naming the diagnosis, and two about telling cancer
# from the rest.

# %%
headlines = ["balanced_accuracy", "macro_auroc", "cancer_sensitivity", "cancer_specificity"]
metrics = [*headlines, "macro_f1", "accuracy", "cancer_auroc", "brier", "ece"]
metrics += ["calibration_slope", "calibration_intercept", primary_metric]
scores = bootstrap.evaluate(every_draw, list(dict.fromkeys(metrics)))
page.save(scores, "fusion")
title = f"Each model on all {len(cohort):,} images, out-of-fold, with 95% intervals"
alt = "Balanced accuracy, macro AUROC, cancer sensitivity and specificity of each model."
page.figure(scores.where(metric=headlines).plot("model", hue="model"), "fusion", title, alt)

# %%
page.table(
    scores.wide("metric", "model"),
    "All measures. Lower is better for the Brier score and calibration error.",
)
page.finding(
    f"Balanced accuracy over {len(cohort.classes)} classes, on {cohort.unit} the model has not "
    f"seen: {scores.where(metric='balanced_accuracy').listed('{model} {estimate}')}.",
    figure="fusion",
)

# %% [markdown] tags=["section-needs-photos", "section-needs-fields"]
# ### Is the difference real?
#
# Each difference is taken within each resample of patients, so luck that the models share cancels.
# The primary comparison has a plain 95% interval. The rest are corrected as one family.

# %%
pairs = [(name, "image") for name in predictions if name not in ("image", "metadata")]
differences = scores.differences(
    "model", [*pairs, ("fusion", "metadata"), ("fusion", "guarded_fusion")]
)
family = differences.verdicts()
page.save(recap.with_plain_limits(family), "fusion_differences")
by_pair = family.assign(pair=lambda difference: f"{difference['model']} − {difference['versus']}")
page.table(by_pair.wide("metric", "pair", "+.3f"), "Paired differences, corrected.")

# %%
primary = differences.one(model="fusion", versus="image", metric=primary_metric)
guarded = family.one(model="guarded_fusion", versus="image", metric=primary_metric)
improvement = -primary if primary_metric in ("brier", "ece") else primary
READINGS = {"higher": "adds to", "lower": "takes from", "inconclusive": "is not shown to add to"}
page.finding(
    f"The record {READINGS[improvement.against(0)]} the photo. In the primary comparison, fusion "
    f"minus image is {primary:+.3f}, a plain interval, in {words.metric_name(primary_metric)}. "
    f"For guarded_fusion, which takes no evidence from blanks, it is {guarded:+.3f}.",
    figure="fusion",
    lead=True,
)

# %% [markdown] tags=["section-needs-photos", "section-needs-fields"]
# ### How much of it is a shortcut?
#
# A blank is a category of its own to `fusion`, so it can learn from whether a form was filled in.
# Its lead over `guarded_fusion` estimates what that is worth, roughly, since the guard also weighs
# real answers differently, and leaves out skin tone, ancestry and doubted fields.

# %%
lead = family.one(model="fusion", versus="guarded_fusion", metric="balanced_accuracy")
if cohort.answers.notna().all(axis=None):
    reading = "no field is blank or unknown here, so that is no shortcut"
elif lead.against(0) == "higher":
    reading = "that much of its score may rest on blanks, or on fields that the guard leaves out"
else:
    reading = "its score is not shown to rest on which fields were filled in"
page.finding(
    f"Ordinary fusion minus guarded_fusion is {lead:+.3f} in balanced accuracy: {reading}."
)

# %% [markdown]
# The direct test is to show the same model the same lesions with the form left blank.

# %%
if cohort.blocks:
    form, members = next(iter(cohort.blocks.items()))
    blanked = stacked(
        [{"blank": f["fusion"].predict(hide(cohort.fields, members))} for f in fold_draws]
    )
    recorded, blank = bootstrap.evaluate(
        {"recorded": every_draw["fusion"]} | blanked, ["cancer_sensitivity"]
    )
    page.finding(
        f"Read ordinary fusion's scores with care: it finds {recorded:.0%} of cancers as recorded, "
        f"and {blank:.0%} with the {form} blank.",
        repeat_in="cautions",
    )

# %% [markdown]
# ### Where do the errors go?
#
# Each row is a true class and shows the percentage of its images given each call.

# %%
size, commonest = len(cohort.classes), cohort.classes_to_plot()
if commonest:
    figure, axes = plots.panels(
        list(predictions), 1.6 + 0.25 * size, columns=2 if size <= 12 else 1
    )
    for name, ax in axes:
        table = predictions[name]
        shares = pd.crosstab(table["label"], table["predicted"], normalize="index", dropna=False)
        plots.heatmap(shares, ax, shares.map(lambda share: f"{100 * share:.0f}"), vmin=0, vmax=1)
        ax.set(xlabel="called", ylabel="diagnosis")
    page.figure(
        figure, "confusion", "Confusion matrices, in percent of each diagnosis", "A matrix a model."
    )

# %%
per_class = bootstrap.evaluate(every_draw, ["recall", "precision", "auroc"])
page.save(per_class, "fusion_by_class")
page.table(per_class.where(metric="recall").wide("class", "model", ".2f"), "Recall by class.")

# %% [markdown]
# Recall depends on where the line is drawn. An ROC curve shows every line that could be.

# %%
if commonest:
    figure, axes = plots.panels(commonest, sharex=True, sharey=True)
    for target, ax in axes:
        for name, (colour, _) in plots.styles(list(predictions)).items():
            table = predictions[name]
            plots.roc(table["label"] == target, table[f"p_{target}"], ax, label=name, color=colour)
        ax.label_outer()
    plots.legend(figure)
    page.figure(
        figure,
        "roc",
        "ROC curves, each class against the rest",
        "One panel a class, one curve a model.",
    )
page.table(per_class.where(metric="auroc").wide("class", "model"), "AUROC by class.")

# %% [markdown]
# ### Can the probabilities be taken at their word?
#
# Among images given about a 30% chance of a class, about 30% should have it, and the points then
# lie on the diagonal. Bins with fewer than five patients are not drawn.

# %%
EDGES = [0, 0.05, 0.2, 0.4, 0.6, 0.8, 1.001]
bins = {}
for name, table in predictions.items():
    for target in commonest:
        chance = table[f"p_{target}"]
        for _, some in table.groupby(pd.cut(chance, EDGES, right=False), observed=True):
            if some["patient_id"].nunique() >= 5:
                place = name, target, round(chance[some.index].mean(), 4)
                bins[place] = some.assign(observed=some["label"] == target)
reliability = bootstrap.evaluate(bins, ["observed"], ["model", "class", "predicted"])
page.save(reliability, "reliability")

# %%
if reliability:
    figure, axes = plots.panels(reliability["class"], sharex=True, sharey=True)
    for target, ax in axes:
        ax.axline((0, 0), slope=1, color="black", linewidth=0.8, linestyle="--")
        plots.curves(reliability.where(class_=target), "predicted", "model", ax)
        ax.set(xlim=(0, 1), ylim=(0, 1), xlabel="predicted probability", ylabel="observed share")
        ax.label_outer()
    plots.legend(figure)
    page.figure(
        figure, "reliability", "Reliability by class, with 95% bands", "Observed against predicted."
    )

# %%
error, slope, intercept = (
    scores.one(model=audited, metric=metric)
    for metric in ("ece", "calibration_slope", "calibration_intercept")
)
text = (
    f"The calibration error of {audited} is {error}. Its risk of cancer has a calibration slope of "
    f"{slope:.2f}, where 1 is right, and an intercept of {intercept:+.2f}, where 0 is."
)
if points := reliability.filter(lambda point: point["model"] == audited):
    off = points.filter(lambda point: not point.low <= point["predicted"] <= point.high)
    text += (
        f" The diagonal lies outside the band at {len(off)} of its {len(points)} points, where "
        "chance alone gives 1 in 20."
    )
page.finding(text)

# %% [markdown]
# ## Do the headlines hold on the firmer records?
#
# The same predictions are scored on records with no blank field, where no form is missing, and on
# biopsied lesions, where the label is surest. Both subsets have their own, usually harder, case
# mix. They are also scored without identical photos that carry two diagnoses, and with each lesion
# counted once, by its first photo.

# %%
rows = cohort.rows
subsets = {"all": pd.Series(True, rows.index), "complete": cohort.complete}
if "biopsied" in rows:
    subsets |= {"biopsied": rows["biopsied"], "not biopsied": ~rows["biopsied"]}
if (
    "photo" in rows
    and (conflicting := rows.groupby("photo")["label"].transform("nunique") > 1).any()
):
    subsets["no conflicting copies"] = ~conflicting
if "lesion_id" in rows:
    subsets["one photo a lesion"] = ~rows.duplicated(["patient_id", "lesion_id"])

# %%
firmer = bootstrap.evaluate(every_draw, headlines, by=subsets).rename(subset="records")
page.save(firmer, "fusion_subsets")
sized = firmer.assign(records=lambda e: f"{e['records']} ({subsets[e['records']].sum():,})")
title, alt = (
    "The headlines on all records and on firmer ones",
    "Each model's four headline measures on each subset.",
)
page.figure(sized.plot("records", hue="model"), "subsets", title, alt)

# %%
page.finding(
    f"The cancer specificity of {audited} is {recap.specificity(cohort, every_draw[audited])}.",
    figure="subsets",
)
balanced = firmer.where(model=audited, metric="balanced_accuracy").filter(lambda e: e.defined)
if len(balanced) > 1:
    page.finding(
        f"Its balanced accuracy, by records: {balanced.listed('{records} {estimate:.2f}')}."
    )

# %% [markdown]
# ## How much would a split by image have flattered?
#
# Many papers split images at random, so a test lesion's other photos sit in the training set. Here
# everything is refitted that way, and compared on the same rows.

# %%
leaky = predict_all(fit_all(cohort.split(seed, by_image=True), grouped=False))
by_split = {(name, "patient"): table for name, table in every_draw.items()}
by_split |= {(name, "image"): table for name, table in leaky.items()}
both = bootstrap.evaluate(by_split, ["balanced_accuracy", "macro_auroc"], ["model", "split"])
flattery = both.differences("split", [("image", "patient")]).verdicts()
page.save(flattery, "split_by_image")
page.table(
    flattery.wide("model", style="+.3f"), "Split by image minus split by patient, corrected."
)

# %%
usual = "fusion" if "fusion" in predictions else next(iter(predictions))
flattered = flattery.one(model=usual, metric="balanced_accuracy")
ending = ", which is inconclusive." if flattered["verdict"] == "inconclusive" else "."
page.finding(
    f"Splitting by image would have moved the {usual} model's balanced accuracy by "
    f"{flattered:+.3f}{ending}"
)
