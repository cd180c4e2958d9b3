"""Numbers frames, gives them rising times, and samples them by time."""

import math
from typing import NamedTuple

_TICK = 0.001  # seconds: Matroska rounds timestamps to this
_LEAST_STEP = 2e-6  # seconds: times are rounded to a microsecond, and must still differ
_JUMP = 0.5  # seconds: a longer step back is a new clock, not jitter


class Place(NamedTuple):
    number: int
    time: float  # seconds
    sampled: bool


class Timeline:
    def __init__(self, fps: float | None, number: int = 0, time: float = 0.0) -> None:
        """fps: the most frames to sample in a second. number, time: those of the first frame."""
        self.next_number = number
        self._fps = fps
        self.time = time
        self._offset: float | None = None  # from the source's clock to ours
        self._slot = -1

    def place(self, stamp: float | None, period: float) -> Place:
        """Place the next frame in display order. `period` stands in for a missing `stamp`."""
        if self._offset is None:
            self._offset = self.time - (stamp or 0.0)
        elif stamp is None:
            self.time += period
        elif stamp + self._offset < self.time - _JUMP:
            self.time += period
            self._offset = self.time - stamp
        elif stamp + self._offset > self.time + _LEAST_STEP:
            self.time = stamp + self._offset
        else:
            self.time += _TICK
        number = self.next_number
        self.next_number += 1
        slot = math.floor((self.time + _TICK) * self._fps) if self._fps else number
        sampled, self._slot = slot > self._slot, slot
        return Place(number, round(self.time, 6), sampled)
