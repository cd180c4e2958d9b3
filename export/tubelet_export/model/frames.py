"""Frames as the network takes them."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn import functional

from tubelet_server.model_file import Preprocessing


class Frames(NamedTuple):
    pixels: Tensor  # (B, 3, H, W): normalised, and padded with zeros
    sizes: Tensor  # (B, 2) float: each frame's height and width before padding


def prepare(images: Sequence[NDArray[np.uint8]], settings: Preprocessing) -> Frames:
    """Resize, normalise and pad RGB images, each (H, W, 3), into one batch."""
    sizes = [settings.resized(*image.shape[:2]) for image in images]
    rows, columns = np.max([settings.padded(*image.shape[:2]) for image in images], axis=0)
    mean, std = torch.tensor([settings.mean, settings.std])[..., None, None]
    pixels = torch.zeros(len(images), 3, rows, columns)
    for slot, image, (height, width) in zip(pixels, images, sizes, strict=True):
        normalised = (as_tensor(image) - mean) / std
        slot[:, :height, :width] = functional.interpolate(
            normalised[None], (height, width), mode="bilinear"
        )[0]
    return Frames(pixels, torch.tensor(sizes, dtype=torch.float32))


def as_tensor(image: NDArray[np.uint8]) -> Tensor:
    """Turn (H, W, 3) bytes into (3, H, W) from 0 to 1, as torchvision's detectors take it."""
    return torch.from_numpy(image.astype(np.float32)).permute(2, 0, 1) / 255
