import numpy as np
import pytest
from conftest import random_predictions
from hypothesis import given
from hypothesis import strategies as st
from sklearn import metrics as sk

from lesion_audit.base.errors import AuditError
from lesion_audit.stats.metrics import METRICS, Scorer, detail, point_scores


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


@given(st.integers(0, 10**6), st.integers(0, 4), st.sampled_from([0.05, 0.5, 0.87, 0.95]))
def test_matched_rates_lie_on_scikit_learns_roc_curve(seed, decimals, rate):
    rng = np.random.default_rng(seed)
    table = random_predictions(rng, decimals=decimals)
    patient, weights = table["patient_id"].to_numpy(), rng.integers(0, 4, (60, 3)).astype(float)
    metrics = [f"cancer_sensitivity@{rate}", f"cancer_specificity@{rate}"]
    found = Scorer(table, patient, 60, metrics, ["a", "b"]).score(weights)
    for weight, scores in zip(weights[patient].T, found.T, strict=True):
        false, true, _ = sk.roc_curve(
            table["label"] != "c", table["p_a"] + table["p_b"], sample_weight=weight
        )
        # Where the curve is upright at the rate, its better end counts.
        expected = (
            np.interp(1 - rate + 1e-12, false, true),
            1 - np.interp(rate - 1e-12, true, false),
        )
        assert scores == pytest.approx(expected, abs=1e-6)
    assert {detail(metric) for metric in metrics} == {"side"}


@pytest.mark.parametrize("rate", ["87", "0", "1", "high", ""])
def test_a_matched_rate_must_be_a_share(rate):
    with pytest.raises(AuditError, match="between 0 and 1"):
        point_scores(random_predictions(np.random.default_rng(0)), [f"cancer_sensitivity@{rate}"])


def test_undefined_is_not_zero():
    table = random_predictions(np.random.default_rng(0))
    scores = point_scores(
        table[table["label"] == "c"], ["cancer_sensitivity", "macro_auroc"], ["a"]
    )
    assert np.isnan(list(scores.values())).all()


def test_hard_labels_have_no_probability_metrics():
    table = random_predictions(np.random.default_rng(0)).drop(columns=["p_a", "p_b", "p_c"])
    scores = point_scores(
        table, ["accuracy", "brier", "ece", "macro_auroc", "cancer_sensitivity@0.9"], ["a"]
    )
    assert scores.pop("accuracy") == pytest.approx((table["label"] == table["predicted"]).mean())
    assert np.isnan(list(scores.values())).all()
