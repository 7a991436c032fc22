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
# controls, which show whether the test raises false alarms and whether it misses a real effect.

# %%
from collections import Counter
from typing import Literal

import numpy as np
import pandas as pd

from lesion_audit import (
    NOT_RECORDED,
    Estimates,
    Page,
    Tuning,
    association,
    cross_fit,
    doubted_fields,
    fit_token_fusion,
    image_features,
    image_scores,
    kinds,
    logistic,
    plots,
    require,
    short_name,
    words,
)

# %% tags=["parameters", "requires-50-complete-records"]
study = "demo"
backbone: kinds.Backbone = "resnet18.a1_in1k"
tuned_blocks: kinds.Blocks = 0  # how many of the backbone's last blocks learn too; -1 for all
tuned_epochs: kinds.Count = 4  # with those blocks, after the head's own
tuned_rate: kinds.Fraction = 0  # of those blocks; 0 for the usual one of the backbone's kind
tuned_study = ""  # a study that trains the backbone, for a frozen page to point to
protocols: kinds.Some[Literal["patients", "paper"]] = ["patients", "paper"]  # the first, in full
seeds: kinds.Count = 5
epochs: kinds.Count = 12
batch: kinds.Count = 64
bins: kinds.Count = 5  # for each numeric field
groups: dict[str, kinds.Some[kinds.Field]] = {}  # fields that stand in for one another
only_arms: list[str] = []  # all of them, if empty
only_controls: list[str] = []  # the classes to plant a field for; likewise
margin: kinds.Share = 0.01  # an AUROC change within this is negligible
most_missing: kinds.Fraction = 0.2  # a field blank or unknown more often than this is reviewed
strongest_proxy: kinds.Fraction = 0.3  # so is one this closely tied to a subgroup (Cramér's V)

# %% [markdown]
# ## The experiment
#
# Only records with no blank are used, as by Willem et al., so a missing form cannot leak the label.
# An unknown marker stays, as one of a field's values. Every result here is by class, so a class
# whose patients are too few to show is left out.

# %%
page = Page(study, "02_feature_randomization", globals())
seed, ledger = page.spec.seed, page.spec.ledger
complete = page.cohort.rows[page.cohort.complete]
by_class = complete.groupby("label", observed=True)["patient_id"]
cohort = page.cohort.subset(by_class.filter(page.cohort.privacy.allows).index)
bootstrap, names = page.cohort.bootstrap(of=cohort), list(cohort.fields)
used = protocols if page.spec.reproduces_papers else protocols[:1]
main = used[0]

# %%
about = "This page is about a model like that of Willem et al., on complete records only. "
tuning = Tuning(tuned_blocks, tuned_epochs, tuned_rate, batch=32) if tuned_blocks else None
if tuning:
    about += f"Its backbone, {short_name(backbone)}, is {tuning}. "
else:
    about += f"It is a frozen stand-in: only a small head on top of {short_name(backbone)} learns. "
    if tuned_study:
        about += f"The study “{tuned_study}” trains the backbone too, and has a report of its own. "
if main == "paper":
    about += "Photos are split at random, so a patient can be on both sides. "
page.introduce(f"{about}The study's other models may depend on other fields.")

# %% [markdown]
# An *arm* is a set of fields to randomize. Besides each field and group there are two outer arms,
# a control that randomizes a field we made of pure noise, and an arm for the fields that the ledger
# (below) speaks against.

# %%
NOISE = "noise (control)"
concerns = {n: set(e.concerns or []) for n, e in ledger.items() if not e.contradicted}
doubted = doubted_fields(cohort)
arms = {"all_unchanged": [], "all_random": [*names, NOISE]} | {name: [name] for name in names}
arms |= {f"{name} (group)": members for name, members in groups.items()} | {NOISE: [NOISE]}
if doubted:
    arms["doubted by the ledger"] = doubted
require(only_arms, arms, "arm named")
if only_arms:
    arms = {arm: arms[arm] for arm in arms if arm in ["all_unchanged", "all_random", *only_arms]}
