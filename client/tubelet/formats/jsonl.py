"""Tubelet's own format: a line of JSON for each frame."""

import math
from collections import defaultdict
from collections.abc import Iterator
from datetime import datetime
from pathlib import Path
from typing import IO, Any, get_args

import numpy as np
import orjson

from tubelet.detections import Detections, Result, Status
from tubelet.errors import InputError
from tubelet.formats.geometry import checked_scores, corners
from tubelet.formats.text import blaming, class_name, flag, read_lines, whole

_STATUSES = get_args(Status)


class JsonlWriter:
    """Writes each float32 with the fewest digits that read back the same."""

    def __init__(self, file: IO[bytes]) -> None:
        self._file = file

    def write(self, result: Result) -> None:
        found = result.detections
        line = frame_fields(result)
        line["detections"] = [
            {
                "label": label,
                "score": score,
                "box": box,
                "track": track or None,
                "interpolated": gap,
            }
            for label, score, box, track, gap in zip(
                found.labels.tolist(),
                found.scores,
                np.ascontiguousarray(found.boxes),
                found.tracks.tolist(),
                found.interpolated.tolist(),
                strict=True,
            )
        ]
        options = orjson.OPT_SERIALIZE_NUMPY | orjson.OPT_APPEND_NEWLINE
        self._file.write(orjson.dumps(line, option=options))
        self._file.flush()  # a pipe gets each frame at once, and a killed run keeps whole lines


def frame_fields(result: Result) -> dict[str, Any]:
    """Return all that describes a frame but its boxes."""
    fields: dict[str, Any] = {
        # A file name need not be valid Unicode, but JSON must be.
        "source": result.source.encode(errors="backslashreplace").decode(),
        "frame": result.frame,
        "time": result.time,
        "width": result.width,
        "height": result.height,
        "status": result.status,
        "stage": result.stage,
    }
    if result.error:
        fields["error"] = result.error.encode(errors="backslashreplace").decode()
    if result.received:
        fields["received"] = result.received.isoformat()
    return fields


def parse_frame(fields: dict[str, Any], found: Detections, fps: float) -> Result:
    """Undo `frame_fields`. Only the source and the frame must be there."""
    frame = whole(fields["frame"], "frame")
    time = frame / fps if fields.get("time") is None else float(fields["time"])
    status: Any = (fields.get("status") or "ok").strip().lower()
    if frame < 0 or not math.isfinite(time):
        raise ValueError(f"frames count from 0 and have a finite time, unlike {frame} at {time} s")
    if status not in _STATUSES:
        raise ValueError(f"the status must be one of {', '.join(_STATUSES)}, not {status!r}")
    return Result(
        str(fields["source"]),
        frame,
        time,
        whole(fields.get("width") or 0, "width"),
        whole(fields.get("height") or 0, "height"),
        found,
        status,
        str(fields.get("error") or ""),
        str(fields.get("stage") or ""),
        datetime.fromisoformat(fields["received"]) if fields.get("received") else None,
    )


def read_results(path: Path, fps: float) -> Iterator[Result]:
    """Stream a file that is in order. One that is not is sorted in memory."""
    if path.is_file() and _in_order(path):
        yield from (result for _, result in _numbered_results(path, fps))
        return
    sources: dict[str, dict[int, Result]] = defaultdict(dict)
    for number, result in _numbered_results(path, fps):
        if sources[result.source].setdefault(result.frame, result) is not result:
            raise InputError(
                f"{path}, line {number}: frame {result.frame} of {result.source} comes twice"
            )
    for frames in sources.values():
        yield from (frames[frame] for frame in sorted(frames))


def _in_order(path: Path) -> bool:
    finished: set[str | None] = set()
    source, last = None, -1
    for number, line in read_lines(path):
        with blaming(f"{path}, line {number}"):
            fields = _parse_line(line, path)
            if fields["source"] != source:
                finished.add(source)
                source, last = fields["source"], -1
            frame = whole(fields["frame"], "frame")
            if frame <= last or source in finished:
                return False
            last = frame
    return True


def _numbered_results(path: Path, fps: float) -> Iterator[tuple[int, Result]]:
    for number, line in read_lines(path):
        with blaming(f"{path}, line {number}"):
            fields = _parse_line(line, path)
            result = parse_frame(fields, _parse_boxes(fields["detections"] or []), fps)
        yield number, result


def _parse_line(line: str, path: Path) -> dict[str, Any]:
    fields = orjson.loads(line)
    if not isinstance(fields, dict):
        raise ValueError("each line must be one JSON object, for one frame")
    fields.setdefault("source", path.stem)
    return fields


def _parse_boxes(rows: list[dict[str, Any]]) -> Detections:
    return Detections.of(
        corners([row["box"] for row in rows]),
        checked_scores([row["score"] for row in rows]),
        [class_name(row["label"]) for row in rows],
        [max(whole(track, "track"), 0) if (track := row.get("track")) else 0 for row in rows],
        [flag(filled) if (filled := row.get("interpolated")) else False for row in rows],
    )
