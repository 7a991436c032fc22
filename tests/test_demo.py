"""Each notebook finds what `lesion_audit.data.demo` planted, and nothing else."""

import re

import pandas as pd
import pytest
from conftest import pick, results, run, select
from sklearn.metrics import balanced_accuracy_score

from lesion_audit.data import demo


@pytest.fixture
def table(built):
    return lambda name: results(built, "demo", name)


def test_the_screen_finds_the_planted_leaks_only(table):
    screen = table("shortcuts")

    def called(verdict):
        return set(
            select(screen, verdict=verdict)[["signal", "column"]].itertuples(index=False, name=None)
        )

    assert called("shortcut") == {("pattern", "all gaps"), ("blank", "questionnaire")}
    assert called("giveaway") == {("value", "biopsied")}
    informative = {column for _, column in called("informative")}
    assert (
        {"bleeds", "age", "clinic"}
        <= informative
        <= {"bleeds", "age", "clinic", "diameter", "biopsied"}
    )


def test_the_planted_duplicates_are_found(table):
    found = table("duplicates").set_index("count")["found"]
    assert found["sets of identical photos"] == demo.DUPLICATES
    assert found["sets with conflicting diagnoses"] == demo.CONFLICTS


def test_no_patient_or_copy_is_in_two_folds(built, demo_cohort):
    saved = pd.read_csv(built / "build/demo/predictions/fusion.csv")
    assert list(saved) == ["image_id", "patient_id", "fold", "label", "predicted"] + [
        f"p_{c}" for c in demo.CLASSES
    ]
    rows = demo_cohort.rows.merge(saved[["image_id", "fold"]])
    assert len(rows) == len(demo_cohort)
    assert all(rows.groupby(key)["fold"].nunique().max() == 1 for key in ("patient_id", "photo"))


def test_the_reported_score_is_that_of_the_saved_predictions(built, table):
    saved = pd.read_csv(built / "build/demo/predictions/fusion.csv")
    row = pick(table("fusion"), model="fusion", metric="balanced_accuracy")
    assert row["estimate"] == pytest.approx(
        balanced_accuracy_score(saved["label"], saved["predicted"]), abs=1e-6
    )
    assert list(row.index) == [
        "model",
        "metric",
        "estimate",
        "low",
        "high",
        "n_images",
        "n_patients",
    ]


def test_the_record_adds_to_the_photo(table):
    row = pick(
        table("fusion_differences"), model="guarded_fusion", versus="image", metric="macro_auroc"
    )
    assert row["verdict"] == "higher"


def test_the_planted_leak_breaks_fusion_and_not_the_guard(table):
    found = select(table("missingness"), metric="cancer_sensitivity")

    def loss(model):
        recorded = pick(found, model=model, scenario="random", hidden=0)
        return recorded["estimate"] - pick(found, model=model, scenario="questionnaire")["estimate"]

    assert loss("fusion") > 0.2
    assert abs(loss("guarded_fusion")) < 0.03
    verdicts = table("shortcut_test").set_index("model")["verdict"]
    assert list(verdicts[["fusion", "dropout_fusion", "guarded_fusion"]]) == [
        "fails",
        "fails",
        "passes",
    ]


def test_randomization_finds_the_planted_field_and_not_the_noise(table):
    effects = table("randomization_effects")
    assert pick(effects, arm="bleeds", class_="carcinoma")["verdict"] == "helps"
    assert pick(effects, arm="bleeds", class_="nevus")["verdict"] != "helps"
    called = set(select(effects, verdict=["helps", "harms"])["arm"])
    assert called <= {"all_random", "bleeds", "age", "diameter"}
    unchanged = pick(table("randomization"), arm="all_unchanged", metric="macro_auroc")
    assert unchanged["estimate"] > table("randomization_yardstick")["estimate"].item() - 0.03


