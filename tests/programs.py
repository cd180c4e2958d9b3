"""The outside programs that tests run. `.ci/tools` installs them."""

import shutil
import socket
import subprocess
from pathlib import Path

import pytest

REPOSITORY = Path(__file__).parents[1]


def program(name):
    return shutil.which(name) or pytest.skip(f"needs {name} on PATH")


def output_of(*command, **options):
    """Return what a command prints. If it fails, so does the test, with its messages."""
    done = subprocess.run(list(map(str, command)), capture_output=True, text=True, **options)
    assert done.returncode == 0, f"{command} failed:\n{done.stdout}{done.stderr}"
    return done.stdout


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]
