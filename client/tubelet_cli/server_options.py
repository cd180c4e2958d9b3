"""The options that say how to reach a server, for `detect`, `inspect` and `bench`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from tubelet.errors import InputError

if TYPE_CHECKING:
    from tubelet.connection import Connection

ServerOption = Annotated[
    str | None, typer.Option("--server", metavar="HOST:PORT", help="A running server.")
]
TlsOption = Annotated[
    bool, typer.Option("--tls", help="Use TLS, and trust the usual public authorities.")
]
CaOption = Annotated[
    Path | None, typer.Option("--ca", metavar="FILE", help="Use TLS, and trust this authority.")
]
CertOption = Annotated[
    Path | None, typer.Option("--cert", metavar="FILE", help="A certificate, for mutual TLS.")
]
KeyOption = Annotated[
    Path | None, typer.Option("--key", metavar="FILE", help="The certificate's private key.")
]
TokenFileOption = Annotated[
    Path | None, typer.Option("--token-file", metavar="FILE", help="A file with a bearer token.")
]


def connection_from(
    server: str,
    tls: bool = False,
    ca: Path | None = None,
    cert: Path | None = None,
    key: Path | None = None,
    token_file: Path | None = None,
) -> Connection:
    from tubelet.connection import Connection

    return Connection(server, tls, ca, cert, key, _first_token(token_file) if token_file else None)


def _first_token(path: Path) -> str:
    lines = (line.strip() for line in path.read_text("utf-8-sig", "replace").splitlines())
    token = next((line for line in lines if line and not line.startswith("#")), None)
    if token is None:
        raise InputError(f"{path}: the file holds no token")
    return token
