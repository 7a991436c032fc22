# ---
# jupyter:
#   kernelspec:
#     display_name: Python 3 (ipykernel)
#     language: python
#     name: python3
# ---

# %% [markdown]
# # Rebalancing: does resampling help the worst-served group?
#
# A common remedy for an unfair model is to resample its training data, so that every diagnosis and
# group is equally common. This page tries that on a simple model, and counts what it costs.

# %% [markdown] tags=["needs-papers"]
# The remedy and the simple model are those that Spora Health's essay on equity recommends.

# %%
import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator
from sklearn.decomposition import PCA

from lesion_audit import Estimates, Page, cross_fit, image_features, kinds, logistic, words

# %% tags=["parameters", "requires-photos-or-fields"]
study = "demo"
attribute: kinds.Subgroup = ""  # the subgroup to balance; if empty, tone or else the first
components: kinds.Count = 64  # of the image features, for the simple model
smallest_cell: kinds.Count = 20  # under-sampling goes no lower, or a rare cell would empty the rest
enough_patients: kinds.Count = 20  # a group needs this many with cancer, and without, to be ranked

# %%
page = Page(study, "06_rebalancing", globals())
cohort, bootstrap, seed = page.cohort, page.cohort.bootstrap(), page.spec.seed
balanced = attribute or (
    "tone" if "tone" in cohort.subgroups else next(iter(cohort.subgroups), "group")
)
everyone = pd.Series("everyone", cohort.rows.index, dtype="category")
group = cohort.subgroups.get(balanced, everyone).rename("group")

# %% [markdown]
# The simple model is logistic regression on the main components of the photo's features, or on the
# fields if there are no photos. The components are found anew on each fold's training rows.


