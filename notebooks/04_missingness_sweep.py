# ---
# jupyter:
#   kernelspec:
#     display_name: Python 3 (ipykernel)
#     language: python
#     name: python3
# ---

# %% [markdown] tags=["section-needs-photos", "section-needs-fields"]
# # Missing fields: what happens when the form is blank?
#
# A model that reads a record will meet incomplete ones. If, in its training data, forms were filled
# in only for worrying lesions, it learns that a blank form means all is well. This page hides
# fields at test time, or fills them with defaults, and measures the damage.

# %%
import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator, clone

from lesion_audit import (
    NOT_RECORDED,
    Estimates,
    Page,
    cancer_probability,
    cross_fit,
    default_blocks,
    guard_fields,
    hide,
    hide_at_random,
    image_features,
    kinds,
    pilot_fits,
    plots,
    point_scores,
    usual_arms,
    words,
)

# %% tags=["parameters", "makes-image", "makes-metadata", "makes-fusion", "makes-guarded_fusion", "makes-dropout_fusion", "makes-fusion_without_form", "makes-own-models"]
study = "demo"
levels: kinds.Some[kinds.Fraction] = [0.0, 0.1, 0.2, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 0.9, 1.0]
masks: kinds.Count = 5  # at each level, which is a share of the fields to hide
costly_levels: list[kinds.Fraction] = [0.5]  # for a model that must read every photo again
dropout_shares: list[kinds.Fraction] = [0.3, 0.6]
shuffles: kinds.Count = 5
shortcut_limit: kinds.Share = 0.02  # the largest gap that passes the shortcut test
planted_share: kinds.Share = 0.2  # of patients without cancer, in that test's control
pilot_levels: kinds.Some[kinds.Fraction] = [0.0, 0.3, 0.5, 0.7]
pilot_backbone: kinds.Backbone = "resnet18.a1_in1k"
pilot_per_class: kinds.Count = 80
pilot_draws: kinds.Count = 10

# %%
page = Page(study, "04_missingness_sweep", globals())
cohort, bootstrap, seed = page.cohort, page.cohort.bootstrap(), page.spec.seed
fields, form = cohort.fields, next(iter(cohort.blocks), None)
guard = words.named("guarded_fusion")

# %% [markdown] tags=["section-needs-reference"]
# ## Three remedies
#
# The *usual model* treats a blank as one more answer. One remedy, the *dropout model*, also trains
# on copies of each record with some fields hidden.


# %%
class WithHiddenCopies(BaseEstimator):
    def __init__(self, model):
        self.model = model

    def fit(self, X, y):
        rng = np.random.default_rng([seed, 1])
        copies = [
            X.assign(**hide_at_random(X[fields.columns], share, rng)) for share in dropout_shares
        ]
        self.model_ = clone(self.model).fit(pd.concat([X, *copies]), np.tile(y, 1 + len(copies)))
        self.classes_ = self.model_.classes_
        return self

    def predict_proba(self, X):
        return self.model_.predict_proba(X)


# %% [markdown]
# The *guarded model* starts from the photo model's log-probabilities. For each field with a real
# answer, it adds how much likelier that answer is in one diagnosis than overall, *among the records
# where the field is known*. A blank or an unknown adds exactly nothing, so with every field hidden
# it is the photo model. Nor does an answer that under 20 patients gave add anything.

# %%
features = image_features(cohort)
usual = usual_arms(cohort, features, cohort.folds)
page.source(usual["guarded_fusion"].model.predict_proba)
page.say(f"{guard} takes no evidence from a blank. {guard_fields(cohort)}")

# %% [markdown]
# The *form-free model* leaves the suspect form out altogether, if there is one. Each of these is
# fitted once a fold, on the records as they are.

# %%
fusion = usual["fusion"]
arms = {name: usual[name] for name in ("image", "metadata", "fusion")}
arms |= {"dropout_fusion": fusion._replace(model=WithHiddenCopies(fusion.model))} | usual
if form:
    arms["fusion_without_form"] = fusion._replace(fields=fields.drop(columns=cohort.blocks[form]))
