"""How far the primary comparison of tones moves with the seed, or with 1% of the links changed.

DATA=folder python benchmarks/stability.py [seed] [links]
"""

import sys
from dataclasses import replace

import numpy as np
from common import DATA

import lesion_audit as la
from lesion_audit.data.cohort import Cohort

cohort = la.load_cohort("fitzpatrick17k", DATA)
features, spec = la.image_features(cohort), cohort.study.spec


def gap(cohort: Cohort) -> float:
    tone, gaps = cohort.subgroups["tone"], []
    for folds in cohort.fold_draws:
        photo = la.image_scores(cohort, features, folds)
        calls = la.cross_fit(cohort, la.logistic(), photo, folds=folds).predict()["predicted"]
        found = calls.isin(cohort.malignant)[cohort.rows["cancer"]].groupby(tone).mean()
        gaps.append(found[cohort.tones[-1]] - found[cohort.tones[0]])
        print(f"  draw {len(gaps)}: {gaps[-1]:+.4f}", flush=True)
    return float(np.mean(gaps))


def seed() -> Cohort:
    study = replace(cohort.study, spec=spec.model_copy(update={"seed": spec.seed + 1}))
    return replace(cohort, study=study)


def links() -> Cohort:
    """The weakest half of a percent are cut, and as many of the nearest misses are linked."""
    pairs = la.neighbours(cohort).sort_values("cosine", ascending=False, ignore_index=True)
    linked = int((pairs["cosine"] >= spec.cohort.near_duplicates.threshold).sum())
    changed = round(linked / 200)
    kept = pairs[: linked + changed].drop(range(linked - changed, linked))
    return replace(cohort, rows=cohort.rows.assign(group=la.clusters(kept, len(cohort), 0)))


print(f"as shipped: {gap(cohort):+.4f}", flush=True)
for name in sys.argv[1:] or ["seed", "links"]:
    print(f"{name} changed: {gap({'seed': seed, 'links': links}[name]()):+.4f}", flush=True)
