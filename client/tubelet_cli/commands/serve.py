"""`tubelet serve`."""

import gc
import signal
from pathlib import Path
from typing import Annotated, Any, Literal

import typer

from tubelet_cli.extras import needs_extra
from tubelet_server.service import Access, Limits, ServerSettings


def _option(name: str, help: str, **more: Any) -> Any:
    variable = "TUBELET_" + name.upper().replace("-", "_")
    return typer.Option(f"--{name}", envvar=variable, help=help, **more)


def _file(name: str, help: str) -> Any:
    return _option(name, help, metavar="FILE")


def _count(name: str, help: str, **more: Any) -> Any:
    return _option(name, help, metavar="N", min=1, **more)


def serve(
    model: Annotated[
        list[Path] | None, _file("model", "Repeat for several; the first is the default.")
    ] = None,
    listen: Annotated[str, _option("listen", "For gRPC.", metavar="HOST:PORT")] = (
        ServerSettings.listen
    ),
    metrics_listen: Annotated[
        str | None,
        _option("metrics-listen", "For /metrics and /healthz, or `off`.", metavar="HOST:PORT"),
    ] = ServerSettings.metrics_listen,
    device: Annotated[Literal["auto", "cuda", "cpu"], _option("device", "Where to run.")] = "auto",
    cpu_cores: Annotated[
        int | None,
        _count("cpu-cores", "Set it to a container's CPU limit. Default: all.", max=1024),
    ] = None,
    tls_cert: Annotated[Path | None, _file("tls-cert", "The server's PEM certificate.")] = None,
    tls_key: Annotated[Path | None, _file("tls-key", "Its private key.")] = None,
    tls_client_ca: Annotated[
        Path | None, _file("tls-client-ca", "Admit only clients that this authority certified.")
    ] = None,
    token_file: Annotated[
        Path | None, _file("token-file", "Admit only these bearer tokens, one on each line.")
    ] = None,
    allow_anonymous: Annotated[
        bool, _option("allow-anonymous", "Listen beyond loopback with no authentication.")
    ] = False,
    drain_timeout: Annotated[
        int, _count("drain-timeout", "Seconds to answer accepted frames after SIGTERM.")
    ] = ServerSettings.drain_seconds,
    idle_timeout: Annotated[
        int, _count("idle-timeout", "Seconds for which a client may neither send nor read.")
    ] = Limits.idle_seconds,
    max_sessions: Annotated[int, _count("max-sessions", "Open at once.")] = Limits.sessions,
    max_queued_mb: Annotated[
        int, _count("max-queued-mb", "Frames waiting, across the server.")
    ] = Limits.queued_mb,
    max_message_mb: Annotated[
        int, _count("max-message-mb", "One gRPC message.", max=2047)
    ] = Limits.message_mb,
    max_frames_per_message: Annotated[
        int, _count("max-frames-per-message", "Frames in one gRPC message.")
    ] = Limits.frames_per_message,
    max_pixels: Annotated[int, _count("max-pixels", "Of one frame.")] = Limits.pixels,
    max_lookahead: Annotated[int, _count("max-lookahead", "In frames.")] = Limits.lookahead,
    max_held_mb: Annotated[
        int, _count("max-held-mb", "Boxes inside look-aheads, across the server.")
    ] = Limits.held_mb,
    max_input_sizes: Annotated[
        int, _count("max-input-sizes", "Distinct sizes in a session, after resizing and padding.")
    ] = Limits.input_sizes,
    max_cameras: Annotated[
        int, _count("max-cameras", "Cameras that get metrics of their own.")
    ] = Limits.cameras,
    log_level: Annotated[
        Literal["debug", "info", "warning", "error"],
        _option("log-level", "Logs are JSON lines on stderr.", case_sensitive=False),
    ] = "info",
) -> None:
    """Run the gRPC server until SIGTERM or Ctrl-C, then drain it."""
    # Until the server is up there is nothing to drain. As a container's first process, it would
    # otherwise ignore SIGTERM while it loads.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    # Loading makes many objects and little garbage. Collections would slow it by a tenth, and once
    # it is serving, each full one would walk them all again and stall frames.
    usual_thresholds = gc.get_threshold()
    gc.set_threshold(500_000)
    with needs_extra("server"):
        from tubelet_server.service import running_server
        from tubelet_server.service.logs import log_to_stderr

    settings = ServerSettings(
        models=tuple(model or ()),
        listen=listen,
        metrics_listen=None if str(metrics_listen).lower() == "off" else metrics_listen,
        device=device,
        cpu_cores=cpu_cores,
        drain_seconds=drain_timeout,
        access=Access(tls_cert, tls_key, tls_client_ca, token_file, allow_anonymous),
        limits=Limits(
            message_mb=max_message_mb,
            frames_per_message=max_frames_per_message,
            pixels=max_pixels,
            sessions=max_sessions,
            queued_mb=max_queued_mb,
            lookahead=max_lookahead,
            held_mb=max_held_mb,
            input_sizes=max_input_sizes,
            idle_seconds=idle_timeout,
            cameras=max_cameras,
        ),
    )
    log_to_stderr(log_level)
    with running_server(settings) as server:

        def drain(*_: object) -> None:
            signal.signal(signal.SIGINT, signal.SIG_DFL)  # a second Ctrl-C does not wait
            server.stop()

        signal.signal(signal.SIGTERM, drain)
        signal.signal(signal.SIGINT, drain)
        gc.freeze()
        gc.set_threshold(*usual_thresholds)
        server.announce()
        server.wait()
