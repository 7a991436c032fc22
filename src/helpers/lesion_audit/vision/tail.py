"""A backbone whose last blocks learn. The frozen ones see each photo once, and that is cached."""

import copy
import re
from collections.abc import Sequence
from contextlib import ExitStack, suppress
from functools import partial
from itertools import groupby
from pathlib import Path
from typing import Any

import numpy as np
import torch
from timm.models import group_parameters
from torch import Tensor, nn

from lesion_audit.base.cache import ArrayStore, code_digest, digest
from lesion_audit.base.errors import AuditError
from lesion_audit.base.progress import progress
from lesion_audit.data.photos import SIDE, Photos
from lesion_audit.vision import backbones, devices
from lesion_audit.vision.describing import describe, for_inference, mixed_precision, normalized
from lesion_audit.vision.features import FINAL_LAYER
from lesion_audit.vision.recipe import FEATURE_CODE

BATCH_NORMS = nn.BatchNorm1d, nn.BatchNorm2d


def unfreeze(network: Any, blocks: int) -> None:
    """Let the last `blocks` blocks and what follows them learn; -1 for every layer."""
    if hasattr(network, "group_matcher"):
        groups = list(group_parameters(network, network.group_matcher()).values())
    else:  # CAFormer, PiT: by the numbers in their names, as in stages.3.blocks.1
        names = [name for name, _ in network.named_parameters()]
        groups = [list(same) for _, same in groupby(names, lambda n: re.findall(r"\.\d+", n)[:2])]
    has_tail = not any(re.match(r"(?!head\.).*\.\d+\.", name) for name in groups[-1])
    learning = {
        name for group in groups[0 if blocks < 0 else -blocks - has_tail :] for name in group
    }
    for name, weight in network.named_parameters():
        # timm files register tokens, which come first, with the tail.
        weight.requires_grad = name in learning and (blocks < 0 or "." in name)
    for layer in network.modules():
        if isinstance(layer, nn.GroupNorm):  # whose gradient can crash in channels-last
            layer.register_forward_pre_hook(lambda _, inputs: inputs[0].contiguous())


class Tail(nn.Module):
    """Photo keys in, the final layer's tokens out.

    The *cut* is the first block that learns. Where the network is a chain there, the cut's input is
    read from the cache, and what comes before is skipped. Otherwise every step runs it whole.
    """

    def __init__(self, backbone: Any, blocks: int, cache: Path, device: torch.device) -> None:
        super().__init__()
        self.backbone, self.photos = backbone, Photos(cache)
        self.device, self.dtype = device, devices.best_dtype(device)
        weights = backbones.weights_digest(backbone)
        unfreeze(backbone, blocks)
        for_inference(backbone, device, torch.float32)
        self.cut, self._skipped = _chain(backbone) if blocks > 0 else (None, {})
        config = [backbone.pretrained_cfg[key] for key in ("architecture", "mean", "std")]
        code = code_digest(_input_of, Tail.prepare), FEATURE_CODE
        key = digest(weights, config, self.cut, code, device.type, self.dtype)
        self._maps = ArrayStore(cache / "maps" / f"{config[0]}-{key[:16]}.sqlite")
        self._norms = [m for m in backbone.modules() if isinstance(m, BATCH_NORMS) and _learns(m)]
        depthwise = [m for m in backbone.modules() if _is_depthwise(m) and _learns(m)]
        for layer in depthwise:  # few weights, whose gradients take half of a step on a CPU
            layer.requires_grad_(blocks < 0)
        if device.type == "cpu":
            self._avoid_slow_kernels(depthwise)

    def _avoid_slow_kernels(self, depthwise: Sequence[Any]) -> None:
        for norm in self._norms:
            norm.register_forward_hook(_gradient_channels_last)
        if self.dtype == torch.bfloat16:
            for layer in self.backbone.modules():
                if hasattr(layer, "fused_attn"):
                    layer.fused_attn = False  # as in `for_inference`
            for layer in depthwise:
                if _learns(layer) or max(layer.stride) > 1:  # up to 50 times quicker backwards
                    layer.forward = partial(_in_float32, layer)

    @property
    def usual_rate(self) -> float:
        """Batch norm lets a network take far larger steps."""
        return 1.5e-3 if self._norms else 1e-4

    def prepare(self, keys: Sequence[str]) -> None:
        """Pass the photos that the cache lacks through the frozen blocks."""
        if self.cut is None or not (new := self._maps.missing(keys)):
            return
        front = copy.deepcopy(self.backbone).eval()
        for_inference(front, self.device, self.dtype)
        for some in progress(new, "frozen blocks", batch=128):
            pixels = torch.from_numpy(self.photos.pixels(some))
            with torch.inference_mode(), mixed_precision(self.device, self.dtype):
                batches = pixels.split(8 if self.device.type == "cpu" else 128)
                maps = [_input_of(front, self.cut, normalized(batch, front)) for batch in batches]
            halved = torch.cat(maps).half().cpu()
            if not halved.isfinite().all():
                raise AuditError(
                    "This backbone's frozen blocks give values too large to keep. Set "
                    "tuned_blocks to -1, or choose another backbone."
                )
            self._maps.write(dict(zip(some, halved.numpy(), strict=True)))

    def forward(self, keys: Sequence[str], flips: Sequence[int] = ()) -> Tensor:
        """`flips` mirrors the photos, or their maps: 0 for top to bottom, 1 for left to right."""
        backbones.forget_cached_biases(self.backbone)
        for norm in self._norms:
            norm.train(self.training)
        with mixed_precision(self.device, self.dtype):
            if self.cut is None:
                batch = normalized(self.photos.pixels(keys), self.backbone)
                return describe(self.backbone, _flipped(batch, flips))[:, FINAL_LAYER]
            maps = torch.from_numpy(np.stack(list(self._maps.read(keys))))
            maps = _flipped(maps.to(self.device, self.dtype), flips)
            return _resumed(self.backbone, self.cut, self._skipped, maps)

    def learnt(self, pretrained: nn.Module) -> dict[str, Tensor]:
        """The weights and batch statistics that differ from the pretrained backbone's."""
        ours, theirs = self.backbone.state_dict(), pretrained.state_dict()
        return {name: own.cpu() for name, own in ours.items() if not own.cpu().equal(theirs[name])}


