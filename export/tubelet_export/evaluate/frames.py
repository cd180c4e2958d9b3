"""Finds the labelled frame that each result is of, and says what does not line up."""

import os
import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import replace
from functools import lru_cache
from pathlib import Path, PurePosixPath
from unicodedata import normalize

from tubelet.detections import Result
from tubelet.errors import InputError
from tubelet.formats import LabelledFrame
from tubelet.media.folders import is_image, media_files

Pair = tuple[LabelledFrame, Result | None]

_CVAT_FRAME = re.compile(r"frame_(\d+)")  # how CVAT names the frames of a video, from 0


def pair_frames(
    results: Iterable[Result], labelled: list[LabelledFrame]
) -> tuple[list[Pair], list[str]]:
    """Return the frames to score, in the labels' order, and the warnings.

    A clip with no result at all is left out. Any other frame without one counts as all missed.
    """
    by_source: dict[str, list[Result]] = defaultdict(list)
    for result in results:
        by_source[result.source].append(result)
    if not by_source:
        return [(frame, None) for frame in labelled], ["the detections hold no frames"]
    labelled = list(labelled)  # the index adds to it
    index = _Index(labelled, lone_source=len(by_source) == 1)
    found: dict[int, tuple[int, Result]] = {}
    for source, frames in by_source.items():
        for result, (row, closeness) in zip(frames, index.find(source, frames), strict=True):
            if row is None or (row in found and found[row][0] > closeness):
                continue
            if row in found and found[row][0] == closeness:
                raise InputError(
                    f"both {_name(found[row][1])} and {_name(result)} line up with the labels of "
                    f"{_name(labelled[row])}. Score them apart."
                )
            found[row] = closeness, result
    if not found:
        raise InputError(
            f"no frame of the detections lines up with the labels. The detections are of "
            f"{some(list(by_source))}; the labels are of {some(_sources(labelled))}."
        )
    scored_clips = {labelled[row].source for row in found}
    pairs = [
        (labelled[row], found[row][1] if row in found else None)
        for row in index.rows_in_order()
        if labelled[row].frame is None or labelled[row].source in scored_clips
    ]
    absent = _sources(f for f in labelled if f.frame is not None and f.source not in scored_clips)
    return pairs, _warnings(pairs, [r for frames in by_source.values() for r in frames], absent)


def some(names: Sequence[str], limit: int = 3) -> str:
    """List the first few names."""
    more = f" and {len(names) - limit:,} more" if len(names) > limit else ""
    return ", ".join(names[:limit]) + more


