"""Runs sessions on threads, and gathers what they give in one mailbox."""

import logging
from collections.abc import Iterable, Iterator, Sequence
from contextlib import closing
from threading import Semaphore, Thread
from typing import NamedTuple, Self

from tubelet.detections import Result
from tubelet.errors import (
    InputError,
    LimitError,
    ModelError,
    SettingsError,
    SourcesError,
    TubeletError,
)
from tubelet.sessions.mailbox import Mailbox
from tubelet.sessions.session import Session

log = logging.getLogger(__name__)

DEFAULT_JOBS = 4
_CAPACITY = 16  # results, which may carry images


class Event(NamedTuple):
    """A session's next result, or with none, its end."""

    session: Session
    result: Result | None = None
    error: BaseException | None = None


class Merge:
    """Cameras and iterables all run at once; files, `jobs` at a time."""

    def __init__(self, sessions: Sequence[Session], jobs: int, capacity: float = _CAPACITY) -> None:
        if jobs < 1:
            raise SettingsError(f"jobs must be 1 or more, not {jobs}")
        self.events: Mailbox[Event] = Mailbox(capacity)  # closes after the last session's end
        self._sessions = sessions
        self._slots = Semaphore(jobs)
        self._failures: dict[str, TubeletError] = {}
        Thread(target=self._dispatch, name="tubelet-merge", daemon=True).start()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        for session in self._sessions:
            session.cancel()
        self.events.close()

    def results(self, events: Iterable[Event]) -> Iterator[Result]:
        """Pick the results out. Of many sources, a bad one is logged and kept for `check`."""
        for session, result, error in events:
            if result is not None:
                yield result
            elif isinstance(error, TubeletError) and len(self._sessions) > 1 and is_its_own(error):
                log.error("%s", error)
                self._failures[session.source.name] = error
            elif error is not None:
                raise error

    def check(self) -> None:
        if self._failures:
            raise SourcesError(self._failures)

    def _dispatch(self) -> None:
        threads: list[Thread] = []
        # Cameras first, so that none waits behind the files.
        for session in sorted(self._sessions, key=lambda session: bool(session.source.files)):
            self._slots.acquire()
            if self.events.closed:
                break
            threads = [thread for thread in threads if thread.is_alive()]
            threads.append(Thread(target=self._run, args=(session,), name="tubelet", daemon=True))
            threads[-1].start()
        for thread in threads:
            thread.join()
        self.events.close()

    def _run(self, session: Session) -> None:
        holds_slot = True
        try:
            if session.source.live or not session.source.repeatable:  # It may never end.
                holds_slot = False
                self._slots.release()
            with closing(session.results()) as results:
                for result in results:
                    self.events.put(Event(session, result))
            self.events.put(Event(session))
        except BaseException as error:  # The thread that reads the events raises it.
            self.events.put(Event(session, error=error))
        finally:
            session.source.close()  # A caller may be waiting to push into it.
            if holds_slot:
                self._slots.release()


def is_its_own(error: BaseException) -> bool:
    """Whether a failure is one source's, so that others may yet succeed."""
    shared = isinstance(error, SettingsError | ModelError)
    return isinstance(error, InputError | LimitError) and not shared
