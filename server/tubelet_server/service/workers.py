"""The threads that decode frames and run temporal stages."""

import threading
from collections.abc import Callable
from queue import SimpleQueue
from time import monotonic


class Workers:
    """A pool in which each session's steps run one at a time, and sessions take turns.

    `concurrent.futures` would add a future and two locks to every step of every frame.
    """

    def __init__(self, count: int) -> None:
        self.count = count
        self.busy_seconds = 0.0
        self.turns: SimpleQueue[Strand | None] = SimpleQueue()
        self._threads = [
            threading.Thread(target=self._work, name=f"worker-{index}", daemon=True)
            for index in range(count)
        ]
        for thread in self._threads:
            thread.start()

    def close(self) -> None:
        for _ in self._threads:
            self.turns.put(None)
        for thread in self._threads:
            thread.join()

    def _work(self) -> None:
        while (strand := self.turns.get()) is not None:
            while self._take_step(strand):
                if not self.turns.empty():
                    self.turns.put(strand)
                    break

    def _take_step(self, strand: "Strand") -> bool:
        began = monotonic()
        more = strand.step()
        elapsed = monotonic() - began
        self.busy_seconds += elapsed
        return more


class Strand:
    """Calls `step` on the pool after each `wake`, and again for as long as it returns True.

    Steps never overlap, so the state that only they touch needs no lock. A step must not raise.
    """

    def __init__(self, workers: Workers, step: Callable[[], bool]) -> None:
        self._turns = workers.turns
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
        self._turns.put(self)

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
