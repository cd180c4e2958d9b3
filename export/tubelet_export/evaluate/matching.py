"""Decides which true box, if any, each detection has found."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from tubelet_export.evaluate.columns import FoundBoxes, TrueBoxes
from tubelet_server.compiling import compiled

FALSE = -1  # a detection that matches nothing
IGNORED = -2  # one that matches a box which counts neither way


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


def match(found: FoundBoxes, true: TrueBoxes, protocol: Protocol, iou: float) -> NDArray[np.int64]:
    """Return, for each detection, its row in `true`, FALSE or IGNORED. Best scores choose first."""
    padding = np.array([0, 0, protocol.padding, protocol.padding])
    true_boxes = true.boxes + padding
    needed = np.full(len(true), iou)
    if protocol.easier_when_small:
        sizes = true_boxes[:, 2:] - true_boxes[:, :2]
        needed = np.minimum(needed, sizes.prod(axis=1) / (sizes + 10).prod(axis=1))
    class_count = max(true.classes.max(initial=0), found.classes.max(initial=0)) + 1
    true_groups = true.frames * class_count + true.classes
    found_groups = found.frames * class_count + found.classes
    rows = np.argsort(true_groups, kind="stable")
    return _match(
        np.lexsort((-found.scores, found_groups)),
        found.boxes + padding,
        np.searchsorted(true_groups[rows], found_groups, side="left"),
        np.searchsorted(true_groups[rows], found_groups, side="right"),
        rows,
        true_boxes,
        needed,
        true.counted,
        true.crowd,
        protocol.second_choice,
        protocol.counted_first,
    )


def pairwise_iou(a: NDArray[np.float64], b: NDArray[np.float64]) -> NDArray[np.float64]:
    """Return the IoU of each pair, (len(a), len(b))."""
    sides = np.minimum(a[:, None, 2:], b[:, 2:]) - np.maximum(a[:, None, :2], b[:, :2])
    shared = sides.clip(0).prod(axis=2)
    union = (a[:, None, 2:] - a[:, None, :2]).prod(axis=2) + (b[:, 2:] - b[:, :2]).prod(axis=1)
    return shared / np.maximum(union - shared, np.finfo(float).eps)


@compiled
def _match(
    order: NDArray[np.int64],
    boxes: NDArray[np.float64],
    starts: NDArray[np.int64],
    stops: NDArray[np.int64],
    rows: NDArray[np.int64],
    true_boxes: NDArray[np.float64],
    needed: NDArray[np.float64],
    counted: NDArray[np.bool_],
    crowd: NDArray[np.bool_],
    second_choice: bool,
    counted_first: bool,
) -> NDArray[np.int64]:
    """`rows[starts[i]:stops[i]]` are the true boxes of detection i's frame and class."""
    matches = np.full(len(order), FALSE)
    taken = np.zeros(len(rows), np.bool_)
    for found in order:
        x1, y1, x2, y2 = boxes[found]
        area = (x2 - x1) * (y2 - y1)
        best, best_rank = -1, -np.inf
        for row in rows[starts[found] : stops[found]]:
            left, top, right, bottom = true_boxes[row]
            shared = max(min(x2, right) - max(x1, left), 0) * max(min(y2, bottom) - max(y1, top), 0)
            if shared <= 0 or (taken[row] and second_choice):
                continue
            union = area if crowd[row] else area + (right - left) * (bottom - top) - shared
            overlap = shared / union
            rank = overlap - (crowd[row] or (counted_first and not counted[row]))
            if overlap >= needed[row] and rank > best_rank:
                best, best_rank = row, rank
        if best >= 0 and not counted[best]:
            matches[found] = IGNORED
        elif best >= 0 and not taken[best]:
            matches[found], taken[best] = best, True
    return matches
