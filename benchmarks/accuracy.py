"""The headline scores of each study named, as the mean of three fold seeds.

DATA=folder python benchmarks/accuracy.py pad-ufes-20 pad-ufes-20-best
"""

import sys
from pathlib import Path

import pandas as pd
from common import DATA

from helpers import models
from helpers.features import image_features
from helpers.loading import load_cohort
from helpers.metrics import point_scores
from helpers.predictions import cross_fit
from helpers.study import load_study

METRICS = ["balanced_accuracy", "macro_auroc", "ece"]

for name in sys.argv[1:]:
    cohort = load_cohort(load_study(name, Path.cwd(), DATA))
    features, runs = image_features(cohort), []
    for folds in map(cohort.split, range(3)):
        for arm, given in models.usual_arms(cohort, features, folds).items():
            table = cross_fit(cohort, *given, folds=folds).predict()
            runs.append({name: arm} | point_scores(table, METRICS))
    print(pd.DataFrame(runs).groupby(name, sort=False).mean().round(3), "\n", flush=True)
