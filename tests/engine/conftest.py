import pytest

from tubelet.media import read_image
from tubelet_server.engine import EngineInput
from tubelet_server.engine.self_check import PHOTOS
from tubelet_server.model_file import read_model


@pytest.fixture(scope="session")
def model(tiny_model):
    return read_model(tiny_model)


@pytest.fixture(scope="session")
def frames():
    """Different pictures and sizes that pad to one size."""
    astronaut, camera = (read_image(PHOTOS / name) for name in ("astronaut.jpg", "camera.jpg"))
    return [EngineInput(pixels) for pixels in (astronaut, camera[:400, :400], astronaut[:, ::-1])]
