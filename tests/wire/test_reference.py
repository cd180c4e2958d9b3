"""Runs the examples in docs/wire.md against a real server."""

import pytest

from tests.pages import Page
from tests.programs import program
from tests.service.wire import panned, photo, write_h264
from tubelet.v1 import detector_pb2 as pb

PATH = "docs/wire.md"


@pytest.fixture
def page(server, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    photo().save("photo.jpg")
    write_h264("video.mp4", panned(40))
    return Page(PATH, {"localhost:50051": server.address})


def test_python_examples_print_what_the_page_says(page):
    assert page.check_python() > 20


def test_shell_examples_print_what_the_page_says(page):
    program("grpcurl")
    page.check_shell()


def test_every_call_and_setting_is_described():
    (service,) = pb.DESCRIPTOR.services_by_name.values()
    messages = pb.SessionConfig, pb.Selection, pb.Resume, pb.Frame, pb.FrameResult, pb.Detections
    names = [*service.methods_by_name, *(n for m in messages for n in m.DESCRIPTOR.fields_by_name)]
    assert set(names) <= Page(PATH, {}).code_words()
