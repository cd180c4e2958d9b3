"""The one detector module, for export and for training."""

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn
from torchvision.ops import batched_nms

from tubelet_export.model.frames import Frames, prepare
from tubelet_export.model.head import BoxHead, Predictions
from tubelet_export.model.roi_pool import roi_pool
from tubelet_export.model.rpn import RegionProposer
from tubelet_server.boxes import Candidates
from tubelet_server.model_file import ModelInfo, Pooling, Thresholds


class Detector(nn.Module):
    """Faster R-CNN, or Fast R-CNN where it has no `rpn`."""

    def __init__(
        self,
        info: ModelInfo,
        backbone: nn.Module,
        rpn: RegionProposer | None,
        pooling: Pooling,
        head: BoxHead,
    ) -> None:
        super().__init__()
        self.info = info
        self.backbone = backbone  # gives one map, or a dict of maps with the finest first
        self.rpn = rpn
        self.pooling = pooling
        self.head = head

    def forward(self, frames: Frames, proposals: Tensor | None = None) -> Predictions:
        """proposals: (B, P, 4) in pixels of the resized frames, in place of the RPN's."""
        features = self.features(frames.pixels)
        if proposals is None:
            proposals = self.propose(features, frames)
        return self.head(self.pool(features, proposals), proposals, frames.sizes)

    def features(self, pixels: Tensor) -> list[Tensor]:
        maps = self.backbone(pixels)
        return [maps] if isinstance(maps, Tensor) else list(maps.values())

    def propose(self, features: list[Tensor], frames: Frames) -> Tensor:
        if self.rpn is None:
            raise ValueError("a Fast R-CNN has no RPN: pass proposals")
        return self.rpn(features, frames)

    def pool(self, features: list[Tensor], proposals: Tensor) -> Tensor:
        return roi_pool(features[: len(self.pooling.strides)], proposals, self.pooling)

    @torch.no_grad()
    def detect(self, image: NDArray[np.uint8], regions: Tensor | None = None) -> Candidates:
        """Return an RGB image's boxes after NMS. `regions` (P, 4) and boxes are in its pixels."""
        device = next(self.parameters()).device
        frames = Frames(*(part.to(device) for part in prepare([image], self.info.preprocessing)))
        scale = (frames.sizes[0] / frames.sizes.new_tensor(image.shape[:2]))[[1, 0, 1, 0]]
        scores, boxes = self(frames, None if regions is None else regions.to(scale)[None] * scale)
        return detections(scores[0], boxes[0] / scale, self.info.thresholds)


def detections(scores: Tensor, boxes: Tensor, thresholds: Thresholds) -> Candidates:
    """Apply the score threshold and per-class NMS to one frame's (P, K) and (P, K, 4)."""
    rows, classes = torch.nonzero(scores > thresholds.score, as_tuple=True)
    scores, boxes = scores[rows, classes], boxes[rows, classes]
    kept = batched_nms(boxes, scores, classes, thresholds.nms_iou)[: thresholds.max_detections]
    return Candidates(*(part[kept].cpu().numpy() for part in (boxes, scores, classes.int())))
