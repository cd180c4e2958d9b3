"""Offsets to boxes and back, for any leading shape and in ops that export to ONNX."""

import math

import torch
from torch import Tensor

# A box may grow at most this much in one step, so that exp() cannot overflow.
MAX_LOG_SCALE = math.log(1000 / 16)


def decode(offsets: Tensor, references: Tensor, weights: tuple[float, ...] | None = None) -> Tensor:
    """Apply offsets (..., 4: tx, ty, tw, th) to boxes (..., 4: x1, y1, x2, y2)."""
    if weights is not None:
        offsets = offsets / offsets.new_tensor(weights)
    extent = references[..., 2:] - references[..., :2]
    centre = offsets[..., :2] * extent + (references[..., :2] + 0.5 * extent)
    half = 0.5 * torch.exp(offsets[..., 2:].clamp(max=MAX_LOG_SCALE)) * extent
    return torch.cat([centre - half, centre + half], dim=-1)


def encode(boxes: Tensor, references: Tensor) -> Tensor:
    """Return the unweighted offsets (..., 4) that `decode` turns `references` into `boxes` by."""
    extent = references[..., 2:] - references[..., :2]
    wanted = boxes[..., 2:] - boxes[..., :2]
    shift = (boxes[..., :2] + 0.5 * wanted) - (references[..., :2] + 0.5 * extent)
    return torch.cat([shift / extent, torch.log(wanted / extent)], dim=-1)


def clip(boxes: Tensor, sizes: Tensor) -> Tensor:
    """Clip boxes (B, ..., 4) to their frames' sizes (B, 2: height, width)."""
    # Not an index list, whose copy to a GPU would make the host wait.
    limits = torch.cat([sizes[:, 1:], sizes[:, :1]] * 2, dim=1)
    limits = limits.reshape(-1, *[1] * (boxes.dim() - 2), 4)
    return torch.minimum(boxes.clamp(min=0), limits)


def at_least(boxes: Tensor, side: float) -> Tensor:
    """Tell which boxes (..., 4) have both sides of at least `side` pixels."""
    return (boxes[..., 2] - boxes[..., 0] >= side) & (boxes[..., 3] - boxes[..., 1] >= side)
