"""One number for an autoscaler: how many servers like this one the traffic needs."""

import asyncio
from collections import deque
from time import monotonic
from typing import NamedTuple

from tubelet_server.service.metrics import Metrics
from tubelet_server.service.session import Shared

WINDOW_SECONDS = 15


class Totals(NamedTuple):
    """Seconds and frames, from any fixed starting point."""

    clock: float
    lane_busy: float  # of the average lane
    worker_busy: float
    served: float
    dropped: float


def load_between(before: Totals, after: Totals) -> float:
    """Return the busier resource's use, scaled up by the frames that it had no time for."""
    span = Totals(*(end - start for start, end in zip(before, after, strict=True)))
    use = min(max(span.lane_busy, span.worker_busy) / span.clock, 1.0)
    return use * (1 + span.dropped / max(span.served, 1))


async def keep_load_current(shared: Shared, metrics: Metrics) -> None:
    history = deque([_totals(shared, metrics)], maxlen=WINDOW_SECONDS + 1)
    while True:
        await asyncio.sleep(1)
        history.append(_totals(shared, metrics))
        metrics.load.set(load_between(history[0], history[-1]))


def _totals(shared: Shared, metrics: Metrics) -> Totals:
    batcher, workers = shared.batcher, shared.workers
    return Totals(
        monotonic(),
        batcher.busy_seconds / batcher.lanes,
        workers.busy_seconds / workers.cores,
        metrics.frame_count("ok"),
        metrics.frame_count("dropped"),
    )
