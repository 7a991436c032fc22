"""How often each kind of 95% interval holds the truth, on synthetic patients.

python benchmarks/bench_coverage.py [TRIALS] [SEED]
"""

import sys
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache

import numpy as np
import pandas as pd
from scipy.special import softmax

from lesion_audit.stats.bootstrap import Bootstrap
from lesion_audit.stats.estimate import Estimate
from lesion_audit.stats.estimate_table import Estimates
from lesion_audit.stats.metrics import METRICS

SIZES, TARGET = (30, 60, 250, 1400), 92
TRIALS, SEED, RESAMPLES, POPULATION = 500, 2027, 1000, 300_000
MATCHED = ["cancer_sensitivity@0.87", "cancer_specificity@0.95"]
SCORED = [*METRICS, *MATCHED, "net_benefit", "probability_gap"]
RATES = ["cancer_sensitivity", "cancer_specificity"]
BY_GROUP = [*RATES, "accuracy", "cancer_auroc", MATCHED[0], "recall", "class_share"]
OF_RUNS = ["balanced_accuracy", "cancer_sensitivity", "calibration_slope"]
Name = tuple[str, str, str]  # the kind of figure, the metric, the class


@dataclass(frozen=True)
class World:
    shares: tuple[float, ...]  # of the classes, with the rarest last
    malignant: tuple[str, ...]
    skill: float

    @property
    def classes(self) -> np.ndarray:
        return np.array(list("abcdef"))[: len(self.shares)]


WORLDS = {
    "two classes": World((0.7, 0.3), ("b",), 1.5),
    "six classes": World((0.37, 0.32, 0.11, 0.10, 0.08, 0.02), ("a", "e", "f"), 2.0),
}


def simulate(
    world: World, patients: int, rng: np.random.Generator, luck: Sequence[float]
) -> dict[str | int, pd.DataFrame]:
    """Predictions of a calibrated model, an overconfident rival, and a run for each of `luck`.

    A patient's one to five images share a diagnosis, a group and 70% of their noise. The models
    share 80% of theirs. The rival does worse in group 0, a quarter of the patients.
    """
    patient = np.repeat(np.arange(patients), rng.choice([1, 1, 1, 2, 2, 3, 5], patients))
    count, names = len(world.shares), world.classes
    label = rng.choice(count, patients, p=world.shares)[patient]
    group = rng.permutation(np.arange(patients) % 4)[patient]
    cancers = np.isin(names, world.malignant)

    def noise() -> np.ndarray:
        own = rng.normal(size=(len(patient), count))
        return 0.7**0.5 * rng.normal(size=(patients, count))[patient] + 0.3**0.5 * own

    shared = noise()

    def predictions(skill: np.ndarray | float, boldness: float) -> pd.DataFrame:
        seen = 0.8**0.5 * shared + 0.2**0.5 * noise() + skill * np.eye(count)[label]
        p = softmax(boldness * world.skill * seen + np.log(world.shares), axis=1)
        risk = p[:, cancers].sum(axis=1)
        return pd.DataFrame(
            {"image_id": np.arange(len(p)), "patient_id": patient, "group": group}
            | {"label": pd.Categorical.from_codes(label, names)}
            | {"predicted": pd.Categorical.from_codes(p.argmax(axis=1), names)}
            | {f"p_{name}": column for name, column in zip(names, p.T, strict=True)}
            | {"net_benefit": (risk > 0.2) * np.where(cancers[label], 1, -0.25)}
            | {"probability_gap": np.abs(risk - cancers[label]) ** 2}
        )

    rival = world.skill * np.where(group == 0, 0.8, 1.15)[:, None]
    tables = {"calibrated": predictions(world.skill, 1), "rival": predictions(rival, 1.6)}
    return tables | {run: predictions(world.skill + more, 1) for run, more in enumerate(luck)}


