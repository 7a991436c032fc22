# ---
# jupyter:
#   kernelspec:
#     display_name: Python 3 (ipykernel)
#     language: python
#     name: python3
# ---

# %% [markdown] tags=["section-needs-photos"]
# # Robustness and saliency: does it survive a bad photo, and where does it look?
#
# Clinic photos are darker, flatter and blurrier than an atlas's. This page degrades test photos for
# the audited model, and maps which parts of a photo its answer rests on.

# %%
from typing import Literal

import numpy as np
import pandas as pd

from lesion_audit import (
    NOT_RECORDED,
    Estimates,
    Page,
    cancer_probability,
    dependence,
    kinds,
    plots,
    words,
)

# %% tags=["parameters"]
study = "demo"
backbones: kinds.Some[kinds.Backbone] = [
    "efficientnet_b0.ra_in1k",
    "vit_small_patch16_224.augreg_in21k_ft_in1k",
]
steps: kinds.NotEmpty[
    dict[
        Literal["brightness", "contrast", "blur", "zoom", "corners", "rotation"], kinds.Some[float]
    ]
] = {
    "brightness": [1.0, 0.6, 0.3],
    "contrast": [1.0, 0.6, 0.3],
    "blur": [0.0, 2.0, 4.0],
    "zoom": [1.0, 1.5, 2.0],
    "corners": [0.0, 0.3],
}
degraded_per_cell: kinds.Count = 50  # photos of each class and tone
most_degraded: kinds.Count = 300  # for the audited model; ours share it among backbones and views
most_occluded: kinds.Count = 40  # likewise; each costs 25 passes
maps_per_cell: kinds.Count = 12  # for the cost-aware network, which the next four describe
tuned_blocks: kinds.Blocks = 0
tuned_epochs: kinds.Count = 4
tuned_rate: kinds.Fraction = 0
tuned_study = ""
hidden_share: kinds.Share = 0.2  # of the photo, in the check of the maps
corner_share: kinds.Share = 0.2  # of each side, in the search for stamps and rulers

# %%
page = Page(study, "08_robustness_saliency", globals())
cohort, bootstrap, seed = page.cohort, page.cohort.bootstrap(), page.spec.seed
models, has_tone = page.callable_models, "tone" in cohort.supports
tone = cohort.subgroups["tone"] if has_tone else None
tones = cohort.tones if has_tone else ["all"]

# %% [markdown]
# Test photos are drawn evenly from every class, and from every tone where it is recorded. A model
# that we fit only meets photos that it did not train on. Where there are tones and reference
# models, the Cost-Aware EfficientNet (CAEN) of Hasan et al. is fitted too: once a fold on each
# backbone, with augmentation on the first.

# %%
fits = {}
if {"tone", "reference"} <= cohort.supports:
    from lesion_audit import Tuning, caen, short_name  # these bring torch

    tuning = Tuning(tuned_blocks, tuned_epochs, tuned_rate) if tuned_blocks else None
    settings = {"arms": {"caen": (True, True)}, "tuning": tuning}
    fits = {
        short_name(name): caen.fit_caen(
            cohort, name, cohort.folds, augment=name == backbones[0], **settings
        )
        for name in backbones
    }
    about = "a frozen stand-in: only a small head learns."
    if tuning:
        about = (
            "fine-tuned. Only the rarer classes were altered in its training, so it may take a "
            "poor photo for one of them: read its sensitivity beside its specificity."
        )
    if tuned_study and not tuning:
        about += f" The study “{tuned_study}” trains it properly, and has a report of its own."
    page.introduce(f"The cost-aware network on this page is {about}")

# %%
pool = cohort.rows.assign(tone=tone if has_tone else "all", fold=cohort.folds if fits else 0)
shuffled = pool[pool["tone"] != NOT_RECORDED].sample(frac=1, random_state=seed)
cells = shuffled.groupby(["label", "tone"], observed=True)
turn = cells.cumcount().sort_values(kind="stable")  # one from each cell, then another

# %% [markdown]
# ## Worse photos
#
# Brightness, contrast and zoom are factors; blur is a radius in pixels, on a photo 224 pixels wide.
# `corners` paints over that share of each side in all four corners, where stamps and rulers sit.

