"""Chooses the device, and runs batches on it."""

from collections.abc import Sequence

from tubelet.errors import InputError, ModelError
from tubelet_server.boxes import Candidates
from tubelet_server.engine.cpu import CORES
from tubelet_server.engine.cpu_runner import CpuRunner
from tubelet_server.engine.gpu.runner import GpuRunner, gpu_is_expected
from tubelet_server.engine.inputs import EngineInput, check_input
from tubelet_server.model_file import ModelFile


class Engine:
    """Warm once built. `lanes` threads may call `detect` at the same time."""

    def __init__(self, model: ModelFile, device: str = "auto", cores: int | None = None) -> None:
        if device not in ("auto", "cuda", "cpu"):
            raise InputError(f"the device must be auto, cuda or cpu, not {device!r}")
        self.model = model
        self.device = device if device != "auto" else "cuda" if gpu_is_expected() else "cpu"
        on_gpu = self.device == "cuda"
        if on_gpu and model.info.int8:
            raise ModelError(
                f"the model {model.name} was exported with --int8, which is for a CPU. "
                "Pass --device cpu, or export it without --int8: the GPU runs in fp16."
            )
        self._runner = GpuRunner(model) if on_gpu else CpuRunner(model, cores or CORES)
        self.lanes = self._runner.lanes
        # True where the GPU's fast path failed its check, and the uncut file is served instead.
        self.fallback = self._runner.fallback

    @property
    def max_batch(self) -> int:
        """The most frames worth one call. It falls if the GPU runs out of memory."""
        return self._runner.max_batch

    def check(self, frame: EngineInput) -> None:
        """Raise InputError for a frame that `detect` cannot take, before it joins a batch."""
        check_input(frame, self.model.info)

    def detect(self, frames: Sequence[EngineInput]) -> list[Candidates]:
        """Return each frame's boxes before NMS. The frames must share one padded size."""
        info = self.model.info
        if len({info.preprocessing.padded(*frame.pixels.shape[:2]) for frame in frames}) > 1:
            raise ValueError("the frames of a batch must share one padded size")
        return self._runner(frames, info.thresholds.score) if frames else []

    def close(self) -> None:
        self._runner.close()
