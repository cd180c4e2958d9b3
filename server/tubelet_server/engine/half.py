"""Rewrites a stage to run its convolutions and products in fp16, and its box arithmetic in fp32."""

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

from tubelet_server.engine.cut import needed_for

_PRODUCTS = ("Conv", "Gemm", "MatMul")


def to_half(stage: onnx.ModelProto) -> onnx.ModelProto:
    """Return a copy whose first input, and any feature maps among its outputs, are fp16.

    The network is whatever leads up to a product. What follows works on coordinates and areas,
    which overflow or lose whole pixels in fp16.
    """
    model = onnx.shape_inference.infer_shapes(stage)
    graph = model.graph
    floats = {weight.name for weight in graph.initializer if weight.data_type == TensorProto.FLOAT}
    floats |= {
        value.name
        for value in (*graph.input, *graph.value_info, *graph.output)
        if value.type.tensor_type.elem_type == TensorProto.FLOAT
    }
    maps = [value for value in graph.output if value.name.startswith("features")]
    ends = [node.output[0] for node in graph.node if node.op_type in _PRODUCTS]
    network = {n.output[0] for n in needed_for(graph.node, [*ends, *(m.name for m in maps)])}
    halved = {graph.input[0].name}
    nodes, converted = [], set()
    weights = {weight.name: weight for weight in graph.initializer}

    def convert(name: str, to: int) -> str:
        twin = f"{name}.as{to}"
        if twin in converted:
            return twin
        converted.add(twin)
        if name in weights:
            values = numpy_helper.to_array(weights[name]).astype(np.float16)
            graph.initializer.append(numpy_helper.from_array(values, twin))
        else:
            nodes.append(helper.make_node("Cast", [name], [twin], to=to))
        return twin

    for node in graph.node:
        inside = node.output[0] in network
        for place, name in enumerate(node.input):
            if name not in floats or node.op_type == "Shape":
                continue
            if inside and name not in halved and (node.op_type != "Resize" or place == 0):
                node.input[place] = convert(name, TensorProto.FLOAT16)
            elif not inside and name in halved:
                node.input[place] = convert(name, TensorProto.FLOAT)
        if inside and node.op_type == "Cast" and node.output[0] in floats:
            next(item for item in node.attribute if item.name == "to").i = TensorProto.FLOAT16
        if inside and not node.op_type.startswith("Constant"):
            halved.update(floats.intersection(node.output))
        nodes.append(node)

    for value in (graph.input[0], *maps):
        value.type.tensor_type.elem_type = TensorProto.FLOAT16
    read = {name for node in nodes for name in node.input}
    used = [weight for weight in graph.initializer if weight.name in read]
    return helper.make_model(
        helper.make_graph(nodes, graph.name, graph.input, graph.output, used),
        opset_imports=model.opset_import,
        ir_version=model.ir_version,
    )
