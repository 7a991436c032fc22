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
# Hasan et al. (medRxiv, doi:10.1101/2024.12.11.24318858) add three things to an image network:
# attention, class costs that adapt during training, and augmentation that balances the classes
# within each skin tone. They call it the Cost-Aware EfficientNet (CAEN). This page rebuilds it,
# takes it apart, and tests it on photos whose near-duplicates it has not seen.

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
    Tuning,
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
baselines: list[kinds.Backbone] = ["resnet50.a1_in1k"]  # Hasan et al. add vgg19.tv_in1k
tuned_blocks: kinds.Blocks = 0  # how many of the backbone's last blocks learn too; -1 for all
tuned_epochs: kinds.Count = 4  # with those blocks, after the head's own
tuned_rate: kinds.Fraction = 0  # of those blocks; 0 for the usual one of the backbone's kind
tuned_study = ""  # a study that trains the backbone, for a frozen page to point to
protocols: kinds.Some[Literal["grouped", "paper"]] = ["grouped", "paper"]  # the first, in full
first_fold_only = False  # one 80:20 split instead of five
rest_on_first_fold = False  # one split for all but the cost-aware and the plain network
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
light, dark = words.who("tone", lightest), words.who("tone", darkest)
main, plain = protocols[0], short_name(backbone)

# %%
tuning = Tuning(tuned_blocks, tuned_epochs, tuned_rate) if tuned_blocks else None
if tuning:
    about = f"The networks here are fine-tuned: {plain} is {tuning}."
else:
    about = (
        f"The networks here are frozen stand-ins: only a small head on top of {plain} learns, so "
        "they may understate what cost-aware training can do."
    )
    if tuned_study:
        about += f" The study “{tuned_study}” trains them properly, and has a report of its own."
if main == "paper":
    about += " Photos are split at random, as by Hasan et al., so near-duplicates can flatter them."
page.introduce(about)
method = f"The cost-aware network's backbone was {plain}, {tuning or 'frozen'}."
page.step.note("methods", {"text": method})

# %% [markdown]
# ## The model
#
# Hasan et al. give no network size and no rule for the costs, so both are ours. The backbone's last
# feature map is pooled to three by three regions, and attention weighs the regions. A class's cost
# starts at its inverse frequency and then follows its miss rate on the training rows.

# %%
page.source(caen.Caen.forward, caen.Caen.class_costs, caen.Caen.end_epoch)

# %% [markdown]
# Within each tone, training photos of the rarer classes are copied with random rotation, zoom,
# brightness, contrast and blur until the classes are level, or a limit on copies is reached. Hasan
# et al. alter only those copies, and so do we when fine-tuning. For a frozen backbone we alter the
# same share of every class, or being altered would itself give the class away. Test photos are
# never altered.

# %%
train = np.flatnonzero(cohort.folds != 0)
real = label.iloc[train].value_counts(sort=False)
copied = label.iloc[caen.balanced_rows(cohort, train, bool(tuned_blocks)).index].value_counts(
    sort=False
)
growth = pd.DataFrame(
    {"training photos": real, "after augmentation": copied, "factor": copied / real}
)
factors = page.spec.published.figures.get("augmentation", {}).get("factor")
if factors and page.spec.reproduces_papers:
    growth["the paper's factor"] = [
        f"{factors[c]:.2f}" if c in factors else "–" for c in growth.index
    ]
if cohort.may_show(label, tone):
    page.table(
        growth.rename_axis("class"),
        "Augmentation in the first fold, after Hasan et al.",
        "augmentation",
    )
ranges = words.series(f"{name} {low:g} to {high:g}" for name, (low, high) in caen.RANGES.items())
most_copies = caen.MOST_TUNED_COPIES if tuned_blocks else caen.MOST_COPIES
page.say(f"No photo is used more than {most_copies} times. The ranges are {ranges}.")

# %% [markdown]
# ## Against the baselines
#
# A patient, or a cluster of near-duplicates, stays on one side of each split. The networks call
# their likeliest class, with one threshold for every tone. A fine-tuned network starts from its
# trained head, sees mirrored photos, and takes as many steps with augmentation as without.

# %%
splits = {name: cohort.split(seed, name == "paper", first_fold_only) for name in protocols}
one_fold = first_fold_only or rest_on_first_fold
other_splits = {name: cohort.split(seed, name == "paper", one_fold) for name in protocols}
CAEN, NEITHER = {"caen": (True, True)}, (False, False)  # attention, costs


def networks(arms, augment, folds=other_splits[main], on=backbone, trainable=None):
    fits = caen.fit_caen(cohort, on, folds, arms, augment, seeds, epochs, tuning, trainable)
    return fits.predict()


