"""The headline scores of each study named, as the mean of three fold seeds.

DATA=folder python benchmarks/accuracy.py pad-ufes-20 pad-ufes-20-best
"""

import sys
from pathlib import Path

import pandas as pd
from common import DATA

from lesion_audit.data.study import load_study
from lesion_audit.load import load_cohort
from lesion_audit.models import reference
from lesion_audit.models.cross_fitting import cross_fit
from lesion_audit.stats.metrics import point_scores
from lesion_audit.vision.features import image_features

METRICS = ["balanced_accuracy", "macro_auroc", "ece"]

for name in sys.argv[1:]:
    cohort = load_cohort(load_study(name, Path.cwd(), DATA))
    features, runs = image_features(cohort), []
    for folds in map(cohort.split, range(3)):
        for arm, given in reference.usual_arms(cohort, features, folds).items():
            table = cross_fit(cohort, *given, folds=folds).predict()
            runs.append({name: arm} | point_scores(table, METRICS))
    print(pd.DataFrame(runs).groupby(name, sort=False).mean().round(3), "\n", flush=True)
