"""Finds the faults in labelled frames before the first step, and names their files."""

from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from itertools import islice
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from PIL import ExifTags, Image

from tubelet.errors import InputError
from tubelet.files import growing
from tubelet.formats import LabelledFrame
from tubelet.media import read_image
from tubelet_export.data.video_frames import files_digest, with_images

MIN_SIDE = 1.0  # pixels; a smaller box teaches nothing
_FILES_AT_ONCE = 1024


def check_frames(frames: list[LabelledFrame], cache: Path) -> tuple[list[LabelledFrame], list[str]]:
    """Return the frames, each with an image file, its size as shown and boxes to match, and notes.

    Raises InputError for the first faulty frame, with a count of the others.
    """
    frames = with_images(frames, cache)
    _refuse([_missing(frame) for frame in frames if not (frame.image and frame.image.is_file())])
    checked, faults = [], []
    skipped: dict[str, list[str]] = defaultdict(list)
    for frame, (height, width) in zip(frames, _shown_sizes(frames, cache), strict=True):
        try:
            checked.append(_upright(frame, width, height))
            for reason in _unusable_boxes(checked[-1]):
                skipped[reason].append(name_of(frame))
        except InputError as fault:
            faults.append(f"{name_of(frame)}: {fault}")
    _refuse(faults)
    return checked, [
        f"{len(names):,} box(es) {reason} are left out, the first in {names[0]}"
        for reason, names in skipped.items()
    ]


def image_of(frame: LabelledFrame) -> Path:
    assert frame.image is not None, "only checked frames are used"
    return frame.image


def name_of(frame: LabelledFrame) -> str:
    if frame.video is not None and frame.frame is not None:
        return f"{frame.video}, frame {frame.frame + 1}"
    return str(frame.image)


def visible_sides(frame: LabelledFrame) -> NDArray[np.float32]:
    """The shorter side (N,) of the part of each box that is inside the frame."""
    inside = frame.boxes.clip(0, [frame.width, frame.height] * 2)
    return (inside[:, 2:] - inside[:, :2]).min(axis=1)


def _refuse(faults: list[str]) -> None:
    if faults:
        others = f" ({len(faults) - 1:,} more frame(s) have faults)" if faults[1:] else ""
        raise InputError(faults[0] + others)


def _missing(frame: LabelledFrame) -> str:
    if frame.image is not None:
        return f"{frame.image} is labelled, but does not exist"
    where = frame.source if frame.frame is None else f"frame {frame.frame} of {frame.source}"
    return f"{where} is labelled, but its image was not found beside the labels"


def _shown_sizes(frames: list[LabelledFrame], cache: Path) -> list[list[int]]:
    """Decode every image, as only that finds a truncated one. A resumed run reads the answer."""
    images = [image_of(frame) for frame in frames]
    known = cache / f"{files_digest(images)}.npy"
    if not known.is_file():
        answers: list[tuple[int, ...] | str] = []
        waiting = iter(images)
        with ThreadPoolExecutor() as pool:
            while some := list(islice(waiting, _FILES_AT_ONCE)):
                answers += pool.map(_size_or_fault, some)
        _refuse([answer for answer in answers if isinstance(answer, str)])
        with growing(known) as partial, partial.open("wb") as file:
            np.save(file, np.array(answers))
    return np.load(known).tolist()


def _size_or_fault(image: Path) -> tuple[int, ...] | str:
    try:
        return read_image(image).shape[:2]
    except InputError as fault:
        return str(fault)


def _upright(frame: LabelledFrame, width: int, height: int) -> LabelledFrame:
    boxes = frame.boxes
    if frame.relative:
        boxes = boxes * np.array([width, height] * 2, np.float32)
    elif frame.width and frame.height and (frame.width, frame.height) != (width, height):
        with Image.open(image_of(frame)) as image:
            orientation = image.getexif().get(ExifTags.Base.Orientation)
        if (frame.width, frame.height) != (height, width) or orientation not in (5, 6, 7, 8):
            raise InputError(
                f"it is {width}x{height}, but was labelled at {frame.width}x{frame.height}. "
                "Was it resized or turned afterwards?"
            )
        # Some tools record the stored size, but draw on the turned image: their boxes stick out.
        if (boxes[:, 2:] <= [height + 1, width + 1]).all():
            boxes = _turned(boxes, orientation, width, height)
    return replace(frame, boxes=boxes, width=width, height=height, relative=False)


def _turned(
    boxes: NDArray[np.float32], orientation: int, width: int, height: int
) -> NDArray[np.float32]:
    """Move boxes from an image as stored to the image as shown, for EXIF orientations 5 to 8."""
    top, left, bottom, right = boxes.T
    if orientation in (6, 7):
        left, right = width - right, width - left
    if orientation in (7, 8):
        top, bottom = height - bottom, height - top
    return np.stack([left, top, right, bottom], axis=1)


def _unusable_boxes(frame: LabelledFrame) -> list[str]:
    """Return a reason for each box that is left out. Raise InputError where that hides a fault."""
    boxes = frame.boxes
    tiny = (boxes[:, 2:] - boxes[:, :2]).min(axis=1) < MIN_SIDE
    if len(boxes) and tiny.all() and np.abs(boxes).max() <= 2 and (boxes % 1).any():
        raise InputError("its boxes look like fractions of the image, but must be in pixels")
    outside = ~tiny & (visible_sides(frame) <= 0)
    if frame.frame is None and outside.any():  # a track may leave its clip's picture
        raise InputError(
            f"the {frame.labels[outside][0]} at {boxes[outside][0].tolist()} lies outside the "
            f"image, which is {frame.width}x{frame.height}"
        )
    return ["with no size"] * int(tiny.sum()) + ["outside their frame"] * int(outside.sum())
