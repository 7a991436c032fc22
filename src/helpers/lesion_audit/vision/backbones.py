"""Load a timm backbone, and run it on the best hardware at hand."""

import ctypes
import hashlib
import platform
import re
from pathlib import Path
from typing import Any

import numpy as np
import timm
import torch
from timm.layers import GELU, Mlp
from timm.models import VisionTransformer, group_parameters
from timm.models.vision_transformer import Attention
from torch import nn

from lesion_audit.base.errors import AuditError, suggestion
from lesion_audit.data.photos import SIDE

EXACT_GELU = {repr(nn.GELU()), repr(GELU())}


def best_device() -> torch.device:
    if torch.cuda.is_available():
        return torch.device("cuda")
    return torch.device("mps" if torch.backends.mps.is_available() else "cpu")


def best_dtype(device: torch.device) -> torch.dtype:
    """bf16 where the hardware has it; emulated, it is slower than fp32."""
    if device.type == "cuda":
        native = torch.cuda.is_bf16_supported(including_emulation=False)
    else:
        native = device.type == "cpu" and torch.cpu._is_avx512_bf16_supported()
    return torch.bfloat16 if native else torch.float32


def load_backbone(name: str, file: Path | None = None) -> Any:
    """A pretrained network without its classifier, from the hub or from a local `file`."""
    if not timm.is_model(name):
        hint = suggestion(name, timm.list_models(pretrained=True))
        raise AuditError(f"timm has no model '{name}'. {hint}")
    options: dict[str, Any] = {"pretrained_cfg_overlay": {"file": str(file)}} if file else {}
    try:
        config = timm.models.get_pretrained_cfg(name)
        if config and config.fixed_input_size and config.input_size[-1] != SIDE:
            options["img_size"] = SIDE
        return timm.create_model(name, pretrained=True, num_classes=0, **options).eval()
    except Exception as error:  # the hub's client raises many kinds
        raise AuditError(
            f"Could not load the weights of {name} ({type(error).__name__}: {error}). Check the "
            f"connection to huggingface.co, or name a local file under `weights` in the study file."
        ) from error


class PackedLinear(nn.Module):
    """A linear layer laid out once for oneDNN, with any GELU after it in the same pass.

    These are the operators that `torch.compile` would choose, without its need for a C++ compiler.
    """

    def __init__(self, layer: nn.Linear, gelu: bool = False) -> None:
        super().__init__()
        self.packed = torch.ops.mkldnn._reorder_linear_weight(layer.weight.detach())
        self.bias, self.then = layer.bias, "gelu" if gelu else "none"

    def forward(self, rows: torch.Tensor) -> torch.Tensor:
        return torch.ops.mkldnn._linear_pointwise(
            rows, self.packed, self.bias, self.then, [], "none"
        )


def speed_up_bf16_on_cpu(network: Any) -> None:
    for module in list(network.modules()):
        if hasattr(module, "fused_attn"):
            module.fused_attn = False  # two plain products are quicker
        kind = type(module)  # a subclass may read its layers' weights
        if kind is Attention:
            module.qkv, module.proj = PackedLinear(module.qkv), PackedLinear(module.proj)
        elif kind is Mlp and hasattr(module.fc1, "in_features") and repr(module.act) in EXACT_GELU:
            module.fc1, module.fc2 = PackedLinear(module.fc1, gelu=True), PackedLinear(module.fc2)
            module.act = nn.Identity()


def for_inference(network: Any, device: torch.device, dtype: torch.dtype) -> None:
    network.to(device, dtype, memory_format=torch.channels_last)
    if device.type != "cpu":
        return
    if dtype == torch.bfloat16:
        speed_up_bf16_on_cpu(network)
    if platform.libc_ver()[0] == "glibc":
        # It otherwise hands each large tensor back to the system, at up to half the speed.
        trim_threshold, mmap_threshold = -1, -3
        ctypes.CDLL(None).mallopt(trim_threshold, 2**28)
        ctypes.CDLL(None).mallopt(mmap_threshold, 2**25)


def weights_digest(network: torch.nn.Module) -> str:
    hashed = hashlib.sha256()
    for tensor in network.state_dict().values():
        hashed.update(tensor.contiguous().numpy().data)
    return hashed.hexdigest()


def is_transformer(network: torch.nn.Module) -> bool:
    return isinstance(network, VisionTransformer)


def normalized(pixels: np.ndarray | torch.Tensor, network: Any) -> torch.Tensor:
    """Photos as the network's input, by its own mean and std, in channels-last memory."""
    weight = next(network.parameters())
    mean, std = (
        255 * torch.tensor(network.pretrained_cfg[key], device=weight.device)
        for key in ("mean", "std")
    )
    batch = (torch.as_tensor(pixels).to(weight.device) - mean) / std
    return batch.to(weight.dtype).permute(0, 3, 1, 2)


def unfreeze(network: Any, blocks: int) -> None:
    """Let the last `blocks` blocks and what follows them learn; -1 for every layer.

    The network stays in evaluation mode, so batch statistics keep their pretrained values.
    """
    groups = list(group_parameters(network, network.group_matcher()).values())
    has_tail = not any(re.search(r"\.\d+\.", name) for name in groups[-1])
    learning = {
        name for group in groups[0 if blocks < 0 else -blocks - has_tail :] for name in group
    }
    for name, weight in network.named_parameters():
        weight.requires_grad = name in learning
