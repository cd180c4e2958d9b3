"""Numbers the tracks as they are first sent, and hands ids on by overlap where a link is lost."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from tubelet.detections import NO_TRACK
from tubelet_server.boxes import Floats, Indices, corners, iou
from tubelet_server.compiling import compiled
from tubelet_server.temporal.assignment import UNMATCHED, best_matching
from tubelet_server.temporal.frames import Tracked

_SAME_OBJECT_IOU = 0.3
_LONGEST_OUTAGE = 60.0  # seconds between two streams, past which no id is resumed
_LONGEST_GUESS = 0.5  # seconds for which a resumed track is taken to have kept its speed
_MOST_RESUMED = 4096  # tracks
_NO_KEY = -1

_ENTRY = np.dtype(
    [("key", "i8"), ("id", "i8"), ("label", "i8"), ("time", "f8"), ("box", "f4", (4,))]
)


class TrackIds:
    """Turns the keys by which a method knows its tracks into ids: 1, 2, 3 and so on.

    memory: seconds for which an id waits for its track to be seen again.
    by_overlap: whether any id that has lost its key may pass to a box in its place. Those of a
        resumed session always may.
    """

    def __init__(
        self,
        memory: float,
        by_overlap: bool,
        recent: Sequence[tuple[float, Tracked]],
        next_track: int,
    ) -> None:
        self._memory = memory
        self._by_overlap = by_overlap
        self._recent = recent
        self._entries = np.empty(0, _ENTRY)
        self._next = max([1, next_track, *(int(r.tracks.max(initial=0)) + 1 for _, r in recent)])

    def forget(self) -> None:
        """Let no id pass into a new scene."""
        self._entries, self._recent = self._entries[:0], ()

    def resume_at(self, time: float) -> None:
        """Take up the earlier stream's tracks at the source's `time`, which is 0 to `assign`."""
        latest: dict[int, tuple[float, int, Floats, Floats]] = {}
        for seen, result in self._recent:
            for box, _, label, track, _ in zip(*result, strict=True):
                speed = np.zeros(4, np.float32)
                if track in latest and seen > latest[track][0]:
                    speed = (box - latest[track][2]) / (seen - latest[track][0])
                latest[track] = (seen, label, box, speed)
        end = max((seen for seen, _ in self._recent), default=time)
        entries = [
            (_NO_KEY, track, label, seen - end, box + speed * _guessed(time - seen))
            for track, (seen, label, box, speed) in latest.items()
            if track > NO_TRACK and abs(time - end) <= _LONGEST_OUTAGE
        ]
        self._entries, self._recent = np.array(entries[-_MOST_RESUMED:], _ENTRY), ()

    def assign(self, time: float, frame: Tracked, sent: NDArray[np.bool_]) -> Indices:
        """Return an id for each key in `frame.tracks`. Only a box that is `sent` starts one."""
        ids, self._entries, self._next = _assign(
            self._entries,
            frame.boxes,
            frame.classes,
            frame.tracks,
            sent,
            time,
            self._memory,
            self._by_overlap,
            self._next,
        )
        return ids


def _guessed(seconds: float) -> float:
    return seconds if 0 < seconds <= _LONGEST_GUESS else 0.0


@compiled
def _assign(
    entries: np.ndarray,
    boxes: Floats,
    classes: NDArray[np.int32],
    keys: Indices,
    sent: NDArray[np.bool_],
    time: float,
    memory: float,
    by_overlap: bool,
    next_id: int,
) -> tuple[Indices, np.ndarray, int]:
    ids = np.empty(len(keys), np.int64)
    claimed = np.zeros(len(entries), np.bool_)
    strangers, count = np.empty(len(keys), np.int64), 0
    for row, key in enumerate(keys):
        ids[row] = NO_TRACK
        for index in range(len(entries)):
            if entries[index]["key"] == key:
                ids[row], claimed[index] = entries[index]["id"], True
                break
        if ids[row] == NO_TRACK and sent[row]:
            strangers[count] = row
            count += 1

    gains = np.empty((count, len(entries)), np.float64)
    for index in range(len(entries)):
        entry = entries[index]
        free = not claimed[index] and (by_overlap or entry["key"] == _NO_KEY)
        free = free and time - entry["time"] <= memory
        box = (entry["box"][0], entry["box"][1], entry["box"][2], entry["box"][3])
        for position in range(count):
            row, gains[position, index] = strangers[position], 0.0
            if free and classes[row] == entry["label"]:
                gains[position, index] = iou(corners(boxes, row), box) - _SAME_OBJECT_IOU
    for position, index in enumerate(best_matching(gains)):
        if index == UNMATCHED:
            ids[strangers[position]] = next_id
            next_id += 1
        else:
            ids[strangers[position]], claimed[index] = entries[index]["id"], True

    updated, count = np.empty(len(entries) + len(keys), entries.dtype), 0
    for row, key in enumerate(keys):
        if ids[row] != NO_TRACK:
            entry = updated[count]
            entry["key"], entry["id"] = key, ids[row]
            entry["label"], entry["time"] = classes[row], time
            for side in range(4):
                entry["box"][side] = boxes[row, side]
            count += 1
    for index in range(len(entries)):
        if not claimed[index] and time - entries[index]["time"] <= memory:
            updated[count] = entries[index]
            count += 1
    return ids, updated[:count], next_id
