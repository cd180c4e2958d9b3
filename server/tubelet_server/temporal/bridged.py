"""Chains joined across missed frames, with the gaps filled and the boxes smoothed.

Each frame is linked once, as it comes in, and read once, as it leaves. The look-ahead only decides
how much of each track is known by then, so its length costs nothing.
"""

import math
from collections import deque
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from tubelet_server.boxes import Candidates, Floats, nms
from tubelet_server.temporal.camera import CAMERA
from tubelet_server.temporal.frames import NOTHING, USUAL_STEP, Observation, Tracked
from tubelet_server.temporal.linking import link
from tubelet_server.temporal.motion import TRACK
from tubelet_server.temporal.settings import TemporalSettings
from tubelet_server.temporal.sightings import SIGHTING, any_outside, record
from tubelet_server.temporal.smoothing import Pair, confine, memory, read_frame

_UNKNOWN_SIZE = (math.inf, math.inf)


@dataclass(slots=True)
class _Scene:
    """The times of the first and the last frame that the detector saw, so far."""

    start: float = math.nan
    end: float = math.nan


@dataclass(slots=True)
class _Frame:
    time: float
    sightings: int  # how many
    shift: Pair  # the camera's
    scene: _Scene
    bounds: Pair | None  # the width and height to keep boxes within


class Bridged:
    """Frames go in through `add`, and come out in order through `take`."""

    def __init__(self, settings: TemporalSettings) -> None:
        self._limits = settings.thresholds
        self._max_gap = float(settings.tuning.max_gap)
        self._smoothing = float(settings.tuning.smoothing)
        self._frames: deque[_Frame] = deque()
        self._sightings = np.empty(0, SIGHTING)
        self._taken = self._count = 0  # rows of `_sightings`: read by `take`, and in use
        self._awaited = np.empty(0, np.int64)
        self._tracks = np.empty(0, TRACK)
        self._camera = np.zeros(1, CAMERA)
        self._shift = (0.0, 0.0)
        self._scene = _Scene()
        self._next_key = 1
        # The gate has seen the scene go on, so tracks that jump after skipped frames mean no cut.
        self._gated = False
        self._bounds: Pair | None = _UNKNOWN_SIZE

    @property
    def held_boxes(self) -> int:
        return self._count - self._taken

    def add(self, observation: Observation) -> None:
        time, candidates, status, cut, size = observation
        if cut:
            ended = self._tracks["row"]
            self._sightings["until"][ended] = self._sightings["time"][ended]
            self._tracks, self._scene = self._tracks[:0], _Scene()
            self._camera, self._shift = np.zeros(1, CAMERA), (0.0, 0.0)
        before = self._next_key
        if candidates is not None:
            if len(candidates.scores) or len(self._tracks):
                self._update_bounds(candidates, size)
                self._link(time, candidates)
            if math.isnan(self._scene.start):
                self._scene.start = time
            self._scene.end = time
        self._gated = status == "skipped"
        count = self._next_key - before
        self._frames.append(_Frame(time, count, self._shift, self._scene, self._bounds))

    def take(self, uses_max: NDArray[np.bool_], min_scores: Floats, flushing: bool) -> Tracked:
        """Return the oldest frame, with a key for each box's track in place of its id."""
        frame = self._frames.popleft()
        if not frame.sightings and not len(self._awaited):
            return NOTHING
        first, self._taken = self._taken, self._taken + frame.sightings
        boxes, scores, classes, keys, filled, self._awaited = read_frame(
            self._sightings,
            self._awaited,
            first,
            self._taken,
            frame.time,
            frame.shift,
            (frame.scene.start, frame.scene.end),
            self._smoothing,
            uses_max,
            min_scores,
        )
        rows = (-scores).argsort(kind="stable")
        if frame.bounds:
            rows = confine(boxes, rows, filled, *frame.bounds)
        rows = rows[: self._limits.max_detections]
        return Tracked(boxes, scores, classes, keys, filled).take(rows)

    def _update_bounds(self, candidates: Candidates, size: tuple[int, int] | None) -> None:
        """Keep boxes within the frame, unless this detector's own boxes reach past its edge."""
        if self._bounds:
            bounds = (float(size[0]), float(size[1])) if size else _UNKNOWN_SIZE
            self._bounds = None if any_outside(candidates.boxes, *bounds) else bounds

    def _link(self, time: float, candidates: Candidates) -> None:
        nms_iou = float(self._limits.nms_iou)
        kept, winners = nms(candidates, nms_iou, self._limits.max_detections)
        if self._count + len(kept) > len(self._sightings):
            self._make_room(len(kept), time)
        first, self._count = self._count, self._count + len(kept)
        span = USUAL_STEP if math.isnan(self._scene.end) else time - self._scene.end
        if self._scene.start == self._scene.end:  # the scene's first frame had no span to go by
            self._sightings["span"][self._tracks["row"]] = span
        in_use = self._sightings[: self._count]
        record(in_use[first:], *candidates, kept, winners, nms_iou, time, span, self._next_key)
        self._next_key += len(kept)
        self._tracks, cut = link(
            self._tracks, in_use, first, self._camera, time, span, self._max_gap, not self._gated
        )
        (old_x, old_y), (x, y) = self._shift, self._camera["shift"][0].tolist()
        self._shift = (x, y)
        for frame in reversed(self._frames):  # those that the detector did not see
            if not frame.time > self._scene.end:
                break
            share = (frame.time - self._scene.end) / span
            frame.shift = (old_x + share * (x - old_x), old_y + share * (y - old_y))
        if cut:
            self._scene = _Scene()

    def _make_room(self, wanted: int, time: float) -> None:
        """Forget the sightings that no frame can need again, and leave as much room again."""
        times = self._sightings["time"][: self._count]
        oldest = int(self._awaited.min(initial=self._taken))
        needed = times[oldest] if oldest < self._count else time
        gone = int(times.searchsorted(needed - memory(self._smoothing)))
        kept = self._sightings[gone : self._count]
        self._sightings = np.empty(2 * (len(kept) + wanted), SIGHTING)
        self._sightings[: len(kept)].view(np.uint8)[:] = kept.view(np.uint8)  # not field by field
        self._tracks["row"] -= gone
        self._awaited -= gone
        self._taken, self._count = self._taken - gone, len(kept)
