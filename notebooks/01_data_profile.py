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

# %% tags=["parameters"]
study = "demo"
giveaway_auroc = 0.85  # one column that reaches this probably follows from the diagnosis
few_patients = 50  # a group below this is too small to judge a model on

# %%
from itertools import combinations

import numpy as np
import pandas as pd

from lesion_audit.base.errors import require
from lesion_audit.base.privacy import FEWEST_PATIENTS, masked_count, pool_rare
from lesion_audit.data.cohort import NOT_RECORDED
from lesion_audit.data.parsing import typed
from lesion_audit.load import clusters, neighbours
from lesion_audit.models.cross_fitting import one_hot, predictions_table
from lesion_audit.models.fields import association, in_bins, known, named_blocks
from lesion_audit.report import plots, words
from lesion_audit.report.page import Page
from lesion_audit.stats.estimates import select

page = Page(study, "01_data_profile", globals())
cohort = page.cohort
rows, fields, patients = cohort.rows, cohort.fields, cohort.rows["patient_id"]
bootstrap = page.bootstrap()

# %% [markdown]
# ## Are these the published data?
#
# A missing archive or an edited table changes every later figure, so the counts come first. They
# are taken after exclusions.

# %%
found = {"images": len(rows), cohort.unit: patients.nunique()}
if "lesion_id" in rows:
    found["lesion ids"] = rows["lesion_id"].nunique()
found |= rows["label"].value_counts(sort=False).to_dict()
published = page.spec.published.counts
counts = pd.DataFrame({"count": list(found | published)})
counts["found"] = [found.get(name, 0) for name in counts["count"]]
if published:
    counts["published"] = [published.get(name, "–") for name in counts["count"]]
page.table(counts, "Counts in the cohort.", "counts")

differing = [f"{name} {n:,}" for name, n in published.items() if found.get(name, 0) != n]
verdict = "Every published count is matched." * bool(published)
if differing:
    verdict = f"The publishers count otherwise: {words.series(differing)}."
page.finding(
    f"The cohort has {len(rows):,} images of {patients.nunique():,} {cohort.unit} in "
    f"{len(cohort.classes)} classes; {rows['cancer'].sum():,} images show a cancer "
    f"({words.series(cohort.malignant)}). {verdict} {' '.join(cohort.caveats)}"
)
if names := page.spec.cohort.classes:
    page.say("; ".join(f"{short}: {name}" for short, name in names.items()) + ".")

# %%
flow = [("rows in the table", len(rows) + len(cohort.excluded))]
flow += [(f"left out: {why}", n) for why, n in cohort.excluded["reason"].value_counts().items()]
flow += [("analysed", len(rows)), ("of which have no blank field", int(cohort.complete.sum()))]
page.table(pd.DataFrame(flow, columns=["step", "rows"]), "From table to cohort.", "exclusions")

# %% [markdown]
# Rows that lose their photo are seldom a random sample, so any such loss is broken down.

# %%
if len(cohort.without_photo):
    kept = cohort.subgroups.assign(label=rows["label"], patient_id=patients, lost=False)
    everyone = pd.concat([kept, cohort.without_photo.assign(lost=True)], ignore_index=True)
    everyone = everyone.assign(tone=everyone.get("tone", "all")).rename(columns={"label": "class"})
    loss = everyone.groupby(["class", "tone"]).agg(
        missing=("lost", "sum"), rows=("lost", "size"), kept=("patient_id", "nunique")
    )
    loss = loss[loss.pop("kept") >= FEWEST_PATIENTS]
    page.save(loss.reset_index(), "missing_photos")
    text = pd.Series([f"{m:,} of {n:,} ({m / n:.0%})" for m, n in loss.to_numpy()], loss.index)
    tones = cohort.subgroups["tone"].cat.categories if "tone" in cohort.subgroups else ["all"]
    page.table(text.unstack().reindex(columns=tones).fillna("–"), "Rows without a usable photo.")

# %%
if len(cohort.without_photo):
    spans = []
    for name in ["class", *cohort.subgroups]:
        lost = everyone.groupby(name)["lost"]
        if len(share := lost.mean()[lost.size() >= few_patients].sort_values()) > 1:
            (least, low), *_, (most, high) = share.items()
            spans.append(f"by {name}, from {low:.0%} ({least}) to {high:.0%} ({most})")
    if spans:
        page.caveat(f"The share of rows without a photo runs, {'; '.join(spans)}.")

