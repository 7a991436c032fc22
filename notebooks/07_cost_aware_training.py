# ---
# jupyter:
#   kernelspec:
#     display_name: Python 3 (ipykernel)
#     language: python
#     name: python3
# ---

# %% [markdown]
# # Cost-aware training: can it even out recall across skin tones?
#
# Hasan et al. (medRxiv, doi:10.1101/2024.12.11.24318858) add three things to an EfficientNet:
# attention, class costs that adapt during training, and augmentation that balances the classes
# within each skin tone. They call it CAEN. This page rebuilds it, takes it apart, and tests it on
# photos whose near-duplicates it has not seen.

# %% tags=["parameters"]
study = "demo"
backbone = "efficientnet_b0.ra_in1k"
baselines = ["resnet50.a1_in1k"]  # the paper's third is vgg19.tv_in1k, at five times the cost
tuned_blocks = 0  # how many of the backbone's last blocks learn too; -1 for every layer
protocols = ["grouped", "paper"]  # the first is analysed in full
first_fold_only = False  # one 80:20 split instead of five
ablation = True
train_by_tone = True
seeds = 3
epochs = 8
second_tone = ""  # a subgroup with another annotation of tone
within = []  # subgroups, such as the source, inside which to repeat the tone comparison

# %%
from itertools import product

import numpy as np
import pandas as pd

from helpers import models, plots, words
from helpers.caen import balanced_rows, fit_caen, out_of_fold
from helpers.cohort import NOT_RECORDED
from helpers.errors import require
from helpers.estimates import Estimates, pick, select
from helpers.features import image_features
from helpers.metrics import ALL, point_scores
from helpers.networks import Caen
from helpers.page import Page
from helpers.predictions import cross_fit, image_scores, one_hot, predictions_table
from helpers.splits import first_only

page = Page(study, "07_cost_aware_training", globals())
cohort, bootstrap, seed = page.cohort, page.bootstrap(), page.spec.seed
require(filter(None, [*within, second_tone]), cohort.subgroups, "subgroup")
require(protocols, ["grouped", "paper"], "protocol")

# %% [markdown] tags=["needs-photos", "needs-tone"]
# ## The model
#
# The paper gives no network size and no rule for its costs, so both are ours. The backbone's last
# feature map is pooled to three by three regions, and attention weighs the regions. A class's cost
# starts at its inverse frequency and then follows its miss rate on the training rows.

# %% tags=["needs-photos", "needs-tone"]
page.source(Caen.forward, Caen.class_costs, Caen.end_epoch)

# %% [markdown] tags=["needs-photos", "needs-tone"]
# Within each tone, training photos of the rarer classes are copied with random rotation, zoom,
# brightness, contrast and blur until the classes are level. The paper alters only those copies; we
# alter the same share of every class, or being altered would itself give the class away. Test
# photos are never altered.

# %% tags=["needs-photos", "needs-tone"]
tone = cohort.subgroups["tone"]
tones = [name for name in tone.cat.categories if name != NOT_RECORDED and (tone == name).any()]
label = cohort.rows["label"]
train = np.flatnonzero(cohort.folds != 0)
real = label.iloc[train].value_counts(sort=False)
copied = label.iloc[balanced_rows(cohort, train).index].value_counts(sort=False)
growth = pd.DataFrame(
    {"training photos": real, "after augmentation": copied, "factor": copied / real}
)
if theirs := page.spec.published.figures.get("augmentation", {}).get("factor"):
    growth["the paper's factor"] = [words.given(theirs.get(name), ".2f") for name in growth.index]
page.table(growth.rename_axis("class"), "Augmentation in the first fold.", "augmentation")

# %% [markdown] tags=["needs-photos", "needs-tone"]
# ## Against the baselines
#
# Under the **grouped** protocol a patient, or a cluster of near-duplicates, stays on one side.
# Under the **paper** protocol images are split 80:20 at random. The networks call their likeliest
# class, as in the paper, with one threshold for every tone. `kernel` is this project's own image
# model, which changes no training data and divides its probabilities by the prior instead.

