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

# %% tags=["parameters"]
study = "demo"
primary_metric = "balanced_accuracy"  # the primary comparison is fusion minus image, on this
pilot_backbone = "resnet18.a1_in1k"
pilot_per_class = 80
pilot_draws = 20

# %%
import numpy as np
import pandas as pd

from lesion_audit.data.splits import first_only
from lesion_audit.models import reference as models
from lesion_audit.models.cross_fitting import cross_fit
from lesion_audit.models.fields import encoder, hide, known, named_blocks
from lesion_audit.report import plots, words
from lesion_audit.report.page import Page
from lesion_audit.stats.estimates import pick, select
from lesion_audit.stats.metrics import point_scores
from lesion_audit.vision.features import image_features

page = Page(study, "03_fusion_vs_image", globals())
cohort, seed = page.cohort, page.spec.seed
bootstrap = page.bootstrap()

# %% [markdown]
# Every model on this page but one is the same logistic regression. They differ in what they are
# given.

# %%
page.source(models.logistic, encoder)

# %% [markdown] tags=["needs-photos", "needs-fields"]
# ## The pilot's protocol
#
# The pilot draws a few hundred images, holds out one patient-grouped fold in five, and fits a
# class-weighted logistic regression on the features of a frozen ResNet-18. It does not say how it
# drew its images; at most 80 a class gives its count. Its metadata-only model uses the whole
# cohort.

# %% tags=["needs-photos", "needs-fields"]
pilot_features = image_features(cohort, pilot_backbone)


def pilot(draw):
    """Test predictions of the pilot's three models, for one draw of images and folds."""
    few = cohort.sample(pilot_per_class, draw)
    model = models.logistic(C=1, class_weight="balanced")
    small = {"photo": pilot_features, "folds": first_only(few.split(draw)), "balanced": True}
    fits = {
        "image": cross_fit(few, model, **small),
        "fusion": cross_fit(few, model, fields=few.fields, **small),
        "metadata": cross_fit(
            cohort, model, fields=cohort.fields, folds=first_only(cohort.split(draw)), balanced=True
        ),
    }
    return {name: fit.predict() for name, fit in fits.items()}


runs = [pilot(seed + draw) for draw in range(pilot_draws)]
pilot_metrics = ["macro_f1", "macro_auroc"]
first_run = bootstrap.evaluate(runs[0], pilot_metrics).table
spread = pd.DataFrame(
    {"draw": draw, "model": name} | point_scores(table, pilot_metrics)
    for draw, run in enumerate(runs)
    for name, table in run.items()
)
page.save(first_run, "pilot")
page.save(spread, "pilot_draws")

# %% [markdown] tags=["needs-photos", "needs-fields"]
# One run is one draw from a lottery. Repeating the draw shows how far the answer moves when nothing
# but luck changes.

# %% tags=["needs-photos", "needs-fields"]
published = page.spec.published.figures.get("pilot", {})
figure, axes = plots.panels(pilot_metrics, height=2.2, sharey=True)
for metric, ax in axes:
    for place, name in enumerate(runs[0]):
        values = select(spread, model=name)[metric]
        jitter = place + np.linspace(-0.2, 0.2, len(values))
        ax.plot(values, jitter, "o", color=plots.SKY, markersize=4, label="one draw of ours")
        if value := published.get(name, {}).get(metric):
            ax.plot(value, place, "|", color="black", markersize=26, mew=2, label="published")
    ax.set(
        yticks=range(3),
        yticklabels=list(runs[0]),
        ylim=(2.5, -0.5),
        title=words.metric_name(metric),
    )
plots.legend(figure)
title = f"The pilot's protocol, drawn {pilot_draws} times"
page.figure(figure, "pilot", title, "Each draw's score for the three models.")

# %% tags=["needs-photos", "needs-fields"]
beside = pd.DataFrame(
    {
        "figure": f"{row['model']}, {words.metric_name(row['metric'])}",
        "published": words.given(published.get(row["model"], {}).get(row["metric"])),
        "ours": words.interval(row),
        "test images": row["n_images"],
        "range over draws": "{:.3f} to {:.3f}".format(
            *select(spread, model=row["model"])[row["metric"]].agg(["min", "max"])
        ),
    }
    for _, row in first_run.iterrows()
)
page.beside_published(beside, "Fusion pilot", "The first draw under the pilot's protocol.")

