"""The region proposal network."""

import math
from dataclasses import dataclass

import torch
from torch import Tensor, nn
from torch.nn import functional
from torchvision.models.detection.anchor_utils import AnchorGenerator
from torchvision.ops import batched_nms

from tubelet_export.model import box_coding
from tubelet_export.model.frames import Frames
from tubelet_server.model_file import NO_SCORE


@dataclass(frozen=True)
class ProposalSettings:
    anchor_sizes: tuple[tuple[float, ...], ...]  # pixels, for each feature level
    aspect_ratios: tuple[tuple[float, ...], ...]  # height over width, for each feature level
    before_nms: int = 1000  # for each level
    after_nms: int = 1000  # for each frame
    nms_iou: float = 0.7
    min_probability: float = 0.0
    min_side: float = 1e-3  # pixels

    @property
    def min_logit(self) -> float:
        chance = self.min_probability
        return math.log(chance / (1 - chance)) if chance > 0 else NO_SCORE

    @property
    def count(self) -> int:
        """The fixed number of proposals for a frame, padding included."""
        return min(self.after_nms, self.before_nms * len(self.anchor_sizes))


class RegionProposer(nn.Module):
    """Scores an anchor of each shape at each cell, and keeps the best boxes after NMS."""

    cell_anchors: Tensor  # (levels, A, 4), around the origin

    def __init__(self, head: nn.Module, settings: ProposalSettings) -> None:
        super().__init__()
        self.head = head  # torchvision's RPNHead, or one like it
        self.settings = settings
        shapes = AnchorGenerator(settings.anchor_sizes, settings.aspect_ratios).cell_anchors
        self.register_buffer("cell_anchors", torch.stack(shapes), persistent=False)

    def forward(self, features: list[Tensor], frames: Frames) -> Tensor:
        """Return (B, count, 4), best first, padded with boxes of zeros."""
        return self.suppress(*self.rank(self.predict(features), features, frames))

    def predict(self, features: list[Tensor]) -> list[tuple[Tensor, Tensor]]:
        """Return each level's logits (B, N) and offsets (B, N, 4), by row, column, then shape."""
        return [
            (
                logits.permute(0, 2, 3, 1).flatten(1).float(),
                offsets.permute(0, 2, 3, 1).reshape(offsets.shape[0], -1, 4).float(),
            )
            for logits, offsets in zip(*self.head(features), strict=True)
        ]

    def anchors(self, level: int, index: Tensor, feature: Tensor, frames: Frames) -> Tensor:
        """Return the anchors (..., 4) at `index` (...), in the order of `predict`."""
        shapes = self.cell_anchors[level]
        rows, columns = feature.shape[-2:]
        cell = torch.div(index, len(shapes), rounding_mode="floor")
        row = torch.div(cell, columns, rounding_mode="floor")
        # As in torchvision, strides come from the padded size, and are rounded down.
        x = (cell - row * columns) * (frames.pixels.shape[-1] // columns)
        y = row * (frames.pixels.shape[-2] // rows)
        return torch.stack([x, y, x, y], dim=-1).float() + shapes[index - cell * len(shapes)]

    def rank(
        self, predictions: list[tuple[Tensor, Tensor]], features: list[Tensor], frames: Frames
    ) -> tuple[Tensor, Tensor]:
        """Return each level's best boxes (B, L, K, 4) and their logits (B, L, K), best first.

        K is fixed. Padding, and boxes that are too weak or too small, get NO_SCORE.
        """
        keep = self.settings.before_nms
        ranked = []
        for level, (logits, offsets) in enumerate(predictions):
            # A small frame has fewer than K anchors.
            best, index = functional.pad(logits, (0, keep), value=NO_SCORE).topk(keep)
            index = torch.where(best > NO_SCORE, index, 0)
            chosen = offsets.gather(1, index[..., None].expand(-1, -1, 4))
            ranked.append((best, chosen, self.anchors(level, index, features[level], frames)))
        logits, offsets, anchors = (torch.stack(part, dim=1) for part in zip(*ranked, strict=True))
        boxes = box_coding.clip(box_coding.decode(offsets, anchors), frames.sizes)
        usable = box_coding.at_least(boxes, self.settings.min_side)
        return boxes, torch.where(usable & (logits >= self.settings.min_logit), logits, NO_SCORE)

    def suppress(self, boxes: Tensor, logits: Tensor) -> Tensor:
        """The Propose op: NMS within each level of `rank`'s output, then the best of all levels."""
        frames, levels, keep = logits.shape
        scores = logits.detach().flatten()
        # One call for the batch. Boxes without a score become one box, which NMS soon disposes of.
        unit = (torch.arange(4, device=boxes.device) // 2).to(boxes.dtype)
        boxes = torch.where(scores[:, None] > NO_SCORE, boxes.detach().reshape(-1, 4), unit)
        groups = torch.arange(frames * levels * keep, device=boxes.device) // keep
        winners = batched_nms(boxes, scores, groups, self.settings.nms_iou)
        kept = torch.zeros_like(scores, dtype=torch.bool).index_fill_(0, winners, True)
        return self.best(boxes.reshape(frames, -1, 4), logits, kept.reshape(logits.shape))

    def best(self, boxes: Tensor, logits: Tensor, kept: Tensor) -> Tensor:
        """Return each frame's best `count` boxes of those that NMS has `kept` (B, L, K)."""
        best, index = logits.detach().where(kept, NO_SCORE).flatten(1).topk(self.settings.count)
        proposals = boxes.flatten(1, -2).gather(1, index[..., None].expand(-1, -1, 4))
        return torch.where(best[..., None] > NO_SCORE, proposals, 0)
