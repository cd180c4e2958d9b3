"""Picks the frames that need the detector, from pixels and timestamps alone."""

import math
from typing import Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray

from tubelet_server.compiling import compiled, compiled_part
from tubelet_server.temporal.frames import Sight
from tubelet_server.temporal.thumbnails import Thumbnail, thumbnail

Speed = Literal["balanced", "fast"]


class Pace(NamedTuple):
    moving: float  # most seconds between two detections, while anything moves
    still: float  # the same, while nothing does
    live_lookahead: int  # frames: enough for `moving` at 30 a second


PACES: dict[Speed, Pace] = {"balanced": Pace(0.128, 0.128, 3), "fast": Pace(0.21, 2.0, 6)}

_LONGEST_STEP = 0.07  # seconds: at a lower frame rate, no moving frame is skipped
_ROWS, _COLUMNS, _SAMPLES = 96, 128, 2  # of a thumbnail
# A cell has changed once a colour differs by this many times the frame's mean difference, which
# in a still scene is its noise. The bounds are in grey levels.
_OVER_NOISE, _LEAST_CHANGE, _SURE_CHANGE = 6.0, 8.0, 20.0
_STRAY_CELLS = 2  # that may change in a still scene
_BLOCK = 8  # cells along each side of what is followed from frame to frame
_REACH = 5  # cells, so 4% of the frame's width
_LOST = 10.0  # grey levels of mean difference, at a block's best match
_MOST_LOST = 0.5  # of the blocks that have changed


class Gate:
    """Give it one source's frames, in order.

    longest_run: how many frames in a row may be skipped. They are filled in from the next
        detection, so that must lie within the look-ahead.
    """

    def __init__(self, speed: Speed, longest_run: float = math.inf) -> None:
        self._pace = PACES[speed]
        self._longest_run = longest_run
        self._seen: Thumbnail | None = None  # the last frame that was detected
        self._seen_at = self._time = -math.inf
        self._run = 0

    def restart(self) -> None:
        """Have the next frame detected, whatever it shows."""
        self._seen = None

    def follows(self, time: float) -> bool:
        """Whether a frame at this time comes soon enough to fill in skipped ones before it."""
        return 0 < time - self._time <= self._pace.moving

    def judge(self, rgb: NDArray[np.uint8], time: float) -> Sight:
        cells = thumbnail(rgb, _ROWS, _COLUMNS, _SAMPLES)
        step, self._time = time - self._time, time
        sight = self._sight(cells, step, wait=time + step - self._seen_at)
        self._run = self._run + 1 if sight == "skipped" else 0
        if sight == "detected":
            self._seen, self._seen_at = cells, time
        return sight

    def _sight(self, cells: Thumbnail, step: float, wait: float) -> Sight:
        """wait: seconds from the last detection to the next frame."""
        if self._seen is None or step <= 0 or wait > self._pace.still:
            return "detected"
        if _changed_cells(self._seen, cells) <= _STRAY_CELLS:
            return "repeated"
        due = wait > self._pace.moving or step > _LONGEST_STEP or self._run >= self._longest_run
        return "detected" if due or _lost_share(self._seen, cells) > _MOST_LOST else "skipped"


@compiled
def _changed_cells(before: Thumbnail, after: Thumbnail) -> int:
    total = np.zeros(3 * _COLUMNS, np.float32)  # by column, so that it is vectorised
    for y in range(_ROWS):
        for x in range(3 * _COLUMNS):
            total[x] += abs(after[y, x] - before[y, x])
    bar = min(max(_OVER_NOISE * total.sum() / before.size, _LEAST_CHANGE), _SURE_CHANGE)
    count = 0
    for y in range(_ROWS):
        for x in range(_COLUMNS):
            changed = False
            for colour in range(3):
                changed |= abs(after[y, 3 * x + colour] - before[y, 3 * x + colour]) > bar
            count += changed
    return count


@compiled
def _lost_share(before: Thumbnail, after: Thumbnail) -> float:
    """Of the blocks that have changed, return the share that no nearby block of `before` matches.

    Those hold something that has come far: too far to be told from its neighbours, or for a
    straight line between two detections to follow it.
    """
    changed = lost = 0
    for top in range(0, _ROWS, _BLOCK):
        for left in range(0, _COLUMNS, _BLOCK):
            if _difference(before, top, left, after, top, left) > _LOST:
                changed += 1
                lost += not _is_nearby(before, after, top, left)
    return lost / max(changed, 1)


@compiled_part
def _is_nearby(before: Thumbnail, after: Thumbnail, top: int, left: int) -> bool:
    for y in range(max(top - _REACH, 0), min(top + _REACH, _ROWS - _BLOCK) + 1):
        for x in range(max(left - _REACH, 0), min(left + _REACH, _COLUMNS - _BLOCK) + 1):
            if _difference(before, y, x, after, top, left) <= _LOST:
                return True
    return False


@compiled_part
def _difference(before: Thumbnail, y: int, x: int, after: Thumbnail, top: int, left: int) -> float:
    total = 0
    for row in range(_BLOCK):
        old, new = before[y + row, 3 * x :], after[top + row, 3 * left :]
        for index in range(3 * _BLOCK):
            total += np.int32(abs(new[index] - old[index]))
    return total / (3 * _BLOCK**2)
