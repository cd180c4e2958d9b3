import pytest
import torch

from tests.train.scenes import write_scenes


@pytest.fixture(scope="session")
def scenes(tmp_path_factory):
    return write_scenes(tmp_path_factory.mktemp("scenes"), 100, seed=0)


@pytest.fixture(autouse=True)
def one_thread(monkeypatch):
    """Threads gain nothing on so small a model, and their number changes how sums are rounded."""
    monkeypatch.setenv("OMP_NUM_THREADS", "1")
    usual = torch.get_num_threads()
    torch.set_num_threads(1)
    yield
    torch.set_num_threads(usual)