page.say(
    f"{len(cohort):,} complete records of {cohort.rows['patient_id'].nunique():,} {cohort.unit}; "
    f"{len(arms)} arms, each retrained with {words.count(seeds, 'seeds')}."
)
if only_arms:
    alarms_untested = "" if NOISE in arms else " Without the noise arm, false alarms go untested."
    page.say(f"Only the outer arms and {words.names(only_arms)} are run here.{alarms_untested}")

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
page.say(f"Swapped between patients: {words.names(of_patient, most=40)}.")


# %%
def swapped(column, rng):
    unit = (patient if column.name in of_patient else lesion).to_numpy()
    first_row = np.unique(unit, return_index=True)[1]
    return column.iloc[rng.permutation(first_row)[unit]].set_axis(column.index)


# %% [markdown]
# Each class also has a *positive control*: a planted field that is true for 90% of that class's
# lesions and 10% of the others. It takes the place of the noise in an arm of its own, and enters no
# other arm, where it would mask the real fields.

# %%
targets = sorted(set(cohort.rows["label"]))
require(only_controls, targets, "class named")
controls = {f"planted for {target}": target for target in only_controls or targets}
unplanted = [target for target in targets if target not in controls.values()]
if unplanted:
    page.say(f"This study plants a field for {words.names(only_controls)} only.")


def planted(target, rng):
    is_target = cohort.rows["label"] == target
    lesions = is_target.groupby(lesion).first()
    misleading = lesions.groupby(lesions).sample(frac=0.1, random_state=rng).index
    return pd.Categorical(np.where(is_target ^ lesion.isin(misleading), "a", "b"), list("abcd"))


# %% [markdown]
# Each seed draws fresh noise, random values and planted fields, for training and test rows alike.
# An arm's records take its own fields from the random version, and all others from the real one.

# %%
records = {}
for run in range(seeds):
    rng = np.random.default_rng([seed, run])
    noise = rng.choice(list("abcd"), patient.max() + 1)[pd.factorize(patient)[0]]
    real = cohort.fields.assign(**{NOISE: pd.Categorical(noise)})
    random = {name: swapped(column, rng) for name, column in real.items()}
    for arm, members in arms.items():
        records[arm, run] = pd.DataFrame({n: random[n] if n in members else real[n] for n in real})
    for arm, target in controls.items():
        records[arm, run] = real.assign(**{NOISE: planted(target, rng)})

# %%
if "patients" in used:
    page.say(
        "Under the protocol “patients”, every record is tested once, by a model that never saw its "
        "patient. Every arm is retrained with every seed on every split. The seeds' scores are "
        "averaged, patients are resampled, and the seeds' spread widens the intervals."
    )

# %% [markdown] tags=["needs-papers"]
# The protocol “paper” is that of Willem et al. Images are split 70/15/15 at random, and training
# stops early on the validation part. The seeds' predictions are pooled, and images are resampled.

# %%
splits = {p: cohort.folds if p == "patients" else cohort.hold_out(0.15, seed) for p in used}
fits = {
    protocol: fit_token_fusion(cohort, backbone, records, folds, bins, epochs, batch, tuning)
    for protocol, folds in splits.items()
}
retrained = {protocol: fit.predict() for protocol, fit in fits.items()}

# %%
tested = {
    "patients": f"by cross-validation with {cohort.unit} kept whole, and resampled those",
    "paper": f"on {(splits[main] >= 0).sum():,} images held out at random, and resampled images",
}
method = (
    f"We retrained a fusion model on {short_name(backbone)} ({tuning or 'frozen'}) with fields "
    f"made random, on {len(cohort):,} complete records and with {words.count(seeds, 'seeds')}. We "
    f"tested that {tested[main]} for its intervals."
)
page.step.note("methods", {"text": method})

# %% [markdown]
# Willem et al. do not define their fusion layer; this is our reading. Each field is a
# label-smoothed one-hot vector, embedded as one token, and a class query attends over those and the
# image's tokens.

# %%
page.source(fits[main].head.forward)

# %% [markdown]
# The score is AUROC: the chance that a lesion of a class is ranked above another lesion. Every
# change on this page is the score with the field random minus the score with it intact. So a
# negative change is a loss, and means that the field helps.


