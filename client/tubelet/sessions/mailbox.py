"""A queue between threads that can be closed, and that asyncio can wait on without a thread."""

import asyncio
import math
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import suppress
from threading import Condition


class Mailbox[Item]:
    def __init__(self, capacity: float = math.inf) -> None:
        self.closed = False
        self._capacity = capacity
        self._items: deque[Item] = deque()
        self._changed = Condition()
        self._sleepers: list[tuple[asyncio.AbstractEventLoop, asyncio.Event]] = []

    def can_put(self) -> bool:
        return self.closed or len(self._items) < self._capacity

    def can_take(self) -> bool:
        return self.closed or bool(self._items)

    def put(self, item: Item) -> None:
        """Wait for room. Once the mailbox is closed, items are discarded."""
        with self._changed:
            self._changed.wait_for(self.can_put)
            if not self.closed:
                self._items.append(item)
                self._notify()

    def take(self, wait: bool = True) -> list[Item]:
        """Take all that is there. After a wait, nothing means that the mailbox is closed."""
        with self._changed:
            if wait:
                self._changed.wait_for(self.can_take)
            items = list(self._items)
            self._items.clear()
            self._notify()
            return items

    def __iter__(self) -> Iterator[Item]:
        while items := self.take():
            yield from items

    def close(self) -> None:
        """End the waits on both sides. What is inside can still be taken."""
        with self._changed:
            self.closed = True
            self._notify()

    async def until(self, ready: Callable[[], bool]) -> None:
        """Wait for `can_put` or `can_take`, after which that call will not block."""
        while True:
            with self._changed:
                if ready():
                    return
                woken = asyncio.Event()
                self._sleepers.append((asyncio.get_running_loop(), woken))
            await woken.wait()

    def _notify(self) -> None:
        self._changed.notify_all()
        while self._sleepers:
            loop, woken = self._sleepers.pop()
            with suppress(RuntimeError):  # Its loop has closed.
                loop.call_soon_threadsafe(woken.set)
