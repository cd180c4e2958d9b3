"""What goes into the temporal stage for a frame, and what comes out."""

from typing import Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray

from tubelet_server.boxes import NO_CANDIDATES, Candidates, Floats, Indices

USUAL_STEP = 1 / 25  # seconds between frames, where their times do not tell

# What the gate makes of a frame. A repeated one looks like the last that was detected, and is given
# its candidates. A skipped one is filled in from the detections on either side.
Sight = Literal["detected", "repeated", "skipped"]


class Observation(NamedTuple):
    time: float  # seconds
    candidates: Candidates | None  # None unless the status is "detected" or "repeated"
    status: Sight | Literal["dropped", "invalid"] = "detected"
    cut: bool = False  # this frame begins a new scene
    size: tuple[int, int] | None = None  # width, height in pixels, where known


class Tracked(NamedTuple):
    """One frame's detections, best first."""

    boxes: Floats  # (N, 4): x1, y1, x2, y2
    scores: Floats  # (N,)
    classes: NDArray[np.int32]  # (N,)
    tracks: NDArray[np.int64]  # (N,): 0 where a box has none
    interpolated: NDArray[np.bool_]  # (N,)

    @classmethod
    def untracked(cls, candidates: Candidates) -> Tracked:
        count = len(candidates.scores)
        return cls(*candidates, np.zeros(count, np.int64), np.zeros(count, np.bool_))

    def take(self, rows: Indices) -> Tracked:
        return Tracked._make([column.take(rows, 0) for column in self])


NOTHING = Tracked.untracked(NO_CANDIDATES)