# %%
def pooled(tables, some_arms):
    return {arm: pd.concat([tables[arm, run] for run in range(seeds)]) for arm in some_arms}


def score(tables, some_arms, protocol, metrics=("auroc", "macro_auroc")):
    if protocol == "patients":
        runs = {(arm, run): tables[arm, run] for arm in some_arms for run in range(seeds)}
        return bootstrap.evaluate(runs, metrics, ["arm", "seed"]).over_runs("seed")
    by_image = page.cohort.bootstrap(of=cohort.subset(splits[protocol] >= 0), unit="image_id")
    return by_image.evaluate(pooled(tables, some_arms), metrics, "arm")


def changed(found, some_arms):
    return found.differences("arm", [(arm, "all_unchanged") for arm in some_arms]).drop("versus")


# %%
with_controls = {p: score(tables, [*arms, *controls], p) for p, tables in retrained.items()}
scores = {protocol: found.where(arm=list(arms)) for protocol, found in with_controls.items()}
page.save(scores[main], "randomization")
for protocol in used[1:]:
    page.save(scores[protocol], f"randomization_{protocol}_protocol")
effects = {protocol: changed(found, list(arms)[1:]) for protocol, found in scores.items()}

# %% [markdown]
# ## Does the model learn from the record at all?
#
# An undertrained model would make every field look useless. So the unchanged arm should beat the
# all-random one, which is the primary comparison, and come close to ordinary logistic fusion with
# the same backbone on the same records and splits.

# %%
features, logistic_arms = image_features(cohort, backbone), ["all_unchanged", *controls]


def logistic_fusion(protocol):
    folds = splits[protocol]
    photo = image_scores(cohort, features, folds, grouped=protocol == "patients")
    tables = {
        (arm, run): cross_fit(cohort, logistic(), photo, fields, folds=folds).predict()
        for (arm, run), fields in records.items()
        if arm in logistic_arms
    }
    return score(tables, logistic_arms, protocol)


by_logistic = {protocol: logistic_fusion(protocol) for protocol in used}
yardstick = by_logistic[main].where(arm="all_unchanged", metric="macro_auroc")
page.save(yardstick.drop("arm", "class").assign(model="logistic"), "randomization_yardstick")

# %%
whole = effects[main].where(arm="all_random", metric="macro_auroc")
page.save(whole, "randomization_whole_record")
intact = scores[main].one(arm="all_unchanged", metric="macro_auroc")
claim = {"lower": "helps this model", "higher": "misleads this model"}.get(
    whole.one().against(0), "is not shown to help this model on average over the diagnoses"
)
if whole.one().defined:
    page.finding(
        f"The record as a whole {claim}. With every field intact its mean AUROC over "
        f"the classes is {intact}, and a random record changes that by {whole.one():+.3f}.",
        lead=bool(tuning),
    )
    page.say(
        f"Logistic fusion on the same rows, with a frozen backbone, reaches {yardstick.one()}."
    )

# %%
outer = {"all_unchanged": (plots.BLUE, "-"), "all_random": (plots.RED, "--")}
curves = pooled(retrained[main], arms)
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
by_class_change = effects[main].where(arm="all_random", metric="auroc")
alt = (
    "A random record changes AUROC by "
    f"{by_class_change.listed('{estimate.value:+.3f} for {class}')}."
)
page.figure(figure, "randomization_roc", title, alt, "randomization")

# %% [markdown]
# ## Would the test notice a field that matters?
#
# Intervals hold for all fields, controls and classes at once.
#
# A class's control is **caught** if the head gains at least 80% of what logistic fusion gains from
# it, and the map below would say that it helps. Otherwise it is **missed**: the head is too blunt,
# the class too small, or its AUROC too near 1 to rise.


# %%
def control_gains(found):
    gains = changed(found.where(metric="auroc"), controls)
    return gains.filter(lambda gain: gain["class"] == controls[gain["arm"]])


def share_of_logistic(gain, protocol):
    possible = logistic_gains[protocol].one(class_=gain["class"]).value
    return gain.value / possible if possible > 0 else np.nan


