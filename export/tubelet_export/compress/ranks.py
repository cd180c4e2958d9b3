"""Chooses each fully connected layer's rank."""

from bisect import bisect_left
from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

import torch
from torch import Tensor

from tubelet.errors import InputError
from tubelet_export.compress.svd import Factors, Ranks
from tubelet_export.model.detector import Detector, detections
from tubelet_export.trial_frames import in_network_terms
from tubelet_server.boxes import Candidates
from tubelet_server.engine import EngineInput
from tubelet_server.engine.agreement import Tolerance, agreement

# Ranks keep the detections if this share of the confident boxes still have a partner.
KEPT = Tolerance(iou=0.5, score=0.1)
MIN_SHARE = 0.98
# Any rank would pass on frames with next to nothing in them.
FEWEST_DETECTIONS = 10
_RANK_STEP = 32


def parse_ranks(svd: str | Sequence[int | None], layers: int) -> Ranks:
    """Read "off", "256,off" or (256, None). Layers without a rank are left whole."""
    words = svd.lower().split(",") if isinstance(svd, str) else [str(rank) for rank in svd]
    ranks = []
    for word in map(str.strip, words):
        if word not in ("off", "None") and not (word.isdecimal() and int(word) > 0):
            raise InputError(f"svd takes auto, off, or a positive rank for each layer, not {svd!r}")
        ranks.append(int(word) if word.isdecimal() else None)
    if any(ranks[layers:]):
        raise InputError(
            f"svd has {len(ranks)} ranks, but the model has {layers} fully connected layer(s)"
        )
    return tuple(ranks + [None] * layers)[:layers]


def cautious_ranks(factors: Sequence[Factors]) -> Ranks:
    """Half of each layer's outputs, which leaves a square layer whole."""
    return tuple(len(layer.left) // 2 for layer in factors)


@torch.no_grad()
def calibrated_ranks(
    detector: Detector, factors: Sequence[Factors], frames: Sequence[EngineInput]
) -> Ranks | None:
    """Return the smallest ranks that keep the detections, or None if the frames have too few.

    Layers are settled in order, since the first holds nearly all of the weights.
    """
    samples = [_sample(detector, factors[0], frame) for frame in frames]

    def detect(ranks: Sequence[int | None]) -> list[Candidates]:
        return [_detect(detector, factors, ranks, sample) for sample in samples]

    ranks: list[int | None] = [None] * len(factors)
    whole = detect(ranks)
    if agreement(whole, whole).boxes < 2 * FEWEST_DETECTIONS:
        return None

    def keeps(index: int, rank: int) -> bool:
        trial = [*ranks[:index], rank, *ranks[index + 1 :]]
        return agreement(whole, detect(trial), KEPT).share >= MIN_SHARE

    for index, layer in enumerate(factors):
        options = list(filter(layer.shrinks, range(_RANK_STEP, len(layer.left), _RANK_STEP)))
        smallest = bisect_left(options, True, key=partial(keeps, index))
        ranks[index] = options[smallest] if smallest < len(options) else None
    return tuple(ranks)


class _Sample(NamedTuple):
    """A frame, run as far as every choice of ranks shares."""

    strengths: Tensor  # (P, t): the first layer's input along each of its singular directions
    proposals: Tensor  # (1, P, 4)
    sizes: Tensor  # (1, 2)


def _sample(detector: Detector, first: Factors, frame: EngineInput) -> _Sample:
    frames, proposals = in_network_terms(frame, detector.info.preprocessing)
    features = detector.features(frames.pixels)
    if proposals is None:
        proposals = detector.propose(features, frames)
    proposals = proposals[:, : max(int(proposals.any(dim=2).sum()), 1)]
    rows = detector.head.flatten(detector.pool(features, proposals))
    return _Sample(rows @ first.right.T, proposals, frames.sizes)


def _detect(
    detector: Detector, factors: Sequence[Factors], ranks: Sequence[int | None], sample: _Sample
) -> Candidates:
    rows = sample.strengths
    for index, (layer, rank) in enumerate(zip(factors, ranks, strict=True)):
        strengths = rows @ layer.right[:rank].T if index else rows[:, :rank]
        rows = torch.relu(strengths @ layer.left[:, :rank].T + layer.bias)
    head = detector.head
    logits, offsets = head.predictor(rows)
    scores, boxes = head.decode(logits, offsets, sample.proposals, sample.sizes)
    return detections(scores[0], boxes[0], detector.info.thresholds)
