"""The missing-fields page, against saved predictions, refits and a model whose rule is known."""

import json

import numpy as np
import pandas as pd
import pytest
from conftest import pick, results, run, select
from sklearn.metrics import balanced_accuracy_score, f1_score

from lesion_audit import cross_fit, image_features, pilot_fits, usual_arms
from lesion_audit.data import demo

BOXES = {"smoker": False, "family_history": False}
RULE = """
def predict(photos, records):
    with open("calls.log", "a") as log:
        log.write("x" * len(photos))
    if {fussy} and records["diameter"].isna().any():
        raise ValueError("no diameter")
    return 0.1 + 0.8 * ((records["age"] >= 50) & records["smoker"].notna())
"""


@pytest.fixture
def table(built):
    return lambda name: results(built, "demo", name)


@pytest.fixture
def saved(built):
    return lambda model: pd.read_csv(built / f"build/demo/predictions/{model}.csv")


def sensitivity(predictions):
    return (
        predictions["predicted"][predictions["label"].isin(demo.CANCERS)].isin(demo.CANCERS).mean()
    )


def balanced(predictions):
    return balanced_accuracy_score(predictions["label"], predictions["predicted"])


def test_the_planted_leak_breaks_fusion_and_not_the_guard(table):
    found = select(table("missingness"), metric="cancer_sensitivity")

    def loss(model):
        recorded = pick(found, model=model, scenario="random", hidden=0)
        return recorded["estimate"] - pick(found, model=model, scenario="questionnaire")["estimate"]

    assert loss("fusion") > 0.2
    assert abs(loss("guarded_fusion")) < 0.03
    verdicts = table("shortcut_test").set_index("model")["verdict"]
    assert list(verdicts[["fusion", "dropout_fusion", "guarded_fusion"]]) == ["fails"] * 2 + [
        "passes"
    ]


def test_the_front_page_is_offered_what_a_blank_form_does_to_both_models(built, table, saved):
    notes = json.loads((built / "build/demo/steps/04_missingness_sweep/notes.json").read_text())
    (lead,) = (finding for finding in notes["findings"] if finding["lead"])
    blank = select(table("missingness"), scenario="questionnaire", metric="cancer_sensitivity")
    was, now = sensitivity(saved("fusion")), pick(blank, model="fusion")["estimate"]
    claim = "A blank questionnaire hides cancers from the usual model."
    assert lead["text"].startswith(f"{claim} It finds {was:.0%} of cancers, but {now:.0%} (")
    assert (
        f"{pick(blank, model='guarded_fusion')['estimate']:.0%} ("
        in lead["text"].partition("The guarded model")[2]
    )
    assert (lead["answers"], lead["harm"]) == ("depends", pytest.approx(was - now, abs=1e-5))


def test_with_every_field_hidden_the_invented_record_misleads_only_the_usual_model(table):
    chances = table("one_record").set_index("last_hidden")
    assert chances.loc["nothing"].min() > 0.9
    assert chances["fusion"].iloc[-1] < chances["guarded_fusion"].iloc[-1] - 0.2


def test_the_scores_are_those_of_the_saved_predictions(table, saved):
    guard, image, dropout = map(saved, ["guarded_fusion", "image", "dropout_fusion"])
    sweep = select(table("missingness"), model="guarded_fusion", scenario="random")
    ends = select(sweep, metric="cancer_sensitivity", hidden=[0, 1])["estimate"]
    assert list(ends) == pytest.approx([sensitivity(guard), sensitivity(image)], abs=1e-5)
    cancers = guard["label"].isin(demo.CANCERS)
    flips = guard["predicted"].isin(demo.CANCERS) & ~image["predicted"].isin(demo.CANCERS)
    flipped = pick(sweep, metric="flipped", hidden=1)["estimate"]
    assert flipped == pytest.approx(flips[cancers].mean(), abs=1e-5)

    over_image = select(table("missingness_against_image"), model="guarded_fusion", hidden=[0, 1])
    lead = balanced(guard) - balanced(image)
    assert list(over_image["estimate"]) == pytest.approx([lead, 0], abs=1e-5)
    keys = {"records": "as recorded", "metric": "balanced_accuracy"}
    standing = pick(table("robustness"), model="dropout_fusion", **keys)
    assert standing["estimate"] == pytest.approx(balanced(dropout), abs=1e-5)
    cost = pick(table("robustness_cost"), model="guarded_fusion", versus="dropout_fusion", **keys)
    assert cost["estimate"] == pytest.approx(balanced(guard) - balanced(dropout), abs=1e-5)