def control_verdict(gain):
    seen = gain.against(0) == "higher" and not gain.within(margin)
    return "missed" if not seen or gain["share_of_logistic"] < 0.8 else "caught"


def judged_controls(protocol):
    gains = families[protocol].filter(lambda effect: effect["arm"] in controls)
    gains = gains.annotate(share_of_logistic=lambda gain: share_of_logistic(gain, protocol))
    return gains.annotate(verdict=control_verdict)


# %%
logistic_gains = {protocol: control_gains(found) for protocol, found in by_logistic.items()}
families = {
    p: Estimates.concat([effects[p].where(metric="auroc"), control_gains(found)]).corrected()
    for p, found in with_controls.items()
}
head_gains = {protocol: judged_controls(protocol) for protocol in used}
caught = {p: found.where(verdict="caught")["class"] for p, found in head_gains.items()}
both_models = Estimates.concat(
    gains[protocol].drop("arm").assign(protocol=protocol, model=name)
    for protocol in used
    for name, gains in {"head": head_gains, "logistic": logistic_gains}.items()
)
page.save(both_models, "randomization_controls")


# %%
def control_line(gain):
    share = gain["share_of_logistic"]
    return {
        "class": gain["class"],
        "the head gains": f"{gain:+.3f}",
        "logistic fusion gains": f"{logistic_gains[main].one(class_=gain['class']):+.3f}",
        "share": "–" if np.isnan(share) else words.number(share, ".0%"),
        "control": gain["verdict"],
    }


page.table(
    pd.DataFrame(map(control_line, head_gains[main])),
    "AUROC gained from each class's planted field. The head's intervals are corrected with the "
    "map's; those of logistic fusion are plain.",
)

# %%
missed = head_gains[main].where(verdict="missed")["class"]
weak = head_gains[main].filter(lambda gain: gain["share_of_logistic"] < 0.8)["class"]
unseen = [target for target in missed if target not in weak]
reasons = {
    "the head gains under 80% of what logistic fusion gains": weak,
    "even the planted field's effect is too small or uncertain to show": unseen,
    "no field was planted": unplanted,
}
planted_fields = words.count(len(controls), "planted fields")
sentences = [f"The test catches {len(caught[main])} of {planted_fields}."]
if blind := [target for target in targets if target not in caught[main]]:
    why = "So" if missed else "With no others planted,"
    sentences.append(f"{why} it cannot show that a field is useless for {words.names(blind)}.")
page.finding(" ".join(sentences))
for why, some in reasons.items():
    if some:
        page.say(f"For {words.names(some)}, {why}.")

# %% [markdown]
# ## Which field helps which class?
#
# An effect is **negligible** if its interval lies within the margin, its class has 30 patients or
# more, and its class's control was caught. Otherwise it **helps** or **harms** if the interval
# excludes zero. The rest are **inconclusive** where the control was caught, and **not testable**
# where it was not.

# %%
cases = cohort.rows[splits[main] >= 0].groupby("label", observed=True)["patient_id"].nunique()
scarce = list(cases.index[cases < 30])


def verdict(effect):
    blunt = effect["class"] not in caught[main]
    if effect.within(margin) and effect["class"] not in scarce:
        return "not testable" if blunt else "negligible"
    unclear = "not testable" if blunt else "inconclusive"
    return {"lower": "helps", "higher": "harms"}.get(effect.against(0), unclear)


changes = families[main].filter(lambda effect: effect["arm"] in arms).annotate(verdict=verdict)
page.save(changes, "randomization_effects")
if scarce:
    page.say(
        f"No effect on {words.names(scarce)} can be called negligible, for want of {cohort.unit}."
    )

# %%
fields_tested = [name for name in names if name in arms]
singles = changes.where(arm=fields_tested)
helping, harming = singles.where(verdict="helps"), singles.where(verdict="harms")
sets = changes.filter(lambda effect: effect["arm"] not in [*names, NOISE, "all_random"])


def arm_in_words(arm):
    return "the whole record" if arm == "all_random" else words.named(arm)


def by_arm(found):
    each = found.split("arm").items()
    return "; ".join(f"{arm_in_words(arm)} for {words.names(own['class'])}" for arm, own in each)


