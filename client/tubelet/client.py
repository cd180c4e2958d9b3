"""The blocking client."""

from collections.abc import Generator
from typing import Self, Unpack

from numpy.typing import ArrayLike

from tubelet.connection import DEFAULT_ADDRESS
from tubelet.detections import Result
from tubelet.media.find import SourceLike
from tubelet.media.pictures import Picture
from tubelet.sessions.core import (
    DEFAULT_PATIENCE,
    Access,
    Core,
    ManySources,
    Servers,
    sources_of,
    sources_of_many,
)
from tubelet.sessions.merge import DEFAULT_JOBS, Merge
from tubelet.sessions.push import Pushed, PushSession
from tubelet.sessions.session import Session
from tubelet.sessions.settings import Choices, Options, Settings
from tubelet.sessions.wire import Model


class Client:
    """A connection to a server, or to several replicas. Threads may share one.

    with Client("localhost:50051") as client:
        for result in client.stream("video.mp4"):
            print(result.frame, result.detections.labels)
    """

    def __init__(
        self,
        servers: Servers = DEFAULT_ADDRESS,
        *,
        patience: float = DEFAULT_PATIENCE,
        **access: Unpack[Access],
    ) -> None:
        """servers: HOST:PORT, or several. patience: seconds to wait for a lost server's return."""
        self._core = Core(servers, patience, **access)

    def stream(self, source: SourceLike, **options: Unpack[Options]) -> Generator[Result]:
        """Yield a result for each frame, in order. It resumes by itself if the server is lost.

        source: a video, a photo, a folder, a glob, a URL, a webcam's number, or an iterable of
        RGB arrays, PIL images or encoded images. An iterable is read on another thread.
        """
        settings = Settings(**options)
        sessions = self._core.sessions(sources_of(source, settings), settings)
        return sessions[0].results() if len(sessions) == 1 else _merged(sessions, jobs=1)

    def stream_many(
        self, sources: ManySources, *, jobs: int = DEFAULT_JOBS, **options: Unpack[Options]
    ) -> Generator[Result]:
        """Yield the results of all cameras at once, and of `jobs` files at a time.

        sources: a list, a dict by name, or one folder, glob or list file. A bad one is logged
        and the rest carry on; `SourcesError` follows the last result.
        """
        settings = Settings(**options)
        return _merged(self._core.sessions(sources_of_many(sources, settings), settings), jobs)

    def session(self, **options: Unpack[Options]) -> PushSession:
        """Open a session to push frames into, from a loop of your own."""
        settings = Settings(**options)
        return PushSession(self._core.session(Pushed(settings), settings))

    def detect(
        self, image: Picture, *, proposals: ArrayLike | None = None, **choices: Unpack[Choices]
    ) -> Result:
        """Detect in one path, RGB array, PIL image or encoded image."""
        return self._core.detect(image, proposals, Settings(**choices))

    def models(self, timeout: float | None = None) -> list[Model]:
        """The server's models. The first is its default."""
        return self._core.models(timeout)

    def close(self) -> None:
        """End every session."""
        self._core.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


def _merged(sessions: list[Session], jobs: int) -> Generator[Result]:
    with Merge(sessions, jobs) as merge:
        yield from merge.results(merge.events)
        merge.check()
