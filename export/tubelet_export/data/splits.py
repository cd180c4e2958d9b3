"""Training and validation frames, never from one clip."""

import re
from collections import Counter, defaultdict
from pathlib import Path
from zlib import crc32

from tubelet.errors import InputError
from tubelet.formats import LabelledFrame, yolo

# MOT17 has each video three times, once for each set of public detections.
_MOT17_COPY = re.compile(r"(?<=^MOT17-\d\d)-(DPM|FRCNN|SDP)$")
# Formats without clips hold a video's frames as stills, named by CVAT or by Roboflow.
_FRAME_OF_VIDEO = re.compile(r"(.*\bframe_|.*_(?:mp4|mov|avi|mkv|webm)-)\d+[._]", re.IGNORECASE)


def clips_of(frames: list[LabelledFrame]) -> dict[str, list[int]]:
    """Return the rows of each clip. A still is a clip of its own, unless its name tells of one."""
    clips = defaultdict(list)
    for row, frame in enumerate(frames):
        clips[_clip_name(frame)].append(row)
    return dict(clips)


def _clip_name(frame: LabelledFrame) -> str:
    if frame.frame is not None:
        return _MOT17_COPY.sub("", frame.source)
    image = frame.image or Path(frame.source)
    video = _FRAME_OF_VIDEO.match(image.name)
    return str(image.with_name(f"{video[1]}*") if video else image)


def names_validation(data: Path) -> bool:
    """Whether `data` is, or holds, a YOLO `data.yaml` that says which images validate."""
    files = sorted(data.glob("data*.y*ml")) if data.is_dir() else [data]
    return any(
        file.suffix.lower() in (".yaml", ".yml") and yolo.names_split(file, "val") for file in files
    )


def hold_out(
    frames: list[LabelledFrame], share: float
) -> tuple[list[LabelledFrame], list[LabelledFrame]]:
    """Split off a share of the clips, by a hash of their names, but never a class's last one."""
    clips = [
        (rows, {name for row in rows for name in taught_labels(frames[row])})
        for rows in clips_of(frames).values()
    ]
    clips.sort(key=lambda clip: crc32(frames[clip[0][0]].source.encode(errors="replace")))
    showing = Counter(name for _, names in clips for name in names)
    wanted = max(round(share * len(clips)), 1) if share else 0
    held: set[int] = set()
    for rows, names in clips:
        # The first has objects, as there is no mAP without any.
        if wanted and (names or held) and all(showing[name] > 1 for name in names):
            showing.subtract(names)
            held.update(rows)
            wanted -= 1
    training = [frame for row, frame in enumerate(frames) if row not in held]
    return training, [frames[row] for row in sorted(held)]


def check_apart(training: list[LabelledFrame], validation: list[LabelledFrame]) -> list[str]:
    """Raise InputError if the two share an image. Return a warning if they may share a clip."""
    images = {frame.image.resolve() for frame in training if frame.image}
    for frame in validation:
        if frame.image and frame.image.resolve() in images:
            raise InputError(
                f"{frame.source} is in both the training and the validation data, so the mAP would "
                "mislead. Separate them, or set validation_share=0 to train without validation."
            )
    shared = sorted(clips_of(training).keys() & clips_of(validation).keys())
    return [f"the clip {name} is on both sides, so the mAP will be too high" for name in shared[:1]]


def taught_labels(frame: LabelledFrame) -> list[str]:
    return frame.labels[~(frame.difficult | frame.crowd)].tolist()
