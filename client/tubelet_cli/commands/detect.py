"""`tubelet detect`"""

from pathlib import Path
from typing import Annotated, Literal

import typer

from tubelet.errors import InputError
from tubelet_cli import server_options as reach
from tubelet_cli import temporal_options as chains


def detect(
    sources: Annotated[
        list[str],
        typer.Argument(
            metavar="SOURCE...",
            help="Videos, photos, folders, globs, URLs, a webcam's number, "
            "or a .txt file that lists them. NAME=SOURCE names one.",
        ),
    ],
    server: reach.ServerOption = None,
    model: Annotated[
        str | None,
        typer.Option(
            metavar="FILE",
            help="A model file to run here; with --server, the name of one of its models. "
            "Default: the starter, or the server's first.",
        ),
    ] = None,
    out: Annotated[
        str | None,
        typer.Option(
            metavar="FILE|DIR/",
            help="Results: .jsonl, .txt (MOT) or .json (COCO). DIR/ gets a file for each source, "
            "and a rerun skips the finished ones. Default: JSONL on stdout.",
        ),
    ] = None,
    format: Annotated[
        Literal["jsonl", "mot", "coco"] | None,
        typer.Option(case_sensitive=False, help="For --out DIR/. Default: jsonl."),
    ] = None,
    render: Annotated[
        str | None,
        typer.Option(
            metavar="FILE|DIR/", help="Draw the boxes: .mp4, or .jpg or .png for a photo."
        ),
    ] = None,
    summary: Annotated[
        str | None,
        typer.Option(metavar="FILE|DIR/", help="A row for each track: .csv or .json."),
    ] = None,
    temporal: chains.TemporalOption = None,
    reweight: chains.ReweightOption = None,
    lookahead: chains.LookaheadOption = None,
    speed: chains.SpeedOption = "exact",
    min_score: chains.MinScoreOption = None,
    classes: Annotated[
        list[str] | None,
        typer.Option(metavar="NAME[=SCORE],...", help="Only these classes, as in person,car=0.6."),
    ] = None,
    candidates: Annotated[
        bool, typer.Option("--candidates", help="Keep the boxes before NMS, for rescore and tune.")
    ] = False,
    mode: Annotated[
        Literal["auto", "live", "archive"],
        typer.Option(case_sensitive=False, help="Live drops frames to keep up; auto: cameras do."),
    ] = "auto",
    fps: Annotated[
        float | None, typer.Option(metavar="N", help="Sample at most N frames a second.")
    ] = None,
    sequence: Annotated[
        float | None,
        typer.Option(metavar="FPS", help="Images are one clip's frames, at this rate."),
    ] = None,
    proposals: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Regions for a Fast R-CNN, from propose.")
    ] = None,
    jobs: Annotated[
        int, typer.Option(min=1, max=256, metavar="N", help="Files at once, with --out DIR/.")
    ] = 4,
    wait_for_camera: Annotated[
        bool, typer.Option("--wait-for-camera", help="Keep trying a camera that is not up yet.")
    ] = False,
    encoding: Annotated[
        Literal["auto", "packets", "raw", "png", "jpeg"],
        typer.Option(case_sensitive=False, help="How frames travel. Only jpeg changes them."),
    ] = "auto",
    device: Annotated[
        Literal["auto", "cuda", "cpu"],
        typer.Option(case_sensitive=False, help="Where the model runs, without --server."),
    ] = "auto",
    tls: reach.TlsOption = False,
    ca: reach.CaOption = None,
    cert: reach.CertOption = None,
    key: reach.KeyOption = None,
    token_file: reach.TokenFileOption = None,
) -> None:
    """Detect and track objects in videos, cameras and photos."""
    from tubelet.sessions.settings import Settings
    from tubelet_cli.detecting import inputs, run, servers
    from tubelet_cli.detecting.outputs import Outputs

    if not server and (tls or ca or cert or key or token_file):
        raise InputError("--tls, --ca, --cert, --key and --token-file need --server")
    if server and device != "auto":
        raise InputError("--device cannot be used with --server, which has chosen its own")
    if summary and (candidates or temporal == "off"):
        raise InputError("--summary needs tracks, which --candidates and --temporal off lack")
    names, thresholds = inputs.parse_classes(classes or [])
    settings = Settings(
        model=model if server else None,
        min_score=min_score,
        classes=names,
        class_min_scores=thresholds,
        candidates=candidates,
        encoding=encoding,
        images=render is not None,
        temporal=temporal,
        reweight=reweight,
        lookahead=chains.parse_lookahead(lookahead),
        speed=speed,
        mode=mode,
        fps=fps,
        sequence=sequence,
        wait_for_camera=wait_for_camera,
        proposals=inputs.SavedProposals(proposals) if proposals else None,
    )
    outputs = Outputs(out, format, render, summary)
    join_photos = bool(sequence) or not outputs.by_source
    found = inputs.find(sources, settings, join_photos, outputs.earlier())
    outputs.check(found, also_read=[*sources, model, proposals, token_file, ca, cert, key])
    if server:
        addresses = [address.strip() for address in server.split(",")]
        access = (tls, ca, cert, key, token_file)
        connected = servers.remote([reach.connection_from(one, *access) for one in addresses])
    else:
        connected = servers.in_process(model, device)
    with connected as core:
        status = run.run(core, found, settings, outputs, jobs)
    raise typer.Exit(status)
