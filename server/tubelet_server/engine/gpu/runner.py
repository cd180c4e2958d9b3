"""Runs a plan on the GPU: a few batch sizes, a self-check, and recovery from faults."""

import ctypes.util
import logging
import re
from collections.abc import Callable, Sequence
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from tubelet.errors import DeviceError
from tubelet_server.boxes import Candidates
from tubelet_server.engine.inputs import EngineInput
from tubelet_server.engine.plan import CutPlan, WholePlan
from tubelet_server.engine.self_check import agrees_with_reference
from tubelet_server.model_file import ModelFile

log = logging.getLogger(__name__)

# Each size costs a recording, so others are made up of these: 11 frames run as 8, 2 and 1.
BATCH_SIZES = (16, 8, 4, 2, 1)

# As worded by CuPy, the driver, onnxruntime, cuBLAS and cuDNN.
_OUT_OF_MEMORY = re.compile(
    "out.?of.?memory|failed to allocate|alloc(ation)?_failed", re.IGNORECASE
)


def gpu_is_expected() -> bool:
    """Tell whether `[cuda]` is installed on a machine with an NVIDIA GPU, working or not."""
    if find_spec("cupy") is None:
        return False
    return any(Path("/dev").glob("nvidia[0-9]*")) or any(
        ctypes.util.find_library(driver) for driver in ("cuda", "nvcuda")
    )


def open_cuda() -> Any:
    try:
        from tubelet_server.engine.gpu.cuda import Cuda
    except ModuleNotFoundError as error:
        raise DeviceError(f"{error.name} is missing: install tubelet[cuda]") from error
    return Cuda()


class GpuRunner:
    def __init__(self, model: ModelFile, open_device: Callable[[], Any] = open_cuda) -> None:
        self.fallback = False
        self.max_batch = BATCH_SIZES[0]
        try:
            self._start(model, open_device)
        except Exception as error:
            reason = str(error).strip().partition("\n")[0]
            raise DeviceError(
                f"CUDA cannot be used ({reason}). To run on the CPU, pass --device cpu."
            ) from error

    def close(self) -> None:
        self._device.free_memory()

    def _start(self, model: ModelFile, open_device: Callable[[], Any]) -> None:
        self._device = open_device()
        self.lanes: int = self._device.lanes
        try:
            with self._device.lane():
                self._plan: CutPlan | WholePlan = CutPlan(model, self._device)
                fault = "" if agrees_with_reference(self._plan, model) else "its boxes differ"
        except Exception as error:
            fault = repr(error)
        if fault:
            self._device.free_memory()
            self._plan = WholePlan(model, self._device.load_whole(model.graph))
            if not agrees_with_reference(self._plan, model):
                raise DeviceError("its results differ from the CPU's, even in fp32")
            self.fallback = True
            log.error(
                "the GPU's fast path failed its check against the CPU (%s); "
                "serving %s uncut in fp32, which is slower",
                fault,
                model.name,
            )

    def __call__(self, frames: Sequence[EngineInput], min_score: float) -> list[Candidates]:
        found: list[Candidates] = []
        retried = False
        while waiting := frames[len(found) :]:
            size = next(size for size in BATCH_SIZES if size <= min(len(waiting), self.max_batch))
            try:
                with self._device.lane():
                    found += self._plan(waiting[:size], min_score)
                continue
            except Exception as error:
                if not self._device.is_alive():
                    raise DeviceError(f"the GPU has failed: {error}") from error
                if not _OUT_OF_MEMORY.search(f"{type(error).__name__} {error}"):
                    raise
                if size == 1 and retried:
                    raise MemoryError("the GPU has too little free memory for one frame") from error
            # Outside the handler, whose traceback still held the failed batch's arrays.
            self._device.free_memory()
            retried = size == 1
            self.max_batch = max(size // 2, 1)
            log.warning("out of GPU memory: batches now hold at most %d frames", self.max_batch)
        return found