# %%
def main_components(features, fold):
    train = features[cohort.folds != fold]
    reducer = PCA(min(components, len(train) // 4), svd_solver="randomized", random_state=seed)
    return pd.DataFrame(reducer.fit(train).transform(features), features.index).add_prefix("image:")


if "photos" in cohort.supports:
    features = image_features(cohort)
    inputs = {"photo": {fold: main_components(features, fold) for fold in cohort.folds.unique()}}
else:
    inputs = {"fields": cohort.fields}

# %% [markdown]
# There are three ways to make the cells equal: repeat the rows of the small ones (*over-sample*),
# drop rows of the large ones (*under-sample*), or weight them (*reweight*). A cell is a class of
# diagnosis, or a class within a group. The group decides which rows are drawn, but is not an input,
# and all resampling happens inside the training folds.
#
# Making every class-and-group cell equal also shifts the mix of classes wherever a group lacks some
# of them, as "not recorded" often does.


# %%
class Rebalanced(BaseEstimator):
    def __init__(self, method):
        self.method = method

    def fit(self, X, y, group=None):
        rng, rows = np.random.default_rng(seed), pd.Series(range(len(y)))
        cells = rows.groupby(y if group is None else [y, group], observed=True)
        sizes, weight = cells.size(), np.ones(len(y))
        if self.method == "over-sample":
            rows = np.concatenate(
                [np.resize(rng.permutation(cell), sizes.max()) for _, cell in cells]
            )
        elif self.method == "under-sample":
            kept = max(sizes.min(), smallest_cell)
            rows = np.concatenate([rng.permutation(cell)[:kept] for _, cell in cells])
        else:
            weight = (sizes.mean() / cells.transform("size")).to_numpy()
        self.model_ = logistic().fit(
            X.iloc[rows], y[rows], logisticregression__sample_weight=weight[rows]
        )
        self.classes_ = self.model_.classes_
        return self

    def predict_proba(self, X):
        return self.model_.predict_proba(X)


# %% [markdown]
# Each model calls its likeliest class. One more remedy, the *prior rule*, leaves the data alone and
# changes only the call: it divides each probability by its training share, as the other pages do.

# %%
BASE, PRIOR_RULE = "untouched", "untouched, prior rule"
fits = {
    BASE: cross_fit(cohort, logistic(), **inputs, decision="likeliest"),
    PRIOR_RULE: cross_fit(cohort, logistic(), **inputs, decision="prior"),
}
for cells, given in {"class": {}, f"class and {balanced}": {"group": group}}.items():
    for method in ("over-sample", "under-sample", "reweight"):
        fit = cross_fit(cohort, Rebalanced(method), **inputs, decision="likeliest", fit_with=given)
        fits[f"{method} by {cells}"] = fit

# %% [markdown]
# ## What happens to each group?
#
# A remedy can move a group's sensitivity and specificity in opposite directions, so both are drawn.

# %%
RATES = ["cancer_sensitivity", "cancer_specificity"]
OVERALL = ["balanced_accuracy", "accuracy", "ece"]
predictions = {arm: fit.predict() for arm, fit in fits.items()}
scores = bootstrap.evaluate(predictions, [*RATES, *OVERALL], by=group)
page.save(scores, "rebalancing")


def remedy(estimate):
    return estimate["model"].replace(f"and {balanced}", f"and {words.label(balanced)}")


def whom(name):
    return words.who(balanced, name) if balanced in cohort.subgroups else "the whole cohort"


# %%
drawn = scores.where(metric=RATES, group=group.cat.categories[:7])
spans = [
    f"{words.share(min(map(float, some)))} to {words.share(max(map(float, some)))} for {whom(name)}"
    for name, some in drawn.where(metric="cancer_sensitivity").largest().split("group").items()
]
figure = drawn.assign(remedy=remedy).plot("remedy", hue="group")
title = f"Each remedy by {words.label(balanced)}, with 95% intervals."
alt = f"Across the remedies, the share of cancers found is {words.series(spans, 'unknown')}."
page.figure(figure, "rebalancing", title, alt)

# %% [markdown]
# ## The worst-served group, and the price
#
# Sensitivity can always be bought with specificity, so a group is scored by the mean of the two.
# The worst group is found anew in each resample, among those with enough patients to rank.

# %%
ranked = [
    name
    for name in group.cat.categories
    if all(
        scores.one(model=BASE, group=name, metric=rate).n_patients >= enough_patients
        for rate in RATES
    )
]
found, cleared = (scores.where(group=ranked, metric=rate) for rate in RATES)
worst = ((found + cleared) / 2).min_over("group").assign(group="all", metric="worst_group")
overall = Estimates.concat([worst, scores.where(group="all", metric=OVERALL)])
caption = "Each remedy on the whole cohort. Lower is better for the calibration error."
page.table(overall.assign(remedy=remedy).wide("remedy"), caption)
if unranked := [whom(name) for name in group.cat.categories if name not in ranked]:
    page.say(
        f"A group needs {enough_patients} {cohort.unit} with cancer and as many without, so this "
        f"leaves out {words.series(unranked)}. No resampling can supply those who are not there."
    )

# %% [markdown]
# Changes are against the untouched model, paired, and corrected as one family. A point is one
# hundredth.

# %%
changes = overall.differences("model", [(arm, BASE) for arm in fits if arm != BASE]).verdicts()
page.save(changes, "rebalancing_changes")
resampled = changes.without(model=PRIOR_RULE)
for_worst = resampled.where(metric="worst_group").largest()
helped, harmed = (len(for_worst.where(verdict=verdict)) for verdict in ("higher", "lower"))
ways = len(resampled["model"])
alt = (
    f"Of {ways} ways, {helped or 'none'} can be shown to help the worst-served group, and "
    f"{harmed or 'none'} to harm it."
)
title = "Each remedy minus the untouched model. Lower is better for the calibration error."
figure = changes.assign(remedy=remedy).plot("remedy", reference=0)
page.figure(figure, "rebalancing_changes", title, alt if ranked else "No group could be ranked.")


# %%
def moves(change):
    verb = {"higher": "rises", "lower": "falls", "inconclusive": "changes"}[change["verdict"]]
    return f"{verb} by {words.per_100(change)} points"


target = whom(*ranked) if len(ranked) == 1 else f"the worst-served {words.label(balanced)} group"
if for_worst:
    best, *_, poorest = for_worst
    claim = f"Rebalancing {'can help' if helped else 'is not shown to help'} {target}"
    text = (
        f"{claim}{', and can do harm' if harmed else ''}. With a simple model, the mean of "
        f"sensitivity and specificity there {moves(best)} under the best remedy, and "
        f"{moves(poorest)} under the worst."
    )
    page.say(f"The best remedy is “{remedy(best)}”, and the worst is “{remedy(poorest)}”.")
else:
    text = (
        "This cohort is too small to say whether rebalancing helps. No group has "
        f"{enough_patients} {cohort.unit} with cancer and as many without."
    )
page.finding(text, figure="rebalancing_changes", lead=True)

# %%
if worsened := resampled.where(metric="ece", verdict="higher").largest():
    page.finding(
        f"Rebalancing can make the probabilities less trustworthy. That is shown for "
        f"{len(worsened)} of the {ways} ways. At worst, the calibration error "
        f"{moves(worsened.items[0])}."
    )
else:
    page.say("No way of rebalancing is shown to make the probabilities less trustworthy.")
if (by_rule := changes.one(model=PRIOR_RULE, metric="balanced_accuracy")).defined:
    page.say(f"The prior rule keeps the probabilities, and balanced accuracy {moves(by_rule)}.")
