"""Rewrites a model's wide 3 x 3 convolutions to take a quarter of the multiplications.

This is Winograd's F(4 x 4, 3 x 3), as Lavin and Gray apply it (Fast Algorithms for Convolutional
Neural Networks, 2015). It is exact algebra, so only rounding changes. onnxruntime's CPU has direct
convolutions alone, but its matrix products are fast, and each step here is one.
"""

from collections.abc import Iterator

import numpy as np
import onnx
from numpy.typing import NDArray
from onnx import numpy_helper

from tubelet_server.engine.cut import attributes

# With fewer channels, the transforms cost what the products save. With fewer cells in a map, so
# does reading filters of four times the size.
_FEWEST_CHANNELS = 256
_FEWEST_CELLS = 800
_OUT, _IN = 4, 6  # a tile's side in the output, and in the input that it needs

# A convolution multiplies two polynomials: evaluate both at six points (the last is infinity),
# multiply there, and interpolate.
_POINTS = np.array([0, 1, -1, 2, -0.5])


def _evaluation(terms: int) -> NDArray[np.float64]:
    return np.vstack([np.vander(_POINTS, terms, increasing=True), np.eye(terms)[-1]])


def _both_axes(transform: NDArray[np.floating]) -> NDArray[np.float32]:
    return np.kron(transform, transform).astype(np.float32)


_FROM_FILTER = _both_axes(_evaluation(3))  # (36, 9)
_FROM_INPUT = _both_axes(np.linalg.inv(_evaluation(_IN)).T)  # (36, 36)
_TO_OUTPUT = _both_axes(_evaluation(_OUT).T)  # (16, 36)

# The first Gather lists each tile's pixels, (36, tiles), and the second puts the tiles' outputs
# back in place. Both work on rows of C channels.
_CONVOLVE = """
convolve (float[B, C, H, W] x, float[36, C, K] filters, float[K] bias) => (float[B, K, H, W] y)
<int64 zero = {0}, int64 one = {1}, int64 two = {2}, int64 three = {3}, int64 four = {4},
 int64[1] any = {-1}, int64[2] flat = {36, -1}, int64[6] six = {0, 1, 2, 3, 4, 5},
 int64[1] first = {0}, int64[2] spatial = {1, 2}, int64[2] ones = {1, 1},
 int64[2] last1 = {1, 2}, int64[1] last = {1}, int64[3] last3 = {1, 2, 3},
 int64[4] last4 = {1, 2, 3, 4}, int64[1] count = {36}>
{
    pixels = Transpose <perm = [0, 2, 3, 1]> (x)
    sides = Shape <start = 1, end = 3> (pixels)
    channels = Shape <start = 3> (pixels)
    outputs = Shape (bias)
    shape = Shape (pixels)
    frames = Gather (shape, zero)
    rounded = Add (sides, three)
    grid = Div (rounded, four)
    covered = Mul (grid, four)
    padded_sides = Add (covered, two)
    spare = Sub (covered, sides)
    after = Add (spare, one)
    pads = Concat <axis = 0> (ones, after)
    padded = Pad (pixels, pads, "", spatial)
    row_shape = Concat <axis = 0> (any, channels)
    rows = Reshape (padded, row_shape)

    height = Gather (padded_sides, zero)
    width = Gather (padded_sides, one)
    bottom = Gather (covered, zero)
    right = Gather (covered, one)
    each_frame = Range (zero, frames, one)
    frame = Unsqueeze (each_frame, last1)
    each_top = Range (zero, bottom, four)
    top = Unsqueeze (each_top, last)
    left = Range (zero, right, four)
    down = Unsqueeze (six, last4)
    across = Unsqueeze (six, last3)
    frame_top = Mul (frame, height)
    tile_top = Add (frame_top, top)
    line = Add (tile_top, down)
    line_start = Mul (line, width)
    column = Add (left, across)
    sources = Add (line_start, column)
    tiles = Gather (rows, sources)

    flat_tiles = Reshape (tiles, flat)
    evaluated = MatMul (from_input, flat_tiles)
    by_point_shape = Concat <axis = 0> (count, any, channels)
    by_point = Reshape (evaluated, by_point_shape)
    products = MatMul (by_point, filters)
    flat_products = Reshape (products, flat)
    interpolated = MatMul (to_output, flat_products)
    result_shape = Concat <axis = 0> (any, outputs)
    results = Reshape (interpolated, result_shape)

    tile_rows = Gather (grid, zero)
    tile_columns = Gather (grid, one)
    per_frame = Mul (tile_rows, tile_columns)
    per_place = Mul (per_frame, frames)
    per_line = Mul (per_place, four)
    y_end = Gather (sides, zero)
    x_end = Gather (sides, one)
    each_y = Range (zero, y_end, one)
    ys = Unsqueeze (each_y, last)
    xs = Range (zero, x_end, one)
    y_tile = Div (ys, four)
    y_place = Mod (ys, four)
    x_tile = Div (xs, four)
    x_place = Mod (xs, four)
    by_frame = Mul (frame, per_frame)
    by_y_tile = Mul (y_tile, tile_columns)
    by_y_place = Mul (y_place, per_line)
    by_x_place = Mul (x_place, per_place)
    by_y = Add (by_y_tile, by_y_place)
    by_x = Add (x_tile, by_x_place)
    by_line = Add (by_frame, by_y)
    places = Add (by_line, by_x)
    placed = Gather (results, places)
    biased = Add (placed, bias)
    y = Transpose <perm = [0, 3, 1, 2]> (biased)
}
"""


