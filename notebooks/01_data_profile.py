# ---
# jupyter:
#   kernelspec:
#     display_name: Python 3 (ipykernel)
#     language: python
#     name: python3
# ---

# %% [markdown]
# # Data profile: who is in the data, and what gives the diagnosis away?
#
# Before any model is fitted, this page describes who is in the cohort, and looks for ways to guess
# the diagnosis without looking at the lesion.

# %%
from functools import partial
from itertools import combinations, starmap

import numpy as np
import pandas as pd

from lesion_audit import (
    NOT_RECORDED,
    Estimates,
    Page,
    association,
    beginnings,
    clusters,
    cross_fit,
    default_blocks,
    image_scores,
    kinds,
    logistic,
    lookup,
    neighbours,
    photo_properties,
    plots,
    read_within_class,
    words,
)

# %% tags=["parameters"]
study = "demo"
giveaway_auroc: kinds.Fraction = 0.85  # a column that reaches this may follow from the diagnosis
few_patients: kinds.Whole = 50  # a group below this is too small to judge a model on
uneven_loss: kinds.Fraction = 0.05  # between two diagnoses' shares of rows without a photo
cover_lesion = True  # the one test here that runs a network
photo_backbone: kinds.Backbone = "resnet18.a1_in1k"
most_photos: kinds.Count = 2500  # a larger cohort's photos are screened on a sample
readable_auroc: kinds.Fraction = 0.55  # an attribute's whole interval must lie above this

# %%
page = Page(study, "01_data_profile", globals())
cohort, bootstrap = page.cohort, page.cohort.bootstrap()
rows, patients, cancer = cohort.rows, cohort.rows["patient_id"], cohort.rows["cancer"]
diagnosis = cohort.pooled(rows["label"], most=len(cohort.classes))
photos = "photos" if "photos" in cohort.supports else "cases"

# %% [markdown]
# ## What is in the cohort?
#
# A missing archive or an edited table changes every later figure, so the counts come first. They
# are taken after exclusions.

# %%
counted = {"images": len(rows), cohort.unit: patients.nunique()}
if "lesion_id" in rows:
    counted["lesion ids"] = rows["lesion_id"].nunique()
counted |= diagnosis.value_counts(sort=False).to_dict()
published = page.spec.published.counts
counts = pd.DataFrame({"count": list(counted | published)})
counts["found"] = [counted.get(name, 0) for name in counts["count"]]
if published:
    counts["published"] = [published.get(name, "–") for name in counts["count"]]
page.table(counts, "Counts in the cohort.", "counts")

# %%
page.say(f"The cohort has {len(rows):,} {photos} from {patients.nunique():,} {cohort.unit}.")
if cohort.may_show(cancer):
    page.say(
        f"Of these {photos}, {cancer.sum():,} count as cancer ({words.names(cohort.malignant)})."
    )
if differing := [name for name, n in published.items() if counted.get(name, 0) != n]:
    theirs = (f"{published[n]:,} {words.named(n)} (here {counted.get(n, 0):,})" for n in differing)
    page.finding(f"The cohort differs from the published data, which have {words.series(theirs)}.")
elif published:
    page.say("Every published count is matched.")
for caveat in cohort.caveats:
    page.say(caveat)

# %% [markdown]
# Every row of the table is accounted for: it is either analysed, or left out for a stated reason.

# %%
flow = [("rows in the table", len(rows) + len(cohort.excluded))]
flow += [(f"left out: {why}", n) for why, n in cohort.excluded["reason"].value_counts().items()]
flow += [("analysed", len(rows)), ("of which have no blank field", int(cohort.complete.sum()))]
page.table(
    pd.DataFrame(flow, columns=["step", "rows"]), "From the table to the cohort.", "exclusions"
)

# %% [markdown]
# Rows that lose their photo are seldom a random sample, so any such loss is broken down. A lost
# row's patient is not known, and each counts as one.

