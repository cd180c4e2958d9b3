"""How far two sets of boxes for the same frames agree."""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from tubelet_server.boxes import Candidates


class Tolerance(NamedTuple):
    iou: float  # the least overlap of a pair
    score: float  # the most that its scores may differ


PARITY = Tolerance(iou=0.95, score=0.02)
CONFIDENT = 0.3  # boxes at or below this score need no partner


class Agreement(NamedTuple):
    paired: int
    boxes: int  # the confident ones of both sides

    @property
    def share(self) -> float:
        return self.paired / self.boxes if self.boxes else 1.0


def agreement(
    expected: Iterable[Candidates], found: Iterable[Candidates], tolerance: Tolerance = PARITY
) -> Agreement:
    """Count the confident boxes, on either side, that have a partner on the other."""
    paired = boxes = 0
    for one, other in zip(expected, found, strict=True):
        for side, opposite in ((one, other), (other, one)):
            confident = side.take(np.flatnonzero(side.scores > CONFIDENT))
            paired += count_pairs(confident, opposite, *tolerance)
            boxes += len(confident.scores)
    return Agreement(paired, boxes)


def count_pairs(wanted: Candidates, pool: Candidates, min_iou: float, score_gap: float) -> int:
    """Give each wanted box the closest free box of its class in `pool`, and count the pairs."""
    free = np.ones(len(pool.scores), bool)
    areas = np.prod(pool.boxes[:, 2:] - pool.boxes[:, :2], axis=1)
    for box, score, label in zip(*wanted, strict=True):
        sides = np.minimum(pool.boxes[:, 2:], box[2:]) - np.maximum(pool.boxes[:, :2], box[:2])
        shared = np.prod(sides.clip(0), axis=1)
        overlap = shared / (areas + np.prod(box[2:] - box[:2]) - shared)
        fits = free & (pool.classes == label) & (abs(pool.scores - score) <= score_gap)
        fits &= overlap >= min_iou
        if fits.any():
            free[np.where(fits, overlap, 0).argmax()] = False
    return int((~free).sum())
