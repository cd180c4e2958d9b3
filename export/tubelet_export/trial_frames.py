"""The frames on which an export chooses ranks and checks its work."""

from collections.abc import Iterable
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from tubelet.errors import InputError
from tubelet.media import SourceFrame, open_source, read_image
from tubelet_export.model.frames import Frames, prepare
from tubelet_server.engine import EngineInput
from tubelet_server.engine.inputs import measure
from tubelet_server.engine.self_check import PHOTOS, with_some_proposals
from tubelet_server.model_file import ModelInfo, Preprocessing

MOST_FRAMES = 128

FrameSource = str | Path | Iterable[Any]  # whatever the SDK streams, short of a camera


def trial_frames(source: FrameSource | None, info: ModelInfo) -> list[EngineInput]:
    """Return frames spread evenly over `source`, or else the bundled photos."""
    if source is None:
        images = [read_image(path) for path in sorted(PHOTOS.glob("*.jpg"))]
    else:
        images = [frame.rgb for frame in _spread(source)]
    return [with_some_proposals(image, info.needs_proposals) for image in images]


def in_network_terms(frame: EngineInput, settings: Preprocessing) -> tuple[Frames, Tensor | None]:
    """Return a batch of one for a Detector, and its outside proposals if it has any."""
    proposals = measure([frame], settings).proposals
    return prepare([frame.pixels], settings), None if proposals is None else torch.tensor(proposals)


def network_inputs(frame: EngineInput, settings: Preprocessing) -> dict[str, Any]:
    """Return the same batch as the model file's inputs, by name."""
    batch, given = in_network_terms(frame, settings)
    inputs = {**batch._asdict(), **({} if given is None else {"proposals": given})}
    return {name: value.numpy() for name, value in inputs.items()}


def _spread(source: FrameSource) -> list[SourceFrame]:
    """Keep every n-th frame, doubling n whenever there are too many: a length can be unknown."""
    opened = open_source(source)
    if opened.live:
        raise InputError(f"{opened.name} never ends. Record a clip, and calibrate on that.")
    kept: list[SourceFrame] = []
    step = 1
    for index, frame in enumerate(opened.frames()):
        if index % step == 0:
            kept.append(frame)
        if len(kept) > MOST_FRAMES:
            kept, step = kept[::2], step * 2
    if not kept:
        raise InputError(f"{opened.name} has no frames to calibrate on")
    return kept