fits = {name: cross_fit(cohort, *arm) for name, arm in arms.items()}
page.save_predictions({name: fit.predict() for name, fit in fits.items()})

# %% [markdown]
# ## The scenarios
#
# No model is told which scenario it faces. A trained model is only called, never fitted. If it
# gives no answer for a row, its figures are of the rows that it does answer.

# %%
models = page.trained | (fits if page.spec.fits_reference_models else {})
recorded = {name: model.predict() for name, model in models.items()}
own, audited = [*page.trained, *page.spec.models], page.audited(list(models))
subject = audited if audited in own else "fusion"  # the one most open to blanks
watched = [name for name in models if name in [audited, *own, "fusion", "guarded_fusion"]]
for name, model in page.trained.items():
    if fatal := [f"“{words.named(f)}” (it {how})" for f, how in model.fatal_blanks.items()]:
        page.finding(
            f"{words.named(name)} gives no answer when certain fields are blank. That holds for "
            f"{words.series(fatal)}."
        )

# %% [markdown]
# A checkbox form exports a skipped yes/no question as "no". So one scenario skips the form, leaves
# its other fields blank, and fills its boxes with "no". Any defaults that the data profile finds
# are filled in too. Where the form has no boxes, the whole record is skipped; if the record has
# more boxes than the form, that is a second scenario.

# %%
yes_or_no = [name for name, kind in page.spec.cohort.fields.items() if kind == "boolean"]
boxes = [name for name in yes_or_no if fields[name].eq(False).any()]
seen = {name: value for block in default_blocks(cohort) for name, value in block.values.items()}
on_form = [*cohort.blocks.get(form, []), *seen]
asked = on_form if seen or set(on_form) & set(boxes) else list(fields)
defaults = {name: False for name in boxes if name in asked} | seen
skipped = hide(fields, asked).fillna(defaults)
if defaults:
    page.say(f"These fields get a default when skipped: {words.names(defaults, most=30)}.")

# %% [markdown]
# In the others, fields vanish at random; or a whole form is absent; or one field is. All models get
# the same versions, and a level's masks are pooled.

# %%
masking, copies = np.random.default_rng([seed, 3]), pd.concat([fields] * masks)
at_levels = {
    ("random", level): hide_at_random(copies if 0 < level < 1 else fields, level, masking)
    for level in sorted({0.0, 1.0, *levels, *costly_levels})
}
forms = {(name, 1.0): hide(fields, members) for name, members in cohort.blocks.items()}
if defaults:
    forms["defaults", 1.0] = skipped
if set(boxes) - set(defaults):
    no_answers = hide(fields, list(fields))
    forms["defaults: whole record", 1.0] = no_answers.fillna(dict.fromkeys(boxes, False) | seen)
one_field = {(f"field: {name}", 1.0): hide(fields, [name]) for name in fields}

# %% [markdown]
# A scenario that touches only a few patients' records would show those patients' calls, and is left
# out of a shared report.


# %%
def touches_enough(records):
    altered = (records.astype(object).fillna("") != fields.astype(object).fillna("")).any(axis=1)
    return cohort.privacy.allows(cohort.rows["patient_id"][altered], cohort.rows["cancer"][altered])


shareable = {key: records for key, records in one_field.items() if touches_enough(records)}

# %% [markdown]
# A trained model without `embed` reads every photo again for each version. It gets fewer levels and
# one mask, and its single fields are left to the page on what the model depends on.


# %%
def scenarios(name):
    if name in page.trained and not page.trained[name].cheap_records:
        few = [("random", level) for level in sorted({0.0, 1.0, *costly_levels})]
        return {key: at_levels[key][: len(fields)] for key in few} | forms
    return at_levels | forms | shareable


# %% [markdown]
# A *flip* is a cancer that was called a cancer as recorded and is now called benign.


# %%
def with_flips(name, table):
    table = table[table.index.isin(recorded[name].index)]
    was_found = recorded[name]["predicted"].isin(cohort.malignant)[table.index]
    flipped = was_found & ~table["predicted"].isin(cohort.malignant)
    return table.assign(
        flipped=flipped.astype("boolean").where(table["label"].isin(cohort.malignant))
    )


