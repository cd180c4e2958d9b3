"""Reads the arguments of `detect` that name sources, classes and proposals."""

import os
from collections.abc import Iterator, Sequence
from itertools import groupby
from pathlib import Path, PurePath

import numpy as np
from numpy.typing import NDArray

from tubelet.errors import InputError
from tubelet.formats import read_detections
from tubelet.media import Source
from tubelet.media.folders import in_natural_order, is_image
from tubelet.media.pictures import ImageFiles
from tubelet.media.source import Unusable
from tubelet.sessions.core import sources_of_many
from tubelet.sessions.settings import Settings


def find(
    arguments: Sequence[str], settings: Settings, join_photos: bool, outputs: set[Path]
) -> list[Source]:
    """Return the sources to run.

    join_photos: run neighbouring photos, such as a shell's glob gives, as one source.
    outputs: of earlier runs. They may lie among the sources, and are not taken for new ones.
    """
    sources = sources_of_many(arguments, settings)
    if outputs and not (sources := list(_without(outputs, sources))):
        raise InputError("each source is a rendering from an earlier run into the same folder")
    if len(sources) == 1:  # It can fail now, before a model is loaded.
        if isinstance(sources[0], Unusable):
            raise InputError(sources[0].reason)
        _ = sources[0].frame_count
    return list(_joined(sources, settings)) if join_photos else sources


def _without(outputs: set[Path], sources: list[Source]) -> Iterator[Source]:
    for source in sources:
        real = ((file, file.resolve()) for file in source.files)
        kept = tuple(file for file, path in real if outputs.isdisjoint((path, path.parent)))
        if kept or not source.files:
            source.files = kept
            yield source


def _joined(sources: list[Source], settings: Settings) -> Iterator[Source]:
    def is_photo(source: Source) -> bool:
        return isinstance(source, ImageFiles) and source.files == (Path(source.name),)

    for photos, group in groupby(sources, is_photo):
        run = list(group)
        if not photos or len(run) == 1:
            yield from run
            continue
        files = [source.files[0] for source in run]
        folder = os.path.relpath(os.path.commonpath([file.absolute().parent for file in files]))
        # A shell puts frame10 before frame2.
        ordered = in_natural_order(files) if settings.sequence else files
        yield ImageFiles(folder, ordered, settings.sequence, settings.fps)


def parse_classes(values: Sequence[str]) -> tuple[list[str], dict[str, float]]:
    """Return the names in `person,car=0.6`, and the minimum scores of those that have one."""
    names, scores = [], {}
    for item in filter(str.strip, ",".join(values).split(",")):
        name, has_score, score = (part.strip() for part in item.partition("="))
        names.append(name)
        if has_score:
            try:
                scores[name] = float(score)
            except ValueError:
                raise InputError(f"--classes: the score in {item!r} is not a number") from None
    return names, scores


class SavedProposals:
    """Finds a frame's regions in a file of detections, even if the source has since moved."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self._boxes: dict[str, dict[int, NDArray[np.float32]]] = {}
        for result in read_detections(path):
            self._boxes.setdefault(result.source, {})[result.frame] = result.detections.boxes
        self._by_stem: dict[str, list[str]] = {}
        for source in self._boxes:
            self._by_stem.setdefault(PurePath(source).stem, []).append(source)

    def __call__(self, source: str, frame: int) -> NDArray[np.float32]:
        names = [source] if source in self._boxes else self._by_stem.get(PurePath(source).stem, [])
        frames = self._boxes[names[0]] if len(names) == 1 else {}
        if len(frames) == 1 and is_image(Path(source)):  # A photo's number is its place in a run.
            return next(iter(frames.values()))
        if frame not in frames:
            raise InputError(f"{self.path} has no proposals for frame {frame} of {source}")
        return frames[frame]
