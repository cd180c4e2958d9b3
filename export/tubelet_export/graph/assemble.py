"""Joins trunk, Propose, RoiPool and head into the model file's graph."""

from dataclasses import asdict
from importlib import metadata

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

from tubelet.errors import ModelError
from tubelet_export.graph import functions
from tubelet_export.graph.stages import trace_head, trace_trunk
from tubelet_export.model.detector import Detector
from tubelet_server.model_file import OP_DOMAIN

_IR_VERSION = 10
_FEWEST_TO_HALVE = 1024  # leaves anchors and constants exact, at little cost in size


def build_graph(detector: Detector) -> onnx.ModelProto:
    """pixels, sizes (and proposals, for a Fast R-CNN) -> scores, boxes (and proposals)."""
    maps = [f"features_{level}" for level in range(len(detector.pooling.strides))]
    ranked = [] if detector.rpn is None else ["ranked_boxes", "ranked_scores"]
    trunk = trace_trunk(detector, maps + ranked)
    channels = trunk.output[0].type.tensor_type.shape.dim[3].dim_value
    head = trace_head(detector, channels)

    size, classes = detector.pooling.size, len(detector.info.classes)
    inputs = [_floats("pixels", "batch", 3, "height", "width"), _floats("sizes", "batch", 2)]
    outputs = [
        _floats("scores", "batch", "regions", classes),
        _floats("boxes", "batch", "regions", classes, 4),
    ]
    cuts = [
        *(_floats(name, "batch", None, None, channels) for name in maps),
        _floats("pooled", "batch", "regions", size, size, channels),
    ]
    proposals = _floats("proposals", "batch", "regions", 4)
    ops = [_op("RoiPool", ["proposals", *maps], "pooled", **asdict(detector.pooling))]
    definitions = [functions.roi_pool(detector.pooling)]
    if detector.rpn is None:
        inputs.append(proposals)
    else:
        settings = detector.rpn.settings
        shape = ("batch", len(settings.anchor_sizes), settings.before_nms)
        nms_iou = float(settings.nms_iou)
        outputs.append(proposals)
        cuts += [_floats(ranked[0], *shape, 4), _floats(ranked[1], *shape)]
        ops.insert(0, _op("Propose", ranked, "proposals", nms_iou=nms_iou, count=settings.count))
        definitions.append(functions.propose(nms_iou, settings.count))

    nodes, weights = [*trunk.node, *ops, *head.node], [*trunk.initializer, *head.initializer]
    return helper.make_model(
        helper.make_graph(nodes, "tubelet", inputs, outputs, weights, value_info=cuts),
        functions=definitions,
        opset_imports=[helper.make_opsetid("", functions.OPSET), helper.make_opsetid(OP_DOMAIN, 1)],
        ir_version=_IR_VERSION,
        producer_name="tubelet",
        producer_version=metadata.version("tubelet"),
    )


def store_in_half(model: onnx.ModelProto) -> None:
    """Keep large matrices and filters as fp16 behind a Cast, which onnxruntime folds at load."""
    for weight in model.graph.initializer:
        large = len(weight.dims) > 1 and np.prod(weight.dims) > _FEWEST_TO_HALVE
        if weight.data_type != TensorProto.FLOAT or not large:
            continue
        name, values = weight.name, numpy_helper.to_array(weight)
        if np.abs(values).max() > np.finfo(np.float16).max:
            raise ModelError(f"{name} has values too large for fp16. Export without --half.")
        weight.CopyFrom(numpy_helper.from_array(values.astype(np.float16), f"{name}.half"))
        model.graph.node.insert(
            0, helper.make_node("Cast", [weight.name], [name], to=TensorProto.FLOAT)
        )


def _op(kind: str, inputs: list[str], output: str, **attributes: object) -> onnx.NodeProto:
    return helper.make_node(kind, inputs, [output], kind, None, OP_DOMAIN, None, **attributes)


def _floats(name: str, *shape: int | str | None) -> onnx.ValueInfoProto:
    return helper.make_tensor_value_info(name, TensorProto.FLOAT, shape)
