"""Notices a server that has stopped answering behind a proxy, which answers keepalives for it."""

from collections.abc import Callable, Iterator, Sized
from threading import Event, Thread

import grpc

from tubelet.errors import ServerUnavailableError

# Silence is counted in checks, not by the clock, so that a suspended client blames no server.
_CHECKS = 10


class StalledError(ServerUnavailableError):
    """The connection is up, and no results come."""


def watched[Response](
    responses: Iterator[Response], owed: Sized, seconds: float, cancel: Callable[[], object]
) -> Iterator[Response]:
    """Pass the responses on. Give up after `seconds` of waiting for one while any is `owed`."""
    ended, stalled = Event(), Event()
    waiting, silent = True, 0

    def watch() -> None:
        nonlocal silent
        while not ended.wait(seconds / _CHECKS):
            silent = silent + 1 if waiting and len(owed) else 0
            if silent > _CHECKS:
                stalled.set()
                cancel()

    Thread(target=watch, name="tubelet-watchdog", daemon=True).start()
    try:
        for response in responses:
            waiting = False
            yield response
            waiting, silent = True, 0
    except grpc.RpcError:
        if stalled.is_set():
            raise StalledError(f"the server has not answered for {seconds:g} s") from None
        raise
    finally:
        ended.set()
