"""The bridged method's record of the recent past: one box for each object in each frame."""

import numpy as np
from numpy.typing import NDArray

from tubelet_server.boxes import Corners, Floats, Indices, area, corners, intersection, iou
from tubelet_server.compiling import compiled, compiled_part

TINY = 1e-6  # stands in for a size or a score of 0

_FEWEST_VOTERS = 3  # two boxes may well be two objects that cross
_ECHO_SHARE = 0.2  # of its score, left to a box on the flank of a stronger cluster
_PART_DISCOUNT = 0.35  # at most, for a box inside or around a stronger one

# Sightings lie in one array, in time order. Those of a track form a doubly linked list.
SIGHTING = np.dtype(
    [
        ("time", "f8"),
        ("until", "f8"),  # the track's next sighting; infinite while awaited, `time` if none came
        ("place", "f8", (4,)),  # centre x and y, less the camera's shift; log width and height
        ("key", "i8"),  # names the track
        ("span", "f4"),  # seconds since the detector's frame before
        ("score", "f4"),
        ("trust", "f4"),  # from 0 to 1, that the object went straight here from its last sighting
        ("label", "i4"),
        ("back", "i4"),  # rows to the track's sighting before, or 0
        ("ahead", "i4"),  # rows to its next, or 0
    ]
)
Sightings = NDArray[np.void]


@compiled
def record(
    sightings: Sightings,
    boxes: Floats,
    scores: Floats,
    classes: NDArray[np.int32],
    kept: Indices,
    winners: Indices,
    nms_iou: float,
    time: float,
    span: float,
    first_key: int,
) -> None:
    """Fill in a sighting for each box that NMS `kept`, placed by a vote of those it suppressed."""
    votes = np.zeros((len(kept), 6), np.float64)  # weighted corners, weight, voters
    columns = np.empty((6, len(scores)), np.float32)  # corners, score, class
    kept_columns, threshold = np.empty((6, len(kept)), np.float32), np.float32(nms_iou)
    for row, winner in enumerate(winners):
        for column, value in enumerate(
            (*corners(boxes, row), scores[row], np.float32(classes[row]))
        ):
            columns[column, row] = value
            if winner >= 0 and kept[winner] == row:
                kept_columns[column, winner] = value
        if winner >= 0:
            weight = max(scores[row], TINY) ** 2
            for side in range(4):
                votes[winner, side] += weight * boxes[row, side]
            votes[winner, 4] += weight
            votes[winner, 5] += 1
    for position, row in enumerate(kept):
        new = sightings[position]
        for axis in range(2):
            low, high = np.float64(boxes[row, axis]), np.float64(boxes[row, axis + 2])
            if votes[position, 5] >= _FEWEST_VOTERS:
                low = votes[position, axis] / votes[position, 4]
                high = votes[position, axis + 2] / votes[position, 4]
            new["place"][axis] = (low + high) / 2
            new["place"][axis + 2] = np.log(max(high - low, TINY))
        new["score"] = scores[row] * _independence(columns, kept_columns, position, threshold)
        new["time"], new["until"], new["span"] = time, np.inf, span
        new["key"], new["label"] = first_key + position, classes[row]
        new["trust"] = new["back"] = new["ahead"] = 0


@compiled_part
def _independence(
    columns: Floats, kept_columns: Floats, position: int, nms_iou: np.float32
) -> float:
    """Return how far a kept box is an object of its own, and not a stronger one's by-product.

    By-products are as steady as the object is, so time alone would never tell them apart.
    """
    box, score, label = _entry(kept_columns, position)
    echoes = 0
    for other in range(columns.shape[1]):  # with no branch, so that it is vectorised
        rival, rival_score, rival_label = _entry(columns, other)
        echoes += (rival_score > score) & (rival_label == label) & (iou(box, rival) > nms_iou)
    if echoes:  # it outlived NMS only because the box that outscores it did not
        return _ECHO_SHARE
    part = 0.0
    for other in range(position):
        rival, rival_score, rival_label = _entry(kept_columns, other)
        shared = intersection(box, rival)
        if (shared > 0) & (rival_label == label) & (rival_score > score):
            nesting = shared / min(area(box), area(rival))
            part = max(part, nesting * np.sqrt(1 - score / rival_score))
    return 1 - _PART_DISCOUNT * part


@compiled_part
def _entry(columns: Floats, row: int) -> tuple[Corners, np.float32, np.float32]:
    box = columns[0, row], columns[1, row], columns[2, row], columns[3, row]
    return box, columns[4, row], columns[5, row]


@compiled
def any_outside(boxes: Floats, width: float, height: float) -> bool:
    for row in range(len(boxes)):
        x1, y1, x2, y2 = corners(boxes, row)
        if min(x1, y1) < -0.5 or max(x2 - width, y2 - height) > 0.5:
            return True
    return False
