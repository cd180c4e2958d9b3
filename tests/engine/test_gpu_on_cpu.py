"""All of the GPU path that can be tried without one."""

import pytest

from tests.engine.stand_in_gpu import StandInGpu
from tubelet.errors import DeviceError
from tubelet_server.engine import kernels
from tubelet_server.engine.agreement import agreement
from tubelet_server.engine.cpu import Cpu
from tubelet_server.engine.gpu.runner import GpuRunner
from tubelet_server.engine.plan import CutPlan
from tubelet_server.model_file import read_model


@pytest.fixture(scope="module")
def expected(model, frames):
    return CutPlan(model, Cpu())(frames, 0.05)


@pytest.fixture(scope="module")
def model(tiny_model):
    """With fewer proposals, since the GPU's plan runs the head on the padding too."""
    model = read_model(tiny_model)
    propose = next(node for node in model.graph.graph.node if node.op_type == "Propose")
    next(item for item in propose.attribute if item.name == "count").i = 64
    return model


class Faulty(StandInGpu):
    """Raises `error` on a batch of more than `room` frames."""

    room = 99
    error = RuntimeError("Failed to allocate memory for requested buffer of size 123")

    def launch(self, kernel, grid, *arguments):
        if kernel is kernels.merge_levels and grid[0] > self.room:
            raise self.error
        super().launch(kernel, grid, *arguments)


def test_the_fp16_plan_passes_its_self_check_and_matches_fp32(model, frames, expected):
    runner = GpuRunner(model, StandInGpu)
    assert not runner.fallback
    agreed = agreement(expected, runner(frames, 0.05))
    assert agreed.boxes > 20 and agreed.share >= 0.95


def test_a_path_that_mixes_up_frames_falls_back_to_the_uncut_file(model, frames, caplog):
    class Mixing(StandInGpu):
        def launch(self, kernel, grid, *arguments):
            super().launch(kernel, grid, *arguments)
            if kernel is kernels.roi_align:
                arguments[-1][1:] = arguments[-1][0]

    runner = GpuRunner(model, Mixing)
    assert runner.fallback
    assert "failed its check" in caplog.text
    assert all(found.scores.max() > 0.5 for found in runner(frames, 0.05))


def test_running_out_of_memory_shrinks_the_batch_and_loses_no_frame(model, frames, expected):
    device = Faulty()
    runner = GpuRunner(model, lambda: device)
    device.room = 1
    assert agreement(expected, runner(frames, 0.05)).share >= 0.95
    assert runner.max_batch == 1 and device.freed == 1

    device.room = 0
    with pytest.raises(MemoryError, match="one frame"):
        runner(frames, 0.05)

    device.error, device.alive = RuntimeError("an illegal memory access was encountered"), False
    with pytest.raises(DeviceError, match="the GPU has failed: an illegal"):
        runner(frames, 0.05)
