# ---
# jupyter:
#   kernelspec:
#     display_name: Python 3 (ipykernel)
#     language: python
#     name: python3
# ---

# %% [markdown] tags=["section-needs-photos", "section-needs-fields"]
# # Feature randomization: which fields help which diagnosis?
#
# Willem et al. (JMIR, 2025) retrain a fusion model with one field at a time replaced by random
# values, and ask the data's collectors how each field came about. This page does both, and adds
# what is needed to tell an effect from noise.

# %%
from collections import Counter
from typing import Literal

import numpy as np
import pandas as pd

from lesion_audit import (
    NOT_RECORDED,
    AuditError,
    Estimates,
    Page,
    association,
    cross_fit,
    fit_token_fusion,
    image_features,
    image_scores,
    kinds,
    logistic,
    plots,
    words,
)

# %% tags=["parameters", "requires-50-complete-records"]
study = "demo"
backbone: kinds.Backbone = "resnet18.a1_in1k"
tuned_blocks: kinds.Blocks = 0  # how many of the backbone's last blocks learn too; -1 for all
protocols: kinds.Some[Literal["patients", "paper"]] = ["patients", "paper"]  # the first, in full
seeds: kinds.Count = 5
epochs: kinds.Count = 12
batch: kinds.Count = 64
bins: kinds.Count = 5  # for each numeric field
groups: dict[str, kinds.Some[kinds.Field]] = {}  # fields that stand in for one another
only_arms: list[str] = []  # all of them, if empty
margin: kinds.Share = 0.01  # an AUROC change within this is negligible
most_missing: kinds.Fraction = 0.2  # a field blank or unknown more often than this is reviewed
strongest_proxy: kinds.Fraction = 0.3  # so is one this closely tied to a subgroup (Cramér's V)

# %% [markdown]
# ## The experiment
#
# Only records with no blank are used, as in the paper, so a missing form cannot leak the label. An
# unknown marker stays, as one of a field's values. Every result here is by class, so a class with
# too few patients to show is left out.

# %%
page = Page(study, "02_feature_randomization", globals())
seed, ledger = page.spec.seed, page.spec.ledger
complete = page.cohort.rows[page.cohort.complete]
by_class = complete.groupby("label", observed=True)["patient_id"]
cohort = page.cohort.subset(by_class.filter(page.cohort.privacy.allows).index)
bootstrap, names = page.cohort.bootstrap(of=cohort), list(cohort.fields)

# %% [markdown]
# An *arm* is a set of fields to randomize. Besides each field and group there are two outer arms,
# a control that randomizes a field we made of pure noise, and an arm for the fields that the ledger
# (below) speaks against.

# %%
NOISE = "noise (control)"
concerns = {n: set(e.concerns or []) for n, e in ledger.items() if not e.contradicted}
doubted = [n for n in names if {"irrelevant", "unreliable", "shorthand"} & concerns.get(n, set())]
arms = {"all_unchanged": [], "all_random": [*names, NOISE]} | {name: [name] for name in names}
arms |= {f"{name} (group)": members for name, members in groups.items()} | {NOISE: [NOISE]}
if doubted:
    arms["doubted by the ledger"] = doubted
if strays := [arm for arm in only_arms if arm not in arms]:
    raise AuditError(
        f"only_arms names {words.series(strays)}. The arms are {words.series(arms, most=99)}."
    )
if only_arms:
    arms = {arm: arms[arm] for arm in arms if arm in ["all_unchanged", "all_random", *only_arms]}
page.say(
    f"{len(cohort):,} complete records of {cohort.rows['patient_id'].nunique():,} {cohort.unit}; "
    f"{len(arms)} arms, each retrained with {words.count(seeds, 'seeds')}."
)

# %% [markdown]
# A random value is somebody else's real one. A field that belongs to the patient is swapped between
# patients, so that it stays the same across a patient's photos; the rest are swapped between
# lesions. A field belongs to the patient if it is constant for 85% of those with several lesions,
# which lets an age tick over between visits.

