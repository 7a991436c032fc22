# ---
# jupyter:
#   kernelspec:
#     display_name: Python 3 (ipykernel)
#     language: python
#     name: python3
# ---

# %% [markdown]
# # Photo and record: does the patient's record add to the photo?
#
# The models that the cohort can feed are compared on the same patients. The *photo model* reads the
# photo, the *record model* reads the record, and the *usual model* reads both. The *guarded model*
# reads both too, but takes no evidence from whether a field was filled in.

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
# ## How well does each model do?
#
# Every case is tested once, by a model that never saw its patient. A photo passes through the
# study's frozen networks and a kernel ridge head, which gives one score for each diagnosis. A
# logistic regression then weighs those scores and the record. It learns from scores made without
# the row's own patient, so it trusts the photo no more than it should. Numbers are filled in and
# scaled, and a blank is a category of its own.
#
# The call is the largest probability divided by its training share, which gives rare diagnoses an
# equal chance. A model of the study's own makes its own calls.

# %%
page.source(logistic, usual_arms)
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
model = words.named(audited)

# %% [markdown]
# Two headline measures are about naming the diagnosis: *balanced accuracy* is the share named
# correctly, with each diagnosis counted equally, and *macro AUROC* is how well they are ranked. Two
# are about cancer: *sensitivity* is the share of cancers found, and *specificity* the share of
# other lesions cleared.

# %%
headlines = ["balanced_accuracy", "macro_auroc", "cancer_sensitivity", "cancer_specificity"]
metrics = [*headlines, "macro_f1", "accuracy", "cancer_auroc", "brier", "ece"]
metrics += ["calibration_slope", "calibration_intercept", primary_metric]
scores = bootstrap.evaluate(every_draw, list(dict.fromkeys(metrics)))
page.save(scores, "fusion")


def ranking(found, each, whose=""):
    """The first measure that can be shown, from the highest down."""
    shown = next((some for some in found.split("metric").values() if some.largest()), None)
    if shown is None:
        return "There are too few cases for any figure."
    figures = shown.largest().listed(f"{{estimate.value:.2f}} for {each}")
    return f"The {words.metric_name(*shown['metric'])}{whose} is {figures}."


drawn = scores.where(metric=headlines)
title = f"Each model on {cohort.unit} that it has not seen, with 95% intervals."
page.figure(drawn.plot("model", hue="model"), "fusion", title, ranking(drawn, "{model}"))

# %%
caption = "All measures. Lower is better for the Brier score and calibration error."
page.table(scores.wide("metric", "model"), caption)
compared = "fusion" in predictions and scores.one(model="fusion", metric=primary_metric).defined
ranks, finds = (scores.one(model=audited, metric=f"cancer_{m}") for m in ("auroc", "sensitivity"))
if not compared and ranks.defined:
    claim = "tells" if ranks.against(0.5) == "higher" else "is not shown to tell"
    page.finding(
        f"{model} {claim} cancer from other lesions better than chance. On {cohort.unit} that it "
        f"has not seen, its AUROC is {ranks:.2f}, and it finds {finds:.0%} of cancers.",
        figure="fusion",
        lead=True,
    )

# %% [markdown] tags=["section-needs-photos", "section-needs-fields"]
# ## Is the difference real?
#
# Each difference is taken within each resample of patients, so luck that the models share cancels.
# The usual model against the photo model is the primary comparison, and the finding gives its plain
# 95% interval. All other intervals here are corrected as one family. A point is one hundredth.

# %%
pairs = [(name, "image") for name in predictions if name not in ("image", "metadata")]
pairs += [("fusion", "metadata"), ("fusion", "guarded_fusion")]
differences = scores.differences("model", pairs)
family = differences.verdicts()
page.save(recap.with_plain_limits(family), "fusion_differences")
by_pair = family.assign(pair=lambda e: f"{words.label(e['model'])} − {words.label(e['versus'])}")
page.table(by_pair.wide("metric", "pair", "+.3f"), "Paired differences between models, corrected.")

