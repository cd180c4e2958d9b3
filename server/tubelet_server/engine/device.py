"""What differs between the CPU and the GPU: memory and launching."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, Protocol

import onnx

from tubelet_server.engine.kernels import Array

Grid = tuple[int, int, int]
Kernel = Callable[..., None]
# Runs a graph on named inputs. The outputs are good until the same thread's next call.
Network = Callable[[Mapping[str, Array]], list[Array]]


class Device(Protocol):
    xp: Any  # the array module: NumPy or CuPy
    dtype: Any  # of pixels, features and pooled regions. Boxes and scores are always float32
    span: int  # neighbouring elements for each grid position of a kernel
    # The head takes this many real regions at a time. None: all at once, padding included.
    regions_per_pass: int | None

    def launch(self, kernel: Kernel, grid: Grid, *arguments: object) -> None: ...

    def load(self, graph: onnx.ModelProto) -> Network: ...

    def repeated(self, function: Callable[..., Any]) -> Callable[..., Any]:
        """Return the fastest way to call a function of arrays again and again."""

    def upload(self, frames: Sequence[Array]) -> Iterator[Array]:
        """Yield the frames (H, W, 3) in their order, in stacks (N, H, W, 3) on the device."""

    def to_host(self, array: Array) -> Array: ...
