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
}
degraded_per_cell = 100  # photos of each class and tone; only the first backbone sees them
maps_per_cell = 20
hidden_share = 0.2  # of the photo, in the check of the maps

# %%
import numpy as np

from helpers import plots, words
from helpers.alterations import altered
from helpers.backbones import load_backbone
from helpers.caen import fit_caen, joined
from helpers.cohort import NOT_RECORDED
from helpers.estimates import Estimates, select
from helpers.features import REGIONS, tokens
from helpers.metrics import ALL
from helpers.page import Page
from helpers.privacy import FEWEST_PATIENTS
from helpers.saliency import Explainer, covered, hottest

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

# %% [markdown] tags=["needs-photos", "needs-tone"]
# ## Worse photos
#
# Brightness, contrast and zoom are factors; blur is a radius in pixels, on a photo 224 pixels wide.

# %% tags=["needs-photos", "needs-tone"]
sample = cells.head(degraded_per_cell).sort_index()
versions = [(kind, amount) for kind, amounts in steps.items() for amount in amounts]
keys = [
    photo if amount == (kind != "blur") else altered(photo, **{kind: amount})
    for kind, amount in versions
    for photo in sample["photo"]
]
described = tokens(page.study, keys, backbones[0], REGIONS)

tables = {}
for version, own in zip(versions, np.split(described, len(versions)), strict=True):
    parts = [(fit, (sample["fold"] == fit.fold).to_numpy()) for fit in fits[backbones[0]]]
    table = joined(
        [fit.tables(cohort, sample.index[here], own[here]) for fit, here in parts if here.any()]
    )["caen", 0]
    tables |= {
        (*version, name): table[(sample["tone"] == name) | (name == ALL)] for name in [ALL, *tones]
    }
metrics = ["balanced_accuracy", "cancer_sensitivity"]
degraded = bootstrap.evaluate(tables, [*metrics, "recall"], ["change", "amount", "tone"])
page.save(degraded.table, "degraded_photos")

# %% tags=["needs-photos", "needs-tone"]
figure, axes = plots.panels(
    [(m, k) for m in metrics for k in steps], 2.3, len(steps), sharey=True, sharex="col"
)
for (metric, kind), ax in axes:
    plots.curves(
        select(degraded.table, change=kind, metric=metric, tone=tones), "amount", "tone", ax
    )
    ax.set(
        title="",
        xlabel=kind,
        ylabel=words.metric_name(metric),
        xlim=(steps[kind][0], steps[kind][-1]),
    )
    ax.label_outer()
plots.legend(figure)
title = f"Recall by skin tone as {len(sample):,} photos worsen, with 95% bands"
page.figure(
    figure, "degraded_photos", title, "Mean recall and cancer sensitivity against each change."
)

# %% [markdown] tags=["needs-photos", "needs-tone"]
# The loss from the first step to the last is paired, and compared between the outer tones.

# %% tags=["needs-photos", "needs-tone"]
losses = Estimates.of([])
for kind, amounts in steps.items():
    losses += degraded.where(change=kind, metric=metrics[0]).differences(
        "amount", [(amounts[-1], amounts[0])]
    )
worst = select(losses.verdicts(), tone=ALL)
page.finding(
    "From the best photos to the worst, CAEN's mean recall changes by "
    + words.series(f"{words.change(row)} for {row['change']}" for _, row in worst.iterrows())
    + ".",
    figure="degraded_photos",
)
unequal = losses.differences("tone", [(tones[-1], tones[0])], paired=False).verdicts()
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
mapped = cells.head(maps_per_cell).sort_index()
pixels = cohort.photos.pixels(mapped["photo"])
rng = np.random.default_rng(seed)
maps, drops = {}, {}
for backbone in backbones:
    explainer, name = (
        Explainer(load_backbone(backbone, page.study.weights.get(backbone))),
        backbone.partition(".")[0],
    )
    maps[name], lost = np.zeros(pixels.shape[:3], dtype=np.float32), np.zeros((2, len(mapped)))
    for fit in fits[backbone]:
        here = np.flatnonzero(mapped["fold"] == fit.fold)
        for batch in (here[start : start + 16] for start in range(0, len(here), 16)):
            before = explainer.probabilities(pixels[batch], fit.trained)
            maps[name][batch] = explainer.maps(pixels[batch], fit.trained, before.argmax(axis=1))
            hot = hottest(maps[name][batch], hidden_share)
            moved = np.stack(
                [np.roll(mask, rng.integers(len(mask), size=2), axis=(0, 1)) for mask in hot]
            )
            for place, masks in enumerate([hot, moved]):
                after = explainer.probabilities(covered(pixels[batch], masks), fit.trained)
                lost[place, batch] = (before - after)[np.arange(len(batch)), before.argmax(axis=1)]
    for region, drop in zip(["hottest", "random"], lost, strict=True):
        table = mapped.assign(drop=drop)
        drops |= {
            (name, region, t): table[(table["tone"] == t) | (t == ALL)] for t in [ALL, *tones]
        }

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
            ", so the maps carry information."
            if row["verdict"] == "higher"
            else ": do not rely on these maps."
        )
    )

# %% [markdown] tags=["needs-photos", "needs-tone"]
# Averaged maps show no photo, only how often each place is among the hottest.

# %% tags=["needs-photos", "needs-tone"]
shown = {
    f"{label}\n{tone}": places
    for (label, tone), places in mapped.reset_index(drop=True)
    .groupby(["label", "tone"], observed=True)
    .groups.items()
    if mapped["patient_id"].iloc[places].nunique() >= FEWEST_PATIENTS
}
shown = dict(list(shown.items())[:24])
columns = 3 * len(tones) if len(shown) <= 9 else 2 * len(tones)
for name, own in maps.items() if shown else ():
    hot = hottest(own, hidden_share)
    figure = plots.photos(
        [plots.heat(hot[places].mean(axis=0)) for places in shown.values()], list(shown), columns
    )
    title = (
        f"{name}: how often a place is in the hottest {hidden_share:.0%}, from never (black) to "
        "always (yellow)"
    )
    page.figure(figure, f"saliency_{name}", title, "Average saliency by class and tone.")
    first = [places[0] for places in shown.values()]
    overlays = [
        0.55 * pixels[i] / 255 + 0.45 * plots.heat(own[i].clip(0) / max(own[i].max(), 1e-9))
        for i in first
    ]
    page.gallery(
        plots.photos(overlays, list(shown), columns),
        f"grad_cam_{name}",
        f"{name}: one map a cell",
        "Photos under their maps.",
    )
