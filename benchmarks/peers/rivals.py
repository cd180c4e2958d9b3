"""The peers, called in this process on frames that are already decoded."""

import warnings
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from copy import deepcopy
from functools import cache, partial
from pathlib import Path
from typing import Any, NamedTuple

import onnxruntime
import torch
from torchvision.models.detection import FasterRCNN

from benchmarks.peers.scenes import Frame
from tubelet_export.model.from_torchvision import torchvision_detections
from tubelet_server.boxes import Candidates
from tubelet_server.engine.cpu import CORES


class Load(NamedTuple):
    """How a peer spends the machine: workers side by side, each with a share of the cores."""

    workers: int = 1
    batch: int = 1

    def __str__(self) -> str:
        workers = f", {self.workers} workers" if self.workers > 1 else ""
        return workers + (f", batches of {self.batch}" if self.batch > 1 else "")


class Peer(NamedTuple):
    name: str
    detect: Callable[[Sequence[Frame]], list[Any]]  # one batch
    load: Load

    def warm_up(self, frames: Sequence[Frame]) -> None:
        """Compile on one worker, then let each make its own plans."""
        self(frames[: self.load.batch])
        if self.load.workers > 1:
            self(frames[: self.load.batch * self.load.workers])

    def __call__(self, frames: Sequence[Frame]) -> list[Any]:
        workers, size = self.load
        batches = [frames[start : start + size] for start in range(0, len(frames), size)]
        return [found for batch in _pool(workers).map(self.detect, batches) for found in batch]


@cache
def _pool(workers: int) -> ThreadPoolExecutor:
    """Threads that last, since torch keeps its convolutions' plans for each thread."""
    return ThreadPoolExecutor(workers, None, torch.set_num_threads, (CORES // workers,))


def peers(model: FasterRCNN, device: str, exported: Path, frame: Frame) -> Iterator[Peer]:
    """Yield every setting worth trying. The first is torchvision as it comes: the reference."""
    side_by_side = Load(CORES if device == "cpu" else 2)
    if device == "cpu":
        # Where bfloat16 is emulated, it is several times slower than fp32.
        halvings = ("", "head", "all") if torch.ops.mkldnn._is_mkldnn_bf16_supported() else ("",)
        half, loads, compiled_loads = (
            "bfloat16",
            [Load(), side_by_side, Load(batch=2)],
            [side_by_side],
        )
    else:
        half, loads = "float16", [Load(), Load(batch=8), Load(2, 8)]
        halvings, compiled_loads = ("head", "all"), loads[:2]
    yield Peer(
        "torchvision", _in_full_precision(_torch(deepcopy(model).to(device), device)), Load()
    )

    for compiled in (False, True):
        for halved in halvings:
            tuned = deepcopy(model).to(device, memory_format=torch.channels_last)
            parts = {"head": [tuned.roi_heads.box_head]}
            parts["all"] = [*parts["head"], tuned.backbone, tuned.rpn.head]
            for part in parts.get(halved, ()):
                _run_in(part, getattr(torch, half))
            if compiled:
                # The rest has shapes that depend on the data, and breaks the graph at each step.
                for part in (tuned.backbone, tuned.rpn.head):
                    options = {"freezing": True, "cpp.dynamic_threads": True}
                    part.compile(dynamic=False, options=options)
            name = "torchvision, channels last" + ", compiled" * compiled
            name += {"": "", "head": f", {half} head", "all": f", {half}"}[halved]
            for load in compiled_loads if compiled else loads:
                yield Peer(f"{name}{load}", _torch(tuned, device), load)

    if not exported.exists():
        _export(model, frame, exported)
    for load in (Load(), side_by_side):
        yield Peer(f"onnxruntime{load}", _onnxruntime(exported, device, load), load)


def _in_full_precision(detect: Callable[..., Any]) -> Callable[..., Any]:
    """By default, a GPU rounds a convolution's inputs to TF32."""
    return torch.backends.cudnn.flags(enabled=True, allow_tf32=False)(detect)


def _run_in(part: torch.nn.Module, dtype: torch.dtype) -> None:
    """Faster than autocast, which converts the weights on every call. Boxes stay in fp32."""

    def convert(values: Any, to: torch.dtype) -> Any:
        return torch.utils._pytree.tree_map(lambda value: value.to(to), values)

    part.to(dtype)
    part.register_forward_pre_hook(lambda _, inputs: convert(inputs, dtype))
    part.register_forward_hook(lambda _, __, outputs: convert(outputs, torch.float32))


def _tensor(frame: Frame, device: str = "cpu") -> torch.Tensor:
    return torch.tensor(frame, device=device).permute(2, 0, 1).div(255)


def _torch(model: FasterRCNN, device: str) -> Callable[[Sequence[Frame]], list[Candidates]]:
    @torch.no_grad()
    def detect(frames: Sequence[Frame]) -> list[Candidates]:
        return list(map(torchvision_detections, model([_tensor(one, device) for one in frames])))

    return detect


def _export(model: FasterRCNN, frame: Frame, path: Path) -> None:
    """As torchvision's own tests export it."""
    with warnings.catch_warnings(action="ignore"), torch.no_grad():
        torch.onnx.export(
            deepcopy(model),
            ([_tensor(frame)],),
            path,
            input_names=["image"],
            dynamic_axes={"image": [1, 2]},
            opset_version=17,
            dynamo=False,
        )


def _onnxruntime(path: Path, device: str, load: Load) -> Callable[[Sequence[Frame]], list[Any]]:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = CORES // load.workers, 3
    provider = f"{device.upper()}ExecutionProvider"
    session = onnxruntime.InferenceSession(path, options, providers=[provider])
    if provider not in session.get_providers():
        raise RuntimeError(f"onnxruntime could not load its {provider}")
    run = partial(session.run, None)

    def detect(frames: Sequence[Frame]) -> list[Candidates]:
        outputs = (run({"image": _tensor(frame).contiguous().numpy()}) for frame in frames)
        return [Candidates(boxes, scores, labels - 1) for boxes, labels, scores in outputs]

    return detect
