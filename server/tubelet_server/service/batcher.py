"""Shares the device among sessions: they take turns, a frame each, and turns make up batches."""

import logging
import threading
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from time import monotonic

from tubelet.errors import DeviceError
from tubelet_server.engine import Engine
from tubelet_server.service.budget import Budget
from tubelet_server.service.job import Job
from tubelet_server.service.workers import Strand, Workers

log = logging.getLogger(__name__)

# A live frame gives way to a newer one after this wait, or once this many are behind it. A camera
# delivers in bursts, which a server with time to spare should not drop.
LIVE_PATIENCE_SECONDS = 0.1
LIVE_BURST_FRAMES = 8


@dataclass(eq=False)
class Line:
    """One session's decoded frames, waiting for the device."""

    engine: Engine
    live: bool
    on_progress: Callable[[], None]  # called, on any thread, when a job has got its outcome
    jobs: deque[Job] = field(default_factory=deque)


class Batcher:
    """Runs the device's lanes. All models share them.

    A free lane takes whatever is waiting, at once. Batches grow only while the device is busy.
    """

    def __init__(
        self,
        engines: list[Engine],
        workers: Workers,
        budget: Budget,
        on_batch: Callable[[Engine, int], None],
        on_device_error: Callable[[DeviceError], None],
    ) -> None:
        self.lanes = workers.lanes
        self.waiting = 0  # frames
        self.busy_seconds = 0.0
        self.budget = budget
        self._appetite = 2 * self.lanes * max(engine.max_batch for engine in engines)
        self._on_batch = on_batch
        self._on_device_error = on_device_error
        self._turns: deque[Line] = deque()  # the lines that hold jobs; the next to be served first
        self._lock = threading.Lock()
        self._closed = False
        self._strands = [
            Strand(workers, partial(self._run_lane, lane), is_lane=True)
            for lane in range(self.lanes)
        ]
        self._idle = list(range(self.lanes))

    def wants(self, line: Line) -> bool:
        """Say whether to decode another frame for this line.

        Each session may keep one frame waiting, which holds its turn. Few sessions may keep more,
        so that even one alone fills every lane.
        """
        wanted = line.live or not line.jobs or self.waiting < self._appetite
        return wanted and self.budget.has_room(line.on_progress)

    def put(self, line: Line, job: Job) -> None:
        self.budget.add(_bytes(job))
        job.queued = monotonic()
        with self._lock:
            if not line.jobs:
                self._turns.append(line)
            line.jobs.append(job)
            self.waiting += 1
            if line.live:
                self._drop_stale(line)
            if self._idle:
                self._strands[self._idle.pop()].wake()

    def withdraw(self, line: Line) -> None:
        """Forget the waiting frames of a session that has gone."""
        with self._lock:
            if line.jobs:
                self._turns.remove(line)
            while line.jobs:
                self._drop_oldest(line)

    def close(self) -> None:
        """Start no more batches."""
        self._closed = True

    def _run_lane(self, lane: int) -> bool:
        """Run one batch, and return whether another is waiting."""
        with self._lock:
            if not self._stays_busy(lane):
                return False
            engine = self._turns[0].engine
            batch = self._take(engine)
        try:
            self._run_batch(engine, batch)
        except DeviceError as error:
            self.close()
            self._on_device_error(error)
        with self._lock:
            return self._stays_busy(lane)

    def _stays_busy(self, lane: int) -> bool:
        if self._turns and not self._closed:
            return True
        self._idle.append(lane)
        return False

    def _run_batch(self, engine: Engine, batch: list[tuple[Line, Job]]) -> None:
        jobs = [job for _, job in batch]
        size = sum(map(_bytes, jobs))
        began = monotonic()
        _detect(engine, jobs)
        elapsed = monotonic() - began
        self.busy_seconds += elapsed
        self._on_batch(engine, len(jobs))
        self.budget.free(size)
        for line, job in batch:
            job.input, job.inference_seconds = None, elapsed
            job.outcome = "invalid" if job.error else "ok"
            line.on_progress()

    def _take(self, engine: Engine) -> list[tuple[Line, Job]]:
        """Take the frame whose turn it is, then others of its model and size, line by line."""
        batch: list[tuple[Line, Job]] = []
        passed_over: list[Line] = []
        while self._turns and len(batch) < engine.max_batch:
            line = self._turns.popleft()
            if line.live:
                self._drop_stale(line)
            if batch and (line.engine is not engine or line.jobs[0].padded != batch[0][1].padded):
                passed_over.append(line)
                continue
            batch.append((line, line.jobs.popleft()))
            if line.jobs:
                self._turns.append(line)
        self._turns.extendleft(reversed(passed_over))
        self.waiting -= len(batch)
        return batch

    def _drop_stale(self, line: Line) -> None:
        too_old = monotonic() - LIVE_PATIENCE_SECONDS
        jobs = line.jobs
        while len(jobs) > LIVE_BURST_FRAMES or (len(jobs) > 1 and jobs[0].queued < too_old):
            self._drop_oldest(line)
            line.on_progress()

    def _drop_oldest(self, line: Line) -> None:
        job = line.jobs.popleft()
        self.waiting -= 1
        self.budget.free(_bytes(job))
        job.input = None
        job.outcome = "dropped"


def _bytes(job: Job) -> int:
    return 3 * job.width * job.height


def _detect(engine: Engine, jobs: list[Job]) -> None:
    """Give each job its candidates or an error. A frame that breaks the engine fails alone."""
    try:
        found = engine.detect([job.input for job in jobs if job.input])
    except DeviceError:
        raise
    except Exception as error:
        if len(jobs) == 1:
            _fail(jobs[0], error)
        else:
            for job in jobs:
                _detect(engine, [job])
    else:
        for job, candidates in zip(jobs, found, strict=True):
            job.candidates = candidates


def _fail(job: Job, error: Exception) -> None:
    log.error("inference failed", exc_info=error, extra={"size": [job.width, job.height]})
    job.error = f"inference failed on this frame ({type(error).__name__})"
    job.out_of_memory = isinstance(error, MemoryError)
