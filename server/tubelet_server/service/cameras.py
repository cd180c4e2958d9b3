"""Per-camera metrics. Clients choose the names, so their number is capped."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from time import monotonic
from typing import get_args

from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from tubelet_server.service.job import Outcome

OVERFLOW_NAME = "(other)"
# A camera whose client has died must go on looking silent, for long enough to raise an alert.
RETENTION_SECONDS = 3600


@dataclass
class Camera:
    last_frame: float  # `time.monotonic()`
    last_closed: float = 0.0
    sessions: int = 0
    frames: dict[str, int] = field(default_factory=lambda: dict.fromkeys(get_args(Outcome), 0))


class Cameras(Collector):
    def __init__(self, limit: int) -> None:
        self._limit = limit
        self._named: dict[str, Camera] = {}
        self._overflow: Camera | None = None
        self._closed: dict[str, None] = {}  # the names with no session, longest gone first

    @contextmanager
    def watching(self, name: str) -> Iterator[Camera]:
        camera = self._find(name)
        camera.sessions += 1
        self._closed.pop(name, None)
        try:
            yield camera
        finally:
            camera.sessions -= 1
            camera.last_closed = monotonic()
            if not camera.sessions and camera is not self._overflow:
                self._closed[name] = None

    def collect(self) -> list[Metric]:
        frames = CounterMetricFamily(
            "tubelet_camera_frames", "A camera's answered frames.", labels=["camera", "outcome"]
        )
        age = GaugeMetricFamily(
            "tubelet_camera_last_frame_age_seconds",
            "Time since a camera's last frame arrived.",
            labels=["camera"],
        )
        sessions = GaugeMetricFamily(
            "tubelet_camera_sessions", "A camera's open sessions.", labels=["camera"]
        )
        now = monotonic()
        for name, camera in (self._named | {OVERFLOW_NAME: self._overflow}).items():
            if camera and (camera.sessions or now - camera.last_closed < RETENTION_SECONDS):
                age.add_metric([name], now - camera.last_frame)
                sessions.add_metric([name], camera.sessions)
                for outcome, count in camera.frames.items():
                    frames.add_metric([name, outcome], count)
        return [frames, age, sessions]

    def _find(self, name: str) -> Camera:
        if name in self._named:
            return self._named[name]
        if len(self._named) >= self._limit and self._closed:
            longest_gone = next(iter(self._closed))
            del self._named[longest_gone], self._closed[longest_gone]
        if len(self._named) < self._limit:
            return self._named.setdefault(name, Camera(monotonic()))
        self._overflow = self._overflow or Camera(monotonic())
        return self._overflow
