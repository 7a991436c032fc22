# ---
# jupyter:
#   kernelspec:
#     display_name: Python 3 (ipykernel)
#     language: python
#     name: python3
# ---

# %% [markdown]
# # Subgroups: whom does the model fail?
#
# A good average can hide a group for whom a model does not work. This page trains nothing. It takes
# a table of predictions, breaks it down, asks why groups differ, and applies a rule for release.

# %% tags=["parameters"]
study = "demo"
crossings = []  # pairs of attributes; if empty, every pair among the first three
target_sensitivity = 0.95  # for the operating point
prevalence = 0.05  # of cancer where the model would be used

# %%
from itertools import combinations, product

import numpy as np
import pandas as pd

from helpers import limits, plots, words
from helpers.cohort import NOT_RECORDED
from helpers.errors import require
from helpers.estimates import Estimates, derived, rising, select, weighted_sum
from helpers.metrics import ALL, point_scores
from helpers.page import Page
from helpers.predictions import cancer_probability
from helpers.privacy import FEWEST_PATIENTS, masked_count

page = Page(study, "05_subgroup_breakdown", globals())
cohort, bootstrap, predictions = page.cohort, page.bootstrap(), page.predictions()
audited = page.audited(list(predictions))
# Of a user's own models, all are judged unless one is named.
judged = list(predictions) if page.spec.predictions and not page.spec.audited else [audited]
table = predictions[audited]
has_scores = f"p_{cohort.classes[0]}" in table

page.say(f"The audited model is {audited}, on {len(table):,} images. {' '.join(cohort.caveats)}")
if "fusion" in predictions:
    page.repeat_cautions()

# %% [markdown]
# ## Every group, every measure
#
# People with no value for an attribute form a group of their own. Precision, predictive values,
# sensitivity and specificity are for cancer against the rest. Nothing is shown for fewer than five
# patients.

# %%
groups = cohort.subgroups.copy()
attributes = list(groups)
require([name for pair in crossings for name in pair], attributes, "subgroup")
for first, second in crossings or combinations(attributes[:3], 2):
    cells = groups.groupby([first, second], observed=True)
    if cells.ngroups <= 60:
        names = [f"{first} {a} × {second} {b}" for (a, b), _ in cells]
        groups[f"{first} × {second}"] = pd.Categorical.from_codes(cells.ngroup(), names)


def by_group(models, attributes, rest=False):
    """Each model's predictions for each group, or for the other recorded groups."""
    tables = {}
    for model, attribute in product(models, attributes):
        members = groups.loc[predictions[model].index, attribute]
        for group in members.cat.categories:
            rows = ~members.isin([group, NOT_RECORDED]) if rest else members == group
            tables[model, attribute, group] = predictions[model][rows]
    return tables


# %%
keys = ["model", "attribute", "group"]
compared = ["accuracy", "cancer_sensitivity", "cancer_specificity", "cancer_auroc"]
metrics = [
    *compared,
    "cancer_precision",
    "cancer_npv",
    "balanced_accuracy",
    "macro_auroc",
    "ece",
    "brier",
]
metrics += ["recall", "specificity", "precision", "npv"]
cells = {(model, ALL, ALL): each for model, each in predictions.items()}
cells |= by_group(predictions, attributes) | by_group(judged, groups.columns.drop(attributes))
found = bootstrap.evaluate(cells, metrics, keys)
results = found.table
page.save(results, "subgroups")


def labelled(rows):
    label = (rows["attribute"] + " " + rows["group"]).mask(rows["attribute"] == ALL, "everyone")
    label = label.mask(~rows["attribute"].isin([ALL, *attributes]), rows["group"])
    return rows.assign(who=label)


