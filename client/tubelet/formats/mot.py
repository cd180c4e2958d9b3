"""MOTChallenge sequences: detections, labels and `seqinfo.ini`."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path
from typing import IO

import numpy as np
import orjson
from numpy.typing import NDArray

from tubelet.detections import Detections, Result
from tubelet.errors import InputError
from tubelet.formats.finding import files_like, images_in
from tubelet.formats.geometry import sized_boxes
from tubelet.formats.labels import LabelledFrame, Truth, classes_in
from tubelet.formats.mot_rows import Rows, read_rows
from tubelet.formats.text import blaming, read_lines, read_names, whole
from tubelet.media.folders import media_files

PERSON = "person"  # the class of a row that names none
LABELS_SUFFIX = ".labels.txt"
_DISTRACTORS = (2, 7, 8, 12)  # on a vehicle, static, a look-alike, a reflection


@dataclass(frozen=True)
class Sequence:
    """What `seqinfo.ini` says. Numbers are 0 where unknown."""

    name: str
    folder: Path
    fps: float = 0
    length: int = 0  # frames
    width: int = 0
    height: int = 0
    image_folder: str = "img1"


def find_sequence(rows: Path) -> Sequence:
    """Describe the sequence that a file of rows belongs to."""
    folder = rows.absolute().parent
    if folder.name.lower() in ("det", "gt"):
        folder = folder.parent
    name = folder.name if rows.stem.lower() in ("det", "gt") else rows.stem
    path = next(iter(files_like(folder, "seqinfo.ini")), None)
    if path is None:
        return Sequence(name, folder)
    pairs = (line.replace(":", "=", 1).partition("=") for _, line in read_lines(path))
    info = {key.strip().lower(): value.strip().strip("\"'") for key, _, value in pairs}
    with blaming(path):
        if not info.keys() & {"framerate", "seqlength"}:
            raise ValueError("it has neither a frameRate nor a seqLength")
        fps = float(info.get("framerate", "").replace(",", ".") or 0)
        sizes = [whole(info.get(key) or 0, key) for key in ("seqlength", "imwidth", "imheight")]
        if not 0 <= fps < math.inf or min(sizes) < 0:
            raise ValueError("the frame rate, the length and the size must be above 0")
    length, width, height = sizes
    return Sequence(folder.name, folder, fps, length, width, height, info.get("imdir", "img1"))


class MotWriter:
    """Writes one sequence.

    MOT has no class names. People get -1 in the eighth column, as MOT's tools expect. Other
    classes get a number from 2, which is their line in `NAME.labels.txt`.
    """

    def __init__(self, file: IO[bytes], path: Path) -> None:
        self._file = file
        self._path = path
        self._partial_names = path.with_suffix(f"{LABELS_SUFFIX}.partial")
        self._numbers = {PERSON: -1}
        self._last_frame = -1

    def write(self, result: Result) -> None:
        if result.frame <= self._last_frame:
            raise InputError(
                f"a MOT file holds one sequence, so {result.source} cannot follow another in "
                f"{self._path}. Write .jsonl, or one file for each source."
            )
        self._last_frame = result.frame
        found = result.detections
        rows = [
            (result.frame + 1, track or -1, *box, score, self._number(label), -1, -1)
            for track, box, score, label in zip(
                found.tracks.tolist(),
                sized_boxes(found.boxes).tolist(),
                found.scores,
                found.labels.tolist(),
                strict=True,
            )
        ]
        if rows:  # as JSON, since that prints numbers several times faster than Python does
            text = orjson.dumps(rows, option=orjson.OPT_SERIALIZE_NUMPY)
            self._file.write(text[2:-2].replace(b"],[", b"\n") + b"\n")
            self._file.flush()

    def finish(self) -> None:
        """Put the names in place. Until then, those there may belong to an older file."""
        if len(self._numbers) > 1:
            self._partial_names.replace(self._path.with_suffix(LABELS_SUFFIX))

    def _number(self, label: str) -> int:
        if label not in self._numbers:
            self._numbers[label] = len(self._numbers) + 1
            names = "".join(f"{' '.join(name.split()) or '?'}\n" for name in self._numbers)
            self._partial_names.write_text(names, encoding="utf-8")
        return self._numbers[label]


def read_results(path: Path, sequence: Sequence, fps: float) -> Iterator[Result]:
    rows = read_rows(path, sequence.length)
    labels = _class_names(rows, path.with_suffix(LABELS_SUFFIX))
    filled = np.zeros(len(labels), np.bool_)
    for frame, part in rows.by_frame(sequence.length):
        found = Detections(
            rows.boxes[part], rows.scores[part], labels[part], rows.tracks[part], filled[part]
        )
        yield Result(sequence.name, frame, frame / fps, sequence.width, sequence.height, found)


def read_labels(files: list[Path]) -> Truth:
    frames = [frame for path in files for frame in _labelled_frames(path)]
    return Truth(frames, classes_in(frames), "mot", {"1": PERSON})


def _labelled_frames(path: Path) -> Iterator[LabelledFrame]:
    sequence = find_sequence(path)
    rows = read_rows(path, sequence.length)
    names = path.with_name("labels.txt")  # as CVAT writes it
    labels, classes = np.full(len(rows.frames), PERSON), np.ones_like(rows.frames)
    if names.is_file() and names != path and not _names_mot_classes(names):
        labels = _class_names(rows, names)
    elif rows.classes is not None:
        classes = rows.classes
    distractor = np.isin(classes, _DISTRACTORS)
    kept = (classes == 1) | distractor
    if len(kept) and not kept.any():
        raise InputError(f"{path} has no row of class 1. Name its classes, one a line, in {names}.")
    images = images_in(sequence.folder / sequence.image_folder)
    difficult = (rows.scores == 0) | distractor
    _, videos = media_files(sequence.folder.iterdir())
    listed = [*rows.by_frame(sequence.length), (sequence.length, slice(0))]
    for (frame, part), (following, _) in pairwise(listed):
        chosen = part.start + np.flatnonzero(kept[part])
        yield LabelledFrame(
            sequence.name,
            frame,
            rows.boxes[chosen],
            labels[chosen],
            rows.tracks[chosen],
            difficult=difficult[chosen],
            crowd=np.zeros(len(chosen), np.bool_),
            distractor=distractor[chosen],
            bystanders=rows.boxes[part][~kept[part]],
            width=sequence.width,
            height=sequence.height,
            image=images.get(f"{frame + 1:06}") or images.get(f"{frame + 1:08}"),
            video=videos[0] if len(videos) == 1 else None,
            image_id=frame + 1,
            empty_after=max(following - frame - 1, 0),
        )


def _names_mot_classes(path: Path) -> bool:
    return read_names(path)[:2] == ["pedestrian", "person_on_vehicle"]


def _class_names(rows: Rows, names_file: Path) -> NDArray[np.str_]:
    """Name each row's class. A number that nothing names stands for itself."""
    if rows.classes is None:
        return np.full(len(rows.frames), PERSON)
    numbers, places = np.unique(rows.classes, return_inverse=True)
    names = {-1: PERSON, 0 if 0 in numbers else 1: PERSON}
    if names_file.is_file():
        names |= dict(enumerate(read_names(names_file), 1))
    return np.array([names.get(number, str(number)) for number in numbers.tolist()])[places]
