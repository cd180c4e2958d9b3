"""The suppression network, and its ONNX file."""

from pathlib import Path

import numpy as np
import onnx
import torch
from numpy.typing import NDArray
from onnx import TensorProto, helper, numpy_helper
from torch import Tensor, nn

from tubelet.files import growing
from tubelet_server.temporal.nns import INPUT, LOGIT, OUTPUT, NetworkInfo

_OPSET = 21
_IR_VERSION = 10


class SuppressionNetwork(nn.Module):
    """A bidirectional LSTM over boxes in score order, and one linear layer for each box.

    The layer's output is added to the detector's logit, so training starts from plain NMS.
    """

    mean: Tensor
    deviation: Tensor

    def __init__(self, mean: Tensor, deviation: Tensor, hidden: int) -> None:
        super().__init__()
        self.register_buffer("mean", mean)
        self.register_buffer("deviation", deviation)
        # Two layers, since one bidirectional layer needs packed batches, which are slow on a CPU.
        self.down = nn.LSTM(len(mean), hidden, batch_first=True)
        self.up = nn.LSTM(len(mean), hidden, batch_first=True)
        self.score = nn.Linear(2 * hidden, 1)
        nn.init.zeros_(self.score.weight)
        nn.init.zeros_(self.score.bias)

    def forward(self, features: Tensor, lengths: Tensor) -> Tensor:
        """features: (B, N, F), padded at the end. lengths: (B,). Returns logits, (B, N)."""
        inputs = (features - self.mean) / self.deviation
        count = features.shape[1]
        backwards = ((lengths[:, None] - 1 - torch.arange(count)) % count)[..., None]
        down, _ = self.down(inputs)
        up, _ = self.up(inputs.take_along_dim(backwards, dim=1))
        states = torch.cat([down, up.take_along_dim(backwards, dim=1)], dim=2)
        return features[..., LOGIT] + self.score(states)[..., 0]


def write_network(network: SuppressionNetwork, info: NetworkInfo, path: Path) -> None:
    """Write the graph for one ranking of any length, around ONNX's own LSTM."""
    hidden = network.down.hidden_size
    constants = {
        "mean": network.mean.numpy(),
        "deviation": network.deviation.numpy(),
        "input_weights": _gates(network, "weight_ih_l0"),
        "state_weights": _gates(network, "weight_hh_l0"),
        "biases": np.hstack([_gates(network, "bias_ih_l0"), _gates(network, "bias_hh_l0")]),
        "score_weights": network.score.weight.detach().numpy()[0],
        "score_bias": network.score.bias.detach().numpy(),
        "batch_axis": np.array([1], np.int64),
        "logit_column": np.array(LOGIT, np.int64),
    }
    node = helper.make_node
    lstm_inputs = ["sequence", "input_weights", "state_weights", "biases"]
    nodes = [
        node("Sub", [INPUT, "mean"], ["centred"]),
        node("Div", ["centred", "deviation"], ["scaled"]),
        node("Unsqueeze", ["scaled", "batch_axis"], ["sequence"]),
        node("LSTM", lstm_inputs, ["states"], direction="bidirectional", hidden_size=hidden),
        node("Flatten", ["states"], ["both_states"]),
        node("MatMul", ["both_states", "score_weights"], ["product"]),
        node("Gather", [INPUT, "logit_column"], ["old_logits"], axis=1),
        node("Sum", ["old_logits", "product", "score_bias"], ["logits"]),
        node("Sigmoid", ["logits"], [OUTPUT]),
    ]
    graph = helper.make_graph(
        nodes,
        "neural_network_suppression",
        [helper.make_tensor_value_info(INPUT, TensorProto.FLOAT, ["count", info.feature_count])],
        [helper.make_tensor_value_info(OUTPUT, TensorProto.FLOAT, ["count"])],
        [numpy_helper.from_array(value, name) for name, value in constants.items()],
    )
    model = helper.make_model(
        graph,
        producer_name="tubelet",
        opset_imports=[helper.make_opsetid("", _OPSET)],
        ir_version=_IR_VERSION,
    )
    helper.set_model_props(model, info.metadata())
    onnx.checker.check_model(model, full_check=True)
    with growing(path) as partial:
        partial.write_bytes(model.SerializeToString())


def _gates(network: SuppressionNetwork, name: str) -> NDArray[np.float32]:
    """Stack a parameter of both directions, with its gates in ONNX's order."""
    directions = []
    for layer in (network.down, network.up):
        input_gate, forget, cell, output = getattr(layer, name).detach().chunk(4)
        directions.append(torch.cat([input_gate, output, forget, cell]))
    return torch.stack(directions).numpy()
