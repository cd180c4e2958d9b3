"""Run by `make gpu`."""

import pytest

from tests.engine.every_kernel import assert_matches_cpu, run_every_kernel
from tubelet_server.engine import Engine
from tubelet_server.engine.agreement import agreement
from tubelet_server.engine.cpu import Cpu
from tubelet_server.engine.gpu.runner import open_cuda
from tubelet_server.engine.plan import WholePlan
from tubelet_server.model_file import STARTER_MODEL, read_model

pytestmark = pytest.mark.gpu


@pytest.fixture(scope="module")
def model():
    return read_model(STARTER_MODEL)


def test_every_kernel_gives_the_cpus_result():
    assert_matches_cpu(open_cuda(), run_every_kernel(Cpu()))


@pytest.mark.parametrize("count", [1, 3, 16, 23])
def test_batches_of_any_size_match_the_cpu(model, frames, count):
    engine = Engine(model)
    assert (engine.device, engine.fallback) == ("cuda", False)
    expected = (WholePlan(model)(frames, 0.05) * 8)[:count]
    assert agreement(expected, engine.detect((frames * 8)[:count])).share >= 0.95
    engine.close()


def test_the_uncut_fallback_matches_the_cpu(model, frames):
    on_gpu = WholePlan(model, open_cuda().load_whole(model.graph))
    assert agreement(WholePlan(model)(frames, 0.05), on_gpu(frames, 0.05)).share >= 0.99
