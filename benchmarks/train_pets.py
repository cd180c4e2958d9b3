"""Fine-tunes the starter on the first 500 frames of PETS09-S2L1, and scores the last 200.

    python -m benchmarks.train_pets [--steps 200] [--keep DIR]

It runs the commands that a user would. The last 200 frames play no part in training or in the
choice of a checkpoint. Both models are exported without SVD, and scored frame by frame.
"""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from dataclasses import replace
from itertools import islice
from pathlib import Path

from tubelet import Client
from tubelet.formats import read_truth
from tubelet.media import open_source
from tubelet_export.evaluate import evaluate
from tubelet_server.service import ServerSettings, running_server

SHARED = Path(__file__).parents[2] / "shared"
CLIP = SHARED / "data" / "clips" / "PETS09-S2L1"
STARTER = SHARED / "models" / "starter.safetensors"
CLASSES = SHARED / "models" / "classes.txt"
SIZE = ("--min-size", 576, "--max-size", 1024)
TRAINED, SCORED = 500, 200  # frames


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--steps", type=int, default=200)
    parser.add_argument("--keep", type=Path, help="work in this new folder, and leave it")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        work = options.keep or Path(scratch)
        data, run = first_frames(work / "first", TRAINED), work / "run"
        start = ("--init", STARTER, "--init-classes", CLASSES, *SIZE)
        began = time.perf_counter()
        tubelet("train", data, "--out", run, *start, "--steps", options.steps, "--batch-size", 2)
        wall, cpu = time.perf_counter() - began, sum(os.times()[2:4])
        print(f"training: {options.steps} steps, {wall:.0f} s, {cpu:.0f} s of CPU time", flush=True)
        tuned, starter = work / "tuned.onnx", work / "starter.onnx"
        tubelet("export", run / "best.pt", "--out", tuned, "--svd", "off")
        tubelet("export", STARTER, "--out", starter, "--svd", "off", "--classes", CLASSES, *SIZE)
        before, after = last_frames_ap(starter), last_frames_ap(tuned)
    print(f"AP on the last {SCORED} frames: starter {before:.1f}, fine-tuned {after:.1f}")


def first_frames(folder: Path, count: int) -> Path:
    """Write a MOT sequence that has the whole video, but labels for its first frames alone."""
    (folder / "gt").mkdir(parents=True)
    rows = (CLIP / "gt" / "gt.txt").read_text().splitlines(keepends=True)
    early = [row for row in rows if int(row.partition(",")[0]) <= count]
    (folder / "gt" / "gt.txt").write_text("".join(early))
    (folder / "video.mp4").symlink_to(CLIP / "video.mp4")
    return folder


def last_frames_ap(model: Path) -> float:
    truth = read_truth(CLIP)
    truth = replace(truth, frames=truth.frames[-SCORED:])
    frames = islice(open_source(CLIP / "video.mp4").frames(truth.frames[0].frame), SCORED)
    settings = ServerSettings(models=(model,), listen="127.0.0.1:0", metrics_listen=None)
    with running_server(settings) as server, Client(server.address) as client:
        results = [
            replace(client.detect(frame.rgb, min_score=0), source=CLIP.name, frame=frame.number)
            for frame in frames
        ]
    return 100 * evaluate(results, truth, tracking=False).map


def tubelet(*arguments: object) -> None:
    subprocess.run([sys.executable, "-m", "tubelet_cli", *map(str, arguments)], check=True)


if __name__ == "__main__":
    main()
