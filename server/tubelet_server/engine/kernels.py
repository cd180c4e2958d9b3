"""The work between the convolutions, written once for the CPU and the GPU.

A kernel is a plain function of a grid position (its first three arguments). Positions are
independent, with no barriers, shared memory or atomics, so the CPU loops over them and the GPU
gives each a thread. Where a kernel takes a `span`, one position covers that many neighbouring
elements: many on the CPU, which vectorises over them, and a few on the GPU, to share the
arithmetic that they have in common.

An int times a float32 is a float64 in Numba, hence the casts. Unsigned indices spare the check for
negative ones, which would stop vectorising. Helpers stay in this file, for CHECKSUM.
"""

import math
import zlib
from pathlib import Path
from typing import Any

from numba import float32, uint64
from numba.extending import register_jitable

from tubelet_server.model_file import NO_SCORE

Array = Any  # NumPy's on the CPU, CuPy's on the GPU
WORD = 64  # boxes in one word of an overlap mask

_USABLE = NO_SCORE / 2  # safe from rounding, unlike a comparison with NO_SCORE itself
# Numba's cache would miss a change to this file, so the compiled loops carry this in their names.
CHECKSUM = f"{zlib.crc32(Path(__file__).read_bytes()):08x}"

_portable = register_jitable(forceinline=True, fastmath={"contract", "nsz"}, error_model="numpy")


@_portable
def _between(position: Any, length: int) -> tuple[Any, Any, Any]:
    """Return the cells on either side of `position`, and the second one's share."""
    position = max(position, float32(0))
    first = min(int(position), length - 1)
    second = min(first + 1, length - 1)
    return uint64(first), uint64(second), float32(position - float32(first))


@_portable
def resize(
    at: int, y: int, part: int, frames: Array, rows: int, columns: int, normalise: Array,
    span: int, out: Array,
) -> None:  # fmt: skip
    """Resize `frames` (N, H, W, 3) to `rows` by `columns`, in the corner of `out` (N, 3, H', W').

    normalise: (2, 3), each channel's gain and offset. The rest of `out` is filled with zeros.
    """
    frame, pixels = frames[at], out[at]
    height, width = frame.shape[0], frame.shape[1]
    half = float32(0.5)
    top, bottom, down = _between((float32(y) + half) * float32(height / rows) - half, height)
    step = float32(width / columns)
    for x in range(part * span, min((part + 1) * span, pixels.shape[2])):
        left, right, across = _between((float32(x) + half) * step - half, width)
        for channel in range(3):
            a, b = float32(frame[top, left, channel]), float32(frame[top, right, channel])
            c, d = float32(frame[bottom, left, channel]), float32(frame[bottom, right, channel])
            upper, lower = a + (b - a) * across, c + (d - c) * across
            value = (upper + (lower - upper) * down) * normalise[0, channel] + normalise[1, channel]
            inside = y < rows and x < columns
            pixels[channel, uint64(y), uint64(x)] = value if inside else float32(0)


@_portable
def mark_overlaps(
    group: int, word: int, box: int, edges: Array, scores: Array, nms_iou: Any, masks: Array
) -> None:
    """Set a bit in `masks` (G, words, K) for each box that overlaps `box` above `nms_iou`.

    edges: (G, 4, K), a row each for x1, y1, x2 and y2. A group is one level of one frame.
    Only later boxes matter, so earlier words are left unwritten.
    """
    if word < box // WORD or not scores[group, box] > _USABLE:
        return
    x1, y1 = edges[group, 0, box], edges[group, 1, box]
    x2, y2 = edges[group, 2, box], edges[group, 3, box]
    area = (x2 - x1) * (y2 - y1)
    bits, first = uint64(0), uint64(word * WORD)
    for bit in range(uint64(min(WORD, edges.shape[2] - word * WORD))):
        other = first + uint64(bit)
        left, top = edges[group, 0, other], edges[group, 1, other]
        right, bottom = edges[group, 2, other], edges[group, 3, other]
        width = max(min(x2, right) - max(x1, left), float32(0))
        shared = width * max(min(y2, bottom) - max(y1, top), float32(0))
        union = area + (right - left) * (bottom - top) - shared
        bits |= uint64(shared > nms_iou * union) << uint64(bit)
    masks[group, word, box] = bits