# %%
shown = labelled(select(results, model=judged, attribute=[ALL, *attributes], class_=ALL))
headlines = [
    "cancer_sensitivity",
    "cancer_specificity",
    "cancer_auroc" if has_scores else "accuracy",
]
figure = plots.forests(
    select(shown, metric=headlines), "who", hue="model" if len(judged) > 1 else None
)
title = f"{words.series(judged)} by group, with 95% intervals"
page.figure(
    figure, "subgroups", title, "Forest plots of sensitivity, specificity and AUROC by group."
)

# %%
own = select(shown, model=audited)
sizes = select(own, metric="accuracy").set_index("who")
wide = words.wide(
    select(own, metric=["accuracy", "cancer_precision", "cancer_npv", "balanced_accuracy", "ece"]),
    "who",
    "metric",
    ".2f",
)
wide.insert(0, cohort.unit, sizes["n_patients"].map(masked_count))
page.table(
    wide, f"More measures of {audited}. Balanced accuracy is over the classes that each group has."
)
recalls = labelled(select(results, model=audited, attribute=[ALL, *attributes], metric="recall"))
page.table(words.wide(recalls, "who", "class", ".2f"), "Recall by class.")

# %%
crossed = select(
    results, model=audited, attribute=list(groups.columns.drop(attributes)), metric=headlines
)
crossed = crossed[crossed.groupby(["attribute", "group"])["estimate"].transform("count") > 0]
if len(crossed):
    figure = plots.forests(labelled(crossed), "who")
    page.figure(
        figure, "crossings", f"{audited} where attributes cross", "Forest plots by pair of groups."
    )

# %% [markdown]
# The counts behind these rates are saved too, for checking against other software.


# %%
def two_by_two(rows):
    actual, called = (rows[name].isin(cohort.malignant) for name in ("label", "predicted"))
    counts = {}
    for side, (hit, miss) in {True: ("tp", "fn"), False: ("tn", "fp")}.items():
        if rows["patient_id"][actual == side].nunique() >= FEWEST_PATIENTS:
            counts |= {
                hit: (called[actual == side] == side).sum(),
                miss: (called[actual == side] != side).sum(),
            }
    return counts


counts = [dict(zip(keys, key, strict=True)) | two_by_two(rows) for key, rows in cells.items()]
page.save(pd.DataFrame(counts, columns=[*keys, "tp", "fn", "tn", "fp"]), "confusion")

# %% [markdown]
# An attribute may be recorded more often for worrying lesions. Its groups are then a selected
# sample, and their specificity is measured on the non-cancers that looked most like cancer.

# %%
for attribute in attributes:
    absent = groups.loc[table.index, attribute] == NOT_RECORDED
    rows = cohort.rows.loc[table.index]
    if absent.any() and not absent.all():
        share = bootstrap.evaluate({"absent": rows[absent], "recorded": rows[~absent]}, ["cancer"])
        gap = share.differences("model", [("recorded", "absent")], paired=False).verdicts().iloc[0]
        if gap["verdict"] != "inconclusive":
            without, with_it = share.table["estimate"]
            page.finding(
                f"Whether {attribute} is recorded goes with the label: {with_it:.0%} of images "
                f"with it are cancers, and {without:.0%} of those without."
            )

# %% [markdown]
# ## Gaps against the rest
#
# Each group is compared with the other groups of its attribute. Those with no value recorded are
# not counted among the others: if they were easier, every recorded group would seem to trail. Mean
# recall is taken over the classes that both sides have on five patients or more. A model's
# intervals are corrected as one family. A gap that is inconclusive has not been shown to be absent.

# %%
rest = bootstrap.evaluate(by_group(predictions, attributes, rest=True), [*compared, "recall"], keys)
inside, outside = found.by_keys(), rest.by_keys()
sides = [
    key for key in dict.fromkeys(key[:3] for key in outside) if (*key, ALL, "accuracy") in inside
]


def shared_classes(key):
    both = [(inside[*key, c, "recall"], outside[*key, c, "recall"]) for c in cohort.classes]
    return [
        pair
        for pair in both
        if min(each.n_patients for each in pair) >= FEWEST_PATIENTS
        and not np.isnan(pair[0].value + pair[1].value)
    ]