def test_the_ledger_drops_only_on_evidence(table):
    ledger = table("field_ledger").set_index("field")
    assert list(ledger.index[ledger["decision"] == "drop"]) == ["coin"]
    assert ledger.loc["bleeds", "decision"] == "keep"
    assert ledger.loc["site", "concern"] == "not assessed"


def test_the_harder_group_fails_and_no_other(built, table):
    rule = select(table("release"), model="guarded_fusion")
    assert set(select(rule, verdict="fails")["group"]) == {"V-VI"}
    open_questions = select(table("release"), verdict="inconclusive")
    needed = (
        open_questions["needed"].astype(str).str.replace(r"over |,", "", regex=True).astype(float)
    )
    assert len(needed) and (needed >= open_questions["n_patients"]).all()
    gaps = select(table("subgroup_gaps"), model="guarded_fusion", metric="mean_recall")
    assert set(select(gaps, verdict="lower")["group"]) == {"V-VI"}
    assert run(built, "reports", "demo", "--strict") == 3


def test_each_planted_gap_is_put_down_to_its_cause(table):
    def verdicts(group):
        return select(table("case_mix"), group=group).set_index("metric")["verdict"].to_dict()

    assert verdicts("screening") == {"case mix": "higher", "model": "inconclusive"}
    assert verdicts("V-VI") == {"case mix": "inconclusive", "model": "lower"}
    parts = select(table("case_mix"), group="V-VI")["estimate"].sum()
    gap = pick(table("subgroup_gaps"), model="guarded_fusion", group="V-VI", metric="accuracy")
    assert parts == pytest.approx(gap["estimate"], abs=1e-5)


def test_the_operating_point_reaches_its_target_on_unseen_rows(table):
    point = select(table("operating_point"), group="all").set_index("metric")["estimate"]
    found, cleared = point["cancer_sensitivity"], point["cancer_specificity"]
    assert found == pytest.approx(0.95, abs=0.015)
    assert point["cancer_precision"] == pytest.approx(
        found / (found + 19 * (1 - cleared)), abs=1e-4
    )


def test_rebalancing_cannot_mend_photos_that_show_less(table):
    hard = select(table("rebalancing"), metric="balanced_accuracy", group="V-VI")
    easy = select(table("rebalancing"), metric="balanced_accuracy", group="I-II")
    assert len(hard) == 8 and hard["high"].max() < easy["low"].min()


def test_the_tone_study_finds_the_harder_tone(table):
    gaps = select(table("tone_gap"), view="all photos", metric="cancer_auroc")
    assert list(gaps["verdict"]) == ["lower"] * 3
    means = select(table("cost_aware"), tone="all", metric="balanced_accuracy")
    assert pick(means, model="commonest class")["estimate"] == 0.25
    assert pick(means, model="caen")["low"] > 0.6


def test_blur_hurts_and_saliency_beats_chance(table):
    blurred = select(
        table("degraded_photos"), change="blur", tone="all", metric="balanced_accuracy"
    )
    assert pick(blurred, amount=4)["estimate"] < pick(blurred, amount=0)["estimate"]
    assert pick(table("saliency_check"), tone="all")["verdict"] == "higher"


def test_the_external_test_shows_the_absent_form_and_the_disputed_label(table):
    found = select(table("external"), cohort="external", tone="all", metric="cancer_sensitivity")
    assert pick(found, model="fusion")["high"] < pick(found, model="guarded_fusion")["low"]
    labels = table("external_labels")
    assert list(labels["their label"][labels["cancer here"] != labels["cancer there"]]) == [
        "keratosis"
    ]


def test_only_a_patients_own_fields_are_swapped_between_patients(built):
    page = (built / "reports/demo/02_feature_randomization.html").read_text("utf-8")
    named = re.search(r'"result">Swapped between patients: (.*?) and noise', page)[1]
    assert named.split(", ") == ["age", "sex", "smoker", "family_history"]


def test_no_corner_draws_the_eye_where_none_holds_a_mark(table):
    assert "higher" not in set(table("saliency_corners")["verdict"])
