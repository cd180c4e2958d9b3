"""The Prometheus metrics. `docs/metrics.md` explains each."""

from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from importlib import metadata
from typing import Any, get_args

import grpc
from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, Info, ProcessCollector

from tubelet.v1 import detector_pb2 as pb
from tubelet_server.engine import Engine
from tubelet_server.service.cameras import Camera, Cameras
from tubelet_server.service.gpu_metrics import GpuCollector
from tubelet_server.service.job import Outcome
from tubelet_server.service.plan import Plan

_MODES = ("live", "archive")
_STAGES = tuple(pb.Timing.DESCRIPTOR.fields_by_name)
_SECONDS = (
    *(0.0005, 0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.075, 0.1, 0.15, 0.25, 0.35, 0.5, 0.75),
    *(1, 1.5, 2.5, 5, 10, 30, 120),
)
_MAX_LABEL_LENGTH = 200
_BATCH_FRAMES = (1, 2, 4, 8, 16, 32)


class Metrics:
    """Each server has a registry of its own, so that a process can hold several."""

    def __init__(self, engines: list[Engine], max_cameras: int) -> None:
        self.registry = registry = CollectorRegistry()
        own: dict[str, Any] = {"namespace": "tubelet", "registry": registry}
        self.ready = Gauge("ready", "1 while new sessions are welcome, 0 in a drain.", **own)
        self.load = Gauge("load", "Demand over capacity, in the last 15 s. 1 is full.", **own)
        self.queue_frames = Gauge("queue_frames", "Decoded frames waiting for the device.", **own)
        self.queue_bytes = Gauge("queue_bytes", "Size of all frames not yet inferred.", **own)
        self.held_bytes = Gauge("held_bytes", "Estimated size of all look-aheads.", **own)
        self._sessions = Gauge("sessions", "Open sessions.", ["mode"], **own)
        self._calls = Counter("calls", "Ended calls, by status.", ["method", "code"], **own)
        self._frames = Counter("frames", "Answered frames.", ["model", "mode", "outcome"], **own)
        self._spared = Counter(
            "spared_frames", "Frames answered without the detector.", ["model"], **own
        )
        stages = Histogram(
            "stage_seconds",
            "Time of a frame in each stage.",
            ["stage", "mode"],
            buckets=_SECONDS,
            **own,
        )
        batches = Histogram(
            "batch_frames", "Frames in each batch.", ["model"], buckets=_BATCH_FRAMES, **own
        )
        fallback = Gauge("engine_fallback", "1 if the GPU failed its self-check.", ["model"], **own)
        models = Info("model", "A model, and the device that it runs on.", ["model"], **own)
        Info("build", "The server's version.", **own).info({"version": metadata.version("tubelet")})

        # Every series exists from the start: `rate` misses the first count of one that appears.
        self._stages = {
            mode: {stage: stages.labels(stage, mode) for stage in _STAGES} for mode in _MODES
        }
        self._batches = {engine: batches.labels(engine.model.name) for engine in engines}
        for engine in engines:
            model = engine.model
            self._spared.labels(model.name)
            fallback.labels(model.name).set(engine.fallback)
            facts = {"sha256": model.sha256, "architecture": model.info.architecture}
            models.labels(model.name).info(facts | {"device": engine.device})
            for mode in _MODES:
                self._sessions.labels(mode)
                self._outcomes(engine, mode)

        self._cameras = Cameras(max_cameras)
        registry.register(self._cameras)
        ProcessCollector(registry=registry)
        if any(engine.device == "cuda" for engine in engines):
            registry.register(GpuCollector())

    def call_ended(self, method: str, code: grpc.StatusCode) -> None:
        self._calls.labels(method, code.name).inc()

    def batch_ran(self, engine: Engine, frames: int) -> None:
        self._batches[engine].observe(frames)

    def frame_count(self, outcome: Outcome) -> float:
        (family,) = self._frames.collect()
        return sum(
            sample.value
            for sample in family.samples
            if sample.name.endswith("_total") and sample.labels["outcome"] == outcome
        )

    @contextmanager
    def session(self, plan: Plan) -> Iterator[SessionMetrics]:
        name = plan.config.source[:_MAX_LABEL_LENGTH]
        with (
            self._sessions.labels(plan.mode).track_inprogress(),
            self._cameras.watching(name) if plan.live and name else nullcontext() as camera,
        ):
            outcomes = self._outcomes(plan.engine, plan.mode)
            spared = self._spared.labels(plan.engine.model.name)
            yield SessionMetrics(self._stages[plan.mode], outcomes, spared, camera)

    def _outcomes(self, engine: Engine, mode: str) -> dict[str, Counter]:
        return {
            outcome: self._frames.labels(engine.model.name, mode, outcome)
            for outcome in get_args(Outcome)
        }


class SessionMetrics:
    """One session's series, looked up once instead of for each frame."""

    def __init__(
        self,
        stages: dict[str, Histogram],
        outcomes: dict[str, Counter],
        spared: Counter,
        camera: Camera | None,
    ) -> None:
        self._stages = stages
        self._outcomes = outcomes
        self._spared = spared
        self._camera = camera

    def arrived(self, now: float) -> None:
        if self._camera:
            self._camera.last_frame = now

    def answered(self, outcome: Outcome, timing: dict[str, float], spared: bool) -> None:
        self._outcomes[outcome].inc()
        if self._camera:
            self._camera.frames[outcome] += 1
        if outcome != "ok":  # a drop is quick, and would flatter the latency
            return
        for stage, seconds in timing.items():
            if spared and stage == "inference":
                self._spared.inc()
            else:
                self._stages[stage].observe(seconds)
