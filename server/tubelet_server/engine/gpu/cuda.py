"""The engine's GPU. CuPy owns the memory, and each lane has a stream.

While one lane's batch is computed, another's is copied in, and a third's is read out.
"""

import contextlib
import sys
import threading
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial
from itertools import groupby
from queue import LifoQueue
from typing import Any

import cupy
import numpy as np
import onnx
import onnxruntime
from numba import cuda

from tubelet.errors import DeviceError
from tubelet_server.engine.cpu import session_options
from tubelet_server.engine.device import Grid, Kernel, Network
from tubelet_server.engine.gpu.convolution import Convolver
from tubelet_server.engine.gpu.launch import launch
from tubelet_server.engine.gpu.program import Program
from tubelet_server.engine.gpu.recording import RECORDING, Recorder
from tubelet_server.engine.kernels import Array

_PROVIDER = "CUDAExecutionProvider"


class Cuda:
    xp = cupy
    dtype: Any = np.float16
    span = 8
    regions_per_pass: int | None = None
    lanes = 3

    def __init__(self) -> None:
        with contextlib.redirect_stdout(sys.stderr):  # it prints, and stdout carries results
            onnxruntime.preload_dlls()
        cupy.cuda.runtime.getDeviceCount()  # the plainest error if the driver is at fault
        self.convolve = Convolver()
        self._constants: dict[tuple[Any, ...], Array] = {}
        self._idle: LifoQueue[Recorder] = LifoQueue()  # a quiet server keeps to one lane
        for _ in range(self.lanes):
            self._idle.put(Recorder())
        self._held, self._freeing = threading.local(), threading.Lock()

    @contextlib.contextmanager
    def lane(self) -> Iterator[None]:
        """Give this thread a stream, for one batch."""
        self._held.recorder = recorder = self._idle.get()
        try:
            with recorder.stream:
                yield
        finally:
            self._idle.put(recorder)

    def launch(self, kernel: Kernel, grid: Grid, *arguments: object) -> None:
        views = tuple(
            cuda.as_cuda_array(each, sync=False) if isinstance(each, cupy.ndarray) else each
            for each in arguments
        )
        launch(kernel, grid, views, cuda.external_stream(cupy.cuda.get_current_stream().ptr))

    def load(self, graph: onnx.ModelProto) -> Network:
        return Program(graph, self)

    def repeated(self, function: Callable[..., Any]) -> Callable[..., Any]:
        return partial(self._replay, function)

    def upload(self, frames: Sequence[Array]) -> Iterator[Array]:
        for shape, alike in groupby(frames, np.shape):
            sources = list(alike)
            stack = cupy.empty((len(sources), *shape), np.uint8)
            for slot, source in zip(stack, sources, strict=True):
                slot.set(source)
            yield stack

    def constant(self, array: Array) -> Array:
        key = (array.dtype, array.shape, array.tobytes())
        if key not in self._constants:
            with cupy.cuda.using_allocator(cupy.get_default_memory_pool().malloc):
                self._constants[key] = cupy.asarray(array, blocking=True)
        return self._constants[key]

    def load_whole(self, graph: onnx.ModelProto) -> Network:
        """Load a model file as it is, to run in fp32 on arrays in the host's memory."""
        options = {
            "cudnn_conv_algo_search": "HEURISTIC",  # the default tries every algorithm
            "arena_extend_strategy": "kSameAsRequested",
            "use_tf32": "0",
        }
        session = onnxruntime.InferenceSession(
            graph.SerializeToString(),
            session_options(),
            [(_PROVIDER, options)],
            enable_fallback=False,
        )
        # Without its libraries, onnxruntime only warns, and takes the CPU.
        if _PROVIDER not in session.get_providers():
            raise DeviceError("onnxruntime could not load its CUDA provider")

        def run(inputs: Mapping[str, Array]) -> list[Array]:
            with RECORDING:  # it may wait for the whole GPU, which would spoil a recording
                return session.run(None, inputs)

        return run

    def to_host(self, array: Array) -> Array:
        return array.get()

    def free_memory(self) -> None:
        """Wait for every lane, and drop its recordings. The caller must hold none."""
        with self._freeing:
            recorders = [self._idle.get() for _ in range(self.lanes)]
            try:
                with RECORDING:
                    for recorder in recorders:
                        recorder.clear()
                    cupy.get_default_memory_pool().free_all_blocks()
            finally:
                for recorder in recorders:
                    self._idle.put(recorder)

    def is_alive(self) -> bool:
        """A fault such as a bad address is sticky: each later call on the context fails too."""
        try:
            with self.lane():
                cupy.cuda.get_current_stream().synchronize()
        except cupy.cuda.runtime.CUDARuntimeError:
            return False
        return True

    def _replay(self, function: Callable[..., Any], *arrays: Array) -> Any:
        return self._held.recorder.run(function, *arrays)
