"""The one torch training loop: a head on cached tokens, or on a backbone that learns with it."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.functional import one_hot

from lesion_audit.base.progress import progress
from lesion_audit.data.photos import Photos
from lesion_audit.data.study import Study
from lesion_audit.vision import backbones, devices
from lesion_audit.vision.describing import describe, mixed_precision, normalized
from lesion_audit.vision.features import tokens
from lesion_audit.vision.networks import Head


@dataclass(frozen=True)
class Schedule:
    epochs: int = 12
    batch: int = 64
    rate: float = 1e-3
    backbone_rate: float = 3e-5
    decay: float = 0.1
    patience: int = 3  # epochs without a better validation loss, where there are validation rows


@dataclass(frozen=True)
class Pictures:
    """Where a job's image tokens come from. With `blocks` at 0 no backbone is run."""

    tokens: np.ndarray  # rows x tokens x width, the last of those that `describe` gives
    keys: list[str]
    cache: Path
    backbone: str
    weights: Path | None = None
    blocks: int = 0  # how many of the backbone's last blocks learn; -1 for every layer

    @classmethod
    def of(
        cls, study: Study, keys: Sequence[str], backbone: str, part: slice, blocks: int = 0
    ) -> Self:
        cached = tokens(study, keys, backbone, part)
        return cls(cached, list(keys), study.cache, backbone, study.weights.get(backbone), blocks)


@dataclass(frozen=True)
class Job:
    head: Head  # untrained
    pictures: Pictures
    labels: np.ndarray
    train: np.ndarray  # row numbers, like the next two
    test: np.ndarray
    validation: np.ndarray | None = None
    codes: np.ndarray | None = None  # seeds x arms x rows x fields, for a head that reads fields
    schedule: Schedule = Schedule()


@dataclass(frozen=True)
class Trained:
    head: Head
    centre: Tensor
    spread: Tensor
    tuned_tokens: Tensor | None  # of the test rows; a tuned backbone is too large to keep
    hardware: str = ""  # the device and precision of its training

    def logits(self, tokens: Tensor, *codes: Tensor) -> Tensor:
        scaled = (tokens.float() - self.centre) / self.spread
        return self.head(scaled.expand(len(self.head.seeds), -1, -1, -1), *codes)

    def probabilities(
        self, tokens: np.ndarray | Tensor, codes: np.ndarray | None = None
    ) -> np.ndarray:
        """Seeds x arms x rows x classes."""
        parts = [torch.as_tensor(tokens).split(128)]
        if codes is not None:
            parts.append(torch.as_tensor(codes).long().split(128, dim=2))
        with torch.no_grad():
            return torch.cat(
                [self.logits(*part).softmax(-1) for part in zip(*parts, strict=True)], 2
            ).numpy()

    def test_tokens(self, job: Job) -> np.ndarray | Tensor:
        return job.pictures.tokens[job.test] if self.tuned_tokens is None else self.tuned_tokens


