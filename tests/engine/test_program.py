"""The GPU's way through each kind of network, against onnxruntime."""

import numpy as np
import onnx
import pytest
import torch
from onnx import helper

from tests.engine.stand_in_gpu import StandInGpu
from tubelet_export.graph.assemble import build_graph
from tubelet_export.model.networks import blank_detector, network_name
from tubelet_server.engine.cpu import Cpu
from tubelet_server.engine.cut import between, cut
from tubelet_server.engine.gpu.runner import open_cuda

DEVICES = [StandInGpu, pytest.param(open_cuda, marks=pytest.mark.gpu)]


def assert_close(stage, inputs, device):
    """The first input is rounded to fp16, as are all activations, which costs about 0.1%."""
    (first, values), *_ = inputs.items()
    given = inputs | {first: values.astype(np.float16)}
    with device.lane():
        program = device.load(stage)
        run = device.repeated(lambda *arrays: program(dict(zip(given, arrays, strict=True))))
        outputs = [device.to_host(each) for each in run(*map(device.xp.asarray, given.values()))]
    for found, expected in zip(outputs, Cpu().load(stage)(inputs), strict=True):
        assert np.linalg.norm(found - expected) < 0.01 * np.linalg.norm(expected)
    return [each.dtype for each in outputs]


@pytest.mark.parametrize("open_device", DEVICES)
@pytest.mark.parametrize("name", ["zf", "vgg16", "resnet50_v2"])
def test_maps_are_fp16_and_scores_and_boxes_fp32(name, open_device):
    torch.manual_seed(0)
    parts, rng = cut(build_graph(blank_detector(network_name(name), "ab", 16))), np.random
    rng.seed(0)
    device, sizes = open_device(), np.array([[64, 96], [60, 90]], np.float32)
    maps = [value.name for value in parts.trunk.graph.output[:-2]]
    pixels = rng.randn(2, 3, 64, 96).astype("f4")
    trunk = between(parts.trunk, ["pixels"], maps)
    assert set(assert_close(trunk, {"pixels": pixels}, device)) == {np.dtype("f2")}

    shape = [side.dim_value for side in parts.head.graph.input[0].type.tensor_type.shape.dim[2:]]
    inputs = {
        "pooled": rng.randn(2, 5, *shape).astype("f4"),
        "proposals": np.sort(60 * rng.rand(2, 5, 2, 2), axis=2).reshape(2, 5, 4).astype("f4"),
        "sizes": sizes,
    }
    assert assert_close(parts.head, inputs, device) == [np.float32, np.float32]


def parsed(body, outputs="float[] features"):
    stage = onnx.parser.parse_model(
        f'<ir_version: 10, opset_import: ["": 20]> stage (float[1, 4, 6, 6] x) => ({outputs}) '
        f"{{ {body} }}"
    )
    weights = np.random.default_rng(0).normal(size=(4, 4, 1, 1)).astype("f4")
    stage.graph.initializer.append(helper.make_tensor("w", 1, weights.shape, weights))
    return stage


@pytest.mark.parametrize("open_device", DEVICES)
@pytest.mark.parametrize(
    "body",
    [
        "a = Conv(x, w)  b = Add(x, a)  features = Relu(b)",
        "a = Conv(x, w)  b = Relu(a)  features = Add(b, x)",
        "a = Conv(x, w)  b = Relu(a)  features = Add(b, a)",
        "a = Conv(x, w)  b = Conv(x, w)  c = Add(a, b)  d = Add(c, x)  features = Relu(d)",
        "a = Conv(x, w)  features = Add(a, a)",
    ],
)
def test_fusing_keeps_the_order_of_adds_and_relus(body, open_device):
    x = np.random.default_rng(1).normal(size=(1, 4, 6, 6)).astype("f4")
    assert_close(parsed(body), {"x": x}, open_device())


def test_an_unknown_operator_is_refused_by_name():
    with pytest.raises(NotImplementedError, match="the operator Erf"):
        StandInGpu().load(parsed("features = Erf(x)"))