# %% [markdown]
# In one more kind of scenario, a group of patients is asked nothing. It is scored on that group
# alone, with its records whole and with them blank.

# %%
metrics = ["cancer_sensitivity", "cancer_specificity", "flipped"]
metrics += ["balanced_accuracy", "macro_f1", "ece"]


def in_every_group(faced):
    ends = {hidden: faced["random", hidden] for hidden in (0.0, 1.0)}
    found = bootstrap.evaluate(ends, metrics, "hidden", by=cohort.subgroups)
    found = found.filter(lambda estimate: estimate["group"] not in ("all", NOT_RECORDED))
    named = found.assign(scenario=lambda e: f"patients: {e['attribute']} {e['group']}")
    return named.grouped_by("scenario")


def in_every_scenario(name):
    tables = models[name].predict_each(scenarios(name))
    faced = {key: with_flips(name, table) for key, table in tables.items()}
    overall = bootstrap.evaluate(faced, metrics, ["scenario", "hidden"], empty=True)
    return Estimates.concat([overall, in_every_group(faced)]).assign(model=name)


sweep = Estimates.concat(map(in_every_scenario, models))
page.save(sweep, "missingness")

# %% [markdown]
# ## The same cancers, with the form left blank
#
# Nothing about the lesions changes between the two bars: only whether somebody filled in the form.

# %%
sensitivity, what = sweep.where(metric="cancer_sensitivity"), words.label(form or "record")
before = sensitivity.where(scenario="random", hidden=0)
after = sensitivity.where(scenario=form or "random", hidden=1)


def draw_bars(changed, label, name):
    ax = plots.bars({"as recorded": before, label: changed}, "model")
    ax.set_xlabel("cancers found, %")
    shares = changed.largest().listed("{model} finds {estimate.value:.0%}", "no model finds any")
    alt = f"Of the cancers {label}, {shares}."
    page.figure(ax, name, f"Cancers found as recorded, and {label}.", alt, "missingness")


draw_bars(after, f"with the {what} left blank", "blank_form")


# %%
def loss(was, now):
    """The share of cancers that are shown to be lost, or that get no answer."""
    if now.n_images < was.n_images:
        return 1 - now.n_images / was.n_images
    return was.value - now.value if (now - was).against(0) == "lower" else 0


def loss_in_words(cause, was, now, when="when the form is left blank"):
    model, start = words.named(now["model"]), f"It finds {words.share(was.value)} of cancers"
    if not now.withheld and not now.defined:
        return f"{cause} leaves {model} without an answer for any cancer."
    if now.n_images < was.n_images:
        claim = f"{cause} leaves {model} without an answer for some cancers."
        return f"{claim} {start} as recorded, and then {now:.0%} of those that it answers."
    if loss(was, now):
        return f"{cause} hides cancers from {model}. {start}, but {now:.0%} {when}."
    return f"{cause} is not shown to hide cancers from {model}. {start}, and {now:.0%} {when}."


def briefly(was, now):
    start = words.share(was.value)
    verb = "stays at" if start == words.share(now.value) else f"goes from {start} to"
    return f"{words.named(now['model'])} {verb} {now:.0%}."


# %%
blank = {name: (before.one(model=name), after.one(model=name)) for name in watched}
text = loss_in_words(f"A blank {what}", *blank[subject])
if audited != subject:
    text += f" {briefly(*blank[audited])}"
page.finding(
    text, "blank_form", lead=True, answers="depends", harm=loss(*blank[subject]), about=subject
)
for name in (n for n in watched if n not in (subject, audited)):
    (page.finding if name in own else page.say)(loss_in_words(f"A blank {what}", *blank[name]))

# %% [markdown]
# ## The same cancers, with the form at its defaults
#
# Now the skipped form arrives with "no" in every box. No model can tell that from a patient who
# answered no. The figure shows whichever scenario is worse for the audited model.

