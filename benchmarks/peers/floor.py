"""What the served figures could come down to: a model's layers alone, and the engine alone."""

from collections.abc import Sequence
from copy import deepcopy
from pathlib import Path
from typing import Any

import torch
from torch import nn
from torchvision.models.detection import FasterRCNN

from benchmarks.peers.rivals import Load, Peer
from benchmarks.peers.scenes import Frame
from tubelet_export.model.frames import as_tensor
from tubelet_server.engine import Engine, EngineInput
from tubelet_server.engine.cpu import CORES
from tubelet_server.model_file import read_model

_GPU_BATCH = 8


@torch.no_grad()
def floor(model: FasterRCNN, ranks: Sequence[int | None], frame: Frame, device: str) -> Peer:
    """Replay each layer on the input that it has for `frame`: in fp32, or fp16 on a GPU."""
    model, calls = deepcopy(model), []
    layers = [part for part in model.modules() if isinstance(part, nn.Conv2d | nn.Linear)]
    hooks = [
        layer.register_forward_pre_hook(lambda layer, inputs: calls.append((layer, inputs[0])))
        for layer in layers
    ]
    model([as_tensor(frame)])
    for hook in hooks:
        hook.remove()

    load = Load(CORES) if device == "cpu" else Load(batch=_GPU_BATCH)
    dtype = torch.float32 if device == "cpu" else torch.float16
    cut = dict(zip(model.roi_heads.box_head.children(), ranks, strict=False))
    steps = []
    for layer, seen in calls:
        if rank := cut.get(layer):
            sides = layer.in_features, rank, layer.out_features
            layer = nn.Sequential(nn.Linear(*sides[:2], bias=False), nn.Linear(*sides[1:]))
        layout = torch.channels_last if seen.ndim == 4 else torch.contiguous_format
        inputs = torch.cat([seen] * load.batch).to(device, dtype).contiguous(memory_format=layout)
        steps.append((layer.to(device, dtype, memory_format=torch.channels_last), inputs))

    @torch.no_grad()
    def replay(frames: Sequence[Frame]) -> list[Any]:
        for layer, inputs in steps:
            last = layer(inputs)
        return [last.cpu()] * len(frames)  # the copy waits for the GPU

    return Peer("floor", replay, load)


def engine(path: Path) -> Peer:
    """From frames in the host's memory to their candidate boxes there, on the GPU."""
    held = Engine(read_model(path), "cuda")
    load = Load(held.lanes, held.max_batch)
    return Peer("engine", lambda frames: held.detect(list(map(EngineInput, frames))), load)
