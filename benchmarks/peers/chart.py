"""python -m benchmarks.peers.chart [FOLDER]: draws the saved results as docs/performance.png."""

import json
import sys
from pathlib import Path

from matplotlib.figure import Figure

TITLES = {"starter": "Starter", "resnet50": "ResNet-50 FPN", "vgg16": "VGG16"}
VARIANTS = {"whole": "fp32", "svd": "SVD", "int8": "int8", "svd-int8": "SVD, int8"}


def main(folder: Path) -> None:
    figure = Figure(figsize=(11, 2.9), layout="constrained")
    for axes, (name, title) in zip(figure.subplots(1, len(TITLES)), TITLES.items(), strict=True):
        rows = json.loads((folder / f"{name}.json").read_text())
        usual = {row["variant"]: row for row in reversed(rows) if "ms" in row}
        peer = min(rows[0]["peer_ms"], rows[0]["any_peer_ms"])
        times = {"fastest peer": peer}
        times |= {
            f"Tubelet, {text}": usual[key]["ms"] for key, text in VARIANTS.items() if key in usual
        }
        colours = ["#2563eb" if "Tubelet" in label else "#9ca3af" for label in times]
        bars = axes.barh(list(times), [1000 / ms for ms in times.values()], color=colours)
        axes.bar_label(bars, [f"{peer / ms:.1f}x" for ms in times.values()], padding=3)
        axes.set(title=title, xlabel="frames a second, on 2 CPU cores")
        axes.margins(x=0.2)
        axes.invert_yaxis()
        axes.spines[["top", "right"]].set_visible(False)
    figure.savefig(Path(__file__).parents[2] / "docs/performance.png", dpi=110)


if __name__ == "__main__":
    main(Path(sys.argv[1] if sys.argv[1:] else ".benchmarks"))