# %% [markdown]
# An arm switches each of the three parts on or off; with all off it is the plain network, which
# goes by its backbone's name. Every arm is trained once a seed and fold, and so is each baseline.
# Fine-tuning leaves out the arms with two parts, for their cost.

# %%
PARTS = ["attention", "costs", "augmentation"]
switches = [s for s in product([True, False], repeat=3) if not (tuning and sum(s) == 2)]
arms = {" + ".join([plain, *compress(PARTS, s)]): s for s in switches[1:] if ablation}
arms = {"caen": switches[0]} | arms
tried = {}
for augment in dict.fromkeys(s[2] for s in arms.values()):
    tried |= networks({arm: s[:2] for arm, s in arms.items() if s[2] == augment}, augment)
for name in baselines:
    tried |= networks({short_name(name): NEITHER}, False, on=name)

# %%
runs = tried
if rest_on_first_fold:
    runs = networks(CAEN, True, splits[main])
    runs |= networks({plain: NEITHER}, False, splits[main]) if ablation else {}

# %% [markdown]
# Two more models frame them. Always answering the commonest class sets the floor. This project's
# own photo model, with a kernel head, has other backbones and another decision rule. So it shows
# what can be reached, and not what any one of those is worth.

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
# Other folds give other models, so our photo model is fitted on each of the study's draws of the
# folds. The networks, which cost far more, are fitted on the first.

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
mean_recall = {m: scores.one(model=m, tone="all", metric="balanced_accuracy") for m in leading}
if mean_recall["caen"].defined:
    state = "Fine-tuned" if tuning else "As a frozen stand-in"
    text = (
        f"{state}, the cost-aware network recognises {words.share(mean_recall['caen'].value)} of "
        f"lesions, counting each class equally. That is a mean recall of {mean_recall['caen']:.2f}"
    )
    if ablation:
        text += f", against {mean_recall[plain]:.2f} for the plain network, trained alike"
    page.finding(f"{text}.", "cost_aware", lead=bool(tuning))
floor_accuracy = headlines.one(model="commonest class", metric="accuracy").value
page.say(f"Always answering the commonest class is right for {words.share(floor_accuracy)}.")

# %%
if recalls := scores.where(
    model=leading, tone=tones, metric="recall", class_=cohort.classes_to_plot()
):
    figure = recalls.plot("tone", panel="class", hue="model", sharex=True)
    by_class = headlines.where(model="caen", metric="recall")
    alt = f"The cost-aware network recognises {by_class.listed('{estimate.value:.0%} of {class}')}."
    page.figure(figure, "cost_aware", "Recall by class and skin tone, with 95% intervals", alt)

# %% [markdown]
# ## Which of the three parts matters?

# %%
where = ", on the first fold" if one_fold else ""
once = " Each network was trained once, so another seed could change this." if seeds == 1 else ""
repeats = pd.DataFrame(
    {"model": m, "seed": s} | point_scores(t, OVERALL) for (m, s), t in tried.items()
)
if cohort.may_show(label):
    page.save(repeats, "cost_aware_repeats")
    spread = repeats.groupby("model", sort=False)["balanced_accuracy"].agg(["mean", "min", "max"])
    if seeds > 1:
        page.say("A part that moves a network less than a change of seed does not matter much.")
        page.table(spread, f"Balanced accuracy over {words.count(seeds, 'seeds')}{where}.")

# %% [markdown]
# Differences from the plain network, or from the cost-aware one if that alone was trained, are
# paired, and corrected as one family.

# %%
base, side_by_side = plain if ablation else "caen", scores
if rest_on_first_fold:
    alike = tried | {("kernel", 0): kernels[0]["kernel"].loc[tried["caen", 0].index]}
    side_by_side = by_tone(alike, [*OVERALL, "recall", *CANCER])
    page.save(side_by_side, "cost_aware_first_fold")
    overall = side_by_side.where(tone="all", metric=OVERALL)
    page.table(overall.wide("model"), "Every model on the first fold.")
pairs = [(name, base) for name in [*repeats["model"].unique(), "kernel"] if name != base]
against = side_by_side.where(tone="all", metric=OVERALL).differences("model", pairs).verdicts()
page.save(against, "cost_aware_ablation")

# %%
gains = against.where(metric="balanced_accuracy")
alt = f"Balanced accuracy changes by {gains.listed('{estimate.value:+.3f} for {model}')}."
title = f"Each model minus {words.named(base)}{where}"
page.figure(against.plot("model", reference=0), "ablation", title, alt, "cost_aware_ablation")