@_portable
def sweep(
    _: int, group: int, ahead: int, step: int, scores: Array, masks: Array, removed: Array,
    kept: Array, kept_counts: Array,
) -> None:  # fmt: skip
    """One step of greedy NMS, which settles one word of a group's boxes. They come best first.

    Each position finds the word's winners for itself. The first lists them in `kept` (G, K), and
    each other marks their victims in one later word of `removed` (G, words).
    """
    first, word = step * WORD, step + ahead
    gone, victims, count = removed[group, step], uint64(0), kept_counts[group] if not ahead else 0
    for bit in range(min(WORD, scores.shape[1] - first)):
        box = uint64(first + bit)
        # With no branch around the loads, the GPU need not wait for each in turn.
        wins = uint64(scores[group, box] > _USABLE) & ~(gone >> uint64(bit))
        gone |= masks[group, step, box] * wins
        victims |= masks[group, word, box] * wins
        if wins and not ahead:
            kept[group, count] = box
            count += 1
    if ahead:
        removed[group, word] |= victims
    else:
        kept_counts[group] = count


@_portable
def merge_levels(
    frame: int, level: int, place: int, edges: Array, scores: Array, kept: Array,
    kept_counts: Array, proposals: Array,
) -> None:  # fmt: skip
    """Copy a level's winner to its rank among all of the frame's, in `proposals` (B, P, 4).

    Ties go to the finer level, so that no two winners share a rank.
    """
    levels = scores.shape[0] // proposals.shape[0]
    group = frame * levels + level
    if place >= kept_counts[group]:
        return
    box = kept[group, place]
    score, rank = scores[group, box], place
    for other in range(frame * levels, (frame + 1) * levels):
        low, high = 0, (0 if other == group else kept_counts[other])
        while low < high:
            middle = (low + high) // 2
            rival = scores[other, kept[other, middle]]
            if rival > score or (rival == score and other < group):
                low = middle + 1
            else:
                high = middle
        rank += low
    if rank < proposals.shape[1]:
        for edge in range(4):
            proposals[frame, rank, edge] = edges[group, edge, box]


@_portable
def choose_levels(
    _: int, frame: int, region: int, regions: Array, unit: Any, last: int, levels: Array
) -> None:
    """Pick each region's map by its size. `unit` is the side, in pixels, that earns map 0."""
    width = regions[frame, region, 2] - regions[frame, region, 0]
    height = regions[frame, region, 3] - regions[frame, region, 1]
    relative = max(float32(math.sqrt(width * height)) / unit, float32(1))
    levels[frame, region] = min(int(float32(math.log2(relative)) + float32(1e-6)), last)


@_portable
def sample(start: Any, step: Any, index: int, count: int, length: int) -> tuple[Any, Any, Any, Any]:
    """Return the two cells around one of a window's `count` samples, and their weights."""
    position = start + (float32(index) + float32(0.5)) * step
    first, second, share = _between(position, length)
    inside = index < count and position >= float32(-1) and position <= float32(length)
    weight = float32(1) / float32(count) if inside else float32(0)
    return first, second, weight * (float32(1) - share), weight * share


@_portable
def window_of(low: Any, high: Any, index: int, size: int, ratio: int) -> tuple[Any, Any, int]:
    """Along one side of a region: where a window starts, its samples' spacing, and their count."""
    extent = max(high - low, float32(1)) / float32(size)
    count = ratio if ratio > 0 else int(math.ceil(extent))  # noqa: RUF046 (a float on the GPU)
    return low + float32(index) * extent, extent / float32(count), count


