"""Checks that a written file, or a torchvision model, computes what a Detector computes.

Detections alone would not do. A model may find nothing in the trial frames, and where scores tie,
two right programs choose different boxes. So each proposal must be one that the Detector could
have chosen, and the Detector must score those very proposals in the same way.
"""

from typing import Any, NamedTuple

import onnx
import torch
from torch import Tensor
from torchvision.models.detection import FasterRCNN

from tubelet.errors import ModelError
from tubelet_export.model import box_coding
from tubelet_export.model.detector import Detector
from tubelet_export.model.frames import Frames, as_tensor, prepare
from tubelet_export.model.head import MIN_SIDE, Predictions
from tubelet_export.model.rpn import RegionProposer
from tubelet_export.trial_frames import in_network_terms, network_inputs
from tubelet_server.engine import EngineInput
from tubelet_server.engine.cpu import Cpu

_REGIONS = 100  # of each frame
_LOGIT_SLACK = 0.1
# Rounding can move a region to another level, or a sample over a map's edge, so a few may differ.
_MIN_SHARE = 0.95


class _Limits(NamedTuple):
    score: float
    pixels: float


_EXACT = _Limits(score=0.005, pixels=0.5)
_HALF = _Limits(score=0.03, pixels=4.0)  # weights that were rounded to fp16


@torch.no_grad()
def verify_file(
    graph: onnx.ModelProto, detector: Detector, frames: list[EngineInput], half: bool
) -> None:
    """Run the file on stock onnxruntime, and raise ModelError where it leaves `detector`."""
    network = Cpu().load(graph)
    for frame in frames:
        batch, given = in_network_terms(frame, detector.info.preprocessing)
        outputs = network(network_inputs(frame, detector.info.preprocessing))
        scores, boxes, *proposed = map(torch.from_numpy, outputs)
        proposals = proposed[0] if given is None else given
        found = Predictions(scores, boxes)
        _compare(detector, batch, proposals, found, _HALF if half else _EXACT, "the written file")


@torch.no_grad()
def verify_original(model: FasterRCNN, detector: Detector, frame: EngineInput) -> None:
    """Raise ModelError if `model` does something that `detector`, read from it, does not."""
    seen: dict[str, Any] = {}
    hooks = [
        model.roi_heads.register_forward_pre_hook(lambda _, args: seen.update(regions=args[1])),
        model.roi_heads.box_predictor.register_forward_hook(lambda *call: seen.update(out=call[2])),
    ]
    model([as_tensor(frame.pixels)])
    for hook in hooks:
        hook.remove()
    (proposals,), (logits, offsets) = seen["regions"], seen["out"]
    if len(proposals) == 0:
        return
    batch = prepare([frame.pixels], detector.info.preprocessing)
    boxes = model.roi_heads.box_coder.decode(offsets, [proposals])[None, :, 1:]
    boxes = box_coding.clip(boxes, batch.sizes)
    scores = logits.softmax(dim=1)[None, :, 1:] * box_coding.at_least(boxes, MIN_SIDE)
    found = Predictions(scores, boxes)
    _compare(detector, batch, proposals[None], found, _EXACT, "the torchvision model")


def _compare(
    detector: Detector,
    batch: Frames,
    proposals: Tensor,
    found: Predictions,
    limits: _Limits,
    subject: str,
) -> None:
    real = torch.nonzero(proposals[0].any(dim=1))[:, 0]
    rows = real[:: len(real) // _REGIONS + 1]
    features = detector.features(batch.pixels)

    def require(close: Tensor, stage: str) -> None:
        if close.float().mean() < _MIN_SHARE:
            raise ModelError(
                f"{subject} and Tubelet's torch detector differ in their {stage} "
                f"({int((~close).sum())} of {close.numel()} regions), so nothing was written"
            )

    if detector.rpn is not None:
        expected = int(detector.propose(features, batch).any(dim=2).sum())
        if len(real) == 0:  # a few may stand at the threshold
            require(torch.tensor([expected <= 2]), "proposals")
        else:
            eligible = _eligible(detector.rpn, features, batch)
            nearest = torch.cdist(proposals[0, rows], eligible, p=torch.inf).amin(dim=1)
            require(nearest <= limits.pixels, "proposals")
    if len(rows):
        regions = proposals[:, rows]
        scores, boxes = detector.head(detector.pool(features, regions), regions, batch.sizes)
        require((scores - found.scores[:, rows])[0].abs().amax(dim=1) <= limits.score, "scores")
        require((boxes - found.boxes[:, rows])[0].abs().amax(dim=(1, 2)) <= limits.pixels, "boxes")


def _eligible(rpn: RegionProposer, features: list[Tensor], batch: Frames) -> Tensor:
    """Return the boxes (N, 4) of all anchors that tie with, or beat, their level's last pick."""
    boxes = []
    for level, (logits, offsets) in enumerate(rpn.predict(features)):
        last = logits[0].topk(min(rpn.settings.before_nms, logits.shape[1])).values[-1]
        index = torch.nonzero(logits[0] >= last - _LOGIT_SLACK)[:, 0]
        anchors = rpn.anchors(level, index, features[level], batch)
        boxes.append(box_coding.decode(offsets[0, index], anchors))
    return box_coding.clip(torch.cat(boxes)[None], batch.sizes)[0]