# %%
patient = cohort.rows.groupby("patient_id").ngroup()
lesion = cohort.rows.groupby([patient, cohort.rows.get("lesion_id", cohort.rows.index)]).ngroup()
has_several = lesion.groupby(patient).nunique() > 1
constant = cohort.fields.groupby(patient).nunique(dropna=False)[has_several] == 1
of_patient = [*constant.columns[constant.mean() >= 0.85], NOISE]
page.say(f"Swapped between patients: {words.series(of_patient, most=40)}.")


# %%
def swapped(column, rng):
    unit = (patient if column.name in of_patient else lesion).to_numpy()
    first_row = np.unique(unit, return_index=True)[1]
    return column.iloc[rng.permutation(first_row)[unit]].set_axis(column.index)


# %% [markdown]
# Each seed draws fresh noise and fresh random values, for training and test rows alike. An arm's
# records take its own fields from the random version, and all others from the real one.

# %%
records = {}
for run in range(seeds):
    rng = np.random.default_rng([seed, run])
    noise = rng.choice(list("abcd"), patient.max() + 1)[pd.factorize(patient)[0]]
    real = cohort.fields.assign(**{NOISE: pd.Categorical(noise)})
    random = {name: swapped(column, rng) for name, column in real.items()}
    for arm, members in arms.items():
        records[arm, run] = pd.DataFrame({n: random[n] if n in members else real[n] for n in real})

# %% [markdown]
# Two protocols divide the rows. Under **patients**, every record is tested once, by a model that
# never saw its patient. Under **paper**, images are split 70/15/15 at random, and training stops
# early on the validation part. Every arm is retrained with every seed on every split.

# %%
fits = {}
for protocol in protocols:
    folds = cohort.folds if protocol == "patients" else cohort.hold_out(0.15, seed)
    fits[protocol] = fit_token_fusion(
        cohort, backbone, records, folds, bins, epochs, batch, tuned_blocks
    )
retrained = {protocol: fit.predict() for protocol, fit in fits.items()}
main = protocols[0]

# %% [markdown]
# The paper does not define its fusion layer; this is our reading. Each field is a label-smoothed
# one-hot vector, embedded as one token, and a class query attends over those and the image's
# tokens.

# %%
page.source(fits[main].head.forward)

# %% [markdown]
# Under **patients**, the seeds' scores are averaged, and their spread widens the intervals. Under
# **paper**, the seeds' predictions are pooled and images are resampled.


# %%
def pooled(tables):
    return {arm: pd.concat([tables[arm, run] for run in range(seeds)]) for arm in arms}


def score(tables, protocol, metrics):
    if protocol == "patients":
        return bootstrap.evaluate(tables, metrics, ["arm", "seed"]).over_runs("seed")
    tested = cohort.subset(tables["all_random", 0].index)
    return page.cohort.bootstrap(of=tested, unit="image_id").evaluate(
        pooled(tables), metrics, "arm"
    )


# %%
scores = {p: score(tables, p, ["auroc", "macro_auroc"]) for p, tables in retrained.items()}
page.save(scores[main], "randomization")
for protocol in protocols[1:]:
    page.save(scores[protocol], f"randomization_{protocol}_protocol")
effects = scores[main].differences("arm", [("all_unchanged", arm) for arm in list(arms)[1:]])

# %% [markdown]
# ## Does the model learn from the record at all?
#
# An undertrained model would make every field look useless. So the unchanged arm should beat the
# all-random one, which is the primary comparison, and come close to ordinary logistic fusion with
# the same backbone on the same rows.

# %%
photo = image_scores(cohort, image_features(cohort, backbone))
fusion = cross_fit(cohort, logistic(), photo, cohort.fields).predict()
tested = fusion.loc[retrained[main]["all_unchanged", 0].index]
yardstick = bootstrap.evaluate({"logistic": tested}, ["macro_auroc"])
page.save(yardstick, "randomization_yardstick")

# %%
gain = effects.one(versus="all_random", metric="macro_auroc")
sentences = [
    "With every field intact, macro AUROC is "
    f"{scores[main].one(arm='all_unchanged', metric='macro_auroc')}, "
    f"which is {gain:+.3f} above all fields random."
]
if gain.against(0) != "higher":
    sentences.append("That does not show that the record helps.")
sentences.append(f"Logistic fusion on the same rows reaches {yardstick.one()}.")
if main == "paper":
    sentences.append("This is the paper's protocol, which splits by image.")
