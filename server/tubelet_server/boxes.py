"""Boxes before NMS, their overlap, and NMS."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from tubelet_server.compiling import compiled, compiled_part

Floats = NDArray[np.float32]
Indices = NDArray[np.int64]
Corners = tuple[np.float32, np.float32, np.float32, np.float32]


class Candidates(NamedTuple):
    """One frame's boxes before NMS, in no particular order."""

    boxes: NDArray[np.float32]  # (N, 4): x1, y1, x2, y2 in the frame's pixels
    scores: NDArray[np.float32]  # (N,)
    classes: NDArray[np.int32]  # (N,): indices into the class names; there is no background

    def take(self, rows: Indices) -> Candidates:
        return Candidates(self.boxes[rows], self.scores[rows], self.classes[rows])


NO_CANDIDATES = Candidates(
    np.empty((0, 4), np.float32), np.empty(0, np.float32), np.empty(0, np.int32)
)


@compiled_part
def corners(boxes: Floats, row: int) -> Corners:
    """Return a row as a tuple, which compiled code keeps in registers; a view would be counted."""
    return boxes[row, 0], boxes[row, 1], boxes[row, 2], boxes[row, 3]


@compiled_part
def area(box: Corners) -> np.float32:
    return (box[2] - box[0]) * (box[3] - box[1])


@compiled_part
def intersection(a: Corners, b: Corners) -> np.float32:
    width = max(min(a[2], b[2]) - max(a[0], b[0]), np.float32(0))
    height = max(min(a[3], b[3]) - max(a[1], b[1]), np.float32(0))
    return width * height


@compiled_part
def iou(a: Corners, b: Corners) -> np.float32:
    """Return intersection over union, rounded as torchvision rounds. Two empty boxes give NaN."""
    shared = intersection(a, b)
    return shared / (area(a) + area(b) - shared)


def nms(candidates: Candidates, threshold: float, limit: int) -> tuple[Indices, Indices]:
    """Suppress within each class, and keep the best `limit` boxes. Ties go to the lower index.

    Returns the kept rows, best first, and for each candidate the position among them of the box
    that stands for it: itself, the one that suppressed it, or -1 past the limit.
    """
    order = (-candidates.scores).argsort(kind="stable")
    return _suppress(candidates.boxes, candidates.classes, order, threshold, limit)


@compiled
def _suppress(
    boxes: Floats, classes: NDArray[np.int32], order: Indices, threshold: float, limit: int
) -> tuple[Indices, Indices]:
    kept = np.empty(len(order), np.int64)
    winners = np.empty(len(order), np.int64)
    # The kept boxes by column, and no branch in the loop over them, so that it is vectorised.
    rivals, labels = np.empty((4, len(order)), np.float32).T, np.empty(len(order), np.int32)
    count = 0
    for row in order:
        box, label, winner = corners(boxes, row), classes[row], count
        for position in range(count):
            beaten = (labels[position] == label) & (iou(corners(rivals, position), box) > threshold)
            winner = min(winner, position if beaten else count)
        if winner == count and count < limit:
            rivals[count, 0], rivals[count, 1], rivals[count, 2], rivals[count, 3] = box
            kept[count], labels[count] = row, label
            count += 1
        winners[row] = winner if winner < count else -1
    return kept[:count], winners
