"""The GPU's fp16 graphs, I/O binding, grids and fixed shapes, run on the CPU."""

import numpy as np
import onnxruntime

from tubelet_server.engine.bound import BoundSession, SessionsByShape
from tubelet_server.engine.cpu import Cpu, session_options
from tubelet_server.engine.half import to_half


class StandInGpu(Cpu):
    dtype = np.float16
    span = 1
    regions_per_pass = None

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
        serialized = to_half(graph).SerializeToString()

        def bind():
            session = onnxruntime.InferenceSession(
                serialized, session_options(), ["CPUExecutionProvider"]
            )
            return BoundSession(session, "cpu", np, lambda array: array.ctypes.data)

        return SessionsByShape(bind).run

    def load_whole(self, graph):
        return Cpu().load(graph)

    def free_memory(self):
        self.freed += 1

    def is_alive(self):
        return self.alive


def is_half(value):
    return isinstance(value, np.ndarray) and value.dtype == np.float16