@_portable
def roi_align(
    row: int, window: int, part: int, maps: Array, regions: Array, levels: Array, level: int,
    stride: Any, ratio: int, span: int, out: Array,
) -> None:  # fmt: skip
    """Average bilinear samples of `maps` (B, H, W, C) into a window of `out` (B, P, S, S, C).

    row: frame * P + region. Regions of other levels are left to their own launch.
    """
    frame, region, size = uint64(row // out.shape[1]), uint64(row % out.shape[1]), out.shape[2]
    if levels[frame, region] != level:
        return
    i, j = window // size, window % size
    x1, y1 = regions[frame, region, 0] / stride, regions[frame, region, 1] / stride
    x2, y2 = regions[frame, region, 2] / stride, regions[frame, region, 3] / stride
    top, y_step, y_count = window_of(y1, y2, i, size, ratio)
    left, x_step, x_count = window_of(x1, x2, j, size, ratio)
    # Two by two samples at a time: the usual ratio then takes one pass, and writes each value once.
    for down in range(0, y_count, 2):
        ya, yb, va, vb = sample(top, y_step, down, y_count, maps.shape[1])
        yc, yd, vc, vd = sample(top, y_step, down + 1, y_count, maps.shape[1])
        for across in range(0, x_count, 2):
            xa, xb, ua, ub = sample(left, x_step, across, x_count, maps.shape[2])
            xc, xd, uc, ud = sample(left, x_step, across + 1, x_count, maps.shape[2])
            taps = (xa, xb, xc, xd, ua, ub, uc, ud)
            for index in range(uint64(part * span), uint64(min((part + 1) * span, out.shape[4]))):
                channel = uint64(index)
                value = (
                    va * _blend_row(maps, frame, ya, channel, taps)
                    + vb * _blend_row(maps, frame, yb, channel, taps)
                    + vc * _blend_row(maps, frame, yc, channel, taps)
                    + vd * _blend_row(maps, frame, yd, channel, taps)
                )
                if down + across > 0:
                    value += float32(out[frame, region, i, j, channel])
                out[frame, region, i, j, channel] = value


@_portable
def _blend_row(maps: Array, frame: Any, y: Any, channel: Any, taps: Any) -> Any:
    xa, xb, xc, xd, ua, ub, uc, ud = taps
    return (
        ua * float32(maps[frame, y, xa, channel])
        + ub * float32(maps[frame, y, xb, channel])
        + uc * float32(maps[frame, y, xc, channel])
        + ud * float32(maps[frame, y, xd, channel])
    )


@_portable
def _cells(low: Any, high: Any, index: int, size: int, length: int) -> tuple[int, int]:
    """Along one side of a region: a window's first cell and the one after its last."""
    start = int(math.floor(low))  # noqa: RUF046
    extent = max(int(math.ceil(high)) - start, 1)  # noqa: RUF046
    first, after = index * extent // size, ((index + 1) * extent + size - 1) // size
    return min(max(start + first, 0), length), min(max(start + after, 0), length)


@_portable
def roi_max(
    row: int, window: int, part: int, maps: Array, regions: Array, levels: Array, level: int,
    stride: Any, _: int, span: int, out: Array,
) -> None:  # fmt: skip
    """Fast R-CNN's max pooling, with the arguments of `roi_align`. An empty window gives 0."""
    frame, region, size = uint64(row // out.shape[1]), uint64(row % out.shape[1]), out.shape[2]
    if levels[frame, region] != level:
        return
    i, j = window // size, window % size
    x1, y1 = regions[frame, region, 0] / stride, regions[frame, region, 1] / stride
    x2, y2 = regions[frame, region, 2] / stride, regions[frame, region, 3] / stride
    top, bottom = _cells(y1, y2, i, size, maps.shape[1])
    left, right = _cells(x1, x2, j, size, maps.shape[2])
    first, after = uint64(part * span), uint64(min((part + 1) * span, out.shape[4]))
    floor = float32(-math.inf) if top < bottom and left < right else float32(0)
    for index in range(first, after):
        out[frame, region, i, j, uint64(index)] = floor
    for y in range(top, bottom):
        for x in range(left, right):
            for index in range(first, after):
                channel = uint64(index)
                best = float32(out[frame, region, i, j, channel])
                out[frame, region, i, j, channel] = max(best, float32(maps[frame, y, x, channel]))


@_portable
def hard_swish(_: int, __: int, part: int, values: Array, parts: int, out: Array) -> None:
    for index in range(part, len(values), parts):
        value = float32(values[index])
        out[index] = value * min(max(value * float32(1 / 6) + float32(0.5), float32(0)), float32(1))


@_portable
def pool_windows(
    row: int, column: int, part: int, maps: Array, taps: Any, strides: Any, pads: Any,
    largest: bool, parts: int, out: Array,
) -> None:  # fmt: skip
    """Pool `maps` (B, H, W, C) to each window's largest value, or to its mean.

    row: frame * H' + the window's row. taps, strides and pads are pairs: down, then across.
    """
    frame, line = row // out.shape[1], row % out.shape[1]
    top, left = line * strides[0] - pads[0], column * strides[1] - pads[1]
    for channel in range(part, out.shape[3], parts):
        best, total = float32(-math.inf), float32(0)
        for y in range(max(top, 0), min(top + taps[0], maps.shape[1])):
            for x in range(max(left, 0), min(left + taps[1], maps.shape[2])):
                value = float32(maps[uint64(frame), uint64(y), uint64(x), uint64(channel)])
                best, total = max(best, value), total + value
        out[frame, line, column, channel] = best if largest else total / float32(taps[0] * taps[1])
