"""Files of detections, in the format that their suffix names."""

import sys
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Protocol

from tubelet.detections import Result
from tubelet.errors import InputError
from tubelet.files import growing
from tubelet.formats import coco, jsonl, mot
from tubelet.formats.finding import files_like

_SUFFIXES = ".jsonl, .txt (MOT) or .json (COCO)"
_ASSUMED_FPS = 30.0


class Writer(Protocol):
    def write(self, result: Result) -> None: ...


@contextmanager
def open_writer(path: Path | str | None) -> Iterator[Writer]:
    """Write results to `path`, or as JSONL to stdout.

    They grow in `PATH.partial`, which is renamed if the block ends well.
    """
    if path is None:
        yield jsonl.JsonlWriter(sys.stdout.buffer)
        return
    path = Path(path)
    suffix = path.suffix.lower()
    if suffix not in (".jsonl", ".txt", ".json"):
        raise InputError(f"cannot tell which format to write to {path}. End it in {_SUFFIXES}.")
    if path.is_dir():
        raise InputError(f"cannot write results to {path}: it is a folder")
    with growing(path) as partial, partial.open("wb") as file:
        if suffix == ".jsonl":
            yield jsonl.JsonlWriter(file)
        elif suffix == ".txt":
            rows = mot.MotWriter(file, path)
            yield rows
            rows.finish()
        else:
            with closing(coco.CocoWriter(file)) as data_set:  # a partial file is valid JSON too
                yield data_set


def read_detections(path: Path | str, fps: float | None = None) -> Iterator[Result]:
    """Yield the frames of a file of detections, one source after another, each in order.

    A folder gives every MOT sequence and every file of detections in it. `fps` gives times to
    frames that have none, in place of a MOT sequence's `seqinfo.ini`. Without either it is 30.
    """
    if fps is not None and not 0 < fps < float("inf"):
        raise InputError(f"the frame rate must be above 0, not {fps}")
    path = Path(path)
    if not path.exists():
        raise InputError(f"the detections {path} do not exist")
    for file in _files_in(path) if path.is_dir() else [path]:
        match file.suffix.lower():
            case ".jsonl" | ".ndjson":
                yield from jsonl.read_results(file, fps or _ASSUMED_FPS)
            case ".json":
                yield from coco.read_results(file, fps or _ASSUMED_FPS)
            case ".txt" | ".csv" | ".tsv":
                sequence = mot.find_sequence(file)
                yield from mot.read_results(file, sequence, fps or sequence.fps or _ASSUMED_FPS)
            case _:
                raise InputError(f"cannot tell the format of {file}. It must end in {_SUFFIXES}.")


def is_tracked(result: Result) -> bool:
    """Whether a frame has been through the temporal stage, or through another tracker.

    MOT has no place for the stage's name, so there the ids tell.
    """
    found = result.detections
    return result.stage in ("chains", "bridged") or bool(
        found.tracks.any() or found.interpolated.any()
    )


def _files_in(folder: Path) -> list[Path]:
    for patterns in (["det/det.txt"], ["*/det/det.txt"], ["*.jsonl", "*.json", "*.txt"]):
        found = files_like(folder, *patterns)
        if files := [file for file in found if not file.name.endswith(mot.LABELS_SUFFIX)]:
            return files
    raise InputError(f"{folder} holds no detections: no det/det.txt, and no {_SUFFIXES} files")
