"""Grad-CAM for a trained head on its backbone."""

from typing import Any

import numpy as np
import torch
from captum.attr import LayerGradCam
from torch import Tensor, nn
from torch.nn.functional import interpolate

from lesion_audit.data.photos import SIDE
from lesion_audit.vision.describing import (
    as_map,
    grid_tokens,
    is_transformer,
    last_features,
    normalized,
)
from lesion_audit.vision.training import Trained


class Explainer:
    """Runs a backbone under a head's first copy, with one feature map exposed to Grad-CAM."""

    def __init__(self, backbone: Any, trained: Trained) -> None:
        self.trained = trained
        self.backbone, self.tap = backbone.requires_grad_(False), nn.Identity()
        self.transformer = is_transformer(backbone)
        if self.transformer:
            # The last block's input, from which gradients reach the output by every route.
            backbone.blocks[-1].register_forward_pre_hook(self._tap_tokens)

    def _tapped(self, feature_map: Tensor) -> Tensor:
        return self.tap(feature_map.detach().requires_grad_())  # nothing earlier needs gradients

    def _tap_tokens(self, _: nn.Module, inputs: tuple[Tensor, ...]) -> tuple[Tensor, ...]:
        patches = self._tapped(as_map(inputs[0])).flatten(2).mT
        return torch.cat([inputs[0][:, : -patches.shape[1]], patches], 1), *inputs[1:]

    def _logits(self, batch: Tensor) -> Tensor:
        _, final = last_features(self.backbone, batch.detach())
        regions = grid_tokens(final if self.transformer else self._tapped(final))
        logits = self.trained.logits(regions)[0, 0]
        return logits - logits.mean(1, keepdim=True)  # only differences between classes matter

    def probabilities(self, pixels: np.ndarray) -> np.ndarray:
        with torch.no_grad():
            return self._logits(normalized(pixels, self.backbone)).softmax(1).numpy()

    def maps(self, pixels: np.ndarray, classes: np.ndarray) -> np.ndarray:
        """For each photo, the evidence for its class at each pixel; negative is against."""
        grad_cam = LayerGradCam(self._logits, self.tap)
        coarse: Any = grad_cam.attribute(normalized(pixels, self.backbone), classes.tolist())
        return interpolate(coarse.detach(), SIDE, mode="bilinear")[:, 0].numpy()
