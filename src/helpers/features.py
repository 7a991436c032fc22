"""Frozen image features, cached by a photo's content, the weights and the preprocessing."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
import torch
from torch.nn.functional import adaptive_avg_pool2d

from helpers import backbones
from helpers.cache import ArrayStore, digest
from helpers.cohort import Cohort
from helpers.progress import progress

GRID = 3
# Names `describe` in cache keys: change it whenever that changes its output.
RECIPE = "summaries-then-grid-v1"


def describe(network: Any, batch: torch.Tensor) -> torch.Tensor:
    """Photos x tokens x width: summaries of the whole photo, then a GRID x GRID map of it.

    A vision transformer's summaries are its class token, patch mean and centre mean at three late
    depths (blocks 8, 10 and 12 of 12). Any other network has one, its own pooled output.
    """
    if not backbones.is_transformer(network):
        final = network.forward_features(batch)
        summaries = [network.forward_head(final, pre_logits=True).float()]
        return torch.cat([torch.stack(summaries, 1), grid_tokens(final.float())], 1)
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


def grid_tokens(feature_map: torch.Tensor) -> torch.Tensor:
    return adaptive_avg_pool2d(feature_map, GRID).flatten(2).transpose(1, 2)


def tokens(cohort: Cohort, backbone: str) -> np.ndarray:
    """What `describe` gives for each row of the cohort, computed only for photos not yet seen."""
    network = backbones.load_backbone(backbone, cohort.study.weights.get(backbone))
    device = backbones.best_device()
    dtype = backbones.best_dtype(device)
    config = [network.pretrained_cfg[key] for key in ("architecture", "mean", "std")]
    key = digest(backbones.weights_digest(network), config, RECIPE, device.type, dtype)
    store = ArrayStore(cohort.study.cache / "features" / f"{config[0]}-{key[:16]}.sqlite")
    new = store.missing(cohort.rows["photo"])
    network.to(device, dtype, memory_format=torch.channels_last)
    for keys in progress(
        new, f"features from {config[0]}", batch=16 if device.type == "cpu" else 128
    ):
        with torch.inference_mode():
            described = describe(network, backbones.normalized(cohort.photos.pixels(keys), network))
        store.write(dict(zip(keys, described.half().cpu().numpy(), strict=True)))
    return np.stack(store.read(cohort.rows["photo"]))


def image_features(cohort: Cohort, names: Sequence[str]) -> pd.DataFrame:
    """The backbones' summaries side by side, in columns `image:<backbone's number>:<i>`."""
    frames = []
    for number, name in enumerate(names):
        flat = tokens(cohort, name)[:, : -GRID * GRID].reshape(len(cohort), -1).astype(np.float32)
        columns = [f"image:{number}:{i}" for i in range(flat.shape[1])]
        frames.append(pd.DataFrame(flat, cohort.rows.index, columns))
    return pd.concat(frames, axis=1)
