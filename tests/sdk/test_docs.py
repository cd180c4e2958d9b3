"""Runs the examples in docs/sdk.md and docs/detect.md, and the programs in client/examples."""

import os
import shutil
import signal
import subprocess
import sys
from dataclasses import fields
from pathlib import Path

import pytest
import trustme
import typer
from PIL import Image

from tests.media import clips
from tests.pages import Page
from tests.programs import REPOSITORY, output_of
from tests.sdk.rtsp_camera import RtspCamera
from tests.sdk.test_resume import serving
from tubelet import Result
from tubelet.sessions.settings import Options, Settings
from tubelet_cli.commands.detect import detect
from tubelet_server.service import Access

EXAMPLES = REPOSITORY / "client/examples"


@pytest.fixture(autouse=True)
def files(clip, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("videos").mkdir()
    for name in ("video.mp4", "videos/monday.mp4", "videos/tuesday.mp4"):
        shutil.copy(clip, name)
    Image.fromarray(next(clips.pan(1))).save("photo.jpg", quality=95)


@pytest.fixture(scope="module")
def camera(clip, tmp_path_factory):
    with RtspCamera(clip, tmp_path_factory.mktemp("camera")) as camera:
        yield camera


def test_the_sdk_guide_prints_what_it_says(address, camera, tiny_model):
    authority = trustme.CA()
    authority.cert_pem.write_to_path("ca.pem")
    authority.issue_cert("127.0.0.1").private_key_and_cert_chain_pem.write_to_path("server.pem")
    Path("token.txt").write_text("a-token-for-the-guide\n")
    access = Access(Path("server.pem"), Path("server.pem"), token_file=Path("token.txt"))
    with serving(tiny_model, access=access) as guarded:
        real = {"localhost:50051": address, "rtsp://admin:secret@camera/live": camera.url}
        real |= dict.fromkeys(["gpu-1:50051", "gpu-2:50051"], guarded.address)
        assert Page("docs/sdk.md", real).check_python() > 20


def test_the_page_on_detect_prints_what_it_says(address, monkeypatch):
    monkeypatch.setenv("PATH", str(Path(sys.executable).parent), prepend=os.pathsep)
    Page("docs/detect.md", {"localhost:50051": address}).check_shell()


def test_every_setting_field_and_option_is_described():
    settings = {field.name for field in fields(Settings)}
    assert settings == set(Options.__annotations__)
    described = Page("docs/sdk.md", {}).code_words()
    assert settings | {field.name for field in fields(Result)} <= described
    app = typer.Typer(add_completion=False)
    app.command()(detect)
    _, *options = typer.main.get_command(app).params
    assert {option.opts[0] for option in options} <= Page("docs/detect.md", {}).code_words()


def test_watch_cameras_reports_a_person_and_ends_on_ctrl_c(address, camera):
    command = [sys.executable, EXAMPLES / "watch_cameras.py", address, f"door={camera.url}"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as run:
        first = run.stdout.readline()
        run.send_signal(signal.SIGINT)
        _, complaints = run.communicate()
    assert first.endswith(b"UTC door: person #1\n")
    assert (run.returncode, complaints) == (0, b"")


def test_best_shots_saves_a_crop_of_each_track(address):
    printed = output_of(sys.executable, EXAMPLES / "best_shots.py", address, "video.mp4", "shots")
    assert "person #1: 0.0 to 0.8 s" in printed
    with Image.open("shots/1.jpg") as shot:
        assert clips.WIDTH / 3 < shot.width < clips.WIDTH


def test_count_in_photos_counts_each_photo(address):
    printed = output_of(
        sys.executable, EXAMPLES / "count_in_photos.py", address, *["photo.jpg"] * 3
    )
    assert printed.startswith("3 person\n")
