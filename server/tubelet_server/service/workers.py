"""The threads that decode frames, drive the device and run temporal stages."""

import threading
from collections.abc import Callable
from queue import SimpleQueue
from time import monotonic


class Workers:
    """A pool in which each strand's steps run one at a time, and strands take turns.

    Waking a thread costs more than all of a frame's bookkeeping. So a thread goes on with the work
    that its own step has made ready, and on a quiet server one thread takes a frame all the way.
    """

    def __init__(self, cores: int, lanes: int) -> None:
        self.cores, self.lanes = cores, lanes
        self.busy_seconds = 0.0  # not counting the lanes
        self._turns: SimpleQueue[Strand | None] = SimpleQueue()
        self._made_ready: dict[int, list[Strand]] = {}  # by each thread's current step
        self._threads = [
            threading.Thread(target=self._work, name=f"worker-{index}", daemon=True)
            for index in range(cores + lanes)
        ]
        for thread in self._threads:
            thread.start()

    def schedule(self, strand: Strand) -> None:
        ready = self._made_ready.get(threading.get_ident())
        if ready is None:
            self._turns.put(strand)
        else:
            ready.append(strand)

    def close(self) -> None:
        for _ in self._threads:
            self._turns.put(None)
        for thread in self._threads:
            thread.join()

    def _work(self) -> None:
        ready = self._made_ready[threading.get_ident()] = []
        while strand := self._keep_one(ready) or self._turns.get():
            began = monotonic()
            if strand.step():
                ready.append(strand)
            if not strand.is_lane:
                elapsed = monotonic() - began
                self.busy_seconds += elapsed

    def _keep_one(self, ready: list[Strand]) -> Strand | None:
        """Choose this thread's next strand, and queue the rest. The device never waits its turn."""
        kept = ready[0] if ready and self._turns.empty() else None
        for strand in ready:
            if strand.is_lane:
                kept = strand
        for strand in ready:
            if strand is not kept:
                self._turns.put(strand)
        ready.clear()
        return kept


class Strand:
    """Calls `step` on the pool after each `wake`, and again for as long as it returns True.

    Steps never overlap, so the state that only they touch needs no lock. A step must not raise.
    """

    def __init__(self, workers: Workers, step: Callable[[], bool], is_lane: bool = False) -> None:
        self.is_lane = is_lane  # its steps are batches on the device
        self._workers = workers
        self._step = step
        self._lock = threading.Lock()
        self._scheduled = False
        self._woken = False

    def wake(self) -> None:
        with self._lock:
            self._woken = True
            if self._scheduled:
                return
            self._scheduled = True
        self._workers.schedule(self)

    def retire(self) -> None:
        """Let go of `step`, so that its owner is freed at once, not by the cycle collector."""
        self._step = lambda: False

    def step(self) -> bool:
        """Take one step, and return whether the pool owes the strand another."""
        self._woken = False
        more = self._step()
        with self._lock:
            self._scheduled = more or self._woken
            return self._scheduled