# %%
VERBS = {"higher": "rises", "lower": "falls", "inconclusive": "changes"}
CLAIMS = {"higher": "adds to", "lower": "takes from", "inconclusive": "is not shown to add to"}
primary = differences.one(model="fusion", versus="image", metric=primary_metric)
guarded = family.one(model="guarded_fusion", versus="image", metric=primary_metric)
improvement = -primary if primary_metric in ("brier", "ece") else primary
moves = f"{VERBS[guarded.against(0)]} by {words.per_100(guarded)}"
if compared:
    page.finding(
        f"The patient's record {CLAIMS[improvement.against(0)]} the photo. With it, "
        f"{words.metric_name(primary_metric)} {VERBS[primary.against(0)]} by "
        f"{words.per_100(primary)} points in {words.named('fusion')}. In "
        f"{words.named('guarded_fusion')}, which ignores blanks, it "
        f"{'stays the same' if guarded.low == guarded.high == 0 else moves}.",
        figure="fusion",
        lead=True,
    )
    page.say("The first of those intervals is the plain one, so it is narrower than the table's.")

# %% [markdown] tags=["section-needs-photos", "section-needs-fields"]
# ## How much of it is a shortcut?
#
# The usual model can learn from whether a form was filled in. Its lead over the guarded model is a
# rough measure of what that is worth, since the guarded model also weighs real answers differently,
# and leaves out skin tone, ancestry and doubted fields. The direct test is to show the same model
# the same lesions with the form left blank.

# %%
usual = words.named("fusion")
lead = family.one(model="fusion", versus="guarded_fusion", metric="balanced_accuracy")
if cohort.answers.notna().all(axis=None):
    page.say("No field is blank or unknown here, so there is no such shortcut to learn.")
elif lead.defined:
    page.say(
        f"From {words.named('guarded_fusion')} to {usual}, balanced accuracy "
        f"{VERBS[lead.against(0)]} by {words.per_100(lead)} points."
    )

# %%
if cohort.blocks:
    form, members = next(iter(cohort.blocks.items()))
    emptied = hide(cohort.fields, members)
    blanked = stacked([{"blank": fitted["fusion"].predict(emptied)} for fitted in fold_draws])
    versions = {"as recorded": every_draw["fusion"]} | blanked
    recorded, blank = both = bootstrap.evaluate(versions, ["cancer_sensitivity"], "form")
    page.save(both, "fusion_blank_form")
    shares = f"{recorded:.0%} of cancers as recorded, and {blank:.0%} with the form left blank"
    if (blank - recorded).against(0) == "lower":
        claim = f"The scores of {usual} rest on the {words.label(form)} being filled in."
        page.finding(f"{claim} It finds {shares}.", repeat_in="cautions")
    elif blank.defined:
        page.say(f"{usual} finds {shares}, and no loss is shown.")

# %% [markdown]
# ## Where do the errors go?
#
# Each row is a true diagnosis, and shows the percentage of its cases given each call.

# %%
size, commonest = len(cohort.classes), cohort.classes_to_plot()
if commonest:
    calls = {
        name: pd.crosstab(table["label"], table["predicted"], normalize="index", dropna=False)
        for name, table in predictions.items()
    }
    every_call = pd.concat(calls, names=["model", "class"]).stack().round(2).rename("share")
    page.save(every_call.reset_index(), "fusion_calls")
    figure, axes = plots.panels(list(calls), 2.2 + 0.3 * size, columns=2 if size <= 12 else 1)
    for name, ax in axes:
        percents = calls[name].map(lambda share: f"{100 * share:.0f}")
        plots.heatmap(calls[name], ax, percents, vmin=0, vmax=1).set(xlabel="called", ylabel="")
        ax.tick_params(axis="x", rotation=90)
        ax.tick_params(labelleft=ax.get_subplotspec().is_first_col())
    errors = every_call[audited].drop([(name, name) for name in cohort.classes], errors="ignore")
    truth, call = map(words.named, errors.idxmax())
    alt = (
        f"The worst mix-up of {model} is to take “{truth}” for “{call}”, in {errors.max():.0%} of "
        "cases."
    )
    title = "What each diagnosis is called, in percent."
    page.figure(figure, "confusion", title, alt, table="fusion_calls")

# %%
per_class = bootstrap.evaluate(every_draw, ["recall", "precision", "auroc"])
page.save(per_class, "fusion_by_class")
if commonest:
    caption = "Recall: the share of each diagnosis that is given its own name."
    page.table(per_class.where(metric="recall").wide("class", "model", ".0%"), caption)

# %% [markdown]
# Recall depends on where the line is drawn. An ROC curve shows every line that could be.

