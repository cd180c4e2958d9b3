"""One session's frames, from acceptance to answer.

    inbox -> decoder -> batcher and engine -> temporal stage -> outbox

The event loop fills the inbox and empties the outbox. All between happens on worker threads, in
`_step` or the batcher. Each queue is bounded by holding back the stage before it, and in the end
by not reading from the client.
"""

import asyncio
import logging
from collections import deque
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from time import monotonic
from typing import NamedTuple

import grpc

from tubelet.v1 import detector_pb2 as pb
from tubelet_server.engine import Engine
from tubelet_server.service.batcher import Batcher, Line
from tubelet_server.service.budget import Budget
from tubelet_server.service.frames import FrameDecoder
from tubelet_server.service.job import Job
from tubelet_server.service.metrics import SessionMetrics
from tubelet_server.service.plan import Plan
from tubelet_server.service.refusal import Refusal
from tubelet_server.service.results import Answerer
from tubelet_server.service.settings import MEGABYTE, Limits
from tubelet_server.service.workers import Strand, Workers

log = logging.getLogger(__name__)

# Waking the event loop, or a client, costs more than a small frame does. So an upload is read in
# bursts, which begin when its decoder is about to run dry, and while it has a backlog its results
# are gathered into fewer responses.
HUNGRY_BELOW_FRAMES = 2
BURST_FRAMES, BURST_BYTES = 8, MEGABYTE
GATHER_RESULTS, GATHER_SECONDS = 64, 0.25
# A live backlog must be in the server's sight, where its age is known and it can be dropped.
MAX_UNFINISHED_FRAMES = 1024
# A live frame that has waited this long for its decoder is skipped, if a newer one is there.
LIVE_DECODE_LAG_SECONDS = 0.5
# When a live source pauses for this long, the results inside the look-ahead are released.
LIVE_PAUSE_SECONDS = 2.0
MAX_UNREAD_RESULTS = 1024
RESPONSE_BYTES = MEGABYTE  # a response passes this by one result at most


@dataclass(frozen=True)
class Shared:
    """What all sessions use."""

    engines: dict[str, Engine]
    limits: Limits
    workers: Workers
    batcher: Batcher
    inbox_budget: Budget
    held_budget: Budget


class _Arrival(NamedTuple):
    frame: pb.Frame
    received: float
    size: int  # bytes. A message's frames share its memory, so the last of them counts it all