# %%
MARKS = {"helps": "▼", "harms": "▲", "negligible": "·", "inconclusive": "?", "not testable": "×"}
rows = changes.assign(arm=lambda e: arm_in_words(e["arm"]))
marked = rows.annotate(text=lambda e: f"{words.number(e.value, '+.3f')} {MARKS[e['verdict']]}")
ax, reach = plots.single(1.3 + 0.24 * len(arms)), max(margin, changes.table["estimate"].abs().max())
plots.estimate_map(marked, "arm", "class", "{text}", ax, cmap="RdBu", vmin=-reach, vmax=reach)
ax.xaxis.tick_top()
meanings = {"helps": "the field helps", "harms": "it harms", "negligible": f"within ±{margin}"}
key = "    ".join(f"{mark} {meanings.get(verdict, verdict)}" for verdict, mark in MARKS.items())
ax.set(ylabel="", xlabel=key)
title = "Change in AUROC when a field is made random, on complete records"
alt = f"Fields that help alone: {by_arm(helping)}." if helping else "None is shown to help alone."
page.figure(ax, "randomization_map", title, alt, "randomization_effects")

# %%
if helping:
    most = min(helping, key=float)
    text = (
        f"Of the fields tested, {words.names(helping['arm'], most=5)} "
        f"{'helps' if len(helping['arm']) == 1 else 'help'} to tell diagnoses apart. The "
        f"largest effect is that of {words.named(most['arm'])} on {words.named(most['class'])}: "
        f"made random, it changes AUROC by {most:+.3f}."
    )
elif fields_tested == names:
    text = "No field on its own is shown to help with any diagnosis."
elif singles:
    text = f"Of the fields tested, {words.names(fields_tested)}, none is shown to help alone."
else:
    text = "The fields were not tested one by one."
if not helping and (helped := changes.where(arm="all_random", verdict="helps")["class"]):
    text += f" The whole record helps with {words.names(helped)}."
whose = (
    f"This is a {'fine-tuned' if tuning else 'frozen'} model after Willem et al., on complete "
    "records."
)
page.finding(f"{text} {whose}", figure="randomization_map", lead=True)


# %%
def without_effect(found):
    verdicts = ["negligible", "inconclusive", "not testable"]
    return {kind: some for kind in verdicts if (some := found.where(verdict=kind))}


shown = {"help alone": helping, "help together": sets.where(verdict="helps"), "harm": harming}
for how, some in shown.items():
    if some:
        page.say(f"Fields that {how}: {by_arm(some)}.")
if rest := [f"{kind} for {len(some)}" for kind, some in without_effect(singles).items()]:
    page.say(f"Of {len(singles)} pairs of a field and a class, the effect is {words.series(rest)}.")

# %% [markdown]
# Two things would make the map misleading: a field that helps through its unknown marker, which is
# a shortcut, and an effect of the noise control, which can only be a false alarm.

# %%
suspects = [n for n in helping["arm"] if cohort.unknown[n].mean() > 0.05]
if suspects:
    page.finding(
        f"Part of the help from {words.names(suspects)} may be a shortcut. The answer “unknown” is "
        "common there, and it is made random along with the real answers."
    )
if NOISE in arms:
    if alarms := changes.where(arm=NOISE, verdict=["helps", "harms"]):
        page.finding(
            "Distrust the map. A field of pure noise seems to matter for "
            f"{alarms.listed('{class}')}."
        )
    else:
        page.say("A field of pure noise raises no false alarm.")

# %% [markdown]
# ## Would permutation importance have said the same?
#
# The cheap alternative keeps the trained model and shuffles a field at test time only. It measures
# how much that model leans on the field. Retraining measures whether anything else could take its
# place.

# %%
shuffled = fits[main].predict(trained_on="all_unchanged")
permuted = score(shuffled, ["all_unchanged", *fields_tested], main, ["macro_auroc"])
methods = {
    "retrained": effects[main].where(arm=fields_tested, metric="macro_auroc"),
    "permuted at test": changed(permuted, fields_tested),
}
importance = Estimates.concat(found.assign(method=method) for method, found in methods.items())
importance = importance.rename(arm="field")