def _flipped(batch: Tensor, flips: Sequence[int]) -> Tensor:
    if batch.ndim < 4:  # a transformer's tokens carry their places with them
        return batch
    if batch.shape[2] != batch.shape[3]:  # channels come last, as in Swin
        return batch.flip([1 + axis for axis in flips])
    return batch.flip([2 + axis for axis in flips]).contiguous(memory_format=torch.channels_last)


def _is_depthwise(module: nn.Module) -> bool:
    return isinstance(module, nn.Conv2d) and module.groups == module.in_channels


def _in_float32(layer: nn.Module, batch: Tensor) -> Tensor:
    with torch.autocast("cpu", enabled=False):
        return type(layer).forward(layer, batch.float()).to(batch.dtype)


def _gradient_channels_last(_: nn.Module, __: object, output: Tensor) -> None:
    if output.requires_grad and output.ndim == 4:
        output.register_hook(lambda slope: slope.contiguous(memory_format=torch.channels_last))


def _learns(module: nn.Module) -> bool:
    return {weight.requires_grad for weight in module.parameters()} == {True}


class _Reached(Exception):
    """Ends a pass early, with the input of the module that it reached."""


def _input_of(network: Any, name: str, batch: Tensor) -> Tensor:
    def stop(_: nn.Module, inputs: tuple[Tensor, ...]) -> None:
        raise _Reached(inputs[0])

    with network.get_submodule(name).register_forward_pre_hook(stop):
        try:
            describe(network, batch)
        except _Reached as reached:
            return reached.args[0]
    raise LookupError(name)


def _resumed(network: Any, cut: str, skipped: dict[nn.Module, Tensor], maps: Tensor) -> Tensor:
    """`describe` from the cut on. Earlier modules do no work, and hand on placeholders."""

    def placeholder(like: Tensor, *_: object, **__: object) -> Tensor:
        return like.expand(len(maps), *like.shape[1:])

    with ExitStack() as undo:
        for module, output in skipped.items():
            vars(module)["forward"] = partial(placeholder, output)
            undo.callback(vars(module).pop, "forward")
        first = network.get_submodule(cut)
        undo.enter_context(first.register_forward_pre_hook(lambda _, given: (maps, *given[1:])))
        return describe(network, placeholder(maps.new_zeros(1, 3, SIDE, SIDE)))[:, FINAL_LAYER]


@torch.no_grad()
def _chain(network: Any) -> tuple[str | None, dict[nn.Module, Tensor]]:
    """The cut, and the modules before it with an output of each, if skipping them is exact."""
    pixels = np.random.default_rng(0).integers(256, size=(3, SIDE, SIDE, 3), dtype=np.uint8)
    batch = normalized(pixels, network)
    outputs: dict[nn.Module, Tensor] = {}
    before: dict[nn.Module, list[nn.Module]] = {}
    reused: set[nn.Module] = set()

    def begun(module: nn.Module, _: object) -> None:
        if module in before:
            reused.add(module)
        before.setdefault(module, list(outputs))

    def finished(module: nn.Module, _: object, output: object) -> None:
        frozen = not any(weight.requires_grad for weight in module.parameters())
        if frozen and isinstance(output, Tensor) and output.shape[:1] == (1,):  # one photo's
            outputs[module] = output.clone()

    with ExitStack() as hooks:
        for module in network.modules():
            hooks.enter_context(module.register_forward_pre_hook(begun))
            hooks.enter_context(module.register_forward_hook(finished))
        describe(network, batch[:1])
    with suppress(Exception):  # networks with several branches fail in many ways
        cut, first = next((n, m) for n, m in network.named_modules() if m in before and _learns(m))
        skipped = {module: outputs[module] for module in before[first] if module not in reused}
        resumed = _resumed(network, cut, skipped, _input_of(network, cut, batch[1:]))
        whole = describe(network, batch[1:])[:, FINAL_LAYER]
        if torch.allclose(resumed, whole, rtol=1e-4, atol=1e-6):
            return cut, skipped
    return None, {}
