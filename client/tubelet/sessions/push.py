"""Sessions for callers who own their loop."""

import math
from collections import deque
from collections.abc import Iterator
from typing import Self

from numpy.typing import ArrayLike

from tubelet.detections import Result
from tubelet.errors import InputError, TubeletError
from tubelet.media.pictures import Picture, Pictures
from tubelet.media.source import SourceFrame
from tubelet.media.timeline import Timeline
from tubelet.sessions.mailbox import Mailbox
from tubelet.sessions.merge import Merge
from tubelet.sessions.session import Session
from tubelet.sessions.settings import Settings
from tubelet.sessions.wire import flat_proposals


class Pushed(Pictures):
    """The source that `push` fills."""

    def __init__(self, settings: Settings) -> None:
        live = settings.mode == "live"
        name = settings.name or "frames"
        super().__init__(name, (), settings.sequence, settings.fps, settings.bgr, live)
        self.waiting: Mailbox[SourceFrame] = Mailbox(capacity=2)
        self.timeline = Timeline(settings.fps)

    def frames(self, start: int = 0) -> Iterator[SourceFrame]:
        return iter(self.waiting)

    def close(self) -> None:
        self.waiting.close()


class PushCore:
    """A thread always reads the results, so sending can never wait on an unread one.

    They need no bound: each push takes all that have come, and no more are due than were sent.
    """

    def __init__(self, session: Session) -> None:
        assert isinstance(session.source, Pushed)
        self.source = session.source
        self.opened = session.opened  # Until then, the look-ahead is not known.
        self._session = session
        self._merge = Merge([session], jobs=1, capacity=math.inf)
        self.events = self._merge.events
        self._unanswered = 0
        self._ready: deque[Result] = deque()
        self._failure: BaseException | None = None
        self._finishing = False

    def prepare(
        self, image: Picture, time: float | None, proposals: ArrayLike | None
    ) -> SourceFrame | None:
        """Copy a picture into the next frame. None if `fps` passes over it."""
        if self._finishing:
            raise TubeletError("the session has ended, and takes no more frames")
        if time is not None and not math.isfinite(time):
            raise InputError(f"a frame's time must be a finite number of seconds, not {time}")
        regions = [] if proposals is None else flat_proposals(proposals)
        frame = self.source.place(image, time, self.source.timeline)
        if frame is not None:
            frame.proposals = regions
        return frame

    def send(self, frame: SourceFrame) -> None:
        self._unanswered += 1
        self.source.waiting.put(frame)

    def collect(self, wait: bool) -> None:
        for _, result, error in self.events.take(wait):
            self._failure = self._failure or error
            if result is not None:
                self._unanswered -= 1
                self._ready.append(result)

    def owed(self) -> bool:
        """Whether a result is still to come that needs no further frame."""
        if self.events.closed:
            return False
        accepted = self._session.accepted
        if self._finishing or accepted is None:  # What is to come is its end.
            return True
        config = accepted.config
        return not config.lookahead_all and self._unanswered > config.lookahead_frames

    def hand_over(self) -> list[Result]:
        """Return the results so far. A failure is raised once all before it have been handed."""
        self.collect(wait=False)
        results = list(self._ready)
        self._ready.clear()
        if self._failure is not None and (self._finishing or not results):
            raise self._failure
        return results

    def end_input(self) -> None:
        self._finishing = True
        self.source.close()

    def close(self) -> None:
        self._finishing = True
        self._merge.close()


class PushSession:
    """Made by `Client.session`. Use it from one thread."""

    def __init__(self, session: Session) -> None:
        self._core = PushCore(session)

    def push(
        self,
        image: Picture,
        time: float | None = None,
        *,
        wait: bool = False,
        proposals: ArrayLike | None = None,
    ) -> list[Result]:
        """Send a frame, and return the results that have come since the last call.

        time: seconds, on any clock. wait: also wait for each result that the look-ahead allows;
        with `lookahead=0`, that is this frame's.
        """
        if frame := self._core.prepare(image, time, proposals):
            self._core.send(frame)
        return self._results(wait)

    def finish(self) -> list[Result]:
        """End the input, and return all the results that are left."""
        self._core.end_input()
        return self._results(wait=True)

    def close(self) -> None:
        self._core.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _results(self, wait: bool) -> list[Result]:
        self._core.opened.take(wait)
        while wait and self._core.owed():
            self._core.collect(wait=True)
        return self._core.hand_over()


class AsyncPushSession:
    """Made by `AsyncClient.session`; see `PushSession`. Use it from one task."""

    def __init__(self, session: Session) -> None:
        self._core = PushCore(session)

    async def push(
        self,
        image: Picture,
        time: float | None = None,
        *,
        wait: bool = False,
        proposals: ArrayLike | None = None,
    ) -> list[Result]:
        waiting = self._core.source.waiting
        await waiting.until(waiting.can_put)
        if frame := self._core.prepare(image, time, proposals):
            self._core.send(frame)
        return await self._results(wait)

    async def finish(self) -> list[Result]:
        self._core.end_input()
        return await self._results(wait=True)

    async def close(self) -> None:
        self._core.close()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()

    async def _results(self, wait: bool) -> list[Result]:
        if wait:
            await self._core.opened.until(self._core.opened.can_take)
        while wait and self._core.owed():
            await self._core.events.until(self._core.events.can_take)
            self._core.collect(wait=False)
        return self._core.hand_over()
