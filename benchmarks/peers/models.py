"""Each model as torchvision holds it, and as Tubelet exports it."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import torch
from safetensors.torch import load_file
from torch import nn
from torchvision.models import detection, vgg
from torchvision.models.detection import FasterRCNN
from torchvision.models.detection.anchor_utils import AnchorGenerator
from torchvision.models.detection.faster_rcnn import FastRCNNPredictor, TwoMLPHead

from benchmarks.peers.scenes import Frame
from tests.export.models import enliven
from tubelet_export import export
from tubelet_export.model.frames import as_tensor
from tubelet_server.model_file import STARTER_MODEL

# How each model is exported. The bundled starter is "svd".
VARIANTS: dict[str, dict[str, dict[str, Any]]] = {
    "starter": {
        "svd": {"svd": (256, None)},
        "whole": {"svd": "off"},
        "svd-int8": {"svd": (256, None), "int8": True},
    },
    "resnet50": {"whole": {"svd": "off"}, "int8": {"svd": "off", "int8": True}},
    "vgg16": {
        "whole": {"svd": "off"},
        "int8": {"svd": "off", "int8": True},
        "svd": {"svd": (1024, 256)},
    },
}
_CONFIDENT_SHARE = 0.03  # of regions, for random weights: a few dozen boxes a frame


def torchvision_model(name: str, shared: Path, frame: Frame) -> FasterRCNN:
    """The starter has trained weights. The others have random ones, the same on every run."""
    blank = {"weights": None, "weights_backbone": None}
    if name == "starter":
        model = detection.fasterrcnn_mobilenet_v3_large_fpn(
            **blank, num_classes=16, min_size=576, max_size=1024
        )
        model.load_state_dict(load_file(shared / "models/starter.safetensors"))
        return model.eval()
    torch.manual_seed(0)
    model = detection.fasterrcnn_resnet50_fpn(**blank) if name == "resnet50" else _vgg16()
    return _mostly_background(enliven(model), frame)


def exported(
    name: str, variant: str, model: FasterRCNN, frames: Sequence[Frame], folder: Path
) -> Path:
    if (name, variant) == ("starter", "svd"):
        return STARTER_MODEL
    path, options = folder / f"{name}-{variant}.onnx", VARIANTS[name][variant]
    if not path.exists():
        count = model.roi_heads.box_predictor.cls_score.out_features - 1
        classes = [f"class {number}" for number in range(count)]  # COCO's names repeat "N/A"
        export(model, path, classes=classes, calibrate=frames, **options)
    return path


def _vgg16() -> FasterRCNN:
    """The paper's layers, sizes and proposal counts, with RoIAlign, as torchvision has it."""
    backbone = vgg.make_layers(vgg.cfgs["D"][:-1])
    backbone.out_channels = 512
    return FasterRCNN(
        backbone,
        min_size=600,
        max_size=1000,
        rpn_anchor_generator=AnchorGenerator(((128, 256, 512),), ((0.5, 1.0, 2.0),)),
        rpn_pre_nms_top_n_test=6000,
        rpn_post_nms_top_n_test=300,
        box_head=TwoMLPHead(512 * 7 * 7, 4096),
        box_predictor=FastRCNNPredictor(4096, 21),
    )


@torch.no_grad()
def _mostly_background(model: FasterRCNN, frame: Frame) -> FasterRCNN:
    """Raise the background's bias until as few regions score as would in a trained model."""
    scorer: nn.Linear = model.roi_heads.box_predictor.cls_score
    seen = []
    with scorer.register_forward_hook(lambda *call: seen.append(call[2])):
        model([as_tensor(frame)])
    (logits,) = seen
    lead = logits[:, 1:].amax(dim=1) - logits[:, 0]
    scorer.bias[0] += lead.quantile(1 - _CONFIDENT_SHARE)
    return model
