"""Tubelet as a user meets it: the SDK, gRPC and a `tubelet serve` process."""

from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from functools import cache, partial
from multiprocessing import get_context
from typing import Any

import numpy as np

from tubelet import Client, Result
from tubelet_server.boxes import Candidates
from tubelet_server.engine.cpu import CORES

_client = cache(Client)


class Senders(ProcessPoolExecutor):
    """Clients in a process for every four cores, so that one GIL does not limit them all."""

    def __init__(self, address: str) -> None:
        self._address, self._count = address, max(CORES // 4, 1)
        super().__init__(self._count, get_context("spawn"))

    def stream(self, model: str, source: Any, sessions: int) -> list[Result]:
        """Send the whole source through each session, and return one session's results."""
        shares = [len(share) for share in np.array_split(range(sessions), self._count)]
        send = partial(_stream, self._address, model, source)
        if sessions == 1 or self._count == 1:
            return send(sessions)
        return list(self.map(send, filter(None, shares)))[-1]


def _stream(address: str, model: str, source: Any, sessions: int) -> list[Result]:
    """With no temporal stage, boxes are the peers'."""
    client = _client(address)

    def session(_: int) -> list[Result]:
        return list(client.stream(source, model=model, temporal="off", min_score=0))

    with ThreadPoolExecutor(sessions) as pool:
        return list(pool.map(session, range(sessions)))[-1]


def boxes_of(results: list[Result], client: Client, model: str) -> list[Candidates]:
    (names,) = (held.classes for held in client.models() if held.name == model)
    return [
        Candidates(found.boxes, found.scores, np.array([*map(names.index, found.labels)], int))
        for found in (result.detections for result in results)
    ]