# %%
kept = cohort.subgroups.assign(label=rows["label"], patient=patients, lost=False)
dropped = cohort.without_photo.assign(patient=cohort.without_photo.index, lost=True)
everyone = pd.concat([kept, dropped], ignore_index=True).rename(columns={"label": "class"})
everyone["tone"] = everyone.get("tone", "all")
cells = [everyone[name] for name in ("class", "tone", "lost")]
if len(dropped) and cohort.privacy.allows(everyone["patient"], *cells):
    loss = everyone.groupby(["class", "tone"])["lost"].agg(missing="sum", rows="size")
    page.save(loss.reset_index(), "missing_photos")
    shares = pd.Series([f"{m:,} of {n:,} ({m / n:.0%})" for m, n in loss.to_numpy()], loss.index)
    page.table(
        shares.unstack().fillna("–").rename_axis(columns=None), "Rows without a usable photo."
    )

# %%
for name in ["class", *cohort.subgroups]:
    lost = everyone.groupby(name)["lost"]
    share_lost = lost.mean()[lost.size() >= few_patients].sort_values()
    shareable = cohort.privacy.allows(everyone["patient"], everyone[name], everyone["lost"])
    if len(dropped) and len(share_lost) > 1 and shareable:
        (least, low), *_, (most, high) = share_lost.items()
        called = words.named if name == "class" else partial(words.who, name)
        span = (
            f"{words.share(high)} of rows for {called(most)}, and {words.share(low)} for "
            f"{called(least)}"
        )
        if name == "class" and high - low >= uneven_loss:
            text = f"Photos are missing more often for some diagnoses. They are missing in {span}."
            page.finding(text, repeat_in="caveats")
        else:
            page.say(f"The photo is missing in {span}.")

# %% [markdown]
# ## Table 1
#
# Numbers are a median and quartiles; categories are images and their share of the column. Each
# field shows at most eight values, and the rarest are merged.


# %%
def levels_of(column):
    """Each row's line in the table: its value or, for a number, whether it has one."""
    if pd.api.types.is_float_dtype(column):
        return cohort.pooled(column.isna().map({True: NOT_RECORDED, False: "recorded"}))
    named = column.cat.rename_categories(str)
    order = list(dict.fromkeys([*named.cat.categories, NOT_RECORDED]))
    return cohort.pooled(named.cat.set_categories(order).fillna(NOT_RECORDED), most=8)


def quartiles(numbers):
    if numbers.empty or not cohort.privacy.allows(patients[numbers.index]):
        return "–"
    return "{:.3g} ({:.3g}–{:.3g})".format(*numbers.quantile([0.5, 0.25, 0.75]))


# %% [markdown]
# The columns are the diagnoses, or only cancer and not where a diagnosis would single out a few
# patients.

# %%
grouped_on = {name: spec.column for name, spec in page.spec.cohort.subgroups.items()}
# A field's values and the groups made of them could be subtracted, so one of the two is shown.
regrouped = grouped_on.values() if cohort.privacy.tell else []
own_lines = {n: c for n, c in cohort.fields.items() if c.dtype == float or n not in regrouped}
described = {
    n: g for n, g in cohort.subgroups.items() if grouped_on[n] not in own_lines
} | own_lines
levels = {name: levels_of(column) for name, column in described.items()}
heading = cohort.pooled(rows["label"])
if not all(cohort.may_show(level, heading) for level in levels.values()):
    heading = cohort.pooled(cancer.map({True: "cancer", False: "not cancer"}))
columns = {"all": rows.index} | rows.groupby(heading, observed=True).groups

# %%
lines = [["images", "", *(f"{len(some):,}" for some in columns.values())]]
for name, column in described.items():
    if pd.api.types.is_float_dtype(column):
        lines.append(
            [name, "median", *(quartiles(column[some].dropna()) for some in columns.values())]
        )
    for level in levels[name].cat.categories.difference(["False", "recorded"], sort=False):
        held = [levels[name][some] == level for some in columns.values()]
        lines.append([name, level, *(f"{each.sum():,} ({each.mean():.0%})" for each in held)])
