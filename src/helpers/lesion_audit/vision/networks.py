"""The trainable heads. Each holds seeds x arms independent copies, which train in one pass.

Copies of one seed start from the same weights, so that arms differ only in their treatment.
Both heads take tokens shaped seeds x rows x tokens x width, and give seeds x arms x rows x classes.
"""

import copy
from collections.abc import Sequence
from typing import Self

import torch
from torch import Tensor, nn
from torch.nn import functional

# A field has one active input to the photo's hundreds, and would otherwise learn far slower: the
# photo would fit the training rows first, and leave a rare class's fields nothing to explain.
FIELD_GAIN = 24


class Head(nn.Module):
    def __init__(self, seeds: Sequence[int], arms: int) -> None:
        super().__init__()
        self.seeds, self.arms = list(seeds), arms
        self._draws = [torch.Generator().manual_seed(seed) for seed in seeds]

    def weight(self, rows: int, columns: int, spread: float = 0) -> nn.Parameter:
        drawn = torch.stack([spread * torch.randn(rows, columns, generator=g) for g in self._draws])
        return nn.Parameter(drawn[:, None].repeat(1, self.arms, 1, 1))

    def fresh(self) -> Self:
        return copy.deepcopy(self)

    def class_costs(self) -> Tensor | None:
        """Seeds x arms x classes weights for the loss, if this head has any."""
        return None

    def end_epoch(self, recall: Tensor) -> None:
        """Hears each copy's training recall by class."""

    def __getstate__(self) -> dict[str, object]:
        return self.__dict__ | {"_draws": []}  # generators do not pickle


class TokenFusion(Head):
    """One class query attends over the image's tokens and one token a field.

    A field's token is its soft one-hot vector times an embedding, so keys and values are computed
    once for each value of each field, not once for each row.

    head = TokenFusion(seeds=[0], arms=1, token_width=512, levels=[3, 6], classes=6)
    """

    def __init__(
        self,
        seeds: Sequence[int],
        arms: int,
        token_width: int,
        levels: Sequence[int],
        classes: int,
        width: int = 32,
        softness: float = 0.1,
    ) -> None:
        super().__init__(seeds, arms)
        soft = [(1 - softness) * torch.eye(n) + softness / n for n in levels]
        self.soft_one_hot = nn.Buffer(torch.block_diag(*soft))
        self.first_level = nn.Buffer(torch.tensor([0, *levels[:-1]]).cumsum(0))
        self.image_key = self.weight(token_width, 1)
        self.image_value = self.weight(token_width, width, token_width**-0.5)
        self.field_key = self.weight(sum(levels), 1)
        self.field_value = self.weight(sum(levels), width, 0.01)
        self.hidden = self.weight(width, width, width**-0.5)
        self.output = self.weight(width, classes)
        self.bias = self.weight(1, classes)

    def forward(self, tokens: Tensor, codes: Tensor) -> Tensor:
        """`codes` is seeds x arms x rows x fields: each field's level, as that copy sees it."""
        level, count = codes + self.first_level, tokens.shape[2]
        keys = (self.field_key.mT @ self.soft_one_hot).expand(-1, -1, level.shape[2], -1)
        image_scores = torch.einsum("srtd,sad->sart", tokens, self.image_key[..., 0])
        scores = torch.cat([image_scores * tokens.shape[-1] ** -0.5, keys.gather(3, level)], 3)
        # Scaled so that even attention gives each field a weight of 1, however many there are.
        attention = scores.softmax(3) * scores.shape[3]
        seeds = zip(attention[..., :count] / count, tokens, self.image_value, strict=True)
        photo = torch.stack([_attended(*seed) for seed in seeds])
        by_level = attention.new_zeros(keys.shape).scatter(3, level, attention[..., count:])
        values = torch.einsum("kl,salw->sakw", self.soft_one_hot, self.field_value)
        fused = photo + by_level @ values * FIELD_GAIN
        fused = fused + functional.gelu(fused @ self.hidden)
        return fused @ self.output + self.bias

    def copies_of(self, arm: int, arms: int) -> Self:
        """One arm's trained weights in `arms` copies, to try on other inputs."""
        other = self.fresh()
        for weight in other.parameters():
            weight.data = weight.data[:, [arm]].repeat(1, arms, 1, 1)
        return other


def _attended(attention: Tensor, tokens: Tensor, value: Tensor) -> Tensor:
    """One seed's arms x rows x width. All seeds at once would copy the largest tensor twice."""
    pooled = attention.transpose(0, 1).contiguous().bmm(tokens)
    return pooled.transpose(0, 1).bmm(value)


class Caen(Head):
    """Attention over the regions of a feature map, then a dense layer, with adaptive class costs.

    Each arm switches attention and costs on or off; with both off this is the plain backbone.
    A class's cost starts at its inverse frequency, and follows its training miss rate.

    head = Caen(seeds=[0], token_width=512, shares=[0.8, 0.2], attention=[True], costs=[True])
    """

    def __init__(
        self,
        seeds: Sequence[int],
        token_width: int,
        shares: Sequence[float],
        attention: Sequence[bool],
        costs: Sequence[bool],
    ) -> None:
        super().__init__(seeds, len(attention))
        self.attends = nn.Buffer(torch.tensor(attention).float()[:, None, None])
        self.pays = nn.Buffer(torch.tensor(costs)[:, None])
        self.shares = nn.Buffer(torch.tensor(shares).float().clamp(min=1e-6))
        self.misses = nn.Buffer(torch.ones(len(seeds), self.arms, len(shares)))
        self.dense = self.weight(token_width, len(shares) + 1, 0.001)  # the last scores a region
        self.bias = self.weight(1, len(shares))

    def forward(self, tokens: Tensor) -> Tensor:
        regions = torch.einsum("srtd,sadk->sartk", tokens, self.dense)
        attention = (regions[..., -1] * self.attends * tokens.shape[-1] ** -0.5).softmax(3)
        return (attention[..., None] * regions[..., :-1]).sum(3) + self.bias

    def class_costs(self) -> Tensor:
        costs = torch.where(self.pays, self.misses / self.shares, 1)
        return costs / (costs * self.shares).sum(-1, keepdim=True)

    def end_epoch(self, recall: Tensor) -> None:
        # The floor keeps a class that is easy on the training rows from losing all its weight.
        self.misses.lerp_(1.25 - recall.nan_to_num(1), 0.5)
