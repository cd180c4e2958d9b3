"""Overlaps of all pairs of boxes, for whole batches."""

import torch
from torch import Tensor


def overlaps(rows: Tensor, columns: Tensor) -> tuple[Tensor, Tensor]:
    """Return the IoU and the shared area (..., M, N) of boxes (..., M, 4) and (..., N, 4)."""
    x1, y1, x2, y2 = rows[..., None].unbind(-2)
    left, top, right, bottom = columns.mT.contiguous()[..., None, :].unbind(-3)
    shared = (torch.minimum(x2, right) - torch.maximum(x1, left)).clamp_(min=0)
    shared *= (torch.minimum(y2, bottom) - torch.maximum(y1, top)).clamp_(min=0)
    union = (x2 - x1) * (y2 - y1) + (right - left) * (bottom - top) - shared
    return shared / union.clamp_(min=1e-9), shared
