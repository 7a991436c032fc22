# ---
# jupyter:
#   kernelspec:
#     display_name: Python 3 (ipykernel)
#     language: python
#     name: python3
# ---

# %% [markdown]
# # Feature randomization: which fields help which diagnosis?
#
# Willem et al. (JMIR, 2025) retrain a fusion model with one field at a time replaced by random
# values, and ask the data's collectors how each field came about. This page does both, and adds
# what is needed to tell an effect from noise.

# %% tags=["parameters"]
study = "demo"
backbone = "resnet18.a1_in1k"
tuned_blocks = 0  # how many of the backbone's last blocks learn too; -1 for every layer
protocols = ["patients", "paper"]  # the first is analysed in full
seeds = 5
epochs = 12
batch = 64
bins = 5  # for each numeric field
groups = {}  # name: fields that stand in for one another, randomized together
only_arms = []  # all of them, if empty
margin = 0.01  # an AUROC change within this is negligible
most_missing = 0.2  # a field blank or unknown more often than this is reviewed
strongest_proxy = 0.3  # so is one this closely tied to a subgroup (Cramér's V)

# %%
from collections import Counter
from dataclasses import replace

import numpy as np
import pandas as pd
from sklearn.model_selection import train_test_split

from lesion_audit.base.errors import AuditError, require
from lesion_audit.data.cohort import NOT_RECORDED
from lesion_audit.models import reference as models
from lesion_audit.models.cross_fitting import cross_fit, image_scores, one_hot, predictions_table
from lesion_audit.models.fields import association, known, level_codes
from lesion_audit.report import plots, words
from lesion_audit.report.page import Page
from lesion_audit.stats.bootstrap import FEW_FOR_AUROC, Bootstrap
from lesion_audit.stats.estimates import pick, select
from lesion_audit.vision.features import FINAL_LAYER, image_features
from lesion_audit.vision.networks import TokenFusion
from lesion_audit.vision.tasks import together, train_all
from lesion_audit.vision.training import Job, Pictures, Schedule

page = Page(study, "02_feature_randomization", globals())
seed = page.spec.seed

# %% [markdown] tags=["needs-photos", "needs-fields"]
# ## The experiment
#
# Only records with no blank are used, as in the paper, so a missing form cannot leak the label. An
# unknown marker stays, as one of a field's values.
#
# An *arm* is a set of fields to randomize. Besides each field and group there are two outer arms,
# a control that randomizes a field we made of pure noise, and an arm for the fields that the ledger
# (below) speaks against.

# %% tags=["needs-photos", "needs-fields"]
if page.cohort.complete.sum() < 50:
    raise AuditError("Under 50 records have no blank. Name fewer fields, or drop this notebook.")
cohort = page.cohort.subset(page.cohort.complete)
names, ledger = list(cohort.fields), page.spec.ledger
concerns = {n: set(e.concerns or []) for n, e in ledger.items() if not e.contradicted}
doubted = [n for n in names if {"irrelevant", "unreliable", "shorthand"} & concerns.get(n, set())]

# %% tags=["needs-photos", "needs-fields"]
NOISE, DOUBTED = "noise (control)", "doubted by the ledger"
arms = {"all_unchanged": [], "all_random": [*names, NOISE]} | {name: [name] for name in names}
arms |= {f"{name} (group)": members for name, members in groups.items()} | {NOISE: [NOISE]}
if doubted:
    arms[DOUBTED] = doubted
require([name for members in groups.values() for name in members], names, "field")
require(only_arms, arms, "arm")
require(protocols, ["patients", "paper"], "protocol")
arms = {a: m for a, m in arms.items() if a in (only_arms or arms) or a.startswith("all_")}
page.say(
    f"{len(cohort):,} complete records of {cohort.rows['patient_id'].nunique():,} {cohort.unit}; "
    f"{len(arms)} arms, each retrained with {words.count(seeds, 'seeds')}."
)

