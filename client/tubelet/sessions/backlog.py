"""Keeps the unanswered frames of a source that cannot be read twice, for a resume."""

from collections import deque
from collections.abc import Iterator
from threading import Lock

from tubelet.errors import ServerUnavailableError
from tubelet.media.source import Outgoing

MAX_BYTES = 512 << 20  # A look-ahead of 30 raw 1080p frames takes 190 MB.


class Backlog:
    """A failed stream's sender may still be waiting in the source. What it gets there is kept."""

    def __init__(self, messages: Iterator[Outgoing]) -> None:
        self._messages = messages
        self._kept: deque[tuple[Outgoing, int]] = deque()  # with its size in bytes
        self._removed = 0  # how many have left the front of `_kept`
        self._bytes = 0
        self._lost = -1  # the last frame that cannot be sent again
        self._failure: BaseException | None = None
        self._pulling = Lock()  # held while in the source, which may be for long
        self._lock = Lock()

    def release(self, before: int) -> None:
        """Forget the frames numbered under `before`."""
        with self._lock:
            while self._kept and self._kept[0][0].frame.number < before:
                self._remove()

    def read(self, start: int) -> Iterator[Outgoing]:
        """Replay from frame `start`, and then go on with the source."""
        self.release(start)
        with self._lock:
            if self._lost >= start:
                raise ServerUnavailableError(
                    f"the server was lost, and frame {start} can no longer be sent again. "
                    "To resume, use a file, or a shorter look-ahead"
                )
            return self._read_from(self._removed)

    def _read_from(self, position: int) -> Iterator[Outgoing]:
        while (outgoing := self._kept_at(position) or self._pull(position)) is not None:
            yield outgoing
            position += 1

    def _kept_at(self, position: int) -> Outgoing | None:
        with self._lock:
            if position >= self._removed + len(self._kept):
                return None
            if position < self._removed:
                raise ServerUnavailableError("the server was lost, and so was a frame to resend")
            return self._kept[position - self._removed][0]

    def _pull(self, position: int) -> Outgoing | None:
        with self._pulling:
            if kept := self._kept_at(position):
                return kept
            if self._failure is not None:
                raise self._failure
            try:
                outgoing = next(self._messages, None)
            except BaseException as error:
                self._failure = error
                raise
            if outgoing is not None:
                self._keep(outgoing)
            return outgoing

    def _keep(self, outgoing: Outgoing) -> None:
        with self._lock:
            self._kept.append((outgoing, outgoing.size))
            self._bytes += outgoing.size
            # A piped video's packets are of no use without their keyframe, so none is kept.
            limit = -1 if outgoing.frame.HasField("packet") else MAX_BYTES
            while self._kept and self._bytes > limit:
                self._lost = max(self._lost, self._remove().frame.number)

    def _remove(self) -> Outgoing:
        outgoing, size = self._kept.popleft()
        self._removed += 1
        self._bytes -= size
        return outgoing
