"""Reads, checks and splits a user's labelled frames."""

import hashlib
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Annotated, Any

import numpy as np
from numpy.typing import NDArray
from pydantic import Field

from tubelet.errors import InputError
from tubelet.formats import LabelledFrame, Truth, read_truth
from tubelet_export.data.check import check_frames
from tubelet_export.data.proposals import read_proposals
from tubelet_export.data.splits import (
    check_apart,
    clips_of,
    hold_out,
    names_validation,
    taught_labels,
)
from tubelet_export.evaluate.frames import some


@dataclass(frozen=True)
class DataSettings:
    classes: tuple[str, ...] = ()  # those to learn, in order; by default all that have a box
    validation_share: Annotated[float, Field(ge=0, lt=1)] = 0.1  # of the clips, without --val
    validation_frames: Annotated[int, Field(ge=1)] = 1000  # at most, evenly spread
    protocol: str | None = None  # of the validation mAP; by default the format's own


@dataclass(frozen=True)
class DataPaths:
    training: Path
    validation: Path | None = None
    proposals: Sequence[Path] = ()  # files of detections, for a Fast R-CNN


@dataclass(frozen=True)
class Dataset:
    classes: tuple[str, ...]
    training: list[LabelledFrame]
    validation: Truth | None
    proposals: dict[LabelledFrame, NDArray[np.float32]] | None  # (P, 4) for each frame of both
    notes: list[str]  # for the user

    def digest(self) -> str:
        """Changes with the labels and proposals, but not with the folder that they are in."""
        digest = hashlib.sha256()
        for frames in (self.training, self.validation.frames if self.validation else []):
            for frame in frames:
                flags = frame.difficult | frame.crowd
                digest.update(repr((frame.source, frame.frame, frame.labels.tolist())).encode())
                digest.update(frame.boxes.tobytes() + flags.tobytes())
                digest.update(self.proposals[frame].tobytes() if self.proposals else b"")
            digest.update(b"|")
        return digest.hexdigest()


def load_dataset(paths: DataPaths, settings: DataSettings, cache: Path) -> Dataset:
    truth = read_truth(paths.training, "train")
    classes = _classes(truth, settings.classes, paths.training)
    frames, notes = check_frames([_only(classes, frame) for frame in truth.frames], cache)
    named = paths.validation
    if named is None and settings.validation_share and names_validation(paths.training):
        named = paths.training
    if named is None:
        training, held = hold_out(frames, settings.validation_share)
        held = _spread(held, settings.validation_frames)
    else:
        truth = read_truth(named, "val")
        chosen = _spread(truth.frames, settings.validation_frames)
        held, more_notes = check_frames([_only(classes, frame) for frame in chosen], cache)
        training = frames
        notes += more_notes + check_apart(training, held)
        if not any(map(taught_labels, held)):
            raise InputError(f"{named} has no box of {some(classes)} to validate on")
    validation = Truth(held, classes, settings.protocol or truth.protocol) if held else None
    proposals = read_proposals(paths.proposals, training + held) if paths.proposals else None
    return Dataset(classes, training, validation, proposals, _summary(training, held) + notes)


def _classes(truth: Truth, wanted: tuple[str, ...], path: Path) -> tuple[str, ...]:
    seen = {name for frame in truth.frames for name in taught_labels(frame)}
    present = [name for name in truth.classes if name in seen]
    if not present:
        raise InputError(f"{path} has no box to learn from")
    for name in wanted:
        if name not in seen:
            raise InputError(f"{path} has no box of {name!r}. Its classes are {some(present, 20)}.")
    return tuple(dict.fromkeys(wanted or present))


def _only(classes: tuple[str, ...], frame: LabelledFrame) -> LabelledFrame:
    kept = np.isin(frame.labels, classes)
    if kept.all():
        return frame
    columns: dict[str, Any] = {
        name: value[kept]
        for name, value in vars(frame).items()
        if isinstance(value, np.ndarray) and name != "bystanders"  # which has rows of its own
    }
    return replace(frame, **columns)


def _spread(frames: list[LabelledFrame], most: int) -> list[LabelledFrame]:
    count = min(len(frames), most)
    return [frames[index * len(frames) // count] for index in range(count)]


def _summary(training: list[LabelledFrame], held: list[LabelledFrame]) -> list[str]:
    def size(frames: list[LabelledFrame]) -> str:
        clips = len(clips_of(frames))
        if clips == len(frames):
            return f"{clips:,} image(s)"
        return f"{len(frames):,} frames of {clips:,} clip(s)"

    boxes = Counter(name for frame in training for name in taught_labels(frame))
    counts = some([f"{name} {count:,}" for name, count in boxes.most_common()], 30)
    # A frame that nobody labelled looks like one without objects, so the user sees their number.
    empty = sum(not len(frame.boxes) for frame in training)
    background = f"; {empty:,} have no box, and are taught as background" if empty else ""
    return [
        f"training on {size(training)}, with boxes of {counts}{background}",
        f"validating on {size(held)}"
        if held
        else "no validation: no clip is held out. Give other labelled frames to --val for a mAP",
    ]