# %% [markdown] tags=["needs-photos", "needs-fields"]
# A random value is somebody else's real one. A field that belongs to the patient is swapped between
# patients, so that it stays the same across a patient's photos; the rest are swapped between
# lesions. A field belongs to the patient if it is constant for 85% of those with several lesions,
# which lets an age tick over between visits.

# %% tags=["needs-photos", "needs-fields"]
patient = cohort.rows.groupby("patient_id").ngroup()
lesion = cohort.rows.groupby([patient, cohort.rows.get("lesion_id", cohort.rows.index)]).ngroup()
has_several = lesion.groupby(patient).nunique() > 1
constant = cohort.fields.groupby(patient).nunique(dropna=False)[has_several] == 1
of_patient = [*constant.columns[constant.mean() >= 0.85], NOISE]
page.say(f"Swapped between patients: {words.series(of_patient, most=40)}.")


def swapped(column, rng):
    unit = (patient if column.name in of_patient else lesion).to_numpy()
    first_row = np.unique(unit, return_index=True)[1]
    return column.iloc[rng.permutation(first_row)[unit]].set_axis(column.index)


# %% [markdown] tags=["needs-photos", "needs-fields"]
# Each seed draws fresh random values, for training and test rows alike.

# %% tags=["needs-photos", "needs-fields"]
real, random = [], []
for number in range(seeds):
    rng = np.random.default_rng([seed, number])
    noise = rng.choice(list("abcd"), patient.max() + 1)[pd.factorize(patient)[0]]
    real.append(cohort.fields.assign(**{NOISE: pd.Categorical(noise)}))
    random.append(pd.DataFrame({name: swapped(column, rng) for name, column in real[-1].items()}))
is_random = np.array([real[0].columns.isin(members) for members in arms.values()])


def field_codes(train):
    """Seeds x arms x rows x fields, with numbers binned on the training rows; and level counts."""
    coded = [
        [level_codes(t, real[n].iloc[train], bins) for t in (random[n], real[n])]
        for n in range(seeds)
    ]
    codes = np.stack([np.where(is_random[:, None], *pair) for pair in coded])
    return codes, (np.max(coded, axis=(0, 1, 2)).astype(int) + 1).tolist()


# %% [markdown] tags=["needs-photos", "needs-fields"]
# The paper does not define its fusion layer; this is our reading. Each field is a label-smoothed
# one-hot vector, embedded as one token, and a class query attends over those and the image's
# tokens.

# %% tags=["needs-photos", "needs-fields"]
page.source(TokenFusion.forward)

# %% [markdown] tags=["needs-photos", "needs-fields"]
# Two protocols divide the rows. Under **patients**, every record is tested once, by a model that
# never saw its patient. Under **paper**, images are split 70/15/15 at random, training stops early
# on the validation part, runs are pooled and images are resampled.

# %% tags=["needs-photos", "needs-fields"]
labels = cohort.rows["label"].cat.codes.to_numpy()
pictures = Pictures.of(page.study, cohort.rows["photo"], backbone, FINAL_LAYER, tuned_blocks)


def splits(protocol):
    """Training, test and validation rows."""
    if protocol == "patients":
        folds = cohort.folds.to_numpy()
        return [
            (np.flatnonzero(folds != f), np.flatnonzero(folds == f), None) for f in np.unique(folds)
        ]
    rest = np.arange(len(cohort))
    parts = []
    for _ in ("test", "validation"):
        strata = labels[rest] if np.unique_counts(labels[rest]).counts.min() > 1 else None
        size = max(round(0.15 * len(cohort)), len(cohort.classes))
        rest, part = train_test_split(rest, test_size=size, stratify=strata, random_state=seed)
        parts.append(np.sort(part))
    return [(np.sort(rest), *parts)]


# %% [markdown] tags=["needs-photos", "needs-fields"]
# Every arm is retrained on every split. For a later comparison, the unchanged arm's model is also
# shown each other arm's test rows.


