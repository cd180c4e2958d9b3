"""An open track's motion model: a constant-velocity Kalman filter for each coordinate.

Lengths are relative to the box, so nothing here depends on the frame's size or its units.
"""

import numpy as np
from numpy.typing import NDArray

from tubelet_server.compiling import compiled_part
from tubelet_server.temporal.sightings import TINY

CONFIDENT = 0.5  # a score

_JITTER = 0.13  # of a side: how far a detector's boxes scatter
# Standard deviations for centre x and y, in box sizes, and for log width and height, in a still
# scene. `haste` scales them. Cameras are mostly level, so things move less up and down.
_FIRST_SPEED = (1.0, 0.6, 0.1, 0.1)  # a second
_ACCELERATION = (0.25, 0.15, 0.05, 0.05)  # change of speed over a second
_WANDER = (0.0, 0.0, 0.1, 0.1)  # change of value over a second, as with a walker's stride
_LONGEST_STEP = 2.0  # seconds: in a time-lapse, the true step would leave nothing known
_SWERVE = 2.0  # standard deviations of error, past which the filter admits that it lags
_SWERVE_FRAMES = 4  # over which such an error is taken to have built up
_SCORE_MEMORY = 10  # sightings
_MOST_LEAD = 10.0  # a sum of scores

TRACK = np.dtype(
    [
        ("row", "i8"),  # of its last sighting
        ("hits", "i8"),
        ("misses", "i8"),  # detected frames since its last sighting
        ("label", "i8"),
        ("lead", "f8"),  # the votes for `label`, less those against
        ("score", "f8"),  # a running mean
        ("size", "f8"),  # the geometric mean of its sides
        ("noise", "f8", (4,)),  # the variance of a sighting's place
        ("place", "f8", (4,)),
        ("speed", "f8", (4,)),
        ("place_variance", "f8", (4,)),
        ("covariance", "f8", (4,)),
        ("speed_variance", "f8", (4,)),
    ]
)
Tracks = NDArray[np.void]


@compiled_part
def begin(track: np.void, sighting: np.void, haste: float) -> None:
    track["hits"], track["misses"], track["label"] = 1, 0, sighting["label"]
    track["score"] = track["lead"] = sighting["score"]
    for axis in range(4):
        track["place"][axis] = sighting["place"][axis]
    _rescale(track)
    for axis in range(4):
        track["speed"][axis] = track["covariance"][axis] = 0
        track["place_variance"][axis] = track["noise"][axis]
        track["speed_variance"][axis] = (_FIRST_SPEED[axis] * haste * _unit(track, axis)) ** 2


@compiled_part
def predict(track: np.void, seconds: float, haste: float) -> None:
    seconds = min(seconds, _LONGEST_STEP)
    for axis in range(4):
        gust = (_ACCELERATION[axis] * haste * _unit(track, axis)) ** 2 * seconds
        covariance, speed_variance = track["covariance"][axis], track["speed_variance"][axis]
        track["place"][axis] += seconds * track["speed"][axis]
        track["place_variance"][axis] += seconds * (
            _WANDER[axis] ** 2 + 2 * covariance + seconds * (speed_variance + gust / 3)
        )
        track["covariance"][axis] += seconds * (speed_variance + gust / 2)
        track["speed_variance"][axis] += gust


@compiled_part
def correct(track: np.void, sighting: np.void) -> None:
    doubt = max(track["score"] / max(sighting["score"], TINY), 1.0)  # a weak box is a rough one
    for axis in range(4):
        error = sighting["place"][axis] - track["place"][axis]
        total = track["place_variance"][axis] + track["noise"][axis] * doubt
        lag = (error / _SWERVE) ** 2 - total
        if axis < 2 and lag > 0:
            seconds = sighting["span"] * (1 + track["misses"]) * _SWERVE_FRAMES
            track["place_variance"][axis] += lag
            track["covariance"][axis] += lag / seconds
            track["speed_variance"][axis] += lag / seconds**2
            total += lag
        place_gain = track["place_variance"][axis] / total
        speed_gain = track["covariance"][axis] / total
        track["place"][axis] += place_gain * error
        track["speed"][axis] += speed_gain * error
        track["speed_variance"][axis] -= speed_gain * track["covariance"][axis]
        track["covariance"][axis] *= 1 - place_gain
        track["place_variance"][axis] *= 1 - place_gain
    _rescale(track)
    track["hits"], track["misses"] = track["hits"] + 1, 0
    track["score"] += (sighting["score"] - track["score"]) / min(track["hits"], _SCORE_MEMORY)

    # A majority vote that must be lost by a margin, so that two equal classes do not take turns.
    vote = sighting["score"] if sighting["label"] == track["label"] else -sighting["score"]
    track["lead"] = min(track["lead"] + vote, _MOST_LEAD)
    if track["lead"] < -2 * track["score"]:
        track["label"], track["lead"] = sighting["label"], 0


@compiled_part
def variance(track: np.void, axis: int) -> float:
    """Return the variance of the next sighting about the track's predicted place."""
    return track["place_variance"][axis] + track["noise"][axis]


@compiled_part
def is_firm(track: np.void) -> bool:
    """Whether a track can be counted on to show up in the next frame."""
    return track["misses"] == 0 and track["hits"] >= 3 and track["score"] >= CONFIDENT


@compiled_part
def _unit(track: np.void, axis: int) -> float:
    return track["size"] if axis < 2 else 1.0


@compiled_part
def _rescale(track: np.void) -> None:
    width, height = np.exp(track["place"][2]), np.exp(track["place"][3])
    track["size"] = np.sqrt(width * height)
    track["noise"][0], track["noise"][1] = (_JITTER * width) ** 2, (_JITTER * height) ** 2
    track["noise"][2] = track["noise"][3] = _JITTER**2
