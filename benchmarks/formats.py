"""CPU time and memory of the writers, the readers and `evaluate`, as the input grows tenfold.

    python -m benchmarks.formats [--only WORD] [--memory]

The input is generated: a clip with 20 tracked boxes a frame, close to 20 true ones. The rows that
start with "tubelet" run the command, so they include its start-up and the reading of both files.
"""

import resource
import subprocess
import sys
import tempfile
import time
import tracemalloc
from collections import deque
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

import numpy as np
import typer

from tubelet import Detections, Result
from tubelet.formats import LabelledFrame, Truth, open_writer, read_detections, read_truth
from tubelet_export.evaluate import evaluate
from tubelet_export.evaluate.summary import aligned

BOXES = 20
LENGTHS = (1_000, 10_000)  # frames

_RANDOM = np.random.default_rng(0)
_TRUE_BOXES = _RANDOM.uniform([[0], [40]], [[1000], [200]], (BOXES, 2, 2)).cumsum(axis=1)
_LABELS, _TRACKS = ["person"] * BOXES, np.arange(1, BOXES + 1)
_TRUE = [Detections.of(_TRUE_BOXES, np.ones(BOXES), _LABELS, _TRACKS)]
_FOUND = [
    Detections.of(_TRUE_BOXES + noise, _RANDOM.random(BOXES), _LABELS, _TRACKS)
    for noise in _RANDOM.uniform(-15, 15, (100, BOXES, 2, 2))
]
_XML = "<annotation>{}</annotation>".format(
    "".join(
        f"<object><name>person</name><bndbox><xmin>{x1:.0f}</xmin><ymin>{y1:.0f}</ymin>"
        f"<xmax>{x2:.0f}</xmax><ymax>{y2:.0f}</ymax></bndbox></object>"
        for (x1, y1), (x2, y2) in _TRUE_BOXES
    )
)
_YOLO = "".join(
    "0 {:.6f} {:.6f} {:.6f} {:.6f}\n".format(*(near + far) / 2, *far - near)
    for near, far in _TRUE_BOXES / 1280
)


def clip(length: int, boxes: list[Detections] = _FOUND) -> Iterator[Result]:
    for frame in range(length):
        yield Result("clip", frame, frame / 25, 1280, 1280, boxes[frame % len(boxes)])


def write(path: Path, length: int, boxes: list[Detections] = _FOUND) -> None:
    with open_writer(path) as writer:
        for result in clip(length, boxes):
            writer.write(result)


def read(path: Path) -> None:
    deque(read_detections(path), maxlen=0)


def write_labels(folder: Path, length: int) -> dict[str, Path]:
    places = {"MOT": folder / "clip/gt/gt.txt", "COCO": folder / "truth.json"}
    for path in places.values():
        write(path, length, _TRUE)
    for name, suffix, text in (("VOC", ".xml", _XML), ("YOLO", ".txt", _YOLO)):
        places[name] = folder / name
        places[name].mkdir()
        for frame in range(length):
            (places[name] / f"{frame}{suffix}").write_text(text)
    return places


def run_command(detections: Path, truth: Path) -> None:
    command = [sys.executable, "-m", "tubelet_cli", "evaluate", detections, "--truth", truth]
    subprocess.run(command, check=True, capture_output=True)


def jobs(folder: Path, length: int) -> dict[str, Callable[[], object]]:
    frames = [LabelledFrame.of("clip", n, _TRUE_BOXES, _LABELS, _TRACKS) for n in range(length)]
    score = partial(evaluate, list(clip(length)), Truth(frames, ("person",)))
    files = [folder / f"clip{suffix}" for suffix in (".jsonl", ".txt", ".json")]
    for file in files:
        write(file, length)
    labels = write_labels(folder, length)
    return {
        **{f"write {file.suffix}": partial(write, file, length) for file in files},
        **{f"read {file.suffix}": partial(read, file) for file in files},
        **{f"read {name} labels": partial(read_truth, path) for name, path in labels.items()},
        "evaluate, mot": partial(score, "mot", tracking=False),
        "evaluate, coco": partial(score, "coco", tracking=False),
        "evaluate, with HOTA": partial(score, "mot"),
        "tubelet evaluate, mot with HOTA": partial(run_command, files[1], labels["MOT"]),
        "tubelet evaluate, coco": partial(run_command, files[2], labels["COCO"]),
    }


def cpu_seconds() -> float:
    return time.process_time() + sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])


def seconds_of(job: Callable[[], object]) -> str:
    start = cpu_seconds()
    job()
    return f"{cpu_seconds() - start:.3f}"


def peak_of(job: Callable[[], object]) -> str:
    tracemalloc.start()  # in a run of its own, since it slows Python down
    job()
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    return f"{peak / 2**20:.2f}"


def main(only: str = "", memory: bool = False) -> None:
    rows: dict[str, list[str]] = {}
    with tempfile.TemporaryDirectory() as folder:
        for length in (10, *LENGTHS):  # the first round only imports and compiles
            for name, job in jobs(Path(folder) / str(length), length).items():
                if only in name and not (memory and name.startswith("tubelet")):
                    rows.setdefault(name, []).append(peak_of(job) if memory else seconds_of(job))
    heading = ["peak MiB" if memory else "CPU seconds", *(f"{n:,} frames" for n in LENGTHS)]
    print(aligned([heading, *([name, *cells[1:]] for name, cells in rows.items())]))


if __name__ == "__main__":
    typer.run(main)