# %% tags=["needs-photos", "needs-fields"]
def plan(protocol):
    """Each training job, its seeds and arms, and every arm's codes for its test rows."""
    width, size = pictures.tokens.shape[2], len(cohort.classes)
    for train, test, validation in splits(protocol):
        codes, levels = field_codes(train)
        for some_seeds, some_arms in together(seeds, len(arms), tuned=bool(tuned_blocks)):
            starts = [1000 * seed + number for number in some_seeds]
            head = TokenFusion(starts, len(some_arms), width, levels, size)
            own = codes[np.ix_(some_seeds, some_arms)]
            job = Job(head, pictures, labels, train, test, validation, own, Schedule(epochs, batch))
            yield job, some_seeds, some_arms, codes[np.ix_(some_seeds, range(len(arms)), test)]


# %% tags=["needs-photos", "needs-fields"]
def run(protocol):
    """Test probabilities, seeds x arms x rows x classes: retrained, and merely shuffled at test."""
    planned = list(plan(protocol))
    shape = seeds, len(arms), len(cohort), len(cohort.classes)
    retrained, permuted = np.full((2, *shape), np.nan, dtype=np.float32)
    fits = train_all([job for job, *_ in planned], page.study)
    for (job, some_seeds, some_arms, every_arm), fit in zip(planned, fits, strict=True):
        tokens, own = fit.test_tokens(job), every_arm[:, some_arms]
        retrained[np.ix_(some_seeds, some_arms, job.test)] = fit.probabilities(tokens, own)
        if 0 in some_arms:
            unchanged = replace(fit, head=fit.head.as_first_arm(len(arms)))
            place = np.ix_(some_seeds, range(len(arms)), job.test)
            permuted[place] = unchanged.probabilities(tokens, every_arm)
    return retrained, permuted


# %% [markdown] tags=["needs-photos", "needs-fields"]
# Each arm and seed ends in an ordinary predictions table, scored as its protocol says.


# %% tags=["needs-photos", "needs-fields"]
def as_tables(probabilities):
    tested = ~np.isnan(probabilities[0, 0, :, 0])
    rows, prior = cohort.rows.index[tested], one_hot(cohort).mean(axis=0)
    return {
        (arm, number): predictions_table(
            cohort, rows, 0, probabilities[number, place, tested], prior
        )
        for place, arm in enumerate(arms)
        for number in range(seeds)
    }


def pooled(tables, arm):
    return pd.concat([tables[arm, number] for number in range(seeds)])


def score(tables, protocol, metrics=("auroc", "macro_auroc")):
    if protocol == "patients":  # seeds are averaged, and their spread widens the interval
        return page.bootstrap(cohort).evaluate(tables, metrics, ["arm", "seed"]).mean_over("seed")
    by_image = {a: pooled(tables, a).assign(patient_id=lambda t: t["image_id"]) for a in arms}
    images = Bootstrap(by_image["all_random"]["image_id"], (), cohort.resamples, seed)
    return images.evaluate(by_image, metrics, "arm")


# %% tags=["needs-photos", "needs-fields"]
outputs = {protocol: run(protocol) for protocol in protocols}
scores = {protocol: score(as_tables(outputs[protocol][0]), protocol) for protocol in protocols}
main = protocols[0]
aurocs, tables = scores[main], as_tables(outputs[main][0])
page.save(aurocs.table, "randomization")
for other in protocols[1:]:
    page.save(scores[other].table, f"randomization_{other}_protocol")

# %% [markdown] tags=["needs-photos", "needs-fields"]
# ## Does the model learn from the record at all?
#
# An undertrained model would make every field look useless. So the unchanged arm should beat the
# all-random one, which is the primary comparison, and come close to ordinary logistic fusion with
# the same backbone on the same rows.

