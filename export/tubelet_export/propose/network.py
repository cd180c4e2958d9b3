"""A trained RPN's proposals."""

from dataclasses import replace

import numpy as np
import torch
from numpy.typing import NDArray

from tubelet.errors import ModelError
from tubelet_export.model.checkpoint import load_checkpoint
from tubelet_export.model.frames import Frames, prepare
from tubelet_export.model.hints import Hints, overridden


class NetworkProposer:
    def __init__(self, checkpoint: str, hints: Hints, count: int) -> None:
        detector = load_checkpoint(checkpoint, hints).detector
        if detector.rpn is None:
            raise ModelError(f"{checkpoint} is a Fast R-CNN, which has no RPN to propose with")
        # The best `count`, however weak: a Fast R-CNN needs regions in every frame.
        detector.rpn.settings = replace(detector.rpn.settings, min_probability=0)
        self._device = torch.device("cuda" if torch.cuda.is_available() else "cpu")
        self._detector = overridden(detector, Hints(proposals=count), checkpoint).to(self._device)

    @torch.no_grad()
    def __call__(self, rgb: NDArray[np.uint8]) -> NDArray[np.float32]:
        """Return regions (P, 4) in the frame's pixels, the likeliest first."""
        detector = self._detector
        resized = prepare([rgb], detector.info.preprocessing)
        frames = Frames(*(part.to(self._device) for part in resized))
        (regions,) = detector.propose(detector.features(frames.pixels), frames).cpu()
        scale = (torch.tensor(rgb.shape[:2]) / resized.sizes[0]).flip(0).repeat(2)
        return (regions[regions.any(dim=1)] * scale).numpy()
