"""The data profile's tables, against the demo's own file and what was planted in it."""

import json
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from conftest import pick, results, run, select
from scipy.stats.contingency import association
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import roc_auc_score
from sklearn.model_selection import GroupKFold, cross_val_predict
from sklearn.preprocessing import scale

from lesion_audit.data import demo
from lesion_audit.data.default_blocks import default_blocks
from lesion_audit.data.photo_properties import photo_properties
from lesion_audit.models.lookup import beginnings
from lesion_audit.models.reading import read_within_class
from lesion_audit.vision.covered import cover


@pytest.fixture
def table(built):
    return lambda name: results(built, "demo", name)


@pytest.fixture
def raw(built):
    return pd.read_csv(built / "build/cache/synthetic/cohort.csv")


def test_the_counts_are_those_of_the_file(table, raw):
    expected = {"images": len(raw), "patients": demo.PATIENTS, **raw["diagnosis"].value_counts()}
    assert table("counts").set_index("count")["found"].to_dict() == expected
    assert list(table("exclusions")["rows"]) == [len(raw), len(raw), len(raw.dropna())]
    biopsied = table("confirmation").set_index("class")["estimate"].to_dict()
    assert biopsied == pytest.approx(
        raw.groupby("diagnosis")["biopsied"].mean().to_dict(), abs=1e-5
    )
    blank, unknown = raw[raw["smoker"].isna()], raw[raw["grew"] == "UNK"]
    assert table("missing").to_numpy().tolist() == [
        ["blank", "questionnaire", len(blank), 0],
        ["unknown", "grew", len(unknown), unknown["diagnosis"].isin(demo.CANCERS).sum()],
    ]


def test_who_is_in_the_cohort_is_as_in_the_file(table, raw):
    nevi = raw[raw["diagnosis"] == "nevus"]
    men, ages = nevi["sex"] == "male", np.percentile(nevi["age"], [50, 25, 75])
    described = table("table_1")
    assert pick(described, field="sex", value="male")["nevus"] == f"{men.sum()} ({men.mean():.0%})"
    assert pick(described, field="age")["nevus"] == "{:.3g} ({:.3g}–{:.3g})".format(*ages)
    dark, row = raw[raw["skin_type"] >= 5], pick(table("representation"), group="V-VI")
    assert (row["n_patients"], row["n_images"]) == (dark["patient"].nunique(), len(dark))
    tie = pick(table("associations"), field="age", other="bleeds")["cramers_v"]
    plain = association(pd.crosstab(pd.qcut(raw["age"], 4), raw["bleeds"]))
    assert tie == pytest.approx(np.sqrt(plain**2 - 3 / (len(raw) - 1)), abs=0.001)


def test_the_screen_finds_the_planted_leaks_only(table):
    def called(verdict):
        found = select(table("shortcuts"), verdict=verdict)
        return set(zip(found["signal"], found["column"], strict=True))

    assert called("shortcut") == {("pattern", "all gaps"), ("blank", "questionnaire")}
    assert called("giveaway") == {("value", "biopsied")}
    planted = {"bleeds", "age", "clinic"}
    informative = {column for _, column in called("informative")}
    assert planted <= informative <= planted | {"diameter", "biopsied"}


def test_the_blank_form_and_the_mark_are_offered_to_the_front_page(built, raw):
    notes = json.loads((built / "build/demo/steps/01_data_profile/notes.json").read_text())
    blank, mark = (finding for finding in notes["findings"] if finding["answers"] == "depends")
    skipped, cancer = raw["smoker"].isna(), raw["diagnosis"].isin(demo.CANCERS)
    claim = f"The questionnaire is blank for {skipped.sum()} photos, and none of them is a cancer."
    assert blank["text"].startswith(claim) and blank["lead"]
    assert skipped[~cancer].mean() - 0.2 < blank["harm"] < skipped[~cancer].mean()
    assert mark["text"].startswith("The photos reveal the clinic,") and mark["harm"] > 0


def test_the_shares_against_the_population_are_those_of_the_file(table, raw):
    row = pick(table("population"), attribute="tone", group="V-VI")
    dark = raw.drop_duplicates("patient")["skin_type"] >= 5
    assert (row["estimate"], row["target"]) == pytest.approx((dark.mean(), 0.333), abs=1e-5)


def test_the_planted_duplicates_are_found(table):
    found = table("duplicates").set_index("count")["found"]
    assert found["sets of identical photos"] == demo.DUPLICATES
    assert found["sets with conflicting diagnoses"] == demo.CONFLICTS


def test_the_planted_mark_is_the_only_shortcut_in_the_photos(table):
    found = table("photo_shortcuts")
    assert list(select(found, verdict="shortcut")["column"]) == ["clinic"]
    assert list(select(found, verdict="readable")["column"]) == ["skin_type"]


def test_the_label_is_told_as_well_as_the_mark_and_the_properties_allow(table, raw, demo_cohort):
    found = select(table("photo_label"), metric="cancer_auroc").set_index("photo")["estimate"]
    mark = roc_auc_score(raw["diagnosis"].isin(demo.CANCERS), raw["clinic"] != demo.MARKED_CLINIC)
    assert found["lesion covered"] == pytest.approx(mark, abs=0.05)
    rows, measures = demo_cohort.rows, photo_properties(demo_cohort).drop(columns="size")
    p = cross_val_predict(
        LogisticRegression(C=0.3),
        scale(measures),
        rows["label"],
        groups=rows["group"],
        cv=GroupKFold(),
        method="predict_proba",
    )
    risk = p[:, np.isin(demo.CLASSES, demo.CANCERS)].sum(axis=1)
    assert found["simple properties"] == pytest.approx(
        roc_auc_score(rows["cancer"], risk), abs=0.02
    )