# %% tags=["needs-photos", "needs-fields"]
photo = image_scores(cohort, image_features(cohort, backbone))
logistic = cross_fit(cohort, models.logistic(), photo, cohort.fields).predict()
tested = logistic.loc[tables["all_unchanged", 0].index]
yardstick = page.bootstrap(cohort).evaluate({"logistic": tested}, ["macro_auroc"]).table
page.save(yardstick, "randomization_yardstick")

# %% tags=["needs-photos", "needs-fields"]
effects = aurocs.differences("arm", [("all_unchanged", arm) for arm in list(arms)[1:]])
overall = effects.where(versus="all_random", metric="macro_auroc").verdicts().iloc[0]
unchanged = pick(aurocs.table, arm="all_unchanged", metric="macro_auroc")
page.finding(
    f"With every field intact, macro AUROC is {words.interval(unchanged)}, which is "
    f"{words.change(overall)} above all fields random"
    + ("" if overall["verdict"] == "higher" else "; that does not show that the record helps")
    + f". Logistic fusion on the same rows reaches {words.each(yardstick, '{interval}')}."
    + (" This is the paper's protocol, which splits by image." if main == "paper" else "")
)

# %% tags=["needs-photos", "needs-fields"]
runs = {arm: pooled(tables, arm) for arm in arms}
outer = {"all_unchanged": (plots.BLUE, "-"), "all_random": (plots.RED, "--")}
figure, axes = plots.panels(cohort.classes_to_plot(), sharex=True, sharey=True)
for target, ax in axes:
    for arm, table in reversed(runs.items()):
        line = {"color": "#c4c4c4", "linewidth": 0.5}
        if arm in outer:
            area = words.interval(pick(aurocs.table, arm=arm, class_=target), ".2f")
            line = {"color": outer[arm][0], "ls": outer[arm][1], "label": f"{arm[4:]} {area}"}
        plots.roc(table["label"] == target, table[f"p_{target}"], ax, **line)
    ax.legend(loc="lower right", fontsize=8, handlelength=1.4, reverse=True)
    ax.label_outer()
title = "ROC curves with all fields unchanged and all random; other arms in grey"
page.figure(figure, "randomization_roc", title, "One panel a class, with AUROC and its interval.")

# %% [markdown] tags=["needs-photos", "needs-fields"]
# ## Which field helps which class?
#
# A field's effect is the AUROC with it intact minus the AUROC with it random. Intervals resample
# patients and seeds, and hold for the whole map at once. An effect is **negligible** if its
# interval lies within the margin and its class has 30 patients or more; otherwise it **helps** or
# **harms** if the interval excludes zero, and is **inconclusive** if not.

# %% tags=["needs-photos", "needs-fields"]
changes = effects.where(metric="auroc").verdicts()
changes = changes.drop(columns="arm").rename(columns={"versus": "arm"})
cases = tested.groupby("label", observed=True)["patient_id"].nunique()
scarce = cases.index[cases < FEW_FOR_AUROC]
small = (changes["low"] > -margin) & (changes["high"] < margin) & ~changes["class"].isin(scarce)
verdicts = changes["verdict"].replace({"higher": "helps", "lower": "harms"})
changes["verdict"] = verdicts.mask(small, "negligible")
page.save(changes, "randomization_effects")
if len(scarce):
    page.say(f"Too few {cohort.unit} for any effect to be negligible: {words.series(scarce)}.")

# %% tags=["needs-photos", "needs-fields"]
marks = {"helps": " ▲", "harms": " ▼", "negligible": " ·", "inconclusive": " ?"}
numbers = changes["estimate"].map(lambda value: words.number(value, "+.3f"))
grid = changes.assign(text=numbers + changes["verdict"].map(marks))
grid = grid.pivot(index="arm", columns="class").loc[list(arms)[1:]]
ax, reach = plots.single(1.3 + 0.24 * len(grid)), max(changes["estimate"].abs().max(), margin)
plots.heatmap(grid["estimate"], ax, grid["text"], cmap="RdBu", vmin=-reach, vmax=reach)
ax.xaxis.tick_top()
ax.set(ylabel="", xlabel=f"▲ helps    ▼ harms    · negligible (within ±{margin})    ? inconclusive")
title = "AUROC lost when a field is randomized"
page.figure(ax, "randomization_map", title, "A heat map with a row a field and a column a class.")