# %%
SKIPPED = {"defaults": what if asked is on_form else "record", "defaults: whole record": "record"}
if filled := sensitivity.filter(lambda share: share["scenario"] in SKIPPED):
    as_recorded = before.one(model=audited)
    worst = max(filled.where(model=audited), key=lambda share: loss(as_recorded, share))
    part = SKIPPED[worst["scenario"]]
    scenario = filled.where(scenario=worst["scenario"])
    draw_bars(scenario, f"with a skipped {part} exported as “no”", "default_form")
    cause, harm = f"Exporting a skipped {part} as “no”", loss(as_recorded, worst)
    text = loss_in_words(cause, as_recorded, worst, "when every skipped box arrives as “no”")
    page.finding(
        text, "default_form", answers="depends" if harm else None, harm=harm, about=audited
    )
if len(filled["scenario"]) > 1:
    both = filled.assign(skipped=lambda share: f"{SKIPPED[share['scenario']]} skipped")
    page.table(both.wide("model", "skipped", ".0%"), "Cancers found in each scenario.")

# %% [markdown] tags=["section-needs-reference"]
# ### If the training data were exported that way
#
# Suppose that this cohort's own skipped forms had been exported with their defaults. The blanks
# would then look like answers, and even the guarded model would learn from them. The models are
# refitted on that version, and shown a skipped form.

# %%
exported = fields.fillna(defaults)
on_export = {
    name: arm._replace(fields=exported[arm.fields.columns])
    for name, arm in arms.items()
    if name in [*own, "fusion", "dropout_fusion", "guarded_fusion"] and not exported.equals(fields)
}
versions = {"as exported": exported, "skipped": skipped}
faced_exports = {
    (name, version): table
    for name, arm in on_export.items()
    for version, table in cross_fit(cohort, *arm).predict_each(versions).items()
}
default_trained = bootstrap.evaluate(faced_exports, metrics[:2], ["model", "form"])

# %%
if default_trained:
    page.save(default_trained, "default_trained")
    skipping = default_trained.differences("form", [("skipped", "as exported")])
    page.save(skipping, "default_trained_changes")
    found = default_trained.where(metric="cancer_sensitivity")
    caption = "Cancers found by models that were trained on forms filled with defaults."
    page.table(found.wide("model", "form", ".0%"), caption)
    shares = found.where(model="guarded_fusion")
    page.say(loss_in_words("After such training, a skipped form", *shares, "when it is skipped"))

# %% [markdown]
# ## Fields hidden at random
#
# Each field of each record is hidden independently, at rising rates.

# %%
figure, axes = plots.panels(metrics)
for metric, ax in axes:
    plots.curves(sweep.where(scenario="random", metric=metric), "hidden", "model", ax)
    ax.set(title=words.metric_name(metric), xlabel="share of fields hidden")
plots.legend(figure, columns=3)
emptied = sensitivity.where(scenario="random", hidden=1).largest()
shares = emptied.listed("{model} finds {estimate.value:.0%}", "no model finds any")
title = "Each model as fields go missing, with 95% bands."
page.figure(figure, "sweep", title, f"With every field hidden, {shares} of cancers.", "missingness")

# %% [markdown] tags=["needs-reference"]
# The photo model never reads the record, so it is the floor: a model that sinks below it would be
# better off ignoring the record.

# %% tags=["needs-reference"]
readers = [name for name in fits if name not in ("image", "metadata")]
at_random = sweep.where(scenario="random", metric="balanced_accuracy")
over_floor = at_random.differences("model", [(name, "image") for name in readers]).verdicts()
page.save(over_floor, "missingness_against_image")
if sunk := over_floor.where(verdict="lower"):
    deepest = min(sunk, key=float)
    page.finding(
        f"With fields missing, the photo alone can beat {words.names(sunk['model'])}. At worst, "
        f"with {deepest['hidden']:.0%} of fields hidden, the balanced accuracy of "
        f"{words.named(deepest['model'])} is {words.per_100(deepest)} points below that of "
        f"{words.named('image')}."
    )
elif over_floor.largest():
    page.say("No model that reads both photo and record is shown to sink below the photo alone.")

# %% [markdown]
# ## Blanks as clinics make them
#
# A clinic may never ask one question. Or it may skip the record for some patients, say the young,
# and then the harm falls on that group alone.


