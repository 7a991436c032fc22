# ---
# jupyter:
#   kernelspec:
#     display_name: Python 3 (ipykernel)
#     language: python
#     name: python3
# ---

# %% [markdown] tags=["section-needs-photos", "section-needs-tone"]
# # Cost-aware training: can it even out recall across skin tones?
#
# Hasan et al. (medRxiv, doi:10.1101/2024.12.11.24318858) add three things to an EfficientNet:
# attention, class costs that adapt during training, and augmentation that balances the classes
# within each skin tone. They call it CAEN. This page rebuilds it, takes it apart, and tests it on
# photos whose near-duplicates it has not seen.

# %%
from itertools import compress, product
from typing import Literal

import numpy as np
import pandas as pd
from sklearn.dummy import DummyClassifier

from lesion_audit import (
    NOT_RECORDED,
    Estimates,
    Page,
    caen,
    cross_fit,
    gaps,
    image_features,
    image_scores,
    kinds,
    logistic,
    plots,
    point_scores,
    recap,
    short_name,
    stacked,
    words,
)

# %% tags=["parameters", "makes-caen", "makes-kernel"]
study = "demo"
backbone: kinds.Backbone = "efficientnet_b0.ra_in1k"
baselines: list[kinds.Backbone] = ["resnet50.a1_in1k"]  # the paper's third is vgg19.tv_in1k
tuned_blocks: kinds.Blocks = 0  # how many of the backbone's last blocks learn too; -1 for all
protocols: kinds.Some[Literal["grouped", "paper"]] = ["grouped", "paper"]  # the first, in full
first_fold_only = False  # one 80:20 split instead of five
ablation = True
train_by_tone = True
seeds: kinds.Count = 3
epochs: kinds.Count = 8
second_tone: kinds.Subgroup = ""  # a subgroup with another annotation of tone
within: list[kinds.Subgroup] = []  # such as the source: the tones are compared inside its groups

# %%
page = Page(study, "07_cost_aware_training", globals())
cohort, bootstrap, seed = page.cohort, page.cohort.bootstrap(), page.spec.seed
label, tone, tones = cohort.rows["label"], cohort.subgroups["tone"], cohort.tones
lightest, darkest = tones[0], tones[-1]

# %% [markdown]
# ## The model
#
# The paper gives no network size and no rule for its costs, so both are ours. The backbone's last
# feature map is pooled to three by three regions, and attention weighs the regions. A class's cost
# starts at its inverse frequency and then follows its miss rate on the training rows.

# %%
page.source(caen.Caen.forward, caen.Caen.class_costs, caen.Caen.end_epoch)

# %% [markdown]
# Within each tone, training photos of the rarer classes are copied with random rotation, zoom,
# brightness, contrast and blur until the classes are level. The paper alters only those copies; we
# alter the same share of every class, or being altered would itself give the class away. Test
# photos are never altered.

# %%
train = np.flatnonzero(cohort.folds != 0)
real = label.iloc[train].value_counts(sort=False)
copied = label.iloc[caen.balanced_rows(cohort, train).index].value_counts(sort=False)
growth = pd.DataFrame(
    {"training photos": real, "after augmentation": copied, "factor": copied / real}
)
if factors := page.spec.published.figures.get("augmentation", {}).get("factor"):
    growth["the paper's factor"] = [
        f"{factors[c]:.2f}" if c in factors else "–" for c in growth.index
    ]
if cohort.may_show(label, tone):
    page.table(growth.rename_axis("class"), "Augmentation in the first fold.", "augmentation")
ranges = words.series(f"{name} {low:g} to {high:g}" for name, (low, high) in caen.RANGES.items())
page.say(f"No photo is used more than {caen.MOST_COPIES} times. The ranges are {ranges}.")

# %% [markdown]
# ## Against the baselines
#
# Under the **grouped** protocol a patient, or a cluster of near-duplicates, stays on one side.
# Under the **paper** protocol images are split 80:20 at random. The networks call their likeliest
# class, as in the paper, with one threshold for every tone.

