"""The engine's CPU: Numba loops over the kernels, and onnxruntime runs the graphs."""

from collections.abc import Callable, Iterator, Sequence
from functools import cache
from typing import Any

import numba
import numpy as np
import onnx
import onnxruntime

from tubelet_server.compiling import compiled
from tubelet_server.engine import kernels
from tubelet_server.engine.device import Grid, Kernel, Network
from tubelet_server.engine.kernels import Array

# Those that this process may run on.
CORES: int = numba.config.NUMBA_DEFAULT_NUM_THREADS  # type: ignore[attr-defined]


class Cpu:
    xp: Any = np
    dtype: Any = np.float32
    span = 1 << 20
    # Few enough that pooled features stay in the cache, enough to pay for reading the weights.
    regions_per_pass: int | None = 256

    def __init__(self, threads: int = CORES) -> None:
        self._threads = threads

    def launch(self, kernel: Kernel, grid: Grid, *arguments: object) -> None:
        _loop_over(kernel)(grid, arguments)

    def load(self, graph: onnx.ModelProto) -> Network:
        options = session_options()
        options.intra_op_num_threads = self._threads
        # A waiting thread that spins would take its core from decoding, or from another frame.
        options.add_session_config_entry("session.intra_op.allow_spinning", "0")
        session = onnxruntime.InferenceSession(
            graph.SerializeToString(), options, providers=["CPUExecutionProvider"]
        )
        return lambda inputs: session.run(None, inputs)

    def repeated(self, function: Callable[..., Any]) -> Callable[..., Any]:
        return function

    def upload(self, frames: Sequence[Array]) -> Iterator[Array]:
        for frame in frames:
            # One memory layout and one flag, as each other kind of array would be compiled anew.
            stack = np.ascontiguousarray(frame)[None]
            stack.flags.writeable = False
            yield stack

    def to_host(self, array: Array) -> Array:
        return array


def session_options() -> onnxruntime.SessionOptions:
    options = onnxruntime.SessionOptions()
    options.log_severity_level = 3  # errors only
    # Memory patterns are kept for each input shape for ever, and shapes here keep changing.
    options.enable_mem_pattern = False
    return options


@cache
def _loop_over(kernel: Kernel) -> Callable[..., None]:
    def loop(grid: Grid, arguments: tuple[Any, ...]) -> None:
        for i in range(grid[0]):
            for j in range(grid[1]):
                for k in range(grid[2]):
                    kernel(i, j, k, *arguments)

    loop.__qualname__ = f"loop_over_{kernel.__name__}_{kernels.CHECKSUM}"
    return compiled(loop)
