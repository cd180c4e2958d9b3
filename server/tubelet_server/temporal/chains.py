"""Temporal chain re-weighting (Ramachandran, 2015), over a whole clip or a sliding window."""

from collections import deque
from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from tubelet_server.boxes import NO_CANDIDATES, Candidates, Floats, Indices, corners, iou, nms
from tubelet_server.compiling import compiled
from tubelet_server.temporal.chain_search import NONE, find_chains
from tubelet_server.temporal.frames import NOTHING, Observation, Tracked
from tubelet_server.temporal.settings import TemporalSettings, Tuning

CHAIN_STATISTICS = ("in_chain", "overlap", "mean_score", "max_score", "log_length")

# The columns of a tally, which describes a chain. A box outside chains is a chain of one.
_SUM, _LENGTH, _MAX, _KEY = range(4)
Tallies = NDArray[np.float64]


class _Frame(NamedTuple):
    boxes: Floats  # (N, 4), by x1
    classes: NDArray[np.int32]
    tallies: Tallies  # (N, 4)
    step: int  # frames whose steps differ by 1 are neighbours


class _Search(NamedTuple):
    """For each box of several frames, end to end."""

    owners: Indices  # the chain's box that took it out of the pool: maybe itself, or NONE
    so_far: Tallies  # its chain up to and including itself
    whole: Tallies  # its whole chain