page.finding(" ".join(sentences))

# %%
outer = {"all_unchanged": (plots.BLUE, "-"), "all_random": (plots.RED, "--")}
curves = pooled(retrained[main])
figure, axes = plots.panels(cohort.classes_to_plot(), sharex=True, sharey=True)
for target, ax in axes:
    for arm, table in reversed(curves.items()):
        line = {"color": plots.PALE, "linewidth": 0.5}
        if arm in outer:
            label = f"{arm.removeprefix('all_')} {scores[main].one(arm=arm, class_=target):.2f}"
            line = {"color": outer[arm][0], "linestyle": outer[arm][1], "label": label}
        plots.roc(table["label"] == target, table[f"p_{target}"], ax, **line)
    ax.legend(loc="lower right", fontsize=8, handlelength=1.4, reverse=True)
    ax.label_outer()
title = "ROC curves with all fields unchanged and all random; other arms in grey"
page.figure(figure, "randomization_roc", title, "One panel a class, with AUROC and its interval.")

# %% [markdown]
# ## Which field helps which class?
#
# A field's effect is the AUROC with it intact minus the AUROC with it random. Intervals resample
# patients and seeds, and hold for the whole map at once. An effect is **negligible** if its
# interval lies within the margin and its class has 30 patients or more; otherwise it **helps** or
# **harms** if the interval excludes zero, and is **inconclusive** if not.

# %%
cases = tested.groupby("label", observed=True)["patient_id"].nunique()
scarce = list(cases.index[cases < 30])


def verdict(effect):
    if effect.within(margin) and effect["class"] not in scarce:
        return "negligible"
    return {"higher": "helps", "lower": "harms"}.get(effect.against(0), "inconclusive")


changes = effects.where(metric="auroc").drop("arm").rename(versus="arm")
changes = changes.corrected().annotate(verdict=verdict)
page.save(changes, "randomization_effects")
if scarce:
    page.say(f"Too few {cohort.unit} for any effect to be negligible: {words.series(scarce)}.")

# %%
MARKS = {"helps": "▲", "harms": "▼", "negligible": "·", "inconclusive": "?"}
marked = changes.annotate(text=lambda e: f"{words.number(e.value, '+.3f')} {MARKS[e['verdict']]}")
ax, reach = plots.single(1.1 + 0.24 * len(arms)), max(margin, changes.table["estimate"].abs().max())
plots.estimate_map(marked, "arm", "class", "{text}", ax, cmap="RdBu", vmin=-reach, vmax=reach)
ax.xaxis.tick_top()
ax.set(ylabel="", xlabel=f"▲ helps    ▼ harms    · negligible (within ±{margin})    ? inconclusive")
title = "AUROC lost when a field is randomized"
page.figure(ax, "randomization_map", title, "A heat map with a row a field and a column a class.")


# %%
def by_arm(found):
    clauses = [f"{arm} for {words.series(own['class'])}" for arm, own in found.split("arm").items()]
    return "; ".join(clauses).replace("all_random", "the whole record") or "none"


fields_tested = [name for name in names if name in arms]
singles = changes.where(arm=fields_tested)
sets = changes.filter(lambda effect: effect["arm"] not in [*names, NOISE])
if singles:
    page.finding(
        f"Single fields that help: {by_arm(singles.where(verdict='helps'))}. That harm: "
        f"{by_arm(singles.where(verdict='harms'))}. Of {len(singles)} field-class pairs, "
        f"{len(singles.where(verdict='negligible'))} are negligible and "
        f"{len(singles.where(verdict='inconclusive'))} inconclusive.",
        figure="randomization_map",
    )
page.finding(f"Sets of fields that help: {by_arm(sets.where(verdict='helps'))}.")

# %% [markdown]
# Two things would make the map misleading: a field that helps through its unknown marker, which is
# a shortcut, and an effect of the noise control, which can only be a false alarm.

# %%
suspects = [n for n in singles.where(verdict="helps")["arm"] if cohort.unknown[n].mean() > 0.05]
if suspects:
    page.finding(
        f"Part of the help from {words.series(suspects)} may be a shortcut: their unknown marker "
        "is common, and it is randomized along with the real answers."
    )