by_draw = spread.pivot(index="draw", columns="model", values="macro_f1")
gain = by_draw["fusion"] - by_draw["image"]
page.say(
    f"With {len(cohort.sample(pilot_per_class, seed))} images and about {len(runs[0]['image'])} "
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
# divided by its training share, which gives rare classes an equal chance.
#
# `guarded_fusion` takes no evidence from whether a field was filled in. It is here as a yardstick
# for `fusion`; the missingness page explains and tests it.

# %%
features = None

# %% tags=["needs-photos"]
features = image_features(cohort)


# %%
page.source(models.usual_arms)


def fit_all(folds, grouped=True):
    arms = models.usual_arms(cohort, features, folds, grouped)
    return {name: cross_fit(cohort, *arm, folds=folds) for name, arm in arms.items()}


fits = fit_all(cohort.folds)
predictions = {name: fit.predict() for name, fit in fits.items()}
page.save_predictions(predictions)

# %%
headlines = ["balanced_accuracy", "macro_auroc", "cancer_sensitivity", "cancer_specificity"]
metrics = [*headlines, "macro_f1", "accuracy", "cancer_auroc", "brier", "ece"]
scores = bootstrap.evaluate(predictions, list(dict.fromkeys([*metrics, primary_metric])))
page.save(scores.table, "fusion")
page.figure(
    plots.forests(scores.where(metric=headlines).table, "model", hue="model"),
    "fusion",
    f"Each model on all {len(cohort):,} images, out-of-fold, with 95% intervals",
    "Balanced accuracy, macro AUROC, cancer sensitivity and specificity of each model.",
)
caption = "All measures. Lower is better for the Brier score and calibration error."
page.table(words.wide(scores.table, "metric", "model"), caption)
accuracies = words.each(select(scores.table, metric="balanced_accuracy"), "{model} {interval}")
page.finding(
    f"Balanced accuracy over {len(cohort.classes)} classes, on {cohort.unit} the model has not "
    f"seen: {accuracies}.",
    figure="fusion",
)

# %% [markdown] tags=["needs-photos", "needs-fields"]
# ### Is the difference real?
#
# Each difference is taken within each resample of patients, so luck that the models share cancels.
# The primary comparison has a plain 95% interval. The rest are corrected as one family.

# %% tags=["needs-photos", "needs-fields"]
pairs = [(name, "image") for name in predictions if name not in ("image", "metadata")]
pairs += [("fusion", "metadata"), ("fusion", "guarded_fusion")]
differences = scores.differences("model", pairs)
family = differences.verdicts()
page.save(family, "fusion_differences")
family["pair"] = family["model"] + " − " + family["versus"]
page.table(words.wide(family, "metric", "pair", "+.3f"), "Paired differences, corrected.")

# %% tags=["needs-photos", "needs-fields"]
over_image = {"versus": "image", "metric": primary_metric}
primary = differences.where(model="fusion", **over_image).verdicts().iloc[0]
reading = {"higher": "adds to", "lower": "takes from", "inconclusive": "is not shown to add to"}
if primary_metric in ("brier", "ece"):
    reading["higher"], reading["lower"] = reading["lower"], reading["higher"]
page.finding(
    f"The record {reading[primary['verdict']]} the photo. In the primary comparison, fusion minus "
    f"image is {words.change(primary)} in {words.metric_name(primary_metric)}. With no evidence "
    f"taken from blanks it is {words.change(pick(family, model='guarded_fusion', **over_image))}.",
    figure="fusion",
    lead=True,
)

# %% [markdown] tags=["needs-photos", "needs-fields"]
# ### How much of it is a shortcut?
#
# A blank is a category of its own to `fusion`, so it can learn from whether a form was filled in.
# Its lead over `guarded_fusion` estimates what that is worth, roughly, since the two also weigh
# real answers differently.

# %% tags=["needs-photos", "needs-fields"]
lead = pick(family, model="fusion", versus="guarded_fusion", metric="balanced_accuracy")
if known(cohort.fields).all(axis=None):
    reading = "no field is blank or unknown here, so that is no shortcut"
elif lead["verdict"] == "higher":
    reading = "that much of its score may rest on which fields were filled in"
else:
    reading = "its score is not shown to rest on which fields were filled in"
page.finding(
    f"Ordinary fusion minus guarded_fusion is {words.change(lead)} in balanced accuracy: {reading}."
)

# %% tags=["needs-photos", "needs-fields"]
for name, members in list(named_blocks(cohort.blank, page.spec.cohort.blocks).items())[:1]:
    blanked = fits["fusion"].predict(hide(cohort.fields, members))
    both = {"recorded": predictions["fusion"], "blank": blanked}
    before, after = bootstrap.evaluate(both, ["cancer_sensitivity"]).table["estimate"]
    page.caution(
        f"Read ordinary fusion's scores with care: it finds {words.share(before)} of cancers as "
        f"recorded, and {words.share(after)} with the {name} blank."
    )

# %% [markdown]
# ### Where do the errors go?
#
# Each row is a true class and shows the percentage of its images given each call.

# %%
size = len(cohort.classes)
figure, axes = plots.panels(list(predictions), 1.6 + 0.25 * size, columns=2 if size <= 12 else 1)
for name, ax in axes:
    table = predictions[name]
    shares = pd.crosstab(table["label"], table["predicted"], normalize="index", dropna=False)
    shares = shares.loc[cohort.classes_to_plot(size)]
    plots.heatmap(shares, ax, shares.map(lambda share: f"{100 * share:.0f}"), vmin=0, vmax=1)
    ax.set(xlabel="called", ylabel="diagnosis")
page.figure(
    figure, "confusion", "Confusion matrices, in percent of each diagnosis", "A matrix a model."
)

per_class = bootstrap.evaluate(predictions, ["recall", "precision", "auroc"]).table
page.save(per_class, "fusion_by_class")
page.table(
    words.wide(select(per_class, metric="recall"), "class", "model", ".2f"), "Recall by class."
)

# %%
commonest = cohort.classes_to_plot()
styles = plots.styles(list(predictions))
figure, axes = plots.panels(commonest, sharex=True, sharey=True)
for target, ax in axes:
    for name, table in predictions.items():
        positive, score = table["label"] == target, table[f"p_{target}"]
        plots.roc(positive, score, ax, label=name, color=styles[name][0])
    ax.label_outer()
plots.legend(figure)
page.figure(
    figure,
    "roc",
    "ROC curves, each class against the rest",
    "One panel a class, one curve a model.",
)
page.table(words.wide(select(per_class, metric="auroc"), "class", "model"), "AUROC by class.")

# %% [markdown]
# ### Can the probabilities be taken at their word?
#
# Among images given about a 30% chance of a class, about 30% should have it, and the points then
# lie on the diagonal. Bins with fewer than five patients are not drawn.

# %%
edges = [0, 0.05, 0.2, 0.4, 0.6, 0.8, 1.001]
bins = {
    (name, target, round(rows[f"p_{target}"].mean(), 4)): rows.assign(
        observed=rows["label"] == target
    )
    for name, table in predictions.items()
    for target in commonest
    for _, rows in table.groupby(pd.cut(table[f"p_{target}"], edges, right=False), observed=True)
}
reliability = bootstrap.evaluate(
    bins, ["observed"], keys=["model", "class", "predicted"]
).table.dropna()
page.save(reliability, "reliability")

# %%
figure, axes = plots.panels(commonest, sharex=True, sharey=True)
for target, ax in axes:
    ax.axline((0, 0), slope=1, color="black", linewidth=0.8, linestyle="--")
    plots.curves(select(reliability, class_=target), "predicted", "model", ax)
    ax.set(xlim=(0, 1), ylim=(0, 1), xlabel="predicted probability", ylabel="observed share")
    ax.label_outer()
plots.legend(figure)
page.figure(
    figure, "reliability", "Reliability by class, with 95% bands", "Observed against predicted."
)
audited = page.audited(list(predictions))
own = select(reliability, model=audited).eval("off = predicted < low or predicted > high")
page.finding(
    f"The calibration error of {audited} is "
    f"{words.interval(pick(scores.table, model=audited, metric='ece'))}. The diagonal lies outside "
    f"the band at {own['off'].sum()} of its {len(own)} points, where chance alone gives 1 in 20."
)

# %% [markdown]
# ## Do the headlines hold on the firmer records?
#
# The same predictions are scored on records with no blank field, where no form is missing, and on
# biopsied lesions, where the label is surest. Both subsets have their own, usually harder, case
# mix.

# %%
subsets = {"all": cohort.rows.index.notna(), "complete": cohort.complete}
if "biopsied" in cohort.rows:
    subsets["biopsied"] = cohort.rows["biopsied"]
tables = {(m, s): table[keep] for s, keep in subsets.items() for m, table in predictions.items()}
firmer = bootstrap.evaluate(tables, headlines, keys=["model", "records"]).table
page.save(firmer, "fusion_subsets")
sizes = {name: f"{name} ({keep.sum():,})" for name, keep in subsets.items()}
figure = plots.forests(firmer.replace({"records": sizes}), "records", hue="model")
alt = "Each model's four headline measures on each subset."
page.figure(figure, "subsets", "The headlines on all records and on firmer ones", alt)

# %%
if any(0 < keep.mean() < 1 for keep in subsets.values()):
    cleared, accuracy = (
        select(firmer, model=audited, metric=m) for m in ("cancer_specificity", "balanced_accuracy")
    )
    page.finding(
        f"The cancer specificity of {audited} is "
        f"{words.each(cleared, '{percent} on {records} records')}. Its balanced accuracy on them "
        f"is {words.each(accuracy, '{interval}', style='.2f')}.",
        figure="subsets",
        lead=True,
    )

# %% [markdown]
# ## How much would a split by image have flattered?
#
# Many papers split images at random, so a test lesion's other photos sit in the training set. Here
# everything is refitted that way, and compared on the same rows.

# %%
leaky = fit_all(cohort.split(seed, by_image=True), grouped=False)
tables = {(name, "patient"): table for name, table in predictions.items()}
tables |= {(name, "image"): fit.predict() for name, fit in leaky.items()}
by_split = bootstrap.evaluate(tables, headlines[:2], keys=["model", "split"])
flattery = by_split.differences("split", [("image", "patient")]).verdicts()
page.save(flattery, "split_by_image")
page.table(
    words.wide(flattery, "model", "metric", "+.3f"),
    "Split by image minus split by patient, corrected.",
)
shown = "fusion" if "fusion" in predictions else next(iter(predictions))
row = pick(flattery, model=shown, metric="balanced_accuracy")
page.finding(
    f"Splitting by image would have moved the {shown} model's balanced accuracy by "
    f"{words.change(row)}"
    + (", which is inconclusive." if row["verdict"] == "inconclusive" else ".")
)
