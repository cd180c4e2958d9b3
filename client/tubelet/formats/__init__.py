"""Readers and writers of detections (JSONL, MOT, COCO) and readers of labels."""

from tubelet.formats.labels import LabelledFrame, Truth
from tubelet.formats.results import Writer, is_tracked, open_writer, read_detections
from tubelet.formats.truth import read_truth

__all__ = [
    "LabelledFrame",
    "Truth",
    "Writer",
    "is_tracked",
    "open_writer",
    "read_detections",
    "read_truth",
]