def gaps_of(key):
    pairs = {metric: (inside[*key, ALL, metric], outside[*key, ALL, metric]) for metric in compared}
    if len(shared := shared_classes(key)) > 1:
        equally = [1 / len(shared)] * len(shared)
        pairs["mean_recall"] = [weighted_sum(side, equally) for side in zip(*shared, strict=True)]
    for metric, pair in pairs.items():
        yield dict(zip(keys, key, strict=True)) | {"metric": metric}, weighted_sum(pair, [1, -1])


gaps = Estimates.of(row for key in sides for row in gaps_of(key))

# %%
if sides:
    called = pd.concat(
        [gaps.where(model=model).verdicts() for model in predictions], ignore_index=True
    )
    page.save(called, "subgroup_gaps")
    shown = labelled(
        select(called, model=judged, metric=[*compared[: 3 + has_scores], "mean_recall"])
    )
    figure = plots.forests(
        shown, "who", hue="model" if len(judged) > 1 else None, reference=0, columns=5
    )
    page.figure(
        figure,
        "gaps",
        "Each group minus the rest, with corrected intervals",
        "Forest plots of gaps.",
    )
    for model in judged:
        behind = select(shown, model=model, verdict="lower")
        size = (
            behind["metric"].map(words.metric_name).astype(str)
            + " "
            + behind["estimate"].map(words.signed).astype(str)
        )
        texts = [
            f"{who} ({', '.join(each)})" for who, each in size.groupby(behind["who"], sort=False)
        ]
        page.finding(
            f"{model} trails the rest, after correction, for {'; '.join(texts)}."
            if texts
            else f"No group is shown to trail under {model} after correction; small groups remain "
            "untested.",
            figure="gaps" if model == audited else None,
        )

# %% [markdown]
# ### Does another model widen or narrow the gaps?
#
# This is the size of each gap under one model minus its size under a baseline, on the same
# resamples. The baseline is the image model where there is one, so the question is what the record
# does.

# %%
baseline = "image" if "image" in predictions else audited
gap_by_key = gaps.by_keys()
changes = []
for (model, *place), gap in gap_by_key.items():
    if model != baseline and place[2] in headlines[:2] and (baseline, *place) in gap_by_key:
        counts = [side[model, *place[:2], ALL, place[2]].n_patients for side in (inside, outside)]
        pair = gap, gap_by_key[baseline, *place]
        change = derived(lambda new, old: abs(new) - abs(old), *pair, interval=min(counts) >= 30)
        changes.append((dict(zip([*keys, "metric"], [model, *place], strict=True)), change))
widening = Estimates.of(changes)

# %%
if widening.items:
    moved = widening.verdicts()
    moved["verdict"] = moved["verdict"].replace({"higher": "wider", "lower": "narrower"})
    page.save(moved, "gap_changes")
    focus = [m for m in dict.fromkeys([*judged, "fusion"]) if m in set(moved["model"])] or list(
        moved["model"].unique()[:3]
    )
    moved = labelled(select(moved, model=focus))
    figure = plots.forests(moved, "who", hue="model", reference=0)
    title = f"Size of each gap minus its size under {baseline}; no interval under 30 patients"
    page.figure(figure, "gap_changes", title, "Forest plots of how gaps change between models.")
    clear = [
        f"{r.verdict} for {r.who} in {words.metric_name(r.metric)} under {r.model}"
        for r in moved.itertuples()
        if r.verdict != "inconclusive"
    ]
    page.say(
        f"Against {baseline}, gaps are "
        + (f"{words.series(clear)}." if clear else "not shown to widen or narrow.")
    )
else:
    page.say("There is no second model, or no group, to compare.")

# %% [markdown]
# ## Case mix, or the model?
#
# An essay by Arthur on a dermatology app noticed that the group with the best accuracy had the
# worst mean sensitivity. A simulation shows how. The made-up model is worse for group B on *both*
# diseases, but B mostly has the easy one.

