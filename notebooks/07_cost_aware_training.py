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
other_splits = 2  # further draws of the folds, on which the primary comparison is repeated
second_tone = ""  # a subgroup with another annotation of tone
within = []  # subgroups, such as the source, inside which to repeat the tone comparison

# %%
from itertools import compress, product

import numpy as np
import pandas as pd

from lesion_audit.base.errors import require
from lesion_audit.data.cohort import NOT_RECORDED
from lesion_audit.data.splits import first_only
from lesion_audit.models import reference as models
from lesion_audit.models.cross_fitting import cross_fit, image_scores, one_hot, predictions_table
from lesion_audit.report import plots, words
from lesion_audit.report.page import Page
from lesion_audit.stats.estimates import Estimates, pick, select
from lesion_audit.stats.metrics import ALL, point_scores
from lesion_audit.vision.caen import MOST_COPIES, RANGES, balanced_rows, fit_caen, out_of_fold
from lesion_audit.vision.features import image_features
from lesion_audit.vision.networks import Caen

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
ranges = words.series(f"{name} {low:g} to {high:g}" for name, (low, high) in RANGES.items())
page.say(f"No photo is used more than {MOST_COPIES} times. The ranges are {ranges}.")

# %% [markdown] tags=["needs-photos", "needs-tone"]
# ## Against the baselines
#
# Under the **grouped** protocol a patient, or a cluster of near-duplicates, stays on one side.
# Under the **paper** protocol images are split 80:20 at random. The networks call their likeliest
# class, as in the paper, with one threshold for every tone. `kernel` is this project's own image
# model. It has other backbones, another head and another decision rule, so it shows what can be
# reached, and not what any one of those is worth.

# %% tags=["needs-photos", "needs-tone"]
features = image_features(cohort)
splits = {"grouped": cohort.folds, "paper": cohort.split(seed, by_image=True)}
splits = {name: first_only(splits[name]) if first_fold_only else splits[name] for name in protocols}
main, plain = protocols[0], backbone.partition(".")[0]
PARTS = ["attention", "costs", "augmentation"]


def networks(arms, augment, protocol=main, on=backbone, **options):
    options |= {"seeds": seeds, "epochs": epochs, "blocks": tuned_blocks}
    return out_of_fold(cohort, fit_caen(cohort, on, splits[protocol], arms, augment, **options))


def kernel(protocol, folds=None):
    folds = splits[protocol] if folds is None else folds
    scores = image_scores(cohort, features, folds, grouped=protocol == "grouped")
    return cross_fit(cohort, models.logistic(), scores, folds=folds).predict()


def arm_name(*switches):
    parts = list(compress(PARTS, switches))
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

# %% tags=["needs-photos", "needs-tone"]
tested = runs["caen", 0].index
prior = one_hot(cohort).mean(axis=0)
always = np.tile(prior, (len(tested), 1))
commonest = predictions_table(cohort, tested, 0, always, np.ones_like(prior))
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
leading = ["commonest class", plain, *(b.partition(".")[0] for b in baselines), "caen", "kernel"]
leading = [name for name in dict.fromkeys(leading) if name in set(results["model"])]
overall = pd.concat(select(results, model=name, tone=ALL, metric=metrics[:3]) for name in leading)
named = overall["metric"].mask(overall["metric"] == "recall", "recall, " + overall["class"])
caption = "Accuracy beside recall. Balanced accuracy is the mean recall of the classes."
page.table(words.wide(overall.assign(metric=named), "model", "metric"), caption)

# %% tags=["needs-photos", "needs-tone"]
means = select(overall, model=leading[1:], metric="balanced_accuracy")
floor = pick(overall, model=leading[0], metric="accuracy")["estimate"]
page.finding(
    f"Balanced accuracy: {words.each(means, '{model} {interval}')}, which has its own backbones. "
    f"Always answering the commonest class has a plain accuracy of {floor:.2f}."
    + " This is the paper's protocol, which splits by image." * (main == "paper")
    + " The paper fine-tuned its networks and ours are frozen, which may understate CAEN."
    * (not tuned_blocks),
    figure="cost_aware",
    lead=True,
)

# %% tags=["needs-photos", "needs-tone"]
commonest_classes = cohort.classes_to_plot()
recalls = select(results, model=leading[1:], tone=tones, metric="recall", class_=commonest_classes)
figure = plots.forests(recalls, "tone", by="class", hue="model", sharex=True)
title = "Recall by class and skin tone, with 95% intervals"
page.figure(figure, "cost_aware", title, "Forest plots by tone: a panel a class, a colour a model.")

# %% [markdown] tags=["needs-photos", "needs-tone"]
# ## Which of the three parts matters?
#
# Every combination is trained with every seed. Differences from the plain network, or from CAEN if
# that was not trained, are paired, and corrected as one family.

