"""Sums a run up by track: when each object was first and last seen, and its best frame."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass

from tubelet.detections import NO_TRACK, Result


@dataclass(slots=True)
class Track:
    source: str
    track: int
    label: str
    first_frame: int
    first_time: float  # seconds
    last_frame: int
    last_time: float
    frames: int  # that it has a box in
    best_frame: int  # has its highest score; a detected box beats any that was filled in
    best_time: float
    best_score: float
    best_box: tuple[float, ...]  # x1, y1, x2, y2


class TrackSummary:
    """Give it results, at once or one by one, and iterate over it for a `Track` each.

    >>> from tubelet import Detections
    >>> cat = Detections.of([[0, 0, 4, 4]], [0.9], ["cat"], tracks=[1])
    >>> results = [Result("a.mp4", frame, frame / 10, 8, 8, cat) for frame in (3, 4)]
    >>> [(track.label, track.first_frame, track.last_frame) for track in TrackSummary(results)]
    [('cat', 3, 4)]
    """

    def __init__(self, results: Iterable[Result] = ()) -> None:
        self._tracks: dict[tuple[str, int], Track] = {}
        self._best: dict[tuple[str, int], tuple[bool, float]] = {}
        for result in results:
            self.add(result)

    def add(self, result: Result) -> None:
        found, when = result.detections, (result.frame, result.time)
        columns = (found.tracks, found.labels, found.scores, found.boxes, found.interpolated)
        for number, label, score, box, filled in zip(*(c.tolist() for c in columns), strict=True):
            if number == NO_TRACK:
                continue
            key = (result.source, number)
            if key not in self._tracks:
                self._tracks[key] = Track(*key, label, *when, *when, 0, *when, score, box)
            track = self._tracks[key]
            track.last_frame, track.last_time = when
            track.frames += 1
            if key not in self._best or (not filled, score) > self._best[key]:
                self._best[key] = (not filled, score)
                track.best_frame, track.best_time = when
                track.best_score, track.best_box = score, tuple(box)

    def __iter__(self) -> Iterator[Track]:
        """In the order of their first sighting."""
        return iter(self._tracks.values())

    def __len__(self) -> int:
        return len(self._tracks)