# %%
rng, simulated = np.random.default_rng(page.spec.seed), {}
for name, (share_easy, easy_recall, hard_recall) in {
    "A": (0.5, 0.95, 0.7),
    "B": (0.95, 0.92, 0.5),
}.items():
    easy = rng.random(20_000) < share_easy
    right = rng.random(len(easy)) < np.where(easy, easy_recall, hard_recall)
    calls = pd.DataFrame({"label": easy, "predicted": easy == right}).replace(
        {True: "easy", False: "hard"}
    )
    scores = point_scores(calls, ["accuracy", "balanced_accuracy"])
    simulated[name] = {
        "has the easy disease": easy.mean(),
        "accuracy": scores["accuracy"],
        "mean sensitivity": scores["balanced_accuracy"],
    }
page.table(pd.DataFrame(simulated).T.rename_axis("group"), "A simulation, not this cohort.")

# %% [markdown]
# So each real gap in accuracy is split in two (Kitagawa's decomposition). The **case mix** part is
# the gap that would remain if both sides had the same recall for each class. The **model** part is
# the gap that would remain if both had the same mix. A class that only one side has counts as case
# mix.


# %%
def model_part(*terms):
    mixes, recalls = np.reshape(terms, (2, 2, len(cohort.classes), -1))
    return np.nansum(mixes.mean(axis=0) * (recalls[0] - recalls[1]), axis=0).squeeze()


def class_shares(tables):
    marked = {
        key: rows[["image_id", "patient_id"]].join(pd.get_dummies(rows["label"], prefix="is"))
        for key, rows in tables.items()
    }
    return bootstrap.evaluate(marked, [f"is_{name}" for name in cohort.classes], keys).by_keys()


mix = [class_shares(by_group([audited], attributes, rest)) for rest in (False, True)]
parts = []
for key in (key for key in sides if key[0] == audited):
    terms = [side[*key, f"is_{name}"] for side in mix for name in cohort.classes]
    terms += [side[*key, name, "recall"] for side in (inside, outside) for name in cohort.classes]
    gap = gap_by_key[*key, "accuracy"]
    enough = min(terms[0].n_patients, terms[len(cohort.classes)].n_patients) >= 30
    from_model = derived(model_part, *terms, like=gap, interval=enough)
    from_mix = derived(np.subtract, gap, from_model, like=gap, interval=enough)
    place = dict(zip(keys, key, strict=True))
    parts += [(place | {"metric": "case mix"}, from_mix), (place | {"metric": "model"}, from_model)]

# %%
if parts:
    split = Estimates.of(parts).verdicts()
    page.save(split, "case_mix")
    split = labelled(split)
    ax = plots.forest(
        split, "who", plots.single(1.3 + 0.17 * len(split)), hue="metric", reference=0
    )
    ax.set_xlabel("part of the gap in accuracy, with corrected intervals (none under 30 patients)")
    plots.legend(ax.figure)
    page.figure(
        ax, "case_mix", f"Where {audited}'s gaps in accuracy come from", "Each gap's two parts."
    )
    clear = split[split["verdict"] != "inconclusive"]
    named = {
        m: words.series(
            f"{r.who} ({words.signed(r.estimate)})" for r in select(clear, metric=m).itertuples()
        )
        for m in ("case mix", "model")
    }
    page.finding(
        f"Gaps in accuracy put down to case mix: {named['case mix']}. To the model: "
        f"{named['model']}."
    )
    both = labelled(select(called, model=audited)).pivot(
        index="who", columns="metric", values="estimate"
    )
    both = both.reindex(columns=["accuracy", "mean_recall"])
    misleading = both.index[(both["accuracy"] > 0) & (both["mean_recall"] < 0)]
    page.say(
        "Ahead on accuracy but behind on mean recall, by point estimates: "
        f"{words.series(misleading)}."
    )

