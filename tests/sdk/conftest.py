import pytest

from tests.media.clips import write_clip
from tests.sdk.comparing import FRAMES
from tubelet import Client
from tubelet_server.service import ServerSettings, running_server


@pytest.fixture(scope="session")
def address(tiny_model):
    """Of a real server in this process."""
    settings = ServerSettings((tiny_model,), listen="127.0.0.1:0", metrics_listen=None)
    with running_server(settings) as server:
        yield server.address


@pytest.fixture
def client(address):
    with Client(address) as client:
        yield client


@pytest.fixture(scope="session")
def clip(tmp_path_factory):
    return write_clip(tmp_path_factory.mktemp("clip") / "clip.mp4", FRAMES)
