"""What the detector found in one frame."""

from collections.abc import Sequence
from dataclasses import dataclass, field, fields
from datetime import datetime
from typing import TYPE_CHECKING, Any, Literal
from zlib import crc32

import numpy as np
from numpy.typing import ArrayLike, NDArray

if TYPE_CHECKING:
    import supervision

Status = Literal["ok", "invalid", "dropped"]

DEFAULT_MIN_SCORE = 0.3
NO_TRACK = 0


@dataclass(frozen=True, eq=False)
class Detections:
    """N boxes, as parallel arrays. Index it as you would an array.

    >>> found = Detections.of([[0, 0, 4, 4], [2, 2, 9, 9]], [0.9, 0.4], ["cat", "dog"])
    >>> found[found.scores > 0.5].labels.tolist()
    ['cat']
    """

    boxes: NDArray[np.float32]  # (N, 4): x1, y1, x2, y2 in pixels of the frame as shown
    scores: NDArray[np.float32]  # (N,)
    labels: NDArray[np.str_]  # (N,): class names
    tracks: NDArray[np.int64]  # (N,): ids from 1, or NO_TRACK
    interpolated: NDArray[np.bool_]  # (N,): filled in by the temporal stage

    @classmethod
    def of(
        cls,
        boxes: ArrayLike = (),
        scores: ArrayLike = (),
        labels: ArrayLike = (),
        tracks: ArrayLike | None = None,
        interpolated: ArrayLike | None = None,
    ) -> Detections:
        """Build from lists or arrays. With no arguments, the result is empty."""
        corners = np.asarray(boxes, np.float32).reshape(-1, 4)
        blank = np.zeros(len(corners))
        return cls(
            corners,
            np.asarray(scores, np.float32),
            np.asarray(labels, np.str_),
            np.asarray(blank if tracks is None else tracks, np.int64),
            np.asarray(blank if interpolated is None else interpolated, np.bool_),
        )

    def __len__(self) -> int:
        return len(self.scores)

    def __getitem__(self, which: Any) -> Detections:
        rows = np.atleast_1d(np.arange(len(self))[which])
        return Detections(*(getattr(self, column.name)[rows] for column in fields(self)))

    def to_supervision(self, classes: Sequence[str] | None = None) -> supervision.Detections:
        """Convert for the `supervision` package, which must be installed.

        classes: the names that `class_id` indexes, such as a model's. Without them, a class's id
            is a hash of its name, so it is the same in every frame.
        """
        import supervision

        names = self.labels.tolist()
        ids = [classes.index(name) if classes else crc32(name.encode()) >> 1 for name in names]
        return supervision.Detections(
            xyxy=self.boxes.copy(),
            confidence=self.scores.copy(),
            class_id=np.array(ids, int),
            tracker_id=self.tracks.copy() if self.tracks.all() else None,
            data={"class_name": self.labels.copy(), "interpolated": self.interpolated.copy()},
        )


@dataclass(frozen=True, eq=False)
class Result:
    """One frame's answer: a line of a `.jsonl` file."""

    source: str
    frame: int  # from 0
    time: float  # seconds, from the source's timestamps
    width: int  # pixels of the frame as shown; 0 where unknown
    height: int
    detections: Detections
    status: Status = "ok"
    error: str = ""  # why the status is "invalid"
    # What made the boxes: "candidates" (before NMS), "off", "chains" or "bridged". Empty for
    # another detector's output.
    stage: str = ""
    received: datetime | None = None  # UTC, for live sources
    image: NDArray[np.uint8] | None = field(default=None, repr=False)  # (H, W, 3) RGB, on request
    model: str = ""  # the SHA-256 of the model file that answered
