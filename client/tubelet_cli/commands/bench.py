"""`tubelet bench`."""

import json
import sys
from typing import Annotated, Literal

import typer

from tubelet_cli import server_options
from tubelet_cli.temporal_options import SpeedOption, TemporalOption


def bench(
    video: Annotated[str, typer.Argument(help="A recording like your cameras' video.")],
    server: server_options.ServerOption = None,
    fps: Annotated[float, typer.Option(metavar="N", help="Frames a second, from each.")] = 10,
    p99: Annotated[
        float, typer.Option(metavar="MS", help="99% of frames must be answered within this.")
    ] = 500,
    cameras: Annotated[
        int | None,
        typer.Option(metavar="N", min=1, max=10_000, help="Try this many, instead of searching."),
    ] = None,
    seconds: Annotated[float, typer.Option(metavar="S", help="The length of each trial.")] = 10,
    encoding: Annotated[
        Literal["auto", "packets", "jpeg", "png", "raw"],
        typer.Option(help="auto sends what the SDK would: packets, for H.264 and HEVC."),
    ] = "auto",
    model: Annotated[str, typer.Option(metavar="NAME", help="One of the server's models.")] = "",
    temporal: TemporalOption = None,
    speed: SpeedOption = "exact",
    as_json: Annotated[bool, typer.Option("--json", help="Print JSON, not tables.")] = False,
    tls: server_options.TlsOption = False,
    ca: server_options.CaOption = None,
    cert: server_options.CertOption = None,
    key: server_options.KeyOption = None,
    token_file: server_options.TokenFileOption = None,
) -> None:
    """Find how many cameras a running server keeps under a latency."""
    from rich.console import Console

    from tubelet.bench import Clip, Workload, most_cameras, run_trial
    from tubelet.bench.report import Report
    from tubelet.bench.trial import model_of
    from tubelet.connection import DEFAULT_ADDRESS
    from tubelet.v1 import detector_pb2 as pb

    address = server or DEFAULT_ADDRESS
    connection = server_options.connection_from(address, tls, ca, cert, key, token_file)
    method = f"TEMPORAL_{temporal or 'unspecified'}".upper()
    config = pb.SessionConfig(
        model=model, mode=pb.MODE_LIVE, temporal=method, speed=f"SPEED_{speed.upper()}"
    )
    clip = Clip.read(video, encoding, connection.local)
    workload = Workload(clip, fps, p99 / 1000, seconds, config)
    report = Report(model_of(connection, config), workload, [])

    def passes(count: int) -> bool:
        print(f"trying {count}... ", end="", file=sys.stderr, flush=True)
        report.trials.append(trial := run_trial(connection, workload, count))
        print(f"{trial.on_time / trial.frames:.1%} on time", file=sys.stderr)
        return trial.passed

    try:
        passes(cameras) if cameras else most_cameras(passes)
    finally:  # the trials that ended are worth having, after Ctrl-C or an error too
        if report.trials and as_json:
            print(json.dumps(report.as_json(), indent=2))
        elif report.trials:
            report.print(Console())