table_1 = pd.DataFrame(lines, columns=["field", "value", *columns])
page.save(table_1, "table_1")
first_mention = table_1["field"].mask(table_1["field"].duplicated(), "")
in_plain = table_1["value"].replace({"True": "yes"})
page.table(table_1.assign(field=first_mention, value=in_plain), "The cohort by diagnosis.")

# %% [markdown]
# ## How was each diagnosis confirmed?
#
# A diagnosis by biopsy is firmer than one by eye. If only some kinds of lesion are biopsied, then
# everything that comes with a biopsy, such as a fuller record, goes with the diagnosis too.

# %%
if "biopsied" in rows:
    biopsied = bootstrap.evaluate(rows, ["biopsied"], by=diagnosis.rename("class"))
    biopsied = biopsied.without(class_="all")
    page.save(biopsied, "confirmation")
    figure = biopsied.plot("class", panel=None, xlabel=f"share of {photos} confirmed by biopsy")
    alt = f"Confirmed by biopsy: {biopsied.largest().listed('{class} {estimate.value:.0%}')}."
    page.figure(figure, "confirmation", "How often each diagnosis was confirmed by biopsy.", alt)
    if cohort.may_show(cancer):
        of_cancers, of_others = (words.share(rows["biopsied"][s].mean()) for s in (cancer, ~cancer))
        text = f"A biopsy confirmed {of_cancers} of the cancers and {of_others} of other lesions."
        page.finding(text, repeat_in="caveats")
else:
    page.say("The study file does not say which diagnoses were confirmed by biopsy.")

# %% [markdown]
# ## Who is represented?
#
# A model can only be judged on the people it was tested on. These counts are of patients, who may
# fall in several groups, such as two bands of age.

# %%
represented = pd.DataFrame(
    [
        (attribute, group, patients[groups == group].nunique(), (groups == group).sum())
        for attribute, groups in cohort.subgroups.items()
        for group in groups.cat.categories
    ],
    columns=["attribute", "group", "n_patients", "n_images"],
)
page.save(represented, "representation")

# %%
totals = represented.groupby("attribute", sort=False)["n_patients"].sum()
if over := [
    f"{n:,} by {words.named(name)}" for name, n in totals.items() if n > patients.nunique()
]:
    page.say(
        f"The cohort has {patients.nunique():,} {cohort.unit}, but its groups add up to "
        f"{words.series(over)}. One whose {photos} fall in several groups is counted in each."
    )

# %%
recorded = represented[represented["group"] != NOT_RECORDED].sort_values(
    "n_patients", kind="stable"
)
size_of = {words.who(g.attribute, g.group): g.n_patients for g in recorded.itertuples()}
if size_of:
    figure, axes = plots.panels(list(cohort.subgroups), height=2.2, sharex=True)
    for attribute, ax in axes:
        sizes = represented[represented["attribute"] == attribute].head(12)[::-1]
        colours = np.where(sizes["group"] == NOT_RECORDED, plots.PALE, plots.BLUE)
        bars = ax.barh(sizes["group"], sizes["n_patients"], color=colours)
        ax.bar_label(bars, fmt="{:,.0f}", padding=3)
        ax.set(xlabel=cohort.unit, xmargin=0.2)
    smallest = min(size_of, key=size_of.get)
    alt = f"The smallest group is {smallest}, with {words.count(size_of[smallest], cohort.unit)}."
    page.figure(figure, "representation", f"{cohort.unit.capitalize()} in each group.", alt)
if scarce := [who for who, size in size_of.items() if size < few_patients]:
    whom = words.series(scarce) if len(scarce) < 3 else f"{len(scarce)} of its groups"
    page.finding(
        f"This cohort is too small to judge a model on {whom}. A group needs {few_patients} "
        f"{cohort.unit}, and the smallest has {size_of[smallest]}.",
        figure="representation",
    )

