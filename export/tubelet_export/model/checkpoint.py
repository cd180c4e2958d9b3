"""Builds the model that a checkpoint came from, and says what had to be assumed."""

from pathlib import Path
from typing import NamedTuple
from urllib.error import URLError

import torch
from torch import Tensor
from torchvision.models import get_model
from torchvision.models.detection import FasterRCNN
from torchvision.models.detection.anchor_utils import AnchorGenerator
from torchvision.models.detection.rpn import RPNHead

from tubelet.errors import ModelError
from tubelet_export.model import architectures
from tubelet_export.model.class_names import class_names
from tubelet_export.model.detector import Detector
from tubelet_export.model.from_torchvision import from_torchvision
from tubelet_export.model.hints import Hints, listed, overridden
from tubelet_export.model.networks import set_norm_eps
from tubelet_export.model.saved import is_tubelet_checkpoint, restore_detector
from tubelet_export.model.weights_file import CLASSIFIER, Weights, find_weights, load_tensors

PUBLISHED = "torchvision:"


class Loaded(NamedTuple):
    detector: Detector
    original: FasterRCNN | None  # the torchvision model that the detector was read from
    assumed: list[str]  # a line for each guess, with the flag that overrides it


def load_checkpoint(checkpoint: str | Path, hints: Hints) -> Loaded:
    """Load a file, or `torchvision:NAME` for that builder's published COCO weights."""
    if str(checkpoint).startswith(PUBLISHED):
        model, name = _published(str(checkpoint).removeprefix(PUBLISHED))
        _apply(hints, model)
        assumed: list[str] = []
    else:
        path = Path(checkpoint)
        if path.suffix.lower() == ".onnx":
            raise ModelError(f"{path} is a model file. Give the checkpoint that it came from.")
        saved = load_tensors(path)
        if is_tubelet_checkpoint(saved, path):
            return Loaded(overridden(restore_detector(saved, path), hints, str(path)), None, [])
        model, name, assumed = _from_weights(find_weights(saved, path), hints, path)
    outputs = model.roi_heads.box_predictor.cls_score.out_features
    detector = from_torchvision(model, class_names(hints.classes, outputs, str(checkpoint)), name)
    if hints.classes is None and not str(checkpoint).startswith(PUBLISHED):
        assumed.append(f"classes {', '.join(detector.info.classes[:3])}, ... (--classes)")
    return Loaded(detector, model.eval(), assumed)


def _published(name: str) -> tuple[FasterRCNN, str]:
    builder = architectures.builder_name(name)
    try:
        return get_model(builder, weights="DEFAULT"), builder
    except URLError as error:
        raise ModelError(
            f"cannot download the weights of {builder}: {error.reason}. "
            "Fetch the file on another machine, and export that."
        ) from error


def _from_weights(weights: Weights, hints: Hints, path: Path) -> tuple[FasterRCNN, str, list[str]]:
    tensors = weights.tensors
    name, assumed = _choose_builder(weights, hints, path)
    model = get_model(
        name, weights=None, weights_backbone=None, num_classes=len(tensors[CLASSIFIER])
    )
    # Frozen batch norm keeps no count. The published ResNet-50 v1 has it, with eps 0, and so has
    # each model fine-tuned from that one; a variance of 0 proves that this is not one of them.
    if name == architectures.RESNET and not any("num_batches" in key for key in tensors):
        variances = [value for key, value in tensors.items() if key.endswith("running_var")]
        eps = 0.0 if all(variance.min() > 0 for variance in variances) else 1e-5
        set_norm_eps(model, eps)
        if hints.norm_eps is None:
            assumed.append(f"frozen batch norm with eps {eps:g} (--norm-eps)")
    _apply(hints, model)
    _load_whole(model, tensors, name, path)
    anchors = model.rpn.anchor_generator
    guesses = (
        (hints.min_size, f"a short side of {model.transform.min_size[-1]} (--min-size)"),
        (hints.max_size, f"a long side of at most {model.transform.max_size} (--max-size)"),
        (hints.anchor_sizes, f"anchor sizes {listed(anchors.sizes)} (--anchor-sizes)"),
        (hints.aspect_ratios, f"ratios {listed(anchors.aspect_ratios[:1])} (--aspect-ratios)"),
    )
    return model, name, assumed + [guess for hint, guess in guesses if hint is None]


def _choose_builder(weights: Weights, hints: Hints, path: Path) -> tuple[str, list[str]]:
    if hints.architecture is not None:
        return architectures.builder_name(hints.architecture), []
    name = architectures.architecture_of(weights.tensors)
    if name is None:
        raise ModelError(
            f"{path} has a backbone other than ResNet-50 FPN or MobileNetV3 FPN. "
            "Build the model in Python, and pass it to tubelet_export.export(model, path)."
        )
    if name != architectures.MOBILENET:
        return name, []
    if weights.builder in (architectures.MOBILENET, architectures.MOBILENET_320):
        return weights.builder, []
    return name, [f"{name}, not its 320 twin (--architecture)"]


def _apply(hints: Hints, model: FasterRCNN) -> None:
    if hints.min_size is not None:
        model.transform.min_size = (hints.min_size,)
    if hints.max_size is not None:
        model.transform.max_size = hints.max_size
    if hints.max_detections is not None:
        model.roi_heads.detections_per_img = hints.max_detections
    if hints.proposals is not None:
        before = model.rpn._pre_nms_top_n
        before["testing"] = max(before["testing"], hints.proposals)
        model.rpn._post_nms_top_n["testing"] = hints.proposals
    if hints.norm_eps is not None:
        set_norm_eps(model, hints.norm_eps)
    if hints.anchor_sizes is not None or hints.aspect_ratios is not None:
        usual = model.rpn.anchor_generator
        model.rpn.anchor_generator = AnchorGenerator(
            *hints.anchors(usual.sizes, usual.aspect_ratios)
        )


def _load_whole(model: FasterRCNN, tensors: dict[str, Tensor], name: str, path: Path) -> None:
    """Load every tensor, or fail."""
    expected = model.rpn.anchor_generator.num_anchors_per_location()[0]
    saved = len(tensors.get("rpn.head.cls_logits.weight", range(expected)))
    if saved != expected:
        raise ModelError(
            f"{path} has {saved} anchors at each position, but the sizes and ratios make "
            f"{expected}. Give those that it was trained with: --anchor-sizes, --aspect-ratios."
        )
    model.rpn.head = RPNHead(model.backbone.out_channels, saved, len(model.rpn.head.conv))
    try:
        missing, extra = model.load_state_dict(tensors, strict=False)
    except RuntimeError as error:
        raise ModelError(
            f"{path} does not fit {name}: {str(error).splitlines()[1].strip()}"
        ) from error
    for keys, fault in ((missing, "missing"), (extra, "with no place in it")):
        if keys:
            raise ModelError(
                f"{path} does not fit {name}: {len(keys)} tensor(s) {fault}, such as {keys[0]}"
            )
    for key, value in tensors.items():
        if not torch.isfinite(value).all():
            raise ModelError(f"{path} has NaN or infinite values in {key}")
