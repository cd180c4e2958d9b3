"""The detector that a run begins with: from a classifier, from a detector, or from nothing."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import Annotated, Any

import torch
from pydantic import Field
from torch import nn

from tubelet.errors import InputError, ModelError
from tubelet_export.compress.ranks import parse_ranks
from tubelet_export.compress.svd import compress
from tubelet_export.evaluate.frames import some
from tubelet_export.model import networks
from tubelet_export.model.architectures import MOBILENET
from tubelet_export.model.checkpoint import load_checkpoint
from tubelet_export.model.class_names import read_class_names
from tubelet_export.model.detector import Detector
from tubelet_export.model.hints import Hints, overridden
from tubelet_export.model.pretrained import USUAL_CLASSIFIERS, load_classifier

_Side = Annotated[int, Field(ge=32, le=8192)]
_Positive = Annotated[float, Field(gt=0)]
_NO_CLASSIFIER = "none"


@dataclass(frozen=True)
class ModelSettings:
    """Where a field is None, the architecture or the `init` checkpoint decides."""

    architecture: str | None = None  # MobileNet, unless there is an `init`
    pretrained: str | None = None  # a classifier: a Hugging Face repository, a file, or "none"
    init: str | None = None  # a detector: whatever `tubelet export` reads
    init_classes: str | None = None  # a file with the names of its classes, if it has none
    min_size: _Side | None = None
    max_size: _Side | None = None
    anchor_sizes: tuple[_Positive, ...] | tuple[tuple[_Positive, ...], ...] | None = None
    aspect_ratios: tuple[_Positive, ...] | None = None
    norm_eps: Annotated[float, Field(ge=0, le=1)] | None = None
    head_width: Annotated[int, Field(ge=8, le=8192)] | None = None
    svd: tuple[int | str, ...] = ()  # a rank, or "off", for each fully connected layer
    frozen_stages: Annotated[int, Field(ge=0, le=5)] | None = None  # 2, or 0 with random weights
    freeze_norms: bool | None = None  # the backbone's batch norms; yes, unless weights are random

    @property
    def classifier(self) -> str | None:
        if self.init is not None or (self.pretrained or "").lower() == _NO_CLASSIFIER:
            return None
        return self.pretrained or USUAL_CLASSIFIERS.get(self.network)

    @property
    def network(self) -> str:
        return networks.network_name(self.architecture or MOBILENET)


def starting_detector(
    settings: ModelSettings, classes: tuple[str, ...], needs_proposals: bool
) -> tuple[Detector, list[str]]:
    """Return the detector, and lines that tell the user where its weights came from."""
    # A list for each level, or numbers that make one list.
    sizes: list[Any] = list(settings.anchor_sizes or ())
    groups = sizes if sizes and isinstance(sizes[0], tuple) else [sizes]
    hints = Hints(
        min_size=settings.min_size,
        max_size=settings.max_size,
        anchor_sizes=groups if sizes else None,
        norm_eps=settings.norm_eps,
        aspect_ratios=settings.aspect_ratios,
    )
    if settings.init is None:
        detector, notes = _from_classifier(settings, hints, classes)
    else:
        detector, notes = _from_detector(settings.init, settings, hints, classes)
    if needs_proposals:
        detector.rpn = None
    elif detector.rpn is None:
        raise ModelError(f"{settings.init} is a Fast R-CNN: give it --proposals to train on")
    detector.info = replace(detector.info, classes=classes, needs_proposals=needs_proposals)
    if settings.svd:
        ranks = parse_ranks(",".join(map(str, settings.svd)), len(detector.head.layers))
        detector = compress(detector, ranks)
        kept = ", ".join(str(rank or "whole") for rank in detector.info.svd_ranks)
        notes.append(f"SVD ranks: {kept}")
    size = detector.info.preprocessing
    notes.append(f"frames get a short side of {size.min_size}, or a long side of {size.max_size}")
    return detector, notes


def frozen_layers(backbone: nn.Module, architecture: str, model: ModelSettings) -> list[nn.Module]:
    """The parts of a backbone that never learn: its first stages, and its batch norms."""
    trained = model.init is not None or model.classifier is not None
    stages = 2 * trained if model.frozen_stages is None else model.frozen_stages
    layers = networks.first_stages(backbone, architecture, stages)
    if trained if model.freeze_norms is None else model.freeze_norms:
        body = backbone.get_submodule("body")
        layers += [layer for layer in body.modules() if isinstance(layer, nn.BatchNorm2d)]
    return layers


def _from_classifier(
    settings: ModelSettings, hints: Hints, classes: tuple[str, ...]
) -> tuple[Detector, list[str]]:
    if settings.init_classes is not None:
        raise InputError("--init-classes names the classes of --init, which is not given")
    detector = networks.blank_detector(settings.network, classes, settings.head_width)
    assert detector.rpn is not None
    anchors = hints.proposal_settings(detector.rpn.settings)
    detector.rpn = networks.with_anchors(detector.rpn, anchors)
    if settings.classifier is not None:
        load_classifier(detector, settings.classifier)
    origin = settings.classifier or "random weights"
    return overridden(detector, hints, "the model"), [f"starting {settings.network} from {origin}"]


def _from_detector(
    checkpoint: str, settings: ModelSettings, hints: Hints, classes: tuple[str, ...]
) -> tuple[Detector, list[str]]:
    if settings.pretrained is not None:
        raise InputError("give either --init or --pretrained: a detector brings its own backbone")
    hints = replace(
        hints,
        architecture=settings.architecture and settings.network,
        classes=settings.init_classes and read_class_names(Path(settings.init_classes)),
    )
    detector = load_checkpoint(checkpoint, hints).detector
    if settings.head_width not in (None, networks.width_of(detector.head)):
        raise InputError(f"head_width cannot change the head of {checkpoint}. Leave it out.")
    kept = _carry_over(detector, classes)
    known = f"it knows {some(kept, 10)}" if kept else "all classes are new to it"
    if not kept and detector.info.classes[0] == "class_1":
        known += " (--init-classes gives it their names)"
    return detector, [f"starting {detector.info.architecture} from {checkpoint}: {known}"]


@torch.no_grad()
def _carry_over(detector: Detector, classes: tuple[str, ...]) -> list[str]:
    """Give the head outputs for `classes`. Those that it has keep their weights: return them."""
    known = {name.casefold(): row for row, name in enumerate(detector.info.classes, 1)}
    kept = {row: name for row, name in enumerate(classes, 1) if name.casefold() in known}
    old = detector.head.predictor
    new = networks.new_predictor(networks.width_of(detector.head), len(classes))
    if kept:
        old_rows = [0, *(known[name.casefold()] for name in kept.values())]
        for name, values in new.named_parameters():
            by_class = old.get_parameter(name).unflatten(0, (len(detector.info.classes) + 1, -1))
            values.unflatten(0, (len(classes) + 1, -1))[[0, *kept]] = by_class[old_rows]
    detector.head.predictor = new
    return list(kept.values())