# %% [markdown]
# ## Table 1
#
# Numbers are a median and quartiles; categories are images and their share of the column. Values
# held by fewer than five patients are merged with the next rarest.


# %%
def describe(name, column, diagnosis):
    """The lines of Table 1 for one column."""
    groups = {"all": column} | dict(list(column.groupby(diagnosis, observed=True)))
    if pd.api.types.is_float_dtype(column):
        yield [name, "median", *map(quartiles, groups.values())]
        column = column.isna().map({True: NOT_RECORDED, False: "recorded"})
    order = dict.fromkeys([*column.astype("category").cat.categories, NOT_RECORDED])
    filled = column.astype(object).fillna(NOT_RECORDED).astype(pd.CategoricalDtype(list(order)))
    levels = pool_rare(filled, patients, most=8)
    for level in levels.cat.categories.difference(["False", "recorded"], sort=False):
        held = [levels[group.index] == level for group in groups.values()]
        yield [name, level, *(f"{each.sum():,} ({each.mean():.0%})" for each in held)]


def quartiles(numbers):
    if patients[numbers.dropna().index].nunique() < FEWEST_PATIENTS:
        return "too few"
    return "{:.3g} ({:.3g}–{:.3g})".format(*numbers.quantile([0.5, 0.25, 0.75]))


# %%
diagnosis = pool_rare(rows["label"], patients)
grouped_on = {name: spec.column for name, spec in page.spec.cohort.subgroups.items()}
described = {n: g for n, g in cohort.subgroups.items() if grouped_on[n] not in fields} | dict(
    fields
)
lines = [["images", "", f"{len(rows):,}", *map("{:,}".format, diagnosis.value_counts(sort=False))]]
lines += [line for name, column in described.items() for line in describe(name, column, diagnosis)]
table_1 = pd.DataFrame(lines, columns=["field", "value", "all", *diagnosis.cat.categories])
page.save(table_1, "table_1")
table_1.loc[table_1["field"].duplicated(), "field"] = ""
page.table(table_1, "The cohort by diagnosis.")

# %% [markdown]
# ## How was each diagnosis confirmed?
#
# A label from a biopsy is firmer than one from looking. If only some classes are biopsied, then
# everything that comes with a biopsy, such as a fuller record, goes with the label too.

# %%
if "biopsied" in rows:
    by_class = dict(list(rows.groupby("label", observed=True)))
    biopsied = bootstrap.evaluate(by_class, ["biopsied"], keys="class").table
    page.save(biopsied, "confirmation")
    ax = plots.forest(biopsied, "class", plots.single(1.2 + 0.25 * len(by_class)))
    ax.set(xlabel="share of images biopsied", xlim=(-0.02, 1.02))
    page.figure(
        ax, "confirmation", "Biopsy by class", "Share biopsied in each class, with intervals."
    )
    page.caveat(
        f"A biopsy confirmed {rows['biopsied'][rows['cancer']].mean():.0%} of the cancers and "
        f"{rows['biopsied'][~rows['cancer']].mean():.0%} of the other images."
    )
else:
    page.say("The study file does not say which diagnoses were confirmed by biopsy.")

# %% [markdown]
# ## Who is represented?
#
# A model can only be judged on the people it was tested on. Shares are of patients; where the study
# gives a target population, they are compared among those whose group is recorded.

# %%
represented = pd.DataFrame(
    [
        (attribute, group, patients[groups == group].nunique(), (groups == group).sum())
        for attribute, groups in cohort.subgroups.items()
        for group in groups.cat.categories
    ],
    columns=["attribute", "group", "n_patients", "n_images"],
)
page.save(represented[~represented["n_patients"].between(1, FEWEST_PATIENTS - 1)], "representation")
if len(represented):
    figure, axes = plots.panels(list(cohort.subgroups), height=2.2, sharex=True)
    for attribute, ax in axes:
        shown = select(represented, attribute=attribute).head(12)[::-1]
        colours = np.where(shown["group"] == NOT_RECORDED, "#b5b5b5", plots.BLUE)
        bars = ax.barh(shown["group"], shown["n_patients"], color=colours)
        ax.bar_label(bars, map(masked_count, shown["n_patients"]), padding=3)
        ax.set(xlabel=cohort.unit, xmargin=0.2)
    page.figure(figure, "representation", "Who is in the cohort", "Bars of patients in each group.")

