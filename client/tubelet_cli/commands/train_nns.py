"""`tubelet train-nns`"""

import sys
from dataclasses import replace
from functools import partial
from itertools import chain
from pathlib import Path
from typing import Annotated

import typer

from tubelet.errors import InputError
from tubelet_cli.extras import needs_extra


def train_nns(
    candidates: Annotated[
        list[Path], typer.Argument(help="Boxes before NMS, as `detect --candidates` saves them.")
    ],
    truth: Annotated[Path, typer.Option(help="Their labels, in any format that `evaluate` reads.")],
    out: Annotated[Path, typer.Option(metavar="FILE.onnx", help="The network to write.")],
    chain_statistics: Annotated[
        bool, typer.Option("--chain-statistics", help="Also give it facts about each box's chain.")
    ] = False,
    hold_out: Annotated[
        list[str] | None,
        typer.Option(metavar="CLIP", help="A clip to score and not to fit. By default, a quarter."),
    ] = None,
    class_map: Annotated[
        list[str] | None,
        typer.Option("--map", metavar="NAME=NAME", help="Join two class names. Repeat it."),
    ] = None,
    steps: Annotated[int | None, typer.Option(min=1, help="Training steps.")] = None,
    seed: Annotated[int, typer.Option(min=0, max=2**32, help="For weights and batches.")] = 0,
) -> None:
    """Train a network that rescores boxes before NMS, for `rescore --nns`."""
    if out.suffix.lower() != ".onnx":
        raise InputError(f"the network's name must end in .onnx, unlike {out}")
    with needs_extra("export"):
        from rich.console import Console
        from rich.progress import track

        from tubelet.formats import read_detections, read_truth
        from tubelet_export.evaluate.names import parse_class_map
        from tubelet_export.evaluate.summary import aligned, percent, printable
        from tubelet_export.nns.examples import split
        from tubelet_export.nns.training import BASELINE, NETWORK, Recipe, compare, train_network
        from tubelet_server.temporal.nns import Suppressor

    if out.exists():
        Suppressor(out)  # refuses any other file, such as a detector, before it is replaced
    names = parse_class_map(class_map or [])
    results = chain.from_iterable(map(read_detections, candidates))
    fitted, held, warnings = split(results, read_truth(truth), hold_out or [])
    for warning in warnings:
        print(f"warning: {printable(warning)}", file=sys.stderr)
    recipe = Recipe(chain_statistics, seed=seed)
    progress = partial(track, description="Training", console=Console(stderr=True), transient=True)
    train_network(fitted, out, replace(recipe, steps=steps or recipe.steps), names, progress)
    print(printable(f"Wrote {out}, fitted to {fitted.describe()}."))
    print(printable(f"Held out: {held.describe()}."), end="\n\n", flush=True)
    with needs_extra("eval"):
        scores = compare(held, out, names)
    rows = [[method, *map(percent, values)] for method, values in scores.items()]
    print(aligned([["method", "AP50", "AP75"], *rows]))
    if scores[NETWORK][0] < scores[BASELINE][0]:
        print(
            "warning: on the held-out frames the network is worse than NMS alone. "
            "Train it on more scenes before you use it.",
            file=sys.stderr,
        )
