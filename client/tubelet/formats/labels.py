"""True boxes, whatever format they came in."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray


@dataclass(frozen=True, eq=False)
class LabelledFrame:
    """A still, or a frame of a clip, with its N true boxes."""

    source: str  # a clip's name, or a still's file name (with its folders, where the labels say)
    frame: int | None  # from 0 in its clip; None for a still
    boxes: NDArray[np.float32]  # (N, 4): x1, y1, x2, y2 in pixels, from 0
    labels: NDArray[np.str_]  # (N,): class names
    tracks: NDArray[np.int64]  # (N,): ids from 1, or NO_TRACK
    difficult: NDArray[np.bool_]  # (N,): counts neither way
    crowd: NDArray[np.bool_]  # (N,): a region of many objects, which counts neither way
    distractor: NDArray[np.bool_]  # (N,): of MOT's look-alike classes; also `difficult`
    # (M, 4): boxes of MOT's other classes. They only keep a track from matching a distractor.
    bystanders: NDArray[np.float32] | None = None
    areas: NDArray[np.float64] | None = None  # (N,): COCO's areas of masks, in pixels
    width: int = 0  # pixels; 0 where unknown
    height: int = 0
    relative: bool = False  # YOLO labels without their image: boxes are fractions of the frame
    image: Path | None = None  # None where no such file was found
    video: Path | None = None  # the clip's video, where its frames are not image files
    image_id: int | str | None = None  # what a bare list of COCO results would call it
    # The frames after this one that are labelled as empty too, but are too many to list.
    empty_after: int = 0

    @classmethod
    def of(
        cls,
        source: str,
        frame: int | None,
        boxes: ArrayLike = (),
        labels: ArrayLike = (),
        tracks: ArrayLike | None = None,
        difficult: ArrayLike | None = None,
        crowd: ArrayLike | None = None,
        distractor: ArrayLike | None = None,
        **others: Any,
    ) -> LabelledFrame:
        """Build from lists or arrays.

        >>> LabelledFrame.of("cat.jpg", None, [[0, 0, 4, 4]], ["cat"]).difficult.tolist()
        [False]
        """
        corners = np.asarray(boxes, np.float32).reshape(-1, 4)
        blank = np.zeros(len(corners))
        return cls(
            source,
            frame,
            corners,
            np.asarray(labels, np.str_),
            np.asarray(blank if tracks is None else tracks, np.int64),
            np.asarray(blank if difficult is None else difficult, np.bool_),
            np.asarray(blank if crowd is None else crowd, np.bool_),
            np.asarray(blank if distractor is None else distractor, np.bool_),
            **others,
        )


@dataclass(frozen=True, eq=False)
class Truth:
    frames: list[LabelledFrame]  # a clip's frames are together, and in order
    classes: tuple[str, ...]  # in the labels' own order where they have one, else sorted
    protocol: str = "voc12"  # the usual way to score this format
    class_ids: dict[str, str] = field(default_factory=dict)  # names, by the format's own ids


def classes_in(frames: list[LabelledFrame]) -> tuple[str, ...]:
    return tuple(sorted({label for frame in frames for label in frame.labels.tolist()}))
