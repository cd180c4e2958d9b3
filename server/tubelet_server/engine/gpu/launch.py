"""Launches the kernels through numba-cuda, with a thread for each grid position."""

import math
import warnings
from collections.abc import Callable
from functools import cache
from typing import Any

from numba import cuda
from numba.cuda.core.errors import NumbaPerformanceWarning

from tubelet_server.engine import kernels
from tubelet_server.engine.device import Grid, Kernel

_BLOCK = 128  # threads

# Some steps of NMS are small by nature.
warnings.filterwarnings("ignore", ".*Grid size", NumbaPerformanceWarning)


def launch(kernel: Kernel, grid: Grid, arguments: tuple[object, ...], stream: Any) -> None:
    blocks = -(-math.prod(grid) // _BLOCK)
    _compiled(kernel)[blocks, _BLOCK, stream](grid, arguments)


def thread_of(kernel: Kernel) -> Callable[..., None]:
    """Return one thread's program. Neighbouring threads differ in the grid's last axis."""

    def thread(grid: Grid, arguments: tuple[Any, ...]) -> None:
        index: int = cuda.grid(1)  # type: ignore[call-arg]
        if index < grid[0] * grid[1] * grid[2]:
            line = index // grid[2]
            kernel(line // grid[1], line % grid[1], index % grid[2], *arguments)

    thread.__qualname__ = f"thread_of_{kernel.__name__}_{kernels.CHECKSUM}"
    return thread


@cache
def _compiled(kernel: Kernel) -> Any:
    return cuda.jit(cache=True)(thread_of(kernel))