# %% [markdown]
# ## A clinical operating point
#
# A clinic would refer every lesion whose probability of cancer passes a threshold. Each fold's
# threshold is set on the other folds, to reach the target sensitivity there. Predictive values
# depend on how common cancer is, so they are given for the stated prevalence, not this cohort's.

# %%
is_cancer = table["label"].isin(cohort.malignant)
risk = cancer_probability(table, cohort.malignant) if has_scores else None
if has_scores and table["fold"][is_cancer].nunique() > 1:
    cuts = {
        f: risk[is_cancer & (table["fold"] != f)].quantile(
            1 - target_sensitivity, interpolation="lower"
        )
        for f in table["fold"].unique()
    }
    benign = [name for name in cohort.classes if name not in cohort.malignant] or cohort.malignant
    referred = table.assign(
        predicted=np.where(risk >= table["fold"].map(cuts), cohort.malignant[0], benign[0])
    )
    at_point = {
        key: referred.loc[rows.index]
        for key, rows in cells.items()
        if key[0] == audited and key[1] in [ALL, *attributes]
    }
    point = bootstrap.evaluate(at_point, headlines[:2], keys)
    rates = [point.one(attribute=ALL, metric=metric) for metric in headlines[:2]]
    odds = prevalence / (1 - prevalence)
    formulas = {
        "cancer_precision": lambda se, sp: odds * se / (odds * se + 1 - sp),
        "cancer_npv": lambda se, sp: sp / (sp + odds * (1 - se)),
    }
    everyone = {"model": audited, "attribute": ALL, "group": ALL}
    point += Estimates.of(
        (everyone | {"metric": m}, rising(f, *rates)) for m, f in formulas.items()
    )
    page.save(point.table, "operating_point")
    page.table(
        words.wide(labelled(point.table), "who", "metric", ".2f"),
        f"One threshold for all, near {np.median(list(cuts.values())):.3g}.",
    )
    found_there = [words.percent(row) for _, row in select(point.table, attribute=ALL).iterrows()]
    page.finding(
        f"Set to find {target_sensitivity:.0%} of cancers, {audited} finds {found_there[0]} with a "
        f"specificity of {found_there[1]}. At a prevalence of {prevalence:.0%}, {found_there[2]} "
        "of its referrals would be cancer."
    )
else:
    page.say("Setting a threshold needs scores, and cancers in more than one fold.")

# %% [markdown]
# Net benefit counts the cancers referred, less the needless referrals weighted by the odds of the
# threshold, for each lesion in this cohort. A model is useful where it beats both referring
# everyone and referring nobody, which scores zero.

# %%
if has_scores and risk.between(0, 1 + 1e-6).all():
    policies = {
        (policy, cut): table[["image_id", "patient_id"]].assign(
            net_benefit=refer * np.where(is_cancer, 1, -cut / (1 - cut))
        )
        for cut in [0.02, 0.05, 0.1, 0.15, 0.2, 0.3, 0.4, 0.5]
        for policy, refer in {audited: risk >= cut, "refer everyone": True}.items()
    }
    benefit = bootstrap.evaluate(policies, ["net_benefit"], ["model", "threshold"]).table
    page.save(benefit, "net_benefit")
    ax = plots.curves(benefit, "threshold", "model", plots.single(3))
    ax.axhline(0, color="black", linewidth=0.8)
    ax.set(
        xlabel="probability of cancer at which a referral is worthwhile",
        ylabel="net benefit",
        ylim=(-0.05, None),
    )
    ax.legend()
    page.figure(
        ax,
        "net_benefit",
        "Net benefit, with 95% bands",
        "Decision curves for the model and for referring all.",
    )

