"""From a batch to its losses, for one phase of a schedule."""

from collections.abc import Sequence
from dataclasses import replace

import torch
from torch import Tensor, nn

from tubelet_export.data.batches import Batch
from tubelet_export.model.detector import Detector
from tubelet_export.model.frames import Frames
from tubelet_export.model.rpn import RegionProposer
from tubelet_export.train.dense_nms import dense_nms
from tubelet_export.train.losses import LossSettings, head_losses, rpn_losses
from tubelet_export.train.schedule import Phase
from tubelet_export.train.targets import ANCHORS, REGIONS, choose_targets


class Objective(nn.Module):
    colours: Tensor  # (2, 3, 1, 1): the mean and the deviation, from 0 to 255

    def __init__(
        self,
        detector: Detector,
        rpn_backbone: nn.Module | None,
        phase: Phase,
        frozen: Sequence[nn.Module],
        settings: LossSettings,
    ) -> None:
        """Set which parts learn.

        rpn_backbone: the RPN's own convolutions, for a phase in which it has them.
        frozen: the layers that learn in no phase.
        """
        super().__init__()
        self.detector = self.proposer = detector
        if phase.separate:
            assert rpn_backbone is not None
            parts = (rpn_backbone, detector.rpn, detector.pooling, detector.head)
            self.proposer = Detector(detector.info, *parts)
        self.rpn = None
        if detector.rpn is not None:  # the same weights, with more proposals
            usual, count = detector.rpn.settings, settings.training_proposals
            generous = replace(usual, before_nms=max(usual.before_nms, count), after_nms=count)
            self.rpn = RegionProposer(detector.rpn.head, generous)
        self.phase, self.settings, self._frozen = phase, settings, tuple(frozen)
        scaling = detector.info.preprocessing
        colours = 255 * torch.tensor([scaling.mean, scaling.std])[..., None, None]
        self.register_buffer("colours", colours, persistent=False)
        self.unfreeze()

    def unfreeze(self) -> None:
        """Let the phase's parts learn. All others are frozen, their batch norms' statistics too."""
        self.eval().requires_grad_(False)
        backbone = (self.detector if self.phase.head else self.proposer).backbone
        for part, learns in (
            (self.rpn, self.phase.rpn),
            (self.detector.head, self.phase.head),
            (backbone, self.phase.convolutions),
        ):
            if part is not None and learns:
                part.train().requires_grad_(True)
        for layer in self._frozen:
            layer.eval().requires_grad_(False)

    def forward(self, batch: Batch) -> dict[str, Tensor]:
        frames = self._frames(batch)
        features = self.proposer.features(frames.pixels)
        losses: dict[str, Tensor] = {}
        proposals = batch.proposals[:, : self.settings.training_proposals]
        if self.rpn is not None:
            predictions = self.rpn.predict(features)
            if self.phase.rpn:
                losses |= self._rpn_losses(self.rpn, predictions, features, frames, batch)
            if self.phase.head:
                proposals = _proposals(self.rpn, predictions, features, frames)
        if self.phase.head:
            if self.phase.separate:
                features = self.detector.features(frames.pixels)
            losses |= self._head_losses(features, proposals, batch)
        return losses

    def _frames(self, batch: Batch) -> Frames:
        """Normalise on the device, with zeros for padding as in serving. Channels stay last."""
        _, rows, columns, _ = batch.images.shape
        heights, widths = batch.sizes[:, :, None, None, None].unbind(1)
        within_rows = torch.arange(rows, device=heights.device)[:, None] < heights
        within_columns = torch.arange(columns, device=heights.device) < widths
        mean, deviation = self.colours
        pixels = batch.images.permute(0, 3, 1, 2).float().sub_(mean).div_(deviation)
        return Frames(pixels.mul_(within_rows & within_columns), batch.sizes)

    def _rpn_losses(
        self,
        rpn: RegionProposer,
        predictions: list[tuple[Tensor, Tensor]],
        features: list[Tensor],
        frames: Frames,
        batch: Batch,
    ) -> dict[str, Tensor]:
        anchors = [
            rpn.anchors(level, torch.arange(logits.shape[1], device=logits.device), feature, frames)
            for level, ((logits, _), feature) in enumerate(zip(predictions, features, strict=True))
        ]
        regions = torch.cat(anchors).expand(len(batch.boxes), -1, -1)
        count = self.settings.anchors_per_image
        targets = choose_targets(regions, batch.boxes, batch.classes, ANCHORS, count)
        logits, offsets = (torch.cat(part, dim=1) for part in zip(*predictions, strict=True))
        return rpn_losses(logits, offsets, targets, self.settings)

    def _head_losses(
        self, features: list[Tensor], proposals: Tensor, batch: Batch
    ) -> dict[str, Tensor]:
        # The true boxes are regions too, so that there are objects to learn from at the start.
        regions = torch.cat([proposals, batch.boxes], dim=1)
        count = self.settings.regions_per_image
        targets = choose_targets(regions, batch.boxes, batch.classes, REGIONS, count)
        head = self.detector.head
        logits, offsets = head.predict(head.flatten(self.detector.pool(features, targets.regions)))
        return head_losses(logits, offsets, targets, head.box_weights, self.settings)


@torch.no_grad()
def _proposals(
    rpn: RegionProposer,
    predictions: list[tuple[Tensor, Tensor]],
    features: list[Tensor],
    frames: Frames,
) -> Tensor:
    boxes, logits = rpn.rank(predictions, features, frames)
    if boxes.is_cpu:  # where nothing waits, and greedy NMS is far less work
        return rpn.suppress(boxes, logits)
    return rpn.best(boxes, logits, dense_nms(boxes, logits, rpn.settings.nms_iou))
