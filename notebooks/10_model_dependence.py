# ---
# jupyter:
#   kernelspec:
#     display_name: Python 3 (ipykernel)
#     language: python
#     name: python3
# ---

# %% [markdown] tags=["section-needs-model"]
# # Dependence: what moves the model's cancer calls?
#
# A model should answer to the lesion, and not to a pen mark or an empty box. Pen marks alone raised
# an approved device's false positives by about 40 points (Winkler et al.,
# doi:10.1001/jamadermatol.2019.1735). This page changes one thing at a time, shows it to the same
# model, and counts the calls that change between cancer and not cancer.

# %%
from dataclasses import replace

import numpy as np
import pandas as pd
from PIL import Image

from lesion_audit import NOT_RECORDED, Estimates, Page, dependence, kinds, plots, words

# %% tags=["parameters"]
study = "demo"
margin: kinds.Share = 0.02  # `depends` changes more calls than its control, by at least this share
tolerance: kinds.Share = 0.05  # `negligible` is shown to stay under this
planted: kinds.Share = 0.2  # the share of calls that the positive control changes
most_photos: kinds.Count = 500  # for each change that needs a pass over the photos
most_records: kinds.Count = 3000  # for each that does not
shuffles: kinds.Count = 5  # donors for each row, where a swap needs no pass
most_drawn: kinds.Count = 20

# %%
page = Page(study, "10_model_dependence", globals())
cohort, models, seed = page.cohort, page.callable_models, page.spec.seed
audited, changes = page.audited(list(models)), dependence.changes(cohort)
page.say(f"{len(changes)} changes are tried on {words.names(models)}. {' '.join(cohort.caveats)}")

# %% [markdown]
# ## The changes
#
# Each field of the record, and each block of fields, is **swapped** for another patient's, blanks
# and all; left **blank**; and set to a **default**, its median or commonest answer. A field with
# few values is given each in turn, weighted by how common it is.
#
# The photo gets violet pen marks over 2 to 5% of it, a ruler, hair, a dark round frame, blur, 30%
# less light, a warm cast, JPEG compression, noise, a zoom of 1.3, a turn of 15 to 45 degrees, and
# its central three quarters covered, where the lesion is taken to be.
#
# ## The rule
#
# Calls near the threshold change for any reason, so each change is set against a harmless control
# on the same rows: a mirror image for the photo, and asking again for the record. The *excess* is
# the share of calls changed, less the control's. Its limits are corrected for all the changes, and
# stay valid however often they are looked at, so sampling may stop once a verdict is reached.

# %%
alpha = 0.05 / len(changes)


def excess(seen):
    beyond = seen["calls_changed"].astype(float) - seen["control"]
    return dependence.limits(seen, beyond, alpha, least=seen["least"].min())


def catches_planted_fault(seen):
    """The positive control: on these rows, would a model that did react be found out?"""
    share = min(planted / max(seen["altered"].mean(), 1e-9), 1) * seen["altered"]
    reacts = np.random.default_rng(seed).random(len(seen)) < share
    return excess(seen.assign(calls_changed=seen["control"] | reacts)).low > margin


def verdict(seen):
    found = excess(seen)
    if found.low > margin:
        return "depends"
    # Where cancers are rare, a change could hide every one and still touch few calls.
    sides = seen.groupby("cancer")[["calls_changed", "control"]].mean()
    on_both = len(sides) == 2 and (sides["calls_changed"] - sides["control"] < tolerance).all()
    # Nor is it negligible to move no more calls than the control does, but all one way.
    small = max(found.value, abs(seen["pull"].mean())) <= margin and found.high < tolerance
    tested = (
        small and on_both and all(catches_planted_fault(side) for _, side in seen.groupby("cancer"))
    )
    return "negligible" if tested else "inconclusive"


# %% [markdown]
# Patients are added about a hundred at a time, with one photo each if not all can be afforded.
# Changes to the record use every row where they cost no pass over the photos. Where they do, the
# leading swaps go on to twice the sample, so that their order is not left to chance.