# %%
parts = {f"{plain} + {part}": part for part in PARTS}
if ablation and (added := gains.where(model=parts).filter(lambda gain: gain.defined)):
    added = added.assign(part=lambda gain: parts[gain["model"]])
    clauses = [
        f"{way} with {words.series(some['part'])}"
        for verdict, way in {"higher": "rises", "lower": "falls"}.items()
        if (some := added.where(verdict=verdict))
    ]
    claim = f"The plain network's mean recall {', and '.join(clauses)}."
    if not clauses:
        claim = "Neither attention, costs nor augmentation is shown to raise mean recall alone."
    best = max(added, key=float)
    page.finding(
        f"{claim} The best part alone, {best['part']}, changes mean recall by {best:+.3f}, and "
        f"all three by {gains.one(model='caen'):+.3f}{where}.{once}"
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
# sensitivity under our photo model is the primary comparison, which was named in advance and needs
# no correction. Its plain interval is narrower than the figure's, and the saved table has both.

# %%
family = tone_gaps.verdicts()
page.save(recap.with_plain_limits(family), "tone_gap")
clear = family.without(verdict="inconclusive")
fewer = clear.where(view="all photos", metric="cancer_sensitivity", verdict="lower")
said = f"After correction, {len(clear)} of these {len(family)} gaps are clear."
if fewer:
    said += f" Over all photos, fewer cancers are found on {dark} by {fewer.listed('{model}')}."
title = f"The gap: {dark} minus {light}, with corrected intervals"
page.figure(family.plot("view", hue="model", reference=0), "tone_gap", title, said)
page.say(said)

# %% [markdown]
# Each draw of the folds is shown on its own too. They test the same patients, so their agreement
# is no replication: it only shows how much the folds matter.

# %%
by_draw = Estimates.concat(
    tone_gap({("kernel", 0): each["kernel"]}, ["cancer_sensitivity"]).assign(draw=draw)
    for draw, each in enumerate(kernels)
)
page.save(by_draw, "tone_gap_other_folds")
if len(kernels) > 1:
    caption = "The primary comparison on each draw, with plain intervals."
    page.table(by_draw.wide("draw", style="+.3f"), caption)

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
    f"{words.named('kernel')}: {dark} minus {light}, with plain intervals.",
)

# %%
WAYS = {"higher": "more", "lower": "fewer"}
if way := WAYS.get(primary.against(0)):
    text = (
        f"{words.named('kernel')} finds {way} of the cancers on {dark} than on {light}. The gap is "
        f"{words.per_100(primary)} of every 100 cancers."
    )
elif primary.resamplable:
    text = (
        f"Whether {words.named('kernel')} finds as many cancers on {dark} as on {light} is open. "
        f"The difference is {words.per_100(primary)} of every 100 cancers."
    )
else:
    text = f"There are not enough cancers to compare {dark} with {light}."
harm = abs(primary.value) if way else 0
whose = "image" if page.spec.audited == "image" else "kernel"  # one model, with two names
page.finding(
    text, "tone_gap", lead=not tuning, answers="fails" if way else None, harm=harm, about=whose
)

# %%
if own := fewer.where(model="caen"):
    page.finding(
        f"{words.named('caen')} finds fewer of the cancers on {dark} than on {light}. After "
        f"correction, the gap is {words.per_100(own.one())} of every 100 cancers.",
        "tone_gap",
        answers="fails",
        harm=-own.one().value,
        about="caen",
    )

# %%
if (matched := explained.one(metric="matched_sensitivity")).resamplable:
    cause = gaps.cause(primary, false_alarms, matched)
    page.say(f"At matched specificity the gap is {matched:+.3f}: {cause}.")
if page.spec.cohort.finer_diagnosis and within_diagnosis.defined:
    page.say(f"Among cancers of the same diagnosis it is {within_diagnosis:+.3f}.")

# %% [markdown]
# A gap can close in two ways: the worse group rises, or the better one falls. So the cost-aware
# network is set against the plain one in each outer tone, and in the gap between them, corrected as
# one family. Then each part is, alone.


# %%
def moved(found, models):
    outer = found.where(tone=[lightest, darkest], metric="cancer_sensitivity")
    in_each = outer.differences("model", [(model, plain) for model in models]).drop("versus")
    in_gap = in_each.differences("tone", [(darkest, lightest)]).assign(tone="gap")
    return Estimates.concat([in_each, in_gap]).verdicts()


if ablation:
    moves, moves_by_part = moved(scores, ["caen"]), moved(side_by_side, parts)
    page.save(moves, "tone_gap_change")
    page.save(moves_by_part, "tone_gap_change_by_part")
    page.table(
        Estimates.concat([moves, moves_by_part]).wide("model", "tone", "+.3f"),
        f"Change in the share of cancers found, from the plain network. The gap is {dark} minus "
        f"{light}.{' Single parts are tested on the first fold.' if rest_on_first_fold else ''}",
    )


