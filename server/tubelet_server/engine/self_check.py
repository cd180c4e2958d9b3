"""Real frames to try a model on, and the check that a device gives the reference's boxes."""

from collections.abc import Callable, Sequence
from pathlib import Path

import numpy as np

from tubelet.media import read_image
from tubelet_server.boxes import Candidates
from tubelet_server.engine.agreement import count_pairs
from tubelet_server.engine.inputs import EngineInput
from tubelet_server.engine.plan import WholePlan
from tubelet_server.model_file import ModelFile

PHOTOS = Path(__file__).parents[1] / "photos"

Plan = Callable[[Sequence[EngineInput], float], list[Candidates]]

# The check looks for a broken path. These leave room for fp16, which can change NMS's choices.
_BEST = 20
_MIN_IOU = 0.8
_SCORE_TOLERANCE = 0.05
_MIN_SHARE = 0.75


def with_some_proposals(pixels: np.ndarray, needed: bool) -> EngineInput:
    """Make an input of any frame: a Fast R-CNN gets regions of many sizes, always the same."""
    if not needed:
        return EngineInput(pixels)
    height, width = pixels.shape[:2]
    corners = np.random.default_rng(0).random((64, 2, 2)) * (width, height)
    return EngineInput(pixels, np.sort(corners, axis=1).reshape(-1, 4).astype(np.float32))


def agrees_with_reference(plan: Plan, model: ModelFile) -> bool:
    """Run two different frames as one batch, against the uncut file on the CPU."""
    frames = [
        with_some_proposals(read_image(PHOTOS / name), model.info.needs_proposals)
        for name in ("astronaut.jpg", "camera.jpg")  # of one size
    ]
    # No threshold, so that a model of other things than people has boxes to compare too.
    for expected, found in zip(WholePlan(model)(frames, 0.0), plan(frames, 0.0), strict=True):
        rows = np.argsort(-expected.scores)[:_BEST]
        if count_pairs(expected.take(rows), found, _MIN_IOU, _SCORE_TOLERANCE) < _MIN_SHARE * len(
            rows
        ):
            return False
    return True