# %% [markdown]
# ## The release rule
#
# An essay by Spora Health holds that a model which fails one group should not be used at all. Here
# a group **passes** if the lower ends of both its intervals meet the minimums, and **fails** if
# either upper end is below. Otherwise it is **inconclusive**, and so is a group with no cases. A
# model passes only if every group does. The calls are the model's own, not those of the operating
# point above.
#
# "Needed" is about how many patients of that kind, in all, would settle the matter, if the rate
# stayed as it is; for a group with no rate yet, if it matched everyone's.

# %%
release = page.spec.release
minimums = {m: getattr(release, m) for m in headlines[:2]}


def judge(row, least):
    return "passes" if row["low"] >= least else "fails" if row["high"] < least else "inconclusive"


def overall(verdicts):
    return next(v for v in ("fails", "inconclusive", "passes") if v in set(verdicts))


def needed(rate, row):
    """The number of cases at which the interval around `rate` would just clear the minimum."""
    if np.isnan(rate):
        return "unknown"
    least, bound = row["minimum"], row["low" if rate > row["minimum"] else "high"]
    # Wilson's count, or what narrowing the present interval takes if that is more.
    spread = np.fmax(limits.Z95**2 * least * (1 - least), row["n_patients"] * (rate - bound) ** 2)
    cases = spread / max((rate - least) ** 2, 1e-9)
    return f"{np.ceil(cases):,.0f}" if cases < 10_000 else "over 10,000"


# %%
required = attributes if release.attributes is None else release.attributes
named = [(ALL, ALL), *((a, g) for a in required for g in groups[a].cat.categories)]
# Laid out in full first, so that a group with no cases still has its row.
grid = [(model, *group, metric) for model, group, metric in product(predictions, named, minimums)]
measured = select(results, class_=ALL).drop(columns="class")
rule = pd.DataFrame(grid, columns=[*keys, "metric"]).merge(measured, how="left")
rule = rule.fillna({"n_images": 0, "n_patients": 0}).astype({"n_images": int, "n_patients": int})
rule["minimum"] = rule["metric"].map(minimums)
rule["verdict"] = [judge(row, row["minimum"]) for _, row in rule.iterrows()]
rates = rule["estimate"].fillna(rule.groupby(["model", "metric"])["estimate"].transform("first"))
rule["needed"] = pd.Series(map(needed, rates, rule.to_dict("records"))).where(
    rule["verdict"] == "inconclusive", ""
)
page.save(rule, "release")

# %%
page.say(
    "Minimums: "
    + words.series(f"{words.metric_name(m)} {v:.0%}" for m, v in minimums.items())
    + "."
)
for model in judged:
    rows = labelled(select(rule, model=model))
    by_who = rows.groupby("who", sort=False)
    verdicts = by_who["verdict"].agg(overall)
    card = words.wide(rows, "who", "metric", ".2f")
    card.insert(0, "verdict", verdicts)
    for metric, kind in zip(minimums, ["with cancer", "without"], strict=True):
        some = select(rows, metric=metric).set_index("who")
        more = some["needed"].map(lambda cases: cases and f" ({cases} needed)")
        card[f"{cohort.unit} {kind}"] = some["n_patients"].map(masked_count) + more
    caption = f"The release rule for {model}."
    page.table(card.rename_axis("group"), caption, summary=True)
    page.step.note("release", {"model": model, "verdict": overall(verdicts)})
    outcome = overall(verdicts).replace("inconclusive", "does not pass")
    page.finding(
        f"{model} {outcome} the release rule (cancer sensitivity at least "
        f"{release.cancer_sensitivity:.0%} and specificity at least "
        f"{release.cancer_specificity:.0%} in every group). Failing: "
        f"{words.series(verdicts.index[verdicts == 'fails'])}. Inconclusive: "
        f"{words.series(verdicts.index[verdicts == 'inconclusive'])}.",
        lead=True,
    )

# %%
if len(predictions) > len(judged):
    by_who = labelled(rule).groupby(["who", "model"], sort=False)["verdict"].agg(overall)
    page.table(by_who.unstack(sort=False).rename_axis("group"), "The same rule for every model.")
