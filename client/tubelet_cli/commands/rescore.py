from pathlib import Path
from typing import Annotated

import typer

from tubelet.errors import InputError
from tubelet_cli.extras import needs_extra
from tubelet_cli.temporal_options import (
    FpsOption,
    LookaheadOption,
    MinScoreOption,
    ReweightOption,
    TemporalOption,
    parse_lookahead,
)


def rescore(
    detections: Annotated[
        Path, typer.Argument(help="Any detector's boxes: .jsonl, .txt (MOT) or .json (COCO).")
    ],
    out: Annotated[
        Path | None, typer.Option(help="Write here, in the suffix's format. Default: stdout.")
    ] = None,
    temporal: TemporalOption = None,
    reweight: ReweightOption = None,
    lookahead: LookaheadOption = None,
    min_score: MinScoreOption = None,
    fps: FpsOption = None,
    model: Annotated[
        Path | None, typer.Option(help="Take NMS and tuned settings from this model file.")
    ] = None,
    nns: Annotated[
        Path | None, typer.Option(help="Rescore with this suppression network first.")
    ] = None,
) -> None:
    """Run the temporal stage over saved detections."""
    with needs_extra("server"):
        from tubelet.formats import open_writer, read_detections
        from tubelet_server.rescore import rescore as rescore_results

    if out and out.exists() and detections.exists():
        inputs = detections.rglob(out.name) if detections.is_dir() else [detections]
        if any(out.samefile(path) for path in inputs):
            raise InputError(f"--out {out} would overwrite the input. Choose another place.")
    frames = parse_lookahead(lookahead)
    results = rescore_results(
        read_detections(detections, fps),
        temporal=temporal or "bridged",
        reweight=reweight,
        lookahead="all" if frames is None else frames,
        min_score=min_score or 0.0,
        model=model,
        nns=nns,
    )
    with open_writer(out) as writer:
        for result in results:
            writer.write(result)
