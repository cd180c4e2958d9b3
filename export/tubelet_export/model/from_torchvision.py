"""Reads a live torchvision Faster R-CNN into a Detector."""

import math
from collections.abc import Sequence
from copy import deepcopy

import torch
from torch import Tensor, nn
from torchvision.models.detection import FasterRCNN
from torchvision.models.detection.faster_rcnn import FastRCNNConvFCHead, TwoMLPHead
from torchvision.ops import FrozenBatchNorm2d, MultiScaleRoIAlign

from tubelet.errors import ModelError
from tubelet_export.model.architectures import architecture_of
from tubelet_export.model.class_names import class_names
from tubelet_export.model.detector import Detector
from tubelet_export.model.head import BoxHead
from tubelet_export.model.rpn import ProposalSettings, RegionProposer
from tubelet_server.boxes import Candidates
from tubelet_server.model_file import ModelInfo, Pooling, Preprocessing, Thresholds


def plain_copy(model: nn.Module) -> FasterRCNN:
    """Return a copy in eval mode and fp32 on the CPU, less DDP, Lightning or compile wrappers."""
    found = [module for module in model.modules() if isinstance(module, FasterRCNN)]
    if len(found) != 1:
        raise ModelError(
            f"expected one torchvision FasterRCNN, but {type(model).__name__} holds {len(found)}"
        )
    if found[0].roi_heads.has_mask() or found[0].roi_heads.has_keypoint():
        raise ModelError("the model has a mask or keypoint head, and Tubelet serves boxes only")
    return deepcopy(found[0]).cpu().float().eval()


def from_torchvision(
    model: nn.Module, classes: Sequence[str] | None = None, architecture: str | None = None
) -> Detector:
    """Take the weights and every setting of `model`, which is left as it was."""
    plain = plain_copy(model)
    _unfreeze_norms(plain)
    heads = plain.roi_heads
    info = ModelInfo(
        architecture=architecture or architecture_of(plain.state_dict()) or "custom",
        classes=class_names(classes, heads.box_predictor.cls_score.out_features, "the model"),
        preprocessing=_preprocessing(plain),
        thresholds=Thresholds(heads.score_thresh, heads.nms_thresh, heads.detections_per_img),
    )
    rpn = RegionProposer(plain.rpn.head, _proposal_settings(plain))
    return Detector(info, plain.backbone, rpn, _pooling(plain), _head(plain)).eval()


def _preprocessing(model: FasterRCNN) -> Preprocessing:
    transform = model.transform
    if transform.fixed_size is not None:
        raise ModelError("the model resizes to a fixed_size; Tubelet keeps each frame's shape")
    return Preprocessing(
        int(transform.min_size[-1]),
        int(transform.max_size),
        tuple(torch.as_tensor(transform.image_mean, dtype=torch.float64).expand(3).tolist()),
        tuple(torch.as_tensor(transform.image_std, dtype=torch.float64).expand(3).tolist()),
        transform.size_divisible,
    )


def _proposal_settings(model: FasterRCNN) -> ProposalSettings:
    rpn = model.rpn
    return ProposalSettings(
        anchor_sizes=tuple(map(tuple, rpn.anchor_generator.sizes)),
        aspect_ratios=tuple(map(tuple, rpn.anchor_generator.aspect_ratios)),
        before_nms=rpn.pre_nms_top_n(),
        after_nms=rpn.post_nms_top_n(),
        nms_iou=rpn.nms_thresh,
        min_probability=rpn.score_thresh,
        min_side=rpn.min_size,
    )


def _pooling(model: FasterRCNN) -> Pooling:
    pool = model.roi_heads.box_roi_pool
    if not isinstance(pool, MultiScaleRoIAlign) or len(set(pool.output_size)) != 1:
        raise ModelError("the model's box_roi_pool must be a MultiScaleRoIAlign of square output")
    side = 256
    with torch.no_grad():
        maps = model.backbone(torch.zeros(1, 3, side, side))
    maps = {"0": maps} if isinstance(maps, Tensor) else maps
    pooled = [name for name in maps if name in pool.featmap_names]
    if not pooled or pooled != list(maps)[: len(pooled)]:
        raise ModelError(
            f"the model pools from the maps {pool.featmap_names}; Tubelet needs them to be the "
            f"first of the backbone's, which are {list(maps)}"
        )
    levels = [round(math.log2(side / maps[name].shape[-1])) for name in pooled]
    # torchvision counts one map for each doubling of the stride, so MobileNet's second map, of
    # the same stride as its first, is never pooled.
    used = levels[: levels[-1] - levels[0] + 1]
    return Pooling(
        mode="align",
        size=pool.output_size[0],
        strides=tuple(2**level for level in used),
        sampling_ratio=max(pool.sampling_ratio, 0),
        canonical_size=pool.canonical_scale,
        canonical_level=pool.canonical_level,
    )


def _head(model: FasterRCNN) -> BoxHead:
    heads = model.roi_heads
    if not isinstance(heads.box_head, TwoMLPHead | FastRCNNConvFCHead):
        raise ModelError(
            f"the model's box head is a {type(heads.box_head).__name__}; "
            "Tubelet reads TwoMLPHead and FastRCNNConvFCHead"
        )
    parts = list(heads.box_head.children())
    return BoxHead(
        [part for part in parts if isinstance(part, nn.Sequential)],
        [part for part in parts if isinstance(part, nn.Linear)],
        heads.box_predictor,
        tuple(heads.box_coder.weights),
    )


def _unfreeze_norms(module: nn.Module) -> None:
    """Swap in plain batch norm, which is the same in eval mode and which the exporter folds."""
    for name, child in module.named_children():
        if isinstance(child, FrozenBatchNorm2d):
            norm = nn.BatchNorm2d(len(child.weight), eps=child.eps).eval()
            norm.load_state_dict(dict(child.state_dict()))
            setattr(module, name, norm)
        else:
            _unfreeze_norms(child)


def torchvision_detections(output: dict[str, Tensor]) -> Candidates:
    """Convert one frame of torchvision's output, whose labels count the background."""
    boxes, scores = (output[key].detach().float().cpu().numpy() for key in ("boxes", "scores"))
    return Candidates(boxes, scores, output["labels"].int().cpu().numpy() - 1)
