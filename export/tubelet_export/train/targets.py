"""Which anchors and regions learn what. All shapes are fixed, so the host never waits for a GPU."""

from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor

from tubelet_export.data.augment import IGNORED
from tubelet_export.model import box_coding
from tubelet_export.train.overlaps import overlaps

BACKGROUND = 0

_TRUE_BOXES_AT_ONCE = 16  # bounds memory in a crowd: a pyramid has 200,000 anchors
# A region is not background if it overlaps an ignored box this much, or lies this far inside one.
_IGNORED_IOU = 0.3
_IGNORED_INSIDE = 0.5


@dataclass(frozen=True)
class Rule:
    positive_iou: float  # at least
    negative_iou: float  # below; a region between the two is ignored
    best_is_positive: bool  # each true box also claims the regions that fit it best
    positive_share: float  # of a sample, at most


ANCHORS = Rule(0.7, 0.3, best_is_positive=True, positive_share=0.5)
REGIONS = Rule(0.5, 0.5, best_is_positive=False, positive_share=0.25)


class Targets(NamedTuple):
    """For each of a batch's (B, N) regions."""

    rows: Tensor  # its place among the candidates
    classes: Tensor  # from 1, BACKGROUND or IGNORED
    regions: Tensor  # (B, N, 4)
    boxes: Tensor  # (B, N, 4): the true box, where the class is 1 or more


def choose_targets(
    regions: Tensor, boxes: Tensor, classes: Tensor, rule: Rule, count: int
) -> Targets:
    """Match regions (B, N, 4) to a Batch's boxes and classes, and sample `count` of each frame."""
    matched, partners = match(regions, boxes, classes, rule)
    rows, taken = sample(matched, count, rule.positive_share)
    return Targets(
        rows,
        matched.gather(1, rows).where(taken, IGNORED),
        take(regions, rows),
        take(boxes, partners.gather(1, rows)),
    )


@torch.no_grad()
def match(regions: Tensor, boxes: Tensor, classes: Tensor, rule: Rule) -> tuple[Tensor, Tensor]:
    """Return each region's class (B, N), and the row of the true box that it overlaps most."""
    width, height = (regions[:, None, :, 2:] - regions[:, None, :, :2]).unbind(3)
    areas = width * height  # (B, 1, N)
    best = regions.new_zeros(regions.shape[:2])
    partners = torch.zeros_like(best, dtype=torch.int64)
    claimed = torch.zeros_like(best, dtype=torch.bool)
    doubtful = torch.zeros_like(claimed)
    for first in range(0, boxes.shape[1], _TRUE_BOXES_AT_ONCE):
        some = slice(first, first + _TRUE_BOXES_AT_ONCE)
        kinds = classes[:, some, None]
        iou, shared = overlaps(boxes[:, some], regions)
        near = (iou >= _IGNORED_IOU) | (shared > _IGNORED_INSIDE * areas)
        doubtful |= (near & (kinds == IGNORED)).any(dim=1)
        iou *= kinds > 0
        if rule.best_is_positive:
            claimed |= (iou >= iou.amax(dim=2, keepdim=True).clamp_(min=1e-9)).any(dim=1)
        highest, rows = iou.max(dim=1)
        partners = torch.where(highest > best, rows + first, partners)
        best = torch.maximum(best, highest)
    negative = (best < rule.negative_iou) & ~doubtful
    matched = torch.where(negative, BACKGROUND, IGNORED)
    matched = classes.gather(1, partners).where(claimed | (best >= rule.positive_iou), matched)
    return matched.where(box_coding.at_least(regions, 1e-3), IGNORED), partners


def sample(classes: Tensor, count: int, positive_share: float) -> tuple[Tensor, Tensor]:
    """Draw objects up to their share, and fill up with background.

    Returns rows (B, count) of `classes` (B, N), and which of them are draws rather than filler.
    """
    luck = torch.rand(classes.shape, device=classes.device)
    most = min(int(count * positive_share), classes.shape[1])
    drawn, rows = (luck + 2).where(classes > 0, -1).topk(most, sorted=False)
    priority = luck.where(classes == BACKGROUND, -1)
    priority = priority.scatter_reduce(1, rows, drawn, "amax")
    priority, rows = priority.topk(min(count, classes.shape[1]), sorted=False)
    return rows, priority >= 0


def take(boxes: Tensor, rows: Tensor) -> Tensor:
    """Pick rows (B, M) of (B, N, 4)."""
    return boxes.gather(1, rows[..., None].expand(-1, -1, 4))
