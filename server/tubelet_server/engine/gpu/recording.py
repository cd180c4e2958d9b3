"""Records a function's GPU work as a CUDA graph, and replays it in one call."""

import threading
from collections.abc import Callable
from functools import lru_cache
from typing import Any, NamedTuple

import cupy

from tubelet_server.engine.kernels import Array

_MOST_RECORDINGS = 256  # they share their scratch memory, so each costs little
# One recording at a time, in the whole process: they share cuDNN's handle and plans.
RECORDING = threading.Lock()


class _Recording(NamedTuple):
    graph: cupy.cuda.Graph
    inputs: list[Array]
    outputs: Any


class Recorder:
    """Has a stream of its own. Its recordings run one after another, in the same memory."""

    def __init__(self) -> None:
        self.stream = cupy.cuda.Stream(non_blocking=True)
        self.clear()

    def clear(self) -> None:
        blocks: list[cupy.cuda.Memory] = []

        def allocate(size: int) -> cupy.cuda.MemoryPointer:
            """A pool that runs short gives up its free blocks, but recordings still use them."""
            blocks.append(cupy.cuda.Memory(size))
            return cupy.cuda.MemoryPointer(blocks[-1], 0)

        self._recording = lru_cache(_MOST_RECORDINGS)(self._record)
        self._scratch = cupy.cuda.MemoryPool(allocate)

    def run(self, function: Callable[..., Any], *arrays: Array) -> Any:
        """Return `function(*arrays)`, which is good until the next call."""
        graph, inputs, outputs = self._recording(function, *((a.shape, a.dtype) for a in arrays))
        for slot, array in zip(inputs, arrays, strict=True):
            cupy.copyto(slot, array)
        graph.launch(self.stream)
        return outputs

    def _record(self, function: Callable[..., Any], *kinds: tuple[Any, Any]) -> _Recording:
        with RECORDING, cupy.cuda.using_allocator(self._scratch.malloc):
            inputs = [cupy.zeros(*kind) for kind in kinds]
            function(*inputs)  # compiles, plans and uploads, none of which can be recorded
            self.stream.begin_capture()
            try:
                outputs = function(*inputs)
            finally:
                graph = self.stream.end_capture()
            # Later recordings must be free to use this memory too.
            return _Recording(graph, _borrowed(inputs), _borrowed(outputs))


def _borrowed(arrays: Any) -> Any:
    """Return views, nested as the arrays are, that do not keep the memory from the pool."""
    if isinstance(arrays, list):
        return list(map(_borrowed, arrays))
    memory = cupy.cuda.UnownedMemory(arrays.data.ptr, arrays.nbytes, None, arrays.device.id)
    return cupy.ndarray(arrays.shape, arrays.dtype, cupy.cuda.MemoryPointer(memory, 0))
