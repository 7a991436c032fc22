# ---
# jupyter:
#   kernelspec:
#     display_name: Python 3 (ipykernel)
#     language: python
#     name: python3
# ---

# %% [markdown] tags=["section-needs-photos", "section-needs-tone"]
# # Robustness and saliency: does it survive a bad photo, and where does it look?
#
# Clinic photos are darker, flatter and blurrier than an atlas's. This page degrades test photos for
# the cost-aware model, then draws its Grad-CAM maps and checks that they mean something.

# %%
from typing import Literal

import numpy as np

from lesion_audit import NOT_RECORDED, Estimates, Page, caen, kinds, plots, short_name, words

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
    "brightness": [1.0, 0.7, 0.5, 0.3],
    "contrast": [1.0, 0.7, 0.5, 0.3],
    "blur": [0.0, 1.0, 2.0, 4.0],
    "zoom": [1.0, 1.3, 1.6, 2.0],
    "corners": [0.0, 0.15, 0.3],
}
degraded_per_cell: kinds.Count = 100  # photos of each class and tone, for the first backbone
maps_per_cell: kinds.Count = 20
hidden_share: kinds.Share = 0.2  # of the photo, in the check of the maps
corner_share: kinds.Share = 0.2  # of each side, in the search for stamps and rulers

# %%
page = Page(study, "08_robustness_saliency", globals())
cohort, bootstrap, seed = page.cohort, page.cohort.bootstrap(), page.spec.seed
tone, tones = cohort.subgroups["tone"], cohort.tones
lightest, darkest = tones[0], tones[-1]

# %% [markdown]
# CAEN is fitted once a fold on each frozen backbone, with augmentation on the first only. Test
# photos are drawn evenly from every class and tone, and each is only shown to the fit that did not
# train on it.

# %%
fits = {
    short_name(name): caen.fit_caen(
        cohort, name, cohort.folds, {"caen": (True, True)}, augment=name == backbones[0]
    )
    for name in backbones
}
shuffled = cohort.rows.assign(tone=tone, fold=cohort.folds)[tone != NOT_RECORDED].sample(
    frac=1, random_state=seed
)
cells = shuffled.groupby(["label", "tone"], observed=True)

# %% [markdown]
# ## Worse photos
#
# Brightness, contrast and zoom are factors; blur is a radius in pixels, on a photo 224 pixels wide.
# `corners` paints over that share of each side in all four corners, where stamps and rulers sit.
# Only CAEN is tested, and its augmentation held mild forms of the first four changes.

# %%
UNALTERED = {"brightness": 1, "contrast": 1, "zoom": 1, "blur": 0, "corners": 0, "rotation": 0}
versions = {
    (change, amount): {} if amount == UNALTERED[change] else {change: amount}
    for change, amounts in steps.items()
    for amount in amounts
}
sample = cells.head(degraded_per_cell).index.sort_values()
altered = fits[short_name(backbones[0])].predict_altered(sample, versions)

# %%
metrics = ["balanced_accuracy", "cancer_sensitivity"]
degraded = bootstrap.evaluate(altered, [*metrics, "recall"], ["change", "amount"], by=tone)
page.save(degraded.grouped_by("change", "amount"), "degraded_photos")

# %%
grid = [(metric, change) for metric in metrics for change in steps]
figure, axes = plots.panels(grid, 2.3, len(steps), sharey=True, sharex="col")
for (metric, change), ax in axes:
    plots.curves(degraded.where(change=change, metric=metric, tone=tones), "amount", "tone", ax)
    ax.set(
        title="",
        xlabel=change,
        ylabel=words.metric_name(metric),
        xlim=(steps[change][0], steps[change][-1]),
    )
    ax.label_outer()
plots.legend(figure)
title = f"CAEN by skin tone as {len(sample):,} photos worsen, with 95% bands"
page.figure(
    figure,
    "degraded_photos",
    title,
    "Balanced accuracy and cancer sensitivity against each change.",
)

