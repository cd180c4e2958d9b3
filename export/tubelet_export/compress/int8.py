"""Calibrated int8 for a CPU: onnxruntime's quantiser, on the layers that can bear it."""

import logging
from collections.abc import Sequence
from contextlib import ExitStack
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import onnx
from onnxruntime import quantization

from tubelet_export.trial_frames import network_inputs
from tubelet_server.engine import EngineInput
from tubelet_server.engine.cut import attributes, needed_for
from tubelet_server.model_file import Preprocessing

_PRODUCTS = ("Conv", "Gemm")
# These join in, so that maps stay in 8 bits from one convolution to the next.
_BETWEEN = ("Relu", "Add", "MaxPool", "Resize")


class _Feed(quantization.CalibrationDataReader):
    def __init__(self, frames: Sequence[EngineInput], settings: Preprocessing) -> None:
        self._inputs = (network_inputs(frame, settings) for frame in frames)

    def get_next(self) -> Any:
        return next(self._inputs, None)


def to_int8(
    model: onnx.ModelProto, frames: Sequence[EngineInput], settings: Preprocessing
) -> onnx.ModelProto:
    """Return `model` with weights scaled by channel, and activations by their range on `frames`."""
    with TemporaryDirectory() as folder, ExitStack() as undo:
        # The quantiser logs advice that does not apply, and to the root logger.
        undo.callback(logging.disable, logging.root.manager.disable)
        logging.disable(logging.WARNING)
        source, path = Path(folder) / "fp32.onnx", Path(folder) / "int8.onnx"
        onnx.save(model, source)  # given the model itself, the quantiser would strip its weights
        quantization.quantize_static(
            source,
            path,
            _Feed(frames, settings),
            op_types_to_quantize=[*_PRODUCTS, *_BETWEEN],
            nodes_to_quantize=_robust_nodes(model.graph),
            per_channel=True,
            # Weights of 7 bits. Without VNNI, x86 adds products in 16 bits, and 8 would saturate.
            reduce_range=True,
            activation_type=quantization.QuantType.QUInt8,
            weight_type=quantization.QuantType.QInt8,
            calibration_providers=["CPUExecutionProvider"],
            extra_options={"OpTypesToExcludeOutputQuantization": ["Gemm"]},
        )
        return onnx.load(path)


def _robust_nodes(graph: onnx.GraphProto) -> list[str]:
    """Name the nodes that lead up to another product within their own stage.

    That leaves out the predictors, as 256 steps are too few for offsets and for ranking. A backbone
    of depthwise convolutions is left out too: its channels' ranges differ too much for one scale.
    """
    products = [node for node in graph.node if node.op_type in _PRODUCTS]
    depthwise = [node.output[0] for node in products if attributes(node).get("group", 1) > 1]
    fragile = {node.name for node in needed_for(graph.node, depthwise)}
    inner = needed_for(graph.node, [node.input[0] for node in products], given=["pooled"])
    return [node.name for node in inner if node.name not in fragile]
