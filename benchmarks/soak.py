"""Does the server's memory stay flat? Each case must grow it by under 5% after a warm-up.

    python -m benchmarks.soak [cancelled] [long] [overload]

It runs a real `tubelet serve` process. The first two cases load the service, not the network: they
export a two-layer Faster R-CNN, whose random weights give up to 30 restless boxes a frame. The
overload runs the starter at a short side of 96 pixels, which a client beside it can outrun.
"""

import itertools
import sys
import tempfile
import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path

from tests.service.server_process import ServerProcess, eventually
from tests.service.wire import (
    LIVE,
    OK,
    OpenSession,
    clip,
    connected,
    panned,
    raw,
    requests,
    results_of,
    run,
)
from tubelet.bench import Clip, Workload, run_trial
from tubelet.connection import Connection
from tubelet_server.model_file import STARTER_MODEL, read_model, write_model

SESSIONS = 10_000
FRAMES = 100_000
OVERLOAD_SECONDS = 10  # of each of four rounds
MAX_GROWTH = 0.05
CLIP = clip(60)

Case = Callable[[ServerProcess], Iterator[None]]  # yields once warm, and again at its end


def cancelled(server: ServerProcess) -> Iterator[None]:
    """10,000 sessions opened and cancelled"""

    def open_and_cancel(index: int) -> None:
        with OpenSession(stub, source=f"camera {index}", **LIVE if index % 2 else {}) as session:
            session.send(*CLIP[: index % 4])  # the cancellation finds frames at every stage
            if index % 8 == 3:
                next(session.results)
            time.sleep(index % 5 / 1000)

    with connected(server) as stub, ThreadPoolExecutor(8) as pool:
        for count in (SESSIONS // 10, SESSIONS):
            list(pool.map(open_and_cancel, range(count)))
            eventually(lambda: server.metric("tubelet_sessions") == 0)
            eventually(lambda: server.metric("tubelet_queue_bytes") == 0)
            yield


def long(server: ServerProcess) -> Iterator[None]:
    """one session of 100,000 frames"""
    with connected(server) as stub:
        call = stub.Stream(requests(itertools.cycle(CLIP)))
        results = enumerate(results_of(call))
        for count in (FRAMES // 20, FRAMES):
            for number, result in itertools.islice(results, count):
                assert (result.number, result.status) == (number, OK)
            yield
        call.cancel()


def overload(server: ServerProcess) -> Iterator[None]:
    """cameras at 3x the capacity, beside an archive upload"""
    with connected(server) as stub, ThreadPoolExecutor(1) as pool:
        began = time.monotonic()
        capacity = len(run(stub, CLIP * 5)) / (time.monotonic() - began)
        done = threading.Event()

        def upload() -> list[int]:
            frames = itertools.takewhile(lambda _: not done.is_set(), itertools.cycle(CLIP))
            return [
                result.number
                for result in results_of(stub.Stream(requests(frames)))
                if result.status == OK
            ]

        uploaded = pool.submit(upload)
        frames = [raw(rgb, number=number) for number, rgb in enumerate(panned(60))]
        workload = Workload(Clip(frames), fps=25, p99=1, seconds=OVERLOAD_SECONDS)
        cameras = round(3 * capacity / workload.fps)
        try:
            for index in range(4):
                trial = run_trial(Connection(server.address), workload, cameras)
                assert trial.unanswered == 0
                print(
                    f"  {cameras} cameras against {capacity:.0f} frames/s: p99 "
                    f"{trial.latency_ms['p99']:.0f} ms, {trial.dropped / trial.frames:.0%} dropped"
                )
                if index in (0, 3):
                    yield
        finally:
            done.set()
        numbers = uploaded.result()
        assert numbers == list(range(len(numbers)))
        print(f"  the upload got all of its {len(numbers)} frames")


def growth(case: Case, model: Path) -> float:
    with ServerProcess("--model", model) as server:
        warm, end = [server.memory() for _ in case(server)]
        assert not [line for line in server.lines if '"level": "error"' in line]
    print(f"{case.__doc__}: {warm / 1e6:.1f} MB, then {end / 1e6:.1f} MB ({end / warm - 1:+.1%})")
    return end / warm - 1


def write_two_layer_model(path: Path) -> None:
    from tests.export.models import small
    from tubelet_export import export

    export(small(), path, svd="off")


def write_small_starter(path: Path) -> None:
    starter = read_model(STARTER_MODEL)
    small = replace(starter.info.preprocessing, min_size=96, max_size=128)
    write_model(starter.graph, replace(starter.info, preprocessing=small), path)


def main() -> None:
    cases = {case.__name__: case for case in (cancelled, long, overload)}
    worst = 0.0
    with tempfile.TemporaryDirectory() as folder:
        for case in map(cases.__getitem__, sys.argv[1:] or cases):
            write = write_small_starter if case is overload else write_two_layer_model
            if not (model := Path(folder, f"{write.__name__}.onnx")).exists():
                write(model)
            worst = max(worst, growth(case, model))
    if worst >= MAX_GROWTH:
        sys.exit(f"memory grew by {MAX_GROWTH:.0%} or more")


if __name__ == "__main__":
    main()