# %%
UNALTERED = {"brightness": 1, "contrast": 1, "zoom": 1, "blur": 0, "corners": 0, "rotation": 0}
worse = {
    (change, amount): "" if amount == UNALTERED[change] else f"{change}={amount:g}"
    for change, amounts in steps.items()
    for amount in amounts
}
squares = {("cell", number): f"cell={number}" for number in range(dependence.GRID**2)}
sample = turn.index[turn < degraded_per_cell]


def shown_to(name, model):
    """Every version in one call, so that each photo is decoded once; the squares are for later."""
    passes = 1 if name in page.spec.trained else len(page.spec.backbones) * len(page.spec.views)
    rows = sample.intersection(model.predict().index, sort=False)
    versions = {}
    for changes, most in [(worse, most_degraded), (squares, most_occluded)]:
        some = rows[: -(-most // passes)].sort_values()
        versions |= dict.fromkeys(changes, model.fields.loc[some])
    return model.predict_each(versions, worse | squares)


answers = {name: shown_to(name, model) for name, model in models.items()}
altered = {name: {step: tables[step] for step in worse} for name, tables in answers.items()}
for fit in list(fits.values())[:1]:
    amounts = {step: dict([step]) if how else {} for step, how in worse.items()}
    altered["caen"] = fit.predict_altered(sample.sort_values(), amounts)
if not altered:
    page.say("The audited model cannot be called again, so it cannot be shown other photos.")

# %%
metrics = ["balanced_accuracy", "cancer_sensitivity", "cancer_specificity"]
suffix = {name: f"_{name}" if place else "" for place, name in enumerate(altered)}
degraded = {}
for name, tables in altered.items():
    found = bootstrap.evaluate(tables, [*metrics, "recall"], ["change", "amount"], by=tone)
    degraded[name] = (found if has_tone else found.assign(tone="all")).assign(model=name)
    page.save(degraded[name].grouped_by("change", "amount"), f"degraded_photos{suffix[name]}")

# %% [markdown]
# The change from the first step to the last is paired, since the photos are the same, and a model's
# changes are corrected as one family.

# %%
PHOTOS = {
    "brightness": "at {amount:.0%} of their brightness",
    "contrast": "at {amount:.0%} of their contrast",
    "blur": "blurred (a radius of {amount:g} pixels, in a width of 224)",
    "zoom": "magnified {amount:g} times",
    "corners": "painted over in the corners",
    "rotation": "turned by {amount:g} degrees",
}
losses = {
    name: Estimates.concat(
        found.where(change=change, metric=metrics).differences("amount", [(each[-1], each[0])])
        for change, each in steps.items()
    )
    for name, found in degraded.items()
}
corrected = {name: found.verdicts() for name, found in losses.items()}


def as_shown(loss):
    return PHOTOS[loss["change"]].format(amount=loss["amount"])


# %%
def worst_harm(name):
    """In words, and as the share of cancers shown to be at stake."""
    falls, model = corrected[name].where(tone="all", verdict="lower"), words.named(name)
    if missed := falls.where(metric="cancer_sensitivity"):
        worst = min(missed, key=float)
        return (
            f"Poor photos hide cancers from {model}. It finds {words.per_100(worst)} fewer of "
            f"every 100 cancers when photos are {as_shown(worst)}."
        ), -worst.value
    if falls:
        worst = min(falls.where(metric="balanced_accuracy") or falls, key=float)
        return (
            f"Poor photos mislead {model}. Its {words.metric_name(worst['metric'])} falls by "
            f"{words.per_100(worst)} points when photos are {as_shown(worst)}."
        ), 0
    size = max(map(len, altered[name].values()))
    return (
        f"Poor photos are not shown to harm {model}. It was tried on "
        f"{words.count(size, 'photos')}.",
        0,
    )


# %%
AXES = {
    "brightness": "brightness kept",
    "contrast": "contrast kept",
    "blur": "blur, in pixels",
    "zoom": "magnification",
    "corners": "corners' size",
    "rotation": "degrees turned",
}
grid = [(metric, change) for metric in metrics for change in steps]
for name, found in degraded.items():
    lines = found.assign(
        who=lambda e: words.who("tone", e["tone"]) if e["tone"] != "all" else "everyone"
    )
    figure, axes = plots.panels(grid, 1.9, len(steps), sharey=True, sharex="col")
    for (metric, change), ax in axes:
        plots.curves(lines.where(change=change, metric=metric), "amount", "who", ax)
        ends = steps[change][0], steps[change][-1]
        ax.set(title="", xlabel=AXES[change], ylabel=words.metric_name(metric), xlim=ends)
        ax.set_xticks(steps[change], [f"{amount:g}" for amount in steps[change]])
        ax.label_outer()
    if has_tone:
        plots.legend(figure)
    size = max(map(len, altered[name].values()))
    title = f"{words.named(name)} as {size:,} photos worsen, with 95% bands"
    page.figure(figure, f"degraded_photos{suffix[name]}", title, worst_harm(name)[0])

# %%
for name, found in corrected.items():
    page.save(found, f"degraded_losses{suffix[name]}")
    overall = found.where(tone="all").assign(photos=as_shown)
    caption = f"{words.named(name)}: the change from unaltered photos."
    page.table(overall.wide("photos", style="+.2f"), caption)
    (text, harm), first = worst_harm(name), not suffix[name]
    question = "depends" if harm and (first or name in models) else None
    page.finding(
        text, f"degraded_photos{suffix[name]}", first, answers=question, harm=harm, about=name
    )

# %% [markdown] tags=["needs-tone"]
# A bad photo may cost more on one skin than on another, so the loss in balanced accuracy is
# compared between the outer tones.

# %% tags=["needs-tone"]
lightest, darkest = tones[0], tones[-1]
for name, found in losses.items():
    unequal = found.where(metric="balanced_accuracy").differences("tone", [(darkest, lightest)])
    unequal = unequal.verdicts()
    page.save(unequal, f"degraded_tone_gap{suffix[name]}")
    dark, light, model = words.who("tone", darkest), words.who("tone", lightest), words.named(name)
    if clear := unequal.without(verdict="inconclusive"):
        gap = max(clear, key=lambda each: abs(each.value))
        harder, easier = (dark, light) if gap.value < 0 else (light, dark)
        page.finding(
            f"Poor photos cost {model} more on {harder} than on {easier}. When they are "
            f"{PHOTOS[gap['change']].format(amount=steps[gap['change']][-1])}, it loses "
            f"{words.per_100(gap)} more points of balanced accuracy there."
        )
    else:
        page.say(f"Whether poor photos cost {model} more on {dark} than on {light} is open.")

# %% [markdown] tags=["section-needs-model"]
# ## Where does the audited model look?
#
# An occlusion map needs nothing but the model's answers. Each square of a 5 by 5 grid is painted in
# the colour of the surrounding skin, in turn. Its *fall* is how far the cancer score then moves
# against the model's own call. A photo's five largest falls are *hot*, if they exceed 0.01.


# %%
def falls_of(name):
    """Photos x squares."""
    before = models[name].predict()
    after = [cancer_probability(answers[name][square], cohort.malignant) for square in squares]
    after = pd.concat(after, axis=1).dropna()
    way = np.where(before["predicted"][after.index].isin(cohort.malignant), -1, 1)
    risk = cancer_probability(before.loc[after.index], cohort.malignant)
    return after.sub(risk, axis=0).mul(way, axis=0)


falls_by_square = {name: falls_of(name) for name in models}
by_square = {
    (name, *(1 + place for place in divmod(number, dependence.GRID))): cohort.rows.loc[
        fall.index
    ].assign(
        fall=fall[number],
        hot=(fall.rank(axis=1, ascending=False) <= dependence.GRID)[number] & (fall[number] > 0.01),
    )
    for name, fall in falls_by_square.items()
    for number in range(dependence.GRID**2)
}
side = cohort.rows["cancer"].map({True: "cancers", False: "other lesions"}).rename("side")
occlusion = bootstrap.evaluate(by_square, ["fall", "hot"], ["model", "row", "column"], by=side)
page.save(occlusion, "occlusion")

# %%
for name in models:
    means = occlusion.where(model=name, metric="fall").without(side="all")
    if means := means.filter(lambda item: item.defined):
        figure, axes = plots.panels(means["side"], 3.2)
        limit = max(0.01, *(abs(item.value) for item in means))
        for group, ax in axes:
            shades = {"cmap": "RdBu_r", "vmin": -limit, "vmax": limit, "square": True}
            own = means.where(side=group)
            plots.estimate_map(own, "row", "column", "{estimate.value:z.2f}", ax, **shades)
        title = f"{words.named(name)}: the mean fall when each square of the photo is painted over"
        top = means.largest(1).listed("row {row}, column {column}, in {side}: {estimate.value:.2f}")
        alt = f"The greatest fall is at {top}."
        page.figure(figure, f"occlusion{suffix[name]}", title, alt, "occlusion")

# %% [markdown]
# Lesions are seldom in a corner; stamps, rulers and clothing often are. An even spread would make a
# corner hot in one photo in five.

# %%
CORNERS = {
    (1, 1): "top left",
    (1, dependence.GRID): "top right",
    (dependence.GRID, 1): "bottom left",
    (dependence.GRID, dependence.GRID): "bottom right",
}
hot_corners = occlusion.where(
    metric="hot", row=[1, dependence.GRID], column=[1, dependence.GRID]
).without(side="all")
hot_corners = hot_corners.assign(corner=lambda e: CORNERS[e["row"], e["column"]])
hot_corners = hot_corners.drop("row", "column").verdicts(1 / dependence.GRID)
page.save(hot_corners, "occlusion_corners")
for name in models:
    if drawn := hot_corners.where(model=name, verdict="higher"):
        top = max(drawn, key=float)
        page.finding(
            f"A corner of the photo sways {words.named(name)}. The {top['corner']} corner is among "
            f"the five squares that matter most in {top:.0%} of {top['side']}. Look there for a "
            "stamp or a ruler.",
            figure=f"occlusion{suffix[name]}",
            lead=True,
        )
    else:
        page.say(f"No corner is shown to sway {words.named(name)}.")

# %%
for name, fall in falls_by_square.items():
    rows = turn.index.intersection(fall.index, sort=False)[:12]
    pictures = cohort.photos.pixels(cohort.rows["photo"][rows])
    spread = np.arange(pictures.shape[1]) * dependence.GRID // pictures.shape[1]
    grids = (
        fall.loc[rows]
        .to_numpy()
        .reshape(-1, dependence.GRID, dependence.GRID)[:, spread][:, :, spread]
    )
    figure = plots.photos(list(map(plots.under_map, pictures, grids)), cohort.rows["label"][rows])
    title = f"{words.named(name)}: the squares that support its call"
    page.gallery(figure, f"occlusion_{name}", title, "Photos under their occlusion maps.")

# %% [markdown] tags=["section-needs-tone", "section-needs-reference"]
# ## Where does the cost-aware network look?
#
# Grad-CAM marks the regions that speak for the class the model called. A photo's hottest region is
# the share of its pixels with the most such evidence.

# %%
mapped = cells.head(maps_per_cell).sort_index().sort_values("fold", kind="stable")
pixels = cohort.photos.pixels(mapped["photo"])
before = {name: fit.probabilities(mapped.index, pixels) for name, fit in fits.items()}
called = {name: chances.argmax(axis=1) for name, chances in before.items()}
maps = {name: fit.grad_cam(mapped.index, pixels, called[name]) for name, fit in fits.items()}
hottest = {
    name: m > np.quantile(m, 1 - hidden_share, axis=(1, 2), keepdims=True)
    for name, m in maps.items()
}

# %% [markdown]
# A map can look convincing and mean nothing, so each is tested. Paint over its hottest region in
# the photo's median colour, which is usually its skin. Then see whether the call weakens more than
# when the same shape is painted over somewhere at random.


# %%
def fall_when_covered(name, masks):
    skin = np.median(pixels[:, ::8, ::8], axis=(1, 2), keepdims=True).astype(np.uint8)
    after = fits[name].probabilities(mapped.index, np.where(masks[..., None], skin, pixels))
    fall = np.take_along_axis(before[name] - after, called[name][:, None], axis=1)
    return mapped.assign(drop=fall[:, 0])


rng, falls = np.random.default_rng(seed), {}
for name, masks in hottest.items():
    elsewhere = np.stack([np.roll(mask, rng.integers(len(mask), size=2), (0, 1)) for mask in masks])
    falls[name, "hottest"] = fall_when_covered(name, masks)
    falls[name, "random"] = fall_when_covered(name, elsewhere)

# %%
drops = bootstrap.evaluate(falls, ["drop"], ["backbone", "region"], by=tone).grouped_by(
    "backbone", "region"
)
margins = drops.differences("region", [("hottest", "random")]).verdicts()
page.save(drops, "saliency_drops")
page.save(margins, "saliency_check")
figure = drops.plot("tone", panel="backbone", hue="region", reference=0, sharex=True)
title = "Fall in the called class's probability when a region is painted over"
extra = margins.where(tone="all")
alt = f"The hottest region costs {extra.listed('{estimate.value:+.3f} more on {backbone}')}."
page.figure(figure, "saliency_check", title, alt, "saliency_drops")

# %%
for margin in extra.filter(lambda margin: margin.defined):
    network = f"the cost-aware network on {margin['backbone']}"
    if margin["verdict"] == "higher":
        page.say(
            f"The maps mark what {network} relies on: hiding the hottest region costs its call "
            f"{words.per_100(margin)} more points of probability than hiding a random one."
        )
    else:
        page.finding(
            f"Do not rely on the maps of {network}. Hiding the hottest region is not shown to "
            "weaken its call more than hiding a random one."
        )

# %% [markdown]
# ### Is it reading the corners?
#
# A corner that is among the hottest places more often than an even spread would make it points to
# a mark.

# %%
reach = round(corner_share * pixels.shape[1])
near, far = slice(reach), slice(-reach, None)
corners = {
    "top left": (near, near),
    "top right": (near, far),
    "bottom left": (far, near),
    "bottom right": (far, far),
}
hot_shares = {
    (name, corner): mapped.assign(hot=masks[:, *place].mean(axis=(1, 2)))
    for name, masks in hottest.items()
    for corner, place in corners.items()
}
by_class = bootstrap.evaluate(
    hot_shares, ["hot"], ["backbone", "corner"], by=mapped["label"].rename("class")
)
heat = by_class.without(class_="all").verdicts(hidden_share)
if coarse := page.spec.photo_side < pixels.shape[1]:
    heat = heat.annotate(verdict=lambda _: "not testable")
page.save(heat, "saliency_corners")

# %%
if marks := heat.where(verdict="higher"):
    top = max(marks, key=float)
    text = (
        f"A corner of the photo draws the cost-aware network's eye. In {words.named(top['class'])} "
        f"photos, {top:.0%} of the {top['corner']} corner is among the hottest places on "
        f"{top['backbone']}, where an even spread gives {hidden_share:.0%}."
    )
    if "corners" in steps:
        painted = corrected["caen"].one(change="corners", tone="all", metric="balanced_accuracy")
        text += f" With the corners painted over, balanced accuracy changes by {painted:+.2f}."
    page.finding(text, figure=f"saliency_{top['backbone']}")
elif coarse:
    page.say(
        f"Corners are not judged at a photo_side of {page.spec.photo_side}: a cell of the map then "
        "covers more than a corner, and can be hot with nothing there."
    )
else:
    page.say("No corner is shown to draw the cost-aware network's eye.")

# %% [markdown]
# Averaged maps show no photo, only how often each place is among the hottest. Brackets hold the
# number of photos; a class and tone with under five patients is not drawn.

# %%
by_cell = mapped.reset_index(drop=True).groupby(["label", "tone"], observed=True)
enough = [(key, rows) for key, rows in by_cell if rows["patient_id"].nunique() >= 5][:24]
places = {
    f"{words.named(label)}\n{skin} ({len(rows)})": rows.index for (label, skin), rows in enough
}
columns = (2 if len(places) > 9 else 3) * len(tones)

# %%
if places:
    for name, masks in hottest.items():
        averages = [plots.heat(masks[some].mean(axis=0)) for some in places.values()]
        title = (
            f"{name}: how often a place is in the hottest {hidden_share:.0%}, from never (black) "
            "to always (yellow)"
        )
        centre = masks[:, reach:-reach, reach:-reach].sum() / max(masks.sum(), 1)
        alt = f"Of the hottest places, {words.share(centre)} lie in the middle of the photo."
        figure = plots.photos(averages, list(places), columns)
        page.figure(figure, f"saliency_{name}", title, alt, "saliency_corners")

# %% [markdown]
# The first photo of each class and tone is also drawn under its own map.

# %%
if places:
    for name, own in maps.items():
        overlays = [plots.under_map(pixels[first], own[first]) for first, *_ in places.values()]
        figure = plots.photos(overlays, list(places), columns)
        page.gallery(
            figure, f"grad_cam_{name}", f"{name}: one map a cell", "Photos under their maps."
        )