# %%
def in_cancers(group):
    change, who = moves.one(tone=group), words.who("tone", group)
    if way := WAYS.get(change.against(0)):
        return f"finds {words.per_100(change)} {way} of every 100 cancers on {who}"
    return f"shows no clear change on {who}"


# %%
if ablation and moves.one(tone="gap").resamplable:
    in_each = f"{in_cancers(lightest)}, and {in_cancers(darkest)}"
    if not moves.where(tone=[lightest, darkest]).without(verdict="inconclusive"):
        in_each = "shows no clear change in the cancers found on either"
    cleared = scores.where(tone=darkest, metric="cancer_specificity")
    now, was = (words.share(cleared.one(model=model).value) for model in ("caen", plain))
    gap = tone_gaps.where(view="all photos", metric="cancer_sensitivity")
    outcome = gaps.outcome(gap.one(model=plain), gap.one(model="caen"), moves, lightest, darkest)
    page.finding(
        f"Cost-aware training {outcome}. Against the plain network, it {in_each}. "
        f"On {dark} it clears {now} of other lesions, and the plain network {was}. "
        f"Both networks are {'fine-tuned' if tuning else 'frozen stand-ins'}.{once}",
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
    own = transfer.where(tone=darkest, metric="balanced_accuracy")
    alt = f"On {dark}: {own.listed('{estimate.value:.2f} if trained on {trained_on} ({size})')}."
    title = "The cost-aware network's balanced accuracy across tones"
    page.figure(figure, "tone_transfer", title, alt)

# %%
if transfer and {lightest, darkest} <= set(transfer["trained_on"]):
    on_darkest = transfer.where(tone=darkest, metric="balanced_accuracy")
    borrowed = on_darkest.differences("trained_on", [(lightest, darkest)]).verdicts()
    page.save(borrowed, "tone_transfer_change")
    if borrowed := borrowed.filter(lambda change: change.defined):
        fairest = list(borrowed)[-1]  # size-matched, where that could be done
        reading = {"higher": "does better", "lower": "does worse"}.get(fairest["verdict"])
        page.finding(
            f"On {dark}, a network trained on {light} {reading or 'is not shown to do worse'} than "
            f"one trained on {dark}. Its mean recall differs by {fairest:+.3f}"
            f"{', with as many training photos' if fairest['size'] == 'size-matched' else ''}."
        )

# %% [markdown] tags=["section-needs-papers"]
# ## Beside Hasan et al.
#
# They split photos 80:20 at random, which lets a photo's near-twin sit in the training set. Both
# models are refitted that way (the protocol “paper”; ours is “grouped”), to see what it adds.

# %%
by_protocol = {main: scores.where(model=["caen", "kernel"], metric=["balanced_accuracy", "recall"])}
for other in protocols[1:]:
    refitted = networks(CAEN, True, other_splits[other]) | {
        ("kernel", 0): kernel(other_splits[other], other == "grouped")
    }
    by_protocol[other] = by_tone(refitted, ["balanced_accuracy", "recall"])
    page.save(by_protocol[other], f"cost_aware_{other}_protocol")

# %%
if len(by_protocol) == 2:
    as_many_folds = by_protocol | {main: side_by_side.where(model=["caen", "kernel"])}
    both = Estimates.concat(found.assign(split=name) for name, found in as_many_folds.items())
    both = both.where(tone="all", metric="balanced_accuracy")
    flattery = both.differences("split", [("paper", "grouped")]).verdicts()
    page.save(flattery, "cost_aware_split")
    page.say(
        f"Split by image, the cost-aware network's mean recall is "
        f"{both.one(split='paper', model='caen'):.2f}. That split changes it by "
        f"{flattery.listed('{estimate:+.3f} for {model}')}{where}."
    )

# %%
theirs = page.published("cost_aware", "tone", "class")
beside = {
    protocol: found.where(model="caen", metric="recall").filter(theirs).annotate(published=theirs)
    for protocol, found in by_protocol.items()
}
if beside[main]:
    paper = "Hasan et al." if tuned_blocks else "Hasan et al. (fine-tuned; ours is frozen)"
    line, caption = (
        "the cost-aware network's recall, {class}, tone {tone}",
        f"Their recall beside ours, which is under the protocol “{main}”.",
    )
    page.beside_published(paper, beside, line, caption, ".2f")
    if len(cohort.without_photo):
        page.say(
            "Only a part of their photos is here, and need not be like the rest, so their "
            "figures and ours do not compare directly."
        )
