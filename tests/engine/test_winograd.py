import numpy as np
import onnx
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from onnx import helper, numpy_helper

from tubelet_server.engine.cpu import Cpu
from tubelet_server.engine.winograd import with_winograd

WIDE, MANY_PIXELS = 256, 10**6


def convolutions(*layers):
    """A model of (weight, bias or None, attributes), with its weights stored as they are given."""
    nodes, weights, name = [], [], "pixels"
    for index, (weight, bias, attributes) in enumerate(layers):
        weights.append(numpy_helper.from_array(weight, f"stored{index}"))
        nodes.append(helper.make_node("Cast", [f"stored{index}"], [f"w{index}"], to=1))
        inputs, name = [name, f"w{index}"], f"out{index}"
        if bias is not None:
            weights.append(numpy_helper.from_array(bias, f"b{index}"))
            inputs.append(f"b{index}")
        nodes.append(helper.make_node("Conv", inputs, [name], **{"pads": [1] * 4, **attributes}))
    ends = [[helper.make_tensor_value_info(end, 1, [None] * 4)] for end in ("pixels", name)]
    graph = helper.make_graph(nodes, "layers", *ends, weights)
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 20)], ir_version=10)


def direct(model):
    return [node.output[0] for node in model.graph.node if node.op_type == "Conv"]


@pytest.fixture(scope="module")
def two_layers():
    random = np.random.default_rng(0)
    first = random.normal(0, 0.02, (WIDE + 3, WIDE, 3, 3)).astype(np.float32)
    second = random.normal(0, 0.02, (WIDE, WIDE + 3, 3, 3)).astype(np.float16)
    bias = random.normal(size=len(first)).astype(np.float32)
    model = with_winograd(convolutions((first, bias, {}), (second, None, {})), MANY_PIXELS)
    onnx.checker.check_model(model)
    assert direct(model) == []
    return Cpu(1).load(model), [torch.tensor(part).double() for part in (first, bias, second)]


@settings(max_examples=25)
@given(st.integers(1, 3), st.integers(1, 13), st.integers(1, 13))
def test_it_equals_torchs_convolution_on_maps_of_any_size(two_layers, frames, height, width):
    network, (first, bias, second) = two_layers
    maps = np.random.default_rng(height).normal(size=(frames, WIDE, height, width))
    inner = torch.conv2d(torch.tensor(maps), first, bias, padding=1)
    (found,) = network({"pixels": maps.astype(np.float32)})
    np.testing.assert_allclose(found, torch.conv2d(inner, second, padding=1), atol=1e-4)


@pytest.mark.parametrize(
    ("shape", "attributes"),
    [
        ((WIDE, WIDE, 3, 3), {"strides": [2, 2]}),
        ((WIDE, WIDE, 3, 3), {"dilations": [2, 2]}),
        ((WIDE, WIDE, 3, 3), {"group": 2}),
        ((WIDE, WIDE, 3, 3), {"pads": [0, 0, 1, 1]}),
        ((WIDE, WIDE, 1, 3), {}),
        ((WIDE, 64, 3, 3), {}),
    ],
)
def test_other_convolutions_are_left_alone(shape, attributes):
    model = convolutions((np.zeros(shape, np.float16), None, attributes))
    assert direct(with_winograd(model, MANY_PIXELS)) == ["out0"]


def test_maps_that_strides_have_made_small_are_left_alone():
    weight = np.zeros((WIDE, WIDE, 3, 3), np.float16)
    model = convolutions(*((weight, None, {"strides": [step] * 2}) for step in (1, 2, 1)))
    assert direct(with_winograd(model, 40 * 40)) == ["out1", "out2"]