class _Index:
    """The labelled frames' rows, by each name that a result may know them under."""

    def __init__(self, labelled: list[LabelledFrame], lone_source: bool) -> None:
        self._labelled = labelled
        self._lone_source = lone_source
        self._clips: dict[str, dict[int, int]] = defaultdict(dict)
        self._clip_images: dict[tuple[str, str], int] = {}
        self._stills: dict[tuple[str, ...], list[int]] = defaultdict(list)
        self._ids: dict[int | str, list[int]] = defaultdict(list)
        self._video_stills: dict[int, int] = {}
        self._stretches: dict[str, dict[range, int]] = defaultdict(dict)  # empty, and not listed
        self._places = [(row, 0) for row in range(len(labelled))]
        for row, frame in enumerate(labelled):
            parts = _parts(frame.source)
            if frame.frame is None:
                self._add_still(row, parts)
            else:
                self._clips[frame.source][frame.frame] = row
                if frame.empty_after:
                    stretch = range(frame.frame + 1, frame.frame + 1 + frame.empty_after)
                    self._stretches[frame.source][stretch] = row
                number = frame.image_id if isinstance(frame.image_id, int) else frame.frame
                stem = _folded(frame.image.stem) if frame.image else f"{number:06}"
                self._clip_images[frame.source, stem] = row
            digits = parts[-1].replace("_", "")  # converters turn 2007_000027 into a number
            if frame.image_id is not None:
                self._ids[frame.image_id].append(row)
            elif frame.frame is None and digits.isdecimal():
                self._ids[int(digits)].append(row)
        self._clip_names = {_parts(clip)[-1]: clip for clip in self._clips}
        self._clip_names |= {_folded(clip): clip for clip in self._clips}

    def find(self, source: str, results: list[Result]) -> list[tuple[int | None, int]]:
        """Return each result's row, and how closely its name fits."""
        parts = _parts(source)
        if source.lower().endswith(".json"):  # a bare list of COCO results
            return [(self._only(self._ids.get(r.frame, []), _name(r)), 0) for r in results]
        if source in self._clips:
            return [(self._in_clip(source, r.frame), len(parts) + 1) for r in results]
        if parts[-1:] in self._stills and (len(results) == 1 or _is_image(source)):
            return [self._find_still(source)] * len(results)
        if source in self._ids:
            return [(self._only(self._ids[source], source), 0)] * len(results)
        named = (self._clip_names[part] for part in reversed(parts) if part in self._clip_names)
        clip = next(named, None)
        if _is_image(source) and len(results) == 1:
            clip = clip or (next(iter(self._clips)) if len(self._clips) == 1 else "")
            return [(self._clip_images.get((clip, parts[-1])), int(_folded(clip) in parts))]
        if not clip and self._stills and os.path.isdir(source):  # noqa: PTH112 (never raises)
            images, _ = media_files(Path(source).iterdir())  # as `detect --sequence` read them
            stills = {n: self._find_still(str(image)) for n, image in enumerate(images)}
            return [stills.get(result.frame, (None, 0)) for result in results]
        if clip is None and self._lone_source and len(self._clips) <= 1:
            if not self._clips:
                return [(self._video_stills.get(result.frame), 1) for result in results]
            (clip,) = self._clips
        return [(None if clip is None else self._in_clip(clip, r.frame), 1) for r in results]

    def rows_in_order(self) -> list[int]:
        return sorted(range(len(self._places)), key=self._places.__getitem__)

    def _in_clip(self, clip: str, frame: int) -> int | None:
        """Return a frame's row. One in a long empty stretch gets its row now."""
        rows = self._clips[clip]
        for stretch, row in self._stretches[clip].items():
            if frame in stretch and frame not in rows:
                rows[frame] = len(self._labelled)
                self._labelled.append(replace(self._labelled[row], frame=frame, empty_after=0))
                self._places.append((row, frame))
        return rows.get(frame)

    def _add_still(self, row: int, parts: tuple[str, ...]) -> None:
        for depth in range(1, len(parts) + 1):
            self._stills[parts[-depth:]].append(row)
        if numbered := _CVAT_FRAME.fullmatch(parts[-1]):
            self._video_stills[int(numbered[1])] = row

    def _find_still(self, source: str) -> tuple[int | None, int]:
        """Return the still whose path shares the most last parts with `source`, and their count."""
        parts = _parts(source)
        for depth in range(len(parts), 0, -1):
            if parts[-depth:] in self._stills:
                return self._only(self._stills[parts[-depth:]], source), depth
        return None, 0

    def _only(self, rows: list[int], name: str) -> int | None:
        if len(rows) > 1:
            rivals = [_name(self._labelled[row]) for row in rows]
            raise InputError(f"{name} could be any of the labelled frames {some(rivals)}")
        return rows[0] if rows else None


def _warnings(pairs: list[Pair], results: list[Result], absent_clips: list[str]) -> list[str]:
    answered = [(frame, result) for frame, result in pairs if result]
    used = {id(result) for _, result in answered}
    statuses = Counter(result.status for _, result in answered if result.status != "ok")
    groups = {
        "labelled clips that are not in the detections, and are left out": absent_clips,
        "frames that have no labels, and are left out": [
            _name(result) for result in results if id(result) not in used
        ],
        "labelled frames that are not in the detections, and count as missed": [
            _name(frame) for frame, result in pairs if result is None
        ],
        f"frames that were {' or '.join(statuses)}, and count as missed": [
            _name(result) for _, result in answered if result.status != "ok"
        ],
        "frames whose size differs from their labels'": [
            f"{_name(r)} ({r.width}x{r.height}, labelled at {f.width}x{f.height})"
            for f, r in answered
            if f.width and r.width and (f.width, f.height) != (r.width, r.height)
        ],
    }
    return [f"{what} ({len(names):,}): {some(names)}" for what, names in groups.items() if names]


def _folded(name: str) -> str:
    """Drop letter case, and the difference between macOS's accents and other systems'."""
    return normalize("NFC", name).casefold()


@lru_cache  # a clip's frames all have one source
def _parts(source: str) -> tuple[str, ...]:
    """Split a path from any system, folded and without the file's suffix."""
    path = PurePosixPath(_folded(source).replace("\\", "/"))
    has_suffix = re.fullmatch(r"\.[a-z][a-z0-9]{1,3}", path.suffix)
    return (*path.parent.parts, path.stem if has_suffix else path.name)


@lru_cache
def _is_image(source: str) -> bool:
    return is_image(Path(source))


def _name(frame: LabelledFrame | Result) -> str:
    still = frame.frame is None or _is_image(frame.source)
    return frame.source if still else f"{frame.source} frame {frame.frame}"


def _sources(frames: Iterable[LabelledFrame]) -> list[str]:
    return list(dict.fromkeys(frame.source for frame in frames))
