"""Fit the cost-aware network out-of-fold, with augmentation that balances classes within tones.

tables = caen.fit_caen(cohort, backbone, cohort.folds, {"caen": (True, True)}, True).predict()
"""

import copy
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import product
from typing import Any

import numpy as np
import pandas as pd
from torch import Tensor

from lesion_audit.base.progress import progress
from lesion_audit.data.alterations import altered
from lesion_audit.data.cohort import Cohort
from lesion_audit.data.splits import tested
from lesion_audit.models.cross_fitting import predictions_table
from lesion_audit.vision import backbones
from lesion_audit.vision.describing import for_inference, frozen_tokens
from lesion_audit.vision.devices import best_dtype, chosen_device
from lesion_audit.vision.features import REGIONS, tokens
from lesion_audit.vision.networks import Caen
from lesion_audit.vision.tasks import together, train_all
from lesion_audit.vision.training import Job, Pictures, Schedule, Trained, Tuning

Run = tuple[str, int]  # arm, seed
MOST_COPIES, MOST_TUNED_COPIES = 10, 2
MAPS_AT_ONCE = 16
RANGES = {
    "rotation": (-30, 30),
    "zoom": (1, 1.3),
    "brightness": (0.75, 1.25),
    "contrast": (0.75, 1.25),
    "blur": (0, 1.2),
}


def balanced_rows(cohort: Cohort, train: np.ndarray, tuned: bool = False) -> pd.Series:
    """Photo keys, indexed by source row, that bring each tone's classes towards the same number.

    For a frozen backbone, the same share of every class is altered, or the head would learn that a
    rotated or blurred photo is a rare class. A `tuned` one loses more by not seeing each photo as
    it is, so only its copies are altered.

    copies = balanced_rows(cohort, np.flatnonzero(cohort.folds != 0))
    """
    rows = cohort.rows.assign(tone=cohort.subgroups["tone"], row=range(len(cohort))).iloc[train]
    sources, keys, most = [], [], MOST_TUNED_COPIES if tuned else MOST_COPIES
    for _, tone in rows.sort_values("photo").groupby("tone", observed=True):
        cells = [cell for _, cell in tone.groupby("label", observed=True)]
        sizes = [min(max(map(len, cells)), most * len(cell)) for cell in cells]
        plain_share = min(len(cell) / size for cell, size in zip(cells, sizes, strict=True))
        for cell, size in zip(cells, sizes, strict=True):
            photos, numbers = list(cell["photo"]), list(cell["row"])
            for turn in range(size):
                repeat, place = divmod(turn, len(cell))
                plain = turn < (len(cell) if tuned else round(size * plain_share))
                keys.append(photos[place] if plain else _augmented(photos[place], repeat))
                sources.append(numbers[place])
    return pd.Series(keys, np.array(sources, dtype=int), dtype=object)


def _augmented(photo: str, repeat: int) -> str:
    # Seeded by the photo, so that every fold finds this copy in the cache.
    rng = np.random.default_rng([int(photo[:8], 16), repeat])
    return altered(photo, **{name: rng.uniform(*limits) for name, limits in RANGES.items()})


@dataclass(frozen=True)
class _Fit:
    """One job: some arms and seeds of one fold."""

    fold: int
    arms: list[str]
    seeds: list[int]
    job: Job
    trained: Trained
    prior: np.ndarray  # of the training rows before augmentation

    def tables(
        self, cohort: Cohort, rows: pd.Index, regions: np.ndarray | Tensor
    ) -> dict[Run, pd.DataFrame]:
        """The call is the network's own; probabilities are shifted back to the real prevalence."""
        head = self.trained.head
        raw = self.trained.probabilities(regions)
        taught = (head.shares * head.class_costs()).numpy()  # type: ignore[operator]
        shifted = raw * (self.prior / taught)[:, :, None]
        shifted /= shifted.sum(axis=-1, keepdims=True)
        return {
            (arm, seed): predictions_table(
                cohort, rows, self.fold, shifted[s, a], self.prior / taught[s, a]
            )
            for (s, seed), (a, arm) in product(enumerate(self.seeds), enumerate(self.arms))
        }


