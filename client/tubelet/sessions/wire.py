"""Between the wire's messages and the SDK's arrays."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike, NDArray

from tubelet.detections import Detections, Status
from tubelet.errors import InputError
from tubelet.v1 import detector_pb2 as pb

STATUSES: dict[int, Status] = {
    pb.FRAME_STATUS_OK: "ok",
    pb.FRAME_STATUS_INVALID: "invalid",
    pb.FRAME_STATUS_DROPPED: "dropped",
}


@dataclass(frozen=True)
class Model:
    """A model that a server holds."""

    name: str
    sha256: str
    classes: tuple[str, ...]
    device: str  # "cpu" or "cuda"
    architecture: str
    min_size: int  # frames are resized to this short side, unless the long would pass `max_size`
    max_size: int
    needs_proposals: bool


def read_model(model: pb.Model) -> Model:
    return Model(
        model.name,
        model.sha256,
        tuple(model.classes),
        model.device,
        model.architecture,
        model.min_size,
        model.max_size,
        model.needs_proposals,
    )


def read_boxes(found: pb.Detections, classes: NDArray[np.str_]) -> Detections:
    scores = np.array(found.scores, np.float32)
    return Detections(
        np.array(found.boxes, np.float32).reshape(-1, 4),
        scores,
        classes.take(np.array(found.class_ids, np.intp)),
        np.array(found.tracks or [0] * len(scores), np.int64),
        np.array(found.interpolated or [False] * len(scores), np.bool_),
    )


def stage_of(config: pb.SessionConfig) -> str:
    if config.selection.candidates:
        return "candidates"
    return pb.Temporal.Name(config.temporal).removeprefix("TEMPORAL_").lower()


def flat_proposals(boxes: ArrayLike) -> list[float]:
    corners = np.asarray(boxes, np.float32)
    if corners.size and (corners.ndim != 2 or corners.shape[1] != 4):
        raise InputError(f"proposals must be (N, 4): x1, y1, x2, y2. Got shape {corners.shape}")
    return corners.ravel().tolist()
