"""Tubelet's own checkpoint: tensors and plain data that describe a whole detector."""

import os
from collections.abc import Mapping
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

import torch
from torch import nn

from tubelet.errors import ModelError
from tubelet.files import growing
from tubelet_export.model.detector import Detector
from tubelet_export.model.networks import blank_detector, width_of, with_anchors
from tubelet_export.model.rpn import ProposalSettings
from tubelet_server.model_file import Pooling, Preprocessing, Thresholds

FORMAT_VERSION = 1
_VERSION_KEY = "tubelet_checkpoint"


def save_detector(detector: Detector, path: Path, **extras: Any) -> None:
    """Write a checkpoint, so that a crash or a power cut leaves the old one or the new one."""
    norms = [module for module in detector.modules() if isinstance(module, nn.BatchNorm2d)]
    description = {
        "info": asdict(detector.info),
        "pooling": asdict(detector.pooling),
        "rpn": None if detector.rpn is None else asdict(detector.rpn.settings),
        "head_width": width_of(detector.head),
        "box_weights": detector.head.box_weights,
        "norm_eps": [norm.eps for norm in norms],
    }
    weights = {name: value.cpu().contiguous() for name, value in detector.state_dict().items()}
    contents = {_VERSION_KEY: FORMAT_VERSION, "detector": description, "weights": weights}
    with growing(path) as partial, partial.open("wb") as file:
        torch.save(contents | extras, file)
        file.flush()
        os.fsync(file.fileno())


def is_tubelet_checkpoint(saved: Any, path: Path) -> bool:
    """Raises ModelError for one of a newer format, before any of it can be misread."""
    if not isinstance(saved, Mapping) or _VERSION_KEY not in saved:
        return False
    version = saved[_VERSION_KEY]
    if not isinstance(version, int) or version > FORMAT_VERSION:
        raise ModelError(
            f"{path} has checkpoint format {version}, but this Tubelet reads up to "
            f"{FORMAT_VERSION}. Upgrade Tubelet."
        )
    return True


def restore_detector(saved: Mapping[str, Any], path: Path, resuming: bool = False) -> Detector:
    """Build the detector, in eval mode, from what `load_tensors` returned."""
    if saved.get("unusable") and not resuming:
        raise ModelError(f"{path} cannot detect yet: {saved['unusable']}")
    try:
        detector = _build(saved["detector"])
        detector.load_state_dict(saved["weights"])
    except (KeyError, RuntimeError, TypeError, ValueError) as error:
        reason = " ".join(repr(error).split())[:200]
        raise ModelError(f"{path} is corrupt ({reason})") from error
    return detector.eval()


def _build(description: Mapping[str, Any]) -> Detector:
    info = dict(description["info"])
    info["preprocessing"] = Preprocessing(**info["preprocessing"])
    info["thresholds"] = Thresholds(**info["thresholds"])
    detector = blank_detector(info["architecture"], info["classes"], description["head_width"])
    detector.info = replace(detector.info, **info)
    detector.pooling = Pooling(**description["pooling"])
    detector.head.box_weights = description["box_weights"]
    if description["rpn"] is None or detector.rpn is None:
        detector.rpn = None
    else:
        detector.rpn = with_anchors(detector.rpn, ProposalSettings(**description["rpn"]))
    layers = detector.head.layers
    for index, rank in enumerate(detector.info.svd_ranks):
        if rank is not None:
            outputs, inputs = layers[index].get_parameter("weight").shape
            layers[index] = nn.Sequential(nn.Linear(inputs, rank, False), nn.Linear(rank, outputs))
    norms = [module for module in detector.modules() if isinstance(module, nn.BatchNorm2d)]
    for norm, eps in zip(norms, description["norm_eps"], strict=True):
        norm.eps = eps
    return detector
