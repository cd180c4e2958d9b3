from dataclasses import replace

import pytest

from tests.service.rigged_server import rigged_server
from tests.service.server_process import ServerProcess
from tests.service.wire import connected
from tubelet_server.model_file import read_model, write_model


@pytest.fixture(scope="package")
def server(tiny_model, tmp_path_factory):
    """Default settings, and two models: `tiny`, and `shouting`, whose classes are in capitals."""
    model = read_model(tiny_model)
    second = tmp_path_factory.mktemp("models") / "shouting.onnx"
    classes = tuple(name.upper() for name in model.info.classes)
    write_model(model.graph, replace(model.info, classes=classes), second)
    with ServerProcess("--model", tiny_model, "--model", second) as process:
        yield process
        assert not [line for line in process.lines if "Traceback" in line]


@pytest.fixture
def stub(server):
    with connected(server) as stub:
        yield stub


@pytest.fixture(scope="package")
def slow_server(tiny_model):
    with rigged_server("slow", "--model", tiny_model) as process:
        yield process