# %%
recorded = represented[represented["group"] != NOT_RECORDED]
scarce = recorded[recorded["n_patients"] < few_patients]
if named := [
    f"{g.attribute} {g.group} ({masked_count(g.n_patients)})" for g in scarce.itertuples()
]:
    page.finding(
        f"Groups with fewer than {few_patients} {cohort.unit}, too few to judge a model on: "
        f"{words.series(named)}.",
        figure="representation",
    )

# %%
for first, second in list(combinations(cohort.subgroups, 2))[:6]:
    crossed = patients.groupby([cohort.subgroups[first], cohort.subgroups[second]], observed=False)
    table = crossed.nunique().map(masked_count).unstack().rename_axis(columns=None)
    page.table(
        table.rename_axis(f"{first} \\ {second}"),
        f"{cohort.unit.capitalize()} by {first} and {second}.",
    )

# %%
population = page.spec.population
for attribute, targets in population.shares.items() if population else ():
    named = list(cohort.subgroups[attribute].cat.categories)
    if not set(targets) & set(named):
        require(targets, named, f"{attribute} group")
    people = rows.assign(group=cohort.subgroups[attribute]).drop_duplicates("patient_id")
    people = people[people["group"] != NOT_RECORDED]
    members = {group: people.assign(share=people["group"] == group) for group in targets}
    shares = bootstrap.evaluate(members, ["share"], keys="group").table
    table = words.wide(shares, "group", "metric", ".0%")
    if absent := [group for group in targets if group not in named]:
        page.say(f"No row is in {words.series(absent)}; the groups here are {words.series(named)}.")
    table["target"] = [f"{targets[group]:.0%}" for group in table.index]
    page.table(table, f"The cohort's {attribute} against {population.name}.")
    short = shares["group"][shares["high"] < shares["group"].map(targets)]
    page.finding(
        f"Under-represented by {attribute}, against {population.name}: {words.series(short)}."
    )

# %% [markdown] tags=["needs-fields"]
# ## Which fields stand in for one another?
#
# Cramér's V runs from 0 (unrelated) to 1 (one fixes the other). It is taken over real answers, with
# numbers in quartiles, and describes these rows only. Removing a field does little if another
# carries the same information.

# %% tags=["needs-fields"]
answers = fields.where(known(fields))
pairs = pd.DataFrame(list(combinations(answers, 2)), columns=["field", "other"])
pairs["cramers_v"] = [association(answers[a], answers[b]) for a, b in pairs.to_numpy()]
page.save(pairs, "associations")
if pairs["cramers_v"].notna().any():
    grid = pairs.pivot(index="other", columns="field", values="cramers_v")
    grid = grid.reindex(index=fields.columns[1:], columns=fields.columns[:-1])
    ax = plots.single(2 + 0.22 * len(grid))
    plots.heatmap(grid, ax, vmin=0, vmax=1, cbar_kws={"label": "Cramér's V"}).set(
        xlabel="", ylabel=""
    )
    page.figure(ax, "associations", "Association between fields", "Heat map of Cramér's V.")
    top = pairs.dropna().nlargest(3, "cramers_v").itertuples()
    page.say(
        "The closest: "
        f"{words.series(f'{p.field} with {p.other} ({p.cramers_v:.2f})' for p in top)}."
    )

# %% [markdown] tags=["needs-photos"]
# ## Is any photo here twice?
#
# Photos are compared after decoding, so a copy is found under any name. Copies stay on one side of
# every split. When copies carry different diagnoses, no image model can get them all right.

# %% tags=["needs-photos"]
copies = rows[rows["photo"].duplicated(keep=False)].sort_values("photo")
sets = copies.groupby("photo").agg(images=("label", "size"), labels=("label", "nunique"))
sets["cancer"] = copies.groupby("photo")["cancer"].nunique()
duplicates = {
    "sets of identical photos": len(sets),
    "images in them": int(sets["images"].sum()),
    "sets with conflicting diagnoses": int((sets["labels"] > 1).sum()),
    "sets that are both cancer and not": int((sets["cancer"] > 1).sum()),
}
page.table(
    pd.DataFrame(duplicates.items(), columns=["count", "found"]), "Duplicates.", "duplicates"
)
if len(sets):
    page.finding(
        f"{words.count(len(sets), 'photos')} appear more than once, {(sets['labels'] > 1).sum()} "
        "of them under conflicting diagnoses."
    )
    shown = copies.head(12)
    figure = plots.photos(cohort.photos.pixels(shown["photo"]), list(shown["label"]))
    page.gallery(figure, "duplicates", "Copies and their diagnoses", "Pairs of identical photos.")

