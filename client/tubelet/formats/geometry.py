"""Checks and converts the boxes that files hold."""

import numpy as np
from numpy.typing import ArrayLike, NDArray

MAX_COORDINATE = 1e9  # pixels; areas of larger boxes come near float32's range


def corners(values: ArrayLike, sized: bool = False) -> NDArray[np.float32]:
    """Return (N, 4) x1, y1, x2, y2, from those or, if `sized`, from left, top, width, height."""
    try:
        boxes = np.array(values, np.float64)
    except ValueError as error:
        raise ValueError("a box must be four numbers") from error
    if not len(boxes):
        return np.empty((0, 4), np.float32)
    if boxes.shape[1:] != (4,):
        raise ValueError("a box must be four numbers")
    written = boxes.copy()
    if sized:
        boxes[:, 2:] += boxes[:, :2]
    if not (np.abs(boxes) <= MAX_COORDINATE).all():
        raise ValueError("a box has a value that is null, NaN, infinite or far outside any frame")
    inverted = (boxes[:, 2:] < boxes[:, :2]).any(axis=1)
    if inverted.any():
        raise ValueError(
            f"the box {written[inverted][0].tolist()} is inverted: its width or height is negative"
        )
    return boxes.astype(np.float32)


def checked_scores(values: ArrayLike) -> NDArray[np.float32]:
    scores = np.asarray(values, np.float64)
    if scores.ndim != 1 or not (np.abs(scores) <= np.finfo(np.float32).max).all():
        raise ValueError("a score must be a finite number")
    return scores.astype(np.float32)


def sized_boxes(boxes: NDArray[np.float32]) -> NDArray[np.float64]:
    """Return (N, 4) left, top, width, height, to a thousandth of a pixel."""
    sized = boxes.astype(np.float64).round(3)
    sized[:, 2:] -= sized[:, :2]
    return sized.round(3)
