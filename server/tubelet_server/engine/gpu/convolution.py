"""cuDNN's convolution, with its bias, addend and ReLU in the same kernel."""

import math
from functools import lru_cache
from typing import Any

import cudnn
import cupy

from tubelet_server.engine.gpu.layers import Window
from tubelet_server.engine.kernels import Array

_TYPES = {"float16": cudnn.data_type.HALF, "float32": cudnn.data_type.FLOAT}
_MOST_PLANS = 8192  # a model needs about 50 for each batch size and padded size
_MAPS, _FILTERS, _BIAS, _OUT, _ADDEND = range(1, 6)  # cuDNN's ids for the operands

_Operand = tuple[tuple[int, ...], str]  # a shape with channels last, and a type


class Convolver:
    """For one thread at a time."""

    def __init__(self) -> None:
        self._handle = cudnn.create_handle()
        self._plan = lru_cache(_MOST_PLANS)(self._build)

    def __call__(
        self, maps: Array, filters: Array, bias: Array, window: Window, addend: Array | None,
        relu: bool, out: Array,
    ) -> None:  # fmt: skip
        arrays = [maps, filters, bias.reshape(1, 1, 1, -1), out]
        arrays += [] if addend is None else [addend]
        cudnn.set_stream(self._handle, cupy.cuda.get_current_stream().ptr)
        plan = self._plan(tuple((each.shape, each.dtype.name) for each in arrays), window, relu)
        workspace = cupy.empty(max(plan.get_workspace_size(), 1), "u1")
        addresses = {uid: each.data.ptr for uid, each in enumerate(arrays, _MAPS)}
        plan.execute(addresses, workspace.data.ptr, handle=self._handle)

    def _build(self, operands: tuple[_Operand, ...], window: Window, relu: bool) -> Any:
        graph = cudnn.pygraph(
            intermediate_data_type=cudnn.data_type.FLOAT,
            compute_data_type=cudnn.data_type.FLOAT,
            handle=self._handle,
        )

        def layout(uid: int) -> dict[str, Any]:
            shape, kind = operands[uid - _MAPS]
            order = (0, 3, 1, 2)
            return {
                "dim": [shape[axis] for axis in order],
                "stride": [math.prod(shape[axis + 1 :]) for axis in order],
                "data_type": _TYPES[kind],
            }

        def operand(uid: int) -> Any:
            return graph.tensor(**layout(uid), name=f"operand {uid}", uid=uid)

        result = graph.conv_fprop(
            operand(_MAPS),
            operand(_FILTERS),
            pre_padding=list(window.pads[:2]),
            post_padding=list(window.pads[2:]),
            stride=list(window.strides),
            dilation=list(window.dilations),
        )
        if len(operands) == _ADDEND:
            result = graph.add(result, operand(_ADDEND))
        result = graph.bias(result, operand(_BIAS))
        if relu:
            result = graph.relu(result)
        out = layout(_OUT)
        result.set_output(True).set_uid(_OUT).set_data_type(out["data_type"])
        result.set_dim(out["dim"]).set_stride(out["stride"])
        graph.validate()
        graph.build_operation_graph()
        graph.create_execution_plans([cudnn.heur_mode.A, cudnn.heur_mode.FALLBACK])
        # Such a plan would stall a new frame size for a second a layer.
        graph.deselect_behavior_notes([cudnn.behavior_note.RUNTIME_COMPILATION])
        graph.check_support()
        graph.build_plans()
        return graph
