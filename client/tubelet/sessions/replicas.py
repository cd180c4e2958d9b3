"""The servers that a client may use, and when a failed call is worth another try."""

import logging
import math
import random
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from itertools import count
from threading import Event
from time import monotonic

import grpc

from tubelet.connection import Connection
from tubelet.errors import DeadlineError, InputError, ServerUnavailableError, TubeletError
from tubelet.retry import backoff
from tubelet.v1.detector_pb2_grpc import DetectorServiceStub

log = logging.getLogger(__name__)


# How a proxy's reset or error page, or a server's hard stop, reaches a client.
_CUT_OFF = (grpc.StatusCode.CANCELLED, grpc.StatusCode.INTERNAL, grpc.StatusCode.UNKNOWN)


@dataclass(frozen=True)
class Replica:
    connection: Connection
    channel: grpc.Channel
    stub: DetectorServiceStub


class Replicas:
    def __init__(self, connections: Sequence[Connection], patience: float) -> None:
        """patience: seconds to keep trying for, once any replica has ever answered."""
        if not connections:
            raise InputError("a client needs at least one server's address")
        self.patience = patience
        self.answered = False
        self.closed = Event()
        self.all = [Replica(c, ch := c.channel(), DetectorServiceStub(ch)) for c in connections]
        self._turns = count(random.randrange(len(self.all)))

    def rotation(self) -> Iterator[Replica]:
        """Each replica in turn, for ever. Each caller starts at the next, which spreads load."""
        if self.closed.is_set():
            raise TubeletError("the client is closed")
        return (self.all[turn % len(self.all)] for turn in count(next(self._turns)))

    def call[Answer](self, send: Callable[[Replica, float], Answer], timeout: float) -> Answer:
        """Make a unary call. `send` is given a replica and the seconds that are left."""
        tries = Tries(self, self.patience, timeout, self.closed)
        while True:
            replica = next(tries.replicas)
            try:
                answer = send(replica, tries.time_left() or timeout)
            except grpc.RpcError as failure:
                error = self.explain(replica, failure)
                if not isinstance(error, ServerUnavailableError) or not tries.wait(error):
                    raise error from None
            else:
                self.answered = True
                return answer

    def explain(self, replica: Replica, failure: grpc.RpcError) -> TubeletError:
        """Once the address is known to be a server's, a call that is cut off means an outage."""
        error = replica.connection.explain(failure)
        cut_off = self.answered and failure.code() in _CUT_OFF
        return ServerUnavailableError(str(error)) if cut_off else error

    def close(self) -> None:
        self.closed.set()
        for replica in self.all:
            replica.channel.close()


class Tries:
    """Paces one call's attempts: every replica at once, then again after a growing delay."""

    def __init__(self, pool: Replicas, patience: float, timeout: float | None, stop: Event) -> None:
        self.replicas = pool.rotation()
        self._pool = pool
        self._patience = patience
        self._timeout = timeout
        self._deadline = monotonic() + (timeout or math.inf)
        self._stop = stop
        self.reset()

    def reset(self) -> None:
        """Note progress: the next failure begins a new outage."""
        self._failures = 0

    def time_left(self) -> float | None:
        left = self._deadline - monotonic()
        if left <= 0:
            raise DeadlineError(f"the call did not finish within {self._timeout:g} s")
        return None if self._timeout is None else left

    def wait(self, error: TubeletError) -> bool:
        """Wait for the next attempt's turn. False if there should be none."""
        self.time_left()
        if not self._failures:
            self._give_up_at, self._delays = monotonic() + self._patience, backoff()
        self._failures += 1
        if self._failures % len(self._pool.all):
            return not self._stop.is_set()
        # A server that was never there is a mistake to report, not an outage to sit out.
        if not self._pool.answered or monotonic() >= self._give_up_at:
            return False
        if self._failures == len(self._pool.all):
            log.warning("%s. Trying again", error)
        left = min(self._give_up_at, self._deadline) - monotonic()
        return not self._stop.wait(min(next(self._delays), left))
