"""The package as users get it: built, and installed into a clean venv outside the checkout."""

import json
import shutil
import subprocess
import sys

import pytest

from tests.programs import REPOSITORY, output_of
from tubelet_server.engine.self_check import PHOTOS
from tubelet_server.service import ServerSettings, running_server

PHOTO = PHOTOS / "chelsea.jpg"


def installed(folder, requirement):
    output_of(sys.executable, "-m", "venv", "--without-pip", folder / "venv")
    programs = folder / "venv" / "bin"
    pip = [sys.executable, "-m", "pip", "--python", programs / "python"]
    output_of(*pip, "install", "--quiet", "--no-compile", requirement)
    listed = json.loads(output_of(*pip, "list", "--format", "json"))
    return programs / "tubelet", {package["name"].lower() for package in listed}


def best_label(output):
    return json.loads(output)["detections"][0]["label"]


def test_a_plain_install_from_git_is_light_and_calls_a_server(tmp_path, tiny_model):
    if not (REPOSITORY / ".git").exists() or not shutil.which("git"):
        pytest.skip("needs a git checkout")
    tubelet, packages = installed(tmp_path, f"git+{REPOSITORY.as_uri()}")
    assert not {"torch", "onnxruntime", "onnxruntime-gpu", "onnx", "numba"} & packages
    settings = ServerSettings((tiny_model,), listen="127.0.0.1:0", metrics_listen=None)
    with running_server(settings) as server:
        found = output_of(tubelet, "detect", PHOTO, "--server", server.address, cwd=tmp_path)
    assert best_label(found) == "cat"

    for extra, command in ("server", ["detect", PHOTO]), ("export", ["export", "a", "--out", "b"]):
        done = subprocess.run([tubelet, *command], capture_output=True, text=True, cwd=tmp_path)
        assert done.returncode == 1 and done.stderr.count("\n") == 1
        assert f"tubelet[{extra}]" in done.stderr


def test_the_wheel_with_the_server_extra_detects_without_torch(tmp_path):
    output_of(sys.executable, "-m", "build", "--wheel", "--outdir", tmp_path, REPOSITORY)
    (wheel,) = tmp_path.glob("*.whl")
    tubelet, packages = installed(tmp_path, f"{wheel}[server]")
    assert "torch" not in packages and not {"onnxruntime", "onnxruntime-gpu"} <= packages
    assert best_label(output_of(tubelet, "detect", PHOTO, cwd=tmp_path)) == "cat"