def test_three_quarters_of_each_side_are_covered():
    photo = np.zeros((1, 224, 224, 3), np.uint8)
    assert np.flatnonzero(cover(photo)[0, 100, :, 0]).tolist() == list(range(28, 196))
    assert (cover(photo) == 128).mean() == 0.75**2 and not photo.any()


def test_neither_the_diagnosis_nor_the_patient_makes_an_attribute_readable(demo_cohort):
    rows, rng = demo_cohort.rows, np.random.default_rng(0)
    of_patient = rng.normal(size=(rows["group"].max() + 1, 40))[rows["group"]]
    features = pd.DataFrame(of_patient[:, 2:] + 2 * np.eye(38)[rows["label"].cat.codes])
    attributes = {
        ("shown",): pd.Series(of_patient[:, 30] > 0),
        ("goes with cancer",): pd.Series(of_patient[:, 0] + 1.5 * rows["cancer"] > 0.75),
        ("the patient's",): pd.Series(of_patient[:, 1]),
    }
    tables = read_within_class(demo_cohort, features, attributes)
    found = demo_cohort.bootstrap().evaluate(tables, ["macro_auroc"], ["attribute", "within"])
    shown, *others = found.mean_over("within")
    assert shown.low > 0.9 and [each.value for each in others] == pytest.approx([0.5] * 2, abs=0.08)
    by_hand = [
        roc_auc_score(own["label"] == "1", own["p_1"])
        for (name, _), own in tables.items()
        if name == "shown"
    ]
    assert shown.value == pytest.approx(np.mean(by_hand), abs=1e-4)


def test_a_text_is_cut_where_the_rows_first_differ():
    addresses = [f"https://{host}/{n}" for n, host in enumerate(["ward.a", "web.b"] * 30)]
    cut = beginnings(pd.Series([*addresses, "ftp://odd", None]))
    assert cut.value_counts().to_dict() == {"https://wa": 30, "https://we": 30, "ftp://odd": 1}


def with_boxes(cohort, rng, boxes, skipped_share=0.0):
    """Boxes that go with cancer and with each other. Some patients without cancer skip five."""
    rows = cohort.rows
    noise = rng.normal(size=(rows["group"].max() + 1, boxes + 2))[rows["group"]]
    shift = rng.normal(0, 0.7, boxes) * rows[["cancer"]].to_numpy() + rng.normal(0, 0.4, boxes)
    ticked = noise[:, 2:] + rng.uniform(0, 0.7) * noise[:, :1] + shift > 0
    skipped = ~rows["cancer"] & (noise[:, 1] < np.quantile(noise[:, 1], skipped_share))
    ticked[skipped, :5] = False
    fields = pd.DataFrame(ticked).add_prefix("q").astype("category")
    return replace(cohort, fields=fields, unknown=fields.isna()), skipped


def test_no_default_block_is_found_in_real_answers(demo_cohort):
    assert default_blocks(demo_cohort) == []
    rng = np.random.default_rng(0)
    tables = [with_boxes(demo_cohort, rng, boxes)[0] for boxes in [3, 5, 8, 12, 20] * 6]
    assert [str(block) for cohort in tables for block in default_blocks(cohort)] == []


def test_five_boxes_of_a_skipped_form_are_found_among_twelve(demo_cohort):
    for seed in range(5):
        cohort, skipped = with_boxes(demo_cohort, np.random.default_rng(seed), 12, 0.5)
        (block,) = default_blocks(cohort)
        assert block.values == dict.fromkeys(["q0", "q1", "q2", "q3", "q4"], False)
        assert block.rows[skipped].all()


def test_the_page_names_defaults_sources_lost_photos_and_double_counts(small, tmp_path):
    raw = pd.read_csv(tmp_path / "cohort.csv")
    skipped = raw["smoker"].isna()
    raw = raw.fillna({"smoker": False, "family_history": False, "diameter": 0})
    raw["address"] = np.where(raw["diagnosis"] == "nevus", "at/east/", "at/west/") + raw["image"]
    raw.to_csv(tmp_path / "cohort.csv", index=False)
    lost = raw[~skipped & raw["patient"].duplicated()][:7]
    for name in lost["image"]:
        (tmp_path / "photos" / f"{name}.jpg").unlink()
    changes = {"allow_missing_photos": True, "subgroups": {"site": {"column": "site"}}}
    notebooks = {"01_data_profile": {"cover_lesion": False}}
    assert run(tmp_path, "reports", small(cohort=changes, notebooks=notebooks, public=True)) == 0

    block = pick(results(tmp_path, "mine", "missing"), kind="default")
    assert (block["images"], block["cancers"]) == (skipped.sum(), 0)
    screen = results(tmp_path, "mine", "shortcuts")
    assert pick(screen, signal="default", metric="cancer_auroc")["verdict"] == "shortcut"
    assert pick(screen, column="start of address", metric="macro_auroc")["low"] > 0.6
    missing = results(tmp_path, "mine", "missing_photos").groupby("class")["missing"].sum()
    assert missing[missing > 0].to_dict() == lost["diagnosis"].value_counts().to_dict()
    by_site = len(raw.drop(lost.index).drop_duplicates(["patient", "site"]))
    page = (tmp_path / "reports/mine/01_data_profile.html").read_text("utf-8")
    assert f"has 150 patients, but its groups add up to {by_site} by site." in page
    assert "smoking and family history at “no”" in page and "at/east" not in page
