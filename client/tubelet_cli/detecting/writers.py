"""Writers of pictures and summaries, with the same shape as those of detections."""

import csv
import json
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import asdict, astuple, fields
from pathlib import Path

from PIL import Image

from tubelet.detections import Result
from tubelet.files import growing
from tubelet.formats import open_writer
from tubelet.media import Renderer, annotate
from tubelet.tracks import Track, TrackSummary

Write = Callable[[Result], None]


@contextmanager
def results_writer(path: Path | None) -> Iterator[Write]:
    with open_writer(path) as writer:
        yield writer.write


@contextmanager
def picture_writer(path: Path) -> Iterator[Write]:
    """An MP4, one image, or with the suffix `.photos`, a folder with an image for each photo."""
    if path.suffix.lower() == ".mp4":
        with Renderer(path) as video:
            yield lambda result: video.write(result.image, result)
        return
    used: set[str] = set()

    def save(result: Result) -> None:
        if result.image is None:
            return
        target = path
        if path.suffix == ".photos":
            stem = Path(result.source).stem
            stem += f"-{result.frame}" if stem.casefold() in used else ""
            used.add(stem.casefold())
            target = path / f"{stem}.jpg"
        kind = "PNG" if target.suffix.lower() == ".png" else "JPEG"
        with growing(target) as partial:
            Image.fromarray(annotate(result.image, result.detections)).save(
                partial, kind, quality=92
            )

    yield save


@contextmanager
def summary_writer(path: Path) -> Iterator[Write]:
    tracks = TrackSummary()
    with (
        growing(path) as partial,
        partial.open("w", encoding="utf-8", errors="backslashreplace", newline="") as file,
    ):
        try:
            yield tracks.add
        finally:
            if path.suffix.lower() == ".json":
                json.dump([asdict(track) for track in tracks], file, indent=1)
            else:
                table = csv.writer(file)
                table.writerow([*(f.name for f in fields(Track)[:-1]), "x1", "y1", "x2", "y2"])
                for *cells, box in map(astuple, tracks):
                    table.writerow(map(_cell, (*cells, *box)))


def _cell(value: object) -> object:
    if isinstance(value, str) and value.lstrip().startswith(("=", "+", "-", "@")):
        return f"'{value}"  # A spreadsheet would run it as a formula.
    return round(value, 4) if isinstance(value, float) else value