# %%
def examine(model):
    rows = cohort.rows.loc[model.predict().index]  # those that it answers
    cheap = [change for change in changes if change[0] != "photo" and model.cheap_records]
    (everyone,) = dependence.rounds(rows, most_records, most_records, seed)
    seen = dependence.tried(model, cheap, everyone, shuffles)
    pending = [change for change in changes if change not in cheap]
    swaps, most = [change for change in pending if change[0] == "swap"], most_photos // model.passes
    sampled = 0
    for some in dependence.rounds(rows, 2 * most if swaps else most, 100, seed):
        for change, new in dependence.tried(model, pending, some).items():
            seen[change] = pd.concat([seen.get(change), new])
        sampled += len(some)
        pending = [c for c in pending if sampled < most and verdict(seen[c]) == "inconclusive"]
        moving = [c for c in swaps if len(seen[c]) == sampled and seen[c]["calls_changed"].any()]
        leaders = sorted(moving, key=lambda c: -seen[c]["calls_changed"].mean())[:8]
        pending = list(dict.fromkeys(pending + leaders))
    return {change: seen[change] for change in changes}


def touches_enough(seen):
    """A change to the inputs of only a few patients would show those patients' calls."""
    altered = seen[seen["altered"] > 0]
    return cohort.privacy.allows(altered["patient_id"], altered["cancer"])


seen = {
    (name, *change): table
    for name, model in models.items()
    for change, table in examine(model).items()
    if touches_enough(table)
}

# %% [markdown]
# A change may *pull* calls one way, or only unsettle them. The pull is the share of calls that
# become cancer, less the share that cease to be; it is corrected for the number of changes that
# the model depends on, and among the rest, for all.


# %%
verdicts = {place: verdict(table) for place, table in seen.items()}
depended_on = [place for place in seen if verdicts[place] == "depends"]


def direction(seen, family):
    if seen["pull"].isna().mean() > margin:
        return "no answer"
    pull = dependence.limits(seen, seen["pull"], 0.025 / len(family))
    ways = {"higher": "towards cancer", "lower": "away from cancer"}
    return ways.get(pull.against(0), "no clear direction")


def key(item):
    return item["model"], item["change"], item["target"]


# %%
RATES = ["sensitivity_change", "specificity_change"]
directions = {p: direction(seen[p], depended_on if p in depended_on else changes) for p in seen}
measured = dependence.effects(cohort, seen, ["calls_changed", "control", "pull", *RATES])
beyond = measured.where(metric="calls_changed").filter(lambda item: item.defined)
beyond = beyond.assign(metric="excess").map(
    lambda item: replace(excess(seen[key(item)]), images=item.images, patients=item.patients)
)
found = (
    Estimates.concat([measured, beyond])
    .grouped_by("model", "change", "target")
    .annotate(verdict=lambda e: verdicts[key(e)], direction=lambda e: directions[key(e)])
)
page.save(found, "dependence")

# %% [markdown]
# ## What moves the calls
#
# The changes are ranked by the share of calls that they change. The intervals here are plain 95%
# ones; the verdicts rest on the corrected limits of the excess, in `dependence.csv`. A fall in
# sensitivity or specificity is put into words only if it holds after correction too.

# %%
named = found.assign(what=lambda e: dependence.worded(e["change"], e["target"]))
ranked = {name: named.where(model=name, metric="calls_changed").largest() for name in models}
figures = {name: "dependence" if name == audited else f"dependence_{name}" for name in models}
for name, ranking in ranked.items():
    if leading := ranking["what"][:most_drawn]:
        rows = [named.where(model=name, what=w, metric=["calls_changed", *RATES]) for w in leading]
        figure = Estimates.concat(rows).plot("what", hue="verdict", reference=0, xlabel="share")
        title = (
            f"What moves the cancer calls of {words.named(name)}: the first {len(leading)} of "
            f"{len(changes)} changes. Below zero, a change lowers sensitivity or specificity."
        )
        first = ranking.largest(3).listed("{what} ({estimate.value:.0%})")
        alt = f"The most calls change on {first}."
        page.figure(figure, figures[name], title, alt, table="dependence")

# %%
COSTS = {
    "sensitivity_change": "finds {} fewer of every 100 cancers",
    "specificity_change": "flags {} more of every 100 other lesions",
}
falls = named.where(verdict="depends", metric=RATES).verdicts().where(verdict="lower")


def doing(item):
    """The change, to open a sentence."""
    return words.capital(item["what"])


