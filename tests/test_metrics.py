import numpy as np
import pytest
from conftest import random_predictions
from hypothesis import given
from hypothesis import strategies as st
from sklearn import metrics as sk

from lesion_audit.stats.metrics import METRICS, Scorer, point_scores


def by_scikit_learn(table, weight):
    y, call, w = table["label"], table["predicted"], {"sample_weight": weight}
    p = table[["p_a", "p_b", "p_c"]].to_numpy()
    expected = {
        ("accuracy", "all"): sk.accuracy_score(y, call, **w),
        ("balanced_accuracy", "all"): sk.balanced_accuracy_score(y, call, **w),
        ("macro_f1", "all"): sk.f1_score(y, call, average="macro", **w),
        ("brier", "all"): sum(sk.brier_score_loss(y == c, table[f"p_{c}"], **w) for c in "abc"),
    }
    for name, target in {"a": ["a"], "b": ["b"], "c": ["c"], "all": ["a", "b"]}.items():
        actual, called = y.isin(target), call.isin(target)
        score = table[[f"p_{c}" for c in target]].sum(axis=1)
        found = {
            "sensitivity" if name == "all" else "recall": sk.recall_score(actual, called, **w),
            "specificity": sk.recall_score(~actual, ~called, **w),
            "precision": sk.precision_score(actual, called, zero_division=np.nan, **w),
            "npv": sk.precision_score(~actual, ~called, zero_division=np.nan, **w),
            "auroc": sk.roc_auc_score(actual, score, **w),
        }
        expected |= {("cancer_" * (name == "all") + m, name): v for m, v in found.items()}
    expected |= {("class_share", c): np.average(y == c, weights=weight) for c in "abc"}
    expected["macro_auroc", "all"] = np.mean([expected["auroc", c] for c in "abc"])
    right, confidence = np.array(list("abc"))[p.argmax(axis=1)] == y, p.max(axis=1)
    bins = [(confidence > k / 15) & (confidence <= (k + 1) / 15) for k in range(15)]
    errors = [abs(((right - confidence) * weight)[inside].sum()) for inside in bins]
    return expected | {("ece", "all"): sum(errors) / weight.sum()}


@given(st.integers(0, 10**6), st.integers(0, 4), st.sampled_from([0.0, 1.0, 6.0]))
def test_every_metric_matches_scikit_learn_under_weights_and_ties(seed, decimals, skill):
    rng = np.random.default_rng(seed)
    table = random_predictions(rng, decimals=decimals, skill=skill)
    table = table[table.filter(like="p_").max(axis=1) > 0]
    patient, weights = table["patient_id"].to_numpy(), rng.integers(0, 4, (60, 1)).astype(float)
    if table["label"][weights[patient, 0] > 0].nunique() < 3:
        return
    scorer = Scorer(table, patient, 60, METRICS, ["a", "b"])
    found = dict(zip(scorer.measures, scorer.score(weights)[:, 0], strict=True))
    expected = by_scikit_learn(table, weights[patient, 0])
    assert set(scorer.wanted) == set(expected)
    for key, value in expected.items():
        assert found[key] == pytest.approx(value, abs=1e-6, nan_ok=True), key


def test_undefined_is_not_zero():
    table = random_predictions(np.random.default_rng(0))
    scores = point_scores(
        table[table["label"] == "c"], ["cancer_sensitivity", "macro_auroc"], ["a"]
    )
    assert np.isnan(list(scores.values())).all()


def test_hard_labels_have_no_probability_metrics():
    table = random_predictions(np.random.default_rng(0)).drop(columns=["p_a", "p_b", "p_c"])
    scores = point_scores(table, ["accuracy", "brier", "ece", "macro_auroc"])
    assert scores.pop("accuracy") == pytest.approx((table["label"] == table["predicted"]).mean())
    assert np.isnan(list(scores.values())).all()
