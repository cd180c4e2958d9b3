"""Tubelet as a user meets it: the SDK, gRPC and a `tubelet serve` process."""

from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np

from tubelet import Client, Result
from tubelet_server.boxes import Candidates


def stream(client: Client, model: str, source: Any, sessions: int) -> list[list[Result]]:
    """Send the whole source through each session. With no temporal stage, boxes are the peers'."""

    def session(_: int) -> list[Result]:
        return list(client.stream(source, model=model, temporal="off", min_score=0))

    with ThreadPoolExecutor(sessions) as pool:
        return list(pool.map(session, range(sessions)))


def boxes_of(results: list[Result], client: Client, model: str) -> list[Candidates]:
    (names,) = (held.classes for held in client.models() if held.name == model)
    return [
        Candidates(found.boxes, found.scores, np.array([*map(names.index, found.labels)], int))
        for found in (result.detections for result in results)
    ]
