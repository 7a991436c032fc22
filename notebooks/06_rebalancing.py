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

# %% tags=["parameters"]
study = "demo"
attribute = ""  # the subgroup to balance; if empty, tone or else the first
components = 64  # of the image features, for the simple model
smallest_cell = 20  # under-sampling goes no lower, or one rare cell would empty the rest
enough_patients = 20  # a group needs this many with cancer, and without, to be ranked

# %%
import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator
from sklearn.decomposition import PCA

from lesion_audit.base.errors import require
from lesion_audit.data.splits import tested
from lesion_audit.models import reference as models
from lesion_audit.models.cross_fitting import cross_fit
from lesion_audit.report import plots, words
from lesion_audit.report.page import Page
from lesion_audit.stats.estimates import Estimates, derived, pick, select
from lesion_audit.stats.metrics import ALL
from lesion_audit.vision.features import image_features

page = Page(study, "06_rebalancing", globals())
cohort, bootstrap, seed = page.cohort, page.bootstrap(), page.spec.seed
choices = (
    cohort.subgroups
    if cohort.subgroups.shape[1]
    else pd.DataFrame({"everyone": ALL}, cohort.rows.index)
)
name = attribute or ("tone" if "tone" in choices else choices.columns[0])
require([name], choices, "subgroup")
group = choices[name].astype("category")

# %% [markdown]
# The simple model is logistic regression on the main components of the image features, or on the
# fields if there are no photos. The group decides which rows are drawn, but is not an input. All
# resampling happens inside the training folds. Making every class-and-group cell equal also shifts
# the class mix wherever a group lacks some classes, as "not recorded" often does.

# %%
photo, inputs = None, cohort.fields

# %% tags=["needs-photos"]
features, photo, inputs = image_features(cohort), {}, cohort.fields[[]]
for fold in tested(cohort.folds):
    train = features[cohort.folds != fold]
    reducer = PCA(min(components, len(train) // 4), svd_solver="randomized", random_state=seed)
    reducer.fit(train)
    photo[fold] = pd.DataFrame(reducer.transform(features), features.index).add_prefix("image:")


# %%
class Rebalanced(BaseEstimator):
    def __init__(self, method=None, by_group=False):
        self.method, self.by_group = method, by_group

    def fit(self, X, y):
        rng, rows = np.random.default_rng(seed), pd.Series(range(len(y)))
        cells = rows.groupby([y, X["(group)"]] if self.by_group else y, observed=True)
        sizes, weight = cells.size(), np.ones(len(y))
        if self.method == "over-sample":
            rows = np.concatenate(
                [np.resize(rng.permutation(cell), sizes.max()) for _, cell in cells]
            )
        elif self.method == "under-sample":
            rows = np.concatenate(
                [rng.permutation(cell)[: max(sizes.min(), smallest_cell)] for _, cell in cells]
            )
        elif self.method == "reweight":
            weight = (sizes.mean() / cells.transform("size")).to_numpy()
        self.model_ = models.logistic().fit(
            X.drop(columns="(group)").iloc[rows],
            y[rows],
            logisticregression__sample_weight=weight[rows],
        )
        self.classes_ = self.model_.classes_
        return self

    def predict_proba(self, X):
        return self.model_.predict_proba(X.drop(columns="(group)"))


# %% [markdown]
# As in the essay, each model calls its likeliest class. One more arm leaves the data alone and
# changes only the decision, dividing each probability by its training prior, as the other pages do.

# %%
BASE, PRIOR_RULE = "untouched", "untouched, prior rule"
arms = {BASE: Rebalanced(), PRIOR_RULE: Rebalanced()}
for by_group, cells in [(False, "class"), (True, f"class and {name}")]:
    arms |= {
        f"{m} by {cells}": Rebalanced(m, by_group)
        for m in ("over-sample", "under-sample", "reweight")
    }
given = inputs.assign(**{"(group)": group})
predictions = {
    arm: cross_fit(cohort, model, photo, given, balanced=arm != PRIOR_RULE).predict()
    for arm, model in arms.items()
}

# %%
rates = ["cancer_sensitivity", "cancer_specificity"]
tables = {(arm, ALL): table for arm, table in predictions.items()}
tables |= {
    (arm, g): table[group == g] for arm, table in predictions.items() for g in group.cat.categories
}
scores = bootstrap.evaluate(
    tables, [*rates, "balanced_accuracy", "accuracy", "ece"], ["model", "group"]
)
page.save(scores.table, "rebalancing")

# %% [markdown]
# ## What happens to each group?

# %%
by_group = select(scores.table, metric=rates, group=list(group.cat.categories[:7]))
figure = plots.forests(by_group, "model", hue="group")
page.figure(
    figure,
    "rebalancing",
    f"Each remedy, by {name}, with 95% intervals",
    "Sensitivity and specificity by group.",
)

# %% [markdown]
# ## The worst group, and the price
#
# Sensitivity can always be bought with specificity, so a group is scored by the mean of the two.
# The worst group is found anew in each resample. Changes are against the untouched model, and
# corrected as one family.

# %%
sizes = (
    select(scores.table, model=BASE, metric=rates).groupby("group", sort=False)["n_patients"].min()
)
ranked = [g for g in group.cat.categories if sizes.get(g, 0) >= enough_patients]


def worst(*terms):
    return np.reshape(terms, (len(ranked), 2, -1)).mean(axis=1).min(axis=0).squeeze()


overall = scores.where(group=ALL, metric=["balanced_accuracy", "accuracy", "ece"])
if ranked:
    lowest = []
    for arm in arms:
        terms = [scores.one(model=arm, group=g, metric=m) for g in ranked for m in rates]
        everyone = overall.one(model=arm, metric="accuracy")
        lowest.append(
            (
                {"model": arm, "group": ALL, "metric": "worst_group"},
                derived(worst, *terms, like=everyone),
            )
        )
    overall = Estimates.of(lowest) + overall

# %%
changes = overall.differences("model", [(arm, BASE) for arm in list(arms)[1:]]).verdicts()
page.save(changes, "rebalancing_changes")
page.table(words.wide(overall.table, "model", "metric"), "Each remedy on the whole cohort.")
title = "Each remedy minus the untouched model; for calibration error, lower is better"
page.figure(
    plots.forests(changes, "model", reference=0),
    "rebalancing_changes",
    title,
    "Paired changes in four measures.",
)


# %%
def those(metric, verdict):
    return words.series(
        select(changes, metric=metric, verdict=verdict)["model"].map("“{}”".format), "none"
    )


if ranked:
    page.finding(
        f"For a simple logistic model, the worst of the {name} groups {words.series(ranked)} has "
        "a mean of cancer sensitivity and specificity of "
        f"{words.interval(pick(overall.table, model=BASE, metric='worst_group'))}. Shown to raise "
        f"it: {those('worst_group', 'higher')}. Shown to lower it: "
        f"{those('worst_group', 'lower')}.",
        figure="rebalancing_changes",
    )
if unranked := [g for g in group.cat.categories if g not in ranked]:
    page.finding(
        f"Too few cases to rank: {words.series(unranked)}. No resampling can supply patients who "
        "are not there."
    )
harmed = len(select(changes, metric="ece", verdict="higher"))
rule = pick(changes, model=PRIOR_RULE, metric="balanced_accuracy")
page.finding(
    f"{harmed} of {len(arms) - 2} ways of rebalancing are shown to worsen calibration. The prior "
    f"rule leaves the probabilities alone and moves balanced accuracy by {words.change(rule)}."
)
