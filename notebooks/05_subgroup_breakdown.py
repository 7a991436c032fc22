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
enough_patients = 30  # for an interval that can only come from resampling

# %%
from itertools import combinations, product

import numpy as np
import pandas as pd

from lesion_audit.base.errors import require
from lesion_audit.base.privacy import FEWEST_PATIENTS, masked_count
from lesion_audit.data.cohort import NOT_RECORDED
from lesion_audit.models.cross_fitting import cancer_probability
from lesion_audit.report import plots, words
from lesion_audit.report.page import Page
from lesion_audit.stats import small_samples as limits
from lesion_audit.stats.estimates import Estimates, derived, rising, select, weighted_sum
from lesion_audit.stats.metrics import ALL

page = Page(study, "05_subgroup_breakdown", globals())
cohort, bootstrap, predictions = page.cohort, page.bootstrap(), page.predictions()
audited = page.audited(list(predictions), strict=True)
# Of a user's own models, all are judged unless one is named.
judged = list(predictions) if page.spec.predictions and not page.spec.audited else [audited]
table = predictions[audited]
has_scores = f"p_{cohort.classes[0]}" in table
hue = "model" if len(judged) > 1 else None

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
metrics = [*compared, "cancer_precision", "cancer_npv", "balanced_accuracy", "macro_auroc"]
metrics += ["ece", "brier", "recall", "specificity", "precision", "npv"]
cells = {(model, ALL, ALL): each for model, each in predictions.items()}
cells |= by_group(predictions, attributes) | by_group(judged, groups.columns.drop(attributes))
found = bootstrap.evaluate(cells, metrics, keys)
results = found.table
page.save(results, "subgroups")


def labelled(rows):
    label = (rows["attribute"] + " " + rows["group"]).mask(rows["attribute"] == ALL, "everyone")
    label = label.mask(~rows["attribute"].isin([ALL, *attributes]), rows["group"])
    return rows.assign(who=label)


def with_intervals(rows):
    """For a figure, where a bare dot would look the surest."""
    return rows.assign(estimate=rows["estimate"].where(rows["low"].notna()))


# %%
shown = labelled(select(results, model=judged, attribute=[ALL, *attributes], class_=ALL))
sides_of_cancer = ["cancer_sensitivity", "cancer_specificity"]
headlines = [*sides_of_cancer, "cancer_auroc" if has_scores else "accuracy"]
figure = plots.forests(select(shown, metric=headlines), "who", hue=hue)
title = f"{words.series(judged)} by group, with 95% intervals"
page.figure(
    figure, "subgroups", title, "Forest plots of sensitivity, specificity and AUROC by group."
)

# %%
own = select(shown, model=audited)
sizes = select(own, metric="accuracy").set_index("who")
others = ["accuracy", "cancer_precision", "cancer_npv", "balanced_accuracy", "ece"]
wide = words.wide(select(own, metric=others), "who", "metric", ".2f")
wide.insert(0, cohort.unit, sizes["n_patients"].map(masked_count))
page.table(
    wide, f"More measures of {audited}. Balanced accuracy is over the classes that each group has."
)
recalls = labelled(select(results, model=audited, attribute=[ALL, *attributes], metric="recall"))
page.table(words.wide(recalls, "who", "class", ".2f"), "Recall by class.")

# %% [markdown]
# Where two attributes cross, a pair of groups is drawn if it has enough cancers and enough other
# lesions to be scored on both. Every pair is in the saved table.

# %%
pairs = list(groups.columns.drop(attributes))
crossed = select(results, model=audited, attribute=pairs, metric=headlines)
scored = crossed.groupby(["attribute", "group"])["estimate"].transform("count")
if len(crossed := crossed[scored == len(headlines)]):
    alt = "Forest plots of sensitivity, specificity and AUROC for each pair of groups."
    title = f"{audited} where attributes cross"
    page.figure(plots.forests(labelled(crossed), "who"), "crossings", title, alt)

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
    called = pd.concat([gaps.where(model=m).verdicts() for m in predictions], ignore_index=True)
    page.save(called, "subgroup_gaps")
    drawn = [*compared[: 3 + has_scores], "mean_recall"]
    shown = labelled(select(called, model=judged, metric=drawn))
    figure = plots.forests(shown, "who", hue=hue, reference=0, columns=5)
    title = "Each group minus the rest, with corrected intervals"
    page.figure(figure, "gaps", title, "Forest plots of each group's gap, a panel a measure.")

