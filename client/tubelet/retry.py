"""The waits between attempts to reach a camera or a server."""

import random
from collections.abc import Iterator

_FIRST, _LONGEST = 0.25, 8.0  # seconds


def backoff() -> Iterator[float]:
    """Doubling delays, jittered so that clients that failed together do not return together."""
    delay = _FIRST
    while True:
        yield delay * random.uniform(0.5, 1.0)
        delay = min(2 * delay, _LONGEST)
