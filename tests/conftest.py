import signal
from dataclasses import replace
from pathlib import Path

import pytest
from hypothesis import settings

from tubelet_server.model_file import STARTER_MODEL, read_model, write_model

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=50, database=None)
settings.load_profile("seeded")

# A shell's background job ignores Ctrl-C, and so would each program that a test means to interrupt.
signal.signal(signal.SIGINT, signal.default_int_handler)


@pytest.fixture(scope="session")
def shared():
    """The folder of real clips, labels and weights that may lie beside the checkout."""
    folder = Path(__file__).parents[2] / "shared"
    if not (folder / "data").is_dir():
        pytest.skip("needs the test data in ../shared, which is not part of the repository")
    return folder


@pytest.fixture(scope="session")
def tiny_model(tmp_path_factory):
    """The starter's real weights at a short side of 128 pixels: a few milliseconds a frame."""
    model = read_model(STARTER_MODEL)
    small = replace(model.info.preprocessing, min_size=128, max_size=192)
    path = tmp_path_factory.mktemp("models") / "tiny.onnx"
    write_model(model.graph, replace(model.info, preprocessing=small), path)
    return path