# %%
if commonest:
    figure, axes = plots.panels(commonest, sharex=True, sharey=True)
    curves = {}
    for target, ax in axes:
        for name, (colour, _) in plots.styles(list(predictions)).items():
            table = predictions[name]
            plots.roc(table["label"] == target, table[f"p_{target}"], ax, label=name, color=colour)
        ax.set(xlabel="false alarms among the rest", ylabel="share found")
        ax.label_outer()
        for line in ax.lines:
            rates = ["false_positive_rate", "true_positive_rate"]
            curves[line.get_label(), target] = pd.DataFrame(line.get_xydata(), columns=rates)
    page.save(pd.concat(curves, names=["model", "class"]).reset_index(["model", "class"]), "roc")
    plots.legend(figure)
    areas = per_class.where(metric="auroc")
    alt = ranking(areas.where(model=audited), "{class}", f" of {model}")
    page.figure(figure, "roc", "ROC curves of each diagnosis against the rest.", alt)
    page.table(areas.wide("class", "model"), "The area under each curve (AUROC).")

# %% [markdown]
# ## Can the probabilities be taken at their word?
#
# Among cases given about a 30% chance of a diagnosis, about 30% should have it, and the points then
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
if points := reliability.filter(lambda point: point["model"] == audited):
    figure, axes = plots.panels(reliability["class"], sharex=True, sharey=True)
    for target, ax in axes:
        ax.axline((0, 0), slope=1, color="black", linewidth=0.8, linestyle="--")
        plots.curves(reliability.where(class_=target), "predicted", "model", ax)
        ax.set(xlim=(0, 1), ylim=(0, 1), xlabel="chance given", ylabel="share that have it")
        ax.label_outer()
    plots.legend(figure)
    off = points.filter(lambda point: not point.low <= point["predicted"] <= point.high)
    alt = f"For {model}, the band misses the diagonal at {len(off)} of {len(points)} points."
    title = "The chance given against what is observed, with 95% bands."
    page.figure(figure, "reliability", title, alt)
    page.say(f"{alt} Chance alone gives 1 in 20.")

# %%
error, slope, intercept = (
    scores.one(model=audited, metric=metric)
    for metric in ("ece", "calibration_slope", "calibration_intercept")
)
faults = [
    {"lower": "too extreme", "higher": "too cautious"}.get(slope.against(1)),
    {"lower": "too high", "higher": "too low"}.get(intercept.against(0)),
]
if slope.defined and intercept.defined:
    claim = words.series(filter(None, faults), "not shown to be off")
    page.finding(
        f"The risks of cancer that {model} gives are {claim}. Their calibration slope is "
        f"{slope:.2f}, where 1 is right, and their intercept {intercept:+.2f}, where 0 is."
    )
if error.defined:
    page.say(f"The calibration error of {model} is {error}.")

# %% [markdown]
# ## Do the headlines hold on the firmer records?
#
# The same predictions are scored on *complete* records, which have no blank field, and on biopsied
# lesions, where the diagnosis is surest. Both have their own, usually harder, mix of cases. They
# are also scored without identical photos that carry two diagnoses, and with each lesion counted
# once, by its first photo.

# %%
rows = cohort.rows
subsets = {"all": pd.Series(True, rows.index), "complete": cohort.complete}
if "biopsied" in rows:
    subsets |= {"biopsied": rows["biopsied"], "not biopsied": ~rows["biopsied"]}
if "photo" in rows and (labels := rows.groupby("photo")["label"].transform("nunique")).max() > 1:
    subsets["no conflicting copies"] = labels == 1
if "lesion_id" in rows:
    subsets["one photo a lesion"] = ~rows.duplicated(["patient_id", "lesion_id"])

# %%
firmer = bootstrap.evaluate(every_draw, headlines, by=subsets).rename(subset="records")
page.save(firmer, "fusion_subsets")
sized = firmer.assign(records=lambda e: f"{e['records']} ({subsets[e['records']].sum():,})")
alt = ranking(firmer.where(model=audited), "“{records}”", f" of {model}")
title = "The headlines on all records and on firmer ones, with the number of cases in brackets."
figure = sized.plot("records", hue="model")
page.figure(figure, "subsets", title, alt, table="fusion_subsets")

# %%
cleared = {e["records"]: e for e in firmer.where(model=audited, metric="cancer_specificity")}
if all(name in cleared and cleared[name].defined for name in ("biopsied", "not biopsied")):
    page.finding(
        f"The specificity of {model}, {words.share(cleared['all'].value)}, mixes two kinds of "
        f"lesion. It clears {cleared['biopsied']:.0%} of the non-cancers that were biopsied, and "
        f"{cleared['not biopsied']:.0%} of the rest.",
        figure="subsets",
    )
