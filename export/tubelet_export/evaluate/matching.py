"""Decides which true box, if any, each detection has found."""

import sys
from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from tubelet_export.evaluate.columns import FoundBoxes, TrueBoxes

FALSE = -1  # a detection that matches nothing
IGNORED = -2  # one that matches a box which counts neither way

_PAIRS_AT_ONCE = 50_000  # few enough to stay in the CPU's cache

Indices = NDArray[np.int64]
Floats = NDArray[np.float64]


@dataclass(frozen=True)
class Protocol:
    padding: float = 0  # pixels added to widths and heights: 1 where a box includes its last pixel
    second_choice: bool = True  # a detection whose best box is taken may match another
    counted_first: bool = False  # a box that counts is matched before a closer one that does not
    easier_when_small: bool = False
    eleven_points: bool = False


PROTOCOLS = {
    "voc07": Protocol(padding=1, second_choice=False, eleven_points=True),
    "voc12": Protocol(padding=1, second_choice=False),
    "vid": Protocol(padding=1, easier_when_small=True),
    "coco": Protocol(counted_first=True),
    "mot": Protocol(),
}


def match(found: FoundBoxes, true: TrueBoxes, protocol: Protocol, iou: float) -> Indices:
    """Return, for each detection, its row in `true`, FALSE or IGNORED. Best scores choose first."""
    padding = np.array([0, 0, protocol.padding, protocol.padding])
    found, true = (
        replace(found, boxes=found.boxes + padding),
        replace(true, boxes=true.boxes + padding),
    )
    needed = np.full(len(true), iou)
    if protocol.easier_when_small:
        sizes = true.boxes[:, 2:] - true.boxes[:, :2]
        needed = np.minimum(needed, sizes.prod(axis=1) / (sizes + 10).prod(axis=1))
    last_resort = ~true.counted if protocol.counted_first else true.crowd
    counted, taken = true.counted.tolist(), [False] * len(true)
    matches = [FALSE] * len(found)
    for seekers, rows in _neighbours(found, true):
        overlaps = _overlaps(found.boxes[seekers].T, true.boxes[rows].T, true.crowd[rows])
        close = np.flatnonzero(overlaps >= needed[rows])
        seekers, rows, overlaps = seekers[close], rows[close], overlaps[close]
        order = np.lexsort((rows, -overlaps, last_resort[rows], seekers, -found.scores[seekers]))
        settled = None
        for seeker, row in zip(seekers[order].tolist(), rows[order].tolist(), strict=True):
            if seeker == settled or (taken[row] and protocol.second_choice):
                continue
            settled = seeker
            if not counted[row]:
                matches[seeker] = IGNORED
            elif not taken[row]:
                matches[seeker], taken[row] = row, True
    return np.array(matches, np.int64)


def pairwise_iou(a: Floats, b: Floats) -> Floats:
    """Return the IoU of each pair, (len(a), len(b))."""
    return _overlaps(a.T[..., None], b.T, False)


def _overlaps(a: Floats, b: Floats, b_is_crowd: NDArray[np.bool_] | bool) -> Floats:
    """a, b: (4, ...). Return the IoU or, with a crowd, the share of `a` that lies in it."""
    (x1, y1, x2, y2), (left, top, right, bottom) = a, b
    widths = np.maximum(np.minimum(x2, right) - np.maximum(x1, left), 0)
    shared = widths * np.maximum(np.minimum(y2, bottom) - np.maximum(y1, top), 0)
    area = (x2 - x1) * (y2 - y1)
    union = np.where(b_is_crowd, area, area + (right - left) * (bottom - top) - shared)
    return shared / np.maximum(union, sys.float_info.epsilon)


def _neighbours(found: FoundBoxes, true: TrueBoxes) -> Iterator[tuple[Indices, Indices]]:
    """Yield rows of `found` and of `true`, for all pairs of one frame and class that may overlap.

    A detection's pairs are in one batch, which is no earlier than its better-scored rivals'.
    """
    class_count = max(true.classes.max(initial=0), found.classes.max(initial=0)) + 1
    true_groups = true.frames * class_count + true.classes
    found_groups = found.frames * class_count + found.classes
    # NumPy orders complex numbers by their real part first, so these keys are (group, x).
    rows = np.lexsort((true.boxes[:, 0], true_groups))
    lefts = true_groups[rows] + 1j * true.boxes[rows, 0]
    reaches = np.maximum.accumulate(true_groups[rows] + 1j * true.boxes[rows, 2])
    seekers = np.lexsort((-found.scores, found_groups))
    starts = reaches.searchsorted(found_groups[seekers] + 1j * found.boxes[seekers, 0])
    stops = lefts.searchsorted(found_groups[seekers] + 1j * found.boxes[seekers, 2])
    counts = np.maximum(stops - starts, 0)
    cuts = np.flatnonzero(np.diff(counts.cumsum() // _PAIRS_AT_ONCE)) + 1
    for batch in np.split(np.arange(len(seekers)), cuts):
        sizes = counts[batch]
        places = np.arange(sizes.sum()) + np.repeat(starts[batch] - sizes.cumsum() + sizes, sizes)
        yield np.repeat(seekers[batch], sizes), rows[places]
