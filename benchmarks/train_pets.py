"""Fine-tunes the starter on the first 500 frames of PETS09-S2L1, and scores the last 200.

    python -m benchmarks.train_pets [--steps 300] [--keep DIR]

It runs the commands that a user would. The last 200 frames play no part in training or in the
choice of a checkpoint. Both models are exported without SVD, and scored frame by frame.
"""

import argparse
import tempfile
from dataclasses import replace
from pathlib import Path

from benchmarks.train_commands import CLIP, SHARED, first_frames, frames_from, served, tubelet
from tubelet.formats import read_truth
from tubelet_export.evaluate import evaluate

STARTER = SHARED / "models" / "starter.safetensors"
CLASSES = SHARED / "models" / "classes.txt"
SIZE = ("--min-size", 576, "--max-size", 1024)
TRAINED, SCORED = 500, 200  # frames


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--steps", type=int, default=300)
    parser.add_argument("--keep", type=Path, help="work in this folder, and leave it")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        work = options.keep or Path(scratch)
        data, run = first_frames(work / "first", TRAINED), work / "run"
        start = ("--init", STARTER, "--init-classes", CLASSES, *SIZE)
        tubelet("train", data, "--out", run, *start, "--steps", options.steps, "--batch-size", 2)
        tuned, starter = work / "tuned.onnx", work / "starter.onnx"
        tubelet("export", run / "best.pt", "--out", tuned, "--svd", "off")
        tubelet("export", STARTER, "--out", starter, "--svd", "off", "--classes", CLASSES, *SIZE)
        before, after = last_frames_ap(starter), last_frames_ap(tuned)
    print(f"AP on the last {SCORED} frames: starter {before:.1f}, fine-tuned {after:.1f}")


def last_frames_ap(model: Path) -> float:
    truth = read_truth(CLIP)
    truth = replace(truth, frames=truth.frames[-SCORED:])
    results = served(model, frames_from(truth.frames[0].frame))
    return 100 * evaluate(results, truth, tracking=False).map


if __name__ == "__main__":
    main()
