"""The interval engine, on synthetic predictions the size of PAD-UFES-20."""

from collections.abc import Iterator
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
from common import Row, timed
from fairlearn.metrics import MetricFrame
from scipy import special, stats
from sklearn import metrics

from lesion_audit.stats.bootstrap import Bootstrap

ROWS, RESAMPLES = 2298, 10_000
SHARES = {"a": 0.37, "b": 0.32, "c": 0.11, "d": 0.10, "e": 0.08, "f": 0.02}
CANCERS = ["a", "e", "f"]


def predictions() -> pd.DataFrame:
    """One image a patient, since the peers can only resample rows."""
    rng, names = np.random.default_rng(0), np.array(list(SHARES))
    label = rng.choice(len(names), ROWS, p=list(SHARES.values()))
    p = special.softmax(rng.normal(size=(ROWS, len(names))) + 2 * np.eye(len(names))[label], axis=1)
    table = pd.DataFrame(p, columns=[f"p_{name}" for name in names])
    table = table.assign(image_id=range(ROWS), patient_id=range(ROWS), label=names[label])
    return table.assign(predicted=names[p.argmax(axis=1)], group=rng.choice(list("wxyz"), ROWS))


def rank_auroc(positive: np.ndarray, score: np.ndarray, axis: int) -> np.ndarray:
    count = positive.sum(axis)
    wins = (stats.rankdata(score, axis=axis) * positive).sum(axis) - count * (count + 1) / 2
    return wins / (count * (positive.shape[axis] - count))


def aurocs(table: pd.DataFrame) -> Iterator[Row]:
    def ours() -> pd.DataFrame:  # drawing the resamples is part of the work
        return Bootstrap(table).evaluate({"m": table}, ["auroc"]).table

    seconds, found = timed(ours, 5)
    pairs = [((table["label"] == c).to_numpy(), table[f"p_{c}"].to_numpy()) for c in SHARES]
    part = 1000

    def loop() -> np.ndarray:
        draws = np.random.default_rng(1).integers(ROWS, size=(part, ROWS))
        areas = [[metrics.roc_auc_score(y[rows], s[rows]) for y, s in pairs] for rows in draws]
        return np.quantile(areas, [0.025, 0.975], axis=0).T

    def vectorized() -> list[tuple[float, float]]:
        options = {"paired": True, "method": "percentile", "batch": 250, "n_resamples": RESAMPLES}
        return [stats.bootstrap(pair, rank_auroc, **options).confidence_interval for pair in pairs]

    np.testing.assert_allclose(found["estimate"], [metrics.roc_auc_score(*pair) for pair in pairs])
    allowed = np.full((len(SHARES), 2), 0.01)
    allowed[-1, 0] = 0.03  # the peers' percentiles allow nothing for a rare class: ours reach lower
    for peer, work, scale in [
        (f"scikit-learn in a loop (scaled from {part:,})", loop, RESAMPLES / part),
        ("vectorized `scipy.stats.bootstrap`", vectorized, 1),
    ]:
        theirs, limits = timed(work)
        np.testing.assert_array_less(abs(found[["low", "high"]].to_numpy() - limits), allowed)
        yield "AUROC of six classes, 10,000 resamples", peer, theirs * scale, seconds


def subgroups(table: pd.DataFrame) -> Iterator[Row]:
    measures = {
        "cancer_sensitivity": metrics.recall_score,
        "cancer_specificity": partial(metrics.recall_score, pos_label=0),
        "cancer_precision": metrics.precision_score,
        "cancer_npv": partial(metrics.precision_score, pos_label=0),
    }

    def ours() -> pd.DataFrame:
        return Bootstrap(table, CANCERS).evaluate(table, list(measures), by=table["group"]).table

    truth, call, part = table["label"].isin(CANCERS), table["predicted"].isin(CANCERS), 300
    options = {"n_boot": part, "ci_quantiles": [0.025, 0.975], "random_state": 0}
    seconds, found = timed(ours, 5)
    theirs, frame = timed(
        lambda: MetricFrame(
            metrics=measures,
            y_true=truth,
            y_pred=call,
            sensitive_features=table["group"],
            **options,
        )
    )
    found = found.set_index(["group", "metric"]).drop("all")
    np.testing.assert_allclose(found["estimate"], frame.by_group.stack())
    np.testing.assert_allclose(found["low"], frame.by_group_ci[0].stack(), atol=0.02)
    peer = f"fairlearn `MetricFrame` (scaled from {part})"
    yield "Subgroup table, 10,000 resamples", peer, theirs * RESAMPLES / part, seconds


def rows(_: Path) -> Iterator[Row]:
    yield from aurocs(predictions())
    yield from subgroups(predictions())
