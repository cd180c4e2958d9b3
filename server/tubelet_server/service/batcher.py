"""Shares the device among sessions: they take turns, a frame each, and turns make up batches."""

import logging
import threading
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass, field
from time import monotonic

from tubelet.errors import DeviceError
from tubelet_server.engine import Engine
from tubelet_server.service.budget import Budget
from tubelet_server.service.job import Job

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
    """Runs the device's lanes. All models share them, so a GPU is driven by one thread.

    A free lane takes whatever is waiting, at once. Batches grow only while the device is busy.
    """

    def __init__(
        self,
        engines: list[Engine],
        budget: Budget,
        on_batch: Callable[[Engine, int], None],
        on_device_error: Callable[[DeviceError], None],
    ) -> None:
        self.lanes = min(engine.lanes for engine in engines)
        self.waiting = 0  # frames
        self.busy_seconds = 0.0
        self.budget = budget
        self._appetite = 2 * self.lanes * max(engine.max_batch for engine in engines)
        self._on_batch = on_batch
        self._on_device_error = on_device_error
        self._turns: deque[Line] = deque()  # the lines that hold jobs; the next to be served first
        self._changed = threading.Condition(threading.Lock())
        self._closed = False
        self._threads = [
            threading.Thread(target=self._run_lane, name=f"lane-{index}", daemon=True)
            for index in range(self.lanes)
        ]
        for thread in self._threads:
            thread.start()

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
        with self._changed:
            if not line.jobs:
                self._turns.append(line)
            line.jobs.append(job)
            self.waiting += 1
            if line.live:
                self._drop_stale(line)
            self._changed.notify()

    def withdraw(self, line: Line) -> None:
        """Forget the waiting frames of a session that has gone."""
        with self._changed:
            if line.jobs:
                self._turns.remove(line)
            while line.jobs:
                self._drop_oldest(line)

    def close(self) -> None:
        with self._changed:
            self._closed = True
            self._changed.notify_all()
        for thread in self._threads:
            thread.join()

    def _run_lane(self) -> None:
        try:
            while self._run_batch():
                pass
        except DeviceError as error:
            self._on_device_error(error)

    def _run_batch(self) -> bool:
        with self._changed:
            while not (self._turns or self._closed):
                self._changed.wait()
            if self._closed:
                return False
            engine = self._turns[0].engine
            batch = self._take(engine)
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
        return True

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
            log.exception("inference failed", extra={"size": [jobs[0].width, jobs[0].height]})
            jobs[0].error = f"inference failed on this frame ({type(error).__name__})"
        else:
            for job in jobs:
                _detect(engine, [job])
    else:
        for job, candidates in zip(jobs, found, strict=True):
            job.candidates = candidates
