"""This process's device, and its place among those that `torchrun` started."""

import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import timedelta
from typing import Any

import torch
from torch import Tensor, distributed, nn

from tubelet.errors import DeviceError, TubeletError

_PATIENCE = timedelta(hours=6)  # the others wait while the leader checks every image


@dataclass(frozen=True)
class Team:
    device: torch.device
    rank: int = 0
    size: int = 1

    @property
    def leads(self) -> bool:
        """The leader alone prints and writes files."""
        return self.rank == 0

    def from_leader[Value](self, work: Callable[[], Value]) -> Value:
        """Do the work once, and give everyone its result, or its refusal."""
        if self.size == 1:
            return work()
        outcome: list[Any] = [None, None]
        if self.leads:
            try:
                outcome[0] = work()
            except TubeletError as error:
                outcome[1] = str(error)
        distributed.broadcast_object_list(outcome)
        result, refusal = outcome
        if refusal is not None:
            raise TubeletError(refusal)
        return result

    def mean(self, values: Tensor) -> Tensor:
        if self.size > 1:
            distributed.all_reduce(values)
        return values / self.size

    def gather[Value](self, value: Value) -> list[Value]:
        values = [value] * self.size
        if self.size > 1:
            distributed.all_gather_object(values, value)
        return values

    def share_statistics(self, model: nn.Module) -> None:
        """Give everyone the leader's batch norm statistics, which each has from its own frames."""
        for buffer in model.buffers() if self.size > 1 else ():
            distributed.broadcast(buffer, 0)


@contextmanager
def join_team(device_name: str) -> Iterator[Team]:
    device = _device(device_name, int(os.environ.get("LOCAL_RANK", 0)))
    if not distributed.is_torchelastic_launched():
        yield Team(device)
        return
    distributed.init_process_group("nccl" if device.type == "cuda" else "gloo", timeout=_PATIENCE)
    try:
        yield Team(device, distributed.get_rank(), distributed.get_world_size())
    finally:
        distributed.destroy_process_group()


def _device(name: str, index: int) -> torch.device:
    if name == "cpu" or (name == "auto" and not torch.cuda.is_available()):
        return torch.device("cpu")
    if index >= torch.cuda.device_count():
        raise DeviceError(
            f"training needs GPU {index}, but torch sees {torch.cuda.device_count()} GPU(s). "
            "Check the driver and torch's build, or use --device cpu."
        )
    torch.cuda.set_device(index)
    return torch.device("cuda", index)