# %%
if len(fields_tested) > 1:
    page.save(importance, "permutation_importance")
    one, other = (found.table["estimate"] for found in methods.values())
    if len(fields_tested) >= 5:
        agreement = words.number(one.corr(other, "spearman"), ".2f")
        page.say(f"The two rankings have a Spearman correlation of {agreement}.")
    each = [-(-found).largest() for found in importance.split("method").values()]
    if ranked := Estimates.concat(each):
        axis = "change in macro AUROC, with uncorrected 95% intervals"
        figure = ranked.plot("field", panel=None, hue="method", reference=0, xlabel=axis)
        first = Estimates.concat(-(-found).largest(1) for found in each)
        alt = f"The greatest loss is from {first.listed('{field} when {method}')}."
        page.figure(
            figure, "permutation", "Retraining against permuting", alt, "permutation_importance"
        )

# %% [markdown] tags=["section-needs-papers"]
# ## The claims of Willem et al.
#
# A published change **holds** if our interval excludes zero on the same side and reaches the
# published size, allowing for its rounding. Otherwise it is **not testable** if the class's control
# was not caught, or if it gives one field more than the whole record's effect on that class here.
# It is **not reproduced** if our interval misses it, and a claim of no change holds only if ours is
# negligible. These intervals are uncorrected, since each claim was made in advance.

# %%
ROUNDING = 0.005


def judge(change, protocol):
    claim, target = change["published"], change["class"]
    fits_claim = change.low - ROUNDING <= claim <= change.high + ROUNDING
    same_side = claim and change.against(0) == ("lower" if claim < 0 else "higher")
    if same_side and fits_claim:
        return "holds"
    whole_record = -effects[protocol].one(arm="all_random", class_=target).value
    too_large = change["arm"] != "all_random" and abs(claim) > max(whole_record, 0) + ROUNDING
    if target not in caught[protocol] or too_large:
        return "not testable"
    if change.defined and not fits_claim:
        return "same direction, other size" if same_side else "not reproduced"
    negligible = change.within(margin) and target not in scarce
    return "holds" if not claim and negligible else "inconclusive"


# %%
def claimed(found, kind):
    beside = found.annotate(published=page.published(kind, "arm", "class"))
    return beside.filter(lambda estimate: estimate["published"] is not None)


def judged_claims(protocol):
    claims = claimed(effects[protocol], "randomization_change")
    return claims.annotate(verdict=lambda change: judge(change, protocol))


# %%
paper = "Willem et al." if tuned_blocks else "Willem et al. (fine-tuned; ours is frozen)"
areas = {protocol: claimed(found, "randomization") for protocol, found in scores.items()}
judged = {protocol: judged_claims(protocol) for protocol in used}
OUTER = {"all_unchanged": "every field intact", "all_random": "every field random"}


def beside_theirs(by_protocol, measure, style=".3f"):
    named = {
        protocol: found.assign(arm=lambda e: OUTER.get(e["arm"], e["arm"]))
        for protocol, found in by_protocol.items()
    }
    caption = f"Their {measure} beside ours, which is under the protocol “{main}”."
    page.beside_published(paper, named, f"{{arm}}, {{class}}, {measure}", caption, style)


# %%
if areas[main]:
    beside_theirs(areas, "AUROC")
if judged[main]:
    beside_theirs(judged, "change in AUROC", "+.3f")
    claims = Estimates.concat(found.assign(protocol=p) for p, found in judged.items())
    page.save(claims, "randomization_claims")

# %%
if judged[main]:
    holding = judged[main].where(verdict="holds")
    others = Counter(change["verdict"] for change in judged[main].without(verdict="holds"))
    text = (
        f"We reproduce {len(holding)} of the {len(judged[main])} changes in AUROC that Willem et "
        "al. report."
    )
    if set(judged[main]["verdict"]) <= {"not testable", "inconclusive"}:
        text = (
            f"This test can neither confirm nor refute the {len(judged[main])} changes in AUROC "
            "that Willem et al. report."
        )
    if holding:
        text += f" What holds is the effect of {by_arm(holding)}."
    if others:
        text += (
            f" The verdict is {words.series(f'“{v}” for {n}' for v, n in others.most_common())}."
        )
    if unchecked := [each for each in judged[main]["class"] if each in unplanted]:
        text += f" Those on {words.names(unchecked)} have no control here, so none could fail."
    if tuned_blocks >= 0:
        ours = "only a part of ours" if tuning else "ours is frozen"
        text += f" Their whole backbone was tuned and {ours}, so a miss does not refute them."
    page.finding(text, lead=bool(tuning))

