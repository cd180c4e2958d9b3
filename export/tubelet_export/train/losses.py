"""The multi-task loss of the RPN and of the head: a class term, and a box term for objects."""

from dataclasses import dataclass
from typing import Annotated, Literal

import torch
from pydantic import Field
from torch import Tensor
from torch.nn import functional

from tubelet_export.data.augment import IGNORED
from tubelet_export.model import box_coding
from tubelet_export.train.targets import Targets, take


@dataclass(frozen=True)
class LossSettings:
    box_loss: Literal["smooth_l1", "iou"] = "smooth_l1"
    box_weight: Annotated[float, Field(ge=0)] = 1.0  # the papers' lambda
    smooth_l1_beta: Annotated[float, Field(ge=0)] = 1 / 9  # where it turns linear; the papers: 1
    anchors_per_image: Annotated[int, Field(ge=4)] = 256
    regions_per_image: Annotated[int, Field(ge=4)] = 128
    training_proposals: Annotated[int, Field(ge=1, le=10_000)] = 2000  # regions come from these


def rpn_losses(
    logits: Tensor, offsets: Tensor, targets: Targets, settings: LossSettings
) -> dict[str, Tensor]:
    """logits (B, N) and offsets (B, N, 4) are of all anchors."""
    used = targets.classes != IGNORED
    wrong = functional.binary_cross_entropy_with_logits(
        logits.gather(1, targets.rows), (targets.classes > 0).to(logits), reduction="none"
    )
    misplaced = _box_loss(take(offsets, targets.rows), targets, (1, 1, 1, 1), settings)
    count = used.sum().clamp(min=1)
    return {"rpn_class": (wrong * used).sum() / count, "rpn_box": misplaced / count}


def head_losses(
    logits: Tensor,
    offsets: Tensor,
    targets: Targets,
    weights: tuple[float, ...],
    settings: LossSettings,
) -> dict[str, Tensor]:
    """logits (R, K + 1) and offsets (R, 4 * (K + 1)) are of the targets' regions, in order."""
    classes = targets.classes.flatten()
    wrong = functional.cross_entropy(logits.float(), classes, ignore_index=IGNORED, reduction="sum")
    own = take(offsets.float().unflatten(1, (-1, 4)), classes.clamp(min=0)[:, None])
    misplaced = _box_loss(own.reshape(targets.boxes.shape), targets, weights, settings)
    count = (classes != IGNORED).sum().clamp(min=1)
    return {"head_class": wrong / count, "head_box": misplaced / count}


def _box_loss(
    offsets: Tensor, targets: Targets, weights: tuple[float, ...], settings: LossSettings
) -> Tensor:
    """The sum over the regions that are objects, times lambda."""
    objects = targets.classes > 0
    # The others get a harmless box: a NaN would survive being multiplied by zero.
    unit = (torch.arange(4, device=offsets.device) // 2).to(offsets)
    regions = targets.regions.where(objects[..., None], unit)
    boxes = targets.boxes.where(objects[..., None], unit)
    if settings.box_loss == "iou":
        found = box_coding.decode(_scaled(offsets, [1 / weight for weight in weights]), regions)
        each = -_iou(found, boxes).clamp(min=1e-6).log()
    else:
        wanted = _scaled(box_coding.encode(boxes, regions), list(weights))
        beta = settings.smooth_l1_beta
        each = functional.smooth_l1_loss(offsets, wanted, reduction="none", beta=beta).sum(dim=-1)
    return settings.box_weight * (each * objects).sum()


def _scaled(offsets: Tensor, factors: list[float]) -> Tensor:
    """With plain numbers, since a tensor of them would have to be copied to the GPU."""
    parts = zip(offsets.unbind(-1), factors, strict=True)
    return torch.stack([part * factor for part, factor in parts], dim=-1)


def _iou(first: Tensor, second: Tensor) -> Tensor:
    def area(low: Tensor, high: Tensor) -> Tensor:
        width, height = (high - low).clamp(min=0).unbind(-1)
        return width * height

    (low, high), (other_low, other_high) = first.chunk(2, dim=-1), second.chunk(2, dim=-1)
    shared = area(torch.maximum(low, other_low), torch.minimum(high, other_high))
    return shared / (area(low, high) + area(other_low, other_high) - shared)
