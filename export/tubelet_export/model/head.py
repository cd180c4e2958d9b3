"""The Fast R-CNN head: pooled regions to class scores and refined boxes."""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional

from tubelet_export.model import box_coding

MIN_SIDE = 1e-2  # pixels; torchvision drops smaller boxes, and padding has no size at all


class Predictions(NamedTuple):
    """For each frame, proposal and class. The background is left out."""

    scores: Tensor  # (B, P, K); 0 for padding and for boxes with no size
    boxes: Tensor  # (B, P, K, 4), in pixels of the resized frame


class BoxHead(nn.Module):
    def __init__(
        self,
        convolutions: Sequence[nn.Module],
        layers: Sequence[nn.Module],
        predictor: nn.Module,
        box_weights: tuple[float, ...] = (10.0, 10.0, 5.0, 5.0),
        dropout: float = 0.0,
    ) -> None:
        super().__init__()
        self.convolutions = nn.Sequential(*convolutions)  # none, except in ResNet-50 v2
        self.layers = nn.ModuleList(layers)  # fully connected, each followed by a ReLU
        self.predictor = predictor  # torchvision's FastRCNNPredictor
        self.box_weights = box_weights
        self.dropout = dropout  # after each fully connected layer, in training

    def forward(self, pooled: Tensor, proposals: Tensor, sizes: Tensor) -> Predictions:
        """pooled: (B, P, C, S, S). proposals: (B, P, 4). sizes: (B, 2: height, width)."""
        return self.decode(*self.predict(self.flatten(pooled)), proposals, sizes)

    def flatten(self, pooled: Tensor) -> Tensor:
        """Return the first fully connected layer's input, (B * P, C * S * S)."""
        return self.convolutions(pooled.flatten(0, 1)).flatten(1)

    def predict(self, rows: Tensor) -> tuple[Tensor, Tensor]:
        """Return logits (R, K + 1) and offsets (R, 4 * (K + 1)), the background first."""
        for layer in self.layers:
            rows = torch.relu(layer(rows))
            if self.training:
                rows = functional.dropout(rows, self.dropout)
        return self.predictor(rows)

    def decode(
        self, logits: Tensor, offsets: Tensor, proposals: Tensor, sizes: Tensor
    ) -> Predictions:
        shape = (*proposals.shape[:2], logits.shape[1])
        scores = logits.float().softmax(dim=1).reshape(shape)[:, :, 1:]
        offsets = offsets.float().reshape(*shape, 4)[:, :, 1:]
        boxes = box_coding.decode(offsets, proposals[:, :, None], self.box_weights)
        boxes = box_coding.clip(boxes, sizes)
        return Predictions(torch.where(box_coding.at_least(boxes, MIN_SIDE), scores, 0), boxes)