def with_winograd(model: onnx.ModelProto, pixels: int) -> onnx.ModelProto:
    """Return a model that computes the same, faster. pixels: of a usual frame, after resizing."""
    weights = _weights(model.graph)
    chosen = {
        node.output[0]
        for node, stride in _with_strides(model.graph)
        if pixels >= _FEWEST_CELLS * stride**2 and _is_plain_and_wide(node, weights)
    }
    if not chosen:
        return model
    rewritten = onnx.ModelProto()
    rewritten.CopyFrom(model)
    graph = rewritten.graph
    del graph.node[:]
    added: dict[str, NDArray[np.float32]] = {"from_input": _FROM_INPUT, "to_output": _TO_OUTPUT}
    steps = onnx.parser.parse_graph(_CONVOLVE)
    graph.initializer.extend(steps.initializer)
    for node in model.graph.node:
        if node.output[0] not in chosen:
            graph.node.append(node)
            continue
        source, weight, *bias = filter(None, node.input)
        outputs, inputs = weights[weight].dims[:2]
        names = {"x": source, "y": node.output[0], "filters": f"{weight}/filters"}
        names["bias"] = bias[0] if bias else f"{weight}/no_bias"
        if names["filters"] not in added:  # an RPN uses one filter on every level
            taps = numpy_helper.to_array(weights[weight]).transpose(2, 3, 1, 0).reshape(9, -1)
            added[names["filters"]] = (_FROM_FILTER @ taps).reshape(-1, inputs, outputs)
        if not bias:
            added[names["bias"]] = np.zeros(outputs, np.float32)
        for step in steps.node:
            own = names.setdefault(step.output[0], f"{node.output[0]}/{step.output[0]}")
            graph.node.append(step)
            graph.node[-1].input[:] = [names.get(name, name) for name in step.input]
            graph.node[-1].output[:] = [own]
    graph.initializer.extend(numpy_helper.from_array(value, name) for name, value in added.items())
    return rewritten


def _weights(graph: onnx.GraphProto) -> dict[str, onnx.TensorProto]:
    """By the name that nodes read them under: weights stored in fp16 stand behind a Cast."""
    weights = {weight.name: weight for weight in graph.initializer}
    casts = (node for node in graph.node if node.op_type == "Cast" and node.input[0] in weights)
    return weights | {node.output[0]: weights[node.input[0]] for node in casts}


def _with_strides(graph: onnx.GraphProto) -> Iterator[tuple[onnx.NodeProto, int]]:
    """Yield each node that depends on the pixels, with the pixels per cell of its finest input."""
    strides = {"pixels": 1}
    for node in graph.node:
        known = [strides[name] for name in node.input if name in strides]
        if known and node.op_type != "Shape":
            yield node, min(known)
            step = attributes(node).get("strides", [1])[0]
            strides.update(dict.fromkeys(node.output, min(known) * step))


def _is_plain_and_wide(node: onnx.NodeProto, weights: dict[str, onnx.TensorProto]) -> bool:
    if node.op_type != "Conv" or node.input[1] not in weights:
        return False
    outputs, inputs, *window = weights[node.input[1]].dims
    plain = {"group": 1, "strides": [1, 1], "dilations": [1, 1]}
    found = plain | attributes(node)
    return (
        window == [3, 3]
        and min(outputs, inputs) >= _FEWEST_CHANNELS
        and found.get("pads") == [1, 1, 1, 1]
        and all(found[name] == value for name, value in plain.items())
    )
