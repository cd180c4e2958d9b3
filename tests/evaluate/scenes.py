"""Small labelled scenes."""

from tubelet import Detections, Result
from tubelet.formats import LabelledFrame, Truth

BOX = [10, 10, 50, 50]


def truth_of(*frames, protocol="voc12", **fields):
    names = tuple(sorted({label for frame in frames for label in frame.labels.tolist()}))
    return Truth(list(frames), names, protocol, **fields)


def labelled(source, frame=None, boxes=(BOX,), label="cat", **fields):
    return LabelledFrame.of(source, frame, boxes, [label] * len(boxes), **fields)


def found(source, frame=0, boxes=(BOX,), label="cat", scores=None, tracks=None, **fields):
    """Scores fall from box to box, and are low enough not to look cut."""
    scores = scores or [0.1 / (rank + 1) for rank in range(len(boxes))]
    detections = Detections.of(boxes, scores, [label] * len(boxes), tracks)
    return Result(source, frame, frame / 25, 100, 100, detections, **fields)