class Network(nn.Module):
    """Row numbers in, logits out."""

    def __init__(self, job: Job, device: torch.device) -> None:
        super().__init__()
        self.job, self.device, pictures = job, device, job.pictures
        self.head = job.head.fresh()
        sample = torch.as_tensor(pictures.tokens[job.train[:: len(job.train) // 2000 + 1]]).float()
        spread = sample.std((0, 1))
        self.centre = nn.Buffer(sample.mean((0, 1)))
        self.spread = nn.Buffer(spread.clamp(min=0.1 * float(spread.median()) + 1e-6))
        self.backbone: Any = None
        self.dtype = devices.best_dtype(device) if pictures.blocks else torch.float32
        if pictures.blocks:
            self.backbone = backbones.load_backbone(pictures.backbone, pictures.weights)
            backbones.unfreeze(self.backbone, pictures.blocks)
        self.to(device)

    def tokens(self, rows: np.ndarray) -> Tensor:
        pictures = self.job.pictures
        if self.backbone is None:
            return torch.from_numpy(pictures.tokens[rows]).to(self.device).float()
        pixels = Photos(pictures.cache).pixels(pictures.keys[row] for row in rows.ravel())
        backbones.forget_cached_biases(self.backbone)
        with mixed_precision(self.device, self.dtype):
            described = describe(self.backbone, normalized(pixels, self.backbone))
        return described[:, -pictures.tokens.shape[1] :].float().unflatten(0, rows.shape)

    def forward(self, rows: np.ndarray) -> Tensor:
        """`rows` is seeds x batch."""
        inputs = [(self.tokens(rows) - self.centre) / self.spread]
        if self.job.codes is not None:
            codes = np.stack([own[:, some] for own, some in zip(self.job.codes, rows, strict=True)])
            inputs.append(torch.from_numpy(codes).to(self.device).long())
        return self.head(*inputs)

    def losses(self, rows: np.ndarray) -> tuple[Tensor, Tensor, Tensor]:
        """Each copy's summed loss, and by class its hits and its rows."""
        logits = self(rows)
        truth = one_hot(torch.from_numpy(self.job.labels[rows]).long(), logits.shape[-1])
        truth = truth[:, None].to(self.device)
        by_class = -(logits.log_softmax(-1) * truth).sum(2)
        costs = self.head.class_costs()
        hits = (logits == logits.amax(-1, keepdim=True)) * truth
        return (by_class if costs is None else by_class * costs).sum(-1), hits.sum(2), truth.sum(2)


def train(job: Job, device: str | None = None) -> Trained:
    """AdamW under a one-cycle schedule. Nothing couples the copies, so each trains as if alone."""
    network, schedule = Network(job, devices.chosen_device(device)), job.schedule
    head = network.head
    groups = [{"params": list(head.parameters()), "lr": schedule.rate}]
    if network.backbone is not None:
        learning = [weight for weight in network.backbone.parameters() if weight.requires_grad]
        groups.append({"params": learning, "lr": schedule.backbone_rate})
    fused = network.device.type != "mps"  # not in every PyTorch that we support
    optimizer = torch.optim.AdamW(groups, weight_decay=schedule.decay, fused=fused)
    batches = -(-len(job.train) // schedule.batch)
    steps = schedule.epochs * batches
    rise_then_fall = torch.optim.lr_scheduler.LambdaLR(
        optimizer, lambda step: min(10 * (step + 1) / steps, (1 - step / steps) / 0.9, 1)
    )
    orders = [np.random.default_rng(seed) for seed in head.seeds]
    stopping = EarlyStopping(network, schedule.patience)
    for _ in progress(range(schedule.epochs), "epochs", batch=1, show=network.backbone is not None):
        shuffled = np.stack([order.permutation(job.train) for order in orders])
        hits = seen = torch.zeros((), device=network.device)
        for rows in np.array_split(shuffled, batches, axis=1):
            loss, batch_hits, batch_seen = network.losses(rows)
            optimizer.zero_grad()
            (loss.sum() / rows.shape[1]).backward()
            optimizer.step()
            rise_then_fall.step()
            hits, seen = hits + batch_hits, seen + batch_seen
        head.end_epoch(hits / seen)
        if job.validation is not None and stopping.should_stop(job.validation):
            break
    stopping.restore()
    tuned = None
    if network.backbone is not None:
        with torch.no_grad():
            tuned = torch.cat([network.tokens(rows).cpu() for rows in _chunks(job.test)])
    optimizer.zero_grad()
    hardware = devices.label(network.device, network.dtype)
    return Trained(head.cpu(), network.centre.cpu(), network.spread.cpu(), tuned, hardware)


class EarlyStopping:
    """Keeps each copy's weights from its own best epoch."""

    def __init__(self, network: Network, patience: int) -> None:
        self.network, self.patience = network, patience
        copies = len(network.head.seeds), network.head.arms
        self.least = torch.full(copies, torch.inf, device=network.device)
        self.waited = torch.zeros(copies, device=network.device)
        self.best: dict[str, Tensor] = {}

    @torch.no_grad()
    def should_stop(self, rows: np.ndarray) -> bool:
        tiled = (np.tile(chunk, (len(self.least), 1)) for chunk in _chunks(rows))
        loss = torch.stack([self.network.losses(chunk)[0] for chunk in tiled]).sum(0)
        better = (loss < self.least) & (self.waited < self.patience)
        self.least = torch.where(better, loss, self.least)
        self.waited = torch.where(better, 0, self.waited + 1)
        for name, value in self.network.state_dict().items():
            if better.all():
                self.best[name] = value.clone()
            elif value.shape[:2] == better.shape and name in self.best:
                self.best[name][better] = value[better]
        return bool((self.waited >= self.patience).all())

    def restore(self) -> None:
        if self.best:
            self.network.load_state_dict(self.best)


def _chunks(rows: np.ndarray) -> list[np.ndarray]:
    return np.array_split(rows, -(-len(rows) // 32))
