"""Training examples from saved candidates and their labels, and the frames to hold out."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from tubelet.detections import Result
from tubelet.errors import InputError
from tubelet.formats import LabelledFrame, Truth
from tubelet_export.evaluate.columns import in_pixels
from tubelet_export.evaluate.frames import pair_frames, some
from tubelet_export.evaluate.matching import pairwise_iou
from tubelet_export.evaluate.names import join_classes
from tubelet_server.boxes import NO_CANDIDATES, Floats
from tubelet_server.rescore import Labels, clips_in
from tubelet_server.temporal.nns import rankings

_MATCH_IOU = 0.5
_HELD_OUT_ONE_IN = 4


class Example(NamedTuple):
    """The boxes of one class in one frame, in score order."""

    features: Floats  # (N, F)
    targets: Floats  # (N,): IoU with the closest true box if that is a match, else 0
    weights: Floats  # (N,): 0 where the match counts neither way, else 1


@dataclass(frozen=True)
class Part:
    """Candidates, unlabelled frames too since chains run through them, and their labels."""

    results: list[Result]
    truth: Truth

    def describe(self) -> str:
        sources = list(dict.fromkeys(frame.source for frame in self.truth.frames))
        return f"{len(self.truth.frames):,} frames of {some(sources)}"


def split(
    results: Iterable[Result], truth: Truth, hold_out: Sequence[str] = ()
) -> tuple[Part, Part, list[str]]:
    """Return the part to train on, the part to hold out, and what does not line up.

    Unless `hold_out` names clips, every fourth clip is held out, or a lone clip's last quarter.
    """
    every = [result for clip in clips_in(results) for result in clip]
    pairs, warnings = pair_frames(every, truth.frames)
    answered = [(frame, result) for frame, result in pairs if result]
    clips = list(dict.fromkeys(frame.source for frame, _ in answered))
    if unknown := sorted(set(hold_out) - set(clips)):
        raise InputError(f"cannot hold out {some(unknown)}: the labelled clips are {some(clips)}")
    if hold_out or len(clips) > 1:
        names = set(hold_out or clips[::-_HELD_OUT_ONE_IN])
        held = [pair for pair in answered if pair[0].source in names]
    else:
        held = answered[len(answered) - len(answered) // _HELD_OUT_ONE_IN :]
    if not 0 < len(held) < len(answered):
        raise InputError("too few labelled frames: some must be trained on, and some held out")
    whole = bool(hold_out) or len(clips) > 1
    starts = {result.source: 0 if whole else result.frame for _, result in reversed(held)}

    def part(held_out: bool) -> Part:
        def belongs(result: Result) -> bool:
            return (result.frame >= starts.get(result.source, np.inf)) == held_out

        frames = [frame for frame, result in answered if belongs(result)]
        return Part(list(filter(belongs, every)), replace(truth, frames=frames))

    return part(False), part(True), warnings


def make_examples(
    part: Part, class_map: Mapping[str, str], with_chains: bool
) -> tuple[list[Example], tuple[str, ...]]:
    """Return the examples, and the detector's names for the classes that have true boxes."""
    pairs, _ = pair_frames(part.results, part.truth.frames)
    labelled = {id(result): frame for frame, result in pairs}
    true_names = {name for frame in part.truth.frames for name in frame.labels.tolist()}
    found_names = {name for result in part.results for name in result.detections.labels.tolist()}
    classes = join_classes(true_names, found_names, part.truth, class_map)
    matching = {
        found: names
        for found in sorted(found_names)
        if (names := [true for true in true_names if classes.true[true] == classes.found[found]])
    }
    examples = [
        example
        for clip in clips_in(part.results)
        for example in _clip_examples(list(clip), labelled, matching, with_chains)
    ]
    if not any(example.targets.any() for example in examples):
        causes = "".join(f"; {warning}" for warning in classes.warnings)
        raise InputError(f"no candidate matches a true box, so there is nothing to learn{causes}")
    return examples, tuple(matching)


def _clip_examples(
    clip: list[Result],
    labelled: dict[int, LabelledFrame],
    matching: dict[str, list[str]],
    with_chains: bool,
) -> Iterator[Example]:
    labels = Labels()
    candidates = [labels.observe(result).candidates or NO_CANDIDATES for result in clip]
    for result, ranked in zip(clip, rankings(candidates, with_chains), strict=True):
        if (frame := labelled.get(id(result))) is None:
            continue
        for class_index, rows, features in ranked:
            if (names := matching.get(labels.names[class_index])) is None:
                continue
            of_class = np.isin(frame.labels, names)
            overlaps = pairwise_iou(
                result.detections.boxes[rows].astype(np.float64),
                in_pixels((frame, result))[of_class].astype(np.float64),
            )
            overlaps[overlaps < _MATCH_IOU] = 0
            ignored = (frame.difficult | frame.crowd)[of_class]
            targets = overlaps[:, ~ignored].max(axis=1, initial=0)
            weights = (targets > 0) | ~overlaps[:, ignored].any(axis=1)
            yield Example(features, targets.astype(np.float32), weights.astype(np.float32))
