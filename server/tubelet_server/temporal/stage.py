"""The temporal stage of one session: the look-ahead, the method, the selection and the ids."""

import math
from collections import deque
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from tubelet.errors import InputError
from tubelet_server.boxes import NO_CANDIDATES, Candidates, nms
from tubelet_server.temporal.bridged import Bridged
from tubelet_server.temporal.chains import Chains
from tubelet_server.temporal.cuts import CutDetector
from tubelet_server.temporal.frames import NOTHING, USUAL_STEP, Observation, Tracked
from tubelet_server.temporal.gate import Gate
from tubelet_server.temporal.settings import LONGEST_PAUSE, TemporalSettings
from tubelet_server.temporal.track_ids import TrackIds

MAX_HELD_FRAMES = 2_000_000
MAX_HELD_BOXES = 10_000_000

_SHORTEST_STEP = 1e-3  # seconds, so that a window of time holds a bounded number of frames
_CHAIN_ID_MEMORY = 0.5  # seconds


class _Held(NamedTuple):
    clock: float
    cut: bool
    status: str


class TemporalStage:
    """Gives one `Tracked` for each `Observation`, in order, after the look-ahead. Not thread-safe.

    recent: to resume a session, its last results with their times, oldest first. Their ids pass to
        the boxes that overlap them.
    next_track: the first id that is free.
    """

    def __init__(
        self,
        settings: TemporalSettings,
        recent: Sequence[tuple[float, Tracked]] = (),
        next_track: int = 1,
    ) -> None:
        self._settings = settings
        self._min_scores = np.empty(0, np.float32)  # by class
        self._uses_max = np.empty(0, np.bool_)
        self.add_classes(settings.class_names)
        self._held: deque[_Held] = deque()
        bridges = settings.method == "bridged"
        self._method = Bridged(settings) if bridges else Chains(settings)
        memory = settings.tuning.max_gap if bridges else _CHAIN_ID_MEMORY
        self._ids = TrackIds(float(memory), not bridges, recent, next_track)
        self._time = math.nan  # the source's, of the last frame
        self._clock = math.nan  # follows the source's time, but always moves forwards
        self._last_detected = math.inf  # by the clock
        self._size: tuple[int, int] | None = None

    def add_classes(self, names: Sequence[str]) -> None:
        """Number further classes after the known ones, for input that names them as it goes."""
        min_scores = [self._settings.min_score_for(name) for name in names]
        uses_max = [self._settings.reweight_for(name) == "max" for name in names]
        self._min_scores = np.append(self._min_scores, np.array(min_scores, np.float32))
        self._uses_max = np.append(self._uses_max, np.array(uses_max, np.bool_))

    def push(self, observation: Observation) -> list[Tracked]:
        """Take in a frame, and return the results that are now final."""
        candidates = _candidates(observation)
        if self._settings.method in ("off", "candidates"):
            return [NOTHING if candidates is None else self._alone(candidates)]
        if len(self._held) >= MAX_HELD_FRAMES or self._method.held_boxes >= MAX_HELD_BOXES:
            raise InputError(
                f"the look-ahead can hold {MAX_HELD_FRAMES:,} frames or {MAX_HELD_BOXES:,} boxes, "
                "and this clip has more. Use a shorter one, such as 300 frames."
            )
        self._advance(observation.time)
        cut = self._begins_scene(observation, detected=candidates is not None)
        self._method.add(
            Observation(self._clock, candidates, observation.status, cut, observation.size)
        )
        self._held.append(_Held(self._clock, cut, observation.status))
        lookahead = self._settings.lookahead
        if lookahead is None or len(self._held) <= lookahead:
            return []
        return [self._release(flushing=False)]

    def flush(self) -> list[Tracked]:
        """Return all that is held. Pushing may go on afterwards, and tracks carry on."""
        return [self._release(flushing=True) for _ in range(len(self._held))]

    def _alone(self, candidates: Candidates) -> Tracked:
        if self._settings.method == "off":
            limits = self._settings.thresholds
            rows, _ = nms(candidates, limits.nms_iou, limits.max_detections)
        else:
            rows = (-candidates.scores).argsort(kind="stable")
        wanted = candidates.scores >= self._min_scores.take(candidates.classes)
        return Tracked.untracked(candidates).take(rows[wanted.take(rows)])

    def _advance(self, time: float) -> None:
        if math.isnan(self._clock):
            self._clock = 0.0
            self._ids.resume_at(time)
        else:
            step = time - self._time
            self._clock += (
                min(max(step, _SHORTEST_STEP), 2 * LONGEST_PAUSE) if step > 0 else USUAL_STEP
            )
        self._time = time

    def _begins_scene(self, observation: Observation, detected: bool) -> bool:
        if not detected:
            return bool(observation.cut)
        paused = self._clock - self._last_detected > LONGEST_PAUSE
        resized = None not in (self._size, observation.size) and observation.size != self._size
        self._last_detected, self._size = self._clock, observation.size
        return bool(observation.cut) or paused or resized

    def _release(self, flushing: bool) -> Tracked:
        held = self._held.popleft()
        frame = self._method.take(self._uses_max, self._min_scores, flushing)
        if held.cut:
            self._ids.forget()
        if held.status == "invalid" or not len(frame.scores):
            return NOTHING
        wanted = frame.scores >= self._min_scores.take(frame.classes)
        ids = self._ids.assign(held.clock, frame, wanted)
        filled = frame.interpolated | (held.status == "repeated")
        return Tracked(*frame[:3], ids, filled).take(wanted.nonzero()[0])


def _candidates(observation: Observation) -> Candidates | None:
    """Return the boxes in the one layout that is compiled for, so that no session compiles."""
    if observation.status not in ("detected", "repeated") or observation.candidates is None:
        return None
    boxes, scores, classes = observation.candidates
    if not len(scores):
        return NO_CANDIDATES
    return Candidates(
        np.array(boxes, np.float32, order="C"),
        np.array(scores, np.float32),
        np.array(classes, np.int32),
    )


def warm_up() -> None:
    """Compile, or load from the cache, all that a session would."""
    candidates = Candidates(np.array([[0, 0, 9, 9]]), np.array([0.9]), np.array([0]))
    cuts, gate = CutDetector(), Gate("fast")
    for frame, grey in enumerate((0, 255)):
        rgb = np.full((1, 1, 3), grey, np.uint8)
        cuts.is_cut(rgb)
        gate.judge(rgb, frame * USUAL_STEP)
    for method in ("chains", "bridged"):
        stage = TemporalStage(TemporalSettings(("object",), method, lookahead=1))
        for frame in range(3):
            stage.push(Observation(frame * USUAL_STEP, candidates))
