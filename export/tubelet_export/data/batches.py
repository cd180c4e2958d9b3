"""Padded batches, so that a step needs no loop over its images."""

import os
import sys
from collections.abc import Generator
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence
from torch.utils.data import DataLoader
from torch.utils.data import Dataset as TorchDataset
from torchvision.ops import clip_boxes_to_image

from tubelet.formats import LabelledFrame
from tubelet.media import read_image
from tubelet_export.data.augment import IGNORED, AugmentSettings, Example, augmented, mosaic
from tubelet_export.data.check import MIN_SIDE, image_of, visible_sides
from tubelet_export.data.dataset import Dataset
from tubelet_export.data.sampling import ClipSampler
from tubelet_server.model_file import Preprocessing


class Batch(NamedTuple):
    images: Tensor  # (B, H, W, 3) uint8, padded
    sizes: Tensor  # (B, 2) float: each frame's height and width before padding
    boxes: Tensor  # (B, G, 4), padded with zeros
    classes: Tensor  # (B, G): from 1, IGNORED, or 0 for padding
    proposals: Tensor  # (B, P, 4), padded with zeros

    def to(self, device: torch.device) -> Batch:
        return Batch(*(part.to(device, non_blocking=True) for part in self))


def collate(examples: list[Example], divisor: int) -> Batch:
    sizes = torch.tensor([example.image.shape[1:] for example in examples])
    rows, columns = (-(-sizes.amax(dim=0) // divisor) * divisor).tolist()
    images = torch.zeros(len(examples), rows, columns, 3, dtype=torch.uint8)
    for slot, (image, *_) in zip(images, examples, strict=True):
        slot[: image.shape[1], : image.shape[2]] = image.permute(1, 2, 0)

    def padded(parts: tuple[Tensor, ...]) -> Tensor:
        """At least one row long, since frames may have no objects."""
        one_row = parts[0].new_zeros(1, *parts[0].shape[1:])
        return pad_sequence([*parts, one_row], batch_first=True)[:-1]

    _, *others = zip(*examples, strict=True)
    return Batch(images, sizes.float(), *map(padded, others))


class Batches(TorchDataset[Batch]):
    """A run's batches by number. Each follows from its number and the seed alone."""

    def __init__(
        self,
        dataset: Dataset,
        preprocessing: Preprocessing,
        settings: AugmentSettings,
        batch_size: int,
        count: int,
        seed: int,
    ) -> None:
        self._dataset = dataset
        self._preprocessing = preprocessing
        self._settings = settings
        self._count = count
        self._seed = seed
        self._numbers = {name: number for number, name in enumerate(dataset.classes, 1)}
        frames_in_batch = batch_size * (4 if settings.mosaic else 1)
        self._sampler = ClipSampler(dataset.training, frames_in_batch, seed)

    def __getitem__(self, number: int) -> Batch:
        random = np.random.default_rng([self._seed, 2, number])
        frames = [self._dataset.training[row] for row in self._sampler.batch(number)]
        settings = self._settings
        scales = random.uniform(min(settings.scale), max(settings.scale), len(frames))
        if settings.mosaic:
            side = settings.mosaic[number * len(settings.mosaic) // self._count]
            fitting = Preprocessing(side, side)
        else:
            fitting = self._preprocessing
            scales[:] = scales[0]  # one for the batch, which saves padding
        examples = []
        for frame, scale in zip(frames, scales, strict=True):
            height, width = fitting.resized(frame.height, frame.width)
            size = max(round(height * scale), 1), max(round(width * scale), 1)
            examples.append(augmented(self._example(frame), size, settings, random))
        if settings.mosaic:
            fours = range(0, len(examples), 4)
            examples = [mosaic(examples[first : first + 4], side, random) for first in fours]
        return collate(examples, self._preprocessing.size_divisor)

    def load(self, numbers: range, workers: int, pinned: bool) -> Generator[Batch]:
        yield from DataLoader(
            self,
            batch_size=None,
            sampler=numbers,
            num_workers=workers,
            pin_memory=pinned,
            # Workers of Linux's default, a fork server, would outlive a trainer that is killed.
            multiprocessing_context="fork" if workers and sys.platform == "linux" else None,
            worker_init_fn=_leave_process_group,
        )

    def _example(self, frame: LabelledFrame) -> Example:
        size = (frame.height, frame.width)
        kept = visible_sides(frame) >= MIN_SIDE
        classes = np.array([self._numbers[name] for name in frame.labels.tolist()], np.int64)
        classes[frame.difficult | frame.crowd] = IGNORED
        given = self._dataset.proposals
        proposals = torch.zeros(0, 4) if given is None else torch.tensor(given[frame])
        return Example(
            torch.from_numpy(read_image(image_of(frame))).permute(2, 0, 1),
            clip_boxes_to_image(torch.from_numpy(frame.boxes[kept]), size),
            torch.from_numpy(classes[kept]),
            clip_boxes_to_image(proposals, size),
        )


def _leave_process_group(_worker: int) -> None:
    """Ctrl-C and torchrun signal a whole group, and the trainer needs its workers to save."""
    if os.name == "posix":
        os.setpgrp()