# %% tags=["needs-photos", "needs-tone"]
features = image_features(cohort)
splits = {"grouped": cohort.folds, "paper": cohort.split(seed, by_image=True)}
splits = {name: first_only(splits[name]) if first_fold_only else splits[name] for name in protocols}
main, plain = protocols[0], backbone.partition(".")[0]


def networks(arms, augment, protocol=main, on=backbone, **options):
    fits = fit_caen(
        cohort, on, splits[protocol], arms, augment, seeds, epochs, tuned_blocks, **options
    )
    return out_of_fold(cohort, fits)


def kernel(protocol):
    scores = image_scores(cohort, features, splits[protocol], grouped=protocol == "grouped")
    return cross_fit(models.logistic(), cohort, photo=scores, folds=splits[protocol]).predict()


def arm_name(attention, costs, augment):
    parts = ["attention"] * attention + ["costs"] * costs + ["augmentation"] * augment
    return "caen" if len(parts) == 3 else " + ".join([plain, *parts])


# %% [markdown] tags=["needs-photos", "needs-tone"]
# Every arm is trained once a seed and fold. Always answering the commonest class sets the floor.

# %% tags=["needs-photos", "needs-tone"]
runs = {}
for augment in (True, False) if ablation else (True,):
    switches = product([True, False], repeat=2) if ablation else [(True, True)]
    runs |= networks({arm_name(*pair, augment): pair for pair in switches}, augment)
for name in baselines:
    runs |= networks({name.partition(".")[0]: (False, False)}, False, on=name)
tested = runs["caen", 0].index
prior = one_hot(cohort).mean(axis=0)
commonest = predictions_table(
    cohort, tested, 0, np.tile(prior, (len(tested), 1)), np.ones_like(prior)
)
fixed = {("kernel", 0): kernel(main), ("commonest class", 0): commonest}
if main == "grouped" and not first_fold_only:  # later pages take them as out-of-fold and leak-free
    page.save_predictions({"caen": runs["caen", 0], "kernel": fixed["kernel", 0]})

# %% tags=["needs-photos", "needs-tone"]
cancer = ["cancer_sensitivity", "cancer_specificity", "cancer_auroc"]
metrics = ["accuracy", "balanced_accuracy", "recall", *cancer]


def by_tone(tables, metrics, tone=tone, keep=True):
    """Seeds are averaged, and their spread widens the intervals."""
    masks = {name: ((tone == name) | (name == ALL)) & keep for name in [ALL, *tones]}
    cells = {
        (model, name, s): t[mask[t.index]]
        for (model, s), t in tables.items()
        for name, mask in masks.items()
    }
    return bootstrap.evaluate(cells, metrics, ["model", "tone", "seed"]).mean_over("seed")


scores = by_tone(runs, metrics) + by_tone(fixed, metrics)
results = scores.table
page.save(results, "cost_aware")

# %% tags=["needs-photos", "needs-tone"]
leading = [
    "commonest class",
    plain,
    *(name.partition(".")[0] for name in baselines),
    "caen",
    "kernel",
]
leading = [name for name in leading if name in set(results["model"])]


def laid_out(rows):
    """Recall takes its class's name, so that it can stand beside the other measures."""
    rows = rows.sort_values(
        "model", key=lambda m: m.map({n: i for i, n in enumerate(leading)}), kind="stable"
    )
    return rows.assign(
        metric=rows["metric"].mask(rows["metric"] == "recall", "recall, " + rows["class"])
    )


overall = select(results, model=leading, tone=ALL, metric=metrics[:3])
page.table(
    words.wide(laid_out(overall), "model", "metric"),
    "Accuracy beside recall. Balanced accuracy is the mean recall.",
)
means = select(overall, metric="balanced_accuracy").set_index("model").loc[leading[1:]]
page.finding(
    "Mean recall: "
    f"{words.series(f'{name} {words.interval(row)}' for name, row in means.iterrows())}. Always "
    "answering the commonest class has an accuracy of "
    f"{pick(overall, model=leading[0], metric='accuracy')['estimate']:.2f}."
    + (" This is the paper's protocol, which splits by image." if main == "paper" else ""),
    figure="cost_aware",
)

