"""Resizing and the two custom ops, as launches of the kernels on either device."""

from collections.abc import Sequence

import numpy as np

from tubelet_server.engine import kernels
from tubelet_server.engine.device import Device
from tubelet_server.engine.kernels import Array
from tubelet_server.model_file import Pooling, Preprocessing


def preprocess(device: Device, frames: Sequence[Array], settings: Preprocessing) -> Array:
    """RGB frames on the host, each (H, W, 3) and of one padded size, to pixels (B, 3, H', W')."""
    xp = device.xp
    height, width = settings.padded(*frames[0].shape[:2])
    mean, std = np.array([settings.mean, settings.std])
    normalise = xp.asarray(np.array([1 / (255 * std), -mean / std], np.float32))
    pixels = xp.empty((len(frames), 3, height, width), device.dtype)
    rest = pixels
    for stack in device.upload(frames):
        out, rest = rest[: len(stack)], rest[len(stack) :]
        grid = (len(stack), height, _parts(width, device.span))
        size = settings.resized(*stack.shape[1:3])
        device.launch(kernels.resize, grid, stack, *size, normalise, device.span, out)
    return pixels


def propose(device: Device, boxes: Array, scores: Array, nms_iou: float, count: int) -> Array:
    """Boxes (B, L, K, 4) and scores (B, L, K), best first in each level, to (B, count, 4)."""
    xp = device.xp
    frames, levels, ranked = scores.shape
    groups, words = frames * levels, _parts(ranked, kernels.WORD)
    edges = xp.ascontiguousarray(boxes.reshape(groups, ranked, 4).transpose(0, 2, 1))
    scores = scores.reshape(groups, ranked)
    masks = xp.empty((groups, words, ranked), np.uint64)
    removed = xp.zeros((groups, words), np.uint64)
    winners = xp.empty((groups, ranked), np.int64), xp.zeros(groups, np.int64)
    proposals = xp.zeros((frames, count, 4), np.float32)
    device.launch(kernels.mark_overlaps, masks.shape, edges, scores, np.float32(nms_iou), masks)
    for step in range(words):
        grid = (1, groups, words - step)
        device.launch(kernels.sweep, grid, step, scores, masks, removed, *winners)
    device.launch(
        kernels.merge_levels, (frames, levels, ranked), edges, scores, *winners, proposals
    )
    return proposals


def roi_pool(device: Device, regions: Array, maps: Sequence[Array], settings: Pooling) -> Array:
    """Regions (B, P, 4) and a map (B, H, W, C) for each stride, to (B, P, size, size, C)."""
    xp = device.xp
    (frames, count), size, channels = regions.shape[:2], settings.size, maps[0].shape[3]
    levels = xp.zeros((frames, count), np.int64)
    if len(maps) > 1:
        unit = np.float32(
            settings.canonical_size * settings.strides[0] / 2**settings.canonical_level
        )
        device.launch(
            kernels.choose_levels, (1, frames, count), regions, unit, len(maps) - 1, levels
        )
    pooled = xp.empty((frames, count, size, size, channels), device.dtype)
    kernel = kernels.roi_max if settings.mode == "max" else kernels.roi_align
    grid = (frames * count, size * size, _parts(channels, device.span))
    for level, stride in enumerate(settings.strides):
        where = (maps[level], regions, levels, level, np.float32(stride))
        device.launch(kernel, grid, *where, settings.sampling_ratio, device.span, pooled)
    return pooled


def _parts(length: int, span: int) -> int:
    return -(-length // span)
