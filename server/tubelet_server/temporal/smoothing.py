"""Reads a frame's boxes and scores off the tracks that pass through it."""

import numpy as np
from numpy.typing import NDArray

from tubelet_server.boxes import Floats, Indices, area, corners
from tubelet_server.compiling import compiled, compiled_part
from tubelet_server.temporal.sightings import TINY, Sightings

_SIZE_WINDOW = 2.5  # times the centre's, since sizes change more slowly
_MOST_CORRECTION = 3.0  # times the track's own jitter
_SCORE_WINDOW = 0.6  # seconds on each side
_LONGEST_WIDENING = 2.0  # seconds by which a low frame rate widens a window
_OWN_SHARE = 0.3  # of a box's score; the rest is its track's
_FLICKER_SHARE = 0.15  # of its score, left to a box with no support
_SUPPORT_POWER = 0.6
_FILL_SHARE = 0.9  # of its track's score, left to a filled box right beside a sighting
_ROUNDING = 1.0001  # spans are float32

Pair = tuple[float, float]


def memory(smoothing: float) -> float:
    """Return how many seconds before a sighting `read_frame` may look."""
    return max(smoothing * _SIZE_WINDOW, _SCORE_WINDOW) + _LONGEST_WIDENING


@compiled
def read_frame(
    sightings: Sightings,
    awaited: Indices,
    first: int,
    stop: int,
    time: float,
    shift: Pair,
    scene: Pair,
    smoothing: float,
    uses_max: NDArray[np.bool_],
    min_scores: Floats,
) -> tuple[Floats, Floats, NDArray[np.int32], Indices, NDArray[np.bool_], Indices]:
    """Return boxes, scores, classes, keys, whether each was filled in, and the next `awaited`.

    awaited: rows of earlier frames whose tracks may yet turn out to pass through this one.
    first, stop: this frame's own rows.
    shift: the camera's, in this frame.
    scene: the times of the scene's first and last detected frames, so far.
    min_scores: by class. A box under its own will not be sent, and is spared the smoothing.
    """
    most = len(awaited) + stop - first
    boxes, scores = np.empty((most, 4), np.float32), np.empty(most, np.float32)
    classes, filled = np.empty(most, np.int32), np.empty(most, np.bool_)
    keys, still_awaited = np.empty(most, np.int64), np.empty(most, np.int64)
    count = waiting = 0
    for position in range(most):
        is_gap = position < len(awaited)
        row = awaited[position] if is_gap else first + position - len(awaited)
        sighting = sightings[row]
        after = row + sighting["ahead"]
        if sighting["until"] > time:
            still_awaited[waiting] = row
            waiting += 1
        if is_gap and not (sighting["until"] > time and after > row and sightings[after]["trust"]):
            continue
        score, label = _score(sightings, row, scene, uses_max)
        gap = sighting["until"] - sighting["time"]
        share = (time - sighting["time"]) / gap if is_gap else 0.0
        if is_gap:
            score += share * (_score(sightings, after, scene, uses_max)[0] - score)
            score *= sightings[after]["trust"]
            if gap > _ROUNDING * sightings[after]["span"]:  # the detector looked, and missed it
                # Doubt grows as a Brownian bridge's variance does: most in the middle of a gap.
                score *= _FILL_SHARE * np.exp(-gap * share * (1 - share))
        seconds = smoothing if np.float32(score) >= min_scores[label] else 0.0
        x, y, width, height = _place(sightings, row, seconds)
        if is_gap:
            end = _place(sightings, after, seconds)
            x, y = x + share * (end[0] - x), y + share * (end[1] - y)
            width, height = width + share * (end[2] - width), height + share * (end[3] - height)
        x, y = x + shift[0], y + shift[1]
        boxes[count, 0], boxes[count, 2] = x - width / 2, x + width / 2
        boxes[count, 1], boxes[count, 3] = y - height / 2, y + height / 2
        scores[count], classes[count] = score, label
        keys[count], filled[count] = sighting["key"], is_gap
        count += 1
    return boxes[:count], scores[:count], classes[:count], keys, filled, still_awaited[:waiting]


@compiled
def confine(
    boxes: Floats, rows: Indices, filled: NDArray[np.bool_], width: float, height: float
) -> Indices:
    """Clip `boxes` to the frame, and return `rows` without the filled boxes that lay outside."""
    count = 0
    for row in rows:
        for side in range(4):
            boxes[row, side] = min(max(boxes[row, side], 0.0), height if side % 2 else width)
        rows[count] = row
        count += int(not filled[row] or area(corners(boxes, row)) > 0)
    return rows[:count]


