"""Neural network suppression on each clip, after training on the others, over several seeds.

python -m benchmarks.nns CANDIDATES TRUTH
"""

import tempfile
from collections import defaultdict
from itertools import product
from pathlib import Path

import numpy as np
import typer
from rich.console import Console
from rich.table import Table

from tubelet.formats import read_detections, read_truth
from tubelet_export.nns.examples import Part, split
from tubelet_export.nns.training import Recipe, compare, train_network

SEEDS = (0, 1, 2)


def held_out_scores(fitted: Part, held: Part, network: Path) -> dict[str, list[list[float]]]:
    runs = defaultdict(list)
    for with_chains, seed in product((False, True), SEEDS):
        train_network(fitted, network, Recipe(with_chains, seed=seed), {})
        name = "network with chain statistics" if with_chains else "network"
        for method, scores in compare(held, network, {}).items():
            runs[method.replace("network", name)].append(scores)
    return runs


def main(candidates: Path, truth: Path) -> None:
    results, labels = list(read_detections(candidates)), read_truth(truth)
    for clip in dict.fromkeys(frame.source for frame in labels.frames):
        fitted, held, _ = split(results, labels, [clip])
        with tempfile.TemporaryDirectory() as folder:
            runs = held_out_scores(fitted, held, Path(folder) / "nns.onnx")
        title = f"{held.describe()}, after {fitted.describe()}"
        table = Table("method", "AP50", "its range", "AP75", title=title)
        for method, scores in runs.items():
            loose, strict = 100 * np.transpose(scores)
            spread = f"{loose.min():.1f} to {loose.max():.1f}"
            table.add_row(method, f"{loose.mean():.1f}", spread, f"{strict.mean():.1f}")
        Console().print(table)


if __name__ == "__main__":
    typer.run(main)