# %% tags=["needs-photos", "needs-tone"]
recalls = select(results, model=leading[1:], tone=tones, metric="recall", class_=cohort.classes[:8])
figure = plots.forests(recalls, "tone", by="class", hue="model", sharex=True)
page.figure(
    figure,
    "cost_aware",
    "Recall by class and skin tone, with 95% intervals",
    "A panel a class, a colour a model.",
)

# %% [markdown] tags=["needs-photos", "needs-tone"]
# ## Which of the three parts matters?
#
# Every combination is trained with every seed. Differences from the full model are paired, and
# corrected as one family.

# %% tags=["needs-photos", "needs-tone"]
repeats = pd.DataFrame(
    {"model": m, "seed": s} | point_scores(t, metrics[:2]) for (m, s), t in runs.items()
)
page.save(repeats, "cost_aware_repeats")
spread = repeats.groupby("model", sort=False)["balanced_accuracy"].agg(["mean", "min", "max"])
others = [name for name in [*spread.index, "kernel"] if name != "caen"]
against = (
    scores.where(tone=ALL, metric=metrics[:2])
    .differences("model", [(m, "caen") for m in others])
    .verdicts()
)
page.save(against, "cost_aware_ablation")
page.table(spread, f"Mean recall over {words.count(seeds, 'seeds')}.")
page.figure(
    plots.forests(against, "model", reference=0),
    "ablation",
    "Each model minus CAEN",
    "Paired differences.",
)
called = {
    v: words.series(select(against, metric="balanced_accuracy", verdict=v)["model"])
    for v in ("higher", "lower")
}
page.finding(
    f"In mean recall, shown to be above caen: {called['higher']}. Below it: {called['lower']}."
)

# %% [markdown] tags=["needs-photos", "needs-tone"]
# ## The gap between the darkest and the lightest skin
#
# The gap is the study file's last tone group minus its first. A tone label is a judgement, and
# sources differ in both their patients and their cameras. So the gap is measured again under any
# second annotation, and inside each source. The first row's sensitivity under `kernel` is the
# primary comparison, with a plain interval; the figure's intervals are corrected.

# %% tags=["needs-photos", "needs-tone"]
views = {"all photos": (tone, True)}
if second_tone:
    views[f"by {second_tone}"] = cohort.subgroups[second_tone], True
for name in within:
    views |= {
        f"{name}: {g}": (tone, cohort.subgroups[name] == g)
        for g in cohort.subgroups[name].cat.categories
    }
pair = [(tones[-1], tones[0])]
both = [
    {key: t for key, t in source.items() if key[0] in ("caen", "kernel")}
    for source in (runs, fixed)
]
gaps = Estimates.of([])
for view, (annotation, keep) in views.items():
    for tables in both:
        gaps += (
            by_tone(tables, cancer, annotation, keep)
            .differences("tone", pair, paired=False)
            .assign(view=view)
        )
family = gaps.verdicts()
page.save(family, "tone_gap")
title = f"Tone {tones[-1]} minus tone {tones[0]}"
page.figure(
    plots.forests(family, "view", hue="model", reference=0),
    "tone_gap",
    title,
    "Gaps under each check.",
)

# %% tags=["needs-photos", "needs-tone"]
first = gaps.where(view="all photos", model="kernel").table
page.finding(
    f"For kernel, {tones[-1]} minus {tones[0]} is "
    + words.series(
        f"{words.change(row)} in {words.metric_name(row['metric'])}" for _, row in first.iterrows()
    )
    + ". No threshold was set by tone.",
    figure="tone_gap",
)
clear = [
    f"{r.model}'s {words.metric_name(r.metric)} is {r.verdict} ({r.view})"
    for r in family.itertuples()
    if r.verdict != "inconclusive"
]
page.say(
    f"After correction, for tone {tones[-1]}: {words.series(clear, 'every gap is inconclusive')}."
)

