"""The rows of a MOTChallenge file: frame, id, left, top, width, height, score, and more."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from tubelet.errors import InputError
from tubelet.formats.geometry import MAX_COORDINATE, corners
from tubelet.formats.text import Table, read_table

# A gap yields this many empty frames at most. Times still show its whole length.
MAX_EMPTY_RUN = 10_000
# A file may have this many empty frames, and this many more for each frame that has rows.
_FREE_EMPTY_FRAMES, _EMPTY_FRAMES_EACH = 200_000, 1_000

_HEADINGS = (
    r"frame(id|no|num|number|index|idx)?",
    r"(track|object|obj|target)?id|track|identity",
    r"(bb|bbox)?(left|x|x1|xmin)",
    r"(bb|bbox)?(top|y|y1|ymin)",
    r"(bb|bbox)?(width|w)",
    r"(bb|bbox)?(height|h)",
    r"conf|confidence|score|flag",
)


@dataclass(frozen=True)
class Rows:
    """N rows, sorted by frame."""

    frames: NDArray[np.int64]  # (N,), from 0
    tracks: NDArray[np.int64]  # (N,), from 1, or NO_TRACK
    boxes: NDArray[np.float32]  # (N, 4): x1, y1, x2, y2
    scores: NDArray[np.float32]  # (N,); in labels, 0 marks a row that counts neither way
    classes: NDArray[np.int64] | None  # (N,); None where the eighth column is something else

    def by_frame(self, length: int) -> Iterator[tuple[int, slice]]:
        """Yield each frame with its rows, empty frames too, for at least `length` frames."""
        numbers, starts = np.unique(self.frames, return_index=True)
        stops = np.searchsorted(self.frames, numbers, side="right")
        following = 0
        for frame, start, stop in zip(numbers.tolist(), starts, stops, strict=True):
            yield from _empty_frames(following, frame)
            yield frame, slice(start, stop)
            following = frame + 1
        yield from _empty_frames(following, length)


def read_rows(path: Path, length: int) -> Rows:
    """Read and check a file. `length` is the sequence's, in frames, or 0 if unknown."""
    table = read_table(path, min_columns=6)
    values = _in_standard_order(table, path)
    frames, ids = values[:, 0], values[:, 1]
    faults = {
        "the frame and the id must be whole numbers": (frames % 1 != 0) | (ids % 1 != 0),
        "MOT frames count from 1": frames < 1,
        f"the frame is past the sequence's end, which seqinfo.ini puts at {length}": (
            frames > (length or np.inf)
        ),
        "the box is inverted: its width or height is negative": (values[:, 4:6] < 0).any(axis=1),
        "a value is far too large": (np.abs(values[:, :7]) > MAX_COORDINATE / 2).any(axis=1),
    }
    for fault, rows in faults.items():
        if rows.any():
            raise InputError(f"{path}, line {table.lines[rows][0]}: {fault}")
    _check_gaps(frames, table, path)
    tracks = _tracks(frames, ids.astype(np.int64))
    order = np.argsort(frames, kind="stable")
    values = values[order]
    scores = values[:, 6] if values.shape[1] > 6 else np.ones(len(values))
    return Rows(
        values[:, 0].astype(np.int64) - 1,
        tracks[order],
        corners(values[:, 2:6], sized=True),
        (np.ones(len(values)) if (scores == -1).all() else scores).astype(np.float32),
        _classes(values),
    )


def _check_gaps(frames: NDArray[np.float64], table: Table, path: Path) -> None:
    numbers, rows = np.unique(frames, return_index=True)
    gaps = np.diff(numbers, prepend=0) - 1
    if gaps.clip(max=MAX_EMPTY_RUN).sum() > _FREE_EMPTY_FRAMES + _EMPTY_FRAMES_EACH * len(gaps):
        raise InputError(
            f"{path}, line {table.lines[rows[gaps.argmax()]]}: {gaps.max():,.0f} frames before "
            "this one are empty, as nearly all are. The first column must count frames, not time."
        )


def _empty_frames(start: int, stop: int) -> Iterator[tuple[int, slice]]:
    for frame in range(start, min(stop, start + MAX_EMPTY_RUN)):
        yield frame, slice(0, 0)


def _in_standard_order(table: Table, path: Path) -> NDArray[np.float64]:
    """Follow the header, if there is one: a spreadsheet may have moved or added columns."""
    if len(table.header) != table.values.shape[1]:
        return table.values
    headings = [re.sub(r"[^a-z0-9]", "", cell.lower()) for cell in table.header]
    if {"x2", "xmax", "right"} & set(headings):
        raise InputError(f"{path}: the header names corners, but MOT has left, top, width, height")
    places = []
    for pattern in _HEADINGS:
        named = [place for place, heading in enumerate(headings) if re.fullmatch(pattern, heading)]
        # MOT15's last columns are called x, y and z, so a longer name is the better one.
        places += sorted(named, key=lambda place: len(headings[place]) == 1)[:1]
        if not named and pattern != _HEADINGS[-1]:
            return table.values
    others = [place for place, heading in enumerate(headings) if heading and place not in places]
    return table.values[:, places + others]


def _tracks(frames: NDArray[np.float64], ids: NDArray[np.int64]) -> NDArray[np.int64]:
    # Detectors fill the column with -1, with one other number, or with the row's number.
    shared_frames = len(np.unique(frames)) < len(frames)
    steps = np.diff(ids)
    if shared_frames and ((steps == 0).all() or ((steps == 1).all() and np.ptp(frames) > 1)):
        return np.zeros_like(ids)
    counts_from_zero = (ids == 0).any() and (ids > 0).any()
    return np.maximum(ids + counts_from_zero, 0)


def _classes(values: NDArray[np.float64]) -> NDArray[np.int64] | None:
    # MOT16 has class and visibility where MOT15 has a position in the world: x, y and z.
    if values.shape[1] < 8 or (values[:, 7] % 1).any() or (values[:, 7] == -1).all():
        return None
    if values.shape[1] > 9 and (values[:, 9] != -1).any():
        return None
    return values[:, 7].clip(-1, MAX_COORDINATE).astype(np.int64)
