"""Truncated SVD: a fully connected layer becomes two thin ones, with nothing between them."""

from collections.abc import Sequence
from copy import deepcopy
from dataclasses import replace
from typing import NamedTuple, cast

import torch
from torch import Tensor, nn

from tubelet_export.model.detector import Detector

Ranks = tuple[int | None, ...]  # for each fully connected layer; None leaves it whole


class Factors(NamedTuple):
    """A layer's weight (u, v) as `left @ right`, the strongest directions first."""

    left: Tensor  # (u, t): U
    right: Tensor  # (t, v): Sigma V^T
    bias: Tensor

    def shrinks(self, rank: int) -> bool:
        outputs, inputs = len(self.left), self.right.shape[1]
        return rank * (outputs + inputs) < outputs * inputs

    def truncated(self, rank: int) -> nn.Sequential:
        first = nn.Linear(self.right.shape[1], rank, bias=False)
        second = nn.Linear(rank, len(self.left))
        first.weight = nn.Parameter(self.right[:rank].clone())
        second.weight = nn.Parameter(self.left[:, :rank].contiguous())
        second.bias = nn.Parameter(self.bias.clone())
        return nn.Sequential(first, second)


@torch.no_grad()
def factorise(layer: nn.Module) -> Factors:
    """Decompose a Linear, or a pair that `Factors.truncated` made earlier."""
    *earlier, last = (part for part in layer.modules() if isinstance(part, nn.Linear))
    weight = last.weight @ earlier[0].weight if earlier else last.weight
    # U holds the eigenvectors of W W^T. These layers are far wider than tall, so that is much
    # quicker than a full SVD, and double precision makes up for squaring the condition number.
    _, vectors = torch.linalg.eigh(weight.double() @ weight.double().T)
    left = vectors.flip(1).float()
    return Factors(left, left.T @ weight, last.bias.detach())


def compress(
    detector: Detector, ranks: Sequence[int | None], factors: Sequence[Factors] | None = None
) -> Detector:
    """Return a copy with each layer cut to its rank, or left as it is where that saves nothing."""
    compressed = deepcopy(detector)
    layers = compressed.head.layers
    for index, rank in enumerate(ranks):
        if rank is not None and rank < (rank_of(layers[index]) or rank + 1):
            factored = factors[index] if factors else factorise(layers[index])
            if factored.shrinks(rank):
                layers[index] = factored.truncated(rank)
    compressed.info = replace(detector.info, svd_ranks=tuple(map(rank_of, layers)))
    return compressed.train(detector.training)


def rank_of(layer: nn.Module) -> int | None:
    return cast(nn.Linear, layer[0]).out_features if isinstance(layer, nn.Sequential) else None