# %% [markdown]
# The loss from the first step to the last is paired, since the photos are the same, and the losses
# are corrected as one family.

# %%
losses = Estimates.concat(
    degraded.where(change=change, metric=metrics).differences("amount", [(amounts[-1], amounts[0])])
    for change, amounts in steps.items()
)
corrected = losses.verdicts()
page.save(corrected, "degraded_losses")
for metric in reversed(metrics):
    moves = corrected.where(tone="all", metric=metric).listed(
        "{estimate:+.2f} at {change} {amount:g}"
    )
    page.finding(
        f"From unaltered photos, CAEN's {words.metric_name(metric)} changes by {moves}.",
        figure="degraded_photos" if metric == "cancer_sensitivity" else None,
    )

# %% [markdown]
# A bad photo may cost more on one skin than on another, so the loss in balanced accuracy is
# compared between the outer tones.

# %%
unequal = (
    losses.where(metric="balanced_accuracy").differences("tone", [(darkest, lightest)]).verdicts()
)
page.save(unequal, "degraded_tone_gap")
if clear := unequal.without(verdict="inconclusive"):
    clear = clear.assign(size=lambda gap: "more" if gap["verdict"] == "lower" else "less")
    page.finding(f"Tone {darkest} loses {clear.listed('{size} to {change}')} than tone {lightest}.")
else:
    page.finding(f"Whether tone {darkest} loses more than tone {lightest} is inconclusive.")

# %% [markdown]
# ## Where does it look?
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
page.figure(figure, "saliency_check", title, "Hottest against random region, by tone.")

# %%
for margin in margins.where(tone="all"):
    passed = margin["verdict"] == "higher"
    reading = ", so the maps mark what it relies on" if passed else ": do not rely on these maps"
    page.finding(
        f"For {margin['backbone']}, hiding the hottest region costs {margin:+.3f} more probability "
        f"than hiding a random one{reading}."
    )

# %% [markdown]
# ## Is it reading the corners?
#
# Lesions are seldom in a corner; stamps, rulers and clothing often are. A corner that is among the
# hottest places more often than an even spread would make it points to such a mark.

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
page.save(heat, "saliency_corners")

# %%
if marks := heat.where(verdict="higher"):
    text = (
        f"A corner draws CAEN's eye. Against {hidden_share:.0%} for an even spread, the share "
        "among "
        "the hottest places is high in "
        f"{marks.listed('the {corner} of {class} photos under {backbone}, {estimate:.0%}')}. Look "
        "at "
        "the photos for a mark that goes with the class."
    )
    if "corners" in steps:
        painted = corrected.one(change="corners", tone="all", metric="balanced_accuracy")
        text += f" With the corners painted over, balanced accuracy changes by {painted:+.2f}."
    page.finding(text, figure=f"saliency_{marks['backbone'][0]}", lead=True)
else:
    page.finding("No corner is shown to draw CAEN's eye.")

# %% [markdown]
# Averaged maps show no photo, only how often each place is among the hottest. Brackets hold the
# number of photos; a class and tone with under five patients is not drawn.

# %%
by_cell = mapped.reset_index(drop=True).groupby(["label", "tone"], observed=True)
enough = [(key, rows) for key, rows in by_cell if rows["patient_id"].nunique() >= 5][:24]
places = {f"{label}\n{skin} ({len(rows)})": rows.index for (label, skin), rows in enough}
columns = (2 if len(places) > 9 else 3) * len(tones)

# %%
if places:
    for name, masks in hottest.items():
        averages = [plots.heat(masks[some].mean(axis=0)) for some in places.values()]
        title = (
            f"{name}: how often a place is in the hottest {hidden_share:.0%}, from never (black) "
            "to always (yellow)"
        )
        alt = "Average saliency for each class and tone."
        page.figure(plots.photos(averages, list(places), columns), f"saliency_{name}", title, alt)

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
