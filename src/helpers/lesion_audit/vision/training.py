"""The one torch training loop: a head on cached tokens and then, if asked, the backbone with it."""

import copy
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.functional import one_hot

from lesion_audit.base import words
from lesion_audit.base.progress import progress
from lesion_audit.data.photos import SIDE
from lesion_audit.data.study import Study
from lesion_audit.vision import backbones, devices
from lesion_audit.vision.features import tokens
from lesion_audit.vision.networks import Head
from lesion_audit.vision.tail import Tail


@dataclass(frozen=True)
class Schedule:
    epochs: int = 12
    batch: int = 64
    rate: float = 1e-3
    decay: float = 0.1
    patience: int = 3  # epochs without a better validation loss, where there are validation rows


@dataclass(frozen=True)
class Tuning:
    """How the backbone's last blocks learn, once the head has been trained on the frozen ones.

    fits = fit_token_fusion(cohort, backbone, records, cohort.folds, tuning=Tuning(blocks=2))
    """

    blocks: int  # -1 for every layer
    epochs: int = 4
    rate: float = 0  # of the backbone; 0 for the usual one of its kind
    batch: int = 48
    dropout: float = 0.3
    rows: int | None = None  # drawn for an epoch; by default every training row

    def __str__(self) -> str:
        last = "block" if self.blocks == 1 else f"{self.blocks} blocks"
        depth = "every layer" if self.blocks < 0 else f"its last {last}"
        return f"tuned in {depth} for {words.count(self.epochs, 'epochs')}"


@dataclass(frozen=True)
class Pictures:
    """A job's photos, and their tokens from the frozen backbone."""

    tokens: np.ndarray  # rows x tokens x width, the last of those that `describe` gives
    keys: list[str]
    cache: Path
    backbone: str
    weights: Path | None = None
    side: int = SIDE

    @classmethod
    def of(cls, study: Study, keys: Sequence[str], backbone: str, part: slice) -> Self:
        cached = tokens(study, keys, backbone, part)
        weights = study.weights.get(backbone)
        return cls(cached, list(keys), study.cache, backbone, weights, study.spec.photo_side)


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
    tuning: Tuning | None = None  # for a head of one seed and arm
    keeps_backbone: bool = False  # a tuned one is large, and needed only for other photos


@dataclass(frozen=True)
class Trained:
    head: Head
    centre: Tensor
    spread: Tensor
    tuned_tokens: Tensor | None  # of the test rows
    hardware: str = ""  # the device and precision of its training
    tuned_weights: dict[str, Tensor] | None = None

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
        self.tail: Tail | None = None
        self.draws = np.random.default_rng(self.head.seeds)
        self.to(device)

    def tokens(self, rows: np.ndarray) -> Tensor:
        pictures = self.job.pictures
        if self.tail is None:
            return torch.from_numpy(pictures.tokens[rows]).to(self.device).float()
        flips = np.flatnonzero(self.draws.integers(2, size=2)).tolist() if self.training else []
        described = self.tail([pictures.keys[row] for row in rows.ravel()], flips)
        return described[:, -pictures.tokens.shape[1] :].float().unflatten(0, rows.shape)

    def forward(self, rows: np.ndarray) -> Tensor:
        """`rows` is seeds x batch."""
        scaled = (self.tokens(rows) - self.centre) / self.spread
        if self.training and self.tail is not None and self.job.tuning:
            share = 1 - self.job.tuning.dropout
            kept = self.draws.random((*rows.shape, 1, scaled.shape[-1])) < share
            scaled = scaled * torch.from_numpy(kept).to(self.device) / share
        inputs = [scaled]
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
    """Nothing couples a head's copies, so each trains as if alone."""
    network, schedule = Network(job, devices.chosen_device(device)), job.schedule
    head = {"params": list(network.head.parameters()), "lr": schedule.rate}
    _descend(network, [dict(head)], schedule, len(job.train))
    tuned, weights, dtype = None, None, torch.float32
    if tuning := job.tuning:
        devices.keep_freed_memory()
        pictures = job.pictures
        pretrained = backbones.load_backbone(pictures.backbone, pictures.weights, pictures.side)
        network.tail = tail = Tail(
            copy.deepcopy(pretrained), tuning.blocks, pictures.cache, network.device
        )
        parts = [rows for rows in (job.train, job.test, job.validation) if rows is not None]
        tail.prepare([pictures.keys[row] for row in np.concatenate(parts)])
        learning = [weight for weight in tail.parameters() if weight.requires_grad]
        groups = [head, {"params": learning, "lr": tuning.rate or tail.usual_rate}]
        second = replace(schedule, epochs=tuning.epochs, batch=tuning.batch)
        _descend(network, groups, second, tuning.rows or len(job.train))
        with torch.no_grad():
            tuned = torch.cat([network.tokens(rows).cpu() for rows in _chunks(job.test)])
        weights, dtype = tail.learnt(pretrained) if job.keeps_backbone else None, tail.dtype
    scale = network.centre.cpu(), network.spread.cpu()
    return Trained(network.head.cpu(), *scale, tuned, devices.label(network.device, dtype), weights)


def _descend(network: Network, groups: list[dict[str, Any]], schedule: Schedule, size: int) -> None:
    """AdamW under a one-cycle schedule, on `size` training rows an epoch."""
    job, head = network.job, network.head
    fused = network.device.type != "mps"  # not in every PyTorch that we support
    optimizer = torch.optim.AdamW(groups, weight_decay=schedule.decay, fused=fused)
    batches = -(-size // schedule.batch)
    steps = schedule.epochs * batches
    rise_then_fall = torch.optim.lr_scheduler.LambdaLR(
        optimizer, lambda step: min(10 * (step + 1) / steps, (1 - step / steps) / 0.9, 1)
    )
    orders = [_in_turns(job.train, seed) for seed in head.seeds]
    stopping = EarlyStopping(network, schedule.patience)
    for _ in progress(range(schedule.epochs), "epochs", batch=1, show=network.tail is not None):
        shuffled = np.stack([np.fromiter(order, int, size) for order in orders])
        hits = seen = torch.zeros((), device=network.device)
        network.train()
        for rows in np.array_split(shuffled, batches, axis=1):
            loss, batch_hits, batch_seen = network.losses(rows)
            (loss.sum() / rows.shape[1]).backward()
            optimizer.step()
            optimizer.zero_grad()
            rise_then_fall.step()
            hits, seen = hits + batch_hits, seen + batch_seen
        network.eval()
        head.end_epoch(hits / seen)
        if job.validation is not None and stopping.should_stop(job.validation):
            break
    stopping.restore()


def _in_turns(rows: np.ndarray, seed: int) -> Iterator[int]:
    """Every row once in random order, again and again."""
    rng = np.random.default_rng(seed)
    while True:
        yield from rng.permutation(rows)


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