# %%
READINGS = {
    ("cancer_sensitivity", "lower"): "finds fewer of the cancers",
    ("cancer_sensitivity", "higher"): "finds more of the cancers",
    ("cancer_specificity", "lower"): "clears fewer of the other lesions",
}
for model in judged if sides else ():
    clauses, own = [], select(shown, model=model)
    for (metric, verdict), reading in READINGS.items():
        if len(rows := select(own, metric=metric, verdict=verdict)):
            clauses.append(f"{reading} for {words.each(rows, '{who} by {change}')}")
    behind = select(own, verdict="lower")
    for metric, rows in behind[~behind["metric"].isin(sides_of_cancer)].groupby("metric"):
        clauses.append(f"trails in {words.metric_name(metric)} for {words.series(rows['who'])}")
    text = f"No group is shown to trail under {model}; small groups remain untested."
    if clauses:
        text = f"Against the other groups, and after correction, {model} {'. It '.join(clauses)}."
    page.finding(text, figure="gaps" if model == audited else None, lead=model == audited)

# %% [markdown]
# ### Does another model widen or narrow the gaps?
#
# This is the size of each gap under one model minus its size under a baseline, on the same
# resamples. The baseline is the image model where there is one, and otherwise the audited model.

# %%
baseline = "image" if "image" in predictions else audited
gap_by_key = gaps.by_keys()
changes = []
for (model, *place), gap in gap_by_key.items():
    if model != baseline and place[2] in sides_of_cancer and (baseline, *place) in gap_by_key:
        counts = [side[model, *place[:2], ALL, place[2]].n_patients for side in (inside, outside)]
        pair = gap, gap_by_key[baseline, *place]
        enough = min(counts) >= enough_patients
        change = derived(lambda new, old: abs(new) - abs(old), *pair, interval=enough)
        changes.append((dict(zip([*keys, "metric"], [model, *place], strict=True)), change))
widening = Estimates.of(changes)

# %%
if widening.items:
    moved = widening.verdicts()
    moved["verdict"] = moved["verdict"].replace({"higher": "wider", "lower": "narrower"})
    page.save(moved, "gap_changes")
    others = list(moved["model"].unique())
    focus = [model for model in others if model in [*judged, "fusion"]] or others[:3]
    moved = labelled(select(moved, model=focus))
    figure = plots.forests(with_intervals(moved), "who", hue="model", reference=0)
    title = f"Size of each gap minus its size under {baseline}"
    page.figure(figure, "gap_changes", title, "Forest plots of how gaps change between models.")
    clear = moved[moved["verdict"] != "inconclusive"]
    said = words.each(clear, "{verdict} for {who} in {metric} under {model}", "")
    page.say(f"Against {baseline}, gaps are {said or 'not shown to widen or narrow'}.")
else:
    page.say("There is no second model, or no group, to compare.")

# %% [markdown]
# ## Case mix, or the model?
#
# An essay on Arthur's blog, about a dermatology app, noticed that the group with
# the best accuracy had the worst mean sensitivity. A simulation shows how. The made-up model is
# worse for group B on *both* diseases, but B mostly has the easy one.

# %%
rng = np.random.default_rng(page.spec.seed)


def simulate(share_easy, easy_recall, hard_recall):
    easy = rng.random(20_000) < share_easy
    right = rng.random(len(easy)) < np.where(easy, easy_recall, hard_recall)
    mean_recall = (right[easy].mean() + right[~easy].mean()) / 2
    return {
        "has the easy disease": easy.mean(),
        "accuracy": right.mean(),
        "mean sensitivity": mean_recall,
    }


simulated = pd.DataFrame({"A": simulate(0.5, 0.95, 0.7), "B": simulate(0.95, 0.92, 0.5)}).T
page.table(simulated.rename_axis("group"), "A simulation, not this cohort.")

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