# %%
def show_flips(prefix, name, title):
    flips = sweep.where(metric="flipped", hidden=1).filter(
        lambda e: e.defined and e["model"] in watched and e["scenario"].startswith(prefix)
    )
    if flips:
        flips = flips.assign(blank=lambda e: what_is_blank(e, prefix))
        figure = flips.plot("blank", panel="model", xlabel="share of cancers", sharex=True)
        most = flips.largest(1).listed("{estimate.value:.0%}, for {model} and {blank}")
        page.figure(figure, name, title, f"The most that flip is {most}.", "missingness")


def what_is_blank(share, prefix):
    if prefix == "patients: ":
        return words.who(share["attribute"], share["group"])
    return words.named(share["scenario"].removeprefix(prefix))


show_flips("field: ", "one_field", "Cancers that flip to benign when one field is blank.")
show_flips("patients: ", "one_group", "A group's cancers that flip when its records are blank.")

# %% [markdown] tags=["section-needs-reference"]
# ### One record, a field at a time
#
# This record belongs to nobody. It takes the commonest answers and the median photo scores of the
# commonest cancer, and loses its fields one by one, the form's first.

# %%
cancer = cohort.rows["label"][cohort.rows["cancer"]].mode()[0]
typical = cohort.rows["label"] == cancer
record = fields[cohort.folds == 0][:1].copy()
for name, column in cohort.answers[typical].items():
    usual_answer = column.median() if column.dtype == float else column.mode().get(0, np.nan)
    record[name] = pd.Series(usual_answer, record.index, column.dtype)
order = list(dict.fromkeys([*cohort.blocks.get(form, []), *fields]))
fading = pd.concat([hide(record, order[:count]) for count in range(len(order) + 1)])
median_photo = pd.DataFrame([fusion.photo[0][typical].median()], record.index)

# %%
if cohort.privacy.allows(cohort.rows["patient_id"][typical]):
    ax, steps = plots.single(3.6), ["nothing", *order]
    chances = pd.DataFrame({"last_hidden": steps})
    for name, (colour, marker) in plots.styles(
        ["fusion", "dropout_fusion", "guarded_fusion"]
    ).items():
        table = fits[name].with_photo(median_photo).predict(fading)
        chances[name] = cancer_probability(table, cohort.malignant).to_numpy()
        ax.plot(chances[name], color=colour, marker=marker, markersize=4, label=name)
    ax.set_xticks(range(len(steps)), map(words.named, steps), rotation=40, ha="right")
    ax.set(ylim=(0, 1.02), ylabel="chance of cancer", xlabel="hidden so far, from left to right")
    ax.legend()
    page.save(chances, "one_record")
    falls = [
        f"from {words.share(chance.iloc[0])} to {words.share(chance.iloc[-1])} for "
        f"{words.named(name)}"
        for name, chance in chances.set_index("last_hidden").items()
    ]
    title = f"An invented case of {words.named(cancer)}, as its fields are hidden."
    page.figure(ax, "one_record", title, f"The chance of cancer goes {words.series(falls)}.")

# %% [markdown] tags=["section-needs-reference"]
# ## What does the guard cost?
#
# Paired differences on the records as they are, and on those with no blank at all, where a model
# that leans on blanks has least to lean on. Intervals are corrected as one family.

# %%
subsets = {"as recorded": pd.Series(True, fields.index), "complete": cohort.complete}
headlines = ["cancer_sensitivity", "cancer_specificity", "balanced_accuracy", "macro_auroc"]
standing = bootstrap.evaluate(recorded, headlines, by=subsets).rename(subset="records")
page.save(standing, "robustness")
page.table(standing.wide(["records", "model"]), "Each model with nothing hidden.")

