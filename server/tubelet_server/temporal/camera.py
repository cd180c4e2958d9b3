"""What the boxes alone tell of the camera: its shifts, its cuts, and how fast the scene moves."""

import numpy as np

from tubelet_server.boxes import Indices
from tubelet_server.compiling import compiled_part
from tubelet_server.temporal.assignment import UNMATCHED
from tubelet_server.temporal.motion import CONFIDENT, Tracks, is_firm, variance
from tubelet_server.temporal.sightings import Sightings

NEAR = 9.0  # a squared distance in standard deviations, over the four coordinates

_LEAST_SHAKE = 0.04  # box sizes a frame, expected of any camera
_LEARNING_RATE = 0.1
_MOST_HASTE = 10.0
_FURTHEST_JOLT = 3.0  # box sizes
_JOLT_GUESSES = 4  # tracks whose possible matches are each tried as the jolt
_FEWEST_WITNESSES = 2  # tracks: one alone cannot tell the camera's motion from its own

CAMERA = np.dtype(
    [
        ("shift", "f8", (2,)),  # x and y, summed since the scene began
        ("shake", "f8", (2,)),  # a running mean of the squared shift in a frame, in box sizes
        ("pace", "f8"),  # a running mean of the tracks' squared speed, in box sizes a second
    ]
)


@compiled_part
def learn_haste(camera: np.void, tracks: Tracks) -> float:
    """Return how much faster things move here than in a still scene: 1 or more."""
    total = count = 0.0
    for track in tracks:
        if is_firm(track):
            total += (track["speed"][0] ** 2 + track["speed"][1] ** 2) / track["size"] ** 2
            count += 1
    if count:
        camera["pace"] += _LEARNING_RATE * (min(total / count, _MOST_HASTE**2) - camera["pace"])
    return 1 + np.sqrt(camera["pace"])


@compiled_part
def follow_shake(camera: np.void, tracks: Tracks, new: Sightings, matches: Indices) -> None:
    """Put down to the camera what the matched tracks' errors share, as far as it usually shakes."""
    for axis in range(2):
        error = weight = size = count = 0.0
        for index, match in enumerate(matches):
            if match != UNMATCHED:
                track, sighting = tracks[index], new[match]
                share = sighting["score"] / variance(track, axis)
                error += share * (sighting["place"][axis] - track["place"][axis])
                weight, size, count = weight + share, size + share * track["size"], count + 1
        if count >= _FEWEST_WITNESSES and weight > 0:
            size /= weight
            expected = (_LEAST_SHAKE**2 + 2 * camera["shake"][axis]) * size**2
            shift = error * expected / (weight * expected + 1)
            camera["shake"][axis] += _LEARNING_RATE * ((shift / size) ** 2 - camera["shake"][axis])
            camera["shift"][axis] += shift
            steady(new, axis, shift)


@compiled_part
def follow_jolt(camera: np.void, tracks: Tracks, new: Sightings) -> None:
    """Look for one large shift that puts most of the firm tracks back on sightings."""
    firm = 0
    most, best = _FEWEST_WITNESSES - 1, (0.0, 0.0)
    for track in tracks:
        firm += is_firm(track)
        if not is_firm(track) or firm > _JOLT_GUESSES:
            continue
        for sighting in new:
            x = sighting["place"][0] - track["place"][0]
            y = sighting["place"][1] - track["place"][1]
            if np.hypot(x, y) < _FURTHEST_JOLT * track["size"] and _fits(track, sighting, x, y):
                votes = _votes(tracks, new, x, y)
                if votes > most:
                    most, best = votes, (x, y)
    if 2 * most > firm:
        for axis in range(2):
            camera["shift"][axis] += best[axis]
            steady(new, axis, best[axis])


@compiled_part
def upheaval(tracks: Tracks, new: Sightings, matches: Indices) -> int:
    """Return how many firm tracks vanished, if most did and strangers took over; otherwise 0."""
    firm = held = confident = 0
    for index, match in enumerate(matches):
        if is_firm(tracks[index]):
            firm += 1
            if match != UNMATCHED and new[match]["score"] >= CONFIDENT / 2:
                held += distance(tracks[index], new[match], 0.0, 0.0) < NEAR
    for sighting in new:
        confident += sighting["score"] >= CONFIDENT
    return firm - held if 3 * held <= firm and 2 * (confident - held) >= firm - held else 0


@compiled_part
def distance(track: np.void, sighting: np.void, shift_x: float, shift_y: float) -> float:
    """Return the squared distance from a track's predicted place, in standard deviations."""
    total = 0.0
    for axis, shift in enumerate((shift_x, shift_y, 0.0, 0.0)):
        total += (sighting["place"][axis] - shift - track["place"][axis]) ** 2 / variance(
            track, axis
        )
    return total


@compiled_part
def steady(new: Sightings, axis: int, shift: float) -> None:
    for sighting in new:
        sighting["place"][axis] -= shift


@compiled_part
def _votes(tracks: Tracks, new: Sightings, x: float, y: float) -> int:
    votes = 0
    for track in tracks:
        if is_firm(track):
            for sighting in new:
                if _fits(track, sighting, x, y):
                    votes += 1
                    break
    return votes


@compiled_part
def _fits(track: np.void, sighting: np.void, x: float, y: float) -> bool:
    alike = sighting["label"] == track["label"] and sighting["score"] >= CONFIDENT / 2
    return alike and distance(track, sighting, x, y) < NEAR / 2