# %%
mix = [class_shares(by_group([audited], attributes, rest)) for rest in (False, True)]
parts = []
for key in (key for key in sides if key[0] == audited):
    terms = [side[*key, f"is_{name}"] for side in mix for name in cohort.classes]
    terms += [side[*key, name, "recall"] for side in (inside, outside) for name in cohort.classes]
    gap = gap_by_key[*key, "accuracy"]
    enough = min(terms[0].n_patients, terms[len(cohort.classes)].n_patients) >= enough_patients
    from_model = derived(model_part, *terms, like=gap, interval=enough)
    from_mix = derived(np.subtract, gap, from_model, like=gap, interval=enough)
    place = dict(zip(keys, key, strict=True))
    parts += [(place | {"metric": "case mix"}, from_mix), (place | {"metric": "model"}, from_model)]

# %%
if parts:
    split = Estimates.of(parts).verdicts()
    page.save(split, "case_mix")
    split = with_intervals(labelled(split))
    ax = plots.single(1.3 + 0.17 * len(split))
    plots.forest(split, "who", ax, hue="metric", reference=0)
    ax.set_xlabel("part of the gap in accuracy, with corrected intervals")
    plots.legend(ax.figure)
    title = f"Where {audited}'s gaps in accuracy come from"
    page.figure(ax, "case_mix", title, "Each group's gap, split into case mix and the model.")

# %%
if parts:
    cause = split["metric"].map({"case mix": "its case mix", "model": "the model"})
    effect = split["verdict"].map({"higher": "raised", "lower": "lowered"})
    clear = split.assign(cause=cause, effect=effect).dropna(subset="effect")
    said = [
        f"{effect} by {cause} for {words.series(rows['who'])}"
        for (effect, cause), rows in clear.groupby(["effect", "cause"])
    ]
    page.finding(
        f"Accuracy is {'; '.join(said)}." if said else "No gap in accuracy has a clear cause."
    )
    both = labelled(select(called, model=audited)).pivot(index="who", columns="metric")["estimate"]
    both = both.reindex(columns=["accuracy", "mean_recall"])
    misleading = words.series(both.index[(both["accuracy"] > 0) & (both["mean_recall"] < 0)])
    page.say(f"Ahead on accuracy but behind on mean recall, by point estimates: {misleading}.")

# %% [markdown]
# ## A clinical operating point
#
# A clinic would refer every lesion whose probability of cancer passes a threshold. Each fold's
# threshold is set on the other folds, to reach the target sensitivity there. Predictive values
# depend on how common cancer is, so they are given for the stated prevalence, not this cohort's.

# %%
is_cancer, fold = table["label"].isin(cohort.malignant), table["fold"]
risk = cancer_probability(table, cohort.malignant) if has_scores else None
can_set_threshold = has_scores and fold[is_cancer].nunique() > 1
if can_set_threshold:
    cuts = {
        f: risk[is_cancer & (fold != f)].quantile(1 - target_sensitivity, interpolation="lower")
        for f in fold.unique()
    }
    benign = [name for name in cohort.classes if name not in cohort.malignant] or cohort.malignant
    referred = table.assign(
        predicted=np.where(risk >= fold.map(cuts), cohort.malignant[0], benign[0])
    )
    at_point = {(audited, ALL, ALL): table} | by_group([audited], attributes)
    at_point = {key: referred.loc[rows.index] for key, rows in at_point.items()}
    point = bootstrap.evaluate(at_point, sides_of_cancer, keys)
else:
    page.say("Setting a threshold needs scores, and cancers in more than one fold.")