# %% tags=["needs-photos", "needs-fields"]
def listed(rows):
    by_arm = rows.groupby("arm", sort=False)["class"]
    return "; ".join(f"{arm} for {words.series(found)}" for arm, found in by_arm) or "none"


singles = select(changes, arm=names)
wider = changes[~changes["arm"].isin([*names, NOISE])]
if len(singles):
    tally = singles["verdict"].value_counts()
    page.finding(
        f"Single fields that help: {listed(select(singles, verdict='helps'))}. That harm: "
        f"{listed(select(singles, verdict='harms'))}. Of {len(singles)} field-class pairs, "
        f"{tally.get('negligible', 0)} are negligible and {tally.get('inconclusive', 0)} "
        "inconclusive.",
        figure="randomization_map",
    )
page.finding(
    "Sets of fields that help: "
    f"{listed(select(wider, verdict='helps')).replace('all_random', 'the whole record')}."
)

# %% tags=["needs-photos", "needs-fields"]
marked = cohort.unknown.columns[cohort.unknown.mean() > 0.05]
if suspects := list(select(singles, verdict="helps", arm=list(marked))["arm"].unique()):
    page.finding(
        f"Part of the help from {words.series(suspects)} may be a shortcut: their unknown marker "
        "is common, and it is randomized along with the real answers."
    )
if NOISE in arms:
    alarms = select(changes, arm=NOISE, verdict=["helps", "harms"])
    page.finding(
        f"The noise control shows an effect for {words.series(alarms['class'])}: distrust the map."
        if len(alarms)
        else "The noise control raises no false alarm."
    )

# %% [markdown] tags=["needs-photos", "needs-fields"]
# ## Would permutation importance have said the same?
#
# The cheap alternative keeps the trained model and shuffles a field at test time only. It measures
# how much that model leans on the field. Retraining measures whether anything else could take its
# place.

# %% tags=["needs-photos", "needs-fields"]
ranked = [name for name in names if name in arms]
if len(ranked) > 1:
    shuffled = score(as_tables(outputs[main][1]), main, ["macro_auroc"])
    shuffled = shuffled.differences("arm", [("all_unchanged", name) for name in ranked])
    retrained = effects.where(versus=ranked, metric="macro_auroc")
    both = (retrained.assign(method="retrained") + shuffled.assign(method="permuted at test")).table
    both = both.drop(columns=["arm", "class"]).rename(columns={"versus": "field"})
    page.save(both, "permutation_importance")
    agreement = retrained.table["estimate"].corr(shuffled.table["estimate"], method="spearman")
    page.say(f"The two rankings have a Spearman correlation of {words.number(agreement, '.2f')}.")

# %% tags=["needs-photos", "needs-fields"]
if len(ranked) > 1:
    both = both.sort_values(["method", "estimate"], ascending=False)
    ax = plots.forest(both, "field", plots.single(1.3 + 0.27 * len(ranked)), "method", reference=0)
    ax.set_xlabel("macro AUROC lost, with uncorrected 95% intervals")
    ax.legend(loc="lower right")
    alt = "Each field's importance by both methods."
    page.figure(ax, "permutation", "Retraining against permuting", alt)

# %% [markdown] tags=["needs-photos", "needs-fields"]
# ## The paper's claims
#
# The paper gives the AUROC with a field random minus that with it intact, so here a field that
# helps has a negative sign. A published change **holds** if our interval excludes zero on the same
# side and reaches the published size, allowing for its rounding. It is **not reproduced** if our
# interval misses it. A claim of no change holds only if ours is negligible. These intervals are
# uncorrected, since each claim was made in advance.