# %%
splits = {name: cohort.split(seed, name == "paper", first_fold_only) for name in protocols}
main, plain = protocols[0], short_name(backbone)
CAEN = {"caen": (True, True)}  # attention, costs


def networks(arms, augment, protocol=main, on=backbone, trainable=None):
    settings = {"seeds": seeds, "epochs": epochs, "blocks": tuned_blocks, "trainable": trainable}
    return caen.fit_caen(cohort, on, splits[protocol], arms, augment, **settings).predict()


# %% [markdown]
# An arm switches each of the three parts on or off; with all off it is the plain network. Every arm
# is trained once a seed and fold, and so is each baseline.


# %%
def arm_name(attention, costs, augmentation):
    parts = list(compress(["attention", "costs", "augmentation"], [attention, costs, augmentation]))
    return "caen" if len(parts) == 3 else " + ".join([plain, *parts])


settings_tried = [True, False] if ablation else [True]
runs = {}
for augment in settings_tried:
    runs |= networks(
        {arm_name(*pair, augment): pair for pair in product(settings_tried, repeat=2)}, augment
    )
for name in baselines:
    runs |= networks({short_name(name): (False, False)}, False, on=name)

# %% [markdown]
# Two more models frame them. Always answering the commonest class sets the floor. `kernel` is this
# project's own image model. It has other backbones, another head and another decision rule, so it
# shows what can be reached, and not what any one of those is worth.

# %%
features = image_features(cohort)


def kernel(folds, grouped):
    photo = image_scores(cohort, features, folds, grouped)
    return cross_fit(cohort, logistic(), photo, folds=folds).predict()


leak_free = main == "grouped" and not first_fold_only  # as later pages take predictions to be
fold_draws = cohort.fold_draws if leak_free else [splits[main]]
kernels = [{"kernel": kernel(folds, main == "grouped")} for folds in fold_draws]
if leak_free:
    page.save_predictions({"caen": runs["caen", 0]})
    page.save_predictions(*kernels)

# %% [markdown]
# Other folds give other models, so `kernel` is fitted on each of the study's draws of the folds.
# The networks, which cost far more, are fitted on the first.

# %%
floor = cross_fit(
    cohort, DummyClassifier(strategy="most_frequent"), decision="own", folds=splits[main]
)
tables = runs | {("kernel", draw): each["kernel"] for draw, each in enumerate(kernels)}
tables["commonest class", 0] = floor.predict()

# %% [markdown]
# Each model is scored in each tone. Seeds and draws are averaged, and their spread widens the
# intervals.

# %%
CANCER = ["cancer_sensitivity", "cancer_specificity", "cancer_auroc"]
OVERALL = ["accuracy", "balanced_accuracy"]


def by_tone(tables, metrics, annotation=tone):
    found = bootstrap.evaluate(tables, metrics, ["model", "seed"], by=annotation.rename("tone"))
    return found.filter(lambda e: e["tone"] != NOT_RECORDED).over_runs("seed").grouped_by("model")


scores = by_tone(tables, [*OVERALL, "recall", *CANCER])
page.save(scores, "cost_aware")

# %%
leading = [
    m
    for m in dict.fromkeys([plain, *map(short_name, baselines), "caen", "kernel"])
    if (m, 0) in tables
]
headlines = Estimates.concat(
    scores.where(model=m, tone="all", metric=[*OVERALL, "recall"])
    for m in ["commonest class", *leading]
)
named = headlines.assign(
    metric=lambda e: f"recall, {e['class']}" if e["metric"] == "recall" else e["metric"]
)
page.table(
    named.wide("model"),
    "Accuracy beside recall. Balanced accuracy is the mean recall of the classes.",
)

# %%
means = headlines.where(model=leading, metric="balanced_accuracy").listed("{model} {estimate}")
sentences = [
    f"Balanced accuracy: {means}, which has its own backbones.",
    "Always answering the commonest class has a plain accuracy of "
    f"{headlines.one(model='commonest class', metric='accuracy').value:.2f}.",
]
if main == "paper":
    sentences.append("This is the paper's protocol, which splits by image.")
