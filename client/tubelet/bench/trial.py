"""Runs a number of cameras against a server, each on a fixed schedule."""

import asyncio
import math
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from time import monotonic
from typing import Any

import grpc
import numpy as np
from numpy.typing import ArrayLike

from tubelet.bench.clip import Clip
from tubelet.connection import Connection
from tubelet.errors import InputError
from tubelet.v1 import detector_pb2 as pb
from tubelet.v1.detector_pb2_grpc import DetectorServiceStub

STAGES = tuple(pb.Timing.DESCRIPTOR.fields_by_name)
_WARM_UP_SECONDS = 1.0  # sent, but not counted
_PATIENCE_SECONDS = 30.0  # for a session to open, and for its last results
_OPENING_TRIES = 20

Call = grpc.aio.StreamStreamCall[pb.StreamRequest, pb.StreamResponse]


@dataclass(frozen=True)
class Workload:
    clip: Clip
    fps: float  # of each camera
    p99: float  # the target, in seconds
    seconds: float  # of one trial
    config: pb.SessionConfig = field(default_factory=lambda: pb.SessionConfig(mode=pb.MODE_LIVE))

    def __post_init__(self) -> None:
        for name in ("fps", "p99", "seconds"):
            if not 0 < getattr(self, name) < math.inf:
                raise InputError(f"--{name} must be a number above 0, not {getattr(self, name)}")

    @property
    def warm_up_frames(self) -> int:
        return math.ceil(_WARM_UP_SECONDS * self.fps)

    @property
    def counted_frames(self) -> int:
        return math.ceil(self.seconds * self.fps)


@dataclass(frozen=True)
class Trial:
    """Times are in milliseconds, over the frames that were detected. None where there were none."""

    cameras: int
    passed: bool  # 99% of ALL frames were detected within the target
    frames: int  # that were due
    on_time: int
    late: int
    dropped: int
    invalid: int
    unanswered: int
    refused_cameras: int
    frames_per_second: float  # detected
    latency_ms: dict[str, float | None]  # p50 and p99, from when a frame was due to be sent
    stages_ms: dict[str, dict[str, float | None]]  # as the server timed them
    send_lag_ms: dict[str, float | None]  # how late the frames left


@dataclass
class _Tally:
    latencies: list[float] = field(default_factory=list)
    timings: list[list[float]] = field(default_factory=list)
    send_lags: list[float] = field(default_factory=list)
    dropped: int = 0
    invalid: int = 0
    last_answer: float = 0.0
    error: str = ""  # of the last invalid frame


def model_of(connection: Connection, config: pb.SessionConfig) -> pb.Model:
    """Open an empty session, to learn which model the trials will get."""
    with connection.channel() as channel:
        requests = iter([pb.StreamRequest(config=config)])
        try:
            first, *_ = DetectorServiceStub(channel).Stream(
                requests, metadata=connection.metadata, timeout=_PATIENCE_SECONDS
            )
        except grpc.RpcError as error:
            raise connection.explain(error) from error
    return first.session.model


def run_trial(connection: Connection, workload: Workload, cameras: int) -> Trial:
    """Latency counts from when a frame was due, so a server cannot hide delay by reading slowly."""
    try:
        return asyncio.run(_run(connection, workload, cameras))
    except grpc.RpcError as error:
        raise connection.explain(error) from error


