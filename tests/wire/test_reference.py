"""Runs the examples in docs/wire.md against a real server."""

import doctest
import re

import pytest

from tests.programs import REPOSITORY, output_of, program
from tests.service.wire import panned, photo, write_h264
from tubelet.v1 import detector_pb2 as pb

PAGE = REPOSITORY / "docs/wire.md"


@pytest.fixture
def blocks(server, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    photo().save("photo.jpg")
    write_h264("video.mp4", panned(40))
    text = PAGE.read_text().replace("localhost:50051", server.address)
    return lambda language: re.findall(rf"(?s)```{language}\n(.*?)```", text)


def test_python_examples_print_what_the_page_says(blocks):
    examples = doctest.DocTestParser().get_doctest("\n".join(blocks("pycon")), {}, "wire", None, 0)
    outcome = doctest.DocTestRunner(optionflags=doctest.ELLIPSIS).run(examples)
    assert outcome.attempted > 20 and not outcome.failed


def test_shell_examples_print_what_the_page_says(blocks):
    program("grpcurl")
    examples = re.findall(r"(?ms)^\$ (.+?[^\\|])\n(.*?)(?=^\$ |\Z)", "".join(blocks("console")))
    assert examples
    for command, shown in examples:
        printed = output_of("bash", "-o", "pipefail", "-c", command)
        assert doctest.OutputChecker().check_output(shown, printed, doctest.ELLIPSIS), printed


def test_every_call_and_setting_is_described():
    (service,) = pb.DESCRIPTOR.services_by_name.values()
    messages = pb.SessionConfig, pb.Selection, pb.Resume, pb.Frame, pb.FrameResult, pb.Detections
    names = [*service.methods_by_name, *(n for m in messages for n in m.DESCRIPTOR.fields_by_name)]
    described = set(re.findall(r"\w+", " ".join(re.findall(r"`([^`\n]+)`", PAGE.read_text()))))
    assert set(names) <= described
