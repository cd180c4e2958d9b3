"""How well objects are followed through their clips."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from tubelet.formats import LabelledFrame
from tubelet_export.evaluate.columns import Boxes, FoundBoxes, TrueBoxes
from tubelet_export.evaluate.matching import IGNORED


@dataclass(frozen=True)
class Tracking:
    """The counts and the delay are of boxes at or above the evaluation's score."""

    true_tracks: int
    missed_tracks: int  # true tracks that were never detected
    delay_frames: float | None  # mean, from the others' first true box to their first detection
    tracks: int
    false_tracks: int  # most of whose boxes match nothing
    # From 0 to 1, of every box that has an id, as trackeval does it. None without ids.
    hota: float | None = None
    deta: float | None = None
    assa: float | None = None
    idf1: float | None = None
    # Without the boxes under the evaluation's score. None if there are none such.
    hota_at_score: float | None = None
    idf1_at_score: float | None = None


def score_tracks(
    found: FoundBoxes,
    true: TrueBoxes,
    matches: NDArray[np.int64],
    score: float,
    clips: dict[str, range],
    labelled: list[LabelledFrame],
) -> tuple[Tracking, list[str]]:
    """Return the scores, and a warning if the ids could not be scored."""
    starts = np.array([frames.start for frames in clips.values()])
    numbers = np.array([frame.frame or 0 for frame in labelled], np.float64)[true.frames]
    shown = (found.scores >= np.float32(score)) & (matches != IGNORED)

    objects, object_count = _track_numbers(true, starts)
    appears, detected = np.full((2, object_count), np.inf)
    followed = true.counted & (true.tracks > 0)
    np.minimum.at(appears, objects[followed], numbers[followed])
    hit = matches[shown & (matches >= 0)]
    np.minimum.at(detected, objects[hit], numbers[hit])
    real = np.isfinite(appears)
    delays = (detected[real] - appears[real])[np.isfinite(detected[real])]

    tracked = shown & (found.tracks > 0)
    tracks, track_count = _track_numbers(found[tracked], starts)
    hits = np.bincount(tracks, matches[tracked] >= 0)

    scores, warnings = {}, []
    if found.tracks.any():
        # On use: trackeval takes half a second to import.
        from tubelet_export.evaluate.identity import UnscorableIds, identity_scores

        strong = found.scores >= np.float32(score)
        try:
            scores = identity_scores(found, true, clips, labelled)
            if found.tracks[~strong].any():
                cut = identity_scores(found[strong], true, clips, labelled)
                scores |= {"hota_at_score": cut["hota"], "idf1_at_score": cut["idf1"]}
        except UnscorableIds as error:
            warnings.append(f"HOTA and IDF1 are left out, since {error}")
    tracking = Tracking(
        true_tracks=int(real.sum()),
        missed_tracks=int(real.sum()) - len(delays),
        delay_frames=float(delays.mean()) if len(delays) else None,
        tracks=track_count,
        false_tracks=int((2 * hits < np.bincount(tracks)).sum()),
        **scores,
    )
    return tracking, warnings


def _track_numbers(boxes: Boxes, clip_starts: NDArray[np.int64]) -> tuple[NDArray[np.int64], int]:
    """Number the tracks from 0 across all clips. Return each box's number, and the count."""
    ids, places = np.unique(boxes.tracks, return_inverse=True)
    clips = np.searchsorted(clip_starts, boxes.frames, side="right")
    distinct, numbers = np.unique(clips * len(ids) + places, return_inverse=True)
    return numbers, len(distinct)
