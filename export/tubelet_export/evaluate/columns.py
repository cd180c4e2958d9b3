"""All the boxes to be scored, as flat arrays."""

from collections.abc import Mapping
from dataclasses import dataclass, fields
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from tubelet.detections import Detections
from tubelet.errors import InputError
from tubelet.formats import LabelledFrame, Truth
from tubelet_export.evaluate.frames import Pair
from tubelet_export.evaluate.names import Classes, join_classes


@dataclass(frozen=True)
class Boxes:
    """N boxes in frame order. Index it as you would an array."""

    frames: NDArray[np.int64]  # (N,): places in the list of scored frames
    classes: NDArray[np.int64]  # (N,)
    boxes: NDArray[np.float64]  # (N, 4): x1, y1, x2, y2 in pixels
    tracks: NDArray[np.int64]  # (N,)

    def __len__(self) -> int:
        return len(self.frames)

    def __getitem__(self, rows: Any) -> Self:
        return type(self)(*(getattr(self, column.name)[rows] for column in fields(self)))

    def within(self, frames: range) -> slice:
        return slice(*np.searchsorted(self.frames, [frames.start, frames.stop]))


@dataclass(frozen=True)
class FoundBoxes(Boxes):
    scores: NDArray[np.float32]


@dataclass(frozen=True)
class TrueBoxes(Boxes):
    difficult: NDArray[np.bool_]
    crowd: NDArray[np.bool_]
    distractor: NDArray[np.bool_]
    areas: NDArray[np.float64]

    @property
    def counted(self) -> NDArray[np.bool_]:
        return ~(self.difficult | self.crowd)


def gather(
    pairs: list[Pair], truth: Truth, class_map: Mapping[str, str]
) -> tuple[FoundBoxes, TrueBoxes, Classes]:
    """Flatten the frames. Detections of classes that the labels lack are left out."""
    nothing = Detections.of()
    found = [result.detections if result else nothing for _, result in pairs]
    labelled = [frame for frame, _ in pairs]
    found_names = [name for frame in found for name in frame.labels.tolist()]
    true_names = [name for frame in labelled for name in frame.labels.tolist()]
    classes = join_classes(set(true_names), set(found_names), truth, class_map)
    found_boxes = FoundBoxes(
        _frame_of_each(found),
        np.array([classes.found[name] for name in found_names], np.int64),
        _joined(found, "boxes").astype(np.float64),
        _joined(found, "tracks"),
        _joined(found, "scores"),
    )
    corners = [in_pixels(pair) for pair in pairs]
    true_boxes = TrueBoxes(
        _frame_of_each(labelled),
        np.array([classes.true[name] for name in true_names], np.int64),
        np.concatenate(corners, dtype=np.float64),
        _joined(labelled, "tracks"),
        _joined(labelled, "difficult"),
        _joined(labelled, "crowd"),
        _joined(labelled, "distractor"),
        np.concatenate(
            [
                (boxes[:, 2:] - boxes[:, :2]).prod(axis=1) if frame.areas is None else frame.areas
                for frame, boxes in zip(labelled, corners, strict=True)
            ]
        ),
    )
    return found_boxes[found_boxes.classes >= 0], true_boxes, classes


def _joined(frames: list[Detections] | list[LabelledFrame], column: str) -> NDArray[Any]:
    return np.concatenate([getattr(frame, column) for frame in frames])


def _frame_of_each(frames: list[Detections] | list[LabelledFrame]) -> NDArray[np.int64]:
    return np.repeat(np.arange(len(frames)), [len(frame.boxes) for frame in frames])


def in_pixels(pair: Pair) -> NDArray[np.floating]:
    """Return a frame's true boxes, scaled to the result's size if they are fractions."""
    frame, result = pair
    if not frame.relative or result is None or not len(result.detections):
        return frame.boxes
    if not result.width or not result.height:
        raise InputError(
            f"the labels of {frame.source} are fractions of the frame, but its image is not "
            "beside them and the detections do not give its size"
        )
    return frame.boxes * np.tile([result.width, result.height], 2)
