"""The GPU's programs, fp16 arrays, grids and fixed shapes, run on the CPU. torch plays cuDNN."""

from contextlib import nullcontext

import numpy as np
import torch
from torch.nn import functional

from tubelet_server.engine.cpu import Cpu
from tubelet_server.engine.gpu.program import Program


class StandInGpu(Cpu):
    dtype = np.float16
    span = 8
    regions_per_pass = None
    lanes = 1
    lane = nullcontext

    def __init__(self):
        super().__init__()
        self.alive = True
        self.freed = 0
        self.launched = {}  # each kernel's latest arguments

    def launch(self, kernel, grid, *arguments):
        """Numba has no float16 on the CPU, so those arrays go through float32 copies."""
        self.launched[kernel] = (grid, arguments)
        wide = [each.astype(np.float32) if is_half(each) else each for each in arguments]
        super().launch(kernel, grid, *wide)
        if is_half(arguments[-1]):
            with np.errstate(all="ignore"):  # other levels' regions are not written yet
                arguments[-1][:] = wide[-1]

    def load(self, graph):
        return Program(graph, self)

    def constant(self, array):
        return np.asarray(array)

    def convolve(self, maps, filters, bias, window, addend, relu, out):
        assert all(each.flags.c_contiguous for each in (maps, filters, out))
        maps, filters = (torch.tensor(each).float().permute(0, 3, 1, 2) for each in (maps, filters))
        top, left, bottom, right = window.pads
        result = functional.conv2d(
            functional.pad(maps, (left, right, top, bottom)),
            filters,
            torch.tensor(bias).float(),
            window.strides,
            dilation=window.dilations,
            groups=maps.shape[1] // filters.shape[1],
        )
        result = result.permute(0, 2, 3, 1).numpy() + (0 if addend is None else addend)
        out[:] = np.maximum(result, 0) if relu else result

    def load_whole(self, graph):
        return Cpu().load(graph)

    def free_memory(self):
        self.freed += 1

    def is_alive(self):
        return self.alive


def is_half(value):
    return isinstance(value, np.ndarray) and value.dtype == np.float16
