"""From pixels to tokens. Any change to this file's logic retires every cached feature."""

from contextlib import AbstractContextManager, nullcontext
from typing import Any

import numpy as np
import torch
from timm.models import Eva, VisionTransformer
from torch import Tensor
from torch.nn.functional import interpolate

GRID = 3


def is_transformer(network: torch.nn.Module) -> bool:
    return isinstance(network, VisionTransformer | Eva)


def for_inference(network: Any, device: torch.device, dtype: torch.dtype) -> None:
    network.to(device, dtype)
    for weight in network.parameters():
        if weight.ndim == 4:
            weight.data = weight.data.to(memory_format=torch.channels_last)
    if device.type == "cpu" and dtype == torch.bfloat16:
        for module in network.modules():
            if hasattr(module, "fused_attn"):
                module.fused_attn = False  # two plain products are quicker


def mixed_precision(device: torch.device, dtype: torch.dtype) -> AbstractContextManager:
    return nullcontext() if dtype == torch.float32 else torch.autocast(device.type, dtype)


def frozen_tokens(network: Any, pixels: np.ndarray) -> np.ndarray:
    """`describe` in batches, as it is cached."""
    weight = next(network.parameters())
    batches = torch.from_numpy(pixels).split(8 if weight.is_cpu else 128)
    # ConViT and others make tensors of their own in fp32.
    with torch.inference_mode(), mixed_precision(weight.device, weight.dtype):
        described = [describe(network, normalized(batch, network)) for batch in batches]
    return torch.cat(described).half().cpu().numpy()


def normalized(pixels: np.ndarray | Tensor, network: Any) -> Tensor:
    """Photos as the network's input, by its own mean and std, in channels-last memory."""
    weight, config = next(network.parameters()), network.pretrained_cfg
    mean, std = (255 * torch.tensor(config[key], device=weight.device) for key in ("mean", "std"))
    batch = ((torch.as_tensor(pixels).to(weight.device) - mean) / std).permute(0, 3, 1, 2)
    too_small = config.get("min_input_size", [0])[-1] > batch.shape[-1]
    if too_small or (config.get("fixed_input_size") and not is_transformer(network)):
        # Windows and attention biases fit one size only, as in SwinV2.
        batch = interpolate(batch, tuple(config["input_size"][1:]), mode="bilinear")
    return batch.to(weight.dtype)


def describe(network: Any, batch: Tensor) -> Tensor:
    """Photos x tokens x width: summaries of the whole photo, then a GRID x GRID map of it.

    A vision transformer's summaries are its class token, patch mean and centre mean at three late
    depths (blocks 8, 10 and 12 of 12). Any other network has one, its own pooled output.
    """
    summarise = _three_depths if is_transformer(network) else _pooled_output
    summaries, regions = summarise(network, batch)
    return torch.cat([torch.stack(summaries, 1), grid_tokens(regions)], 1)


def _three_depths(network: Any, batch: Tensor) -> tuple[list[Tensor], Tensor]:
    summaries = []
    for layer in network.forward_intermediates(
        batch,
        indices=[len(network.blocks) * share // 6 - 1 for share in (4, 5, 6)],
        return_prefix_tokens=True,
        norm=True,
        intermediates_only=True,
    ):
        patches, *prefix = layer if network.num_prefix_tokens else [layer]
        if network.cls_token is None:  # as in SigLIP; the network's own pooling stands in
            sequence = torch.cat([*prefix, patches.flatten(2).mT], 1)
            whole = network.forward_head(sequence, pre_logits=True)
        else:
            whole = prefix[0][:, 0]
        patches, margin = patches.float(), patches.shape[-1] // 4
        centre = patches[..., margin:-margin, margin:-margin]
        summaries += [whole.float(), patches.mean((2, 3)), centre.mean((2, 3))]
    return summaries, patches


def _pooled_output(network: Any, batch: Tensor) -> tuple[list[Tensor], Tensor]:
    final, regions = last_features(network, batch)
    pooled, regions = network.forward_head(final, pre_logits=True), regions.float()
    same_width = pooled.shape == regions.shape[:2]  # VGG's head is wider
    return [pooled.float() if same_width else regions.mean((2, 3))], regions


def last_features(network: Any, batch: Tensor) -> tuple[Any, Tensor]:
    """What the network hands to its head, and its last map of the photo."""
    final = network.forward_features(batch)
    regions = as_map(final[-1] if isinstance(final, list | tuple) else final)  # of several branches
    if regions.shape[-1] == 1 and hasattr(network, "forward_intermediates"):
        # Only class tokens reach the head, as in PiT.
        (regions,) = network.forward_intermediates(batch, indices=1, intermediates_only=True)
    return final, regions


def as_map(features: Tensor) -> Tensor:
    """Features of a square photo as photos x channels x height x width."""
    if features.ndim == 2:
        return features[..., None, None]
    if features.ndim == 3:  # class and register tokens come before the patches
        side = int(features.shape[1] ** 0.5)
        return features[:, -side * side :].mT.unflatten(2, (side, side))
    return features if features.shape[2] == features.shape[3] else features.permute(0, 3, 1, 2)


def grid_tokens(feature_map: Tensor) -> Tensor:
    """The means that `adaptive_avg_pool2d` takes, which Apple's GPUs cannot run on most sizes."""
    side, cells = feature_map.shape[-1], feature_map.flatten(2).unbind(2)
    spans = [range(i * side // GRID, -(-(i + 1) * side // GRID)) for i in range(GRID)]

    def mean(rows: range, columns: range) -> Any:
        return sum(cells[y * side + x] for y in rows for x in columns) / len(rows) / len(columns)

    return torch.stack([mean(rows, columns) for rows in spans for columns in spans], 1)