# %% [markdown]
# A group that is large enough on its own may still be thin where it crosses another.

# %%
for first, second in list(combinations(cohort.subgroups, 2))[:6]:
    both = [cohort.subgroups[first], cohort.subgroups[second]]
    if cohort.may_show(*both, cancer):
        crossed = patients.groupby(both, observed=False).nunique().unstack()
        down, across = words.named(first), words.named(second)
        crossed = crossed.rename_axis(index=down, columns=None)
        page.table(crossed, f"{cohort.unit.capitalize()} by {down} (rows) and {across} (columns).")

# %% [markdown]
# Where the study names a target population, its shares are set against those of the patients whose
# group is recorded. A group is under-represented if its whole interval falls short.


# %%
def compare_with_population(attribute, targets):
    people = rows.assign(group=cohort.subgroups[attribute]).drop_duplicates("patient_id")
    people = people[people["group"] != NOT_RECORDED]
    if attribute in cohort.privacy.untested:  # a merged group has no share of its own
        targets = {name: n for name, n in targets.items() if name in set(people["group"])}
    members = {(attribute, name): people.assign(share=people["group"] == name) for name in targets}
    found = bootstrap.evaluate(members, ["share"], ["attribute", "group"])
    return found.annotate(target=lambda share: targets[share["group"]])


if population := page.spec.population:
    against = Estimates.concat(starmap(compare_with_population, population.shares.items()))
    if against:
        page.save(against, "population")
        table = against.wide("who", style=".0%").rename_axis("group")
        table["target"] = [words.share(share["target"]) for share in against]
        page.table(table, f"The cohort against {population.name}.")
    if short := against.filter(lambda share: share.high < share["target"]):
        worst = min(short, key=lambda share: share.value / share["target"])
        page.finding(
            f"The cohort under-represents {short.listed('{who}')}. The share is {worst:.0%} for "
            f"{words.who(worst['attribute'], worst['group'])}, against "
            f"{words.share(worst['target'])} in {population.name}."
        )
    elif against:
        page.say("No group is shown to be under-represented.")

# %% [markdown] tags=["section-needs-fields"]
# ## Which fields stand in for one another?
#
# Cramér's V runs from 0 (unrelated) to 1 (one fixes the other). It is taken over real answers, with
# numbers in quartiles, and describes these rows only. Removing a field does little if another
# carries the same information.

# %%
answers = cohort.answers
ties = pd.DataFrame(list(combinations(answers, 2)), columns=["field", "other"])
ties["cramers_v"] = [association(answers[a], answers[b]) for a, b in ties.to_numpy()]
page.save(ties, "associations")

# %%
if ties["cramers_v"].notna().any():
    grid = ties.pivot(index="other", columns="field", values="cramers_v")
    grid = grid.reindex(index=answers.columns[1:], columns=answers.columns[:-1])
    ax = plots.single(2 + 0.22 * len(grid))
    plots.heatmap(grid, ax, vmin=0, vmax=1, cbar_kws={"label": "Cramér's V"})
    ax.set(xlabel="", ylabel="")
    closest = words.series(
        f"“{words.named(a)}” with “{words.named(b)}” ({v:.2f})"
        for a, b, v in ties.dropna().nlargest(3, "cramers_v").to_numpy()
    )
    alt = f"The closest ties: {closest}."
    page.figure(ax, "associations", "How closely each pair of fields is tied.", alt)
    page.say(alt)

# %% [markdown] tags=["section-needs-photos"]
# ## Is any photo here twice?
#
# Photos are compared after decoding, so a copy is found under any name. Copies stay on one side of
# every split. When copies carry different diagnoses, no model of the photo can get them all right.

