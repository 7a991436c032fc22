"""Frozen image features, cached by a photo's content, the weights and the preprocessing."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from lesion_audit.base import hardware
from lesion_audit.base.cache import ArrayStore, digest
from lesion_audit.base.errors import AuditError
from lesion_audit.base.progress import progress
from lesion_audit.data import alterations
from lesion_audit.data.cohort import Cohort
from lesion_audit.data.photos import Photos, with_change
from lesion_audit.data.study import Study
from lesion_audit.vision.recipe import FEATURE_CODE

GRID = 3  # as in describing.py, whose import would bring torch to a page that fits nothing
SUMMARIES, REGIONS = slice(-GRID * GRID), slice(-GRID * GRID, None)
FINAL_LAYER = slice(-GRID * GRID - 3, None)  # the last block's summaries, and the regions


def tokens(study: Study, photos: Sequence[str], backbone: str, part: slice) -> np.ndarray:
    """A `part` of what `describe` gives for each photo, computed only for those not yet seen.

    regions = tokens(cohort.study, cohort.rows["photo"], "resnet18.a1_in1k", REGIONS)
    """
    from lesion_audit.vision import backbones, describing, devices

    assert GRID == describing.GRID
    device = devices.chosen_device()
    dtype = devices.best_dtype(device)
    network = backbones.of_study(study, backbone)
    config = [network.pretrained_cfg[key] for key in ("architecture", "mean", "std")]
    key = digest(backbones.weights_digest(network), config, FEATURE_CODE, device.type, dtype)
    store = ArrayStore(study.cache / "features" / f"{config[0]}-{key[:16]}.sqlite")
    pooled = [_pooled(key) for key in photos]
    if new := store.missing(view for each in pooled for view in each):
        describing.for_inference(network, device, dtype)
        devices.keep_freed_memory()
        for keys in progress(new, f"features from {config[0]}", batch=128):
            described = describing.frozen_tokens(network, Photos(study.cache).pixels(keys))
            if not np.isfinite(described).all():
                raise AuditError(
                    f"{backbone} gives features that are undefined, or too large to keep. "
                    f"Check its weights, or choose another backbone."
                )
            store.write(dict(zip(keys, described, strict=True)))
    hardware.record(devices.label(device, dtype))
    stored = store.read(view for each in pooled for view in each)
    return np.stack([_mean([next(stored)[part] for _ in each]) for each in pooled])


def _pooled(key: str) -> list[str]:
    """The photos that a key pools, each altered as the key says."""
    photos, bar, how = key.partition("|")
    return [photo + bar + how for photo in photos.split("+")]


def _mean(arrays: list[np.ndarray]) -> np.ndarray:
    return np.mean(arrays, axis=0) if len(arrays) > 1 else arrays[0].copy()


def image_features(cohort: Cohort, only: str | None = None) -> pd.DataFrame:
    """Summaries in columns `image:<backbone's number>:<i>`.

    By default, those of the study's backbones, each averaged over the study's views of a photo.
    With `only`, those of that one backbone on the photo as it is.
    """
    if "photos" not in cohort.supports:
        raise AuditError("This study has no photos. Skip the cells tagged needs-photos.")
    return _summaries(cohort.study, cohort.rows["photo"], only)


def changed_features(cohort: Cohort, rows: pd.Index, hows: Sequence[str]) -> pd.DataFrame:
    """`image_features` of these rows' photos, each after its change, such as "ink"."""
    photos = map(with_change, cohort.rows["photo"][rows], hows)
    return _summaries(cohort.study, pd.Series(list(photos), rows), None)


def _summaries(study: Study, photos: pd.Series, only: str | None) -> pd.DataFrame:
    spec, frames = study.spec, []
    views = [{}] if only else [view.changes for view in spec.views]
    keys = [alterations.altered(photo, **view) for view in views for photo in photos]
    for number, name in enumerate([only] if only else spec.backbones):
        by_view = tokens(study, keys, name, SUMMARIES).reshape(len(views), len(photos), -1)
        columns = [f"image:{number}:{i}" for i in range(by_view.shape[2])]
        frames.append(pd.DataFrame(by_view.mean(axis=0, dtype=np.float32), photos.index, columns))
    return pd.concat(frames, axis=1)
