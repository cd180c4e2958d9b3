"""Mixed precision: which type, and for which layers."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from typing import Any

import torch
from torch.overrides import TorchFunctionMode

_TYPES = {"bf16": torch.bfloat16, "fp16": torch.float16}


def chosen_precision(asked: str, device: torch.device) -> str:
    """With "auto", half precision wherever the hardware has it."""
    if asked != "auto":
        return asked
    if device.type == "cuda":
        return "bf16" if torch.cuda.is_bf16_supported(including_emulation=False) else "fp16"
    return "bf16" if torch.cpu._is_avx512_bf16_supported() else "fp32"


@contextmanager
def computing_in(precision: str, device: torch.device) -> Iterator[None]:
    if precision == "fp32":
        yield
        return
    exceptions = _WholeDepthwise() if device.type == "cpu" else nullcontext()
    with torch.autocast(device.type, _TYPES[precision]), exceptions:
        yield


class _WholeDepthwise(TorchFunctionMode):
    """Keeps depthwise convolutions that learn in fp32.

    oneDNN takes up to ten times as long for their gradients in bf16: half of a MobileNet's step.
    """

    def __torch_function__(
        self, function: Callable[..., Any], _types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        if function is torch.conv2d and args[1].shape[1] == 1 and args[1].requires_grad:
            with torch.autocast("cpu", enabled=False):
                return function(args[0].float(), *args[1:]).to(args[0].dtype)
        return function(*args, **kwargs or {})