# %%
copies = rows[rows["photo"].duplicated(keep=False)].sort_values("photo")
differ = copies.groupby("photo")[["label", "cancer"]].nunique() > 1
duplicates = {
    "sets of identical photos": len(differ),
    "images in them": len(copies),
    "sets with conflicting diagnoses": int(differ["label"].sum()),
    "sets that are both cancer and not": int(differ["cancer"].sum()),
}
tally = pd.DataFrame(duplicates.items(), columns=["count", "found"])
page.table(tally, "Photos that appear more than once.", "duplicates")

# %%
if conflicts := differ["label"].sum():
    text = f"The same photo carries two diagnoses in {words.count(conflicts, 'cases')}."
    across = differ["cancer"].sum()
    page.finding(f"{text} In {across}, one is a cancer and the other is not." if across else text)
if len(copies):
    titles = list(map(words.named, copies["label"][:12]))
    figure = plots.photos(cohort.photos.pixels(copies["photo"][:12]), titles)
    alt = f"Identical photos side by side. Of {len(differ)} sets, {conflicts} differ in diagnosis."
    page.gallery(figure, "duplicates", "Copies and their diagnoses", alt)

# %% [markdown]
# A crop or a second shot of one lesion is not an exact copy. So photos are also linked when a
# network's features are nearly alike. A lower threshold catches more, but chains unrelated photos
# into one large cluster. Clusters are never split, and are resampled whole.

# %%
if near := page.spec.cohort.near_duplicates:
    close = neighbours(cohort)
    thresholds = (near.threshold + np.array([-0.04, -0.02, 0, 0.02, 0.04])).round(3)
    cluster_sizes = {t: np.bincount(clusters(close, len(rows), t)) for t in thresholds}
    linked = pd.DataFrame(
        {"threshold": t, "clusters": len(n), "photos_linked": n[n > 1].sum(), "largest": n.max()}
        for t, n in cluster_sizes.items()
    )
    page.table(linked, "Clusters of similar photos at each threshold.", "near_duplicates")
    page.say(
        f"At the study's threshold, a cosine similarity of {near.threshold}, "
        f"{linked['photos_linked'][2]:,} photos have a near-duplicate. The largest cluster holds "
        f"{linked['largest'][2]:,}."
    )

# %%
if near:
    examples = pd.concat(
        close.loc[(close["cosine"] - t).abs().nsmallest(3).index] for t in thresholds
    )
    paired = rows.iloc[examples[["first", "second"]].to_numpy().ravel()]
    titles = map(
        "{:.2f}\n{}".format, examples["cosine"].repeat(2), map(words.named, paired["label"])
    )
    figure = plots.photos(cohort.photos.pixels(paired["photo"]), list(titles))
    alt = f"Pairs of photos with similarities from {thresholds[0]} to {thresholds[-1]}."
    page.gallery(figure, "near_duplicates", "Pairs at each threshold", alt)

# %% [markdown]
# ## What is blank, and what is unknown?
#
# A blank is a question that was not asked or not written down. An unknown marker is an answer.
# Fields that are blank together usually come from one form. Columns that no model is given are
# listed too, since one that is filled in only after the diagnosis must stay out.
#
# A skipped form need not look blank: a checkbox exports as "no", and a number may export as 0. So
# the fields are searched for a block of three or more that sit at one value together, far more
# often than independence within each diagnosis allows. Two fields alone, or a few that are nearly
# always "no" in any case, cannot be told from real answers.

# %%
found_blocks = [block for block in default_blocks(cohort) if cohort.may_show(block.rows)]
defaults = {f"block {number}": block for number, block in enumerate(found_blocks, 1)}
for name, block in defaults.items():
    page.say(f"These answers look like a form's defaults, and are called “{name}”: {block}.")
if "fields" in cohort.supports and not defaults:
    page.say("No block of fields was found to sit at one value together.")

# %%
gaps = {key: gap for key, gap in cohort.gaps.items() if cohort.may_show(gap)}
gaps |= {("default", name): block.rows for name, block in defaults.items()}
countable = cohort.privacy.allows_together(gaps, cohort.subgroups, rows)
cancers_among = {key: int(cancer[gaps[key]].sum()) for key in countable}
for name, members in cohort.blocks.items():
    page.say(f"The {words.label(name)} holds these fields: {words.names(members, most=20)}.")