# %% [markdown] tags=["needs-photos"]
# A crop or a second shot of one lesion is not an exact copy. Where the study asks for it, photos
# are also linked when a backbone's features are nearly alike. A lower threshold catches more, but
# chains unrelated photos into one large cluster; the gallery shows pairs on both sides of it.

# %% tags=["needs-photos"]
if near := page.spec.cohort.near_duplicates:
    close, lines = neighbours(cohort), []
    for threshold in (near.threshold + np.array([-0.04, -0.02, 0, 0.02, 0.04])).round(3):
        sizes = np.bincount(clusters(close, len(rows), threshold))
        lines.append((threshold, len(sizes), sizes[sizes > 1].sum(), sizes.max()))
    linked = pd.DataFrame(lines, columns=["threshold", "clusters", "photos_linked", "largest"])
    page.table(linked, f"Clusters by cosine similarity under {near.backbone}.", "near_duplicates")
    page.finding(
        f"At a similarity of {near.threshold}, {linked['photos_linked'][2]:,} photos have a "
        f"near-duplicate; the largest cluster holds {linked['largest'][2]:,}. Clusters are never "
        "split, and are resampled whole."
    )
    beside = pd.concat(
        close.loc[(close["cosine"] - t).abs().nsmallest(3).index] for t in linked["threshold"]
    )
    shown = rows.iloc[beside[["first", "second"]].to_numpy().ravel()]
    titles = [
        f"{c:.2f}, {name}"
        for c, name in zip(beside["cosine"].repeat(2), shown["label"], strict=True)
    ]
    figure = plots.photos(cohort.photos.pixels(shown["photo"]), titles)
    page.gallery(figure, "near_duplicates", "Pairs at each threshold", "Pairs of similar photos.")
else:
    page.say("This study links exact copies only.")

# %% [markdown] tags=["needs-fields"]
# ## What is blank, and what is unknown?
#
# A blank is a question that was not asked or not written down. An unknown marker is an answer.
# Fields that are blank together usually come from one form.

# %% tags=["needs-fields"]
blank, unknown = cohort.blank, cohort.unknown
# Found in the data alone; the study file only lends its names.
given_names = {frozenset(members): name for name, members in page.spec.cohort.blocks.items()}
blocks = {given_names.get(frozenset(m), name): m for name, m in named_blocks(blank, {}).items()}
gaps = {("blank", name): blank[members].all(axis=1) for name, members in blocks.items()}
in_blocks = {name for members in blocks.values() for name in members}
gaps |= {("blank", name): blank[name] for name in fields if name not in in_blocks}
gaps |= {("unknown", name): unknown[name] for name in fields}
gaps = {key: gap for key, gap in gaps.items() if gap.any()}
for name, members in blocks.items():
    page.say(f"The block “{name}” is {words.series(members, most=20)}.")


def cancers_among(gap):
    few = min(patients[gap].nunique(), patients[~gap].nunique() or np.inf) < FEWEST_PATIENTS
    return "too few to show" if few else int(rows["cancer"][gap].sum())


missing = pd.DataFrame(
    [(*key, int(gap.sum()), cancers_among(gap)) for key, gap in gaps.items()],
    columns=["kind", "where", "images", "cancers"],
)
caption = f"Blanks and unknowns. Of all images, {rows['cancer'].mean():.0%} are cancers."
page.table(missing, caption, "missing")

# %% [markdown]
# ## The shortcut screen
#
# How well can the diagnosis be guessed from one scrap of the table? For each scrap, a lookup table
# learns the class shares at each of its values, and is scored on patients it has not seen. The
# scraps are the whole pattern of blanks and unknowns, each kind of gap alone, and each column's
# real answers, including columns that no model is given.


