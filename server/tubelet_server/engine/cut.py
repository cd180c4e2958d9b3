"""Cuts a model file's graph at its custom ops."""

from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import onnx
from onnx import helper

from tubelet_server.model_file import OP_DOMAIN, Pooling


class Cut(NamedTuple):
    trunk: onnx.ModelProto  # pixels, sizes -> a map for each stride, then ranked boxes and scores
    propose: dict[str, Any] | None  # the op's attributes; None for a Fast R-CNN
    pooling: Pooling
    head: onnx.ModelProto  # pooled, proposals, sizes -> scores, boxes


def cut(model: onnx.ModelProto) -> Cut:
    ops = {node.op_type: node for node in model.graph.node if node.domain == OP_DOMAIN}
    pool, propose = ops["RoiPool"], ops.get("Propose")
    regions, *maps = pool.input
    pooling = attributes(pool)
    pooling.update(mode=pooling["mode"].decode(), strides=tuple(pooling["strides"]))
    return Cut(
        between(model, ["pixels", "sizes"], [*maps, *(propose.input if propose else ())]),
        attributes(propose) if propose else None,
        Pooling(**pooling),
        between(model, [pool.output[0], regions, "sizes"], ["scores", "boxes"]),
    )


def needed_for(
    nodes: Sequence[onnx.NodeProto], outputs: Iterable[str], given: Iterable[str] = ()
) -> list[onnx.NodeProto]:
    """Return the nodes, in their order, that compute `outputs` from `given` and the weights."""
    wanted, known, needed = set(outputs), {"", *given}, []
    for node in reversed(nodes):
        if wanted.intersection(node.output) - known:
            needed.append(node)
            wanted.update(node.input)
    return needed[::-1]


def between(model: onnx.ModelProto, inputs: list[str], outputs: list[str]) -> onnx.ModelProto:
    graph = model.graph
    values = {value.name: value for value in (*graph.input, *graph.value_info, *graph.output)}
    nodes = needed_for(graph.node, outputs, inputs)
    read = {name for node in nodes for name in node.input}
    part = onnx.ModelProto(ir_version=model.ir_version)
    part.opset_import.extend(opset for opset in model.opset_import if opset.domain != OP_DOMAIN)
    part.graph.name = graph.name
    part.graph.node.extend(nodes)
    part.graph.input.extend(values[name] for name in inputs)
    part.graph.output.extend(values[name] for name in outputs)
    part.graph.initializer.extend(weight for weight in graph.initializer if weight.name in read)
    return part


def attributes(node: onnx.NodeProto) -> dict[str, Any]:
    return {attribute.name: helper.get_attribute_value(attribute) for attribute in node.attribute}
