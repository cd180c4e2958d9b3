"""Gathers the subcommands, and turns a user's mistake into a line on stderr."""

import os
import pkgutil
import sys
from importlib import import_module, metadata
from typing import Annotated

import typer

from tubelet.errors import TubeletError
from tubelet_cli import commands


def _print_version(wanted: bool) -> None:
    if wanted:
        print(f"tubelet {metadata.version('tubelet')}")
        raise typer.Exit


def _options(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, help="Print the version.")
    ] = False,
) -> None:
    """Detect and track objects in video."""


def main() -> None:
    os.environ.setdefault("GRPC_VERBOSITY", "NONE")  # its own lines would break the JSON log
    app = typer.Typer(
        callback=_options,
        no_args_is_help=True,
        add_completion=False,
        pretty_exceptions_enable=False,
        rich_markup_mode=None,
    )
    for module in pkgutil.iter_modules(commands.__path__):
        command = getattr(import_module(f"{commands.__name__}.{module.name}"), module.name)
        if isinstance(command, typer.Typer):
            app.add_typer(command, name=module.name)
        else:
            app.command()(command)
    try:
        app(prog_name="tubelet")
    except TubeletError as error:
        sys.exit(f"error: {error}")
    except OSError as error:
        sys.exit(f"error: {f'{error.filename}: {error.strerror}' if error.filename else error}")
