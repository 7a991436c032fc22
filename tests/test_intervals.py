import tracemalloc

import numpy as np
import pandas as pd
import pytest
from conftest import random_predictions
from scipy.special import expit
from scipy.stats import binomtest
from sklearn.metrics import roc_auc_score

from lesion_audit.stats import bootstrap as resampling
from lesion_audit.stats import small_samples
from lesion_audit.stats.bootstrap import Bootstrap
from lesion_audit.stats.metrics import point_scores

COVERED = ["accuracy", "cancer_sensitivity", "cancer_auroc", "balanced_accuracy", "brier"]


def clustered(rng, patients, separation=1.5):
    """A patient's images share a diagnosis and most of their difficulty."""
    patient = np.repeat(np.arange(patients), rng.integers(1, 6, patients))
    ill = (rng.random(patients) < 0.4)[patient]
    noise = 0.85 * rng.normal(size=patients)[patient] + 0.5 * rng.normal(size=len(patient))
    p = expit(noise + separation * (ill - 0.5))
    names = np.array(["no", "yes"])
    ids = {"image_id": np.arange(len(p)), "patient_id": patient}
    calls = {"label": names[1 * ill], "predicted": names[1 * (p > 0.5)]}
    return pd.DataFrame(ids | calls | {"p_no": 1 - p, "p_yes": p})


def evaluate(table, metrics, resamples=500, malignant=("yes",)):
    return Bootstrap(table, malignant, resamples).evaluate({"m": table}, metrics)


@pytest.mark.parametrize(("patients", "separation"), [(15, 1.5), (40, 3.0), (250, 1.5)])
def test_intervals_cover_the_truth_on_clustered_data(patients, separation):
    rng = np.random.default_rng(1)
    truth = point_scores(clustered(rng, 200_000, separation), COVERED, ["yes"])
    trials = [evaluate(clustered(rng, patients, separation), COVERED).table for _ in range(300)]
    table = pd.concat(trials).dropna()
    true = table["metric"].map(truth)
    coverage = ((table["low"] <= true) & (true <= table["high"])).groupby(table["metric"]).mean()
    # 300 trials put about 0.025 either side of 0.95. A mean of a few skewed errors does worse.
    assert coverage.drop("brier").min() >= 0.92, coverage
    assert coverage["brier"] >= (0.92 if patients > 100 else 0.86), coverage
    if patients > 100:
        assert coverage.max() <= 0.98, coverage


def test_corrected_gaps_between_equal_groups_are_rarely_called():
    rng, alarms = np.random.default_rng(2), 0
    for _ in range(150):
        table = clustered(rng, 200)
        groups = dict(list(table.groupby(np.digitize(table["patient_id"], [12, 50, 110]))))
        found = Bootstrap(table, ["yes"], 500).evaluate(groups, COVERED[:4], "group")
        gaps = found.differences("group", [(0, 3), (1, 3), (2, 3)]).verdicts()
        alarms += gaps["verdict"] != ["inconclusive"]
    assert alarms / 150 <= 0.08


def test_each_resample_equals_repeating_its_patients():
    table = random_predictions(np.random.default_rng(3))
    bootstrap = Bootstrap(table, resamples=200)
    draws = bootstrap.evaluate({"m": table}, ["auroc"]).one(class_="a").draws
    weights = bootstrap.weights(0)
    assert (weights.sum(axis=0) == 60).all()
    for number in range(5):
        rows = table.loc[table.index.repeat(weights[table["patient_id"], number].astype(int))]
        assert draws[number] == pytest.approx(roc_auc_score(rows["label"] == "a", rows["p_a"]))


def test_row_order_and_repeated_seeds_change_nothing():
    table = clustered(np.random.default_rng(4), 80)
    expected = evaluate(table, COVERED).table
    for same in (table.sample(frac=1, random_state=0), pd.concat([table] * 5)):
        pd.testing.assert_frame_equal(evaluate(same, COVERED).table, expected, atol=1e-6)


def test_differences_are_paired():
    table = clustered(np.random.default_rng(5), 200)
    better = table.copy()
    better.loc[::6, "predicted"] = better["label"]
    found = Bootstrap(table, resamples=500).evaluate({"a": table, "b": better}, ["accuracy"])
    assert found.table["high"][0] > found.table["low"][1]
    assert found.differences("model", [("b", "a")]).verdicts()["verdict"] == ["higher"]


@pytest.mark.parametrize(("hits", "count"), [(0, 7), (3, 10), (12, 12)])
def test_wilson_matches_scipy(hits, count):
    expected = binomtest(hits, count).proportion_ci(method="wilson")
    assert small_samples.wilson(hits / count, count) == pytest.approx(tuple(expected))


def test_a_perfect_score_on_few_patients_keeps_a_wide_interval():
    table = clustered(np.random.default_rng(6), 12, separation=50)
    found = evaluate(table, ["cancer_sensitivity", "cancer_auroc", "balanced_accuracy"]).table
    assert (found["estimate"] == 1).all()
    assert (found["low"] < 0.8).all()


def test_memory_is_bounded_and_streaming_changes_nothing(monkeypatch):
    table = clustered(np.random.default_rng(8), 3000)
    monkeypatch.setattr(resampling, "WEIGHTS_AT_ONCE", 2**18)
    kept = evaluate(table, ["cancer_auroc"], 4000).table
    monkeypatch.setattr(resampling, "WEIGHTS_KEPT", 0)
    tracemalloc.start()
    streamed = evaluate(table, ["cancer_auroc"], 4000).table
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    pd.testing.assert_frame_equal(kept, streamed)
    assert peak < 3000 * 4000 * 4 / 4


def test_a_class_of_one_patient_leaves_a_paired_difference_its_interval():
    table = clustered(np.random.default_rng(9), 300).drop(columns=["p_no", "p_yes"])
    table.loc[table["patient_id"] == 0, "label"] = "rare"
    better = table.assign(predicted=table["label"].replace("rare", "no"))
    found = Bootstrap(table, resamples=500).evaluate(
        {"a": table, "b": better}, ["balanced_accuracy"]
    )
    assert found.differences("model", [("b", "a")]).verdicts()["verdict"] == ["higher"]
