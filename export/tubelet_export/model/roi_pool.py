"""The RoiPool op in torch: a fixed-size feature for each region."""

import math

import torch
from torch import Tensor
from torchvision import ops

from tubelet_export.model.roi_align import roi_align
from tubelet_server.model_file import Pooling


def roi_pool(features: list[Tensor], regions: Tensor, settings: Pooling) -> Tensor:
    """Pool regions (B, P, 4), in pixels, from a map (B, C, H, W) for each of `settings.strides`.

    Returns (B, P, C, size, size).
    """
    frames, count = regions.shape[:2]
    owners = torch.arange(frames, device=regions.device)[:, None].expand(-1, count).flatten()
    if settings.mode == "align" and settings.sampling_ratio > 0:
        boxes = regions.flatten(0, 1)
        pooled = roi_align(features, boxes, owners, _levels(boxes, settings), settings)
        return pooled.unflatten(0, (frames, count))
    rows = torch.cat([owners[:, None].to(regions), regions.flatten(0, 1)], dim=1)
    features = [feature.to(regions.dtype) for feature in features]  # half precision moves corners
    pool = _max_pool if settings.mode == "max" else _adaptive_align
    if len(features) == 1:
        pooled = pool(features[0], rows, settings.strides[0], settings)
    else:
        levels = _levels(rows[:, 1:], settings)
        order = levels.argsort(stable=True)
        groups = rows[order].split(levels.bincount(minlength=len(features)).tolist())
        parts = zip(features, groups, settings.strides, strict=True)
        pooled = torch.cat([pool(*part, settings) for part in parts])[order.argsort()]
    return pooled.unflatten(0, (frames, count))


def _levels(boxes: Tensor, settings: Pooling) -> Tensor:
    """Choose each region's map by its size: equation 1 of Lin et al., Feature Pyramid Networks."""
    scale = ops.box_area(boxes).clamp(min=0).sqrt() / settings.canonical_size
    level = torch.floor(settings.canonical_level + torch.log2(scale) + 1e-6)
    return (level - math.log2(settings.strides[0])).clamp(0, len(settings.strides) - 1).long()


def _adaptive_align(feature: Tensor, rows: Tensor, stride: int, settings: Pooling) -> Tensor:
    return ops.roi_align(feature, rows, settings.size, 1 / stride, settings.sampling_ratio)


def _max_pool(feature: Tensor, rows: Tensor, stride: int, settings: Pooling) -> Tensor:
    """Fast R-CNN's pooling.

    torchvision rounds a region where the paper takes floor and ceiling, and splits it in floating
    point, which can add a cell. So each window is worked out here, and pooled as its own region.
    """
    size = settings.size
    start = torch.floor(rows[:, None, 1:3] / stride)  # (R, 1, 2: x, y), in cells
    extent = (torch.ceil(rows[:, None, 3:] / stride) - start).clamp(min=1)
    steps = torch.arange(size, dtype=rows.dtype, device=rows.device)
    window = torch.cartesian_prod(steps, steps).flip(1)  # (size * size, 2: x, y)
    first = start + torch.floor(window * extent / size)
    last = start + torch.ceil((window + 1) * extent / size) - 1  # torchvision includes the end
    owners = rows[:, None, :1].expand(-1, size * size, 1)
    pooled = ops.roi_pool(feature, torch.cat([owners, first, last], dim=2).flatten(0, 1), 1)
    return pooled.reshape(len(rows), size, size, feature.shape[1]).permute(0, 3, 1, 2)