@compiled_part
def _place(sightings: Sightings, row: int, smoothing: float) -> tuple[float, float, float, float]:
    """Return a sighting's smoothed centre, width and height."""
    x, y = _fit(sightings, row, 0, smoothing)
    log_width, log_height = _fit(sightings, row, 2, smoothing * _SIZE_WINDOW)
    return x, y, np.exp(log_width), np.exp(log_height)


@compiled_part
def _fit(sightings: Sightings, row: int, axis: int, seconds: float) -> Pair:
    """Smooth two coordinates by a local straight-line fit, which steady motion passes untouched.

    The correction is held to a few times the track's jitter, so a true swerve is not flattened.
    """
    own = sightings[row]
    if seconds == 0:
        return own["place"][axis], own["place"][axis + 1]
    window = _widened(seconds, own)
    weights = offsets = squares = 0.0
    # The two coordinates ride in one complex number, which compiled code keeps in registers.
    origin = complex(own["place"][axis], own["place"][axis + 1])
    values = slopes = jitter = before = last = 0j
    bends = before_offset = last_offset = last_weight = 0.0
    at, seen = _earliest(sightings, row, window), 0
    while True:
        other = sightings[at]
        offset = (other["time"] - own["time"]) * (1 / window)
        if offset >= 1:
            break
        value = complex(other["place"][axis], other["place"][axis + 1]) - origin
        weight = ((1 - abs(offset)) * (other["score"] + TINY)) ** 2
        weights, offsets = weights + weight, offsets + weight * offset
        squares += weight * offset * offset
        values, slopes = values + _times(value, weight), slopes + _times(value, weight * offset)
        if seen >= 2:
            share = (last_offset - before_offset) / (offset - before_offset)
            bend = last - before - _times(value - before, share)
            jitter += complex(last_weight * bend.real**2, last_weight * bend.imag**2)
            bends += last_weight
        before, before_offset, seen = last, last_offset, seen + 1
        last, last_offset, last_weight = value, offset, weight
        if not other["ahead"]:
            break
        at += other["ahead"]
    determinant = weights * squares - offsets * offsets
    if not (bends > 0 and determinant > 0):
        return origin.real, origin.imag
    change = _times(_times(values, squares) - _times(slopes, offsets), 1 / determinant)
    return (
        origin.real + _held(change.real, jitter.real / bends),
        origin.imag + _held(change.imag, jitter.imag / bends),
    )


@compiled_part
def _score(
    sightings: Sightings, row: int, scene: Pair, uses_max: NDArray[np.bool_]
) -> tuple[float, int]:
    """Return a sighting's score in the light of its track, and the track's latest label.

    Support is the share of the nearby time, so far as the scene has any, in which it was seen.
    """
    own = sightings[row]
    window = _widened(_SCORE_WINDOW, own)
    total = seen = highest = 0.0
    at, label = _earliest(sightings, row, window), own["label"]
    while True:
        other = sightings[at]
        offset = (other["time"] - own["time"]) * (1 / window)
        if offset >= 1:
            break
        weight = (1 - abs(offset)) * other["span"] * (1 / window)
        total, seen = total + weight * other["score"], seen + weight
        highest, label = max(highest, other["score"]), other["label"]
        if not other["ahead"]:
            break
        at += other["ahead"]
    before = min((own["time"] - scene[0] + own["span"] / 2) / window, 1.0)
    after = min((scene[1] - own["time"] + own["span"] / 2) / window, 1.0)
    support = min(seen / (before - before**2 / 2 + after - after**2 / 2), 1.0)
    shared = highest if uses_max[label] else total / seen
    score = shared + _OWN_SHARE * (own["score"] - shared)
    return score * (_FLICKER_SHARE + (1 - _FLICKER_SHARE) * support**_SUPPORT_POWER), label


@compiled_part
def _widened(seconds: float, sighting: np.void) -> float:
    return seconds + min(2.0 * sighting["span"], _LONGEST_WIDENING)


@compiled_part
def _earliest(sightings: Sightings, row: int, window: float) -> int:
    start = sightings[row]["time"] - window
    while 0 < sightings[row]["back"] <= row:
        before = row - sightings[row]["back"]
        if sightings[before]["time"] <= start:
            break
        row = before
    return row


@compiled_part
def _times(pair: complex, factor: float) -> complex:
    return complex(pair.real * factor, pair.imag * factor)


@compiled_part
def _held(change: float, jitter: float) -> float:
    limit = _MOST_CORRECTION * np.sqrt(jitter)
    return min(max(change, -limit), limit)
