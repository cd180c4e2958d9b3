"""The engine's GPU: CuPy owns the memory, and kernels and onnxruntime share one stream.

Everything here must be called on the one thread that `gpu_runner.py` keeps for it.
"""

import contextlib
import sys
from collections.abc import Mapping
from typing import Any

import cupy
import numpy as np
import onnx
import onnxruntime
from numba import cuda

from tubelet.errors import DeviceError
from tubelet_server.engine import cuda_launch
from tubelet_server.engine.bound import BoundSession, SessionsByShape
from tubelet_server.engine.cpu import session_options
from tubelet_server.engine.device import Grid, Kernel, Network
from tubelet_server.engine.half import to_half
from tubelet_server.engine.kernels import Array

_PROVIDER = "CUDAExecutionProvider"


class Cuda:
    xp = cupy
    dtype: Any = np.float16
    span = 1
    regions_per_pass: int | None = None

    def __init__(self) -> None:
        with contextlib.redirect_stdout(sys.stderr):  # it prints, and stdout carries results
            onnxruntime.preload_dlls()
        cupy.cuda.runtime.getDeviceCount()  # the plainest error if the driver is at fault
        self._stream = cupy.cuda.Stream(non_blocking=True)
        self._stream.use()
        self._kernel_stream = cuda.external_stream(self._stream.ptr)
        self._caches: list[SessionsByShape] = []

    def launch(self, kernel: Kernel, grid: Grid, *arguments: object) -> None:
        cuda_launch.launch(kernel, grid, arguments, self._kernel_stream)

    def load(self, graph: onnx.ModelProto) -> Network:
        serialized = to_half(graph).SerializeToString()

        def bind() -> BoundSession:
            return BoundSession(self._session(serialized), "cuda", cupy, lambda a: a.data.ptr)

        self._caches.append(SessionsByShape(bind))
        return self._caches[-1].run

    def load_whole(self, graph: onnx.ModelProto) -> Network:
        """Load a model file as it is, to run in fp32 on arrays in the host's memory."""
        session = self._session(graph.SerializeToString())

        def run(inputs: Mapping[str, Array]) -> list[Array]:
            return session.run(None, inputs)

        return run

    def to_host(self, array: Array) -> Array:
        return array.get()

    def free_memory(self) -> None:
        for sessions in self._caches:
            sessions.clear()
        cupy.get_default_memory_pool().free_all_blocks()

    def is_alive(self) -> bool:
        """A fault such as a bad address is sticky: each later call on the context fails too."""
        try:
            self._stream.synchronize()
        except cupy.cuda.runtime.CUDARuntimeError:
            return False
        return True

    def _session(self, serialized: bytes) -> onnxruntime.InferenceSession:
        provider_options = {
            "user_compute_stream": str(self._stream.ptr),
            "cudnn_conv_algo_search": "HEURISTIC",  # the default tries every algorithm
            "arena_extend_strategy": "kSameAsRequested",
            "use_tf32": "0",
        }
        session = onnxruntime.InferenceSession(
            serialized, session_options(), [(_PROVIDER, provider_options)], enable_fallback=False
        )
        # Without its libraries, onnxruntime only warns, and takes the CPU.
        if _PROVIDER not in session.get_providers():
            raise DeviceError("onnxruntime could not load its CUDA provider")
        return session
