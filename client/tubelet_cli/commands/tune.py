import sys
from dataclasses import asdict, replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from tubelet.errors import InputError
from tubelet_cli.extras import needs_extra
from tubelet_cli.temporal_options import FpsOption, parse_lookahead

if TYPE_CHECKING:
    from tubelet_export.tune import Tuned


def tune(
    candidates: Annotated[
        Path,
        typer.Argument(help="What `detect --candidates` saved for the clips: a file or a folder."),
    ],
    truth: Annotated[Path, typer.Option(help="The clips' labels, as `evaluate` takes them.")],
    out: Annotated[Path, typer.Option(metavar="FILE.onnx", help="The tuned copy of the model.")],
    model: Annotated[
        Path | None, typer.Option(help="The model that made the candidates. Default: the starter.")
    ] = None,
    protocol: Annotated[
        str | None, typer.Option(help="As in `evaluate`. Default: the one that suits the labels.")
    ] = None,
    class_map: Annotated[
        list[str] | None,
        typer.Option("--map", metavar="NAME=NAME", help="Join two class names. Repeat it."),
    ] = None,
    lookahead: Annotated[
        str, typer.Option(metavar="FRAMES|all", help="The look-ahead that you will serve with.")
    ] = "30",
    fps: FpsOption = None,
) -> None:
    """Fit the temporal stage's defaults to labelled clips, in a copy of the model file."""
    with needs_extra("eval"):
        from tubelet.formats import read_detections, read_truth
        from tubelet_export import tune as tuning
        from tubelet_export.evaluate.names import parse_class_map
        from tubelet_export.evaluate.summary import printable
        from tubelet_server.model_file import STARTER_MODEL, read_model, write_model

        source = read_model(model or STARTER_MODEL)
        if out.suffix.lower() != ".onnx" or out.is_dir():
            raise InputError(f"--out names the tuned model, a file ending in .onnx, unlike {out}")
        if out.exists() and out.samefile(model or STARTER_MODEL):
            raise InputError(f"--out {out} would overwrite the model. Give the copy another name.")
        if not model:
            print("Tuning the starter model. Give another with --model.", file=sys.stderr)
        frames = parse_lookahead(lookahead)
        tuned = tuning.tune(
            read_detections(candidates, fps),
            read_truth(truth),
            source.info,
            protocol=protocol,
            class_map=parse_class_map(class_map or []),
            lookahead=None if frames == "all" else frames,
            on_fit=lambda number, count: print(f"Fit {number} of {count}", file=sys.stderr),
        )
    write_model(source.graph, replace(source.info, temporal=asdict(tuned.tuning)), out)
    for warning in tuned.warnings:
        print(f"warning: {printable(warning)}", file=sys.stderr)
    print(*map(printable, _report(tuned)), f"\nWrote {out}", sep="\n")


def _report(tuned: Tuned) -> list[str]:
    tuning = tuned.tuning
    lines = [
        f"chains: link_iou {tuning.link_iou:g}, suppress_iou {tuning.suppress_iou:g}",
        f"bridged: max_gap {tuning.max_gap:g} s, smoothing {tuning.smoothing:g} s",
        "",
        f"{'method':9}{'reweight':10}{'min score':11}class",
    ]
    for method, min_scores in tuning.min_scores.items():
        for name, score in min_scores.items():
            reweight = tuning.reweight.get(method, {}).get(name, "-")
            lines.append(f"{method:9}{reweight:10}{score:<11.2f}{name}")
    lines += [
        "",
        f"Held out: each of the {tuned.clips} clips, with settings fitted without it."
        if tuned.clips > 1
        else "Held out: each half of the one clip, fitted on the other. New scenes may gain less.",
        "method    mAP before  after   gain   F1 before  after   gain",
    ]
    for method, (before, after) in tuned.held_out.items():
        cells = (
            f"{100 * old:{width}.1f}{100 * new:7.1f}{100 * (new - old):+7.1f}"
            for old, new, width in zip(before, after, (11, 12), strict=True)
        )
        worse = after.map < before.map - 0.005 or after.f1 < before.f1 - 0.005
        lines.append(f"{method:9}{''.join(cells)}{'  worse: label more clips' * worse}")
    return lines