missing = pd.DataFrame(
    [(*key, int(gap.sum()), cancers_among.get(key, "withheld")) for key, gap in gaps.items()],
    columns=["kind", "where", "images", "cancers"],
)
page.save(missing, "missing")
if gaps:
    page.table(missing, "Blanks, unknowns and defaults, and the cancers among them.", "missing")

# %% [markdown]
# ## Shortcuts in the table
#
# How well can the diagnosis be guessed from one clue in the table? The clues are each column's real
# answers, each kind of gap alone, and the whole pattern of gaps. For each, a lookup table learns
# the diagnoses at each value, and is scored on patients that it has not seen. The score is the
# AUROC: 0.5 is chance and 1 is perfect. Columns that no model is given are screened too, and none
# of their values is shown.

# %%
page.source(lookup)

# %% [markdown]
# A lookup learns nothing from text that differs on most rows, such as an address. If a subgroup is
# made from such a column, the subgroup stands in for it. Otherwise its start does, up to where the
# rows first differ, which often names a source, a folder or a year.

# %%
unused = cohort.unused
varied = [n for n, c in unused.items() if c.dtype != float and c.nunique() > len(c) / 2]
stand_ins = cohort.subgroups[[name for name, column in grouped_on.items() if column in varied]]
ungrouped = [name for name in varied if name not in grouped_on.values()]
starts = [(f"start of {name}", beginnings(unused[name])) for name in ungrouped]
values = [*unused.drop(columns=varied).items(), *stand_ins.items(), *starts]
clues = {("value", name): column for name, column in [*values, *cohort.answers.items()]}
if "fields" in cohort.supports:
    pattern = (cohort.blank + 2 * cohort.unknown).groupby(list(cohort.fields)).ngroup()
    clues["pattern", "all gaps"] = pattern
clues |= gaps
guesses = {key: lookup(cohort, clue) for key, clue in clues.items() if clue.nunique() > 1}

# %% [markdown]
# A gap is a **shortcut** if it predicts the diagnosis better than chance, since whether a box was
# filled in says nothing about the skin. A column's values are expected to be **informative**; one
# that nearly settles the diagnosis alone is a **giveaway**. Intervals are corrected for the number
# of clues.


# %%
def verdict(auroc):
    if auroc.against(0.5) != "higher":
        return "inconclusive"
    if auroc["signal"] != "value":
        return "shortcut"
    return "giveaway" if auroc.value >= giveaway_auroc else "informative"


aurocs = bootstrap.evaluate(guesses, ["cancer_auroc", "macro_auroc"], ["signal", "column"])
screen = aurocs.corrected().annotate(verdict=verdict)
if screen:
    page.save(screen, "shortcuts")


# %%
def place_of(auroc, kind=""):
    name = words.label(auroc["column"])
    is_noun = auroc["column"] in {*cohort.blocks, *cohort.subgroups} - set(cohort.fields)
    return f"the {name}" if is_noun else f"{kind}“{name}”"


def clue_name(auroc):
    signal, place = auroc["signal"], place_of(auroc)
    known = {"value": place, "pattern": "the pattern of gaps", "default": f"defaults in {place}"}
    return known.get(signal, f"whether {place} is {signal}")


def draw_clues(found, name, title, axis):
    best = found.largest(20).assign(clue=clue_name)
    rows = best.assign(clue=lambda e: e["clue"].replace("“", "").replace("”", ""))
    figure = rows.plot("clue", panel=None, hue="verdict", reference=0.5, xlabel=axis)
    alt = f"The highest AUROCs are {best.largest(3).listed('{estimate.value:.2f} for {clue}')}."
    page.figure(figure, name, f"{title}. At most 20 clues are drawn.", alt)