@dataclass(frozen=True)
class CaenFits:
    """A row is only ever shown to the fit that did not train on it."""

    cohort: Cohort
    backbone: str
    folds: pd.Series
    fits: list[_Fit]

    def predict(self) -> dict[Run, pd.DataFrame]:
        """A predictions table for each arm and seed."""
        index = self.cohort.rows.index
        return _joined(
            [
                f.tables(self.cohort, index[f.job.test], f.trained.test_tokens(f.job))
                for f in self.fits
            ]
        )

    def predict_altered(
        self, rows: pd.Index, versions: Mapping[Any, Mapping[str, float]]
    ) -> dict[Any, pd.DataFrame]:
        """The first arm's predictions for each version of these photos, such as {"blur": 2}."""
        parts: dict[Any, list[dict[Run, pd.DataFrame]]] = {version: [] for version in versions}
        photos = self.cohort.rows["photo"][rows]
        keys = np.array([[altered(photo, **how) for photo in photos] for how in versions.values()])
        tuned = self.fits[0].job.tuning
        frozen = (
            None
            if tuned
            else tokens(self.cohort.study, keys.ravel().tolist(), self.backbone, REGIONS)
        )
        for fit, here in self._places(rows):
            if frozen is None:
                described = self._tuned_regions(fit.trained, keys[:, here].ravel().tolist())
                described = described.reshape(len(versions), len(here), *described.shape[1:])
            else:
                described = frozen.reshape(*keys.shape, *frozen.shape[1:])[:, here]
            for version, own in zip(versions, described, strict=True):
                parts[version].append(fit.tables(self.cohort, rows[here], own))
        return {version: next(iter(_joined(own).values())) for version, own in parts.items()}

    def probabilities(self, rows: pd.Index, pixels: np.ndarray) -> np.ndarray:
        """The network's own, for these pixels in place of the rows' photos."""
        return self._explained(rows, lambda explainer, some: explainer.probabilities(pixels[some]))

    def grad_cam(self, rows: pd.Index, pixels: np.ndarray, classes: np.ndarray) -> np.ndarray:
        """For each row, the evidence for its class at each pixel."""
        return self._explained(
            rows, lambda explainer, some: explainer.maps(pixels[some], classes[some])
        )

    @cached_property
    def _pretrained(self) -> Any:
        return backbones.of_study(self.cohort.study, self.backbone)

    def _backbone_of(self, trained: Trained) -> Any:
        backbone = copy.deepcopy(self._pretrained)
        backbone.load_state_dict(trained.tuned_weights or {}, strict=False)
        return backbone

    def _tuned_regions(self, trained: Trained, keys: list[str]) -> np.ndarray:
        backbone, device = self._backbone_of(trained), chosen_device()
        for_inference(backbone, device, best_dtype(device))
        batches = progress(keys, "altered photos", batch=128)
        pixels = map(self.cohort.photos.pixels, batches)
        return np.concatenate([frozen_tokens(backbone, some)[:, REGIONS] for some in pixels])

    def _places(self, rows: pd.Index) -> list[tuple[_Fit, np.ndarray]]:
        """Each fold's fit of the first arm and seed, and which of these rows it tests."""
        firsts = {fit.fold: fit for fit in reversed(self.fits)}
        places = [(fit, np.flatnonzero(self.folds[rows] == fold)) for fold, fit in firsts.items()]
        return [(fit, here) for fit, here in places if len(here)]

    def _explained(
        self, rows: pd.Index, work: Callable[[Any, np.ndarray], np.ndarray]
    ) -> np.ndarray:
        from lesion_audit.vision.saliency import Explainer  # captum is slow to import

        places, found = self._places(rows), []
        for fit, here in places:
            explainer = Explainer(self._backbone_of(fit.trained), fit.trained)
            batches = np.array_split(here, -(-len(here) // MAPS_AT_ONCE))
            found += [work(explainer, some) for some in batches]
        return np.concatenate(found)[np.argsort(np.concatenate([here for _, here in places]))]


def fit_caen(
    cohort: Cohort,
    backbone: str,
    folds: pd.Series,
    arms: Mapping[str, tuple[bool, bool]],
    augment: bool,
    seeds: int = 1,
    epochs: int = 8,
    tuning: Tuning | None = None,
    trainable: pd.Series | None = None,
) -> CaenFits:
    """`arms` gives each arm's switches, attention and costs. Only `trainable` rows may train.

    fits = fit_caen(cohort, "resnet18.a1_in1k", cohort.folds, {"caen": (True, True)}, augment=True)
    """
    allowed = True if trainable is None else trainable
    trains = {fold: np.flatnonzero((folds != fold) & allowed) for fold in tested(folds)}
    plain = cohort.rows["photo"].reset_index(drop=True)
    shown = {
        f: balanced_rows(cohort, rows, bool(tuning)) if augment else plain[rows]
        for f, rows in trains.items()
    }
    # The cohort's own photos come first, so that a test row keeps its number.
    pool = (
        pd.concat([plain, *shown.values()])
        .rename_axis("row")
        .reset_index(name="key")
        .drop_duplicates()
    )
    place = pd.Series(np.arange(len(pool)), pd.MultiIndex.from_frame(pool))
    pictures = Pictures.of(cohort.study, pool["key"], backbone, REGIONS)
    labels = cohort.rows["label"].cat.codes.to_numpy()[pool["row"]]

    def shares(rows: np.ndarray) -> np.ndarray:
        return np.bincount(labels[rows], minlength=len(cohort.classes)) / len(rows)

    batches, planned = together(seeds, len(arms), tuned=bool(tuning)), []
    for (fold, real), (some_seeds, places) in product(trains.items(), batches):
        some_arms = [list(arms)[place] for place in places]
        train = place.reindex(list(shown[fold].items())).to_numpy(int)
        attention, costs = zip(*(arms[arm] for arm in some_arms), strict=True)
        starts = [1000 * cohort.study.spec.seed + seed for seed in some_seeds]
        # A tuned network learns a photo's copies by heart, so they make its class no less rare.
        frequencies = shares(real if tuning else train).tolist()
        head = Caen(starts, pictures.tokens.shape[2], frequencies, attention, costs)
        test, schedule = np.flatnonzero(folds == fold), Schedule(epochs, batch=128)
        job = Job(head, pictures, labels, train, test, schedule=schedule)
        if tuning:  # as many steps with augmentation as without
            job = replace(job, tuning=replace(tuning, rows=len(real)), keeps_backbone=True)
        planned.append((fold, some_arms, some_seeds, job, shares(real)))
    trained = train_all([plan[3] for plan in planned], cohort.study)
    fits = [
        _Fit(f, a, s, job, t, prior)
        for (f, a, s, job, prior), t in zip(planned, trained, strict=True)
    ]
    return CaenFits(cohort, backbone, folds, fits)


def _joined(parts: Sequence[dict[Run, pd.DataFrame]]) -> dict[Run, pd.DataFrame]:
    keys = dict.fromkeys(key for part in parts for key in part)
    return {
        key: pd.concat([part[key] for part in parts if key in part]).sort_index() for key in keys
    }