if NOISE in arms:
    if alarms := changes.where(arm=NOISE, verdict=["helps", "harms"]):
        page.finding(
            f"The noise control shows an effect for {alarms.listed('{class}')}: distrust the map."
        )
    else:
        page.finding("The noise control raises no false alarm.")

# %% [markdown]
# ## Would permutation importance have said the same?
#
# The cheap alternative keeps the trained model and shuffles a field at test time only. It measures
# how much that model leans on the field. Retraining measures whether anything else could take its
# place.

# %%
permuted = score(fits[main].predict(trained_on="all_unchanged"), main, ["macro_auroc"])
methods = {
    "retrained": effects.where(versus=fields_tested, metric="macro_auroc"),
    "permuted at test": permuted.differences("arm", [("all_unchanged", n) for n in fields_tested]),
}
importance = Estimates.concat(found.assign(method=method) for method, found in methods.items())
importance = importance.drop("arm").rename(versus="field")

# %%
if len(fields_tested) > 1:
    page.save(importance, "permutation_importance")
    one, other = (found.table["estimate"] for found in methods.values())
    page.say(
        "The two rankings have a Spearman correlation of "
        f"{words.number(one.corr(other, 'spearman'), '.2f')}."
    )
    if ranked := Estimates.concat(found.largest() for found in importance.split("method").values()):
        axis = "macro AUROC lost, with uncorrected 95% intervals"
        figure = ranked.plot("field", panel=None, hue="method", reference=0, xlabel=axis)
        alt = "Each field's importance by both methods."
        page.figure(figure, "permutation", "Retraining against permuting", alt)

# %% [markdown]
# ## The paper's claims
#
# The paper gives the AUROC with a field random minus that with it intact, so here a field that
# helps has a negative sign. A published change **holds** if our interval excludes zero on the same
# side and reaches the published size, allowing for its rounding. It is **not reproduced** if our
# interval misses it. A claim of no change holds only if ours is negligible. These intervals are
# uncorrected, since each claim was made in advance.


# %%
def judge(change):
    claim = change["published"]
    fits_claim = change.low - 0.005 <= claim <= change.high + 0.005
    if claim and change.against(0) == ("lower" if claim < 0 else "higher"):
        return "holds" if fits_claim else "same direction, other size"
    if change.defined and not fits_claim:
        return "not reproduced"
    return "holds" if not claim and change.within(margin) else "inconclusive"


def claimed(found, kind):
    beside = found.annotate(published=page.published(kind, "arm", "class"))
    return beside.filter(lambda estimate: estimate["published"] is not None)


# %%
paper = "Willem et al." if tuned_blocks else "Willem et al. (fine-tuned; ours is frozen)"
areas = {protocol: claimed(found, "randomization") for protocol, found in scores.items()}
moves = {
    p: found.differences("arm", [(a, "all_unchanged") for a in arms]) for p, found in scores.items()
}
judged = {
    p: claimed(found, "randomization_change").annotate(verdict=judge) for p, found in moves.items()
}
caption = f"Ours is under the protocol “{main}”."
if areas[main]:
    page.beside_published(paper, areas, "{arm}, {class}, AUROC", caption)
if judged[main]:
    page.beside_published(paper, judged, "{arm}, {class}, change in AUROC", caption, "+.3f")

# %%
if judged[main]:
    tallies = []
    for protocol, found in judged.items():
        tally = Counter(change["verdict"] for change in found).most_common()
        tallies.append(
            f"under the protocol “{protocol}”, {words.series(f'“{v}” for {n}' for v, n in tally)}"
        )
    text = f"Verdicts on the paper's {len(judged[main])} changes in AUROC: {'; '.join(tallies)}."
    if not tuned_blocks:
        text += (
            " The paper fine-tuned its backbone and ours is frozen, so a miss does not refute it."
        )
    page.finding(text)

# %% [markdown]
# The paper also saw some single-field arms fall below the all-random one, which noise alone can do.

# %%
for protocol, found in scores.items():
    against_random = [(name, "all_random") for name in fields_tested]
    below = found.where(metric="auroc").differences("arm", against_random)
    if below := below.filter(lambda change: change.defined).verdicts():
        page.say(
            f"Under the protocol “{protocol}”, {sum(change.value < 0 for change in below)} of "
            f"{len(below)} do, and {len(below.where(verdict='lower'))} of those survive correction."
        )