class Chains:
    """Frames go in through `add`, and come out in order through `take`.

    With a finite look-ahead, a search covers the held frames and settles the older half of them.
    The last settled frame stays as the anchor of the next search: its boxes carry their chains'
    tallies, so chains run on for ever in bounded memory.
    """

    def __init__(self, settings: TemporalSettings) -> None:
        self._settings = settings
        self._anchor = _frame(NO_CANDIDATES, step=0, first_key=0)
        self._waiting: deque[_Frame | None] = deque()
        self._settled: deque[Tracked] = deque()
        self._step = 0
        self._next_key = 1
        self.held_boxes = 0

    def add(self, observation: Observation) -> None:
        """A frame that the detector did not see is passed over; it breaks no chain."""
        candidates = observation.candidates
        self._step += observation.cut + (candidates is not None)
        if candidates is None or not len(candidates.scores):
            self._waiting.append(None)
            return
        self._waiting.append(_frame(candidates, self._step, self._next_key))
        self._next_key += len(candidates.scores)
        self.held_boxes += len(candidates.scores)

    def take(self, uses_max: NDArray[np.bool_], min_scores: Floats, flushing: bool) -> Tracked:
        """Return the oldest frame, with a key for each box's chain in place of its track id."""
        if not self._settled:
            held = len(self._waiting)
            self._settle(held if flushing else (held + 1) // 2, uses_max)
        return self._settled.popleft()

    def _settle(self, count: int, uses_max: NDArray[np.bool_]) -> None:
        settling = [self._waiting.popleft() for _ in range(count)]
        if not any(settling):
            self._settled.extend([NOTHING] * count)
            return
        frames = [self._anchor, *filter(None, settling), *filter(None, self._waiting)]
        found = _search(frames, self._settings.tuning, self._settings.lookahead is None)
        rows, last = slice(0, len(self._anchor.boxes)), self._anchor
        for frame in settling:
            if frame is None:
                self._settled.append(NOTHING)
                continue
            rows, last = slice(rows.stop, rows.stop + len(frame.boxes)), frame
            self._settled.append(self._suppress(frame, found.whole[rows], uses_max))
            self.held_boxes -= len(frame.boxes)
        owners = found.owners[rows]
        free = ((owners == NONE) | (owners == np.arange(rows.start, rows.stop))).nonzero()[0]
        columns = (last.boxes, last.classes, found.so_far[rows])
        self._anchor = _Frame._make([*(column.take(free, 0) for column in columns), last.step])

    def _suppress(self, frame: _Frame, tallies: Tallies, uses_max: NDArray[np.bool_]) -> Tracked:
        scores = _reweigh(tallies, frame.classes, uses_max)
        limits = self._settings.thresholds
        kept, winners = nms(
            Candidates(frame.boxes, scores, frame.classes), limits.nms_iou, limits.max_detections
        )
        return Tracked(
            frame.boxes.take(kept, 0),
            scores.take(kept),
            frame.classes.take(kept),
            _inherit_keys(tallies, kept, winners),
            np.zeros(len(kept), np.bool_),
        )


def chain_statistics(clip: Iterable[Candidates], tuning: Tuning | None = None) -> list[Floats]:
    """Describe each candidate's chain: (N, 5) for each frame, with `CHAIN_STATISTICS` as columns.

    A box that a chain took out of the pool gets that chain's figures, and its IoU with the chain's
    box as `overlap`. A box that no chain touched is its own chain, with an `overlap` of 0.
    """
    clip = list(clip)
    if not clip:
        return []
    frames = [_frame(candidates, step, 0) for step, candidates in enumerate(clip)]
    found = _search(frames, tuning or Tuning(), stop_at_single=False)
    rows = np.arange(len(found.owners))
    chains = found.whole[np.where(found.owners == NONE, rows, found.owners)]
    statistics = np.column_stack(
        [
            found.owners == rows,
            _overlaps(np.concatenate([frame.boxes for frame in frames]), found.owners),
            chains[:, _SUM] / chains[:, _LENGTH],
            chains[:, _MAX],
            np.log(chains[:, _LENGTH]),
        ]
    ).astype(np.float32)
    parts = np.split(statistics, np.cumsum([len(frame.boxes) for frame in frames])[:-1])
    return [part[_by_x1(given).argsort()] for part, given in zip(parts, clip, strict=True)]


def _by_x1(candidates: Candidates) -> Indices:
    return candidates.boxes[:, 0].argsort(kind="stable")


def _frame(candidates: Candidates, step: int, first_key: int) -> _Frame:
    order = _by_x1(candidates)
    tallies = _chains_of_one(candidates.scores.take(order), first_key)
    return _Frame(candidates.boxes.take(order, 0), candidates.classes.take(order), tallies, step)


def _search(frames: Sequence[_Frame], tuning: Tuning, stop_at_single: bool) -> _Search:
    boxes, classes, tallies, steps = zip(*frames, strict=True)
    all_classes = np.concatenate(classes)
    return _Search(
        *_search_classes(
            np.concatenate(boxes),
            all_classes,
            np.concatenate(tallies),
            np.array(steps).repeat([len(part) for part in classes]),
            all_classes.astype(np.uint16).argsort(kind="stable"),  # 16 bits get a radix sort
            np.float32(tuning.link_iou),
            np.float32(tuning.suppress_iou),
            stop_at_single,
        )
    )


@compiled
def _search_classes(
    boxes: Floats,
    classes: NDArray[np.int32],
    tallies: Tallies,
    steps: Indices,
    by_class: Indices,
    link_iou: np.float32,
    suppress_iou: np.float32,
    stop_at_single: bool,
) -> tuple[Indices, Tallies, Tallies]:
    """Search each class, and add up its chains. `tallies` is overwritten with the running ones."""
    count = len(classes)
    owners, lasts = np.empty(count, np.int64), np.empty(count, np.int64)
    whole = np.empty((count, 4), np.float64)
    start = 0
    for stop in range(1, count + 1):
        if stop < count and classes[by_class[stop]] == classes[by_class[start]]:
            continue
        rows, size, start = by_class[start:stop], stop - start, stop
        pool, gains = np.empty((4, size), np.float32).T, np.empty(size, np.float64)
        when, heads, takers = (
            np.empty(size, np.int64),
            np.empty(size, np.int64),
            np.empty(size, np.int64),
        )
        for box, row in enumerate(rows):
            pool[box, 0], pool[box, 1], pool[box, 2], pool[box, 3] = corners(boxes, row)
            gains[box], when[box] = tallies[row, _SUM], steps[row]
        find_chains(pool, gains, when, link_iou, suppress_iou, stop_at_single, heads, takers)
        for box, row in enumerate(rows):
            owners[row] = NONE if takers[box] == NONE else rows[takers[box]]
            if heads[box] == NONE:
                heads[box] = box
            if heads[box] != box:
                before = lasts[heads[box]]
                tallies[row, _SUM] += tallies[before, _SUM]
                tallies[row, _LENGTH] += tallies[before, _LENGTH]
                tallies[row, _MAX] = max(tallies[row, _MAX], tallies[before, _MAX])
                tallies[row, _KEY] = tallies[before, _KEY]
            lasts[heads[box]] = row
        for box, row in enumerate(rows):
            for column in range(4):
                whole[row, column] = tallies[lasts[heads[box]], column]
    return owners, tallies, whole


@compiled
def _chains_of_one(scores: Floats, first_key: int) -> Tallies:
    tallies = np.empty((len(scores), 4), np.float64)
    for row, score in enumerate(scores):
        tallies[row, _SUM] = tallies[row, _MAX] = score
        tallies[row, _LENGTH], tallies[row, _KEY] = 1, first_key + row
    return tallies


@compiled
def _reweigh(tallies: Tallies, classes: NDArray[np.int32], uses_max: NDArray[np.bool_]) -> Floats:
    scores = np.empty(len(classes), np.float32)
    for row, label in enumerate(classes):
        average = tallies[row, _SUM] / tallies[row, _LENGTH]
        scores[row] = tallies[row, _MAX] if uses_max[label] else average
    return scores


@compiled
def _inherit_keys(tallies: Tallies, kept: Indices, winners: Indices) -> Indices:
    """Give each kept box the key of the strongest chain among the boxes that it stands for.

    An average can sink a chain's box below a near-duplicate, which then wins NMS in its place.
    """
    strongest, keys = kept.copy(), np.empty(len(kept), np.int64)
    for row, winner in enumerate(winners):
        if winner >= 0 and tallies[row, _SUM] > tallies[strongest[winner], _SUM]:
            strongest[winner] = row
    for position, row in enumerate(strongest):
        keys[position] = tallies[row, _KEY]
    return keys


@compiled
def _overlaps(boxes: Floats, others: Indices) -> Floats:
    overlaps = np.zeros(len(others), np.float32)
    for row, other in enumerate(others):
        if other != NONE:
            overlaps[row] = iou(corners(boxes, row), corners(boxes, other))
    return overlaps