# %%
def lookup(scrap):
    """Out-of-fold predictions from one column, for the rows where it has a value."""
    truth, tables = pd.DataFrame(one_hot(cohort), rows.index), []
    scrap = scrap.dropna()
    for fold, test in scrap.groupby(cohort.folds):
        train = scrap.drop(test.index)
        if len(train):
            prior = truth.loc[train.index].mean()
            seen = truth.loc[train.index].groupby(in_bins(train, 8), observed=True).sum()
            seen = seen.reindex(in_bins(test, 8, train)).fillna(0) + 2 * prior
            shares = seen.div(seen.sum(axis=1), axis=0).to_numpy()
            tables.append(predictions_table(cohort, test.index, fold, shares, prior.to_numpy()))
    return pd.concat(tables) if tables else rows[:0]


# %%
columns = {name: typed(column).where(column != "") for name, column in cohort.others.items()}
# A lookup learns nothing from text that differs on most rows, so there its subgroup stands in.
varied = [n for n, c in columns.items() if c.dtype != float and c.nunique() > len(c) / 2]
stand_ins = [name for name, column in grouped_on.items() if column in varied]
columns |= dict(cohort.subgroups[stand_ins].items())
scraps = {("value", name): column for name, column in columns.items() if name not in varied}

# %% tags=["needs-fields"]
pattern = (blank + 2 * unknown).groupby(list(fields)).ngroup()
scraps |= {("value", name): answers[name] for name in fields}
scraps |= {("pattern", "all gaps"): pattern} | gaps

# %% [markdown]
# A gap is a **shortcut** if it predicts the label better than chance, since whether a box was
# filled in says nothing about the skin. A column's values are expected to be **informative**; one
# that nearly settles the label alone is a **giveaway**. Intervals are corrected for the number of
# scraps.

# %%
guesses = {key: lookup(scrap) for key, scrap in scraps.items() if scrap.nunique() > 1}
screen = bootstrap.evaluate(guesses, ["cancer_auroc", "macro_auroc"], keys=["signal", "column"])
screen = screen.verdicts(reference=0.5)
if len(screen):
    better, of_values = screen["verdict"] == "higher", screen["signal"] == "value"
    screen["verdict"] = np.select(
        [better & ~of_values, better & (screen["estimate"] >= giveaway_auroc), better],
        ["shortcut", "giveaway", "informative"],
        "inconclusive",
    )
    page.save(screen, "shortcuts")

# %%
if len(screen):
    # Cancer against the rest is drawn, unless gaps predict only the finer classes.
    by_class = set(select(screen, verdict="shortcut")["metric"]) == {"macro_auroc"}
    shown = select(screen, metric="macro_auroc" if by_class else "cancer_auroc")
    shown = shown.dropna().nlargest(20, "estimate")
    shown["scrap"] = shown["column"].where(
        of_values, shown["column"] + " (" + shown["signal"] + ")"
    )
    ax = plots.single(1.4 + 0.2 * len(shown))
    plots.forest(shown, "scrap", ax, hue="verdict", reference=0.5).locator_params(axis="x", nbins=7)
    ax.set_xlabel(
        f"{'macro AUROC' if by_class else 'AUROC for cancer'}, for the best {len(shown)} scraps"
    )
    plots.legend(ax.figure)
    task = "the classes apart" if by_class else "cancer from the rest"
    title = f"How well one scrap of the table tells {task}"
    page.figure(ax, "shortcuts", title, "Out-of-fold AUROC of each column and each kind of gap.")

# %%
flagged = screen[screen["verdict"].isin(["shortcut", "giveaway"])]
for _, row in flagged.drop_duplicates(["signal", "column"]).iterrows() if len(flagged) else ():
    score = f"{words.metric_name(row['metric'])} {words.interval(row, '.2f')}"
    if row["signal"] == "pattern":
        text = f"The pattern of blanks and unknowns alone predicts the label: {score}."
        page.finding(text, figure="shortcuts")
    elif row["signal"] == "value":
        used = "It is a model input: check that it is known before the diagnosis"
        use = used if row["column"] in fields else "No model is given it"
        page.finding(f"The column “{row['column']}” gives the diagnosis away: {score}. {use}.")
    else:
        gap = gaps[row["signal"], row["column"]]
        page.finding(
            f"Shortcut: {row['column']} is {row['signal']} in {gap.sum():,} images "
            f"(cancers among them: {cancers_among(gap)}), which alone gives {score}."
        )
if flagged.empty:
    page.finding("The screen found no gap or single column that gives the label away.")