# %%
TASKS = {"cancer_auroc": "cancer", "macro_auroc": "the diagnosis"}
by_class = screen.where(verdict="shortcut")["metric"] == ["macro_auroc"]
drawn = "macro_auroc" if by_class else "cancer_auroc"
if scored := screen.where(metric=drawn).largest():
    title = f"How well one clue in the table predicts {TASKS[drawn]}"
    draw_clues(scored, "shortcuts", title, "AUROC (0.5 is chance)")


# %%
def claim_about(auroc):
    key, place = (auroc["signal"], auroc["column"]), place_of(auroc, "the column ")
    if key[0] == "value":
        return f"{place} gives the diagnosis away."
    if key[0] == "pattern":
        return "The pattern of blanks and unknowns goes with the diagnosis."
    held = "A skipped form may have been exported as answers"
    text = f"{held if key[0] == 'default' else f'{place} is {key[0]}'} for {gaps[key].sum():,}"
    if (cancers := cancers_among.get(key)) is None or auroc["metric"] != "cancer_auroc":
        return f"{text} {photos}, which goes with the diagnosis."
    among = {0: "none of them is a cancer", 1: "one of them is a cancer"}
    return f"{text} {photos}, and {among.get(cancers, f'{cancers:,} of them are cancers')}."


def in_words(auroc):
    ending = ", so a model can learn it as a shortcut"
    if auroc["column"] in unused:
        ending = ", but no model is given it"
    elif auroc["signal"] == "value":
        ending = ". Check that it is known before the diagnosis"
    score = f"an AUROC of {auroc:.2f}, where 0.5 is chance"
    return (
        f"{claim_about(auroc)} That alone predicts {TASKS[auroc['metric']]} with {score}{ending}."
    )


# %% [markdown]
# Only what a model is given can mislead it, so those clues come first, the strongest at the top.


# %%
def separation(auroc):
    """For a yes-or-no clue, the least gap between its shares among cancers and among the rest."""
    return max(2 * auroc.low - 1, 0)


flagged = {}
for auroc in screen.where(verdict=["shortcut", "giveaway"]):
    flagged.setdefault((auroc["signal"], auroc["column"]), auroc)
ranked = sorted(flagged.values(), key=lambda auroc: (auroc["signal"] == "pattern", -auroc.value))
in_inputs = [auroc for auroc in ranked if auroc["column"] not in unused]
if in_inputs:
    main = in_inputs[0]
    page.finding(in_words(main), "shortcuts", lead=True, answers="depends", harm=separation(main))
elif "fields" in cohort.supports:
    text = "No field of the record, and no blank, is shown to give the diagnosis away."
    page.finding(text, "shortcuts", lead="photos" not in cohort.supports)
for auroc in in_inputs[1:]:
    (page.finding if auroc["verdict"] == "giveaway" else page.say)(in_words(auroc))
for auroc in (each for each in ranked if each["column"] in unused):
    page.say(in_words(auroc))

# %% [markdown] tags=["section-needs-photos"]
# ## Shortcuts in the photos
#
# A ruler, a stamp or a clinic's lighting can go with the diagnosis too. So it is guessed from the
# photo with the lesion covered, and from a few simple properties of the whole photo. Both are
# scored on patients that the guess has not seen. In a large cohort, the commonest diagnoses are
# sampled.

# %%
class_sizes = rows["label"].value_counts().to_numpy()
fitting = [n for n in range(1, most_photos + 1) if class_sizes.clip(max=n).sum() <= most_photos]
sample = cohort.sample(max(fitting, default=1), page.spec.seed)
properties = photo_properties(sample)
page.say(f"The simple properties are {words.series(properties)}.")
if len(sample) < len(rows):
    page.say(f"This section uses {len(sample):,} of the {len(rows):,} photos.")

# %% [markdown]
# To cover the lesion, the central three quarters of each side are painted grey. A lesion that is
# off centre or fills the frame stays partly in view, and a pen mark close to it is hidden too.