if not tuned_blocks:
    sentences.append(
        "The paper fine-tuned its networks and ours are frozen, which may understate CAEN."
    )
page.finding(" ".join(sentences), figure="cost_aware", lead=True)

# %%
if recalls := scores.where(
    model=leading, tone=tones, metric="recall", class_=cohort.classes_to_plot()
):
    figure = recalls.plot("tone", panel="class", hue="model", sharex=True)
    title = "Recall by class and skin tone, with 95% intervals"
    page.figure(
        figure, "cost_aware", title, "Forest plots by tone: a panel a class, a colour a model."
    )

# %% [markdown]
# ## Which of the three parts matters?
#
# First, how far does a network move when only its seed changes? A part that does less than that
# does not matter much.

# %%
repeats = pd.DataFrame(
    {"model": m, "seed": s} | point_scores(t, OVERALL) for (m, s), t in runs.items()
)
if cohort.may_show(label):
    page.save(repeats, "cost_aware_repeats")
    spread = repeats.groupby("model", sort=False)["balanced_accuracy"].agg(["mean", "min", "max"])
    page.table(spread, f"Balanced accuracy over {words.count(seeds, 'seeds')}.")

# %% [markdown]
# Differences from the plain network, or from CAEN if that was not trained, are paired, and
# corrected as one family.

# %%
base = plain if ablation else "caen"
pairs = [(name, base) for name in [*repeats["model"].unique(), "kernel"] if name != base]
against = scores.where(tone="all", metric=OVERALL).differences("model", pairs).verdicts()
page.save(against, "cost_aware_ablation")
alt = "Forest plots of each model's paired difference in accuracy and in balanced accuracy."
page.figure(against.plot("model", reference=0), "ablation", f"Each model minus {base}", alt)

# %%
if ablation:
    parts = {f"{plain} + {part}": part for part in ("attention", "costs", "augmentation")} | {
        "caen": "all three"
    }
    added = against.where(model=parts, metric="balanced_accuracy").assign(
        part=lambda e: parts[e["model"]]
    )
    page.finding(
        "Added to the plain network, the parts change balanced accuracy by "
        f"{added.listed('{estimate:+.3f} for {part}')}."
    )

# %% [markdown]
# ## The gap between the darkest and the lightest skin
#
# The gap is the study file's last tone group minus its first. A tone label is a judgement, and
# sources differ in both their patients and their cameras. So the gap is measured again under any
# second annotation, and inside each source.

# %%
views = {"all photos": tone}
if second_tone and {lightest, darkest} <= set(cohort.subgroups[second_tone]):
    views[f"by {second_tone}"] = cohort.subgroups[second_tone]
for name, sources in cohort.subgroups[within].items():
    if cohort.may_show(tone, sources, cohort.rows["cancer"]):
        views |= {
            f"{name}: {source}": tone.where(sources == source) for source in sources.cat.categories
        }


def tone_gap(tables, metrics, annotation=tone):
    return by_tone(tables, metrics, annotation).differences("tone", [(darkest, lightest)])


compared = {
    (model, run): table
    for (model, run), table in tables.items()
    if model in (base, "caen", "kernel")
}
tone_gaps = Estimates.concat(
    tone_gap(compared, CANCER, annotation).assign(view=view) for view, annotation in views.items()
)

# %% [markdown]
# The figure's intervals are corrected, so that all of them hold at once. The first row's
# sensitivity under `kernel` is the primary comparison, which was named in advance and needs no
# correction. Its plain interval is narrower than the figure's, and the saved table has both.

