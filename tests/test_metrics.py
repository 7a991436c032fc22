import numpy as np
import pandas as pd
import pytest
from conftest import random_predictions
from hypothesis import given
from hypothesis import strategies as st
from scipy.optimize import minimize_scalar
from scipy.special import expit, logit
from sklearn import metrics as sk
from sklearn.linear_model import LogisticRegression

from lesion_audit.base.errors import AuditError
from lesion_audit.stats.metrics import METRICS, Scorer, detail, point_scores

CALIBRATION = ["ece", "calibration_slope", "calibration_intercept"]


def by_scikit_learn(table, weight):
    y, call, w = table["label"], table["predicted"], {"sample_weight": weight}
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
    return expected


@given(st.integers(0, 10**6), st.integers(0, 4), st.sampled_from([0.0, 1.0, 6.0]))
def test_every_metric_matches_scikit_learn_under_weights_and_ties(seed, decimals, skill):
    rng = np.random.default_rng(seed)
    table = random_predictions(rng, decimals=decimals, skill=skill)
    table = table[table.filter(like="p_").max(axis=1) > 0]
    patient, weights = table["patient_id"].to_numpy(), rng.integers(0, 4, (60, 1)).astype(float)
    if table["label"][weights[patient, 0] > 0].nunique() < 3:
        return
    scorer = Scorer(table, patient, 60, [m for m in METRICS if m not in CALIBRATION], ["a", "b"])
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


def risks(seed, rows, slope=1.0, intercept=0.0):
    rng = np.random.default_rng(seed)
    odds = rng.normal(-0.5, 1.5, rows)
    label = np.where(rng.random(rows) < expit(intercept + slope * odds), "yes", "no")
    return pd.DataFrame({"label": label, "p_no": expit(-odds), "p_yes": expit(odds)})


@pytest.mark.parametrize(("slope", "intercept"), [(1, 0), (0.3, 1), (3, -1), (-1, 0)])
def test_recalibration_and_its_resamples_match_a_refit(slope, intercept):
    table = risks(0, 4000, slope, intercept)
    odds, cancer = logit(table["p_yes"].to_numpy()), table["label"] == "yes"
    weights = np.c_[np.ones(4000), np.random.default_rng(1).exponential(size=(4000, 3))]
    found = Scorer(table, np.arange(4000), 4000, CALIBRATION[1:], ["yes"]).score(weights)
    for w, scores, rel in zip(weights.T, found.T, [1e-4, 5e-3, 5e-3, 5e-3], strict=True):
        fit = LogisticRegression(C=1e12, tol=1e-10).fit(odds[:, None], cancer, sample_weight=w)
        shift = minimize_scalar(
            lambda a, w=w: w @ (np.logaddexp(0, odds + a) - cancer * (odds + a))
        )
        assert scores == pytest.approx([fit.coef_[0, 0], shift.x], rel=rel, abs=rel / 10)


def test_a_slope_is_undefined_where_a_threshold_parts_the_sides():
    table = risks(0, 50, slope=1e6)
    assert np.isnan(point_scores(table, ["calibration_slope"], ["yes"])["calibration_slope"])


def test_calibration_error_takes_each_bins_noise_off_by_patient():
    table = random_predictions(np.random.default_rng(2), skill=3.0)
    p = table.filter(like="p_")
    miss = (p.idxmax(axis=1).str[2:] == table["label"].astype(str)) - p.max(axis=1)
    sums = miss.groupby([np.ceil(15 * p.max(axis=1)), table["patient_id"]]).sum()
    squared = sums.groupby(level=0).sum() ** 2 - (sums**2).groupby(level=0).sum()
    expected = np.sqrt(squared[squared > 0]).sum() / len(table)
    assert expected > 0
    assert point_scores(table, ["ece"])["ece"] == pytest.approx(expected, abs=1e-6)


def test_calibration_error_is_small_when_calibrated_and_kept_when_not():
    calibrated = [point_scores(risks(seed, 500), ["ece"])["ece"] for seed in range(40)]
    assert np.mean(calibrated) < 0.02  # the plain sum over bins gives 0.04
    table = risks(0, 100_000, slope=0.4)
    confidence = table[["p_no", "p_yes"]].max(axis=1)
    planted = (confidence - expit(0.4 * logit(confidence))).mean()
    assert point_scores(table, ["ece"])["ece"] == pytest.approx(planted, abs=0.005)


def test_undefined_is_not_zero():
    table = random_predictions(np.random.default_rng(0))
    scores = point_scores(
        table[table["label"] == "c"], ["cancer_sensitivity", "macro_auroc"], ["a"]
    )
    assert np.isnan(list(scores.values())).all()


def test_hard_labels_have_no_probability_metrics():
    table = random_predictions(np.random.default_rng(0)).drop(columns=["p_a", "p_b", "p_c"])
    scores = point_scores(
        table, ["accuracy", "brier", *CALIBRATION, "macro_auroc", "cancer_sensitivity@0.9"], ["a"]
    )
    assert scores.pop("accuracy") == pytest.approx((table["label"] == table["predicted"]).mean())
    assert np.isnan(list(scores.values())).all()
