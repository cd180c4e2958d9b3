"""Puts an image classifier's weights, by timm's or torchvision's names, into a detector."""

import re
from collections.abc import Mapping
from pathlib import Path

import torch
from torch import Tensor, nn

from tubelet.errors import ModelError
from tubelet_export.model.architectures import MOBILENET, MOBILENET_320, RESNET, RESNET_V2
from tubelet_export.model.detector import Detector
from tubelet_export.model.networks import VGG16, ZF, set_norm_eps
from tubelet_export.model.weights_file import load_tensors

# No Zeiler-Fergus is published in a form that torch reads.
USUAL_CLASSIFIERS = {
    **dict.fromkeys((MOBILENET, MOBILENET_320), "timm/mobilenetv3_large_100.ra_in1k"),
    **dict.fromkeys((RESNET, RESNET_V2), "timm/resnet50.a1_in1k"),
    VGG16: "timm/vgg16.tv_in1k",
}

_FILE_SUFFIXES = (".safetensors", ".pth", ".pt", ".bin", ".ckpt", ".tar")
_TIMM_BLOCKS_PER_STAGE = (1, 2, 3, 4, 2, 3)  # of MobileNetV3-Large


def load_classifier(detector: Detector, source: str) -> None:
    """Load a local file, or a Hugging Face repository such as timm/vgg16.tv_in1k."""
    tensors = _read(source)
    architecture = detector.info.architecture
    body = detector.backbone.get_submodule("body")
    if architecture in (MOBILENET, MOBILENET_320):
        if "conv_stem.weight" in tensors:
            tensors = _from_timm_mobilenet(tensors)
        else:
            set_norm_eps(body, 1e-3)  # as torchvision trains this classifier
    named = {name.removeprefix("features."): value for name, value in tensors.items()}
    for name, own in body.state_dict().items():
        if not name.endswith("num_batches_tracked"):
            _copy(own, named.get(name), name, source, architecture)
    if architecture in (VGG16, ZF):
        _load_fully_connected(detector.head.layers, tensors, source, architecture)


def _load_fully_connected(
    layers: nn.ModuleList, tensors: dict[str, Tensor], source: str, architecture: str
) -> None:
    """The papers keep the classifier's hidden layers. A head of another width starts anew."""
    hidden = sorted(
        name.removesuffix("weight")
        for name in tensors
        if name.startswith(("pre_logits.", "classifier.")) and name.endswith("weight")
    )
    for layer, prefix in zip(layers, hidden, strict=False):
        weight = tensors[f"{prefix}weight"].flatten(1)  # timm's are convolutions
        if len(weight) != len(layer.get_parameter("weight")):
            return
        for name, value in (("weight", weight), ("bias", tensors.get(f"{prefix}bias"))):
            _copy(layer.get_parameter(name), value, prefix + name, source, architecture)


@torch.no_grad()
def _copy(own: Tensor, value: Tensor | None, name: str, source: str, architecture: str) -> None:
    if value is None or value.shape != own.shape:
        raise ModelError(
            f"{source} is not a classifier for {architecture}: it has no {name} of shape "
            f"{list(own.shape)}. If it is a detector, give it to --init."
        )
    own.copy_(value)


def _read(source: str) -> dict[str, Tensor]:
    path = Path(source).expanduser()
    if not path.exists() and path.suffix.lower() not in _FILE_SUFFIXES:
        path = _download(source)
    saved = load_tensors(path)
    for key in ("model", "state_dict"):
        saved = saved.get(key, saved) if isinstance(saved, Mapping) else saved
    if not isinstance(saved, Mapping):
        raise ModelError(f"{source} holds no state dict")
    return {
        str(name).removeprefix("module."): value
        for name, value in saved.items()
        if isinstance(value, Tensor)
    }


def _download(repository: str) -> Path:
    from huggingface_hub import hf_hub_download  # on use: slow to import

    try:
        return Path(hf_hub_download(repository, "model.safetensors"))
    except Exception as error:  # its HTTP client's errors have no base class in common with its own
        reason = str(error).strip().partition("\n")[0]
        raise ModelError(
            f"cannot download {repository} from Hugging Face ({reason}). Fetch its "
            "model.safetensors on another machine, and give that file to --pretrained."
        ) from error


def _from_timm_mobilenet(tensors: dict[str, Tensor]) -> dict[str, Tensor]:
    """Rename timm's MobileNetV3-Large to torchvision's, layer by layer."""
    names = {"conv_stem": "0.0", "bn1": "0.1", "blocks.6.0.conv": "16.0", "blocks.6.0.bn1": "16.1"}
    blocks = [
        f"blocks.{stage}.{index}"
        for stage, count in enumerate(_TIMM_BLOCKS_PER_STAGE)
        for index in range(count)
    ]
    for number, block in enumerate(blocks, 1):
        if number == 1:  # it does not expand
            parts = [("conv_dw", "bn1"), ("conv_pw", "bn2")]
        else:
            parts = [("conv_pw", "bn1"), ("conv_dw", "bn2"), ("conv_pwl", "bn3")]
        if f"{block}.se.conv_reduce.weight" in tensors:
            parts.insert(2, ("se.conv_reduce", "se.conv_expand"))
        for place, pair in enumerate(parts):
            ours = ("fc1", "fc2") if pair[0].startswith("se.") else ("0", "1")
            for theirs, own in zip(pair, ours, strict=True):
                names[f"{block}.{theirs}"] = f"{number}.block.{place}.{own}"
    return {
        re.sub(r".*(?=\.)", lambda layer: names.get(layer[0], layer[0]), name, count=1): value
        for name, value in tensors.items()
    }
