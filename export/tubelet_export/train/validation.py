"""Detects in the held-out frames, one at a time as the server does."""

from collections.abc import Callable

import numpy as np
import torch

from tubelet.detections import Detections, Result
from tubelet.formats import LabelledFrame
from tubelet.media import read_image
from tubelet_export.data.check import image_of
from tubelet_export.data.dataset import Dataset
from tubelet_export.model.detector import Detector
from tubelet_export.train.team import Team


def detect_frames(
    detector: Detector,
    frames: list[LabelledFrame],
    dataset: Dataset,
    team: Team,
    interrupted: Callable[[], bool],
) -> list[Result] | None:
    """Share the frames among the team. Returns None if anyone was interrupted."""
    detector.eval()
    results = {}
    for row in range(team.rank, len(frames), team.size):
        if interrupted():
            break
        results[row] = _detect(detector, frames[row], dataset)
    results = {row: result for part in team.gather(results) for row, result in part.items()}
    return [results[row] for row in range(len(frames))] if len(results) == len(frames) else None


def _detect(detector: Detector, frame: LabelledFrame, dataset: Dataset) -> Result:
    regions = None
    if dataset.proposals is not None:
        regions = torch.tensor(dataset.proposals[frame].clip(0, [frame.width, frame.height] * 2))
    found = Detections.of()
    if regions is None or len(regions):
        boxes, scores, classes = detector.detect(read_image(image_of(frame)), regions)
        found = Detections.of(boxes, scores, np.array(dataset.classes)[classes])
    return Result(frame.source, frame.frame or 0, 0.0, frame.width, frame.height, found)
