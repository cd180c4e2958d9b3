"""ONNX's standard operators, for NumPy and CuPy alike.

Each takes the array module, the node's inputs, and its attributes by name. An attribute that is not
named here is an error, so a graph cannot be misread.
"""

from collections.abc import Callable
from functools import reduce
from typing import Any

import numpy as np
from onnx.helper import tensor_dtype_to_np_dtype

from tubelet_server.engine.kernels import Array

Operator = Callable[..., Any]

# Of these, only the first input is data. The others are shapes, axes or limits, given as lists.
TAKE_SETTINGS = {
    "Clip", "Expand", "Pad", "ReduceMean", "Reshape", "Resize", "Slice", "Squeeze", "TopK",
    "Unsqueeze",
}  # fmt: skip


def channels_last(planes: Array) -> Array:
    return planes.transpose(0, 2, 3, 1)


def channels_first(maps: Array) -> Array:
    return maps.transpose(0, 3, 1, 2)


def _elementwise(function: Operator) -> Operator:
    """CuPy visits elements in the order of their indices, so make that their order in memory."""

    def operator(xp: Any, *arrays: Array, **attributes: Any) -> Array:
        largest = max(arrays, key=np.size)
        if np.ndim(largest) != 4 or largest.strides[1] != largest.itemsize:
            return function(xp, *arrays, **attributes)
        turned = [
            channels_last(each[(None,) * (4 - each.ndim)]) if np.ndim(each) else each
            for each in arrays
        ]
        return channels_first(function(xp, *turned, **attributes))

    return operator


def _ufunc(name: str) -> Operator:
    return lambda xp, *arrays: getattr(xp, name)(*arrays)


def _divide(xp: Any, a: Array, b: Array) -> Array:
    return a / b if a.dtype.kind == "f" else (a - xp.fmod(a, b)) // b  # integers round toward 0


def _clip(xp: Any, x: Array, low: float | None = None, high: float | None = None) -> Array:
    return xp.clip(x, low, high)


def _reshape(_: Any, x: Array, shape: list[int], allowzero: int = 0) -> Array:
    return x.reshape([side if side or allowzero else x.shape[at] for at, side in enumerate(shape)])


def _slice(
    _: Any, x: Array, starts: list[int], ends: list[int], axes: Any = None, steps: Any = None
) -> Array:
    index = [slice(None)] * x.ndim
    for at, axis in enumerate(axes or range(len(starts))):
        index[axis] = slice(starts[at], ends[at], steps[at] if steps else 1)
    return x[tuple(index)]


def _pad(xp: Any, x: Array, pads: list[int], value: Any = None, mode: bytes = b"constant") -> Array:
    sides = list(zip(pads[: x.ndim], pads[x.ndim :], strict=True))
    return xp.pad(x, sides, mode.decode(), constant_values=value or 0)


def _top(
    xp: Any, x: Array, count: list[int], axis: int = -1, largest: int = 1, sorted: int = 1
) -> tuple[Array, Array]:
    x = x.swapaxes(axis, -1)
    order = xp.argsort(-x if largest else x, kind="stable")[..., : count[0]]
    return xp.take_along_axis(x, order, -1).swapaxes(axis, -1), order.swapaxes(axis, -1)


def _gather_nd(xp: Any, x: Array, indices: Array, batch_dims: int = 0) -> Array:
    if batch_dims:
        raise NotImplementedError("GatherND with batch_dims")
    return x[tuple(xp.moveaxis(indices, -1, 0))]


def _softmax(xp: Any, x: Array, axis: int = -1) -> Array:
    powers = xp.exp(x - x.max(axis, keepdims=True))
    return powers / powers.sum(axis, keepdims=True)


def _mean(
    _: Any, x: Array, axes: list[int], keepdims: int = 1, noop_with_empty_axes: int = 0
) -> Array:
    return x.mean(tuple(axes), np.float32, keepdims=bool(keepdims))


_UFUNCS = {
    "Add": "add", "And": "logical_and", "Equal": "equal", "Exp": "exp", "Floor": "floor",
    "Greater": "greater", "GreaterOrEqual": "greater_equal", "Less": "less", "Mul": "multiply",
    "Neg": "negative", "Not": "logical_not", "Reciprocal": "reciprocal", "Sqrt": "sqrt",
    "Sub": "subtract", "Where": "where",
}  # fmt: skip
_ELEMENTWISE: dict[str, Operator] = {
    **{name: _ufunc(function) for name, function in _UFUNCS.items()},
    "Cast": lambda _, x, to, saturate=1: x.astype(tensor_dtype_to_np_dtype(to), copy=False),
    "Clip": _clip,
    "Div": _divide,
    "HardSigmoid": lambda xp, x, alpha=0.2, beta=0.5: xp.clip(alpha * x + beta, 0, 1),
    "Max": lambda xp, *arrays: reduce(xp.maximum, arrays),
    "Min": lambda xp, *arrays: reduce(xp.minimum, arrays),
    "Relu": lambda xp, x: xp.maximum(x, 0),
    "Sigmoid": lambda xp, x: 0.5 * xp.tanh(0.5 * x) + 0.5,
}
OPERATORS: dict[str, Operator] = {
    **{name: _elementwise(function) for name, function in _ELEMENTWISE.items()},
    "Concat": lambda xp, *arrays, axis: xp.concatenate(arrays, axis),
    "Expand": lambda xp, x, shape: xp.broadcast_to(x, np.broadcast_shapes(x.shape, shape)),
    "Gather": lambda xp, x, indices, axis=0: xp.take(x, indices, axis),
    "GatherElements": lambda xp, x, indices, axis=0: xp.take_along_axis(x, indices, axis),
    "GatherND": _gather_nd,
    "Identity": lambda _, x: x,
    "Pad": _pad,
    "ReduceMean": _mean,
    "Reshape": _reshape,
    "Shape": lambda _, x, start=0, end=None: np.array(x.shape[start:end], np.int64),
    "Slice": _slice,
    "Softmax": _softmax,
    "Squeeze": lambda _, x, axes=None: x.squeeze(axes and tuple(axes)),
    "TopK": _top,
    "Transpose": lambda _, x, perm: x.transpose(perm),
    "Unsqueeze": lambda xp, x, axes: xp.expand_dims(x, tuple(axes)),
}