# %%
family = tone_gaps.verdicts()
page.save(recap.with_plain_limits(family), "tone_gap")
title = f"Tone {darkest} minus tone {lightest}, with corrected intervals"
alt = "Forest plots of the gap in cancer sensitivity, specificity and AUROC under each check."
page.figure(family.plot("view", hue="model", reference=0), "tone_gap", title, alt)
clear = family.without(verdict="inconclusive")
said = clear.listed("{model}'s {metric} is {verdict} ({view})", "every gap is inconclusive")
page.say(f"After correction, for tone {darkest}: {said}.")

# %% [markdown]
# Each draw of the folds is shown on its own too. They test the same patients, so their agreement
# is no replication: it only shows how much the folds matter.

# %%
by_draw = Estimates.concat(
    tone_gap({("kernel", 0): each["kernel"]}, ["cancer_sensitivity"]).assign(draw=draw)
    for draw, each in enumerate(kernels)
)
page.save(by_draw, "tone_gap_other_folds")
page.table(
    by_draw.wide("draw", style="+.3f"), "The primary comparison on each draw, with plain intervals."
)

# %% [markdown]
# A gap in sensitivity may mean that the model ranks one tone's lesions worse, or only that its
# threshold sits elsewhere among their scores. So the gap is taken again with each tone at the same
# specificity and, where the study names a finer diagnosis, among cancers of the same one.

# %%
primary, false_alarms = (
    tone_gaps.one(view="all photos", model="kernel", metric=metric) for metric in CANCER[:2]
)
every_draw = stacked(kernels)["kernel"]
at_matched = gaps.at_matched_specificity(cohort, every_draw, by=tone)
readings = [
    tone_gaps.where(view="all photos", model="kernel"),
    at_matched.differences("tone", [(darkest, lightest)]),
]
if page.spec.cohort.finer_diagnosis:
    within_diagnosis = gaps.adjusted_for_diagnosis(
        cohort, every_draw, tone == darkest, tone == lightest
    )
    adjusted = readings[1].map(lambda _: within_diagnosis).assign(metric="adjusted_sensitivity")
    readings.append(adjusted)
explained = Estimates.concat(readings)
page.save(explained, "tone_gap_explained")
page.table(
    explained.wide("metric", "tone", "+.3f"),
    f"kernel, minus tone {lightest}, with plain intervals.",
)

# %%
READINGS = {
    "higher": "finds more cancers on tone {} than on tone {}",
    "lower": "finds fewer cancers on tone {} than on tone {}",
    "inconclusive": "is not shown to find fewer cancers on tone {} than on tone {}, nor as many",
}
matched = explained.one(metric="matched_sensitivity")
text = (
    f"In the primary comparison, kernel {READINGS[primary.against(0)].format(darkest, lightest)}: "
    f"the gap is {primary:+.3f}, a plain interval over {words.count(len(kernels), 'draws')} of the "
    f"folds. At matched specificity it is {matched:+.3f}: "
    f"{gaps.cause(primary, false_alarms, matched)}."
)
if page.spec.cohort.finer_diagnosis and within_diagnosis.defined:
    text += f" Among cancers of the same diagnosis it is {within_diagnosis:+.3f}."
page.finding(text, "tone_gap", lead=True)

# %% [markdown]
# A gap can close in two ways: the worse group rises, or the better one falls. So CAEN is set
# against the plain network in each outer tone, and in the gap between them, corrected as one
# family.

# %%
if ablation:
    outer = scores.where(tone=[lightest, darkest], metric="cancer_sensitivity")
    in_each = outer.differences("model", [("caen", plain)])
    in_gap = in_each.differences("tone", [(darkest, lightest)]).assign(tone="gap")
    moves = Estimates.concat([in_each, in_gap]).drop("versus").verdicts()
    page.save(moves, "tone_gap_change")
    before, after = (
        outer.where(model=m).listed("{estimate:.0%} on {tone}") for m in (plain, "caen")
    )
    page.finding(
        f"Of the cancers, the plain network finds {before}; CAEN finds {after}. That is "
        f"{moves.without(tone='gap').listed('{estimate:+.3f} on {tone}')}, and moves {darkest} "
        "minus "
        f"{lightest} by {moves.one(tone='gap'):+.3f}.",
        figure="tone_gap",
        lead=True,
    )

