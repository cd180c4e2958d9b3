"""The server that `detect` calls: one that is running, or its own."""

import sys
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from pathlib import Path

from tubelet.connection import Connection
from tubelet.sessions.core import Core
from tubelet_cli.extras import needs_extra


@contextmanager
def remote(connections: Sequence[Connection]) -> Iterator[Core]:
    with closing(Core(connections)) as core:
        yield core


@contextmanager
def in_process(model: str | None, device: str) -> Iterator[Core]:
    """Run the real server on a free loopback port."""
    with needs_extra("server"):
        from tubelet_server.service import ServerSettings, running_server

    if model is None:
        print("Using the small starter model. Pass --model for your own.", file=sys.stderr)
    models = () if model is None else (Path(model),)
    settings = ServerSettings(models, listen="127.0.0.1:0", metrics_listen=None, device=device)
    with running_server(settings) as server:
        # Nothing would bring this server back, so there is no outage to wait out.
        with closing(Core(server.address, patience=0)) as core:
            yield core
        server.stop(drain=False)
        server.wait()  # raises if the GPU has failed