async def _run(connection: Connection, workload: Workload, cameras: int) -> Trial:
    tally = _Tally()
    async with connection.async_channel() as channel:
        stub = DetectorServiceStub(channel)
        opened = await asyncio.gather(*(_open(stub, connection, workload) for _ in range(cameras)))
        calls = list(filter(None, opened))
        start, period = monotonic(), 1 / workload.fps
        starts = start + period * np.arange(len(calls)) / cameras  # cameras are not in step
        await asyncio.gather(
            *map(partial(_play, workload, tally), calls, starts.tolist(), strict=True)
        )
    if tally.invalid and not tally.latencies:
        raise InputError(f"the server can use none of the frames: {tally.error}")
    counted_from = start + workload.warm_up_frames * period
    seconds = max(tally.last_answer - counted_from, workload.counted_frames * period)
    frames, detected = cameras * workload.counted_frames, len(tally.latencies)
    on_time = sum(latency <= workload.p99 for latency in tally.latencies)
    columns = np.reshape(tally.timings, (-1, len(STAGES))).T
    return Trial(
        cameras=cameras,
        passed=100 * on_time >= 99 * frames and len(calls) == cameras,
        frames=frames,
        on_time=on_time,
        late=detected - on_time,
        dropped=tally.dropped,
        invalid=tally.invalid,
        unanswered=frames - detected - tally.dropped - tally.invalid,
        refused_cameras=cameras - len(calls),
        frames_per_second=round(detected / seconds, 1),
        latency_ms=_percentiles(tally.latencies),
        stages_ms=dict(zip(STAGES, map(_percentiles, columns), strict=True)),
        send_lag_ms=_percentiles(tally.send_lags),
    )


async def _open(
    stub: Any, connection: Connection, workload: Workload, tries: int = _OPENING_TRIES
) -> Call | None:
    """Return an accepted session, or None if the server is full."""
    timeout = _WARM_UP_SECONDS + workload.seconds + 2 / workload.fps + _PATIENCE_SECONDS
    call = stub.Stream(metadata=connection.metadata, timeout=timeout)
    try:
        await _write(call, pb.StreamRequest(config=workload.config))
        await call.read()
    except grpc.RpcError as error:
        if error.code() == grpc.StatusCode.RESOURCE_EXHAUSTED:
            return None
        # When a refusal overtakes the write, grpc.aio puts this in the place of its status.
        if error.code() == grpc.StatusCode.INTERNAL and tries > 1:
            return await _open(stub, connection, workload, tries - 1)
        raise
    return call


async def _play(workload: Workload, tally: _Tally, call: Call, start: float) -> None:
    due: dict[int, float] = {}  # of the counted frames, by number
    sender = asyncio.create_task(_send(call, workload, start, due, tally))
    try:
        while isinstance(response := await call.read(), pb.StreamResponse):
            now = monotonic()
            for result in response.results:
                if result.number in due:
                    _count(result, now - due.pop(result.number), tally)
                    tally.last_answer = now
    except grpc.RpcError as error:
        if error.code() != grpc.StatusCode.DEADLINE_EXCEEDED:  # then the rest are unanswered
            raise
    finally:
        sender.cancel()


async def _send(
    call: Call, workload: Workload, start: float, due: dict[int, float], tally: _Tally
) -> None:
    for index in range(workload.warm_up_frames + workload.counted_frames):
        request = workload.clip.message(index, workload.fps)
        moment = start + index / workload.fps
        await asyncio.sleep(moment - monotonic())
        if index >= workload.warm_up_frames:
            due[request.frames[-1].number] = moment
            tally.send_lags.append(max(monotonic() - moment, 0))
        await _write(call, request)
    await call.done_writing()


async def _write(call: Call, request: pb.StreamRequest) -> None:
    with suppress(asyncio.InvalidStateError, grpc.RpcError):  # it has ended: a read tells why
        await call.write(request)


def _count(result: pb.FrameResult, latency: float, tally: _Tally) -> None:
    if result.status == pb.FRAME_STATUS_OK:
        tally.latencies.append(latency)
        tally.timings.append([getattr(result.timing, stage) for stage in STAGES])
    elif result.status == pb.FRAME_STATUS_DROPPED:
        tally.dropped += 1
    else:
        tally.invalid += 1
        tally.error = result.error


def _percentiles(seconds: ArrayLike) -> dict[str, float | None]:
    if not np.size(seconds):
        return {"p50": None, "p99": None}
    p50, p99 = np.percentile(np.multiply(seconds, 1000), [50, 99], method="inverted_cdf").round(2)
    return {"p50": float(p50), "p99": float(p99)}
