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
# The equity essay by Spora Health recommends a simple model, trained on data resampled so that
# every class and group is equally common. This page tries that, and counts what it costs.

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
# The simple model is logistic regression on the main components of the image features, or on the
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
# There are three ways to make cells equal: repeat the rows of the small ones, drop rows of the
# large ones, or weight them. A cell is a class, or a class within a group. The group decides which
# rows are drawn, but is not an input, and all resampling happens inside the training folds.
#
# Making every class-and-group cell equal also shifts the class mix wherever a group lacks some
# classes, as "not recorded" often does.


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
# As in the essay, each model calls its likeliest class. One more arm leaves the data alone and
# changes only the decision, dividing each probability by its training prior, as the other pages do.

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
RATES, OVERALL = (
    ["cancer_sensitivity", "cancer_specificity"],
    ["balanced_accuracy", "accuracy", "ece"],
)
predictions = {arm: fit.predict() for arm, fit in fits.items()}
scores = bootstrap.evaluate(predictions, [*RATES, *OVERALL], by=group)
page.save(scores, "rebalancing")
figure = scores.where(metric=RATES, group=group.cat.categories[:7]).plot("model", hue="group")
title = f"Each remedy, by {balanced}, with 95% intervals"
page.figure(figure, "rebalancing", title, "Sensitivity and specificity by group.")

# %% [markdown]
# ## The worst group, and the price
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
page.table(overall.wide("model"), "Each remedy on the whole cohort.")

# %% [markdown]
# Changes are against the untouched model, paired, and corrected as one family.

# %%
changes = overall.differences("model", [(arm, BASE) for arm in fits if arm != BASE]).verdicts()
page.save(changes, "rebalancing_changes")
title = "Each remedy minus the untouched model; for calibration error, lower is better"
page.figure(
    changes.plot("model", reference=0),
    "rebalancing_changes",
    title,
    "Paired changes in four measures.",
)

# %%
if ranked:
    raised, lowered = (
        changes.where(metric="worst_group", verdict=v).listed("“{model}”")
        for v in ("higher", "lower")
    )
    page.finding(
        f"For a simple logistic model, the worst of the {balanced} groups {words.series(ranked)} "
        "has "
        f"a mean of cancer sensitivity and specificity of {worst.one(model=BASE)}. Shown to raise "
        f"it: {raised}. Shown to lower it: {lowered}.",
        figure="rebalancing_changes",
    )
if unranked := [name for name in group.cat.categories if name not in ranked]:
    page.finding(
        f"Too few cases to rank: {words.series(unranked)}. No resampling can supply patients who "
        "are not there."
    )

# %%
page.finding(
    f"{len(changes.where(metric='ece', verdict='higher'))} of {len(fits) - 2} ways of rebalancing "
    "are shown to worsen calibration. The prior rule leaves the probabilities alone and moves "
    f"balanced accuracy by {changes.one(model=PRIOR_RULE, metric='balanced_accuracy'):+.3f}."
)
