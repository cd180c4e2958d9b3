"""What the engine takes, and how frames of one padded size become a batch."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from tubelet.errors import InputError
from tubelet_server.model_file import ModelInfo, Preprocessing

MAX_PROPOSALS = 10_000  # selective search gives about 2,000
# Regions are padded to a multiple of this, since the GPU keeps a plan for each shape.
_PROPOSAL_STEP = 512


class EngineInput(NamedTuple):
    pixels: NDArray[np.uint8]  # (H, W, 3) RGB
    proposals: NDArray[np.float32] | None = None  # (P, 4) in the frame's pixels, for a Fast R-CNN


def check_input(frame: EngineInput, info: ModelInfo) -> None:
    """Raise InputError unless the frame's proposals suit the model."""
    proposals = frame.proposals
    if proposals is None or len(proposals) == 0:
        if info.needs_proposals and proposals is None:
            raise InputError("this model is a Fast R-CNN: send proposals with each frame")
    elif not info.needs_proposals:
        raise InputError("this model makes its own proposals: send none")
    elif len(proposals) > MAX_PROPOSALS:
        raise InputError(f"{len(proposals)} proposals are more than the limit of {MAX_PROPOSALS}")
    elif not np.isfinite(proposals).all() or (proposals[:, 2:] < proposals[:, :2]).any():
        raise InputError("each proposal must be finite x1, y1, x2, y2, with x1 <= x2 and y1 <= y2")


class Geometry(NamedTuple):
    sizes: NDArray[np.float32]  # (B, 2): height and width after resizing
    scales: NDArray[np.float32]  # (B, 4): from resized pixels back to the frame's, for each edge
    proposals: NDArray[np.float32] | None  # (B, P, 4) in resized pixels, padded with zeros


def measure(frames: Sequence[EngineInput], settings: Preprocessing) -> Geometry:
    original = np.array([frame.pixels.shape[:2] for frame in frames], np.float32)
    sizes = np.array([settings.resized(*frame.pixels.shape[:2]) for frame in frames], np.float32)
    edges = [1, 0, 1, 0]
    scales = (original / sizes)[:, edges]
    given = [frame.proposals for frame in frames if frame.proposals is not None]
    if len(given) < len(frames):
        return Geometry(sizes, scales, None)
    most = max(1, *map(len, given))
    proposals = np.zeros((len(frames), most + -most % _PROPOSAL_STEP, 4), np.float32)
    for slot, regions, scale, limits in zip(proposals, given, scales, sizes[:, edges], strict=True):
        slot[: len(regions)] = (regions.reshape(-1, 4) / scale).clip(0, limits)
    return Geometry(sizes, scales, proposals)
