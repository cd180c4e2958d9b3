"""Launches every kernel once, on small arrays. Run as a module, it uses numba-cuda's simulator."""

import numpy as np

from tests.engine import twins
from tubelet_server.engine import ops
from tubelet_server.engine.cpu import Cpu
from tubelet_server.engine.gpu.layers import ON_MAPS
from tubelet_server.engine.gpu.operators import channels_first
from tubelet_server.model_file import Pooling, Preprocessing


def run_every_kernel(device):
    xp, rng = device.xp, np.random.default_rng(0)
    frame = rng.integers(0, 256, (5, 7, 3), np.uint8)
    boxes, scores = map(xp.asarray, twins.ranked_boxes(rng, 2, 2, 70))
    regions = xp.asarray(twins.random_boxes(rng, (2, 4), 512))
    maps = [rng.normal(size=(2, side, side, 3)).astype(np.float16) for side in (64, 32)]
    maps = [xp.asarray(each.astype(device.dtype)) for each in maps]
    planes = channels_first(maps[1][:, :5, :4])
    outputs = [
        ops.preprocess(device, [frame], Preprocessing(9, 20, size_divisor=4)),
        ops.propose(device, boxes, scores, 0.6, 40),
        ops.roi_pool(device, regions, maps, Pooling("align", 2, (8, 16))),
        ops.roi_pool(device, regions, maps, Pooling("max", 2, (8, 16))),
        ON_MAPS["HardSwish"](device, planes),
        ON_MAPS["MaxPool"](device, planes, kernel_shape=[3, 3], strides=[2, 2], pads=[1] * 4),
    ]
    return [device.to_host(output) for output in outputs]


def assert_matches_cpu(device, reference):
    for found, expected in zip(run_every_kernel(device), reference, strict=True):
        np.testing.assert_allclose(found, expected, atol=4e-3)


if __name__ == "__main__":
    from tubelet_server.engine.gpu.launch import launch

    class Simulated(Cpu):
        dtype, span = np.float16, 2

        def launch(self, kernel, grid, *arguments):
            launch(kernel, grid, arguments, 0)

    assert_matches_cpu(Simulated(), run_every_kernel(Cpu()))
