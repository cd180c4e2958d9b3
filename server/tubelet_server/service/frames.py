"""Turns one session's wire frames into jobs, in display order."""

import math
from time import monotonic

import numpy as np
from numpy.typing import NDArray

from tubelet.errors import InputError
from tubelet.media import Decoded, PacketDecoder, decode_image
from tubelet.v1 import detector_pb2 as pb
from tubelet_server.engine import EngineInput
from tubelet_server.engine.inputs import MAX_PROPOSALS
from tubelet_server.service.gating import Gatekeeper
from tubelet_server.service.job import Job
from tubelet_server.service.plan import Plan
from tubelet_server.service.refusal import exhausted
from tubelet_server.service.settings import Limits
from tubelet_server.temporal import CutDetector

DEFAULT_FRAME_SECONDS = 1 / 25


class FrameDecoder:
    """A job comes out either with an `input` for the engine, or with its outcome already set."""

    def __init__(self, plan: Plan, limits: Limits) -> None:
        self._engine = plan.engine
        self._limits = limits
        self._packets: PacketDecoder | None = None
        self._cuts = CutDetector() if plan.tracks else None
        self._gatekeeper = plan.gate and Gatekeeper(plan.gate)
        self._padded_sizes: set[tuple[int, int]] = set()
        self._next_number, self._next_time = 0, 0.0
        if plan.last_shown:
            self._advance(plan.last_shown.number, plan.last_shown.time)

    def decode(self, frame: pb.Frame, received: float, skip: bool) -> list[Job]:
        """Return the jobs that this frame completes: an image's own, or any number for a packet.

        skip: report the frame as dropped instead of decoding it.
        """
        began = monotonic()
        if len(frame.proposals) > 4 * MAX_PROPOSALS:  # keep just enough to be rejected by
            del frame.proposals[4 * MAX_PROPOSALS + 1 :]
        if frame.HasField("packet"):
            self._packets = self._packets or PacketDecoder(self._limits.pixels)
            decoded = self._packets.decode(frame, skip=skip)
        else:
            decoded = [*self._end_video(), self._decode_still(frame, skip)]
        return self._jobs(decoded, received, began)

    def flush(self) -> list[Job]:
        """Return the frames that a video decoder holds back for reordering."""
        began = monotonic()
        return self._jobs(self._end_video(), began, began)

    @property
    def keeps_one(self) -> bool:
        return bool(self._gatekeeper and self._gatekeeper.keeps_one)

    def release(self) -> list[Job]:
        """Return the frame that the gate has kept back, now that no other follows it."""
        return self._gatekeeper.release() if self._gatekeeper else []

    def _end_video(self) -> list[Decoded]:
        packets, self._packets = self._packets, None
        return packets.flush() if packets else []

    def _decode_still(self, frame: pb.Frame, skip: bool) -> Decoded:
        rgb, error = None, ""
        try:
            rgb = None if skip else _pixels(frame, self._limits.pixels)
        except InputError as fault:
            error = str(fault)
        return Decoded(
            number=frame.number if frame.HasField("number") else None,
            time=frame.time if frame.HasField("time") else None,
            rgb=rgb,
            error=error,
            dropped=skip,
            proposals=frame.proposals,
        )

    def _jobs(self, decoded: list[Decoded], received: float, began: float) -> list[Job]:
        jobs = [self._job(one, received) for one in decoded]
        ready = jobs
        if self._gatekeeper:
            ready = [passed for job in jobs for passed in self._gatekeeper.admit(job)]
        for job in jobs:
            job.decode_seconds = (monotonic() - began) / len(jobs)
        return ready

    def _job(self, decoded: Decoded, received: float) -> Job:
        number = self._next_number if decoded.number is None else decoded.number
        time = self._next_time if decoded.time is None else decoded.time
        job = Job(number, time, received)
        if not math.isfinite(time):
            job.time = self._next_time
            job.reject(f"the frame's time is {time}")
        elif decoded.dropped:
            job.outcome = "dropped"
        elif decoded.rgb is None:
            job.reject(decoded.error)
        else:
            self._prepare(job, decoded.rgb, np.array(decoded.proposals or (), np.float32))
        self._advance(job.number, job.time)
        return job

    def _advance(self, number: int, time: float) -> None:
        self._next_number = (number + 1) % 2**64
        self._next_time = time + DEFAULT_FRAME_SECONDS

    def _prepare(self, job: Job, rgb: NDArray[np.uint8], corners: NDArray[np.float32]) -> None:
        job.height, job.width = rgb.shape[:2]
        if corners.size > 4 * MAX_PROPOSALS:
            return job.reject(f"a frame may have at most {MAX_PROPOSALS:,} proposals")
        if corners.size % 4:
            return job.reject(f"proposals take four numbers each, but there are {corners.size}")
        job.input = EngineInput(rgb, corners.reshape(-1, 4) if corners.size else None)
        try:
            self._engine.check(job.input)
        except InputError as fault:
            return job.reject(str(fault))
        job.padded = self._engine.model.info.preprocessing.padded(job.height, job.width)
        self._padded_sizes.add(job.padded)
        if len(self._padded_sizes) > self._limits.input_sizes:
            raise exhausted(
                f"frame {job.number} takes the session past {self._limits.input_sizes} distinct "
                "input sizes (--max-input-sizes)"
            )
        job.cut = self._cuts is not None and self._cuts.is_cut(rgb)


def _pixels(frame: pb.Frame, max_pixels: int) -> NDArray[np.uint8]:
    if frame.HasField("image"):
        return decode_image(frame.image, max_pixels)
    if not frame.HasField("raw"):
        raise InputError("the frame has no image, raw pixels or packet")
    width, height, data = frame.raw.width, frame.raw.height, frame.raw.rgb
    if not 0 < width * height <= max_pixels:
        raise InputError(f"a frame may have 1 to {max_pixels:,} pixels, not {width}x{height}")
    if len(data) != 3 * width * height:
        raise InputError(
            f"a raw {width}x{height} frame takes {3 * width * height:,} bytes, not {len(data):,}"
        )
    return np.frombuffer(data, np.uint8).reshape(height, width, 3)