# %% [markdown] tags=["section-needs-papers"]
# ## Can one random field be worse than a random record?
#
# Willem et al. saw some single-field arms fall below the all-random one, which noise alone can do.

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
def worries(name, own):
    closest, tie = closest_subgroup(name)
    assessed = name in ledger and ledger[name].concerns is not None
    checks = {
        "its collectors were not asked": not assessed,
        f"the ledger calls it {words.series(sorted(concerns.get(name, [])))}": concerns.get(name),
        "it harms a class": own.where(verdict="harms"),
        f"it is missing in {missing[name]:.0%} of records": missing[name] > most_missing,
        f"it is closely tied to {words.named(closest)}": tie > strongest_proxy,
        "its unknown marker may be a shortcut": name in suspects,
    }
    return [worry for worry, applies in checks.items() if applies]


def decide(name, own):
    """The decision, and its reasons."""
    against = worries(name, own)
    if name not in arms:
        return "review", ["its effect was not measured", *against]
    if not own.where(verdict="helps") and (own.where(verdict="harms") or name in doubted):
        return "drop", ["no help was shown", *against]
    return ("review", against) if against else ("keep", ["no concern was raised or found"])


# %%
def concern_in_words(entry):
    if entry is None or entry.concerns is None:
        return "not assessed"
    raised = words.series(entry.concerns)
    return f"{raised} (contradicted)" if entry.contradicted else raised


def effect_in_words(own):
    clauses = [
        f"{kind} {some.listed('{class} ({estimate.value:+.3f})').replace('(-', '(−')}"
        for kind in ("helps", "harms")
        if (some := own.where(verdict=kind))
    ]
    rest = [f"{kind} for {len(some)}" for kind, some in without_effect(own).items()]
    return "; ".join(clauses) or (
        f"{words.series(rest)} of {len(own)} classes" if rest else "not measured"
    )


# %%
def ledger_line(name):
    own, (closest, tie) = changes.filter(lambda e: e["arm"] == name), closest_subgroup(name)
    decision, why = decide(name, own)
    return {
        "field": name,
        "decision": decision,
        "concern": concern_in_words(ledger.get(name)),
        "effect": effect_in_words(own),
        "missing": f"{missing[name]:.0%}",
        "proxy for": f"{closest} ({tie:.2f})" if closest else "–",
        "reason": "; ".join(why),
    }


decisions = pd.DataFrame(map(ledger_line, names))
page.save(decisions, "field_ledger")
page.table(
    decisions[["field", "effect", "decision", "reason"]],
    "Each field's effect, as the change in AUROC when it is made random; the decision; and why.",
)
counts = decisions["decision"].value_counts().reindex(["keep", "review", "drop"], fill_value=0)
dropped = decisions["field"][decisions["decision"] == "drop"]
claim = f"drops {words.names(dropped)}" if len(dropped) else "drops no field"
(page.finding if fields_tested == names else page.say)(
    f"The field ledger {claim}. It keeps {counts['keep']} of the {len(names)} fields, and marks "
    f"{counts['review']} for review."
)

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
    photo = image_scores(cohort, features)
    given = {"without": cohort.fields.drop(columns=doubted), "with": cohort.fields}
    tables = {k: cross_fit(cohort, logistic(), photo, some).predict() for k, some in given.items()}
    both = bootstrap.evaluate(tables, ["macro_auroc", "balanced_accuracy"], "fields")
    cost = both.differences("fields", [("without", "with")]).verdicts()
    page.save(cost, "ledger_cost")
    page.say(
        f"Leaving out {words.names(doubted)} changes logistic fusion's "
        f"{cost.listed('{metric} by {estimate:+.3f}')}."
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