def consequence(item, most=False):
    """A finding on one change that the model depends on."""
    what, model = doing(item), words.named(item["model"])
    if item["direction"] == "no answer":
        return f"{what} stops {model} from answering, for some or all {cohort.unit}."
    text = f"{what} sways {model}{' most' if most else ''}. "
    text += f"In {item.counted} {cohort.unit}, {item:.0%} of its calls change"
    for fall in (-falls.filter(lambda e: key(e) == key(item))).largest(1):
        plain = named.one(model=item["model"], what=item["what"], metric=fall["metric"])
        return f"{text}, and it {COSTS[fall['metric']].format(words.per_100(plain))}."
    if item["direction"] != "no clear direction":
        return f"{text}, mostly {item['direction']}."
    # A swap moves as many values up as down, so its lack of a pull says nothing.
    return f"{text}, in no clear direction." if item["change"] == "photo" else f"{text}."


# %% [markdown]
# A model ought to react when the lesion is covered, so that change is set aside for now. The
# findings give the strongest change of each kind, and those that get an answer come first.


# %%
def in_order(ranking):
    kept = [item for item in ranking if key(item)[1:] != ("photo", "covered")]
    return replace(ranking, items=sorted(kept, key=lambda e: e["direction"] == "no answer"))


others = {name: in_order(ranking) for name, ranking in ranked.items()}
for name, tested in others.items():
    model, depends = words.named(name), tested.where(verdict="depends")
    undecided, strongest = len(tested.where(verdict="inconclusive")), {}
    for item in depends:
        strongest.setdefault(item["change"], item)
    texts = [consequence(item, most=item is tested.items[0]) for item in strongest.values()]
    first, *rest = texts or [
        f"No change is shown to sway {model}. Of {len(tested)} tried, {undecided} gave an "
        "inconclusive result."
    ]
    offer = {"answers": "depends", "harm": depends.items[0].value if depends else 0}
    page.finding(first, figures[name], lead=True, about=name, **(offer if name == audited else {}))
    for text in rest:
        page.finding(text)
    if depends:
        page.say(
            f"Of {len(tested)} changes, {model} depends on {len(depends)}: "
            f"{depends.listed('{what}')}. The result is inconclusive for {undecided}."
        )
    if depends and (top := tested.items[0])["verdict"] == "inconclusive":
        page.say(
            f"{doing(top)} changes more calls, {top:.0%}, but in {top.counted} {cohort.unit} that "
            "cannot be told from its harmless control."
        )

# %% [markdown]
# A change may move no more calls than its control, and yet push them all one way.

# %%
for name, tested in others.items():
    pushes = tested.where(verdict="inconclusive", direction=["towards cancer", "away from cancer"])
    if first := next(iter(pushes), None):
        pull = named.one(model=name, what=first["what"], metric="pull")
        page.finding(
            f"{doing(first)} nudges {words.named(name)} {first['direction']}. On "
            f"balance, {words.per_100(pull)} of every 100 calls move that way, in {first.counted} "
            f"{cohort.unit}."
        )
    if len(pushes) > 1:
        page.say(f"In all, these nudge it: {pushes.listed('{what} ({direction})')}.")

# %% [markdown]
# A model that cannot take a blank fails the first patient who leaves that box empty.

# %%
for name, model in models.items():
    if fatal := [f"{words.named(field)} (it {how})" for field, how in model.fatal_blanks.items()]:
        page.finding(
            f"An empty box can stop {words.named(name)}. It gives no answer when any of these is "
            f"blank: {words.series(fatal)}.",
            lead=True,
        )
    if model.unsteady:
        page.finding(f"{words.named(name)} answers differently {model.unsteady}.", lead=True)

# %% [markdown] tags=["folded"]
# ## Every verdict
#
# `negligible` is only given where the same test, on the same rows, catches a planted fault
# among the cancers and among the other lesions.
# `inconclusive` is not evidence that a change is harmless. To depend on a symptom, or on the
# lesion, is no fault: the reader must judge which of these a model ought to use.

# %%
for name, ranking in ranked.items():
    if ranking:
        table = named.where(model=name, metric=["calls_changed", "control"])
        table = table.wide("what", style=".0%").loc[ranking["what"]]
        for column in ("verdict", "direction"):
            table[column] = [item[column] for item in ranking]
        table[cohort.unit] = [item.counted for item in ranking]
        page.table(table.rename_axis("change"), f"Every change, for {words.named(name)}.")

# %% [markdown] tags=["section-needs-photos"]
# ## With the lesion covered
#
# What a model can still tell with the middle of the photo covered comes from the skin around the
# lesion, from marks on it, or from the record.

