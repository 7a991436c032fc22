# ---
# jupyter:
#   kernelspec:
#     display_name: Python 3 (ipykernel)
#     language: python
#     name: python3
# ---

# %% [markdown]
# # Data profile: who is in the data, and what gives the label away?
#
# Before any model is fitted, this page checks the cohort against its published counts, describes
# who is in it, and looks for ways to guess the diagnosis without looking at the lesion.

# %%
from itertools import combinations

import numpy as np
import pandas as pd

from lesion_audit import (
    NOT_RECORDED,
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
cover_lesion = True  # the one test here that runs a network
photo_backbone: kinds.Backbone = "resnet18.a1_in1k"
most_photos: kinds.Count = 2500  # a larger cohort's photos are screened on a sample
readable_auroc: kinds.Fraction = 0.55  # an attribute's whole interval must lie above this

# %%
page = Page(study, "01_data_profile", globals())
cohort, bootstrap = page.cohort, page.cohort.bootstrap()
rows, patients, cancer = cohort.rows, cohort.rows["patient_id"], cohort.rows["cancer"]
diagnosis = cohort.pooled(rows["label"], most=len(cohort.classes))

# %% [markdown]
# ## Are these the published data?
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
sentences = [
    f"The cohort has {len(rows):,} images of {patients.nunique():,} {cohort.unit} in "
    f"{len(cohort.classes)} classes."
]
if cohort.may_show(cancer):
    sentences.append(f"{cancer.sum():,} images show a cancer ({words.series(cohort.malignant)}).")
if differing := [f"{name} {n:,}" for name, n in published.items() if counted.get(name, 0) != n]:
    sentences.append(f"The publishers count otherwise: {words.series(differing)}.")
elif published:
    sentences.append("Every published count is matched.")
page.finding(" ".join(sentences + cohort.caveats))
if full_names := page.spec.cohort.classes:
    page.say("; ".join(f"{short}: {name}" for short, name in full_names.items()) + ".")

# %% [markdown]
# Every row of the table is accounted for: it is either analysed, or left out for a stated reason.

# %%
flow = [("rows in the table", len(rows) + len(cohort.excluded))]
flow += [(f"left out: {why}", n) for why, n in cohort.excluded["reason"].value_counts().items()]
flow += [("analysed", len(rows)), ("of which have no blank field", int(cohort.complete.sum()))]
page.table(pd.DataFrame(flow, columns=["step", "rows"]), "From table to cohort.", "exclusions")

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
spans = []
for name in ["class", *cohort.subgroups]:
    lost = everyone.groupby(name)["lost"]
    share_lost = lost.mean()[lost.size() >= few_patients].sort_values()
    shareable = cohort.privacy.allows(everyone["patient"], everyone[name], everyone["lost"])
    if len(dropped) and len(share_lost) > 1 and shareable:
        (least, low), *_, (most, high) = share_lost.items()
        spans.append(f"by {name}, from {low:.0%} ({least}) to {high:.0%} ({most})")
if spans:
    page.finding(
        f"The share of rows without a photo runs, {'; '.join(spans)}.", repeat_in="caveats"
    )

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
page.table(table_1.assign(field=first_mention), "The cohort by diagnosis.")

# %% [markdown]
# ## How was each diagnosis confirmed?
#
# A label from a biopsy is firmer than one from looking. If only some classes are biopsied, then
# everything that comes with a biopsy, such as a fuller record, goes with the label too.

# %%
if "biopsied" in rows:
    biopsied = bootstrap.evaluate(rows, ["biopsied"], by=diagnosis.rename("class")).without(
        class_="all"
    )
    page.save(biopsied, "confirmation")
    figure = biopsied.plot("class", panel=None, xlabel="share of images biopsied")
    page.figure(
        figure, "confirmation", "Biopsy by class", "Share biopsied in each class, with intervals."
    )
else:
    page.say("The study file does not say which diagnoses were confirmed by biopsy.")

# %%
if "biopsied" in rows and cohort.may_show(cancer):
    page.finding(
        f"A biopsy confirmed {rows['biopsied'][cancer].mean():.0%} of the cancers and "
        f"{rows['biopsied'][~cancer].mean():.0%} of the other images.",
        repeat_in="caveats",
    )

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
if over := [f"{n:,} by {name}" for name, n in totals.items() if n > patients.nunique()]:
    page.say(
        f"The cohort has {patients.nunique():,} {cohort.unit}, but its groups add up to "
        f"{words.series(over)}. One whose images fall in several groups is counted in each."
    )

# %%
if len(represented):
    figure, axes = plots.panels(list(cohort.subgroups), height=2.2, sharex=True)
    for attribute, ax in axes:
        sizes = represented[represented["attribute"] == attribute].head(12)[::-1]
        colours = np.where(sizes["group"] == NOT_RECORDED, plots.PALE, plots.BLUE)
        ax.bar_label(
            ax.barh(sizes["group"], sizes["n_patients"], color=colours), fmt="{:,.0f}", padding=3
        )
        ax.set(xlabel=cohort.unit, xmargin=0.2)
    page.figure(figure, "representation", "Who is in the cohort", "Bars of patients in each group.")

# %%
small = represented[
    (represented["group"] != NOT_RECORDED) & (represented["n_patients"] < few_patients)
]
scarce = [f"{g.attribute} {g.group} ({g.n_patients})" for g in small.itertuples()]
if scarce:
    page.finding(
        f"Groups with fewer than {few_patients} {cohort.unit}, too few to judge a model on: "
        f"{words.series(scarce)}.",
        figure="representation",
    )

# %% [markdown]
# A group that is large enough on its own may still be thin where it crosses another.

# %%
for first, second in list(combinations(cohort.subgroups, 2))[:6]:
    both = [cohort.subgroups[first], cohort.subgroups[second]]
    if cohort.may_show(*both, cancer):
        crossed = patients.groupby(both, observed=False).nunique().unstack()
        crossed = crossed.rename_axis(index=f"{first} \\ {second}", columns=None)
        page.table(crossed, f"{cohort.unit.capitalize()} by {first} and {second}.")

# %% [markdown]
# Where the study names a target population, its shares are set against those of the patients whose
# group is recorded. A group is under-represented if its whole interval falls short.


# %%
def compare_with_population(attribute, targets):
    people = rows.assign(group=cohort.subgroups[attribute]).drop_duplicates("patient_id")
    people = people[people["group"] != NOT_RECORDED]
    if attribute in cohort.privacy.untested:  # a merged group has no share of its own
        targets = {
            group: share for group, share in targets.items() if group in set(people["group"])
        }
    members = {group: people.assign(share=people["group"] == group) for group in targets}
    found, population = bootstrap.evaluate(members, ["share"], "group"), page.spec.population.name
    if found:
        table = found.wide("group", style=".0%").assign(
            target=list(map(words.share, targets.values()))
        )
        page.table(table, f"The cohort's {attribute} against {population}.")
        short = found.filter(lambda share: share.high < targets[share["group"]])
        page.finding(
            f"Under-represented by {attribute}, against {population}: {short.listed('{group}')}."
        )


if page.spec.population:
    for attribute, targets in page.spec.population.shares.items():
        compare_with_population(attribute, targets)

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
    plots.heatmap(grid, ax, vmin=0, vmax=1, cbar_kws={"label": "Cramér's V"}).set(
        xlabel="", ylabel=""
    )
    page.figure(ax, "associations", "Association between fields", "Heat map of Cramér's V.")
    closest = ties.dropna().nlargest(3, "cramers_v").to_numpy()
    page.say(f"The closest: {words.series(f'{a} with {b} ({v:.2f})' for a, b, v in closest)}.")

# %% [markdown] tags=["section-needs-photos"]
# ## Is any photo here twice?
#
# Photos are compared after decoding, so a copy is found under any name. Copies stay on one side of
# every split. When copies carry different diagnoses, no image model can get them all right.

# %%
copies = rows[rows["photo"].duplicated(keep=False)].sort_values("photo")
differ = copies.groupby("photo")[["label", "cancer"]].nunique() > 1
duplicates = {
    "sets of identical photos": len(differ),
    "images in them": len(copies),
    "sets with conflicting diagnoses": int(differ["label"].sum()),
    "sets that are both cancer and not": int(differ["cancer"].sum()),
}
page.table(
    pd.DataFrame(duplicates.items(), columns=["count", "found"]), "Duplicates.", "duplicates"
)

# %%
if len(copies):
    page.finding(
        f"Seen more than once: {words.count(len(differ), 'photos')}, {differ['label'].sum()} of "
        "them under conflicting diagnoses."
    )
    figure = plots.photos(cohort.photos.pixels(copies["photo"][:12]), list(copies["label"][:12]))
    page.gallery(figure, "duplicates", "Copies and their diagnoses", "Pairs of identical photos.")

# %% [markdown]
# A crop or a second shot of one lesion is not an exact copy. Where the study asks for it, photos
# are also linked when a backbone's features are nearly alike. A lower threshold catches more, but
# chains unrelated photos into one large cluster; the gallery shows pairs on both sides of it.

# %%
if near := page.spec.cohort.near_duplicates:
    close = neighbours(cohort)
    thresholds = (near.threshold + np.array([-0.04, -0.02, 0, 0.02, 0.04])).round(3)
    cluster_sizes = {t: np.bincount(clusters(close, len(rows), t)) for t in thresholds}
    linked = pd.DataFrame(
        {"threshold": t, "clusters": len(n), "photos_linked": n[n > 1].sum(), "largest": n.max()}
        for t, n in cluster_sizes.items()
    )
    page.table(linked, f"Clusters by cosine similarity under {near.backbone}.", "near_duplicates")
else:
    page.say("This study links exact copies only.")

# %%
if near:
    page.finding(
        f"At a similarity of {near.threshold}, {linked['photos_linked'][2]:,} photos have a "
        f"near-duplicate; the largest cluster holds {linked['largest'][2]:,}. Clusters are never "
        "split, and are resampled whole."
    )
    examples = pd.concat(
        close.loc[(close["cosine"] - t).abs().nsmallest(3).index] for t in thresholds
    )
    paired = rows.iloc[examples[["first", "second"]].to_numpy().ravel()]
    titles = map("{:.2f}, {}".format, examples["cosine"].repeat(2), paired["label"])
    figure = plots.photos(cohort.photos.pixels(paired["photo"]), list(titles))
    page.gallery(figure, "near_duplicates", "Pairs at each threshold", "Pairs of similar photos.")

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
    page.say(f"The default-like “{name}” is {block}.")
if "fields" in cohort.supports and not defaults:
    page.say("The search found no block of fields at one value.")

# %%
gaps = {key: gap for key, gap in cohort.gaps.items() if cohort.may_show(gap)}
gaps |= {("default", name): block.rows for name, block in defaults.items()}
countable = cohort.privacy.allows_together(gaps, cohort.subgroups, rows)
cancers_among = {key: int(cancer[gaps[key]].sum()) for key in countable}
for name, members in cohort.blocks.items():
    page.say(f"The block “{name}” is {words.series(members, most=20)}.")
missing = pd.DataFrame(
    [(*key, int(gap.sum()), cancers_among.get(key, "withheld")) for key, gap in gaps.items()],
    columns=["kind", "where", "images", "cancers"],
)
page.table(missing, "Blanks, unknowns and defaults, and the cancers among them.", "missing")

# %% [markdown]
# ## The shortcut screen
#
# How well can the diagnosis be guessed from one scrap of the table? For each scrap, a lookup table
# learns the class shares at each of its values, and is scored on patients it has not seen. The
# scraps are each column's real answers, the whole pattern of blanks and unknowns, and each kind of
# gap alone. Columns that no model is given are screened too, and none of their values is shown.

# %%
page.source(lookup)

# %% [markdown]
# A lookup learns nothing from text that differs on most rows, such as an address. If a subgroup is
# made from such a column, the subgroup stands in for it. Otherwise its start does, up to where the
# rows first differ, which often names a source, a folder or a year.

# %%
unused = cohort.unused
varied = [
    n
    for n, column in unused.items()
    if column.dtype != float and column.nunique() > len(column) / 2
]
stand_ins = cohort.subgroups[[name for name, column in grouped_on.items() if column in varied]]
ungrouped = [name for name in varied if name not in grouped_on.values()]
starts = [(f"start of {name}", beginnings(unused[name])) for name in ungrouped]
values = [
    *unused.drop(columns=varied).items(),
    *stand_ins.items(),
    *starts,
    *cohort.answers.items(),
]
scraps = {("value", name): column for name, column in values}
if "fields" in cohort.supports:
    scraps["pattern", "all gaps"] = (
        (cohort.blank + 2 * cohort.unknown).groupby(list(cohort.fields)).ngroup()
    )
guesses = {
    key: lookup(cohort, scrap) for key, scrap in (scraps | gaps).items() if scrap.nunique() > 1
}

# %% [markdown]
# A gap is a **shortcut** if it predicts the label better than chance, since whether a box was
# filled in says nothing about the skin. A column's values are expected to be **informative**; one
# that nearly settles the label alone is a **giveaway**. Intervals are corrected for the number of
# scraps.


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

# %% [markdown]
# The figure is for cancer against the rest, unless the gaps predict only the finer classes.


# %%
def scrap_name(auroc):
    return f"{auroc['column']} ({auroc['signal']})".removesuffix(" (value)")


by_class = screen.where(verdict="shortcut")["metric"] == ["macro_auroc"]
drawn, task = (
    ("macro_auroc", "the classes apart") if by_class else ("cancer_auroc", "cancer from the rest")
)
if best := screen.where(metric=drawn).largest(20):
    best = best.assign(scrap=scrap_name)
    axis = f"{words.metric_name(drawn)}, for the best {len(best)} scraps"
    figure = best.plot("scrap", panel=None, hue="verdict", reference=0.5, xlabel=axis)
    title = f"How well one scrap of the table tells {task}"
    page.figure(
        figure, "shortcuts", title, "Out-of-fold AUROC of each column and each kind of gap."
    )


# %%
def in_words(auroc):
    signal, column = auroc["signal"], auroc["column"]
    score = f"{words.metric_name(auroc['metric'])} {auroc:.2f}"
    if signal == "pattern":
        return f"The pattern of blanks and unknowns alone predicts the label: {score}."
    if signal == "value":
        text = f"The column “{column}” gives the diagnosis away: {score}."
        if column in cohort.fields:
            return f"{text} It is a model input: check that it is known before the diagnosis."
    else:
        held = f"{column} is {signal}"
        if signal == "default":
            held = f"a skipped form may have been exported as answers. There is {defaults[column]}"
        text = f"Shortcut: {held} in {gaps[signal, column].sum():,} images"
        if (signal, column) in cancers_among:
            text += f" (cancers among them: {cancers_among[signal, column]})"
        text += f", which alone gives {score}."
    return f"{text} No model is given it." if column in unused else text


# %%
flagged = {}
for auroc in screen.where(verdict=["shortcut", "giveaway"]):
    flagged.setdefault((auroc["signal"], auroc["column"]), auroc)
for (signal, _), auroc in flagged.items():
    page.finding(in_words(auroc), figure="shortcuts" if signal == "pattern" else None)
if not flagged:
    page.finding("The screen found no gap or single column that gives the label away.")

# %% [markdown] tags=["section-needs-photos"]
# ## Shortcuts in the photos
#
# A ruler, a stamp or a clinic's lighting can go with the diagnosis too. So the label is guessed
# from the photo with the lesion covered, and from a few simple properties of the whole photo. Both
# are scored on patients that the guess has not seen. In a large cohort, the commonest diagnoses
# are sampled.

# %%
class_sizes = rows["label"].value_counts().to_numpy()
fitting = [n for n in range(1, most_photos + 1) if class_sizes.clip(max=n).sum() <= most_photos]
sample = cohort.sample(max(fitting, default=1), page.spec.seed)
properties = photo_properties(sample)
page.say(
    f"This section uses {len(sample):,} of the {len(rows):,} images. The simple properties are "
    f"{words.series(properties)}."
)

# %% [markdown]
# To cover the lesion, the central three quarters of each side are painted grey. A lesion that is
# off centre or fills the frame stays partly in view, and a pen mark close to it is hidden too.

# %%
clues = {"simple properties": properties}
if cover_lesion:
    from lesion_audit import covered_features  # loads torch

    covered = covered_features(sample, photo_backbone)
    clues["lesion covered"] = image_scores(sample, covered)
told = {name: cross_fit(sample, logistic(), clue).predict() for name, clue in clues.items()}
from_photo = bootstrap.evaluate(told, ["cancer_auroc", "macro_auroc"], "photo").verdicts(0.5)
page.save(from_photo, "photo_label")
page.table(
    from_photo.wide("photo", style=".2f"), "The label from part of the photo; chance is 0.5."
)

# %%
SOURCES = {
    "lesion covered": "The photo with its middle covered, where the lesion usually is,",
    "simple properties": "The photo's exposure, sharpness, colour and size alone",
}
for auroc in from_photo.where(metric="cancer_auroc"):
    claim = "can tell" if auroc["verdict"] == "higher" else "cannot be shown to tell"
    page.finding(f"{SOURCES[auroc['photo']]} {claim} cancer from the rest: AUROC {auroc:.2f}.")

# %% [markdown]
# ### What else does the photo give away?
#
# Each scrap of the table is now guessed from the covered photo, comparing only images of the same
# diagnosis, so the diagnosis itself cannot help. The head that scores a patient never saw them. A
# value needs 15 patients in a class to count there. Finer diagnoses are left out.

# %%
attributes = {
    key: scrap
    for key, scrap in (scraps | gaps).items()
    if key[0] != "pattern" and rows["label"].groupby(scrap).nunique().max() > 1
}
readings = read_within_class(sample, covered, attributes) if cover_lesion else {}
by_diagnosis = bootstrap.evaluate(readings, ["macro_auroc"], ["signal", "column", "within"])

# %% [markdown]
# A scrap is **readable** if its whole corrected interval lies above `readable_auroc`. It is a
# **shortcut** if the screen above found that it also goes with the label: a model can then profit
# from reading it. Whether one does is a question for the model's own pages.

# %%
with_label = {(e["signal"], e["column"]) for e in screen if e["verdict"] != "inconclusive"}


def photo_verdict(auroc):
    if auroc.against(readable_auroc) != "higher":
        return "inconclusive"
    return "shortcut" if (auroc["signal"], auroc["column"]) in with_label else "readable"


readable = by_diagnosis.mean_over("within").corrected().annotate(verdict=photo_verdict)

# %%
if clearest := readable.largest(20):
    page.save(readable, "photo_shortcuts")
    figure = clearest.assign(scrap=scrap_name).plot(
        "scrap", panel=None, hue="verdict", reference=0.5, xlabel="AUROC within a diagnosis"
    )
    title = "What can be read from the photo with the lesion covered"
    page.figure(figure, "photo_shortcuts", title, "AUROC of each scrap, from the covered photo.")
elif cover_lesion:
    page.say("No scrap has enough patients at two values within one diagnosis.")

# %%
if in_photos := readable.where(verdict="shortcut").largest().assign(scrap=scrap_name):
    page.finding(
        "The photos hold a shortcut. With the lesion covered they still show, at these AUROCs, "
        f"what also goes with the diagnosis: {in_photos.listed('{scrap} {estimate:.2f}')}.",
        figure="photo_shortcuts",
    )
elif readable:
    page.finding("Nothing that goes with the diagnosis is shown to be readable around the lesion.")
