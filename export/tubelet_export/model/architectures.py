"""torchvision's four Faster R-CNN builders, and how their weights tell them apart."""

from collections.abc import Collection

from tubelet.errors import ModelError

RESNET = "fasterrcnn_resnet50_fpn"
RESNET_V2 = "fasterrcnn_resnet50_fpn_v2"
MOBILENET = "fasterrcnn_mobilenet_v3_large_fpn"
MOBILENET_320 = "fasterrcnn_mobilenet_v3_large_320_fpn"  # the same weights' shapes as MOBILENET
BUILDERS = (RESNET, RESNET_V2, MOBILENET, MOBILENET_320)


def builder_name(name: str) -> str:
    """Return the builder that `name` means, with or without its `fasterrcnn_`."""
    full = "fasterrcnn_" + name.lower().removeprefix("fasterrcnn_")
    if full not in BUILDERS:
        raise ModelError(f"{name} is not a known architecture. Choose from: {', '.join(BUILDERS)}")
    return full


def architecture_of(keys: Collection[str]) -> str | None:
    """Return the builder that a state dict with these keys came from, if any did."""
    if "backbone.body.16.0.weight" in keys:
        return MOBILENET
    if "backbone.body.layer3.5.conv3.weight" in keys:
        if "backbone.body.layer3.6.conv3.weight" in keys:
            return None  # a deeper ResNet
        return RESNET if "roi_heads.box_head.fc6.weight" in keys else RESNET_V2
    return None
