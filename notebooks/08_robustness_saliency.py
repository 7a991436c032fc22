# ---
# jupyter:
#   kernelspec:
#     display_name: Python 3 (ipykernel)
#     language: python
#     name: python3
# ---

# %% [markdown]
# # Robustness and saliency: does it survive a bad photo, and where does it look?
#
# Clinic photos are darker, flatter and blurrier than an atlas's. This page degrades test photos for
# the cost-aware model, then draws its Grad-CAM maps and checks that they mean something.

# %% tags=["parameters"]
study = "demo"
backbones = ["efficientnet_b0.ra_in1k", "vit_small_patch16_224.augreg_in21k_ft_in1k"]
steps = {
    "brightness": [1.0, 0.7, 0.5, 0.3],
    "contrast": [1.0, 0.7, 0.5, 0.3],
    "blur": [0.0, 1.0, 2.0, 4.0],
    "zoom": [1.0, 1.3, 1.6, 2.0],
    "corners": [0.0, 0.15, 0.3],
}
degraded_per_cell = 100  # photos of each class and tone; only the first backbone sees them
maps_per_cell = 20
hidden_share = 0.2  # of the photo, in the check of the maps
corner_share = 0.2  # of each side, in the search for stamps and rulers

# %%
from itertools import product

import numpy as np

from lesion_audit.base.privacy import FEWEST_PATIENTS
from lesion_audit.data.alterations import altered
from lesion_audit.data.cohort import NOT_RECORDED
from lesion_audit.report import plots, words
from lesion_audit.report.page import Page
from lesion_audit.stats.estimates import Estimates, select
from lesion_audit.stats.metrics import ALL
from lesion_audit.vision.backbones import load_backbone
from lesion_audit.vision.caen import fit_caen, joined
from lesion_audit.vision.features import REGIONS, tokens
from lesion_audit.vision.saliency import Explainer, hottest

page = Page(study, "08_robustness_saliency", globals())
cohort, bootstrap, seed = page.cohort, page.bootstrap(), page.spec.seed

# %% [markdown] tags=["needs-photos", "needs-tone"]
# CAEN is fitted once a fold on each frozen backbone, with augmentation on the first only. Test
# photos are drawn evenly from every class and tone, and each is only shown to the fit that did not
# train on it.

# %% tags=["needs-photos", "needs-tone"]
rows = cohort.rows.assign(tone=cohort.subgroups["tone"], fold=cohort.folds)
rows = rows[rows["tone"] != NOT_RECORDED].sample(frac=1, random_state=seed)
tones = list(rows["tone"].cat.remove_unused_categories().cat.categories)
cells = rows.groupby(["label", "tone"], observed=True)
fits = {
    name: fit_caen(cohort, name, cohort.folds, {"caen": (True, True)}, augment=name == backbones[0])
    for name in backbones
}


def by_tone(table):
    tone = cohort.subgroups["tone"][table.index]
    return {ALL: table} | {name: table[tone == name] for name in tones}


# %% [markdown] tags=["needs-photos", "needs-tone"]
# ## Worse photos
#
# Brightness, contrast and zoom are factors; blur is a radius in pixels, on a photo 224 pixels wide.
# `corners` paints over that share of each side in all four corners, where stamps and rulers sit.
# Only CAEN is tested, and its augmentation held mild forms of the first four changes.

# %% tags=["needs-photos", "needs-tone"]
sample = cells.head(degraded_per_cell).sort_index()
versions = [(kind, amount) for kind, amounts in steps.items() for amount in amounts]
keys = [
    photo if amount == (kind not in ("blur", "corners")) else altered(photo, **{kind: amount})
    for kind, amount in versions
    for photo in sample["photo"]
]
described = tokens(page.study, keys, backbones[0], REGIONS)

# %% tags=["needs-photos", "needs-tone"]
tables = {}
for version, own in zip(versions, np.split(described, len(versions)), strict=True):
    parts = [(fit, (sample["fold"] == fit.fold).to_numpy()) for fit in fits[backbones[0]]]
    parts = [fit.tables(cohort, sample.index[here], own[here]) for fit, here in parts if here.any()]
    tables |= {(*version, t): rows for t, rows in by_tone(joined(parts)["caen", 0]).items()}
metrics = ["balanced_accuracy", "cancer_sensitivity"]
degraded = bootstrap.evaluate(tables, [*metrics, "recall"], ["change", "amount", "tone"])
page.save(degraded.table, "degraded_photos")

