"""Clip-based sampling: draw a clip, then a frame of it, so that long clips do not dominate."""

from functools import lru_cache

import numpy as np
from numpy.typing import NDArray

from tubelet.formats import LabelledFrame
from tubelet_export.data.splits import clips_of

_BATCHES_SORTED_TOGETHER = 16


class ClipSampler:
    """Each clip comes once in an epoch. A batch follows from its number, so a run can resume."""

    def __init__(self, frames: list[LabelledFrame], batch_size: int, seed: int) -> None:
        self._clips = list(clips_of(frames).values())
        self._upright = np.array([frame.height > frame.width for frame in frames])
        self._batch_size = batch_size
        self._seed = seed

    def batch(self, number: int) -> list[int]:
        """Return the rows of the frames. Portraits go together, which saves padding."""
        group, place = divmod(number, _BATCHES_SORTED_TOGETHER)
        count = _BATCHES_SORTED_TOGETHER * self._batch_size
        random = np.random.default_rng([self._seed, 1, group])
        rows = []
        for draw, share in enumerate(random.random(count), group * count):
            epoch, turn = divmod(draw, len(self._clips))
            clip = self._clips[_shuffled(len(self._clips), self._seed, epoch)[turn]]
            rows.append(clip[int(share * len(clip))])
        rows.sort(key=lambda row: self._upright[row])
        first = random.permutation(_BATCHES_SORTED_TOGETHER)[place] * self._batch_size
        return rows[first : first + self._batch_size]


@lru_cache(maxsize=4)
def _shuffled(count: int, seed: int, epoch: int) -> NDArray[np.int64]:
    return np.random.default_rng([seed, 0, epoch]).permutation(count)
