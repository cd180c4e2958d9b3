"""From results and labels to scores."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from statistics import fmean

import numpy as np
from numpy.typing import NDArray

from tubelet.detections import DEFAULT_MIN_SCORE, Result
from tubelet.errors import InputError
from tubelet.formats import LabelledFrame, Truth
from tubelet_export.evaluate.columns import FoundBoxes, TrueBoxes, gather
from tubelet_export.evaluate.curves import Curve, OperatingPoint
from tubelet_export.evaluate.frames import Pair, pair_frames
from tubelet_export.evaluate.matching import IGNORED, PROTOCOLS, match
from tubelet_export.evaluate.names import Classes
from tubelet_export.evaluate.tracking import Tracking, score_tracks

_HIGH_CUT = 0.15  # detectors keep boxes down to 0.05 or less when they are scored
_SUSPECT_ONE_IN = 20  # fewer hits than this are more often a mix-up than a poor detector


@dataclass(frozen=True)
class ClassScore:
    ap: float  # from 0 to 1
    curve: Curve  # each detection's score, and whether it hit
    best: OperatingPoint  # the threshold with the highest F1
    at_score: OperatingPoint
    ap50: float | None = None  # by the coco protocol only
    ap75: float | None = None


@dataclass(frozen=True)
class Evaluation:
    protocol: str
    iou: float  # of the curves and operating points
    frames: int
    classes: dict[str, ClassScore]  # those that have true boxes
    at_score: OperatingPoint  # of all classes together
    sequences: dict[str, float]  # each clip's own mAP
    tracking: Tracking | None  # None unless the labels have ids
    warnings: list[str]  # what did not line up

    @property
    def map(self) -> float:
        return fmean(scored.ap for scored in self.classes.values())

    @property
    def map_detected(self) -> float | None:
        """The mAP without the classes that were never detected, which the model may not know."""
        return _mean([scored.ap for scored in self.classes.values() if len(scored.curve.hits)])

    @property
    def ap50(self) -> float | None:
        return _mean([scored.ap50 for scored in self.classes.values() if scored.ap50 is not None])

    @property
    def ap75(self) -> float | None:
        return _mean([scored.ap75 for scored in self.classes.values() if scored.ap75 is not None])


def evaluate(
    results: Iterable[Result],
    truth: Truth,
    protocol: str | None = None,
    *,
    class_map: Mapping[str, str] | None = None,
    score: float = DEFAULT_MIN_SCORE,
    iou: float = 0.5,
    tracking: bool = True,
) -> Evaluation:
    """Score the labelled frames, by the truth's usual protocol unless another is named.

    AP is of all the detections. `score` is the threshold for `at_score`, false tracks and delay.

    >>> from tubelet import Detections
    >>> truth = Truth([LabelledFrame.of("a.jpg", None, [[0, 0, 9, 9]], ["cat"])], ("cat",))
    >>> found = Detections.of([[20, 20, 29, 29], [0, 0, 9, 9]], [0.9, 0.1], ["cat", "cat"])
    >>> evaluate([Result("photos/a.jpg", 0, 0.0, 64, 48, found)], truth).map
    0.5
    """
    protocol = (protocol or truth.protocol).lower()
    if protocol not in PROTOCOLS:
        raise InputError(f"the protocol must be one of {', '.join(PROTOCOLS)}, not {protocol!r}")
    if not 0 < iou <= 1:
        raise InputError(f"the IoU must be above 0 and at most 1, not {iou}")
    pairs, warnings = pair_frames(results, truth.frames)
    found, true, classes = gather(pairs, truth, class_map or {})
    if not true.counted.any():
        raise InputError("the labelled frames have no true boxes, so there is nothing to score")
    matches = match(found, true, PROTOCOLS[protocol], iou)
    warnings += classes.warnings + _input_warnings(pairs, found)
    warnings += _mismatch_warnings(matches, int(true.counted.sum()))
    scores = _score_classes(found, true, matches, classes, protocol, score)
    labelled = [frame for frame, _ in pairs]
    clips = _clips(labelled)
    sequences = {}
    for clip, frames in clips.items():
        here = scores
        if len(frames) < len(labelled):
            rows, true_here = found.within(frames), true[true.within(frames)]
            here = _score_classes(found[rows], true_here, matches[rows], classes, protocol, score)
        if here:
            sequences[clip] = fmean(scored.ap for scored in here.values())
    followed = None
    if tracking and clips and true.tracks.any():
        followed, id_warnings = score_tracks(found, true, matches, score, clips, labelled)
        warnings += id_warnings
    pooled = _curve(found.scores, matches, int(true.counted.sum())).at(score)
    return Evaluation(protocol, iou, len(pairs), scores, pooled, sequences, followed, warnings)


def _score_classes(
    found: FoundBoxes,
    true: TrueBoxes,
    matches: NDArray[np.int64],
    classes: Classes,
    protocol: str,
    score: float,
) -> dict[str, ClassScore]:
    scores = {}
    for number, count in zip(
        *np.unique(true.classes[true.counted], return_counts=True), strict=True
    ):
        rows = found.classes == number
        curve = _curve(found.scores[rows], matches[rows], int(count))
        ap = curve.average_precision(PROTOCOLS[protocol].eleven_points)
        scores[int(number)] = ClassScore(ap, curve, curve.best(), curve.at(score))
    if protocol == "coco":
        from tubelet_export.evaluate.coco import coco_precisions  # on use: slow to import

        for number, (ap, ap50, ap75) in coco_precisions(found, true).items():
            scores[number] = replace(scores[number], ap=ap, ap50=ap50, ap75=ap75)
    return {classes.names[number]: scored for number, scored in scores.items()}


def _curve(scores: NDArray[np.float32], matches: NDArray[np.int64], true_count: int) -> Curve:
    counted = matches != IGNORED
    return Curve.of(scores[counted], matches[counted] >= 0, true_count)


def _clips(labelled: list[LabelledFrame]) -> dict[str, range]:
    clips: dict[str, range] = {}
    for row, frame in enumerate(labelled):
        if frame.frame is not None:
            start = clips[frame.source].start if frame.source in clips else row
            clips[frame.source] = range(start, row + 1)
    return clips


def _input_warnings(pairs: list[Pair], found: FoundBoxes) -> list[str]:
    warnings = []
    if len(found) and _HIGH_CUT <= (lowest := found.scores.min()) <= 1:
        warnings.append(
            f"no detection scores under {lowest:.2f}. If they were cut there, AP is too low: "
            "keep weak boxes too, as `detect --min-score 0` does"
        )
    bare = sum(not len(labels.boxes) for labels, _ in pairs)
    if 2 * bare > len(pairs):
        warnings.append(
            f"{bare:,} of {len(pairs):,} frames have no true box, so all their detections are "
            "false. If those frames were not labelled, leave them out with --skip-empty"
        )
    if any(result and result.stage == "candidates" for _, result in pairs):
        warnings.append(
            "these are candidates from before NMS, so each duplicate counts as false: "
            "put them through `tubelet rescore` first"
        )
    return warnings


def _mismatch_warnings(matches: NDArray[np.int64], true_count: int) -> list[str]:
    hits, possible = int((matches >= 0).sum()), min(int((matches != IGNORED).sum()), true_count)
    if hits >= possible // _SUSPECT_ONE_IN:
        return []
    return [
        f"only {hits:,} of {len(matches):,} detections match a true box. Check that both files "
        "are of the same frames, and that the boxes are in pixels and in their format's order"
    ]


def _mean(values: list[float]) -> float | None:
    return fmean(values) if values else None
