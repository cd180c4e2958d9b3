"""The server's temporal stage over any detector's saved output. It needs no model and no torch."""

import logging
from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import chain, groupby
from operator import attrgetter
from pathlib import Path
from typing import Literal

import numpy as np

from tubelet.detections import Detections, Result
from tubelet.errors import InputError
from tubelet.formats import is_tracked
from tubelet_server.boxes import NO_CANDIDATES, Candidates
from tubelet_server.model_file import Thresholds, read_model
from tubelet_server.temporal import Observation, TemporalSettings, TemporalStage, Tracked
from tubelet_server.temporal.settings import LONGEST_PAUSE, Reweight

log = logging.getLogger("tubelet")

MAX_CLASSES = 65_536
MAX_BOXES_A_FRAME = 20_000

_NO_DETECTIONS = Detections.of()
_NO_CAP = Thresholds(max_detections=MAX_BOXES_A_FRAME)


def rescore(
    results: Iterable[Result],
    *,
    temporal: Literal["off", "chains", "bridged"] = "bridged",
    reweight: Reweight | None = None,
    lookahead: int | Literal["all"] = "all",
    min_score: float = 0.0,
    model: Path | str | None = None,
    nns: Path | str | None = None,
) -> Iterator[Result]:
    """Yield each frame again, after the temporal stage. Each source is a clip of its own.

    results: one source after another, frames in order, with scores from 0 to 1.
    model: a model file, whose NMS thresholds and tuned settings are then used.
    nns: a suppression network, which rescores the boxes first.

    >>> car = Detections.of([[0, 0, 40, 20]], [0.9], ["car"])
    >>> seen = [car, car, Detections.of(), car]
    >>> clip = [Result("road", n, n / 25, 640, 480, found) for n, found in enumerate(seen)]
    >>> [result.detections.tracks.tolist() for result in rescore(clip)]
    [[1], [1], [1], [1]]
    """
    settings = TemporalSettings(())
    if model:
        settings = TemporalSettings.for_model(read_model(Path(model)).info)
    settings = replace(
        settings,
        method=temporal,
        reweight=reweight,
        lookahead=None if lookahead == "all" else lookahead,
        min_score=min_score,
    )
    suppressor = None
    if nns:
        from tubelet_server.temporal.nns import Suppressor  # on use: it loads onnxruntime

        suppressor = Suppressor(Path(nns))
    for clip in clips_in(results):
        first, labels = next(clip), Labels(settings.class_names)
        frames = ((_emptied(result), labels.observe(result)) for result in chain([first], clip))
        if suppressor:
            whole = list(frames)
            lifted = suppressor.rescore(
                [o.candidates or NO_CANDIDATES for _, o in whole], labels.names
            )
            frames = (
                (r, o._replace(candidates=c)) for (r, o), c in zip(whole, lifted, strict=True)
            )
        # Candidates get the server's cap, so as to give its result. Other boxes have had their own.
        limits = settings.thresholds if model or first.stage == "candidates" else _NO_CAP
        yield from through_stage(frames, labels.names, replace(settings, thresholds=limits))


def clips_in(results: Iterable[Result]) -> Iterator[Iterator[Result]]:
    """Split results by source, and refuse those that the temporal stage cannot take."""
    finished: set[str] = set()
    for source, clip in groupby(results, attrgetter("source")):
        if source in finished:
            raise InputError(f"the frames of {source} lie apart. Give one source after another.")
        finished.add(source)
        yield _checked(clip)


class Labels:
    """Numbers class names as they turn up."""

    def __init__(self, known: Sequence[str] = ()) -> None:
        self.names = list(known)
        self._numbers = {name: number for number, name in enumerate(known)}

    def observe(self, result: Result) -> Observation:
        found, candidates = result.detections, NO_CANDIDATES
        if len(found):
            classes = np.array([self._number(name) for name in found.labels.tolist()], np.int32)
            candidates = Candidates(found.boxes, found.scores, classes)
        size = (result.width, result.height) if result.width and result.height else None
        status = "detected" if result.status == "ok" else result.status
        return Observation(result.time, candidates, status, size=size)

    def _number(self, name: str) -> int:
        if name not in self._numbers:
            if len(self.names) == MAX_CLASSES:
                raise InputError(f"the detections have more than {MAX_CLASSES:,} class names")
            self._numbers[name] = len(self.names)
            self.names.append(name)
        return self._numbers[name]


def through_stage(
    frames: Iterable[tuple[Result, Observation]], names: Sequence[str], settings: TemporalSettings
) -> Iterator[Result]:
    """Give one clip's results the stage's detections. `names` may grow as the frames are read."""
    stage = TemporalStage(settings)
    held: deque[Result] = deque()
    labels = np.array(settings.class_names, np.str_)

    def answer(tracked: Tracked) -> Result:
        boxes, scores, classes, tracks, interpolated = tracked
        found = _NO_DETECTIONS
        if len(scores):
            found = Detections(boxes, scores, labels[classes], tracks, interpolated)
        return replace(held.popleft(), detections=found, stage=settings.method)

    for result, observation in frames:
        if len(names) > len(labels):
            stage.add_classes(names[len(labels) :])
            labels = np.array(names, np.str_)
        held.append(result)
        yield from map(answer, stage.push(observation))
    yield from map(answer, stage.flush())


def _emptied(result: Result) -> Result:
    """Let go of the boxes that came in, since the look-ahead may hold the frame for long."""
    return replace(result, detections=_NO_DETECTIONS)


def _checked(clip: Iterable[Result]) -> Iterator[Result]:
    last, last_time, frames, pauses = -1, np.inf, 0, 0
    for result in clip:
        if fault := _fault(result, last):
            raise InputError(f"{result.source}, frame {result.frame} (counted from 0): {fault}")
        frames, pauses = frames + 1, pauses + (result.time - last_time > LONGEST_PAUSE)
        last, last_time = result.frame, result.time
        yield result
    if 2 * pauses > frames:
        log.warning(
            "warning: most frames of %s lie over %g s apart, which is too far to link. "
            "Are their times in seconds?", result.source, LONGEST_PAUSE,
        )  # fmt: skip


def _fault(result: Result, last_frame: int) -> str | None:
    boxes, scores = result.detections.boxes, result.detections.scores
    if result.frame <= last_frame:
        return f"it comes after frame {last_frame}. Give the frames in order, each once."
    if (result.stage or len(scores)) and is_tracked(result):
        return (
            "it has been through the temporal stage, or another tracker, already. "
            "Give the detector's own boxes, as `tubelet detect --candidates` saves them."
        )
    if not len(scores):
        return None
    if len(scores) > MAX_BOXES_A_FRAME:
        return f"it has {len(scores):,} boxes, and the limit is {MAX_BOXES_A_FRAME:,}."
    if not (np.isfinite(boxes).all() and (boxes[:, 2:] >= boxes[:, :2]).all()):
        return "a box is inverted or not finite. Boxes are x1, y1, x2, y2."
    if not (scores.min() >= 0 and scores.max() <= 1):
        return (
            f"scores run from {scores.min():g} to {scores.max():g}. Scale them to lie from 0 to 1."
        )
    return None
