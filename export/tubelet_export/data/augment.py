"""Flips, scales, colours and mosaics. Boxes and outside proposals move with the pixels."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Annotated, NamedTuple

import torch
from numpy.random import Generator
from pydantic import Field
from torch import Tensor
from torchvision.ops import box_area, clip_boxes_to_image
from torchvision.transforms.v2 import functional

IGNORED = -1  # the class of a region that is neither an object nor background
_LEAST_VISIBLE = 0.4  # of an object that a mosaic cuts; with less, it is ignored

_Scale = Annotated[float, Field(ge=0.05, le=4)]


@dataclass(frozen=True)
class AugmentSettings:
    flip: bool = True  # left to right, half of the time
    scale: tuple[_Scale, _Scale] = (0.8, 1.1)  # the range of factors on the model's input size
    colour: Annotated[float, Field(ge=0, lt=1)] = 0.2  # brightness, contrast and saturation, +/-
    # Sides in pixels of squares that are made of four frames. Each gets an equal part of the run.
    mosaic: tuple[Annotated[int, Field(ge=64, le=4096)], ...] = ()


class Example(NamedTuple):
    image: Tensor  # (3, H, W) uint8
    boxes: Tensor  # (N, 4)
    classes: Tensor  # (N,): from 1, or IGNORED
    proposals: Tensor  # (P, 4); none unless they come from outside


def augmented(
    example: Example, size: tuple[int, int], settings: AugmentSettings, random: Generator
) -> Example:
    """Resize to `size` (height, width) as the server does, then flip and recolour."""
    height, width = size
    factors = torch.tensor([width / example.image.shape[2], height / example.image.shape[1]] * 2)
    image = functional.resize_image(example.image, list(size), antialias=False)
    boxes, proposals = example.boxes * factors, example.proposals * factors
    if settings.flip and random.random() < 0.5:
        image = functional.horizontal_flip_image(image)
        boxes, proposals = _mirrored(boxes, width), _mirrored(proposals, width)
    if settings.colour:
        for adjust in (
            functional.adjust_brightness,
            functional.adjust_contrast,
            functional.adjust_saturation,
        ):
            image = adjust(image, 1 + random.uniform(-settings.colour, settings.colour))
    return Example(image, boxes, example.classes, proposals)


def mosaic(tiles: Sequence[Example], side: int, random: Generator) -> Example:
    """Lay four frames around a random point of a square, which cuts off what does not fit."""
    canvas = torch.full((3, side, side), 114, dtype=torch.uint8)  # grey
    x, y = random.integers(side // 4, 3 * side // 4, 2).tolist()
    placed = []
    for corner, (image, boxes, classes, proposals) in enumerate(tiles):
        height, width = image.shape[1:]
        left, top = x - width * (corner % 2), y - height * (corner // 2)
        part = image[:, max(-top, 0) : side - top, max(-left, 0) : side - left]
        canvas[:, max(top, 0) : top + height, max(left, 0) : left + width] = part
        shift = torch.tensor([left, top] * 2)
        cut = clip_boxes_to_image(boxes + shift, (side, side))
        visible = box_area(cut) / box_area(boxes)
        classes = classes.where(visible >= _LEAST_VISIBLE, IGNORED)
        proposals = clip_boxes_to_image(proposals + shift, (side, side))
        placed.append((cut[visible > 0], classes[visible > 0], proposals))
    return Example(canvas, *map(torch.cat, zip(*placed, strict=True)))


def _mirrored(boxes: Tensor, width: int) -> Tensor:
    left, top, right, bottom = boxes.unbind(1)
    return torch.stack([width - right, top, width - left, bottom], dim=1)