# %% [markdown]
# ## The field ledger: should a field be used at all?
#
# A number cannot say whether patients answered truthfully, or whether a field stands in for
# poverty. The study file's ledger records what the collectors know. Here it meets the measured
# effect, the share of all records where the field is blank or unknown, and its strongest tie to a
# subgroup (Cramér's V).

# %%
answers = page.cohort.answers
missing = answers.isna().mean()


def closest_subgroup(name):
    ties = {
        attribute: np.nan_to_num(association(answers[name], members.where(members != NOT_RECORDED)))
        for attribute, members in page.cohort.subgroups.items()
        if page.spec.cohort.subgroups[attribute].column != name
    }
    return max(ties.items(), key=lambda tie: tie[1], default=(None, 0))


# %% [markdown]
# A field is **dropped** if it helps no class, and either harms one or is irrelevant, unreliable or
# a shorthand. It is **kept** if its collectors were asked and raised no concern, and it harms no
# class, is seldom missing, is no close proxy and is not suspected of a shortcut. The rest need
# **review**.


# %%
def decide(name, own, tie):
    helps, harms = own.where(verdict="helps"), own.where(verdict="harms")
    if not helps and (harms or name in doubted):
        return "drop"
    assessed = name in ledger and ledger[name].concerns is not None
    worries = [harms, concerns.get(name), missing[name] > most_missing, tie > strongest_proxy]
    return "keep" if assessed and not any(worries) and name not in suspects else "review"


# %%
def concern_in_words(entry):
    if entry is None or entry.concerns is None:
        return "not assessed"
    raised = words.series(entry.concerns)
    return f"{raised} (contradicted)" if entry.contradicted else raised


def effect_in_words(own):
    clear = {kind: own.where(verdict=kind) for kind in ("helps", "harms")}
    if any(clear.values()):
        return "; ".join(f"{kind} {some.listed('{class}')}" for kind, some in clear.items() if some)
    if nil := own.where(verdict="negligible"):
        return f"negligible for {len(nil)} of {len(own)} classes"
    return "inconclusive" if own else "not measured"


# %%
def ledger_line(name):
    own, (closest, tie) = changes.filter(lambda e: e["arm"] == name), closest_subgroup(name)
    return {
        "field": name,
        "decision": decide(name, own, tie),
        "concern": concern_in_words(ledger.get(name)),
        "effect": effect_in_words(own),
        "missing": f"{missing[name]:.0%}",
        "proxy for": f"{closest} ({tie:.2f})" if closest else "–",
    }


decisions = pd.DataFrame(map(ledger_line, names))
page.table(decisions, "Each field's evidence and the decision.", "field_ledger")
keep, review, drop = (
    words.series(decisions["field"][decisions["decision"] == d]) for d in ("keep", "review", "drop")
)
page.finding(f"By the ledger's rule, keep {keep}. Review {review}. Drop {drop}.")

# %%
accounts = pd.DataFrame(
    [(n, f"{e.collected} {e.contradicted or ''}".strip(), e.source) for n, e in ledger.items()],
    columns=["field", "how it was collected", "source"],
)
merged = accounts.groupby(["how it was collected", "source"], sort=False)["field"].agg(", ".join)
page.table(merged.reset_index()[accounts.columns], "What the ledger records.")

# %% [markdown]
# What would it cost to follow the ledger? Its list owes nothing to the results above, so the cost
# can be measured on the same rows. Here the fields are removed from logistic fusion outright.

# %%
if doubted:
    lean = cross_fit(cohort, logistic(), photo, cohort.fields.drop(columns=doubted)).predict()
    both = bootstrap.evaluate(
        {"without": lean, "with": fusion}, ["macro_auroc", "balanced_accuracy"], "fields"
    )
    cost = both.differences("fields", [("without", "with")]).verdicts()
    page.save(cost, "ledger_cost")
    page.finding(
        f"Leaving out what the ledger speaks against ({words.count(len(doubted), 'fields')}) "
        f"changes {cost.listed('{metric} by {estimate:+.3f}')}."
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
