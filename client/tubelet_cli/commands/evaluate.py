"""`tubelet evaluate`"""

import json
import sys
from dataclasses import replace
from pathlib import Path
from typing import Annotated

import typer

from tubelet.errors import InputError
from tubelet_cli.extras import needs_extra


def evaluate(
    detections: Annotated[
        Path, typer.Argument(help="A .jsonl, .txt (MOT) or .json (COCO) file, or a folder of them.")
    ],
    truth: Annotated[
        Path, typer.Option(help="VOC or ImageNet VID XML, COCO JSON, YOLO text or a MOT folder.")
    ],
    protocol: Annotated[
        str | None,
        typer.Option(
            metavar="voc07|voc12|vid|coco|mot", help="By default, the one that suits the labels."
        ),
    ] = None,
    class_map: Annotated[
        list[str] | None,
        typer.Option("--map", metavar="NAME=NAME", help="Join two class names. Repeat it."),
    ] = None,
    score: Annotated[
        float | None,
        typer.Option(help="The threshold for F1, false tracks and delay: 0.3, as in `detect`."),
    ] = None,
    iou: Annotated[float, typer.Option(help="The overlap that makes a match.")] = 0.5,
    skip_empty: Annotated[
        bool, typer.Option("--skip-empty", help="Take frames with no true box as not labelled.")
    ] = False,
    json_output: Annotated[
        bool, typer.Option("--json", help="Print JSON, with scores from 0 to 1.")
    ] = False,
    report: Annotated[
        Path | None,
        typer.Option(metavar="FILE.html", help="Also write a page with precision-recall curves."),
    ] = None,
) -> None:
    """Score detections against labels: AP, and HOTA and IDF1 where there are ids."""
    if report and report.suffix.lower() not in (".html", ".htm"):
        raise InputError(f"the report's name must end in .html, unlike {report}")
    with needs_extra("eval"):
        from tubelet.detections import DEFAULT_MIN_SCORE
        from tubelet.formats import read_detections, read_truth
        from tubelet_export.evaluate import evaluate, summary
        from tubelet_export.evaluate.names import parse_class_map
        from tubelet_export.evaluate.report import write_report

        labels = read_truth(truth)
        if skip_empty:
            labels = replace(labels, frames=[frame for frame in labels.frames if len(frame.boxes)])
        evaluation = evaluate(
            read_detections(detections),
            labels,
            protocol,
            class_map=parse_class_map(class_map or []),
            score=DEFAULT_MIN_SCORE if score is None else score,
            iou=iou,
        )
    for warning in evaluation.warnings:
        print(f"warning: {summary.printable(warning)}", file=sys.stderr)
    if json_output:
        print(json.dumps(summary.as_json(evaluation), indent=2))
    else:
        print(summary.as_text(evaluation))
    if report:
        write_report(evaluation, f"{detections.name} against {truth.absolute().name}", report)
