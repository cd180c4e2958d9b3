"""The networks that can be trained, each built with random weights."""

from collections import OrderedDict
from collections.abc import Sequence
from dataclasses import replace
from itertools import takewhile

import torch
from torch import Tensor, nn
from torch.nn import functional
from torchvision.models import get_model, vgg
from torchvision.models.detection.faster_rcnn import FastRCNNPredictor
from torchvision.models.detection.rpn import RPNHead
from torchvision.ops import FrozenBatchNorm2d

from tubelet.errors import ModelError
from tubelet_export.model.architectures import MOBILENET, MOBILENET_320, RESNET, RESNET_V2
from tubelet_export.model.detector import Detector
from tubelet_export.model.from_torchvision import from_torchvision
from tubelet_export.model.head import BoxHead
from tubelet_export.model.rpn import ProposalSettings, RegionProposer
from tubelet_server.model_file import ModelInfo, Pooling, Preprocessing, Thresholds

VGG16 = "vgg16"
ZF = "zf"

_SHORT_NAMES = {
    "mobilenet": MOBILENET,
    "mobilenet_320": MOBILENET_320,
    "resnet50": RESNET,
    "resnet50_v2": RESNET_V2,
    VGG16: VGG16,
    ZF: ZF,
}
# The child of the backbone's body at which the second stage begins, then the third, and so on.
_STAGES = {
    **dict.fromkeys((MOBILENET, MOBILENET_320), ("2", "4", "7", "13")),
    **dict.fromkeys((RESNET, RESNET_V2), ("layer1", "layer2", "layer3", "layer4")),
    VGG16: ("5", "10", "17", "24"),
    ZF: ("4", "8", "10", "12"),
}
_PAPER_PROPOSALS = ProposalSettings(
    ((128, 256, 512),), ((0.5, 1.0, 2.0),), before_nms=6000, after_nms=300
)


def network_name(name: str) -> str:
    """Return the architecture that a short name, or the name of torchvision's builder, means."""
    plain = name.lower().replace("-", "_").removeprefix("fasterrcnn_")
    for short, full in _SHORT_NAMES.items():
        if plain in (short, full.removeprefix("fasterrcnn_")):
            return full
    raise ModelError(f"{name} is not a known architecture. Choose from: {', '.join(_SHORT_NAMES)}")


def blank_detector(
    architecture: str, classes: Sequence[str], head_width: int | None = None
) -> Detector:
    """Build a Faster R-CNN. head_width: of the fully connected layers, in place of the usual."""
    if architecture in (VGG16, ZF):
        return _paper_detector(architecture, tuple(classes), head_width or 4096)
    model = get_model(
        architecture, weights=None, weights_backbone=None, num_classes=len(classes) + 1
    )
    detector = from_torchvision(model, None, architecture)
    detector.info = replace(detector.info, classes=tuple(classes))
    head = detector.head
    width = head_width or width_of(head)
    if width != width_of(head):
        inputs = head.layers[0].get_parameter("weight").shape[1]
        head.layers = nn.ModuleList(_fully_connected(inputs, width, len(head.layers)))
    head.predictor = new_predictor(width, len(classes))
    return detector


def new_predictor(width: int, classes: int) -> FastRCNNPredictor:
    """The two sibling outputs, begun as in the Fast R-CNN paper."""
    predictor = FastRCNNPredictor(width, classes + 1)
    for layer, spread in ((predictor.cls_score, 0.01), (predictor.bbox_pred, 0.001)):
        nn.init.normal_(layer.weight, std=spread)
        nn.init.zeros_(layer.bias)
    return predictor


def with_anchors(rpn: RegionProposer, settings: ProposalSettings) -> RegionProposer:
    """Return an untrained RPN that is like `rpn` in all but its settings."""
    convolutions = list(rpn.head.get_submodule("conv").children())
    channels = rpn.head.get_parameter("cls_logits.weight").shape[1]
    shapes = len(settings.anchor_sizes[0]) * len(settings.aspect_ratios[0])
    return RegionProposer(RPNHead(channels, shapes, len(convolutions)), settings)


def width_of(head: BoxHead) -> int:
    """The outputs of each fully connected layer."""
    return head.predictor.get_parameter("cls_score.weight").shape[1]


def first_stages(backbone: nn.Module, architecture: str, count: int) -> list[nn.Module]:
    """Return the layers of the first `count` of a backbone's five stages."""
    end = (*_STAGES[architecture], None)[count - 1]
    children = backbone.get_submodule("body").named_children()
    return [layer for _, layer in takewhile(lambda child: count and child[0] != end, children)]


def set_norm_eps(model: nn.Module, eps: float) -> bool:
    """Set every batch norm's epsilon, and tell whether there was one."""
    norms = [m for m in model.modules() if isinstance(m, nn.BatchNorm2d | FrozenBatchNorm2d)]
    for norm in norms:
        norm.eps = eps
    return bool(norms)


def _paper_detector(architecture: str, classes: tuple[str, ...], width: int) -> Detector:
    """A classifier with the paper's changes: RoI pooling for its last pool, and two outputs."""
    if architecture == VGG16:
        body, channels, size = vgg.make_layers(vgg.cfgs["D"][:-1]), 512, 7
    else:
        body, channels, size = _zeiler_fergus(), 256, 6
    for layer in body:
        if isinstance(layer, nn.Conv2d):
            nn.init.kaiming_normal_(layer.weight, nonlinearity="relu")
            nn.init.zeros_(layer.get_parameter("bias"))
    layers = _fully_connected(channels * size * size, width, 2)
    return Detector(
        ModelInfo(architecture, classes, Preprocessing(600, 1000), Thresholds(nms_iou=0.3)),
        nn.Sequential(OrderedDict(body=body)),
        RegionProposer(RPNHead(channels, 9), _PAPER_PROPOSALS),
        Pooling("max", size, (16,)),
        BoxHead((), layers, new_predictor(width, len(classes)), dropout=0.5),
    ).eval()


def _fully_connected(inputs: int, width: int, count: int) -> list[nn.Module]:
    return [nn.Linear(width if index else inputs, width) for index in range(count)]


def _zeiler_fergus() -> nn.Sequential:
    layers: list[nn.Module] = []
    for inputs, outputs, side in ((3, 96, 7), (96, 256, 5)):
        layers += [nn.Conv2d(inputs, outputs, side, stride=2, padding=side // 2), nn.ReLU(True)]
        layers += [_ContrastNorm(), nn.MaxPool2d(3, stride=2, padding=1)]
    for inputs, outputs in ((256, 384), (384, 384), (384, 256)):
        layers += [nn.Conv2d(inputs, outputs, 3, padding=1), nn.ReLU(True)]
    return nn.Sequential(*layers)


class _ContrastNorm(nn.Module):
    """Local response normalisation within each channel, over 3 x 3 cells."""

    def forward(self, maps: Tensor) -> Tensor:
        scaled = maps * 5e-5**0.5  # before squaring, which could overflow fp16
        root = torch.rsqrt(1 + functional.avg_pool2d(scaled * scaled, 3, stride=1, padding=1))
        return maps * root * root.sqrt()  # the power of -3/4
