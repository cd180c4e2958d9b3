"""Runs scripts/stubs.sh on a copy of the files that it reads and writes."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from tests.programs import REPOSITORY, program

GENERATED = ["proto", "client/tubelet/v1", "client/examples/node/generated"]


@pytest.fixture
def copy(tmp_path, node_example):
    program("buf")
    for name in [*GENERATED, "scripts"]:
        shutil.copytree(REPOSITORY / name, tmp_path / name)
    for name in "buf.yaml", "buf.gen.yaml":
        shutil.copy(REPOSITORY / name, tmp_path)
    (tmp_path / "client/examples/node/node_modules").symlink_to(node_example / "node_modules")
    return tmp_path


def regenerate(root):
    variables = os.environ | {"PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}"}
    script = root / "scripts/stubs.sh"
    return subprocess.run([script], env=variables, capture_output=True, text=True)


def contents(root):
    paths = (path for name in GENERATED for path in (root / name).rglob("*.*"))
    return {path.relative_to(root): path.read_bytes() for path in paths if path.suffix != ".pyc"}


def stale(root):
    ours, theirs = contents(REPOSITORY), contents(root)
    return {path.name for path in ours | theirs if ours.get(path) != theirs.get(path)}


def edit(root, old, new):
    path = root / "proto/tubelet/v1/detector.proto"
    assert old in path.read_text()
    path.write_text(path.read_text().replace(old, new))


def test_proto_passes_buf_and_stubs_are_current(copy):
    done = regenerate(copy)
    assert done.returncode == 0, done.stdout + done.stderr
    assert stale(copy) == set(), "run `make stubs`"


@pytest.mark.parametrize(
    ("old", "new", "complaint"),
    [
        ("float total = 6;", "float total = 7;", "was deleted"),
        ("float total = 6;", "double total = 6;", "changed type"),
        ("float total = 6;", "float total = 6; float badName = 99;", "lower_snake_case"),
    ],
)
def test_breaking_or_untidy_change_is_refused(copy, old, new, complaint):
    edit(copy, old, new)
    done = regenerate(copy)
    assert done.returncode != 0 and complaint in done.stdout
    assert stale(copy) == {"detector.proto"}


def test_new_field_reaches_every_stub_and_is_then_protected(copy):
    edit(copy, "float total = 6;", "float total = 6; float extra = 99;")
    assert regenerate(copy).returncode == 0
    assert {"baseline.binpb", "detector_pb2.py", "detector_pb.ts"} <= stale(copy)
    edit(copy, " float extra = 99;", "")
    assert "was deleted" in regenerate(copy).stdout