# %% [markdown] tags=["needs-photos", "needs-tone"]
# ## Train on one tone, test on another
#
# A tone with fewer photos gives a worse model for that reason alone. The size-matched control
# trains on the same number of photos of each class from every tone, so that only the tone differs.

# %% tags=["needs-photos", "needs-tone"]
if train_by_tone:
    fewest = pd.crosstab(label, tone)[tones].min(axis=1)
    turn = label.sample(frac=1, random_state=seed).groupby([label, tone], observed=True).cumcount()
    sizes = {
        "all photos": True,
        "size-matched": turn.sort_index() < label.astype(object).map(fewest),
    }
    transfer = Estimates.of([])
    for (size, keep), source in product(sizes.items(), tones):
        if cohort.folds[(tone == source) & keep].nunique() > 1:
            tables = networks({source: (True, True)}, True, trainable=(tone == source) & keep)
            transfer += by_tone(tables, metrics[1:3]).assign(size=size)
    page.save(transfer.table.rename(columns={"model": "trained_on"}), "tone_transfer")
    figure, axes = plots.panels(list(transfer.keys["size"].unique()), height=2.6)
    for size, ax in axes:
        rows = select(transfer.table, size=size, tone=tones, metric="balanced_accuracy")
        text = words.wide(rows, "model", "tone", ".2f").replace(r" \(", r"\n(", regex=True)
        shade = rows.pivot(index="model", columns="tone", values="estimate").reindex_like(text)
        plots.heatmap(shade, ax, text, vmin=1 / len(cohort.classes), vmax=1).set(
            xlabel="tested on", ylabel="trained on"
        )
    page.figure(
        figure, "tone_transfer", "CAEN's mean recall across tones", "Training tone by test tone."
    )
    moves = (
        transfer.where(tone=tones[-1], metric="balanced_accuracy")
        .differences("model", [pair[0][::-1]])
        .verdicts()
    )
    page.finding(
        f"Tested on {tones[-1]}, training on {tones[0]} instead of {tones[-1]} changes mean "
        "recall by "
        + words.series(f"{words.change(row)} ({row['size']})" for _, row in moves.iterrows())
        + "."
    )

# %% [markdown] tags=["needs-photos", "needs-tone"]
# ## Beside the paper
#
# The paper's split by image lets a photo's near-twin sit in the training set. Both models are
# refitted that way, to see what it adds.

# %% tags=["needs-photos", "needs-tone"]
by_protocol = {main: scores.where(model=["caen", "kernel"], metric=metrics[1:3])}
for other in protocols[1:]:
    refitted = networks({"caen": (True, True)}, True, other)
    by_protocol[other] = by_tone(refitted, metrics[1:3]) + by_tone(
        {("kernel", 0): kernel(other)}, metrics[1:3]
    )
if len(by_protocol) == 2:
    together = by_protocol["paper"].assign(split="paper") + by_protocol["grouped"].assign(
        split="grouped"
    )
    flattery = (
        together.where(tone=ALL, metric="balanced_accuracy")
        .differences("split", [("paper", "grouped")])
        .verdicts()
    )
    page.save(flattery, "cost_aware_split")
    moves = (f"{words.change(row)} for {row['model']}" for _, row in flattery.iterrows())
    page.finding(f"Splitting by image changes mean recall by {words.series(moves)}.")

# %% tags=["needs-photos", "needs-tone"]
beside = [
    {"figure": f"CAEN recall, {target}, tone {name}", "published": words.given(value, ".2f")}
    | {
        "ours" if protocol == main else f"protocol: {protocol}": words.interval(
            pick(found.table, model="caen", tone=name, class_=target), ".2f"
        )
        for protocol, found in by_protocol.items()
    }
    for name, values in page.spec.published.figures.get("cost_aware", {}).items()
    for target, value in values.items()
    if name in [ALL, *tones] and target in cohort.classes
]
if beside:
    page.beside_published(
        pd.DataFrame(beside), "Hasan et al.", f"Ours is under the protocol “{main}”."
    )
    if len(cohort.without_photo):
        page.finding(
            "Only a part of the paper's photos is here, and need not be like the rest, so its "
            "figures and ours do not compare directly."
        )