# %% tags=["needs-photos", "needs-tone"]
grid = [(metric, kind) for metric in metrics for kind in steps]
figure, axes = plots.panels(grid, 2.3, len(steps), sharey=True, sharex="col")
for (metric, kind), ax in axes:
    shown = select(degraded.table, change=kind, metric=metric, tone=tones)
    plots.curves(shown, "amount", "tone", ax).set_xlim(steps[kind][0], steps[kind][-1])
    ax.set(title="", xlabel=kind, ylabel=words.metric_name(metric))
    ax.label_outer()
plots.legend(figure)
title = f"CAEN by skin tone as {len(sample):,} photos worsen, with 95% bands"
alt = "Balanced accuracy and cancer sensitivity against each change."
page.figure(figure, "degraded_photos", title, alt)

# %% [markdown] tags=["needs-photos", "needs-tone"]
# The loss from the first step to the last is paired, and compared between the outer tones.

# %% tags=["needs-photos", "needs-tone"]
losses = Estimates.of([])
for kind, amounts in steps.items():
    ends = [(amounts[-1], amounts[0])]
    losses += degraded.where(change=kind, metric=metrics).differences("amount", ends)
corrected = losses.verdicts()
page.save(corrected, "degraded_losses")
worst = select(corrected, tone=ALL).rename(columns={"change": "kind"})
for metric in reversed(metrics):
    moves = words.each(select(worst, metric=metric), "{change} at {kind} {amount:g}", style=".2f")
    page.finding(
        f"From unaltered photos, CAEN's {words.metric_name(metric)} changes by {moves}.",
        figure="degraded_photos" if metric == "cancer_sensitivity" else None,
    )

# %% tags=["needs-photos", "needs-tone"]
unequal = losses.where(metric=metrics[0]).differences("tone", [(tones[-1], tones[0])], paired=False)
unequal = unequal.verdicts()
page.save(unequal, "degraded_tone_gap")
clear = [
    f"{'more' if r.verdict == 'lower' else 'less'} to {r.change}"
    for r in unequal.itertuples()
    if r.verdict != "inconclusive"
]
page.finding(
    f"Tone {tones[-1]} loses {words.series(clear)} than tone {tones[0]}."
    if clear
    else f"Whether tone {tones[-1]} loses more than tone {tones[0]} is inconclusive."
)

# %% [markdown] tags=["needs-photos", "needs-tone"]
# ## Where does it look?
#
# Grad-CAM marks the regions that speak for the class the model called. A map can look convincing
# and mean nothing, so each is tested: paint over its hottest region, and see whether the call
# weakens more than when the same shape is painted over somewhere at random.

# %% tags=["needs-photos", "needs-tone"]
rng = np.random.default_rng(seed)


def covered(photos, masks):
    """The masked part painted in the photo's median colour, which is usually its skin."""
    skin = np.median(photos[:, ::8, ::8], axis=(1, 2), keepdims=True).astype(np.uint8)
    return np.where(masks[..., None], skin, photos)


def explain(explainer, trained, photos):
    """The maps, and how far each call falls with the hottest region hidden, or a random one."""
    before = explainer.probabilities(photos, trained)
    called = np.arange(len(photos)), before.argmax(axis=1)
    found = explainer.maps(photos, trained, called[1])
    hot = hottest(found, hidden_share)
    moved = np.stack([np.roll(mask, rng.integers(len(mask), size=2), (0, 1)) for mask in hot])
    after = [explainer.probabilities(covered(photos, masks), trained) for masks in (hot, moved)]
    return found, [(before - each)[called] for each in after]


# %% tags=["needs-photos", "needs-tone"]
mapped = cells.head(maps_per_cell).sort_index()
pixels, maps, drops = cohort.photos.pixels(mapped["photo"]), {}, {}
for backbone in backbones:
    name = backbone.partition(".")[0]
    explainer = Explainer(load_backbone(backbone, page.study.weights.get(backbone)))
    maps[name], lost = np.zeros(pixels.shape[:3], dtype=np.float32), np.zeros((2, len(mapped)))
    for fit in fits[backbone]:
        here = np.flatnonzero(mapped["fold"] == fit.fold)
        for batch in (here[start : start + 16] for start in range(0, len(here), 16)):
            maps[name][batch], lost[:, batch] = explain(explainer, fit.trained, pixels[batch])
    for region, drop in zip(["hottest", "random"], lost, strict=True):
        drops |= {(name, region, t): rows for t, rows in by_tone(mapped.assign(drop=drop)).items()}