# %%
odds = prevalence / (1 - prevalence)
bayes = {
    "cancer_precision": lambda found, cleared: odds * found / (odds * found + 1 - cleared),
    "cancer_npv": lambda found, cleared: cleared / (cleared + odds * (1 - found)),
}
if can_set_threshold:
    rates = point.where(attribute=ALL).items
    everyone = {"model": audited, "attribute": ALL, "group": ALL}
    point += Estimates.of((everyone | {"metric": m}, rising(f, *rates)) for m, f in bayes.items())
    page.save(point.table, "operating_point")
    caption = f"One threshold for all, near {np.median(list(cuts.values())):.3g}."
    page.table(words.wide(labelled(point.table), "who", "metric"), caption)
    there = [words.percent(row) for _, row in select(point.table, attribute=ALL).iterrows()]
    page.finding(
        f"Set to find {target_sensitivity:.0%} of cancers, {audited} finds {there[0]} with a "
        f"specificity of {there[1]}. At a prevalence of {prevalence:.0%}, and with non-cancers "
        f"like these, {there[2]} of its referrals would be cancer."
    )

# %% [markdown]
# Net benefit counts the cancers referred, less the needless referrals weighted by the odds of the
# threshold, for each lesion at this cohort's own share of cancers. A model is useful where it beats
# both referring everyone and referring nobody, which scores zero.

# %%
has_probabilities = has_scores and risk.between(0, 1 + 1e-6).all()
if has_probabilities:
    policies = {
        (policy, cut): table[["image_id", "patient_id"]].assign(
            net_benefit=refer * np.where(is_cancer, 1, -cut / (1 - cut))
        )
        for cut in [0.02, 0.05, 0.1, 0.15, 0.2, 0.3, 0.4, 0.5]
        for policy, refer in {audited: risk >= cut, "refer everyone": True}.items()
    }
    benefit = bootstrap.evaluate(policies, ["net_benefit"], ["model", "threshold"])
    page.save(benefit.table, "net_benefit")

# %%
if has_probabilities:
    ax = plots.curves(benefit.table, "threshold", "model", plots.single(3))
    ax.axhline(0, color="black", linewidth=0.8)
    ax.set(xlabel="probability of cancer at which a referral is worthwhile", ylabel="net benefit")
    ax.set_ylim(-0.05, None)
    ax.legend()
    alt = "Decision curves for the model and for referring everyone."
    page.figure(ax, "net_benefit", "Net benefit, with 95% bands", alt)
    lead = benefit.differences("model", [(audited, "refer everyone")]).verdicts()
    better = words.each(select(lead, verdict="higher"), "{threshold:.0%}")
    page.say(f"Thresholds at which {audited} is shown to beat referring everyone: {better}.")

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
minimums = {m: getattr(release, m) for m in sides_of_cancer}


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
def card(rows):
    """A line a group: its verdict, its two rates, and the patients it has and would need."""
    lines = words.wide(rows, "who", "metric", ".2f")
    lines.insert(0, "verdict", rows.groupby("who")["verdict"].agg(overall))
    for metric, kind in zip(minimums, ["with cancer", "without"], strict=True):
        some = select(rows, metric=metric).set_index("who")
        more = some["needed"].map(lambda cases: cases and f" ({cases} needed)")
        lines[f"{cohort.unit} {kind}"] = some["n_patients"].map(masked_count) + more
    return lines.rename_axis("group")


# %%
demands = words.series(f"{words.metric_name(m)} of {v:.0%}" for m, v in minimums.items())
OPENINGS = {"passes": "meets", "fails": "fails", "inconclusive": "is not shown to meet"}
for model in judged:
    lines = card(labelled(select(rule, model=model)))
    page.table(lines, f"The release rule for {model}.", summary=True)
    verdict = overall(lines["verdict"])
    page.step.note("release", {"model": model, "verdict": verdict})
    text = f"{model} {OPENINGS[verdict]} this study's release rule: {demands} in every group."
    for kind, opening in [("fails", "It fails for"), ("inconclusive", "More cases are needed for")]:
        if len(who := lines.index[lines["verdict"] == kind]):
            text += f" {opening} {words.series(who)}."
    page.finding(text, lead=True)

# %%
if len(predictions) > len(judged):
    by_who = labelled(rule).groupby(["who", "model"], sort=False)["verdict"].agg(overall)
    page.table(by_who.unstack(sort=False).rename_axis("group"), "The same rule for every model.")
    failing = select(rule, verdict="fails")["model"].unique()
    page.finding(f"Models that fail the rule for some group: {words.series(failing)}.")
