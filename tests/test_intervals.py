import runpy
import tracemalloc
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from conftest import random_predictions
from scipy.optimize import brentq
from scipy.special import expit
from scipy.stats import binom
from sklearn.metrics import roc_auc_score

from lesion_audit.stats import bootstrap as resampling
from lesion_audit.stats.bootstrap import Bootstrap
from lesion_audit.stats.metrics import Scorer, point_scores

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
    # 300 trials put about 0.025 either side of 0.95.
    assert coverage.min() >= 0.92, coverage
    if patients > 100:
        assert coverage.max() <= 0.98, coverage


def test_every_kind_of_figure_covers_on_sixty_patients_with_a_rare_class():
    bench = runpy.run_path(str(Path(__file__).parents[1] / "benchmarks" / "bench_coverage.py"))
    found = bench["coverage"](bench["WORLDS"]["six classes"], 60, 200, seed=3, population=50_000)
    assert found["held"].notna().all()
    coverage = found.groupby(["figure", "metric"])["held"].mean()
    assert coverage.min() >= 0.92, coverage.nsmallest()


def test_corrected_gaps_between_equal_groups_are_rarely_called():
    rng, alarms = np.random.default_rng(2), 0
    for _ in range(150):
        table = clustered(rng, 200)
        groups = dict(list(table.groupby(np.digitize(table["patient_id"], [12, 50, 110]))))
        found = Bootstrap(table, ["yes"], 500).evaluate(groups, COVERED[:4], "group")
        gaps = found.differences("group", [(0, 3), (1, 3), (2, 3)]).verdicts()
        alarms += gaps["verdict"] != ["inconclusive"]
    assert alarms / 150 <= 0.08


def test_each_resample_equals_weighting_its_patients():
    table = random_predictions(np.random.default_rng(3))
    patient, weights = table["patient_id"].to_numpy(), Bootstrap(table).weights(0)
    assert (weights.mean(), weights.var()) == pytest.approx((1, 1), abs=0.04)
    draws = Scorer(table, patient, 60, ["auroc"]).score(weights)[0]
    for draw, weight in zip(draws[:5], weights[patient].T, strict=False):
        expected = roc_auc_score(table["label"] == "a", table["p_a"], sample_weight=weight)
        assert draw == pytest.approx(expected)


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


def hits_of(hits, count):
    ids = np.arange(count)
    return pd.DataFrame({"image_id": ids, "patient_id": ids, "hit": ids < hits})


@pytest.mark.parametrize(("hits", "count"), [(1, 1), (0, 7), (3, 10), (12, 12), (170, 200)])
def test_a_proportion_gets_the_mid_p_interval(hits, count):
    def excess(p, tail):
        return binom.sf(hits, count, p) + binom.pmf(hits, count, p) / 2 - tail

    low = brentq(excess, 0, 1, 0.025) if hits else 0
    high = brentq(excess, 0, 1, 0.975) if hits < count else 1
    found = evaluate(hits_of(hits, count), ["hit"], 100_000).one()
    assert found.interval == pytest.approx((low, high), abs=0.005)


@pytest.mark.parametrize("changed", [0, 1])
def test_a_change_in_hardly_any_call_is_neither_certain_nor_clear(changed):
    change = evaluate(hits_of(changed, 100).astype(float), ["hit"], 5000).one()
    assert change.against(0) == "inconclusive" and 0.025 < change.high < 0.06


def test_runs_that_agree_on_few_patients_are_no_surer_than_one():
    runs = {seed: hits_of(5 + seed, 20) for seed in range(4)}
    first = pd.Series(np.where(np.arange(20) < 5, "few", "rest"), name="group")
    found = Bootstrap(runs[0]).evaluate(runs, ["hit"], "seed", by=first).where(group="few")
    assert found.over_runs().one().low == pytest.approx(0.05 ** (1 / 5), abs=0.02)


def test_a_mean_of_runs_may_lie_outside_zero_to_one():
    table, rng = hits_of(0, 12), np.random.default_rng(0)
    runs = {seed: table.assign(x=rng.normal(-5, 0.3, 12)) for seed in range(3)}
    mean = Bootstrap(table).evaluate(runs, ["x"], "seed").over_runs().one()
    assert -6 < mean.low < -5 < mean.high < -4


def test_equal_predictions_differ_by_nothing():
    table = clustered(np.random.default_rng(7), 20)
    found = Bootstrap(table, ["yes"], 500).evaluate({"a": table, "b": table[::-1]}, COVERED)
    assert all(same.within(1e-6) for same in found.differences("model", [("a", "b")]))


def test_a_mean_over_many_small_classes_stays_around_its_value():
    ids = np.arange(400)
    label = (ids // 4).astype(str)
    table = hits_of(0, 400).assign(label=label, predicted=np.where(ids % 10, label, "0"))
    mean = evaluate(table, ["balanced_accuracy"]).one()
    assert 0.84 < mean.low < 0.88 < mean.value < 0.92 < mean.high < 0.96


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


@pytest.mark.parametrize(("rare", "verdict"), [(1, "inconclusive"), (10, "higher")])
def test_a_rare_class_leaves_a_paired_difference_its_interval(rare, verdict):
    """One patient cannot rule out that a third of the score goes the other way."""
    table = clustered(np.random.default_rng(9), 300).drop(columns=["p_no", "p_yes"])
    table.loc[table["patient_id"] < rare, "label"] = "rare"
    better = table.assign(predicted=table["label"].replace("rare", "no"))
    found = Bootstrap(table, resamples=500).evaluate(
        {"a": table, "b": better}, ["balanced_accuracy"]
    )
    gain = found.differences("model", [("b", "a")]).verdicts()
    assert gain["verdict"] == [verdict]
    assert gain.one().value - 0.4 < gain.one().low < gain.one().high < gain.one().value + 0.4