# %% [markdown]
# ## Train on one tone, test on another
#
# A tone with fewer photos gives a worse model for that reason alone. The size-matched control
# trains on the same number of photos of each class from every tone, though sources and diseases
# may still differ between tones.

# %%
fewest = pd.crosstab(label, tone)[tones].min(axis=1)
turn = label.sample(frac=1, random_state=seed).groupby([label, tone], observed=True).cumcount()
sizes = {"all photos": True, "size-matched": turn.sort_index() < label.astype(object).map(fewest)}
trainings = {
    (size, source): (tone == source) & sizes[size] for size, source in product(sizes, tones)
}
transfer = Estimates.concat(
    by_tone(networks({source: CAEN["caen"]}, True, trainable=rows), ["balanced_accuracy", "recall"])
    .rename(model="trained_on")
    .assign(size=size)
    for (size, source), rows in trainings.items()
    if train_by_tone and cohort.folds[rows].nunique() > 1
)

# %%
if transfer:
    page.save(transfer, "tone_transfer")
    figure, axes = plots.panels(transfer["size"], height=2.6)
    for size, ax in axes:
        across = transfer.where(size=size, tone=tones, metric="balanced_accuracy")
        plots.estimate_map(
            across,
            "trained_on",
            "tone",
            "{estimate:.2f}",
            ax,
            vmin=1 / len(cohort.classes),
            vmax=1.3,
        )
        ax.set(xlabel="tested on", ylabel="trained on")
    alt = "Heat maps with a row for the tone trained on and a column for the tone tested on."
    page.figure(figure, "tone_transfer", "CAEN's balanced accuracy across tones", alt)

# %%
if transfer and {lightest, darkest} <= set(transfer["trained_on"]):
    on_darkest = transfer.where(tone=darkest, metric="balanced_accuracy")
    borrowed = on_darkest.differences("trained_on", [(lightest, darkest)]).verdicts()
    page.finding(
        f"Tested on {darkest}, training on {lightest} instead of {darkest} changes balanced "
        f"accuracy by {borrowed.listed('{estimate:+.3f} ({size})', 'an unknown amount')}."
    )

# %% [markdown]
# ## Beside the paper
#
# The paper's split by image lets a photo's near-twin sit in the training set. Both models are
# refitted that way, to see what it adds.

# %%
by_protocol = {main: scores.where(model=["caen", "kernel"], metric=["balanced_accuracy", "recall"])}
for other in protocols[1:]:
    refitted = networks(CAEN, True, other) | {
        ("kernel", 0): kernel(splits[other], other == "grouped")
    }
    by_protocol[other] = by_tone(refitted, ["balanced_accuracy", "recall"])

# %%
if len(by_protocol) == 2:
    both = Estimates.concat(found.assign(split=name) for name, found in by_protocol.items())
    both = both.where(tone="all", metric="balanced_accuracy")
    flattery = both.differences("split", [("paper", "grouped")]).verdicts()
    page.save(flattery, "cost_aware_split")
    page.finding(
        "Splitting by image changes balanced accuracy by "
        f"{flattery.listed('{estimate:+.3f} for {model}')}."
    )

# %%
theirs = page.published("cost_aware", "tone", "class")
beside = {
    protocol: found.where(model="caen", metric="recall").filter(theirs).annotate(published=theirs)
    for protocol, found in by_protocol.items()
}
if beside[main]:
    paper = "Hasan et al." if tuned_blocks else "Hasan et al. (fine-tuned; ours is frozen)"
    line, caption = "CAEN recall, {class}, tone {tone}", f"Ours is under the protocol “{main}”."
    page.beside_published(paper, beside, line, caption, ".2f")
    if len(cohort.without_photo):
        page.finding(
            "Only a part of the paper's photos is here, and need not be like the rest, so its "
            "figures and ours do not compare directly."
        )
