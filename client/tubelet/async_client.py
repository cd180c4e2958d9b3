"""The asyncio client. Reading and decoding run on threads, so the event loop is never held."""

import asyncio
from collections.abc import AsyncGenerator, AsyncIterable, Callable, Iterator, Mapping
from concurrent.futures import CancelledError, Future, ThreadPoolExecutor
from os import PathLike
from typing import Any, Self, Unpack

from numpy.typing import ArrayLike

from tubelet.connection import DEFAULT_ADDRESS
from tubelet.detections import Result
from tubelet.media.find import SourceLike
from tubelet.media.pictures import Picture
from tubelet.media.source import Source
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
from tubelet.sessions.push import AsyncPushSession, Pushed
from tubelet.sessions.settings import Choices, Options, Settings
from tubelet.sessions.wire import Model

_UNARY_CALLS = 64  # in flight at once: enough to fill a GPU's batches


class AsyncClient:
    """`Client`, to be awaited. A source may also be an async iterable.

    async with AsyncClient("localhost:50051") as client:
        async for result in client.stream("video.mp4"):
            print(result.frame, result.detections.labels)
    """

    def __init__(
        self,
        servers: Servers = DEFAULT_ADDRESS,
        *,
        patience: float = DEFAULT_PATIENCE,
        **access: Unpack[Access],
    ) -> None:
        self._core = Core(servers, patience, **access)
        self._threads = ThreadPoolExecutor(_UNARY_CALLS, "tubelet-call")

    def stream(
        self, source: SourceLike | AsyncIterable[Picture], **options: Unpack[Options]
    ) -> AsyncGenerator[Result]:
        settings, bridge = Settings(**options), _Bridge()
        return self._merged(
            lambda: sources_of(bridge.blocking(source), settings), settings, 1, bridge
        )

    def stream_many(
        self, sources: ManySources, *, jobs: int = DEFAULT_JOBS, **options: Unpack[Options]
    ) -> AsyncGenerator[Result]:
        settings, bridge = Settings(**options), _Bridge()
        if isinstance(sources, Mapping):
            sources = {name: bridge.blocking(source) for name, source in sources.items()}
        elif not isinstance(sources, str | PathLike):
            sources = [bridge.blocking(source) for source in sources]
        return self._merged(lambda: sources_of_many(sources, settings), settings, jobs, bridge)

    def session(self, **options: Unpack[Options]) -> AsyncPushSession:
        settings = Settings(**options)
        return AsyncPushSession(self._core.session(Pushed(settings), settings))

    async def detect(
        self, image: Picture, *, proposals: ArrayLike | None = None, **choices: Unpack[Choices]
    ) -> Result:
        call = self._threads.submit(self._core.detect, image, proposals, Settings(**choices))
        return await asyncio.wrap_future(call)

    async def models(self, timeout: float | None = None) -> list[Model]:
        return await asyncio.wrap_future(self._threads.submit(self._core.models, timeout))

    async def close(self) -> None:
        self._threads.shutdown(wait=False, cancel_futures=True)
        await asyncio.to_thread(self._core.close)

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()

    async def _merged(
        self, find: Callable[[], list[Source]], settings: Settings, jobs: int, bridge: _Bridge
    ) -> AsyncGenerator[Result]:
        bridge.loop = asyncio.get_running_loop()
        sources = await asyncio.wrap_future(self._threads.submit(find))
        merge = Merge(self._core.sessions(sources, settings), jobs)
        try:
            while True:
                await merge.events.until(merge.events.can_take)
                if not (events := merge.events.take()):
                    break
                for result in merge.results(events):
                    yield result
            merge.check()
        finally:
            merge.close()
            bridge.close()


class _Bridge:
    """Lets a sending thread read async iterables, on the loop that they belong to."""

    loop: asyncio.AbstractEventLoop

    def __init__(self) -> None:
        self._pending: set[Future[Picture]] = set()
        self._closed = False

    def blocking(self, source: Any) -> SourceLike:
        return self._iterate(source) if isinstance(source, AsyncIterable) else source

    def close(self) -> None:
        self._closed = True
        for future in list(self._pending):
            future.cancel()

    def _iterate(self, source: AsyncIterable[Picture]) -> Iterator[Picture]:
        pictures = aiter(source)

        async def following() -> Picture:
            return await anext(pictures)

        while not self._closed:
            future = asyncio.run_coroutine_threadsafe(following(), self.loop)
            self._pending.add(future)
            if self._closed:  # just too late to see it
                future.cancel()
            try:
                yield future.result()
            except StopAsyncIteration, CancelledError:
                return
            finally:
                self._pending.discard(future)