# %%
pairs = {}
for name in [name for name in models if (name, "photo", "covered") in seen]:
    covered = seen[name, "photo", "covered"].dropna(subset="pull")
    if covered["cancer"].nunique() == 2:
        pairs |= {
            (name, "covered"): covered,
            (name, "whole"): models[name].predict().loc[covered.index],
        }
if pairs:
    areas = cohort.bootstrap().evaluate(pairs, ["cancer_auroc"], ["model", "photo"])
    page.save(areas, "dependence_covered")
    for name, own in areas.split("model").items():
        area = own.one(photo="covered")
        tells = "still tells" if area.against(0.5) == "higher" else "is not shown to tell"
        kept = " and the record left as it is" if "fields" in cohort.supports else ""
        page.finding(
            f"With the lesion covered{kept}, {words.named(name)} {tells} cancers from other "
            f"lesions. In {area.counted} {cohort.unit}, its AUROC is {area:.2f}, against "
            f"{own.one(photo='whole'):.2f} on the whole photo; 0.5 is chance."
        )

# %% [markdown]
# Each change is shown on the photo whose score it moved most. These are patients' photos, so they
# stay in the private gallery unless the study shares its images.

# %%
cancers = [f"p_{name}" for name in cohort.malignant]
risk, pictures, titles = models[audited].predict()[cancers].sum(axis=1), [], []
for target in [target for name, kind, target in seen if (name, kind) == (audited, "photo")]:
    after = seen[audited, "photo", target][cancers].sum(axis=1, skipna=False)
    row = (after - risk[after.index]).abs().fillna(-1).idxmax()
    photo = cohort.rows["photo"][row]
    (pixels,) = cohort.photos.pixels([photo])
    pictures += [pixels, np.asarray(dependence.changed(Image.fromarray(pixels), target, photo))]
    what = dependence.worded("photo", target)
    titles += [f"as taken\n{risk[row]:.2f}", f"{what}\n{words.number(after[row], '.2f')}"]
if pictures:
    title = f"The cancer score of {words.named(audited)}, before and after each change"
    alt = f"Pairs of photos, with their scores: {'; '.join(titles)}.".replace("\n", " ")
    page.gallery(plots.photos(pictures, titles), "photo_changes", title, alt)

# %% [markdown] tags=["section-needs-tone"]
# ## By skin tone
#
# A mark or a dim photo may matter more on one skin than on another. For each change that the model
# depends on, the outer tones are compared, corrected as one family.

# %%
tone, lightest, darkest = cohort.subgroups["tone"], cohort.tones[0], cohort.tones[-1]
by_tone = dependence.effects(cohort, seen, ["calls_changed", *RATES], by=tone)
by_tone = by_tone.filter(lambda item: item["tone"] not in ("all", NOT_RECORDED))
page.save(by_tone, "dependence_by_tone")

# %%
moved = by_tone.filter(lambda e: e["metric"] == "calls_changed" and verdicts[key(e)] == "depends")
moved = moved.assign(what=lambda e: dependence.worded(e["change"], e["target"]))
if drawn := moved.filter(lambda item: item["model"] == audited and item.defined):
    gaps = moved.differences("tone", [(darkest, lightest)]).verdicts()
    page.save(gaps.drop("what"), "dependence_tone_gap")
    dark, light = (words.who("tone", each) for each in (darkest, lightest))
    clear = gaps.without(verdict="inconclusive")
    unequal = clear.filter(lambda item: item["model"] == audited)
    judged, tones = words.named(audited), f"on {dark} and on {light}"
    alt = f"Whether any change sways {judged} unequally {tones} is inconclusive."
    if unequal:
        alt = f"{judged} is swayed unequally {tones} by {unequal.listed('{what}')}."
    figure = drawn.plot("what", hue="tone", xlabel="share of calls")
    title = f"Calls of {judged} that change, by skin tone."
    page.figure(figure, "dependence_by_tone", title, alt)
    page.say(alt)
    for gap in sorted(clear, key=lambda item: -abs(item.value))[:1]:
        more, less = (dark, light) if gap.value > 0 else (light, dark)
        page.finding(
            f"{doing(gap)} sways {words.named(gap['model'])} more on {more} than on {less}. "
            f"There it changes {words.per_100(gap)} more of every 100 calls.",
            "dependence_by_tone",
        )
