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
    for row, winner in enumerate(winners):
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
        new["score"] = scores[row] * _independence(boxes, scores, classes, kept, position, nms_iou)
        new["time"], new["until"], new["span"] = time, np.inf, span
        new["key"], new["label"] = first_key + position, classes[row]
        new["trust"] = new["back"] = new["ahead"] = 0


@compiled_part
def _independence(
    boxes: Floats,
    scores: Floats,
    classes: NDArray[np.int32],
    kept: Indices,
    position: int,
    nms_iou: float,
) -> float:
    """Return how far a kept box is an object of its own, and not a stronger one's by-product.

    By-products are as steady as the object is, so time alone would never tell them apart.
    """
    row = kept[position]
    box, score, label = corners(boxes, row), scores[row], classes[row]
    stronger = 0
    for other in range(len(scores)):  # with no branch, so that it is vectorised
        overlaps = iou(box, corners(boxes, other)) > nms_iou
        stronger += (scores[other] > score) & (classes[other] == label) & overlaps
    if stronger:  # it outlived NMS only because the box that outscores it did not
        return _ECHO_SHARE
    part = 0.0
    for other in kept[:position]:
        if classes[other] == label:
            nesting = _nesting(box, corners(boxes, other))
            if nesting > 0 and scores[other] > score:
                part = max(part, nesting * np.sqrt(1 - score / scores[other]))
    return 1 - _PART_DISCOUNT * part


@compiled_part
def _nesting(a: Corners, b: Corners) -> np.float32:
    """Return the share of the smaller box that lies in the larger."""
    return intersection(a, b) / min(area(a), area(b))


@compiled
def any_outside(boxes: Floats, width: float, height: float) -> bool:
    for row in range(len(boxes)):
        x1, y1, x2, y2 = corners(boxes, row)
        if min(x1, y1) < -0.5 or max(x2 - width, y2 - height) > 0.5:
            return True
    return False
