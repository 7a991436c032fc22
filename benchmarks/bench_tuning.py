"""Fine-tuning on cached maps, against a plain timm loop that trains every layer.

Both train EfficientNet-B0 on the same photos for as many epochs, with class weights and mirrored
photos, and are scored on the first fold. With DATA the photos are a sample of Fitzpatrick17k's.
"""

import time
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import timm
import torch
from common import DATA, Row
from sklearn.metrics import balanced_accuracy_score

from lesion_audit.data.cohort import Cohort
from lesion_audit.data.study import load_study
from lesion_audit.load import load_cohort
from lesion_audit.vision.caen import fit_caen
from lesion_audit.vision.describing import normalized
from lesion_audit.vision.devices import keep_freed_memory
from lesion_audit.vision.training import Tuning

BACKBONE, TUNING, TRAINING_PHOTOS = "efficientnet_b0.ra_in1k", Tuning(blocks=5), 1000


def plain_loop(cohort: Cohort, train: np.ndarray, test: np.ndarray) -> tuple[float, np.ndarray]:
    """Seconds of training, and the calls. In fp32, as bf16 slows its depthwise gradients."""
    keep_freed_memory()
    torch.manual_seed(0)
    network = timm.create_model(BACKBONE, True, num_classes=len(cohort.classes), drop_rate=0.3)
    network.to(memory_format=torch.channels_last)
    pixels = cohort.photos.pixels(cohort.rows["photo"])
    labels = torch.tensor(cohort.rows["label"].cat.codes.to_numpy()).long()
    loss = torch.nn.CrossEntropyLoss(1 / labels[train].bincount())
    rng, batches = np.random.default_rng(0), -(-len(train) // TUNING.batch)
    optimizer = torch.optim.AdamW(network.parameters(), fused=True)
    cycle = torch.optim.lr_scheduler.OneCycleLR(optimizer, 1.5e-3, TUNING.epochs * batches)
    started = time.process_time()
    for _ in range(TUNING.epochs):
        for some in np.array_split(rng.permutation(train), batches):
            mirrored = np.flip(
                pixels[some], tuple(1 + np.flatnonzero(rng.integers(2, size=2)))
            ).copy()
            loss(network(normalized(mirrored, network)), labels[some]).backward()
            optimizer.step()
            optimizer.zero_grad()
            cycle.step()
    seconds = time.process_time() - started
    with torch.no_grad():
        parts = np.array_split(pixels[test], len(test) // 16)
        calls = torch.cat([network.eval()(normalized(part, network)).argmax(1) for part in parts])
    return seconds, np.array(cohort.classes)[calls]


def ours(cohort: Cohort, folds: pd.Series, tuning: Tuning | None) -> tuple[float, np.ndarray]:
    """Seconds of the whole fit and its predictions, and the calls."""
    started = time.process_time()
    fits = fit_caen(cohort, BACKBONE, folds, {"costs": (False, True)}, False, tuning=tuning)
    return time.process_time() - started, fits.predict()["costs", 0]["predicted"].to_numpy()


def rows(root: Path) -> Iterator[Row]:
    """Times are CPU seconds."""
    whole = load_cohort(load_study("fitzpatrick17k" if DATA else "demo", root, DATA))
    folds = whole.split(0, first_only=True)
    others = folds[folds != 0].sample(frac=1, random_state=0).index[:TRAINING_PHOTOS]
    cohort = whole.subset((folds == 0) | folds.index.isin(others))
    folds = folds[cohort.rows.index]
    train, test = np.flatnonzero(folds != 0), np.flatnonzero(folds == 0)

    ours(cohort, folds, None)  # the frozen features, which every study needs
    first_epoch, _ = ours(cohort, folds, replace(TUNING, epochs=1))  # caches the maps
    our_seconds, our_calls = ours(cohort, folds, TUNING)
    their_seconds, their_calls = plain_loop(cohort, train, test)
    truth = cohort.rows["label"].iloc[test]
    our_recall, their_recall = (balanced_accuracy_score(truth, c) for c in (our_calls, their_calls))
    yield (
        f"An epoch of fine-tuning on {len(train):,} photos, mean recall {our_recall:.3f} on "
        f"{len(test):,}, after a first of {first_epoch:.0f} s that caches the maps",
        f"a timm loop on every layer, mean recall {their_recall:.3f}",
        their_seconds / TUNING.epochs,
        our_seconds / TUNING.epochs,
    )
