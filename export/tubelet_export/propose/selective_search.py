"""Selective search (Uijlings et al., 2013), by OpenCV's contrib build.

Every OpenCV wheel installs into the one folder `cv2`, and trackeval brings the build that has no
selective search. So the contrib build has a folder of its own, where neither harms the other.
"""

import shlex
import sys
from importlib import import_module
from pathlib import Path
from types import ModuleType

import numpy as np
from numpy.typing import NDArray

from tubelet.errors import TubeletError

OPENCV_FOLDER = Path(sys.prefix) / "opencv-contrib"
_SEARCHED_SIDE = 500  # pixels of the long side; R-CNN searched at about this size


class SelectiveSearch:
    """Callable from several threads at once: OpenCV releases the GIL."""

    def __init__(self, count: int, thorough: bool) -> None:
        self._opencv = _import_opencv()
        self._count, self._thorough = count, thorough

    def __call__(self, rgb: NDArray[np.uint8]) -> NDArray[np.float32]:
        """Return distinct regions (P, 4) in the frame's pixels, the likeliest first."""
        opencv, size = self._opencv, np.array(rgb.shape[1::-1])
        searched = np.maximum(size * min(_SEARCHED_SIDE / size.max(), 1), 1).round().astype(int)
        small = opencv.resize(rgb, searched.tolist(), interpolation=opencv.INTER_AREA)
        search = opencv.ximgproc.segmentation.createSelectiveSearchSegmentation()
        search.setBaseImage(opencv.cvtColor(small, opencv.COLOR_RGB2BGR))
        if self._thorough:
            search.switchToSelectiveSearchQuality()
        else:
            search.switchToSelectiveSearchFast()
        boxes = np.array(search.process(), np.float64).reshape(-1, 4)[: self._count]
        boxes[:, 2:] += boxes[:, :2]
        return (boxes * np.tile(size / searched, 2)).astype(np.float32)


def _import_opencv() -> ModuleType:
    sys.path.insert(0, str(OPENCV_FOLDER))
    try:
        import_module("cv2.ximgproc")
        opencv = import_module("cv2")
        opencv.ximgproc.segmentation  # noqa: B018 (an overwritten install leaves an empty package)
        return opencv
    except (ImportError, AttributeError) as error:
        install = [sys.executable, "-m", "pip", "install", "--no-deps", "--target"]
        command = shlex.join([*install, str(OPENCV_FOLDER), "opencv-contrib-python-headless"])
        raise TubeletError(
            "selective search needs OpenCV's contrib build. This installs it apart from any other "
            f"OpenCV, which it would overwrite:\n{command}"
        ) from error
    finally:
        sys.path.remove(str(OPENCV_FOLDER))
