"""Each notebook finds what `helpers.demo` planted, and nothing else."""

import pandas as pd
import pytest
from conftest import results
from sklearn.metrics import balanced_accuracy_score

from helpers import demo
from helpers.estimates import pick, select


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