def test_default_filled_forms_are_scored_as_a_refit_scores_them(table, demo_cohort):
    arm = usual_arms(demo_cohort, image_features(demo_cohort), demo_cohort.folds)["fusion"]
    exported = demo_cohort.fields.fillna(BOXES)
    skipped = exported.assign(diameter=np.nan)
    for name in BOXES:
        skipped.loc[:, name] = False
    keys = {"model": "fusion", "metric": "cancer_sensitivity"}
    shown = pick(table("missingness"), scenario="defaults", **keys)["estimate"]
    assert shown == pytest.approx(
        sensitivity(cross_fit(demo_cohort, *arm).predict(skipped)), abs=1e-5
    )
    refit = cross_fit(demo_cohort, *arm._replace(fields=exported))
    expected = [sensitivity(refit.predict()), sensitivity(refit.predict(skipped))]
    trained = select(table("default_trained"), **keys)["estimate"]
    assert list(trained) == pytest.approx(expected, abs=1e-5)
    change = pick(table("default_trained_changes"), **keys)["estimate"]
    assert change == pytest.approx(expected[1] - expected[0], abs=1e-5)


def test_the_shortcut_test_catches_planted_blanks_and_not_defaults(table, demo_cohort):
    controls, cancer = table("shortcut_controls"), demo_cohort.rows["cancer"].mean()
    planted = pick(controls, records="planted blanks", model="fusion")
    # By Bayes' rule: a blank clears a fifth of the others, and the rest share one probability.
    assert planted["estimate"] == pytest.approx(0.2 * cancer / (1 - 0.2 * (1 - cancer)), abs=0.03)
    assert planted["verdict"] == "fails"
    assert list(select(controls, model="guarded_fusion")["verdict"]) == ["passes"] * 2
    drawn = [*table("shortcut_test")["estimate"], *controls["estimate"]]
    assert list(table("shortcut_gaps")["estimate"]) == drawn


def test_the_pilots_sweep_starts_from_its_fit(table, demo_cohort):
    fit = pilot_fits(demo_cohort, image_features(demo_cohort), 80, 0)["fusion"].predict()
    row = pick(table("pilot_sweep"), model="fusion", hidden=0)
    expected = f1_score(fit["label"], fit["predicted"], average="macro")
    assert row["estimate"] == pytest.approx(expected, abs=1e-5)


def test_nothing_passes_if_the_planted_fault_is_missed(small, tmp_path):
    quick = {"masks": 1, "shuffles": 1, "levels": [1.0], "planted_share": 0.001}
    study = small(notebooks={"04_missingness_sweep": quick}, papers=False)
    assert run(tmp_path, "reports", study) == 0
    test = results(tmp_path, "mine", "shortcut_test")
    assert "passes" not in set(test["verdict"])
    assert pick(test, model="image")["verdict"] == "not testable"
    assert not (tmp_path / "reports/mine/tables/pilot_sweep.csv").exists()


def test_trained_models_are_swept_in_few_passes_with_nothing_fitted(small, tmp_path):
    for name, fussy in {"rule": False, "fussy": True}.items():
        (tmp_path / f"{name}.py").write_text(RULE.format(fussy=fussy).replace("calls", name))
    trained = {name: {"predict": f"{name}:predict", "threshold": 0.5} for name in ("rule", "fussy")}
    path = small(trained=trained, notebooks={"04_missingness_sweep": None}, reference_models=False)
    assert run(tmp_path, "reports", path) == 0

    tables = {table.stem for table in (tmp_path / "reports/mine/tables").iterdir()}
    assert not tables & {"pilot_sweep", "shortcut_test", "robustness", "default_trained"}
    raw = pd.read_csv(tmp_path / "cohort.csv")
    older = (raw["age"] >= 50)[raw["diagnosis"].isin(demo.CANCERS)].mean()
    found = select(results(tmp_path, "mine", "missingness"), metric="cancer_sensitivity")
    assert set(found["model"]) == {"rule", "fussy"}

    def share(model, scenario, hidden=1):
        return pick(found, model=model, scenario=scenario, hidden=hidden)["estimate"]

    shares = [share("rule", "random", 0), share("rule", "questionnaire"), share("rule", "defaults")]
    assert shares == pytest.approx([older, 0, older], abs=1e-5)
    assert share("rule", "defaults: whole record") == 0
    assert np.isnan(share("fussy", "questionnaire"))
    assert len((tmp_path / "rule.log").read_text()) < 6 * len(raw)
    page = (tmp_path / "reports/mine/04_missingness_sweep.html").read_text("utf-8")
    assert "A blank questionnaire hides cancers from the “rule” model." in page
    assert "A blank questionnaire leaves the “fussy” model without an answer" in page
