"""Notebook 02: its tables against independent answers, and its controls against a blunt head."""

import contextlib
import re

import jupytext
import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
from conftest import CHECKOUT, pick, results, select, write_study
from sklearn.metrics import balanced_accuracy_score, roc_auc_score

from lesion_audit import cross_fit, image_features, image_scores, logistic
from lesion_audit.data import demo
from lesion_audit.vision import networks, tasks

NOTEBOOK = "02_feature_randomization"
RESNET = "resnet18.a1_in1k"
SEEDS = 2
# As a paper would give them: the AUROC with the arm randomized, minus that with it intact.
CLAIMS = {
    "bleeds": {"carcinoma": -0.04, "keratosis": -0.3},
    "coin": {"carcinoma": -0.025, "keratosis": 0.0},
}


def execute(root, **parameters):
    """The notebook's variables after a short run in this process."""
    published = {"figures": {"randomization_change": CLAIMS}}
    study = write_study(
        root / "claims.yaml", extends="demo", public=True, resamples=1000, published=published
    )
    parameters |= {"study": str(study), "seeds": SEEDS, "only_arms": ["bleeds", "coin"]}
    variables = {}
    with contextlib.chdir(root), plt.rc_context():
        for cell in jupytext.read(CHECKOUT / "notebooks" / f"{NOTEBOOK}.py").cells:
            if cell.cell_type == "code":
                exec(cell.source, variables)
            if "parameters" in cell.metadata.get("tags", []):
                variables |= parameters
    return variables


def saved(variables, name):
    return pd.read_csv(variables["page"].step.shared / "tables" / f"{name}.csv")


def auroc(table, target=None):
    targets = [target] if target else demo.CLASSES
    return np.mean([roc_auc_score(table["label"] == t, table[f"p_{t}"]) for t in targets])


def mean_auroc(tables, arm, target=None):
    return np.mean([auroc(tables[arm, seed], target) for seed in range(SEEDS)])


def close_to(value):
    return pytest.approx(value, abs=1e-5)


@pytest.fixture(scope="module")
def short(workspace):
    """A short run, and the tables that it saved."""
    variables = execute(workspace)
    names = (path.stem for path in (variables["page"].step.shared / "tables").glob("*.csv"))
    return variables | {"tables": {name: saved(variables, name) for name in names}}


@pytest.fixture(scope="module")
def fusion(short):
    """Logistic fusion's out-of-fold predictions from some fields."""
    cohort = short["cohort"]
    photo = image_scores(cohort, image_features(cohort, RESNET))
    return lambda fields: cross_fit(cohort, logistic(), photo, fields).predict()


@pytest.fixture
def table(built):
    return lambda name: results(built, "demo", name)


def test_a_blunt_head_misses_its_controls_and_calls_nothing_negligible(workspace, monkeypatch):
    monkeypatch.setattr(networks, "FIELD_GAIN", 0.1)
    monkeypatch.setattr(tasks, "CODE", "blunt")  # or the sharp head's fits would be reused
    blunt = execute(workspace, protocols=["patients"])
    controls = select(saved(blunt, "randomization_controls"), model="head")
    assert (controls["share_of_logistic"] < 0.8).all()
    assert set(controls["verdict"]) == {"missed"}
    effects = saved(blunt, "randomization_effects")
    # Without the controls, the field that marks carcinoma would have read "negligible".
    marker = pick(effects, arm="bleeds", class_="carcinoma")
    assert -0.01 < marker["low"] < marker["high"] < 0.01
    assert set(effects["verdict"]) == {"not testable"}
    assert set(saved(blunt, "randomization_claims")["verdict"]) == {"not testable"}
    assert pick(saved(blunt, "field_ledger"), field="coin")["effect"].startswith("not testable")
    findings = " ".join(note["text"] for note in blunt["page"].step.notes("findings"))
    assert "catches 0 of 4 planted fields" in findings
    assert "it cannot show that a field is useless for carcinoma, keratosis" in findings
    assert len(effects.query("arm != 'all_random'")) == 8


def test_nothing_is_negligible_for_a_class_without_a_control(workspace):
    one = execute(workspace, protocols=["patients"], only_controls=["carcinoma"])
    effects = saved(one, "randomization_effects")
    assert pick(effects, arm="bleeds", class_="carcinoma")["verdict"] == "helps"
    others = select(effects, arm="coin", class_=["keratosis", "melanoma", "nevus"])
    assert set(others["verdict"]) == {"not testable"}


def test_a_planted_field_marks_its_class_and_enters_no_other_arm(short):
    labels, fields, slot = short["cohort"].rows["label"], short["cohort"].fields, short["NOISE"]
    for (arm, _), record in short["records"].items():
        shares = (record[slot] == "a").groupby(labels, observed=True).mean()
        if target := short["controls"].get(arm):
            assert shares[target] == pytest.approx(0.9, abs=0.01)
            assert (record[slot][labels != target] == "a").mean() == pytest.approx(0.1, abs=0.01)
            pd.testing.assert_frame_equal(record.drop(columns=slot), fields)
        else:
            assert shares.between(0.1, 0.4).all()