# %% tags=["needs-photos", "needs-tone"]
repeats = pd.DataFrame(
    {"model": m, "seed": s} | point_scores(t, metrics[:2]) for (m, s), t in runs.items()
)
page.save(repeats, "cost_aware_repeats")
spread = repeats.groupby("model", sort=False)["balanced_accuracy"].agg(["mean", "min", "max"])
page.table(spread, f"Balanced accuracy over {words.count(seeds, 'seeds')}.")

# %% tags=["needs-photos", "needs-tone"]
base = plain if ablation else "caen"
pairs = [(name, base) for name in [*spread.index, "kernel"] if name != base]
against = scores.where(tone=ALL, metric=metrics[:2]).differences("model", pairs).verdicts()
page.save(against, "cost_aware_ablation")
alt = "Forest plots of each model's paired difference in accuracy and in balanced accuracy."
page.figure(
    plots.forests(against, "model", reference=0), "ablation", f"Each model minus {base}", alt
)
if ablation:
    parts = {
        arm_name(*alone): name for name, alone in zip(PARTS, np.eye(3, dtype=int), strict=True)
    }
    parts["caen"] = "all three"
    added = select(against, model=list(parts), metric="balanced_accuracy").replace({"model": parts})
    page.finding(
        "Added to the plain network, the parts change balanced accuracy by "
        f"{words.each(added, '{change} for {model}')}."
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
for name, groups in cohort.subgroups[within].items():
    views |= {f"{name}: {group}": (tone, groups == group) for group in groups.cat.categories}
outer, gaps = [(tones[-1], tones[0])], Estimates.of([])
for (view, (annotation, keep)), source in product(views.items(), [runs, fixed]):
    tables = {key: table for key, table in source.items() if key[0] in (base, "caen", "kernel")}
    found = by_tone(tables, cancer, annotation, keep)
    gaps += found.differences("tone", outer, paired=False).assign(view=view)
family = gaps.verdicts()
page.save(family, "tone_gap")
figure = plots.forests(family, "view", hue="model", reference=0)
alt = "Forest plots of the gap in cancer sensitivity, specificity and AUROC under each check."
page.figure(figure, "tone_gap", f"Tone {tones[-1]} minus tone {tones[0]}", alt)

# %% [markdown] tags=["needs-photos", "needs-tone"]
# An interval takes the fitted models as given, but other folds give other models. So the primary
# comparison is repeated on further draws of the folds.

# %% tags=["needs-photos", "needs-tone"]
redrawn = Estimates.of([])
for draw in range(1, other_splits + 1) if main == "grouped" and not first_fold_only else ():
    found = by_tone({("kernel", 0): kernel(main, cohort.split(seed + draw))}, cancer[:1])
    redrawn += found.differences("tone", outer, paired=False).assign(draw=draw)
if redrawn.items:
    page.save(redrawn.table, "tone_gap_other_folds")

# %% tags=["needs-photos", "needs-tone"]
primary = gaps.where(view="all photos", model="kernel", metric=cancer[0]).verdicts().iloc[0]
reading = {"higher": "more", "lower": "fewer"}.get(primary["verdict"])
text = (
    f"In the primary comparison, kernel's cancer sensitivity on tone {tones[-1]} minus tone "
    f"{tones[0]} is {words.change(primary)}"
    + (
        f": it finds {reading} cancers."
        if reading
        else ", which neither shows a gap nor rules one out."
    )
    + f" With other folds it is {words.each(redrawn.table, '{change}')}." * bool(redrawn.items)
    + " No threshold was set by tone."
)
page.finding(text if len(tones) > 1 else "There is only one tone.", "tone_gap", lead=True)
clear = family[family["verdict"] != "inconclusive"]
said = words.each(clear, "{model}'s {metric} is {verdict} ({view})", "every gap is inconclusive")
page.say(f"After correction, for tone {tones[-1]}: {said}.")

# %% [markdown] tags=["needs-photos", "needs-tone"]
# A gap can close in two ways: the worse group rises, or the better one falls. So CAEN is set
# against the plain network in each outer tone, and in the gap between them, corrected as one
# family.

# %% tags=["needs-photos", "needs-tone"]
if ablation and len(tones) > 1:
    found = scores.where(tone=list(outer[0]), metric=cancer[0])
    moves = found.differences("model", [("caen", plain)])
    moves += moves.differences("tone", outer, paired=False).assign(tone="gap")
    moves = moves.verdicts().drop(columns="versus")
    page.save(moves, "tone_gap_change")
    rates = {
        m: words.each(select(found.table, model=m), "{percent} on {tone}") for m in (plain, "caen")
    }
    page.finding(
        f"Of the cancers, the plain network finds {rates[plain]}; CAEN finds {rates['caen']}. That "
        f"is {words.each(moves[:2], '{change} on {tone}')}, and moves {tones[-1]} minus "
        f"{tones[0]} by {words.change(moves.iloc[2])}.",
        figure="tone_gap",
        lead=True,
    )

# %% [markdown] tags=["needs-photos", "needs-tone"]
# ## Train on one tone, test on another
#
# A tone with fewer photos gives a worse model for that reason alone. The size-matched control
# trains on the same number of photos of each class from every tone, though sources and diseases
# may still differ between tones.

# %% tags=["needs-photos", "needs-tone"]
fewest = pd.crosstab(label, tone)[tones].min(axis=1)
turn = label.sample(frac=1, random_state=seed).groupby([label, tone], observed=True).cumcount()
sizes = {"all photos": True, "size-matched": turn.sort_index() < label.astype(object).map(fewest)}
transfer = Estimates.of([])
for (size, keep), source in product(sizes.items(), tones) if train_by_tone else ():
    if cohort.folds[trainable := (tone == source) & keep].nunique() > 1:
        tables = networks({source: (True, True)}, True, trainable=trainable)
        transfer += by_tone(tables, metrics[1:3]).assign(size=size)

# %% tags=["needs-photos", "needs-tone"]
if transfer.items:
    page.save(transfer.table.rename(columns={"model": "trained_on"}), "tone_transfer")
    figure, axes = plots.panels(list(transfer.keys["size"].unique()), height=2.6)
    for size, ax in axes:
        rows = select(transfer.table, size=size, tone=tones, metric="balanced_accuracy")
        text = words.wide(rows, "model", "tone", ".2f").replace(r" \(", r"\n(", regex=True)
        shade = rows.pivot(index="model", columns="tone", values="estimate").reindex_like(text)
        plots.heatmap(shade, ax, text, vmin=1 / len(cohort.classes), vmax=1.3)
        ax.set(xlabel="tested on", ylabel="trained on")
    alt = "Heat maps with a row for the tone trained on and a column for the tone tested on."
    page.figure(figure, "tone_transfer", "CAEN's balanced accuracy across tones", alt)

# %% tags=["needs-photos", "needs-tone"]
if transfer.items and len(tones) > 1:
    on_darkest = transfer.where(tone=tones[-1], metric="balanced_accuracy")
    moves = on_darkest.differences("model", [(tones[0], tones[-1])]).verdicts()
    page.finding(
        f"Tested on {tones[-1]}, training on {tones[0]} instead of {tones[-1]} changes balanced "
        f"accuracy by {words.each(moves, '{change} ({size})', 'an unknown amount')}."
    )

# %% [markdown] tags=["needs-photos", "needs-tone"]
# ## Beside the paper
#
# The paper's split by image lets a photo's near-twin sit in the training set. Both models are
# refitted that way, to see what it adds.

# %% tags=["needs-photos", "needs-tone"]
by_protocol = {main: scores.where(model=["caen", "kernel"], metric=metrics[1:3])}
for other in protocols[1:]:
    refitted = [networks({"caen": (True, True)}, True, other), {("kernel", 0): kernel(other)}]
    by_protocol[other] = by_tone(refitted[0], metrics[1:3]) + by_tone(refitted[1], metrics[1:3])
if len(by_protocol) == 2:
    paper, grouped = (by_protocol[name].assign(split=name) for name in ("paper", "grouped"))
    both = (paper + grouped).where(tone=ALL, metric="balanced_accuracy")
    flattery = both.differences("split", [("paper", "grouped")]).verdicts()
    page.save(flattery, "cost_aware_split")
    moves = words.each(flattery, "{change} for {model}")
    page.finding(f"Splitting by image changes balanced accuracy by {moves}.")

# %% tags=["needs-photos", "needs-tone"]
column = {protocol: f"protocol: {protocol}" for protocol in protocols} | {main: "ours"}
beside = [
    {"figure": f"CAEN recall, {target}, tone {name}", "published": words.given(value, ".2f")}
    | {
        column[p]: words.interval(pick(found.table, model="caen", tone=name, class_=target), ".2f")
        for p, found in by_protocol.items()
    }
    for name, values in page.spec.published.figures.get("cost_aware", {}).items()
    for target, value in values.items()
    if name in [ALL, *tones] and target in cohort.classes
]
if beside:
    source = "Hasan et al." + ("" if tuned_blocks else " (fine-tuned; ours is frozen)")
    page.beside_published(pd.DataFrame(beside), source, f"Ours is under the protocol “{main}”.")
    if len(cohort.without_photo):
        page.finding(
            "Only a part of the paper's photos is here, and need not be like the rest, so its "
            "figures and ours do not compare directly."
        )
