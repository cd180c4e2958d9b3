"""Finds scene cuts in the pixels."""

import numpy as np
from numpy.typing import NDArray


class CutDetector:
    """Give it one source's frames, in order."""

    def __init__(self) -> None:
        self._last: NDArray[np.float32] | None = None

    def is_cut(self, rgb: NDArray[np.uint8]) -> bool:
        height, width = rgb.shape[:2]
        rows, columns = np.arange(36) * height // 36, np.arange(48) * width // 48
        thumbnail = rgb[rows[:, None], columns].astype(np.float32)
        last, self._last = self._last, thumbnail
        return last is not None and float(np.abs(thumbnail - last).mean()) > 40
