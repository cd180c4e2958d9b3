"""Trains pretrained VGG16 on PETS09-S2L1, exports it at the paper's ranks, and serves it.

    python -m benchmarks.train_vgg16 [--steps 100] [--keep DIR]

It prints the loss, how the served boxes agree with torch's at the same ranks, and the head's time
with and without SVD. The frames are half of the paper's size, so that a CPU is soon done.
"""

import argparse
import tempfile
import time
from dataclasses import replace
from itertools import islice
from pathlib import Path
from statistics import mean, median

import numpy as np
import torch
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from benchmarks.train_commands import CLIP, first_frames, frames_from, served, tubelet
from tubelet.formats import read_truth
from tubelet_export.compress.svd import compress
from tubelet_export.evaluate import evaluate
from tubelet_export.graph.assemble import build_graph
from tubelet_export.model.checkpoint import load_checkpoint
from tubelet_export.model.detector import Detector
from tubelet_export.model.hints import Hints
from tubelet_server.boxes import Candidates
from tubelet_server.engine.agreement import agreement
from tubelet_server.engine.cpu import Cpu
from tubelet_server.engine.cut import cut
from tubelet_server.model_file import read_model

RANKS = (1024, 256)
REGIONS = 300
SETTINGS = ("min_size=300", "anchor_sizes=16,32,48", "aspect_ratios=2,3", "batch_size=1")
SETTINGS += ("learning_rate=3e-5", "validations=1", "save_minutes=60")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--steps", type=int, default=100)
    parser.add_argument("--keep", type=Path, help="work in this folder, and leave it")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        work = options.keep or Path(scratch)
        data, run, model = first_frames(work / "first", 500), work / "run", work / "vgg16.onnx"
        flags = [f"--set={setting}" for setting in SETTINGS]
        network = ("--architecture", "vgg16", "--steps", options.steps)
        tubelet("train", data, "--out", run, *network, *flags)
        print_losses(run)
        tubelet("export", run / "best.pt", "--out", model, "--svd", ",".join(map(str, RANKS)))
        detector = load_checkpoint(run / "best.pt", Hints()).detector
        print_parity(compress(detector, RANKS), model)
        print_head_times(
            {"whole": build_graph(detector), f"ranks {RANKS}": read_model(model).graph}
        )


def print_losses(run: Path) -> None:
    points = EventAccumulator(str(run / "tensorboard")).Reload().Scalars("loss/total")
    fifths = np.array_split([point.value for point in points], 5)
    print("mean loss in each fifth of the run:", *(f"{mean(fifth):.2f}" for fifth in fifths))


def print_parity(detector: Detector, model: Path) -> None:
    frames = list(islice(frames_from(595), 0, None, 20))
    results = served(model, frames)
    found = [
        Candidates(each.boxes, each.scores, np.zeros(len(each), np.int32))
        for each in (result.detections for result in results)
    ]
    paired, boxes = agreement((detector.detect(frame.rgb) for frame in frames), found)
    truth = read_truth(CLIP)
    truth = replace(truth, frames=[truth.frames[frame.number] for frame in frames])
    ap = 100 * evaluate(results, truth, tracking=False).map
    print(f"{len(frames)} unseen frames: {paired} of {boxes} boxes pair with torch's; AP {ap:.1f}")


def print_head_times(graphs: dict) -> None:
    heads = {name: Cpu(threads=1).load(cut(graph).head) for name, graph in graphs.items()}
    inputs = {
        "pooled": torch.rand(1, REGIONS, 7, 7, 512).numpy(),
        "proposals": np.tile(np.float32([10, 10, 50, 90]), (1, REGIONS, 1)),
        "sizes": np.float32([[600, 800]]),
    }
    seconds: dict[str, list[float]] = {name: [] for name in heads}
    for _ in range(7):
        for name, head in heads.items():
            began = time.process_time()
            head(inputs)
            seconds[name].append(time.process_time() - began)
    for name, times in seconds.items():
        print(f"head, {name}: {1000 * median(times):.0f} ms on one core for {REGIONS} regions")


if __name__ == "__main__":
    main()
