"""An onnxruntime session that reads and writes arrays in place, through I/O binding."""

from collections.abc import Callable, Mapping
from functools import lru_cache
from typing import Any

import numpy as np
import onnx
import onnxruntime

from tubelet_server.engine.kernels import Array


class BoundSession:
    """Serves one set of input shapes, so its outputs keep their shapes and addresses."""

    def __init__(
        self,
        session: onnxruntime.InferenceSession,
        place: str,  # "cuda" or "cpu"
        xp: Any,
        address: Callable[[Array], int],
    ) -> None:
        self._session, self._binding = session, session.io_binding()
        self._place, self._xp, self._address = place, xp, address
        self._outputs: list[Array] = []

    def run(self, inputs: Mapping[str, Array]) -> list[Array]:
        for name, array in inputs.items():
            self._bind(self._binding.bind_input, name, array)
        if not self._outputs:
            self._allocate_outputs()
        self._session.run_with_iobinding(self._binding)
        return self._outputs

    def _allocate_outputs(self) -> None:
        """Learn the outputs' shapes from one run, which also settles the convolutions' plans."""
        names = [output.name for output in self._session.get_outputs()]
        for name in names:
            self._binding.bind_output(name, self._place)
        self._session.run_with_iobinding(self._binding)
        outputs = [
            self._xp.empty(
                value.shape(), onnx.helper.tensor_dtype_to_np_dtype(value.element_type())
            )
            for value in self._binding.get_outputs()
        ]
        self._binding.clear_binding_outputs()
        for name, array in zip(names, outputs, strict=True):
            self._bind(self._binding.bind_output, name, array)
        self._outputs = outputs

    def _bind(self, bind: Callable[..., None], name: str, array: Array) -> None:
        bind(name, self._place, 0, np.dtype(array.dtype).type, array.shape, self._address(array))


class SessionsByShape:
    """A session for each of the latest input shapes, as a change of shape rebuilds all plans."""

    def __init__(self, bind: Callable[[], BoundSession], limit: int = 24) -> None:
        self._for_shapes = lru_cache(limit)(lambda _shapes: bind())

    def run(self, inputs: Mapping[str, Array]) -> list[Array]:
        return self._for_shapes(tuple(array.shape for array in inputs.values())).run(inputs)

    def clear(self) -> None:
        self._for_shapes.cache_clear()