# %% tags=["needs-photos", "needs-fields"]
def judge(claim, row):
    fits = row["low"] - 0.005 <= claim <= row["high"] + 0.005
    if claim and (row["high"] < 0 if claim < 0 else row["low"] > 0):
        return "holds" if fits else "same direction, other size"
    if not fits:
        return "not reproduced"
    negligible = -margin < row["low"] and row["high"] < margin
    return "holds" if not claim and negligible else "inconclusive"


def claims(kind):
    for arm, values in page.spec.published.figures.get(kind, {}).items():
        yield from ((arm, c, v) for c, v in values.items() if arm in arms and c in cohort.classes)


# %% tags=["needs-photos", "needs-fields"]
column = {protocol: f"protocol: {protocol}" for protocol in protocols} | {main: "ours"}
moved = {p: scores[p].differences("arm", [(a, "all_unchanged") for a in arms]) for p in protocols}
beside, outcomes = [], {protocol: Counter() for protocol in protocols}
for arm, target, claim in claims("randomization"):
    beside.append({"figure": f"{arm}, {target}, AUROC", "published": words.number(claim, ".2f")})
    for protocol, found in scores.items():
        beside[-1][column[protocol]] = words.interval(pick(found.table, arm=arm, class_=target))
for arm, target, claim in claims("randomization_change"):
    published = words.number(claim, "+.2f")
    beside.append({"figure": f"{arm}, {target}, change in AUROC", "published": published})
    for protocol, found in moved.items():
        row = pick(found.table, arm=arm, class_=target)
        beside[-1][column[protocol]] = f"{words.change(row)}: {judge(claim, row)}"
        outcomes[protocol][judge(claim, row)] += 1

# %% tags=["needs-photos", "needs-fields"]
if beside:
    source = "Willem et al." + ("" if tuned_blocks else " (fine-tuned; ours is frozen)")
    page.beside_published(pd.DataFrame(beside), source, f"Ours is under the protocol “{main}”.")
    tallies = (
        f"under the protocol “{p}”, "
        f"{words.series(f'“{v}” for {n}' for v, n in tally.most_common())}"
        for p, tally in outcomes.items()
    )
    page.finding(
        f"Verdicts on the paper's {outcomes[main].total()} changes in AUROC: {'; '.join(tallies)}."
        + " The paper fine-tuned its backbone and ours is frozen, so a miss does not refute it."
        * (not tuned_blocks)
    )

# %% tags=["needs-photos", "needs-fields"]
for protocol in protocols if len(singles) else ():
    versus_random = [(name, "all_random") for name in names]
    below = scores[protocol].where(metric="auroc").differences("arm", versus_random).verdicts()
    page.say(
        "The paper saw some single-field arms fall below all random. Under the protocol "
        f"“{protocol}”, {(below['estimate'] < 0).sum()} of {len(below)} do, and "
        f"{(below['verdict'] == 'lower').sum()} of those survive correction."
    )

# %% [markdown] tags=["needs-photos", "needs-fields"]
# ## The field ledger: should a field be used at all?
#
# A number cannot say whether patients answered truthfully, or whether a field stands in for
# poverty. The study file's ledger records what the collectors know. Here it meets the measured
# effect, the share of all records where the field is blank or unknown, and its strongest tie to a
# subgroup (Cramér's V).
#
# A field is **dropped** if it helps no class, and either harms one or is irrelevant, unreliable or
# a shorthand. It is **kept** if its collectors were asked and raised no concern, and it harms no
# class, is seldom missing, is no close proxy and is not suspected of a shortcut. The rest need
# **review**.


# %% tags=["needs-photos", "needs-fields"]
def decide(name, helps, harms, missing, proxy):
    if not helps and (harms or name in doubted):
        return "drop"
    assessed = name in ledger and ledger[name].concerns is not None
    worries = [harms, concerns.get(name), missing > most_missing, proxy > strongest_proxy]
    return "keep" if assessed and not any(worries) and name not in suspects else "review"


# %% tags=["needs-photos", "needs-fields"]
answers = page.cohort.fields.where(known(page.cohort.fields))


