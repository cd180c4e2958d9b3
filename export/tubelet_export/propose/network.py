"""A trained RPN's proposals."""

import numpy as np
import torch
from numpy.typing import NDArray

from tubelet.errors import ModelError
from tubelet_export.model.checkpoint import load_checkpoint
from tubelet_export.model.frames import Frames, prepare
from tubelet_export.model.hints import Hints


class NetworkProposer:
    def __init__(self, checkpoint: str, hints: Hints) -> None:
        if checkpoint.lower().endswith(".onnx"):
            raise ModelError(f"{checkpoint} is a model file. Give the checkpoint that it came from.")
        self._device = torch.device("cuda" if torch.cuda.is_available() else "cpu")
        self._detector = load_checkpoint(checkpoint, hints).detector.to(self._device)

    @torch.no_grad()
    def __call__(self, rgb: NDArray[np.uint8]) -> NDArray[np.float32]:
        """Return regions (P, 4) in the frame's pixels, the likeliest first."""
        detector = self._detector
        resized = prepare([rgb], detector.info.preprocessing)
        frames = Frames(*(part.to(self._device) for part in resized))
        (regions,) = detector.propose(detector.features(frames.pixels), frames).cpu()
        scale = (torch.tensor(rgb.shape[:2]) / resized.sizes[0]).flip(0).repeat(2)
        return (regions[regions.any(dim=1)] * scale).numpy()
