"""Runs a proposer over frames, and gives its regions the form of detections."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor

import numpy as np
from numpy.typing import NDArray

from tubelet.detections import Detections, Result
from tubelet.errors import InputError
from tubelet.media import SourceFrame

Proposer = Callable[[NDArray[np.uint8]], NDArray[np.float32]]


def proposed(frames: Iterable[SourceFrame], proposer: Proposer, threads: int) -> Iterator[Result]:
    """Yield a result for each frame, in order. A region's score is 1 over its rank."""

    def result(frame: SourceFrame) -> Result:
        place = (frame.source, frame.number, frame.time)
        try:
            height, width = frame.rgb.shape[:2]
        except InputError as error:
            return Result(*place, 0, 0, Detections.of(), "invalid", str(error))
        boxes = proposer(frame.rgb)
        ranks = np.arange(1, len(boxes) + 1)
        return Result(
            *place, width, height, Detections.of(boxes, 1 / ranks, ["object"] * len(ranks))
        )

    running: deque[Future[Result]] = deque()
    with ThreadPoolExecutor(threads) as pool:
        for frame in frames:
            running.append(pool.submit(result, frame))
            if len(running) > threads:
                yield running.popleft().result()
        yield from (future.result() for future in running)
