"""Boxes before NMS, their overlap, and NMS."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray


class Candidates(NamedTuple):
    """One frame's boxes before NMS, in no particular order."""

    boxes: NDArray[np.float32]  # (N, 4): x1, y1, x2, y2 in the frame's pixels
    scores: NDArray[np.float32]  # (N,)
    classes: NDArray[np.int32]  # (N,): indices into the class names; there is no background
