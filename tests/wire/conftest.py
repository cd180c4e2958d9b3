import pytest

from tests.programs import REPOSITORY, program
from tubelet_server.service import ServerSettings, running_server


@pytest.fixture(scope="module")
def server(tiny_model):
    settings = ServerSettings(models=(tiny_model,), listen="127.0.0.1:0", metrics_listen=None)
    with running_server(settings) as running:
        yield running


@pytest.fixture(scope="session")
def node_example():
    program("node")
    folder = REPOSITORY / "client/examples/node"
    if not (folder / "node_modules").is_dir():
        pytest.skip("needs `npm ci` in client/examples/node")
    return folder
