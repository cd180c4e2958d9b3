"""A cap on the bytes that all sessions together keep in one queue."""

import threading
from collections.abc import Callable


class Budget:
    """A frame's size is known only once it is there, so callers ask for room first, then add."""

    def __init__(self, limit: int) -> None:
        self.used = 0
        self._limit = limit
        self._lock = threading.Lock()
        self._waiters: dict[Callable[[], None], None] = {}  # a set that keeps its order

    @property
    def full(self) -> bool:
        return self.used >= self._limit

    def has_room(self, when_freed: Callable[[], None]) -> bool:
        """If there is no room, arrange for `when_freed` to be called once there is."""
        if not self.full:
            return True
        with self._lock:
            if self.full:
                self._waiters[when_freed] = None
            return not self.full

    def add(self, size: int) -> None:
        with self._lock:
            self.used += size

    def free(self, size: int) -> None:
        with self._lock:
            self.used -= size
            if self.full or not self._waiters:
                return
            waiters, self._waiters = self._waiters, {}
        for when_freed in waiters:
            when_freed()
