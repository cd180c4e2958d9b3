"""Seconds from starting `tubelet serve` to the first result, with its compiled code cached.

python -m benchmarks.warm_start [OPTIONS OF SERVE]
"""

import statistics
import sys
import time

from tests.service.server_process import ServerProcess
from tests.service.wire import OK, connected, encoded, photo, run

RUNS = 5
TARGET_SECONDS = 2.0
FRAME = encoded(photo().resize((768, 576)), quality=95)


def start_once() -> tuple[float, float, float]:
    began = time.monotonic()
    with ServerProcess(*sys.argv[1:]) as server, connected(server) as stub:
        listening = time.monotonic() - began
        (result,) = run(stub, [FRAME])
        assert result.status == OK and result.detections.scores
        return listening, time.monotonic() - began, server.cpu_seconds()


def main() -> None:
    start_once()  # fills the caches
    runs = [start_once() for _ in range(RUNS)]
    listening, answered, cpu = map(statistics.median, zip(*runs, strict=True))
    print(
        f"Median of {RUNS}: listening after {listening:.2f} s, first result after {answered:.2f} s "
        f"({cpu:.2f} s of CPU). The target is {TARGET_SECONDS:g} s."
    )
    sys.exit(answered >= TARGET_SECONDS)


if __name__ == "__main__":
    main()
