"""`tubelet inspect`."""

import json
from pathlib import Path
from typing import Annotated, Any

import typer

from tubelet.errors import InputError
from tubelet_cli import server_options
from tubelet_cli.extras import needs_extra


def inspect(
    file: Annotated[Path | None, typer.Argument(metavar="[FILE.onnx]", help="A model.")] = None,
    server: server_options.ServerOption = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print JSON.")] = False,
    timeout: Annotated[
        float, typer.Option(metavar="SECONDS", min=0.001, help="How long the server may take.")
    ] = 5,
    tls: server_options.TlsOption = False,
    ca: server_options.CaOption = None,
    cert: server_options.CertOption = None,
    key: server_options.KeyOption = None,
    token_file: server_options.TokenFileOption = None,
) -> None:
    """Describe a model file, or a server. It exits with 0 only if the server is healthy."""
    if file and not server:
        facts = _describe_file(file)
    elif server and not file:
        from tubelet.probe import describe_server

        connection = server_options.connection_from(server, tls, ca, cert, key, token_file)
        facts = describe_server(connection, timeout)
    else:
        raise InputError("give either a model file or --server HOST:PORT")
    print(json.dumps(facts, indent=2) if as_json else "\n".join(_lines(facts)))


def _describe_file(path: Path) -> dict[str, Any]:
    from dataclasses import asdict

    from tubelet_server.model_file import read_model

    with needs_extra("server"):
        model = read_model(path)
    size = round(path.stat().st_size / 1e6, 1)
    return {"name": model.name, "sha256": model.sha256, "megabytes": size, **asdict(model.info)}


def _lines(facts: dict[str, Any], indent: str = "") -> list[str]:
    lines = []
    for name, value in facts.items():
        title = f"{indent}{name.replace('_', ' ')}:"
        if value and isinstance(value, dict):
            lines += [title, *_lines(value, indent + "  ")]
        elif name == "models" and isinstance(value, list):
            for model in value:
                lines += _lines({"model": model}, indent)
        else:
            lines.append(f"{title:<20} {_text(value)}")
    return lines


def _text(value: Any) -> str:
    if isinstance(value, bool):
        return "yes" if value else "no"
    if isinstance(value, list | tuple | dict):
        return ", ".join(map(_text, value)) or "none"
    return "none" if value is None else str(value)
