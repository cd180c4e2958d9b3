"""CPU time and memory of the writers, the readers and `evaluate`, as a clip grows tenfold.

    python -m benchmarks.formats

The clip is generated: 20 tracked boxes a frame, close to 20 true ones.
"""

import tempfile
import time
import tracemalloc
from collections import deque
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

import numpy as np
from rich.console import Console
from rich.table import Table

from tubelet import Detections, Result
from tubelet.formats import LabelledFrame, Truth, open_writer, read_detections
from tubelet_export.evaluate import evaluate

BOXES = 20
LENGTHS = (1_000, 10_000)  # frames

_RANDOM = np.random.default_rng(0)
_TRUE_BOXES = _RANDOM.uniform([[0], [40]], [[1000], [200]], (BOXES, 2, 2)).cumsum(axis=1)
_LABELS, _TRACKS = ["person"] * BOXES, np.arange(1, BOXES + 1)
_FOUND = [
    Detections.of(_TRUE_BOXES + noise, _RANDOM.random(BOXES), _LABELS, _TRACKS)
    for noise in _RANDOM.uniform(-15, 15, (100, BOXES, 2, 2))
]


def clip(length: int) -> Iterator[Result]:
    for frame in range(length):
        yield Result("clip", frame, frame / 25, 1280, 1280, _FOUND[frame % len(_FOUND)])


def write(path: Path, length: int) -> None:
    with open_writer(path) as writer:
        for result in clip(length):
            writer.write(result)


def read(path: Path) -> None:
    deque(read_detections(path), maxlen=0)


def jobs(folder: Path, length: int) -> dict[str, Callable[[], object]]:
    frames = [LabelledFrame.of("clip", n, _TRUE_BOXES, _LABELS, _TRACKS) for n in range(length)]
    score = partial(evaluate, list(clip(length)), Truth(frames, ("person",)))
    files = [folder / f"clip{suffix}" for suffix in (".jsonl", ".txt", ".json")]
    return {
        **{f"write {file.suffix}": partial(write, file, length) for file in files},
        **{f"read {file.suffix}": partial(read, file) for file in files},
        "evaluate, mot": partial(score, "mot", tracking=False),
        "evaluate, coco": partial(score, "coco", tracking=False),
        "evaluate, with HOTA": partial(score, "mot"),
    }


def measure(job: Callable[[], object], length: int) -> list[str]:
    start = time.process_time()
    job()
    seconds = time.process_time() - start
    tracemalloc.start()  # in a run of its own, since it slows Python down
    job()
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    return [f"{1e6 * seconds / length:.0f}", f"{peak / 2**20:.2f}"]


def main() -> None:
    rows: dict[str, list[str]] = {}
    with tempfile.TemporaryDirectory() as folder:
        for job in jobs(Path(folder), 10).values():  # imports and compiles
            job()
        for length in LENGTHS:
            for name, job in jobs(Path(folder), length).items():
                rows.setdefault(name, []).extend(measure(job, length))
    units = ("µs a frame", "peak MiB")
    table = Table("", *(f"{length:,} frames\n{unit}" for length in LENGTHS for unit in units))
    for name, cells in rows.items():
        table.add_row(name, *cells)
    Console().print(table)


if __name__ == "__main__":
    main()
