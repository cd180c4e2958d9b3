"""The two stretches of the detector that lie around the custom ops, each traced on its own."""

import logging
import warnings
from copy import deepcopy
from typing import Any

import onnx
import torch
from torch import Tensor, nn
from torch.export import Dim

from tubelet_export.graph.functions import OPSET
from tubelet_export.model.detector import Detector
from tubelet_export.model.frames import Frames
from tubelet_export.model.head import BoxHead


class _Trunk(nn.Module):
    """Pixels to the maps that are pooled (channels last) and the RPN's ranked boxes."""

    def __init__(self, detector: Detector) -> None:
        super().__init__()
        self.detector = detector

    def forward(self, pixels: Tensor, sizes: Tensor) -> tuple[Tensor, ...]:
        features = self.detector.features(pixels)
        pooled = features[: len(self.detector.pooling.strides)]
        maps = tuple(feature.permute(0, 2, 3, 1) for feature in pooled)
        rpn = self.detector.rpn
        if rpn is None:
            return maps
        return *maps, *rpn.rank(rpn.predict(features), features, Frames(pixels, sizes))


class _Head(nn.Module):
    """The box head on channels-last input, which is the order that pooling writes fastest."""

    def __init__(self, head: BoxHead, size: int) -> None:
        super().__init__()
        self.head = deepcopy(head)
        self.transposes = len(head.convolutions) > 0
        if not self.transposes:
            # Reordering the first layer's columns once saves a transpose for every frame.
            first = next(m for m in self.head.layers.modules() if isinstance(m, nn.Linear))
            columns = first.weight.detach().unflatten(1, (-1, size, size))
            first.weight = nn.Parameter(columns.permute(0, 2, 3, 1).flatten(1).contiguous())

    def forward(self, pooled: Tensor, proposals: Tensor, sizes: Tensor) -> tuple[Tensor, ...]:
        if self.transposes:
            pooled = pooled.permute(0, 1, 4, 2, 3)
        return tuple(self.head(pooled, proposals, sizes))


def trace_trunk(detector: Detector, outputs: list[str]) -> onnx.GraphProto:
    inputs = {"pixels": torch.zeros(2, 3, 256, 320), "sizes": torch.full((2, 2), 256.0)}
    free = {"pixels": (0, 2, 3), "sizes": (0,)}
    return _trace(_Trunk(detector), "trunk", inputs, free, outputs)


def trace_head(detector: Detector, channels: int) -> onnx.GraphProto:
    size = detector.pooling.size
    inputs = {
        "pooled": torch.zeros(2, 3, size, size, channels),
        "proposals": torch.zeros(2, 3, 4),
        "sizes": torch.full((2, 2), 256.0),
    }
    free = {"pooled": (0, 1), "proposals": (0, 1), "sizes": (0,)}
    return _trace(_Head(detector.head, size), "head", inputs, free, ["scores", "boxes"])


def _trace(
    module: nn.Module,
    name: str,
    inputs: dict[str, Tensor],
    free_axes: dict[str, Any],
    outputs: list[str],
) -> onnx.GraphProto:
    """Export `module`, with every inner name under `name/` so that the stages can be joined."""
    logging.getLogger("torch.onnx").setLevel(logging.ERROR)
    with warnings.catch_warnings(action="ignore"), torch.no_grad():
        program = torch.onnx.export(
            module.eval(),
            tuple(inputs.values()),
            input_names=list(inputs),
            output_names=outputs,
            dynamic_shapes={
                key: dict.fromkeys(axes, Dim.DYNAMIC) for key, axes in free_axes.items()
            },
            opset_version=OPSET,
            verbose=False,
        )
    assert program is not None
    graph = program.model_proto.graph
    public = {"", *inputs, *outputs}

    def scoped(inner: str) -> str:
        return inner if inner in public else f"{name}/{inner}"

    for node in graph.node:
        node.name = scoped(node.name)
        node.input[:] = map(scoped, node.input)
        node.output[:] = map(scoped, node.output)
        del node.metadata_props[:]  # stack traces, with this machine's paths
    for weight in graph.initializer:
        weight.name = scoped(weight.name)
        del weight.metadata_props[:]
    return graph
