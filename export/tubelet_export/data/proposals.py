"""Outside proposals, for a Fast R-CNN."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from tubelet.errors import InputError
from tubelet.formats import LabelledFrame, read_detections
from tubelet_export.data.check import name_of
from tubelet_export.evaluate.frames import pair_frames


def read_proposals(
    files: Sequence[Path], frames: list[LabelledFrame]
) -> dict[LabelledFrame, NDArray[np.float32]]:
    """Return each frame's regions (P, 4), best first, from files of detections."""
    pairs, _ = pair_frames((result for file in files for result in read_detections(file)), frames)
    found = {frame: result for frame, result in pairs if result and result.status == "ok"}
    lacking = [frame for frame in frames if frame not in found]
    if lacking:
        raise InputError(
            f"{len(lacking):,} frame(s) have no proposals in {', '.join(map(str, files))}, such as "
            f"{name_of(lacking[0])}. Run `tubelet propose` on the training and validation frames."
        )
    for frame, result in found.items():
        if result.width and (result.width, result.height) != (frame.width, frame.height):
            raise InputError(
                f"{name_of(frame)} is {frame.width}x{frame.height}, but its proposals were made "
                f"at {result.width}x{result.height}"
            )
    return {
        frame: result.detections.boxes[np.argsort(-result.detections.scores, kind="stable")]
        for frame, result in found.items()
    }