# %%
rivals = [
    ("guarded_fusion", other) for other in fits if other not in ("guarded_fusion", "metadata")
]
costs = standing.differences("model", [*rivals, ("dropout_fusion", "fusion")]).verdicts()
page.save(costs, "robustness_cost")
against_usual = costs.where(model="guarded_fusion", versus="fusion", records="as recorded")
VERBS = {"higher": "rises", "lower": "falls", "inconclusive": "changes"}
moves = [
    f"{words.metric_name(e['metric'])} {VERBS[e['verdict']]} by {words.per_100(e)} points"
    for e in against_usual.where(metric=["cancer_sensitivity", "balanced_accuracy"])
    if e.defined
]
alt = f"From {words.named('fusion')} to {guard}, {words.series(moves, 'no change can be shown')}."
by_pair = costs.assign(pair=lambda e: f"{words.label(e['model'])} − {words.label(e['versus'])}")
figure = by_pair.plot("pair", hue="records", reference=0)
page.figure(figure, "cost", "Differences with nothing hidden.", alt, "robustness_cost")
page.say(alt)

# %% [markdown] tags=["section-needs-reference"]
# ## The shortcut test
#
# Shuffle each field's real answers among the rows that have one, leave blanks and unknowns where
# they are, give every row the same photo, and refit. All that is left to learn is which boxes were
# filled in. A model that ignores this gives cancers and other lesions the same mean probability of
# cancer.
#
# So the test shows one thing: whether a model learns from *where the blanks and unknowns are*. It
# does not show that the model can do without an answer. Nor does it see a shortcut in the photo, or
# in the answers themselves: a default looks like an answer, and is shuffled away with them.


# %%
def shuffled(records, rng):
    answered = records.notna() & ~cohort.unknown.reindex(columns=records.columns, fill_value=False)
    mixed = records.copy()
    for name, rows in answered.items():
        mixed.loc[rows, name] = rng.permutation(records.loc[rows, name].to_numpy())
    return mixed


def without_evidence(arm, number):
    if arm.photo is not None:
        arm = arm._replace(photo=0 * (features if arm.photo is features else arm.photo[0]))
    if arm.fields is not None:
        arm = arm._replace(fields=shuffled(arm.fields, np.random.default_rng([seed, 4, number])))
    table = cross_fit(cohort, *arm).predict()
    return table.assign(gap=cancer_probability(table, cohort.malignant))


def shortcut_gaps(tested):
    refitted = {}
    for name, arm in tested.items():
        repeats = 1 if arm.fields is None else shuffles
        refitted[name] = pd.concat(without_evidence(arm, number) for number in range(repeats))
    lesions = cohort.rows["cancer"].map({True: "cancer", False: "other"}).rename("lesions")
    means = bootstrap.evaluate(refitted, ["gap"], by=lesions)
    return (means.where(lesions="cancer") - means.where(lesions="other")).drop("lesions")


# %% [markdown]
# First, can the test catch a fault in this cohort? The record is replaced by one planted field: a
# coin toss, left blank for a share of the patients without cancer. The usual model must fail on it,
# which it does if its whole (uncorrected) interval lies outside the limit.

# %%
planting, patient = np.random.default_rng([seed, 5]), pd.factorize(cohort.rows["patient_id"])[0]
toss = pd.Series(planting.choice(["heads", "tails"], len(fields)), fields.index, "category")
unasked = (planting.random(len(fields))[patient] < planted_share) & ~cohort.rows["cancer"]
planted = toss.mask(unasked).to_frame("planted")
planted_gaps = shortcut_gaps(
    {name: arms[name]._replace(fields=planted) for name in ("fusion", "guarded_fusion")}
)
control = planted_gaps.one(model="fusion")
caught = control.low > shortcut_limit

# %% [markdown]
# A model passes if its whole interval lies within the limit, and only if that fault was caught. The
# guarded model is also tested as refitted on forms filled with defaults.


# %%
def verdict(gap):
    if gap.within(shortcut_limit):
        return "passes" if caught else "not testable"
    return "fails" if gap.low > shortcut_limit or gap.high < -shortcut_limit else "inconclusive"


shortcut_test = shortcut_gaps(arms).annotate(verdict=verdict)
page.save(shortcut_test, "shortcut_test")
trials = [planted_gaps.assign(records="planted blanks")]
if on_export:
    exported_gap = shortcut_gaps({"guarded_fusion": on_export["guarded_fusion"]})
    trials.append(exported_gap.assign(records="default-filled"))
controls = Estimates.concat(trials).annotate(verdict=verdict)
page.save(controls, "shortcut_controls")

