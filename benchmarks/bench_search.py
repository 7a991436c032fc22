"""The search for failures beside sliceline, on synthetic predictions.

`rows` times both. Run as a script, it measures how often each finds a planted slice, and how often
each raises an alarm over a faultless model:

    python benchmarks/bench_search.py [TRIALS [FIRST_SEED]]
"""

import sys
from collections.abc import Iterator
from itertools import combinations, product
from pathlib import Path

import numpy as np
import pandas as pd
from common import Row, timed
from scipy.special import ndtri
from scipy.stats import fisher_exact
from sliceline.slicefinder import Slicefinder

from lesion_audit.data.conditions import conditions_in
from lesion_audit.stats import slices
from lesion_audit.stats.estimate_table import Estimates

SHARES = {
    "tone": [0.5, 0.35, 0.15],
    "sex": [0.5, 0.5],
    "age": [0.15, 0.3, 0.35, 0.2],
    "clinic": [0.4, 0.3, 0.2, 0.1],
    "site": [0.3, 0.2, 0.2, 0.1, 0.1, 0.1],
    "device": [0.5, 0.3, 0.2],
    "itch": [0.7, 0.3],
    "smoker": [0.85, 0.15],
}
OF_THE_LESION = ["site", "itch"]  # the rest are the patient's
PLANTED, DROP, SPECIFICITY = 50, 0.3, 0.8
ALPHA = 0.9  # sliceline's weight on errors against size: its best of five, on other seeds


def cohort(rng: np.random.Generator, rows: int) -> pd.DataFrame:
    """Half the patients have cancer, and each has one to three photos."""
    patient = np.repeat(np.arange(rows), rng.choice([1, 2, 3], rows, p=[0.6, 0.25, 0.15]))[:rows]
    table = pd.DataFrame({"patient_id": patient})
    for name, shares in SHARES.items():
        drawn = rng.choice(len(shares), rows, p=shares)
        table[name] = drawn if name in OF_THE_LESION else drawn[patient]
    return table.assign(label=(rng.random(rows) < 0.5)[patient])


def plant(rng: np.random.Generator, table: pd.DataFrame, length: int) -> pd.Series:
    """The cancers of a random conjunction, among those nearest to 50 patients."""
    cancers, choices = table[table["label"]], []
    for names in combinations(SHARES, length):
        sizes = cancers.groupby(list(names))["patient_id"].nunique()
        choices += [(abs(n - PLANTED) + rng.random(), names, cell) for cell, n in sizes.items()]
    _, names, values = min(choices)
    return (table[list(names)] == values).all(axis=1) & table["label"]


def with_calls(rng: np.random.Generator, table: pd.DataFrame, found: np.ndarray) -> pd.DataFrame:
    """Each cancer is found with its own chance. A patient's photos tend to fail together."""
    shared, own = rng.normal(size=(2, len(table)))
    luck = np.sqrt(0.7) * shared[table["patient_id"]] + np.sqrt(0.3) * own
    right = luck < ndtri(np.where(table["label"], found, SPECIFICITY))
    return table.assign(predicted=table["label"] == right)


def ours(table: pd.DataFrame) -> Estimates:
    conditions = pd.DataFrame(dict(conditions_in(table[list(SHARES)])))
    return slices.search({"model": table}, conditions, [True])


def theirs(table: pd.DataFrame, side: bool, alpha: float = ALPHA) -> pd.Index:
    """The rows of sliceline's first slice among cancers, or among the rest."""
    rows = table[table["label"] == side]
    values, wrong = rows[list(SHARES)].to_numpy(), (rows["predicted"] != side).to_numpy(float)
    finder = Slicefinder(alpha, max_l=3, min_sup=5, verbose=False).fit(values, wrong)
    if not len(finder.top_slices_):
        return rows.index[:0]
    first = finder.top_slices_[0]
    named = pd.notna(first)
    return rows.index[(values[:, named] == first[named]).all(axis=1)]


