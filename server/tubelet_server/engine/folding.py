"""Applies the head's first layer before RoIAlign, where that is less work. For the CPU.

Both are linear, so their order is free. Pooling first costs one product with the layer for each
region. The layer first costs one for each cell of the map that any region touches, and leaves only
weighted sums. A coarse map has far fewer cells than regions.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import onnx
from numba import float32, int64, uint64
from onnx import TensorProto, helper, numpy_helper

from tubelet_server.compiling import compiled
from tubelet_server.engine import kernels, ops
from tubelet_server.engine.cut import Cut, attributes, between
from tubelet_server.engine.device import Device
from tubelet_server.engine.kernels import Array, sample, window_of

_WORTH_IT = 0.85  # cells for each region, at most: the sums cost something too


class Folding(NamedTuple):
    project: onnx.ModelProto  # cells (N, C) -> (N, S * S * R): what each adds through each window
    rest: onnx.ModelProto  # rows (B * P, R), proposals, sizes -> scores, boxes


def fold(parts: Cut, usual_pixels: int) -> Folding | None:
    """Split the head, or return None if it does not begin with a plain layer, or would not gain."""
    pooling, graph = parts.pooling, parts.head.graph
    stride, *coarser = pooling.strides
    regions = parts.propose["count"] if parts.propose else np.inf
    if pooling.mode != "align" or coarser or usual_pixels / stride**2 > regions:
        return None
    makers = {name: node for node in graph.node for name in node.output}
    layer = next(node for node in graph.node if node.op_type == "Gemm")
    flatten, cast = makers[layer.input[0]], makers.get(layer.input[1])
    name = cast.input[0] if cast and cast.op_type == "Cast" else layer.input[1]
    stored = next((weight for weight in graph.initializer if weight.name == name), None)
    is_plain = flatten.op_type == "Reshape" and flatten.input[0] == graph.input[0].name
    if not (is_plain and stored and attributes(layer).get("transB")):
        return None
    weights = numpy_helper.to_array(stored)
    by_channel = weights.reshape(len(weights), pooling.size**2, -1).transpose(2, 1, 0)
    product = helper.make_graph(
        [helper.make_node("MatMul", ["cells", "weights"], ["shares"])],
        "project",
        [_matrix("cells")],
        [_matrix("shares")],
        [numpy_helper.from_array(by_channel.reshape(len(by_channel), -1).astype("f4"), "weights")],
    )
    versions = {"ir_version": parts.head.ir_version, "opset_imports": parts.head.opset_import}
    return Folding(helper.make_model(product, **versions), _after(parts.head, layer.name))


def _after(head: onnx.ModelProto, layer_name: str) -> onnx.ModelProto:
    """Return the head from the layer's bias on."""
    rest = onnx.ModelProto()
    rest.CopyFrom(head)
    layer = next(node for node in rest.graph.node if node.name == layer_name)
    layer.CopyFrom(helper.make_node("Sum", ["rows", *layer.input[2:]], layer.output))
    rest.graph.input.append(_matrix("rows"))
    return between(rest, ["rows", "proposals", "sizes"], ["scores", "boxes"])


def _matrix(name: str) -> onnx.ValueInfoProto:
    return helper.make_tensor_value_info(name, TensorProto.FLOAT, [None, None])


class FoldedHead:
    def __init__(self, folding: Folding, parts: Cut, device: Device) -> None:
        self._project, self._rest = map(device.load, folding)
        self._pooling = parts.pooling
        # A warm-up frame takes one way or the other, so each is compiled here.
        channels = folding.project.graph.initializer[0].dims[0]
        maps, regions = np.zeros((1, 1, 1, channels), np.float32), np.zeros((1, 2, 4), np.float32)
        self(maps, regions, np.ones((1, 2), np.float32))
        ops.roi_pool(device, regions, [maps], parts.pooling)

    def __call__(self, maps: Array, regions: Array, sizes: Array) -> list[Array] | None:
        """Return the head's scores and boxes, or None where pooling first is less work.

        maps: (B, H, W, C). regions: (B, P, 4).
        """
        size, (stride,) = self._pooling.size, self._pooling.strides
        down, across, touched = _reach(
            regions, maps.shape[1], maps.shape[2], np.float32(stride), size,
            self._pooling.sampling_ratio,
        )  # fmt: skip
        if touched.sum() > _WORTH_IT * regions[..., 0].size:
            return None
        (shares,) = self._project({"cells": maps[touched]})
        places = (touched.cumsum() - 1).reshape(touched.shape)
        rows = _gather(shares.reshape(len(shares), size, size, -1), places, down, across)
        return self._rest({"rows": rows, "proposals": regions, "sizes": sizes})


def _compiled(function: Callable[..., Any]) -> Callable[..., Any]:
    function.__qualname__ += f"_{kernels.CHECKSUM}"  # it takes helpers from there
    return compiled(function)


@_compiled
def _reach(
    regions: Array, height: int, width: int, stride: Any, size: int, ratio: int
) -> tuple[Array, Array, Array]:
    """Return the weight in each window of each row (B, P, S, H) and column (B, P, S, W) of the map,
    and which cells (B, H, W) have any.
    """
    frames, count, _ = regions.shape
    down = np.zeros((frames, count, size, height), np.float32)
    across = np.zeros((frames, count, size, width), np.float32)
    touched = np.zeros((frames, height, width), np.bool_)
    for frame in range(frames):
        for region in range(count):
            x1, y1, x2, y2 = regions[frame, region]
            top, bottom = _spread(y1 / stride, y2 / stride, ratio, down[frame, region])
            left, right = _spread(x1 / stride, x2 / stride, ratio, across[frame, region])
            for y in range(top, bottom + 1):
                for x in range(left, right + 1):
                    touched[frame, y, x] = True
    return down, across, touched


@_compiled
def _spread(low: Any, high: Any, ratio: int, weights: Array) -> tuple[int, int]:
    """Add one side's samples into `weights` (S, length). Return the first and the last cell."""
    size, length = weights.shape
    least, most = length, 0
    for window in range(size):
        start, step, count = window_of(low, high, window, size, ratio)
        for index in range(count):
            first, second, first_share, second_share = sample(start, step, index, count, length)
            weights[window, first] += first_share
            weights[window, second] += second_share
            least, most = min(least, int64(first)), max(most, int64(second))
    return least, most


@_compiled
def _gather(shares: Array, places: Array, down: Array, across: Array) -> Array:
    """Sum `shares` (N, S, S, R) over each region's windows, to (B * P, R).

    places: (B, H, W), each touched cell's row in `shares`.
    """
    frames, count, size, height = down.shape
    rows = np.zeros((frames * count, shares.shape[3]), np.float32)
    columns = np.empty(across.shape[3], np.int64)
    # Window by window, so that its shares stay in the cache from one region to the next.
    for i in range(size):
        for j in range(size):
            for row in range(frames * count):
                frame, region, found = row // count, row % count, 0
                for x in range(len(columns)):
                    columns[found] = x
                    found += across[frame, region, j, x] != 0
                for y in range(height):
                    if down[frame, region, i, y] == 0:
                        continue
                    for index in range(found):
                        x = columns[index]
                        weight = float32(down[frame, region, i, y] * across[frame, region, j, x])
                        place = uint64(places[frame, y, x])
                        for unit in range(rows.shape[1]):
                            rows[row, unit] += weight * shares[place, i, j, unit]
    return rows
