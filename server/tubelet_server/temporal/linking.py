"""Links a frame's sightings to the open tracks, by likelihood and optimal assignment."""

import numpy as np
from numpy.typing import NDArray

from tubelet_server.boxes import Indices
from tubelet_server.compiling import compiled, compiled_part
from tubelet_server.temporal.assignment import UNMATCHED, best_matching
from tubelet_server.temporal.camera import (
    NEAR,
    distance,
    follow_jolt,
    follow_shake,
    learn_haste,
    steady,
    upheaval,
)
from tubelet_server.temporal.motion import CONFIDENT, Tracks, begin, correct, predict, variance
from tubelet_server.temporal.sightings import TINY, Sightings

_PERFECT_ODDS = 11.0  # log odds that a sure sighting, just where a sure track should be, is of it
_TAILS = 6.0  # degrees of freedom of the Student's t by which sightings scatter
_GATE = 40.0  # a squared distance in standard deviations, past which no odds are worked out
_OTHER_CLASS_ODDS = -1.5
_MISSES_PER_HIT = 12  # at a score of 1
_LOST_AT_A_CUT = 3  # firm tracks


@compiled
def link(
    tracks: Tracks,
    sightings: Sightings,
    first: int,
    cameras: NDArray[np.void],
    time: float,
    span: float,
    max_gap: float,
    may_be_cut: bool,
) -> tuple[Tracks, bool]:
    """Link `sightings[first:]`. Return the tracks now open, and whether the scene was cut."""
    camera, new = cameras[0], sightings[first:]
    haste = learn_haste(camera, tracks)
    for track in tracks:
        predict(track, span, haste)
    for axis in range(2):
        steady(new, axis, camera["shift"][axis])

    # The camera first, from the tracks that are sure enough to tell; then every track.
    matches = _match(tracks, new, CONFIDENT / 2)
    if upheaval(tracks, new, matches) > 1:
        follow_jolt(camera, tracks, new)
        matches = _match(tracks, new, CONFIDENT / 2)
    follow_shake(camera, tracks, new, matches)
    matches = _match(tracks, new, 0.0)
    lost = upheaval(tracks, new, matches) if may_be_cut else 0
    cut = lost >= _LOST_AT_A_CUT

    following, count = np.empty(len(tracks) + len(new), tracks.dtype), 0
    for index, match in enumerate(matches):
        track = tracks[index]
        last = sightings[track["row"]]
        gap = time - last["time"]
        if match != UNMATCHED and not cut:
            sighting = new[match]
            # Where fewer tracks were lost than prove a cut, ids go on but no gap is filled.
            if not lost and gap <= max_gap:
                sighting["trust"] = -np.expm1(-_odds(track, sighting, _prior(track)))
            last["ahead"] = sighting["back"] = first + match - track["row"]
            last["until"], track["row"] = time, first + match
            correct(track, sighting)
            sighting["key"], sighting["label"] = last["key"], track["label"]
        else:
            track["misses"] += 1
            if cut or gap + span > max_gap or track["misses"] > _patience(track):
                last["until"] = last["time"]
                continue
        following[count] = track
        count += 1
    for index, sighting in enumerate(new):
        if not sighting["back"]:
            begin(following[count], sighting, haste)
            following[count]["row"] = first + index
            count += 1
    return following[:count], cut


@compiled_part
def _patience(track: np.void) -> float:
    """Return for how many frames a track may be missed, so that a flicker is soon forgotten."""
    return _MISSES_PER_HIT * track["hits"] * track["score"]


@compiled_part
def _match(tracks: Tracks, new: Sightings, least_score: float) -> Indices:
    """Return each track's sighting, or UNMATCHED.

    Odds are weighted by both scores, so that no number of weak pairs outbids a strong one.
    """
    gains, rows = np.empty((len(tracks), len(new)), np.float64), 0  # only for tracks with a hope
    matches = np.empty(len(tracks), np.int64)
    xs, ys, close = np.empty(len(new)), np.empty(len(new)), np.empty(len(new), np.int64)
    for column, sighting in enumerate(new):
        xs[column], ys[column] = sighting["place"][0], sighting["place"][1]
    for index, track in enumerate(tracks):
        matches[index] = UNMATCHED
        if track["score"] < least_score:
            continue
        x, y, count = track["place"][0], track["place"][1], 0
        x_weight, y_weight = 1 / variance(track, 0), 1 / variance(track, 1)
        for column in range(len(new)):
            close[count] = column
            count += (xs[column] - x) ** 2 * x_weight + (ys[column] - y) ** 2 * y_weight < _GATE
        if not count:
            continue
        prior = _prior(track)
        for column in range(len(new)):
            gains[rows, column] = 0
        for position in range(count):
            sighting = new[close[position]]
            weight = sighting["score"] * track["score"]
            gains[rows, close[position]] = weight * _odds(track, sighting, prior)
        matches[index], rows = rows, rows + 1
    columns = best_matching(gains[:rows])
    for index, row in enumerate(matches):
        if row != UNMATCHED:
            matches[index] = columns[row]
    return matches


@compiled_part
def _prior(track: np.void) -> float:
    """Return the log odds of a sure sighting right on the track: less if it is vague or young."""
    sharpness = 1.0
    for axis in range(4):
        sharpness *= track["noise"][axis] / variance(track, axis)
    freshness = 1 / np.sqrt(1 + track["misses"])
    return _PERFECT_ODDS + np.log(sharpness * freshness) / 2 - 1 / track["hits"]


@compiled_part
def _odds(track: np.void, sighting: np.void, prior: float) -> float:
    """Return the log odds that the sighting is of the track's object, and not of another."""
    away = distance(track, sighting, 0.0, 0.0)
    low, high = min(track["score"], sighting["score"]), max(track["score"], sighting["score"])
    if sighting["label"] != track["label"]:
        # Only a class that flickers: the same box, as strong as it was a moment ago.
        if away > NEAR or low < high / 2 or track["misses"] > 2:
            return 0.0
        prior += _OTHER_CLASS_ODDS
    if away > _GATE:
        return 0.0
    closeness = (1 + away / _TAILS) ** -int((_TAILS + 4) / 2)
    return prior + np.log(closeness * max(low * low, TINY))