def overlap(found: pd.Index, planted: pd.Series) -> float:
    truth = planted.index[planted]
    return len(found.intersection(truth)) / len(found.union(truth))


def rows(_: Path) -> Iterator[Row]:
    for size, repeats in [(2_000, 10), (200_000, 1)]:
        rng = np.random.default_rng(0)
        table = cohort(rng, size)
        planted = (table["tone"] == 2) & (table["clinic"] == 0) & table["label"]
        table = with_calls(rng, table, 0.9 - DROP * planted)
        seconds, found = timed(lambda t=table: ours(t), repeats)
        peer, (missed, _) = timed(lambda t=table: (theirs(t, True), theirs(t, False)), repeats)
        assert overlap(found.items[0]["rows"], planted) == 1
        remark = "" if overlap(missed, planted) == 1 else ", which finds another slice"
        yield f"Failure search to depth 3, {size:,} rows", f"sliceline{remark}", peer, seconds


def power(seeds: range, sensitivity: float, length: int) -> dict[str, object]:
    trials = []
    for seed in seeds:
        rng = np.random.default_rng(seed)
        table = cohort(rng, 2_000)
        planted = plant(rng, table, length)
        truth = sensitivity - DROP * planted
        table = with_calls(rng, table, truth)
        first = ours(table).items[0]
        match, peer = overlap(first["rows"], planted), overlap(theirs(table, True), planted)
        is_missed = first["metric"] == "cancer_sensitivity"
        real = truth[first["rows"]].mean() if is_missed else SPECIFICITY
        trials.append(
            {
                "first": match == 1,
                "sliceline": peer == 1,
                "half shared": match >= 0.5,
                "sliceline, half shared": peer >= 0.5,
                "and called worse": match >= 0.5 and first["verdict"] == "worse",
                "bias as observed": first["observed"] - real,
                "bias of estimate": first.value - real,
                "covered": first.low <= real <= first.high,
            }
        )
    return {"sensitivity": sensitivity, "conditions": length, **pd.DataFrame(trials).mean()}


def alarms(seeds: range, sensitivity: float) -> dict[str, object]:
    """Sliceline tests nothing, so its slices are also put to Fisher's test, as a user might."""
    trials = []
    for seed in seeds:
        rng = np.random.default_rng(seed)
        table = with_calls(rng, cohort(rng, 2_000), np.array(sensitivity))
        found, wrong = ours(table), table["label"] != table["predicted"]
        peer = {side: first for side in (True, False) if len(first := theirs(table, side))}
        tests = [
            fisher_exact(pd.crosstab(own.index.isin(first), own)).pvalue
            for side, first in peer.items()
            if len(own := wrong[table["label"] == side])
        ]
        first = found.items[0]
        real = sensitivity if first["metric"] == "cancer_sensitivity" else SPECIFICITY
        trials.append(
            {
                "alarm": "worse" in found["verdict"],
                "sliceline names a slice": bool(peer),
                "and Fisher's p < 0.05": min(tests, default=1) < 0.05,
                "bias as observed": first["observed"] - real,
                "bias of estimate": first.value - real,
                "covered": first.low <= real <= first.high,
            }
        )
    return {"sensitivity": sensitivity, **pd.DataFrame(trials).mean()}


def main(trials: int = 200, first_seed: int = 10_000) -> None:
    seeds, rates = range(first_seed, first_seed + trials), [0.95, 0.9, 0.8]
    planted = [power(seeds, rate, length) for rate, length in product(rates, [2, 3])]
    for title, lines in {
        f"A slice of {PLANTED} cancer patients with sensitivity {DROP} lower": planted,
        "A faultless model": [alarms(seeds, rate) for rate in rates],
    }.items():
        print(f"\n{title}, in {trials} trials of 2,000 rows")
        print(pd.DataFrame(lines).round(3).to_string(index=False))


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