balanced = firmer.where(model=audited, metric="balanced_accuracy").filter(lambda e: e.defined)
if len(balanced) > 1:
    caption = f"The balanced accuracy of {model} on each set of records."
    page.table(balanced.wide("records", style=".2f"), caption)

# %% [markdown]
# ## How much would a split by image have flattered?
#
# Many studies split images at random, so a test lesion's other photos sit in the training set. Here
# everything is refitted that way, and compared on the same rows.

# %%
leaky = predict_all(fit_all(cohort.split(seed, by_image=True), grouped=False))
by_split = {(name, "patient"): table for name, table in every_draw.items()}
by_split |= {(name, "image"): table for name, table in leaky.items()}
splits = bootstrap.evaluate(by_split, ["balanced_accuracy", "macro_auroc"], ["model", "split"])
flattery = splits.differences("split", [("image", "patient")]).verdicts()
page.save(flattery, "split_by_image")
if flattery.largest():
    caption = "Split by image minus split by patient, corrected."
    page.table(flattery.wide("model", style="+.3f"), caption)

# %%
fullest = "fusion" if "fusion" in predictions else next(iter(predictions))
flattered = flattery.one(model=fullest, metric="balanced_accuracy")
if flattered["verdict"] == "higher":
    page.finding(
        f"A split by image would have flattered {words.named(fullest)}. Its balanced accuracy "
        f"would be {words.per_100(flattered)} points higher than with {cohort.unit} kept whole."
    )
elif flattered.defined:
    page.say(f"A split by image is not shown to flatter {words.named(fullest)}.")

# %% [markdown] tags=["section-needs-papers", "section-needs-photos", "section-needs-fields"]
# ## The fusion pilot's protocol
#
# An unreviewed pilot study on PAD-UFES-20 draws a few hundred images, holds out one patient-grouped
# fold in five, and fits a class-weighted logistic regression on the features of a frozen ResNet-18.
# It does not say how it drew its images; at most 80 a class gives its count. Its record model uses
# the whole cohort.

# %%
page.source(pilot_fits)
pilot_features = image_features(cohort, pilot_backbone)
draws = [
    predict_all(pilot_fits(cohort, pilot_features, pilot_per_class, seed + draw))
    for draw in range(pilot_draws)
]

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
if not commonest:  # results by class are withheld
    spread[pilot_metrics] = np.nan
page.save(first_draw, "pilot")
page.save(spread, "pilot_draws")
by_draw = spread.pivot(index="draw", columns="model")
beside = first_draw.annotate(published=page.published("pilot", "model", "metric"))

# %%
if commonest:
    figure, axes = plots.panels(pilot_metrics, height=2.2, sharey=True)
    for metric, ax in axes:
        for place, first in enumerate(beside.where(metric=metric)):
            ours, jitter = by_draw[metric, first["model"]], np.linspace(-0.2, 0.2, pilot_draws)
            ax.plot(ours, place + jitter, "o", color=plots.SKY, ms=4, label="one draw of ours")
            if theirs := first["published"]:
                ax.plot(theirs, place, "|", color="black", ms=26, mew=2, label="published")
        ax.set_yticks(range(3), beside["model"])
        ax.locator_params(axis="x", nbins=5)
        ax.set(ylim=(2.5, -0.5), title=words.metric_name(metric))
    plots.legend(figure)
    gain = by_draw["macro_f1", "fusion"] - by_draw["macro_f1", "image"]
    least, most = (words.number(end, "+.2f") for end in (gain.min(), gain.max()))
    alt = (
        f"With about {len(draws[0]['image'])} photos to test on, what the record adds to macro-F1 "
        f"runs from {least} to {most} between draws."
    )
    title = f"The pilot's protocol, drawn {words.count(pilot_draws, 'times')}."
    page.figure(figure, "pilot", title, alt, table="pilot_draws")
    page.say(alt)


# %%
def over_draws(first):
    return "{:.3f} to {:.3f}".format(*by_draw[first["metric"], first["model"]].agg(["min", "max"]))


if commonest:
    notes = {"test images": lambda e: len(draws[0][e["model"]]), "range over draws": over_draws}
    line, caption = "{model}, {metric}", "The first draw under the pilot's protocol."
    page.beside_published("Fusion pilot", {"pilot": beside.annotate(**notes)}, line, caption)
