"""Frozen image features, cached by a photo's content, the weights and the preprocessing."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
import torch
from torch.nn.functional import adaptive_avg_pool2d

from lesion_audit.base.cache import ArrayStore, code_digest, digest
from lesion_audit.base.errors import AuditError
from lesion_audit.base.progress import progress
from lesion_audit.data import alterations
from lesion_audit.data.cohort import Cohort
from lesion_audit.data.photos import Photos
from lesion_audit.data.study import Study
from lesion_audit.vision import backbones

GRID = 3
SUMMARIES, REGIONS = slice(-GRID * GRID), slice(-GRID * GRID, None)
FINAL_LAYER = slice(-GRID * GRID - 3, None)  # the last block's summaries, and the regions


def describe(network: Any, batch: torch.Tensor) -> torch.Tensor:
    """Photos x tokens x width: summaries of the whole photo, then a GRID x GRID map of it.

    A vision transformer's summaries are its class token, patch mean and centre mean at three late
    depths (blocks 8, 10 and 12 of 12). Any other network has one, its own pooled output.
    """
    if not backbones.is_transformer(network):
        final = network.forward_features(batch)
        regions = as_map(final, network).float()
        same_width = network.head_hidden_size == regions.shape[1]  # VGG's head is wider
        pooled = (
            network.forward_head(final, pre_logits=True) if same_width else regions.mean((2, 3))
        )
        return torch.cat([pooled.float()[:, None], grid_tokens(regions)], 1)
    depth = len(network.blocks)
    summaries = []
    for patches, prefix in network.forward_intermediates(
        batch,
        indices=[depth * share // 6 - 1 for share in (4, 5, 6)],
        return_prefix_tokens=True,
        norm=True,
        intermediates_only=True,
    ):
        patches, margin = patches.float(), patches.shape[-1] // 4
        centre = patches[..., margin:-margin, margin:-margin]
        summaries += [prefix[:, 0].float(), patches.mean((2, 3)), centre.mean((2, 3))]
    return torch.cat([torch.stack(summaries, 1), grid_tokens(patches)], 1)


def as_map(final: torch.Tensor, network: Any) -> torch.Tensor:
    """A network's last features as photos x channels x height x width."""
    if final.ndim == 3:
        side = int(final.shape[1] ** 0.5)
        return final[:, -side * side :].mT.unflatten(2, (side, side))
    return final if final.shape[1] == network.num_features else final.permute(0, 3, 1, 2)


def grid_tokens(feature_map: torch.Tensor) -> torch.Tensor:
    return adaptive_avg_pool2d(feature_map, GRID).flatten(2).transpose(1, 2)


RECIPE = digest(GRID, code_digest(describe, as_map, grid_tokens, backbones, alterations))


def tokens(study: Study, photos: Sequence[str], backbone: str, part: slice) -> np.ndarray:
    """A `part` of what `describe` gives for each photo, computed only for those not yet seen."""
    network = backbones.load_backbone(backbone, study.weights.get(backbone))
    device = backbones.best_device()
    dtype = backbones.best_dtype(device)
    config = [network.pretrained_cfg[key] for key in ("architecture", "mean", "std")]
    key = digest(backbones.weights_digest(network), config, RECIPE, device.type, dtype)
    store = ArrayStore(study.cache / "features" / f"{config[0]}-{key[:16]}.sqlite")
    pooled = [_pooled(key) for key in photos]
    new = store.missing(view for each in pooled for view in each)
    backbones.for_inference(network, device, dtype)
    batch = 8 if device.type == "cpu" else 128
    for keys in progress(new, f"features from {config[0]}", batch=128):
        pixels = torch.from_numpy(Photos(study.cache).pixels(keys)).split(batch)
        with torch.inference_mode():
            described = [describe(network, backbones.normalized(part, network)) for part in pixels]
        store.write(dict(zip(keys, torch.cat(described).half().cpu().numpy(), strict=True)))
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
    spec, frames = cohort.study.spec, []
    views = [{}] if only else [view.changes for view in spec.views]
    keys = [alterations.altered(photo, **view) for view in views for photo in cohort.rows["photo"]]
    for number, name in enumerate([only] if only else spec.backbones):
        by_view = tokens(cohort.study, keys, name, SUMMARIES).reshape(len(views), len(cohort), -1)
        columns = [f"image:{number}:{i}" for i in range(by_view.shape[2])]
        frames.append(
            pd.DataFrame(by_view.mean(axis=0, dtype=np.float32), cohort.rows.index, columns)
        )
    return pd.concat(frames, axis=1)
