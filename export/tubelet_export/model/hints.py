"""Settings that a user gives beside a checkpoint."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from tubelet.errors import InputError, ModelError
from tubelet_export.model.class_names import class_names
from tubelet_export.model.detector import Detector
from tubelet_export.model.networks import network_name, set_norm_eps
from tubelet_export.model.rpn import ProposalSettings, RegionProposer

Groups = tuple[tuple[float, ...], ...]  # a group of numbers for each feature level


@dataclass(frozen=True)
class Hints:
    """What weights cannot tell. Where a field is None, the builder's default is assumed."""

    classes: Sequence[str] | None = None
    architecture: str | None = None
    min_size: int | None = None
    max_size: int | None = None
    anchor_sizes: Sequence[Sequence[float]] | None = None  # for each level, or one group for all
    aspect_ratios: Sequence[float] | None = None
    norm_eps: float | None = None
    proposals: int | None = None  # a frame, after NMS
    max_detections: int | None = None

    def anchors(self, usual_sizes: Groups, usual_ratios: Groups) -> tuple[Groups, Groups]:
        """Return each level's anchor sizes and ratios: those given, else the usual ones."""
        levels = len(usual_sizes)
        sizes = [tuple(group) for group in self.anchor_sizes or usual_sizes]
        if len(sizes) == 1 and len(usual_sizes[0]) == 1 and len(sizes[0]) == levels:
            sizes = [(size,) for size in sizes[0]]  # a pyramid with one size on each level
        elif len(sizes) == 1:
            sizes *= levels
        if len(sizes) != levels or len({len(group) for group in sizes}) != 1:
            raise InputError(
                f"this model has {levels} feature levels: give {levels} equally long groups of "
                f"anchor sizes, as in {listed(usual_sizes)}"
            )
        return tuple(sizes), (tuple(self.aspect_ratios or usual_ratios[0]),) * levels

    def proposal_settings(self, usual: ProposalSettings) -> ProposalSettings:
        sizes, ratios = self.anchors(usual.anchor_sizes, usual.aspect_ratios)
        return replace(
            usual,
            anchor_sizes=sizes,
            aspect_ratios=ratios,
            before_nms=max(usual.before_nms, self.proposals or 0),
            after_nms=self.proposals or usual.after_nms,
        )


def overridden(detector: Detector, hints: Hints, name: str) -> Detector:
    """Put the hints in place of a detector's own settings, or refuse those that cannot hold."""
    info = detector.info
    if hints.architecture is not None and network_name(hints.architecture) != info.architecture:
        raise ModelError(
            f"{name} is a {info.architecture}, not {hints.architecture}. Leave out --architecture."
        )
    detector.info = replace(
        info,
        classes=class_names(hints.classes, len(info.classes) + 1, name)
        if hints.classes is not None
        else info.classes,
        preprocessing=replace(
            info.preprocessing,
            min_size=hints.min_size or info.preprocessing.min_size,
            max_size=hints.max_size or info.preprocessing.max_size,
        ),
        thresholds=replace(
            info.thresholds, max_detections=hints.max_detections or info.thresholds.max_detections
        ),
    )
    if hints.norm_eps is not None and not set_norm_eps(detector, hints.norm_eps):
        raise ModelError(f"{name} has no batch norm. Leave out --norm-eps.")
    if detector.rpn is not None:
        detector.rpn = _overridden_rpn(detector.rpn, hints, name)
        return detector
    for flag, given in (
        ("--anchor-sizes", hints.anchor_sizes),
        ("--aspect-ratios", hints.aspect_ratios),
        ("--proposals", hints.proposals),
    ):
        if given is not None:
            raise ModelError(f"{name} is a Fast R-CNN, which has no RPN. Leave out {flag}.")
    return detector


def _overridden_rpn(rpn: RegionProposer, hints: Hints, name: str) -> RegionProposer:
    changed = RegionProposer(rpn.head, hints.proposal_settings(rpn.settings))
    trained, asked = rpn.cell_anchors.shape[1], changed.cell_anchors.shape[1]
    if asked != trained:
        raise ModelError(
            f"{name} has {trained} anchors at each position, but the sizes and ratios make "
            f"{asked}. Leave out --anchor-sizes and --aspect-ratios."
        )
    return changed.train(rpn.training)


def listed(groups: Sequence[Sequence[float]]) -> str:
    return "/".join(",".join(f"{value:g}" for value in group) for group in groups)
