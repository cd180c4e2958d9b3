"""Runs a stage of a model file as calls that never wait for the GPU, so they can be recorded.

Whatever follows from weights and shapes alone is worked out on the host.
"""

from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import onnx
from onnx import numpy_helper

from tubelet_server.engine.cut import attributes, needed_for
from tubelet_server.engine.gpu.layers import ON_MAPS, Gpu, Layer
from tubelet_server.engine.gpu.operators import OPERATORS, TAKE_SETTINGS
from tubelet_server.engine.kernels import Array

_LAYERS = ("Conv", "Gemm")


class _Step(NamedTuple):
    run: Callable[..., Any]
    inputs: Sequence[str]
    outputs: Sequence[str]


class Program:
    def __init__(self, stage: onnx.ModelProto, device: Gpu) -> None:
        graph, self._device = stage.graph, device
        self._outputs = [value.name for value in graph.output]
        self._on_device = {value.name for value in graph.input}
        self._steps: list[_Step] = []
        known = {"": None} | {each.name: numpy_helper.to_array(each) for each in graph.initializer}
        inner = _inner_values(graph)
        for node, *fused in _fuse(graph):
            if node.op_type in _LAYERS:
                self._add_layer(node, fused, known, node.output[0] in inner)
            elif known.keys() >= set(node.input):
                _take(self._step(node), known)
            else:
                self._steps.append(self._step(node))
        self._last_use = {name: at for at, step in enumerate(self._steps) for name in step.inputs}
        self._known = {name: known[name] for name in known.keys() & self._last_use}

    def __call__(self, inputs: Mapping[str, Array]) -> list[Array]:
        values = {**self._known, **inputs}
        for at, step in enumerate(self._steps):
            _take(step, values)
            for name in set(step.inputs).difference(self._outputs):
                if self._last_use[name] == at:
                    del values[name]  # its memory serves a later step
        return [self._device.xp.ascontiguousarray(values[name]) for name in self._outputs]

    def _add_layer(
        self, node: onnx.NodeProto, fused: list[onnx.NodeProto], known: dict[str, Array],
        inner: bool,
    ) -> None:  # fmt: skip
        # fp16 is too coarse for logits and offsets: near ties would send NMS another way.
        dtype = self._device.dtype if inner else np.float32
        weights, bias = (known[name] for name in [*node.input, ""][1:3])
        relu = any(each.op_type == "Relu" for each in fused)
        layer = Layer(self._device, weights, bias, attributes(node), relu, dtype)
        made = [each.output[0] for each in (node, *fused)]
        addends = [name for each in fused for name in each.input if name not in made]
        self._on_device.add(made[-1])
        self._steps.append(_Step(layer, [node.input[0], *addends], made[-1:]))

    def _step(self, node: onnx.NodeProto) -> _Step:
        kind, device = node.op_type, self._device
        on_host = kind == "Shape" or self._on_device.isdisjoint(node.input)
        if kind in ON_MAPS:
            operator = partial(ON_MAPS[kind], device, **attributes(node))
        elif kind in OPERATORS:
            operator = partial(OPERATORS[kind], np if on_host else device.xp, **attributes(node))
        else:
            raise NotImplementedError(f"the operator {kind}")
        takes: list[Callable[[Array], Any]] = []
        for at, name in enumerate(node.input):
            if at and kind in TAKE_SETTINGS:
                takes.append(_as_list)
            else:
                takes.append(_as_it_is if on_host or name in self._on_device else device.constant)
        if not on_host:
            self._on_device.update(node.output)

        def run(*arrays: Array) -> Any:
            return operator(*(take(array) for take, array in zip(takes, arrays, strict=True)))

        return _Step(run, list(node.input), list(node.output))


def _as_it_is(array: Array) -> Array:
    return array


def _as_list(array: Array | None) -> Any:
    return None if array is None else array.tolist()


def _take(step: _Step, values: dict[str, Array]) -> None:
    results = step.run(*(values[name] for name in step.inputs))
    values.update(zip(step.outputs, results if len(step.outputs) > 1 else [results], strict=True))


def _fuse(graph: onnx.GraphProto) -> list[list[onnx.NodeProto]]:
    """Return the nodes in order, each layer together with an Add and a Relu that only it feeds."""
    readers = Counter(name for node in graph.node for name in node.input)
    readers.update(value.name for value in graph.output)
    weights = {each.name for each in graph.initializer}
    groups: dict[str, list[onnx.NodeProto]] = {}  # by their last output
    for node in graph.node:
        follows = {"Add": _LAYERS, "Relu": (*_LAYERS, "Add")}.get(node.op_type, ())
        before = []
        for name in node.input if weights.isdisjoint(node.input) else ():
            group = groups.get(name) if readers[name] == 1 else None
            if group and group[0].op_type in _LAYERS and group[-1].op_type in follows:
                before = groups.pop(name)
                break
        groups[node.output[0]] = [*before, node]
    return list(groups.values())


def _inner_values(graph: onnx.GraphProto) -> set[str]:
    """Return those that go on to a layer, or to RoI pooling."""
    ends = [node.input[0] for node in graph.node if node.op_type in _LAYERS]
    ends += [value.name for value in graph.output if value.name.startswith("features")]
    return {node.output[0] for node in needed_for(graph.node, ends)}
