"""Finds scene cuts in the pixels."""

import numpy as np
from numpy.typing import NDArray

from tubelet_server.compiling import compiled, compiled_part
from tubelet_server.temporal.thumbnails import Thumbnail, thumbnail

_ROWS, _COLUMNS = 24, 32  # of a thumbnail
_SAMPLES = 3  # pixels along each side of a thumbnail's cell
_FURTHEST_PAN = 6  # cells a frame
_FLAT = 8.0  # grey levels of contrast, below which a difference is noise
_LEAST_CHANGE = 0.45  # of the two frames' contrast
_SURPRISE = 2.0  # times the usual change


class CutDetector:
    """Give it one source's frames, in order. It costs the same at any frame size.

    A cut is a change that is large, far above the last few, and explained neither by a pan nor by
    a change of exposure.
    """

    def __init__(self) -> None:
        self._last: Thumbnail | None = None
        self._usual = 0.0

    def is_cut(self, rgb: NDArray[np.uint8]) -> bool:
        last, self._last = self._last, thumbnail(rgb, _ROWS, _COLUMNS, _SAMPLES)
        if last is None:
            return False
        bar = max(_LEAST_CHANGE, _SURPRISE * self._usual)
        change = _change(last, self._last, 0)
        if change > _LEAST_CHANGE:
            change = _change(last, self._last, _FURTHEST_PAN)
        # A cut counts for little, so that one shortly after it is still seen.
        self._usual += 0.3 * (min(change, bar) - self._usual)
        return change > bar


@compiled_part
def _levels(cells: Thumbnail) -> tuple[float, float]:
    """Return the brightness, and the mean distance from it."""
    total = spread = 0.0
    for value in cells.flat:
        total += float(value)
    for value in cells.flat:
        spread += abs(float(value) - total / cells.size)
    return total / cells.size, spread / cells.size


@compiled
def _change(before: Thumbnail, after: Thumbnail, pan: int) -> float:
    """Return the least mean difference over all shifts of up to `pan` cells, over the contrast."""
    (brightness, contrast), (new_brightness, new_contrast) = _levels(before), _levels(after)
    gain = min(max((new_brightness + 1) / (brightness + 1), 0.5), 2.0)
    least = np.inf
    for down in range(-pan, pan + 1):
        for right in range(-3 * pan, 3 * pan + 1, 3):
            total = 0.0
            for y in range(max(down, 0), _ROWS + min(down, 0)):
                for x in range(max(right, 0), 3 * _COLUMNS + min(right, 0)):
                    total += abs(after[y, x] - gain * before[y - down, x - right])
            least = min(least, total / ((_ROWS - abs(down)) * (3 * _COLUMNS - abs(right))))
    return least / ((gain * contrast + new_contrast) / 2 + _FLAT)
