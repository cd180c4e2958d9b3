"""HOTA and IDF1 by trackeval, on boxes prepared as its MOTChallenge loader prepares them."""

from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.optimize import linear_sum_assignment
from trackeval.metrics import HOTA, Identity

from tubelet.formats import LabelledFrame
from tubelet_export.evaluate.columns import Boxes, FoundBoxes, TrueBoxes
from tubelet_export.evaluate.matching import pairwise_iou

# trackeval's tables are dense. These limits keep them within about 2 GB.
MAX_TRACK_PAIRS = 10_000_000
MAX_TRACKS = 9_000

_MATCH_IOU = 0.5 - np.finfo(float).eps


class UnscorableIds(Exception):
    """The message says why."""


def identity_scores(
    found: FoundBoxes, true: TrueBoxes, clips: dict[str, range], labelled: list[LabelledFrame]
) -> dict[str, float]:
    """Score each clip and class, and combine them by their numbers of boxes."""
    hota, identity = HOTA(), Identity({"PRINT_CONFIG": False})
    hotas, identities = {}, {}
    for clip, frames in clips.items():
        found_here, true_here = found[found.within(frames)], true[true.within(frames)]
        for number in np.union1d(found_here.classes, true_here.classes):
            tracked = found_here[(found_here.classes == number) & (found_here.tracks > 0)]
            of_class = true_here[true_here.classes == number]
            for boxes, side in ((tracked, "detections"), (of_class[of_class.counted], "labels")):
                _check_ids(boxes, f"the {side} of {clip}")
            steps = _steps(tracked, of_class, labelled)
            hotas[clip, number] = hota.eval_sequence(_sequence(steps, clip))
            identities[clip, number] = _count_identities(identity, steps, clip)
    combined = hota.combine_sequences(hotas)
    scores = {name.lower(): float(combined[name].mean()) for name in ("HOTA", "DetA", "AssA")}
    return scores | {"idf1": float(identity.combine_sequences(identities)["IDF1"])}


# A frame's true ids (T,), found ids (F,) and overlaps (T, F).
_Step = tuple[NDArray[np.int64], NDArray[np.int64], NDArray[np.float64]]


def _steps(found: FoundBoxes, true: TrueBoxes, labelled: list[LabelledFrame]) -> list[_Step]:
    steps = []
    counted = true.counted
    for frame in np.union1d(found.frames, true.frames).tolist():
        columns, rows = (boxes.within(range(frame, frame + 1)) for boxes in (found, true))
        bystanders = labelled[frame].bystanders
        others = np.empty((0, 4)) if bystanders is None else bystanders
        overlaps = pairwise_iou(np.vstack([true.boxes[rows], others]), found.boxes[columns])
        kept = np.ones(overlaps.shape[1], np.bool_)
        if (distractors := np.flatnonzero(true.distractor[rows])).size:
            close = np.where(overlaps < _MATCH_IOU, 0, overlaps)
            row, column = linear_sum_assignment(close, maximize=True)
            kept[column[np.isin(row, distractors) & (close[row, column] > 0)]] = False
        wanted = np.flatnonzero(counted[rows])
        steps.append(
            (true.tracks[rows][wanted], found.tracks[columns][kept], overlaps[wanted][:, kept])
        )
    return steps


def _count_identities(identity: Identity, steps: list[_Step], clip: str) -> dict[str, Any]:
    # Its cost is cubic in the tracks, so those that can match nothing are counted here instead.
    near = [ids[(overlaps >= _MATCH_IOU).any(axis=0)] for _, ids, overlaps in steps]
    useful = set(np.concatenate([np.empty(0, np.int64), *near]).tolist())
    kept = [np.array([track in useful for track in ids.tolist()], np.bool_) for _, ids, _ in steps]
    pruned = [
        (true_ids, ids[keep], overlaps[:, keep])
        for (true_ids, ids, overlaps), keep in zip(steps, kept, strict=True)
    ]
    sequence = _sequence(pruned, clip)
    if sequence["num_gt_ids"] + sequence["num_tracker_ids"] > MAX_TRACKS:
        raise UnscorableIds(f"{clip} has over {MAX_TRACKS:,} tracks")
    counts = identity.eval_sequence(sequence)
    counts["IDFP"] += sum(int((~keep).sum()) for keep in kept)
    return counts


def _sequence(steps: list[_Step], clip: str) -> dict[str, Any]:
    sequence: dict[str, Any] = {"similarity_scores": [step[2] for step in steps]}
    for side, name in enumerate(("gt", "tracker")):
        every = np.concatenate([np.empty(0, np.int64), *(step[side] for step in steps)])
        distinct = np.unique(every)
        sequence[f"{name}_ids"] = [np.searchsorted(distinct, step[side]) for step in steps]
        sequence[f"num_{name}_ids"], sequence[f"num_{name}_dets"] = len(distinct), len(every)
    if sequence["num_gt_ids"] * sequence["num_tracker_ids"] > MAX_TRACK_PAIRS:
        raise UnscorableIds(
            f"{clip} has over {MAX_TRACK_PAIRS:,} pairs of a true and a found track"
        )
    return sequence


def _check_ids(boxes: Boxes, whose: str) -> None:
    if not boxes.tracks.all():
        raise UnscorableIds(f"some of {whose} have no id")
    order = np.lexsort((boxes.tracks, boxes.frames))
    tracks = boxes.tracks[order]
    if (twice := tracks[1:][(np.diff(tracks) == 0) & (np.diff(boxes.frames[order]) == 0)]).size:
        raise UnscorableIds(f"{whose} give id {twice[0]} to two boxes of a frame")
