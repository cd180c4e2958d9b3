"""Picks the frames that need the detector, from pixels and timestamps alone."""

import math
from typing import Literal, NamedTuple

import numpy as np
from numba import uint64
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
_ROWS, _COLUMNS, _SAMPLES = 96, 120, 2  # of a thumbnail
# A cell has changed once a colour differs by this many times the frame's mean difference, which
# in a still scene is its noise. The bounds are in grey levels.
_OVER_NOISE, _LEAST_CHANGE, _SURE_CHANGE = 6.0, 8.0, 20.0
_STRAY_CELLS = 2  # that may change in a still scene
# Motion is sought on the thumbnail halved, where a cell is a sixtieth of the frame's width.
_BLOCK = 4  # cells along each side of what is followed
_BLOCK_CHANGE = 4.0  # grey levels of mean difference
_NEAR, _FAR = 2, 8  # cells
_FAR_BETTER = 0.82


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
        return "detected" if due or _has_come_far(self._seen, cells) else "skipped"


@compiled
def _changed_cells(before: Thumbnail, after: Thumbnail) -> int:
    total = 0  # in whole numbers, whose sum is vectorised
    for y in range(_ROWS):
        for x in range(3 * _COLUMNS):
            total += int(_SAMPLES**2 * abs(after[y, x] - before[y, x]))
    bar = min(max(_OVER_NOISE * total / _SAMPLES**2 / before.size, _LEAST_CHANGE), _SURE_CHANGE)
    count = 0
    for y in range(_ROWS):
        for x in range(_COLUMNS):
            changed = False
            for colour in range(3):
                changed |= abs(after[y, 3 * x + colour] - before[y, 3 * x + colour]) > bar
            count += changed
    return count


def _has_come_far(before: Thumbnail, after: Thumbnail) -> bool:
    """Whether the parts that have changed match `before` much better from afar than from nearby.

    A straight line between two detections cannot follow such motion. A ratio holds at any contrast,
    and for one small object as for a pan.
    """
    near, far = _best_matches(before, after)
    return far < _FAR_BETTER * near


@compiled
def _best_matches(before: Thumbnail, after: Thumbnail) -> tuple[float, float]:
    """Sum the changed blocks' least differences, over shifts within `_NEAR` and within `_FAR`."""
    old, new = _halved(before, _FAR), _halved(after, 0)
    blocks = _COLUMNS // 2 // _BLOCK
    errors = np.empty((2 * _FAR + 1, 2 * _FAR + 1, blocks), np.float32)
    sums = np.empty(new.shape[1], np.float32)
    near = far = 0.0
    for top in range(0, len(new), _BLOCK):
        for down in range(2 * _FAR + 1):
            for right in range(2 * _FAR + 1):
                for x in range(len(sums)):
                    sums[x] = 0
                for y in range(top, top + _BLOCK):
                    for x in range(len(sums)):
                        sums[x] += abs(new[y, x] - old[y + down, uint64(3 * right + x)])
                for block in range(blocks):
                    total = np.float32(0)
                    for x in range(3 * _BLOCK):
                        total += sums[3 * _BLOCK * block + x]
                    errors[down, right, block] = total
        for block in range(blocks):
            if errors[_FAR, _FAR, block] > _BLOCK_CHANGE * 3 * _BLOCK**2:
                near += _least(errors, block, _NEAR)
                far += _least(errors, block, _FAR)
    return near, far


@compiled_part
def _least(errors: NDArray[np.float32], block: int, reach: int) -> float:
    least = errors[_FAR, _FAR, block]
    for down in range(_FAR - reach, _FAR + reach + 1):
        for right in range(_FAR - reach, _FAR + reach + 1):
            least = min(least, errors[down, right, block])
    return least


@compiled_part
def _halved(cells: Thumbnail, margin: int) -> Thumbnail:
    """Average the cells in twos by twos, and repeat the edges into a margin."""
    rows, columns = _ROWS // 2, _COLUMNS // 2
    half = np.empty((rows + 2 * margin, 3 * (columns + 2 * margin)), np.float32)
    for row in range(rows + 2 * margin):
        y = 2 * min(max(row - margin, 0), rows - 1)
        for column in range(columns + 2 * margin):
            for colour in range(3):
                x = 6 * min(max(column - margin, 0), columns - 1) + colour
                total = cells[y, x] + cells[y, x + 3] + cells[y + 1, x] + cells[y + 1, x + 3]
                half[row, 3 * column + colour] = total / 4
    return half