class Session:
    """The public methods are for the event loop."""

    def __init__(self, name: str, plan: Plan, shared: Shared, metrics: SessionMetrics) -> None:
        self.accepted = 0  # frames and packets
        self.answered = 0
        self.last_active = monotonic()
        self.refusal: Refusal | None = None  # the status to end with, after the last result
        self._name = name
        self._shared = shared
        self._metrics = metrics
        self._inbox: deque[_Arrival] = deque()
        self._jobs: deque[Job] = deque()  # decoded, in order, up to the temporal stage
        self._outbox: deque[bytes] = deque()
        self._decoder = FrameDecoder(plan, shared.limits)
        self._answerer = Answerer(plan, metrics, shared.held_budget)
        self._strand = Strand(shared.workers, self._step)
        self._line = Line(plan.engine, plan.live, self._strand.wake)
        self._loop = asyncio.get_running_loop()
        self._room = asyncio.Event()
        self._results = asyncio.Event()
        self._reader_waits = False
        self._burst_bytes = 0  # read since the reader last waited
        self._last_response = 0.0
        self._loop_is_told = False
        self._last_arrival = self.last_active
        self._ended = False  # no more frames are accepted
        self._cut_short = False  # nor decoded: one of them passed a limit
        self._finished = False  # no more results will come
        self._abandoned = False

    async def room(self) -> None:
        """Wait until another message may be read."""
        if self._burst_bytes < BURST_BYTES and self._has_room(BURST_FRAMES):
            return
        self._reader_waits, self._burst_bytes = True, 0
        while not self._has_room():
            self._room.clear()
            await self._room.wait()
        self._reader_waits = False

    def accept(self, frames: Sequence[pb.Frame], size: int) -> None:
        self.last_active = now = monotonic()
        if self._ended or not frames:
            return
        self._last_arrival = now
        self._burst_bytes += size
        self._shared.inbox_budget.add(size)
        last = len(frames) - 1
        self._inbox.extend(
            [_Arrival(frame, now, size * (index == last)) for index, frame in enumerate(frames)]
        )
        self.accepted += len(frames)
        self._metrics.arrived(now)
        self._strand.wake()

    def end(self, refusal: Refusal | None = None) -> None:
        """Accept no more, and answer what has been accepted. The first reason stands."""
        if not self._ended:
            self.refusal = self.refusal or refusal
            self._ended = True
            self._strand.wake()

    def abandon(self) -> None:
        """Free everything: nobody is left to answer."""
        self._ended = self._abandoned = True
        self._strand.wake()

    def nudge(self) -> None:
        """Let it notice that a live source has paused, or that gathered results are due."""
        holds = self._answerer.held or self._decoder.keeps_one
        if holds if self._line.live else self._outbox:
            self._strand.wake()

    @property
    def working(self) -> bool:
        """True while the server owes this session work, and so the client is not the one idle."""
        return bool(self._inbox or self._jobs)

    async def response(self) -> bytes:
        """Wait for results, and return them as one `StreamResponse`. Empty after the last."""
        while not self._response_is_due():
            self._results.clear()
            await self._results.wait()
        parts, size = [], 0
        while self._outbox and size < RESPONSE_BYTES:
            parts.append(self._outbox.popleft())
            size += len(parts[-1])
        self.answered += len(parts)
        self.last_active = self._last_response = monotonic()
        self._wake_reader()
        return b"".join(parts)

    def _response_is_due(self) -> bool:
        if self._finished or not self._outbox:
            return self._finished
        gathers = self._inbox and not self._line.live and len(self._outbox) < GATHER_RESULTS
        return not gathers or monotonic() - self._last_response >= GATHER_SECONDS

    def _has_room(self, inbox_frames: int = HUNGRY_BELOW_FRAMES) -> bool:
        unfinished = len(self._inbox) + len(self._jobs)
        if unfinished >= MAX_UNFINISHED_FRAMES or len(self._outbox) >= MAX_UNREAD_RESULTS:
            return False
        budget, hungry = self._shared.inbox_budget, len(self._inbox) < inbox_frames
        if self._line.live:  # uploads that have spent the budget must not shut a camera out
            return hungry or budget.has_room(self._tell_loop)
        return hungry and budget.has_room(self._tell_loop)

    def _wake_reader(self) -> None:
        if self._reader_waits and self._has_room():
            self._room.set()

    def _tell_loop(self) -> None:
        if not (self._loop_is_told or self._abandoned):
            self._loop_is_told = True
            self._loop.call_soon_threadsafe(self._wake_reader_and_writer)

    def _wake_reader_and_writer(self) -> None:
        self._loop_is_told = False
        self._wake_reader()
        if self._response_is_due():
            self._results.set()

    # What follows runs on the session's strand.

    def _step(self) -> bool:
        """Answer the frames that are ready, and decode one more. Return whether more is to do."""
        if self._abandoned:
            self._discard()
            self._answerer.close()
            self._strand.retire()
        if self._abandoned or self._finished:
            return False
        try:
            more = self._advance()
        except Exception:
            log.exception("session failed", extra={"session": self._name})
            cause = f"the server failed: see session {self._name} in its log"
            self.refusal = Refusal(grpc.StatusCode.INTERNAL, cause)
            self._finished, more = True, False
        if self._response_is_due() or (self._reader_waits and self._has_room()):
            self._tell_loop()
        return more

    def _advance(self) -> bool:
        ended = self._ended  # read first: frames may be accepted until it is set
        self._answer_ready()
        if self._cut_short:
            self._empty_inbox()
            ended = True
        elif self._inbox:
            # A frame that is left with the batcher wakes the strand when it is done.
            return self._decode_next() and not self._waits_for_batcher()
        # After a refusal, a video decoder's last frames may have gaps between them: B-frames that
        # were never read. They stay unanswered, so that the client can resume after its last one.
        if ended and not self.refusal and self._queue(self._decoder.flush):
            return True
        paused = self._line.live and monotonic() - self._last_arrival > LIVE_PAUSE_SECONDS
        if (ended or paused) and self._queue(self._decoder.release):
            return True
        if not self._jobs and (ended or paused):
            self._outbox.extend(self._answerer.flush())
            self._finished = ended
        return False

    def _waits_for_batcher(self) -> bool:
        return bool(self._jobs) and not (self._jobs[0].outcome or self._inbox or self._ended)

    def _answer_ready(self) -> None:
        try:
            while self._jobs and self._jobs[0].outcome:
                self._outbox.extend(self._answerer.push(self._jobs[0]))
                self._jobs.popleft()
        except Refusal as refusal:
            self._refuse(refusal)
            self._discard()

    def _decode_next(self) -> bool:
        frame, received, size = self._inbox[0]
        lagging = self._line.live and monotonic() - received > LIVE_DECODE_LAG_SECONDS
        skip = lagging and len(self._inbox) > 1
        if not (skip or self._shared.batcher.wants(self._line)):
            return False
        self._inbox.popleft()
        self._shared.inbox_budget.free(size)
        self._queue(lambda: self._decoder.decode(frame, received, skip))
        return True

    def _queue(self, decode: Callable[[], list[Job]]) -> bool:
        try:
            jobs = decode()
        except Refusal as refusal:
            self._refuse(refusal)
            return True
        self._jobs.extend(jobs)
        for job in jobs:
            if not job.outcome:
                self._shared.batcher.put(self._line, job)
        return bool(jobs)

    def _refuse(self, refusal: Refusal) -> None:
        """End the session at the frame in hand. Those before it are still answered."""
        self.refusal = refusal
        self._ended = self._cut_short = True

    def _empty_inbox(self) -> None:
        while self._inbox:
            self._shared.inbox_budget.free(self._inbox.popleft().size)

    def _discard(self) -> None:
        self._empty_inbox()
        self._shared.batcher.withdraw(self._line)
        self._decoder.release()
        self._jobs.clear()