# %%
views = {"simple properties": properties}
if cover_lesion:
    from lesion_audit import covered_features  # loads torch

    covered = covered_features(sample, photo_backbone)
    views["lesion covered"] = image_scores(sample, covered)
told = {name: cross_fit(sample, logistic(), view).predict() for name, view in views.items()}
from_photo = bootstrap.evaluate(told, ["cancer_auroc", "macro_auroc"], "photo").verdicts(0.5)
page.save(from_photo, "photo_label")
caption = "The diagnosis, guessed from part of the photo; 0.5 is chance."
page.table(from_photo.wide("photo", style=".2f"), caption)

# %%
SOURCES = {
    "lesion covered": "With the lesion covered, the rest of the photo",
    "simple properties": "A mix of the photo's exposure, sharpness, colour and size",
}
for auroc in from_photo.where(metric="cancer_auroc").largest():
    claim = "can tell" if auroc["verdict"] == "higher" else "is not shown to tell"
    text = f"{SOURCES[auroc['photo']]} {claim} cancer from other lesions."
    fullest = auroc["photo"] == list(views)[-1]
    (page.finding if fullest else page.say)(f"{text} Its AUROC is {auroc:.2f}; 0.5 is chance.")

# %% [markdown]
# ### What else does the photo give away?
#
# Each clue in the table is now guessed from the covered photo, on patients that the guess has not
# seen. Only photos of the same diagnosis are compared, so the diagnosis itself cannot help. A value
# needs 15 patients with a diagnosis to count there. Finer diagnoses are left out.
#
# A clue is **readable** if its whole corrected interval lies above a stated AUROC. It is a
# **shortcut** if it also goes with the diagnosis, as a model can then profit from reading it.
# Whether one does is a question for the model's own pages.

# %%
attributes = {
    key: clue
    for key, clue in clues.items()
    if key[0] != "pattern" and rows["label"].groupby(clue).nunique().max() > 1
}
readings = read_within_class(sample, covered, attributes) if cover_lesion else {}
by_diagnosis = bootstrap.evaluate(readings, ["macro_auroc"], ["signal", "column", "within"])

# %%
with_label = {}
for auroc in screen.filter(lambda auroc: auroc["verdict"] != "inconclusive"):
    with_label.setdefault((auroc["signal"], auroc["column"]), auroc)


def photo_verdict(auroc):
    if auroc.against(readable_auroc) != "higher":
        return "inconclusive"
    return "shortcut" if (auroc["signal"], auroc["column"]) in with_label else "readable"


readable = by_diagnosis.mean_over("within").corrected().annotate(verdict=photo_verdict)
if readable.largest():
    page.save(readable, "photo_shortcuts")
    title = f"What the covered photo reveals; readable means above {readable_auroc}"
    draw_clues(readable, "photo_shortcuts", title, "AUROC within a diagnosis (0.5 is chance)")

# %%
if in_photos := readable.where(verdict="shortcut").largest():
    clearest, *_ = in_photos
    predicts = with_label[clearest["signal"], clearest["column"]]
    text = (
        f"The photos reveal {clue_name(clearest)}, which goes with the diagnosis. Even with the "
        f"lesion covered, they tell it with an AUROC of {clearest:.2f}, where 0.5 is chance. A "
        "model can learn it as a shortcut."
    )
    hidden = clearest["column"] not in cohort.fields  # a model may be given a field in any case
    if hidden or not in_inputs:
        harm = separation(clearest) * separation(predicts)
        question = "depends" if hidden else None
        page.finding(text, "photo_shortcuts", lead=not in_inputs, answers=question, harm=harm)
    else:
        page.say(text)
    if also := in_photos.filter(lambda auroc: auroc is not clearest).assign(clue=clue_name):
        page.say(f"They also reveal {also.listed('{clue} at {estimate:.2f}')}.")
elif readable.largest():
    text = "With the lesion covered, the photos are not shown to reveal any shortcut in the table."
    page.finding(text, "photo_shortcuts", lead=not in_inputs)
