"""Run by `make gpu`."""

from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.engine.every_kernel import assert_matches_cpu, run_every_kernel
from tubelet_server.engine import Engine, EngineInput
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
    device = open_cuda()
    with device.lane():
        assert_matches_cpu(device, run_every_kernel(Cpu()))


@pytest.mark.parametrize("count", [1, 3, 16, 23])
def test_batches_of_any_size_match_the_cpu(model, frames, count):
    engine = Engine(model)
    assert (engine.device, engine.fallback) == ("cuda", False)
    expected = (WholePlan(model)(frames, 0.05) * 8)[:count]
    assert agreement(expected, engine.detect((frames * 8)[:count])).share >= 0.95
    engine.close()


def test_lanes_and_recordings_do_not_disturb_each_other(model, frames):
    """Sizes take turns on all lanes while others are recorded, and all memory is freed between."""
    batches = [
        [EngineInput(frame.pixels[:rows]) for frame in (frames[0], frames[2])][:count]
        for rows in (512, 400, 300)
        for count in (1, 2)
    ]
    engine = Engine(model)

    def detect(turn):
        if turn == 30:
            engine.close()
        return engine.detect(batches[turn % len(batches)])

    with ThreadPoolExecutor(engine.lanes + 1) as pool:
        found = list(pool.map(detect, range(60)))
    for turn, batch in enumerate(batches):
        alone = engine.detect(batch)
        # Before NMS, fp16 may swap near ties. tests/test_parity.py holds the final boxes to 99%.
        assert agreement(WholePlan(model)(batch, 0.05), alone).share >= 0.9
        for again in found[turn :: len(batches)]:
            assert [each.boxes.tolist() for each in again] == [
                each.boxes.tolist() for each in alone
            ]


def test_the_uncut_fallback_matches_the_cpu(model, frames):
    on_gpu = WholePlan(model, open_cuda().load_whole(model.graph))
    assert agreement(WholePlan(model)(frames, 0.05), on_gpu(frames, 0.05)).share >= 0.99
