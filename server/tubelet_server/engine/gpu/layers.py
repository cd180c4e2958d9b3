"""The operators that take the time: convolutions, products, and what lies between them.

Their arrays are (B, C, H, W), as the graph has them, but views of fp16 memory with channels last.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple, Protocol

import numpy as np

from tubelet_server.engine import kernels
from tubelet_server.engine.device import Device
from tubelet_server.engine.gpu.operators import Operator, channels_first, channels_last
from tubelet_server.engine.kernels import Array

_CHANNEL_STEP = 8  # tensor cores take channels in eights


class Window(NamedTuple):
    pads: tuple[int, ...] = (0, 0, 0, 0)  # top, left, bottom, right
    strides: tuple[int, ...] = (1, 1)
    dilations: tuple[int, ...] = (1, 1)

    def positions(self, size: Sequence[int], taps: Sequence[int]) -> list[int]:
        """Return how many windows fit, down and across."""
        reach = np.multiply(self.dilations, np.subtract(taps, 1)) + 1
        return ((np.add(size, self.pads[:2]) + self.pads[2:] - reach) // self.strides + 1).tolist()


class Gpu(Device, Protocol):
    def constant(self, array: Array) -> Array:
        """Return a lasting copy of a small array on the device."""

    def convolve(
        self, maps: Array, filters: Array, bias: Array, window: Window, addend: Array | None,
        relu: bool, out: Array,
    ) -> None:  # fmt: skip
        """Take contiguous arrays with channels last: filters are (K, R, S, C / groups)."""


def window_of(attributes: dict[str, Any]) -> Window:
    if attributes.get("auto_pad", b"NOTSET") != b"NOTSET" or attributes.get("ceil_mode"):
        raise NotImplementedError("a window with auto_pad or ceil_mode")
    return Window(**{key: tuple(attributes[key]) for key in Window._fields if key in attributes})


class Layer:
    """A Conv, or a Gemm as a 1 x 1 one, with the Add and the Relu that follow it, in one pass."""

    def __init__(
        self, device: Gpu, weights: Array, bias: Array | None, attributes: dict[str, Any],
        relu: bool, dtype: Any,
    ) -> None:  # fmt: skip
        if weights.ndim == 2:
            weights = weights if attributes.get("transB") else weights.T
            weights = weights[:, :, None, None]
        if attributes.get("transA") or {attributes.get(key, 1) for key in ("alpha", "beta")} != {1}:
            raise NotImplementedError("a Gemm that scales or transposes its input")
        self._device, self._relu, self._dtype = device, relu, dtype
        self._window, self._groups = window_of(attributes), attributes.get("group", 1)
        self._outputs, inputs = weights.shape[:2]
        step = _CHANNEL_STEP if self._groups == 1 else 1
        more = (0, -self._outputs % step)
        filters = np.pad(channels_last(weights), (more, (0, 0), (0, 0), (0, -inputs % step)))
        bias = np.pad(np.zeros(self._outputs) if bias is None else bias, more)
        self._filters = device.xp.asarray(np.ascontiguousarray(filters, dtype))
        self._bias = device.xp.asarray(bias.astype(dtype))

    def __call__(self, planes: Array, addend: Array | None = None) -> Array:
        if planes.ndim == 2:
            as_maps = [each[:, :, None, None] for each in (planes, addend) if each is not None]
            return self(*as_maps)[:, :, 0, 0]
        xp, (outputs, *taps, inputs) = self._device.xp, self._filters.shape
        maps = _packed(xp, planes, inputs * self._groups, self._filters.dtype)
        size = self._window.positions(planes.shape[2:], taps)
        out = xp.empty((len(maps), *size, outputs), self._dtype)
        result = channels_first(out[..., : self._outputs])
        if addend is not None:
            addend = _packed(xp, xp.broadcast_to(addend, result.shape), outputs, out.dtype)
        self._device.convolve(
            maps, self._filters, self._bias, self._window, addend, self._relu, out
        )
        return result


def _packed(xp: Any, planes: Array, channels: int, dtype: Any) -> Array:
    """Return contiguous (B, H, W, channels), filled up with zeros. Mostly, that takes no copy."""
    maps = channels_last(planes)
    if maps.shape[3] == channels:
        return xp.ascontiguousarray(maps, dtype)
    wider = xp.zeros((*maps.shape[:3], channels), dtype)
    wider[..., : maps.shape[3]] = maps
    return wider


def _hard_swish(device: Gpu, planes: Array) -> Array:
    maps = _packed(device.xp, planes, planes.shape[1], device.dtype)
    out = device.xp.empty_like(maps)
    grid = (1, 1, -(-maps.size // device.span))
    device.launch(kernels.hard_swish, grid, maps.ravel(), grid[2], out.ravel())
    return channels_first(out)


def _pool(device: Gpu, planes: Array, largest: bool, attributes: dict[str, Any]) -> Array:
    window, taps = window_of(attributes), tuple(attributes["kernel_shape"])
    leaves_out_padding = any(window.pads) and not attributes.get("count_include_pad")
    if max(window.dilations) > 1 or (leaves_out_padding and not largest):
        raise NotImplementedError("pooling with dilation, or an average that leaves out padding")
    frames, channels, *size = planes.shape
    maps = _packed(device.xp, planes, channels, device.dtype)
    rows, columns = window.positions(size, taps)
    out = device.xp.empty((frames, rows, columns, channels), device.dtype)
    grid = (frames * rows, columns, -(-channels // device.span))
    where = (taps, window.strides, window.pads[:2])
    device.launch(kernels.pool_windows, grid, maps, *where, largest, grid[2], out)
    return channels_first(out)


def _enlarge(
    device: Gpu, planes: Array, _region: None, _scales: None, shape: list[int], **attributes: Any
) -> Array:
    """Resize as a feature pyramid does: to the nearest cell, up and to the left."""
    rule = [attributes[key] for key in ("mode", "nearest_mode", "coordinate_transformation_mode")]
    if rule != [b"nearest", b"floor", b"asymmetric"]:
        raise NotImplementedError(f"Resize by {b', '.join(rule).decode()}")
    maps = _packed(device.xp, planes, planes.shape[1], device.dtype)
    if maps.shape[3] % _CHANNEL_STEP == 0:
        maps = maps.view(np.complex128)  # moves eight channels at a time
    for axis, length in enumerate(shape[2:], 1):
        nearest = np.arange(length) * maps.shape[axis] // length
        maps = maps.take(device.constant(nearest), axis)
    return channels_first(maps.view(device.dtype))


# As `OPERATORS`, but these take the device.
ON_MAPS: dict[str, Operator] = {
    "AveragePool": lambda device, planes, **attributes: _pool(device, planes, False, attributes),
    "HardSwish": _hard_swish,
    "MaxPool": lambda device, planes, **attributes: _pool(device, planes, True, attributes),
    "Resize": _enlarge,
}