# %%
every_gap = Estimates.concat([shortcut_test.assign(records="as recorded"), controls])
page.save(every_gap, "shortcut_gaps")
axis = "mean chance of cancer given to cancers, minus that given to other lesions"
figure = every_gap.plot("model", panel=None, hue="records", xlabel=axis)
figure.axes[0].axvspan(-shortcut_limit, shortcut_limit, color=plots.GREEN, alpha=0.15, linewidth=0)
OUTCOMES = {"passes": "is passed by", "fails": "is failed by"}
outcomes = " ".join(
    f"The test {OUTCOMES.get(outcome, 'cannot decide on')} {some.listed('{model}')}."
    for outcome, some in shortcut_test.split("verdict").items()
)
title = "What each model learns from blanks and unknowns alone. The band is the limit."
page.figure(figure, "shortcut_test", title, outcomes, "shortcut_gaps")
page.say(outcomes)
if control.defined:
    page.say(
        f"It {'caught' if caught else 'missed'} the planted fault, which gave a gap of "
        f"{words.per_100(control)} points in {words.named('fusion')}."
    )

# %%
CLAIMS = {
    "passes": "{} learns next to nothing from which boxes are blank.",
    "fails": "{} learns from which boxes are blank.",
    "not testable": "The test for learning from blanks missed a planted fault, so cannot clear {}.",
    "inconclusive": "This cohort cannot show whether {} learns from which boxes are blank.",
}
gap = shortcut_test.one(model=audited if audited in arms else "guarded_fusion")
if gap.defined:
    page.finding(
        f"{CLAIMS[gap['verdict']].format(words.named(gap['model']))} From blanks and unknowns "
        f"alone, its chance of cancer differs by {words.per_100(gap)} points between cancers and "
        f"other lesions; the limit is {100 * shortcut_limit:g}.",
        figure="shortcut_test",
    )

# %%
if on_export:
    change = skipping.one(model="guarded_fusion", metric="cancer_sensitivity")
    if controls.one(records="default-filled")["verdict"] == "passes" and change.high < 0:
        page.finding(
            "The test for learning from blanks cannot see defaults. Trained on forms filled with "
            f"defaults, {guard} still passes it, yet finds {words.per_100(change)} fewer of every "
            "100 cancers when a form is skipped.",
            repeat_in="caveats",
        )

# %% [markdown] tags=["section-needs-papers", "section-needs-reference"]
# ## The fusion pilot's experiment
#
# An unreviewed pilot study on PAD-UFES-20 proposed the dropout model, and hid each test field
# independently. The protocol here is its own: a few hundred images and one test fold. Each draw has
# fresh images, folds and masks.

# %%
pilot_features = image_features(cohort, pilot_backbone)


def pilot(draw):
    variants = {"dropout_fusion": WithHiddenCopies}
    fitted = pilot_fits(cohort, pilot_features, pilot_per_class, draw, variants)
    rng = np.random.default_rng([draw, 2])
    hidden = {level: hide_at_random(fields, level, rng) for level in pilot_levels}
    return {
        (name, level): fitted[name].predict(records.loc[fitted[name].fields.index])
        for name in ("fusion", "dropout_fusion", "metadata")
        for level, records in hidden.items()
    }


draws = [pilot(seed + draw) for draw in range(pilot_draws)]


# %%
def mean_over_draws(first):
    if not cohort.may_show(cohort.rows["label"]):
        return np.nan
    tables = [each[first["model"], first["hidden"]] for each in draws]
    return np.mean([point_scores(table, ["macro_f1"])["macro_f1"] for table in tables])


first_draw = bootstrap.evaluate(draws[0], ["macro_f1"], ["model", "hidden"])
page.save(first_draw.annotate(mean_over_draws=mean_over_draws), "pilot_sweep")
published = page.published("pilot_sweep", "model", "hidden")
beside = first_draw.annotate(published=published, **{"mean over draws": mean_over_draws})
line = "{model}, macro-F1 with {hidden:.0%} hidden"
if first_draw.largest():
    caption = "The first draw under the pilot's protocol."
    page.beside_published("Fusion pilot", {"pilot": beside}, line, caption)