def test_scores_and_effects_agree_with_scikit_learn(short):
    tables, runs = short["tables"], short["retrained"]["patients"]
    for row in tables["randomization"].to_dict("records"):
        target = row["class"] if row["metric"] == "auroc" else None
        assert row["estimate"] == close_to(mean_auroc(runs, row["arm"], target))
    assert set(tables["randomization_effects"]["arm"]) == {"all_random", "bleeds", "coin"}
    for row in tables["randomization_effects"].to_dict("records"):
        intact, random = (mean_auroc(runs, a, row["class"]) for a in ("all_unchanged", row["arm"]))
        assert row["estimate"] == close_to(random - intact)
    whole = mean_auroc(runs, "all_random") - mean_auroc(runs, "all_unchanged")
    assert tables["randomization_whole_record"]["estimate"].item() == close_to(whole)
    for row in select(tables["randomization_paper_protocol"], metric="macro_auroc").itertuples():
        pooled = pd.concat(short["retrained"]["paper"][row.arm, seed] for seed in range(SEEDS))
        assert row.estimate == close_to(auroc(pooled))
        assert row.n_images == round(0.15 * len(short["cohort"]))


def test_controls_and_yardstick_agree_with_scikit_learn(short, fusion):
    arms = ["all_unchanged", *short["controls"]]
    refitted = {run: fusion(fields) for run, fields in short["records"].items() if run[0] in arms}
    yardstick = short["tables"]["randomization_yardstick"]["estimate"].item()
    assert yardstick == close_to(mean_auroc(refitted, "all_unchanged"))
    controls = select(short["tables"]["randomization_controls"], protocol="patients")
    for arm, target in short["controls"].items():
        gains = {}
        for model, runs in {"head": short["retrained"]["patients"], "logistic": refitted}.items():
            gains[model] = mean_auroc(runs, arm, target) - mean_auroc(runs, "all_unchanged", target)
            assert pick(controls, model=model, class_=target)["estimate"] == close_to(gains[model])
        share = pick(controls, model="head", class_=target)["share_of_logistic"]
        assert share == pytest.approx(gains["head"] / gains["logistic"], abs=1e-3)


def test_importance_and_the_ledgers_cost_agree_with_scikit_learn(short, fusion):
    importance, fields = short["tables"]["permutation_importance"], short["cohort"].fields
    methods = {"retrained": short["retrained"]["patients"], "permuted at test": short["shuffled"]}
    for method, runs in methods.items():
        lost = mean_auroc(runs, "all_unchanged") - mean_auroc(runs, "bleeds")
        assert pick(importance, method=method, field="bleeds")["estimate"] == close_to(-lost)
        assert lost > 0.01 > abs(pick(importance, method=method, field="coin")["estimate"])
    lean, full = fusion(fields.drop(columns="coin")), fusion(fields)
    cost = short["tables"]["ledger_cost"].set_index("metric")["estimate"]
    assert cost["macro_auroc"] == close_to(auroc(lean) - auroc(full))
    without, with_it = (balanced_accuracy_score(t["label"], t["predicted"]) for t in (lean, full))
    assert cost["balanced_accuracy"] == close_to(without - with_it)


@pytest.mark.parametrize(
    ("arm", "target", "verdict"),
    [
        ("bleeds", "carcinoma", "holds"),
        ("bleeds", "keratosis", "not testable"),  # more than the whole record gives
        ("coin", "carcinoma", "not reproduced"),
        ("coin", "keratosis", "holds"),
    ],
)
def test_claims_take_the_maps_sign_and_are_judged(short, arm, target, verdict):
    cell = {"arm": arm, "class_": target}
    claim = pick(short["tables"]["randomization_claims"], protocol="patients", **cell)
    assert claim["published"] == CLAIMS[arm][target]
    assert claim["estimate"] == pick(short["tables"]["randomization_effects"], **cell)["estimate"]
    assert claim["verdict"] == verdict


def test_the_head_gains_most_of_what_logistic_fusion_gains(table):
    controls = select(table("randomization_controls"), protocol="patients", model="head")
    assert list(controls["class"]) == demo.CLASSES
    assert (controls["share_of_logistic"] >= 0.8).all()
    assert pick(controls, class_="carcinoma")["verdict"] == "caught"


def test_randomization_finds_the_planted_field_and_not_the_noise(table):
    effects = table("randomization_effects")
    assert pick(effects, arm="bleeds", class_="carcinoma")["verdict"] == "helps"
    assert pick(effects, arm="bleeds", class_="nevus")["verdict"] != "helps"
    assert pick(effects, arm="coin", class_="carcinoma")["verdict"] == "negligible"
    called = set(select(effects, verdict=["helps", "harms"])["arm"])
    assert called <= {"all_random", "bleeds", "age", "diameter"}
    unchanged = pick(table("randomization"), arm="all_unchanged", metric="macro_auroc")
    assert unchanged["estimate"] > table("randomization_yardstick")["estimate"].item() - 0.03


def test_the_ledger_drops_only_on_evidence(table):
    ledger = table("field_ledger").set_index("field")
    assert list(ledger.index[ledger["decision"] == "drop"]) == ["coin"]
    assert "irrelevant" in ledger.loc["coin", "reason"]
    assert ledger.loc["bleeds", "decision"] == "keep"
    assert ledger.loc["site", "concern"] == "not assessed"


def test_only_a_patients_own_fields_are_swapped_between_patients(built):
    page = (built / f"reports/demo/{NOTEBOOK}.html").read_text("utf-8")
    named = re.search(r'"result">Swapped between patients: (.*?) and noise', page)[1]
    assert named.split(", ") == ["age", "sex", "smoking", "family history"]