# %% tags=["needs-photos", "needs-tone"]
check = bootstrap.evaluate(drops, ["drop"], ["backbone", "region", "tone"])
margin = check.differences("region", [("hottest", "random")]).verdicts()
page.save(check.table, "saliency_drops")
page.save(margin, "saliency_check")
figure = plots.forests(check.table, "tone", by="backbone", hue="region", reference=0, sharex=True)
title = "Fall in the called class's probability when a region is painted over"
page.figure(figure, "saliency_check", title, "Hottest against random region, by tone.")
for _, row in select(margin, tone=ALL).iterrows():
    page.finding(
        f"For {row['backbone']}, hiding the hottest region costs {words.change(row)} more "
        "probability than hiding a random one"
        + (
            ", so the maps mark what it relies on."
            if row["verdict"] == "higher"
            else ": do not rely on these maps."
        )
    )

# %% [markdown] tags=["needs-photos", "needs-tone"]
# ## Is it reading the corners?
#
# Lesions are seldom in a corner; stamps, rulers and clothing often are. A corner that is among the
# hottest places more often than an even spread would make it points to such a mark.

# %% tags=["needs-photos", "needs-tone"]
reach = round(corner_share * pixels.shape[1])
near, far = slice(reach), slice(-reach, None)
corners = {"top left": (near, near), "top right": (near, far)}
corners |= {"bottom left": (far, near), "bottom right": (far, far)}
hot, tables = {name: hottest(own, hidden_share) for name, own in maps.items()}, {}
for (name, masks), (corner, place) in product(hot.items(), corners.items()):
    table = mapped.assign(hot=masks[:, *place].mean(axis=(1, 2)))
    tables |= {(name, corner, c): rows for c, rows in table.groupby("label", observed=True)}
heat = bootstrap.evaluate(tables, ["hot"], ["backbone", "corner", "class"]).verdicts(hidden_share)
page.save(heat, "saliency_corners")

# %% tags=["needs-photos", "needs-tone"]
painted = words.each(select(worst, kind="corners", metric=metrics[0]), "{change}", "", ".2f")
marks = select(heat, verdict="higher")
said = words.each(marks, "the {corner} of {class} photos under {backbone}, {percent}", "")
page.finding(
    f"A corner draws CAEN's eye. Against {hidden_share:.0%} for an even spread, the share "
    f"among the hottest places is high in {said}. Look at the photos for a mark that goes with "
    "the class."
    + f" With the corners painted over, balanced accuracy changes by {painted}."
    * bool(painted)
    if said
    else "No corner is shown to draw CAEN's eye.",
    figure=f"saliency_{marks['backbone'].iloc[0]}" if said else None,
    lead=bool(said),
)

# %% [markdown] tags=["needs-photos", "needs-tone"]
# Averaged maps show no photo, only how often each place is among the hottest. Brackets hold the
# number of photos.

# %% tags=["needs-photos", "needs-tone"]
by_cell = mapped.reset_index(drop=True).groupby(["label", "tone"], observed=True)
enough = [(key, rows) for key, rows in by_cell if rows["patient_id"].nunique() >= FEWEST_PATIENTS]
shown = {f"{label}\n{tone} ({len(rows)})": rows.index for (label, tone), rows in enough[:24]}
columns = (2 if len(shown) > 9 else 3) * len(tones)
for name in maps if shown else ():
    averages = [plots.heat(hot[name][places].mean(axis=0)) for places in shown.values()]
    title = (
        f"{name}: how often a place is in the hottest {hidden_share:.0%}, from never (black) to "
        "always (yellow)"
    )
    alt = "Average saliency for each class and tone."
    page.figure(plots.photos(averages, list(shown), columns), f"saliency_{name}", title, alt)

# %% tags=["needs-photos", "needs-tone"]
for name, own in maps.items() if shown else ():
    overlays = [
        0.55 * pixels[i] / 255 + 0.45 * plots.heat(own[i].clip(0) / max(own[i].max(), 1e-9))
        for i, *_ in shown.values()
    ]
    figure = plots.photos(overlays, list(shown), columns)
    page.gallery(figure, f"grad_cam_{name}", f"{name}: one map a cell", "Photos under their maps.")