def closest_subgroup(name):
    ties = {
        attribute: np.nan_to_num(association(answers[name], members.where(members != NOT_RECORDED)))
        for attribute, members in page.cohort.subgroups.items()
        if page.spec.cohort.subgroups[attribute].column != name
    }
    return max(ties.items(), key=lambda tie: tie[1], default=(None, 0))


def concern_in_words(entry):
    if entry is None or entry.concerns is None:
        return "not assessed"
    return words.series(entry.concerns) + " (contradicted)" * bool(entry.contradicted)


# %% tags=["needs-photos", "needs-fields"]
lines = []
for name in names:
    found = select(changes, arm=name)
    helps, harms, nil = (
        list(select(found, verdict=v)["class"]) for v in ("helps", "harms", "negligible")
    )
    effect = [
        f"{v} {words.series(some)}" for v, some in [("helps", helps), ("harms", harms)] if some
    ]
    quiet = f"negligible for {len(nil)} of {len(found)} classes" if nil else "inconclusive"
    (closest, tie), missing = closest_subgroup(name), answers[name].isna().mean()
    lines.append(
        {
            "field": name,
            "decision": decide(name, helps, harms, missing, tie),
            "concern": concern_in_words(ledger.get(name)),
            "effect": ("; ".join(effect) or quiet) if len(found) else "not measured",
            "missing": f"{missing:.0%}",
            "proxy for": f"{closest} ({tie:.2f})" if closest else "–",
        }
    )

# %% tags=["needs-photos", "needs-fields"]
decisions = pd.DataFrame(lines)
page.table(decisions, "Each field's evidence and the decision.", "field_ledger")
by_decision = {
    d: words.series(select(decisions, decision=d)["field"]) for d in ("keep", "review", "drop")
}
page.finding(
    "By the ledger's rule, keep {keep}. Review {review}. Drop {drop}.".format(**by_decision)
)

# %% tags=["needs-photos", "needs-fields"]
accounts = pd.DataFrame(
    [(n, f"{e.collected} {e.contradicted or ''}".strip(), e.source) for n, e in ledger.items()],
    columns=["field", "how it was collected", "source"],
)
accounts = accounts.groupby(["how it was collected", "source"], sort=False)["field"].agg(", ".join)
page.table(
    accounts.reset_index()[["field", "how it was collected", "source"]], "What the ledger records."
)

# %% [markdown] tags=["needs-photos", "needs-fields"]
# What would it cost to follow the ledger? Its list owes nothing to the results above, so the cost
# can be measured on the same rows. Here the fields are removed from logistic fusion outright.

# %% tags=["needs-photos", "needs-fields"]
if doubted:
    lean = cross_fit(cohort, models.logistic(), photo, cohort.fields.drop(columns=doubted))
    both = {"without": lean.predict(), "with": logistic}
    cost = page.bootstrap(cohort).evaluate(both, ["macro_auroc", "balanced_accuracy"], "fields")
    cost = cost.differences("fields", [("without", "with")]).verdicts()
    page.save(cost, "ledger_cost")
    page.finding(
        f"Leaving out what the ledger speaks against ({words.count(len(doubted), 'fields')}) "
        f"changes {words.each(cost, '{metric} by {change}')}."
    )
else:
    page.say("The ledger speaks against no field.")

# %% [markdown]
# ### Questions for a new cohort's collectors
#
# Ask these of each field, and record the answers under `ledger` in the study file.
#
# 1. Who recorded it, how, and was that before the diagnosis was known?
# 2. Would a dermatologist ask it when judging a lesion? If not: `irrelevant`.
# 3. Might patients not know the answer, or not want to give it? Then: `unreliable`.
# 4. Was it collected in place of something else, such as income or skin colour? Then: `shorthand`.
# 5. Would two observers write down the same value? If not: `subjective`.
# 6. Was it collected from the first day, and for every patient? If not: `added late`.
