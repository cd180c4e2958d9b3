"""What a user of `rescore` and `export` waits for, at a usual size and at ten times that.

python -m benchmarks.commands
"""

import shutil
import tempfile
from pathlib import Path

from benchmarks.formats import write
from benchmarks.train_commands import SHARED, tubelet
from tests.temporal.clips import clustered_clip
from tubelet import Detections

STARTER = (SHARED / "models/starter.safetensors", "--min-size", 576, "--max-size", 1024)


def main(folder: Path) -> None:
    clip = clustered_clip(0, 500, objects=10, boxes_each=10, missed=0.1)
    boxes = [Detections.of(f.boxes, f.scores, ["person"] * len(f.scores)) for f in clip]
    for frames in (1_000, 10_000):
        print(f"{frames:,} frames of 90 boxes:", flush=True)
        write(folder / "found.jsonl", frames, boxes + boxes[::-1])
        tubelet("rescore", folder / "found.jsonl", "--out", folder / "tracked.jsonl")
    photos = sorted((SHARED / "data/photos/images").iterdir())
    for count in (12, 120):
        print(f"The starter, calibrated on {count} photos:", flush=True)
        (chosen := folder / str(count)).mkdir()
        for photo in photos[:: len(photos) // count][:count]:
            shutil.copy(photo, chosen)
        tubelet("export", *STARTER, "--calibrate", chosen, "--out", folder / "model.onnx")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main(Path(scratch))