def figures(
    world: World, tables: dict[str | int, pd.DataFrame], resamples: int, seed: int
) -> dict[Name, Estimate]:
    """Every kind of figure that the notebooks print, computed as they compute it."""
    models = {name: table for name, table in tables.items() if isinstance(name, str)}
    runs = {name: table for name, table in tables.items() if isinstance(name, int)}
    group = models["rival"]["group"]
    bootstrap = Bootstrap(models["rival"], world.malignant, resamples, seed)

    def of(found: Estimates, model: str) -> Estimates:
        return found.where(model=model).drop("model")

    scores = bootstrap.evaluate(models, SCORED)
    first, rival = of(scores, "calibrated"), of(scores, "rival")
    parts = {(m, "in"): t[group == 0] for m, t in models.items()}
    parts |= {(m, "out"): t[group != 0] for m, t in models.items()}
    sides = bootstrap.evaluate(parts, BY_GROUP, ["model", "side"])
    ours, theirs = (sides.where(side=side).drop("side") for side in ("in", "out"))
    gaps = ours - theirs
    sizes = abs(gaps.where(metric=RATES))

    mix = (of(ours, "rival") + of(theirs, "rival")).where(metric="class_share") / 2
    from_model = (mix * of(gaps, "rival").where(metric="recall")).sum_over("class")
    from_mix = of(gaps, "rival").where(metric="accuracy").drop("class") - from_model

    quarters = {(m, g): rows for m, t in models.items() for g, rows in t.groupby("group")}
    rates = bootstrap.evaluate(quarters, RATES, ["model", "group"])
    worst = ((rates.where(metric=RATES[0]) + rates.where(metric=RATES[1])) / 2).min_over("group")
    found, cleared = (first.where(metric=rate) for rate in RATES)
    repeated = bootstrap.evaluate(runs, OF_RUNS, "seed")
    baseline = rival.where(metric=OF_RUNS).drop("class")

    whole = {
        "calibrated model": first,
        "overconfident model": rival,
        "paired difference": (rival - first).without(metric="class_share"),
        "gap between groups": gaps.where(model="rival").without(metric="class_share"),
        "mean of runs": repeated.over_runs(),
        "mean of runs, paired": repeated.over_runs() - baseline,
        "change in a gap's size": of(sizes, "rival") - of(sizes, "calibrated"),
        "ratio": (rival / first).where(metric=[*RATES, "brier"]),
    }
    single = {
        "Kitagawa: model": from_model,
        "Kitagawa: case mix": from_mix,
        "worst of four equal groups": of(worst, "calibrated"),
        "worst group": of(worst, "rival"),
        "worst group, paired": of(worst, "rival") - of(worst, "calibrated"),
        "PPV by Bayes' rule": found.combine(lambda se, sp: se / (se + 19 * (1 - sp)), cleared),
        "NPV by Bayes' rule": found.combine(lambda se, sp: sp / (sp + (1 - se) / 19), cleared),
    }
    named = {
        (kind, item["metric"], item.keys.get("class", "all")): item
        for kind, items in whole.items()
        for item in items
    }
    return named | {("derived", name, "all"): one.one() for name, one in single.items()}


@cache
def truths(world: World, population: int) -> dict[Name, float]:
    tables = simulate(world, population, np.random.default_rng(0), luck=[0])
    true = {name: item.value for name, item in figures(world, tables, 2, 0).items()}
    # Known exactly, and on a boundary that no finite population reaches.
    true["paired difference", "ece", "all"] = true["overconfident model", "ece", "all"]
    return true | {("calibrated model", "ece", "all"): 0.0}


def coverage(
    world: World, patients: int, trials: int, seed: int, population: int = POPULATION
) -> pd.DataFrame:
    """A row for each defined estimate. `held` is NaN if it came without an interval."""
    rng = np.random.default_rng([seed, patients, len(world.shares)])
    true, rows = truths(world, population), []
    for trial in range(trials):
        tables = simulate(world, patients, rng, luck=rng.normal(0, 0.05, 3))
        for name, item in figures(world, tables, RESAMPLES, trial).items():
            if item.defined:
                held = item.low <= true[name] <= item.high
                rows.append((*name, np.nan if np.isnan(item.low) else float(held)))
    return pd.DataFrame(rows, columns=["figure", "metric", "class", "held"])


def false_alarms(world: World, patients: int, trials: int, seed: int) -> float:
    """How often a corrected family of gaps between equal groups of unequal size calls any."""
    rng, alarms = np.random.default_rng([seed, patients, len(world.shares), 1]), 0
    for trial in range(trials):
        table = simulate(world, patients, rng, luck=[])["calibrated"]
        group = np.digitize(table["patient_id"] / patients, [0.06, 0.25, 0.55])
        found = Bootstrap(table, world.malignant, RESAMPLES, trial).evaluate(
            dict(list(table.groupby(group))), [*RATES, "accuracy", "cancer_auroc"], "group"
        )
        gaps = found.differences("group", [(0, 3), (1, 3), (2, 3)]).verdicts()
        alarms += gaps["verdict"] != ["inconclusive"]
    return alarms / trials


def markdown(table: pd.DataFrame) -> str:
    cells = table.reset_index().astype(str)
    lines = [cells.columns, ["---"] * cells.shape[1], *cells.to_numpy()]
    return "\n".join(f"| {' | '.join(map(str, line))} |" for line in lines) + "\n"


def main(trials: int = TRIALS, seed: int = SEED) -> None:
    cases = {f"{name}, {n:,}": (world, n) for name, world in WORLDS.items() for n in SIZES}
    found = {name: coverage(*case, trials, seed) for name, case in cases.items()}
    shares = {
        name: rows.groupby(["figure", "metric", "class"], sort=False)["held"].mean()
        for name, rows in found.items()
    }
    percent = 100 * pd.concat(shares, axis=1, sort=False)
    summary = {
        "mean": percent.mean(),
        "lowest": percent.min(),
        "highest": percent.max(),
        f"share under {TARGET}": 100 * (percent < TARGET).sum() / percent.count(),
        "share over 99": 100 * (percent > 99).sum() / percent.count(),
        "without an interval": {name: 100 * t["held"].isna().mean() for name, t in found.items()},
        "families with a false alarm": {
            name: 100 * false_alarms(*case, trials, seed) for name, case in cases.items()
        },
    }
    print(f"Coverage in %, by classes and patients, from {trials:,} trials.\n")
    print(markdown(pd.DataFrame(summary).T[list(cases)].round(1).rename_axis("all figures")))
    print("A metric of each class shows its lowest class.\n")
    print(markdown(percent.groupby(["figure", "metric"], sort=False).min().round(1)))


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
