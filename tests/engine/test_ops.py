"""Each custom op exists three times: as a kernel, as an ONNX function and in torch."""

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torchvision.models.detection.transform import GeneralizedRCNNTransform
from torchvision.ops import MultiScaleRoIAlign

from tests.engine import twins
from tubelet_export.graph import functions
from tubelet_export.model.frames import as_tensor, prepare
from tubelet_export.model.roi_pool import roi_pool
from tubelet_server.engine import ops
from tubelet_server.engine.cpu import Cpu
from tubelet_server.model_file import Pooling, Preprocessing

seeds = st.integers(0, 2**32 - 1)


@st.composite
def devices(draw):
    device = Cpu()
    device.span = draw(st.sampled_from([Cpu.span, 1, 3]))  # 1 is how a GPU splits the work
    return device


def pooled_each_way(device, regions, maps, settings):
    planes = [torch.tensor(each).permute(0, 3, 1, 2) for each in maps]
    return {
        "kernel": ops.roi_pool(device, regions, maps, settings),
        "function": twins.run_function(functions.roi_pool(settings), regions, *maps),
        "torch": roi_pool(planes, torch.tensor(regions), settings).permute(0, 1, 3, 4, 2).numpy(),
    }


@given(devices(), seeds, st.integers(8, 150), st.integers(8, 150), st.integers(32, 96))
def test_resize_equals_torchvisions_transform(device, seed, height, width, min_size):
    frame = np.random.default_rng(seed).integers(0, 256, (height, width, 3), np.uint8)
    settings = Preprocessing(min_size, 128)
    transform = GeneralizedRCNNTransform(min_size, 128, settings.mean, settings.std).eval()
    expected, _ = transform([as_tensor(frame)])
    assert settings.resized(height, width) == expected.image_sizes[0]
    for pixels in ops.preprocess(device, [frame], settings), prepare([frame], settings).pixels:
        np.testing.assert_allclose(pixels, expected.tensors, atol=2e-4)


@given(seeds, st.integers(1, 3), st.integers(1, 4), st.integers(1, 200), st.booleans())
def test_propose_equals_nms_on_each_level(seed, frames, levels, ranked, tied):
    rng = np.random.default_rng(seed)
    boxes, scores = twins.ranked_boxes(rng, frames, levels, ranked, tied)
    count = int(rng.integers(1, levels * ranked + 1))
    expected = twins.plain_propose(boxes, scores, 0.6, count)
    np.testing.assert_array_equal(ops.propose(Cpu(), boxes, scores, 0.6, count), expected)
    from_function = twins.run_function(functions.propose(0.6, count), boxes, scores)
    np.testing.assert_array_equal(from_function, expected)


def test_propose_gives_only_padding_when_no_box_is_usable():
    boxes, scores = twins.ranked_boxes(np.random.default_rng(0), 2, 3, 10)
    scores[:] = twins.NO_SCORE
    assert not ops.propose(Cpu(), boxes, scores, 0.7, 5).any()
    assert not twins.run_function(functions.propose(0.7, 5), boxes, scores).any()


@given(devices(), seeds, st.integers(1, 4), st.sampled_from([0, 1, 2, 3]), st.sampled_from([2, 7]))
def test_roi_align_equals_torchvisions_pyramid_pooling(device, seed, levels, ratio, size):
    rng = np.random.default_rng(seed)
    strides = (4, 8, 16, 32)[-levels:]
    maps = [rng.normal(size=(2, 512 // s, 512 // s, 5)).astype(np.float32) for s in strides]
    regions = twins.random_boxes(rng, (2, 20), 512)
    planes = {str(n): torch.tensor(each).permute(0, 3, 1, 2) for n, each in enumerate(maps)}
    reference = MultiScaleRoIAlign(list(planes), size, ratio)
    expected = reference(planes, list(torch.tensor(regions)), [(512, 512)] * 2)
    expected = expected.permute(0, 2, 3, 1).reshape(2, 20, size, size, 5)
    settings = Pooling("align", size, strides, ratio)
    for way, pooled in pooled_each_way(device, regions, maps, settings).items():
        np.testing.assert_allclose(pooled, expected, atol=2e-4, err_msg=way)


@given(devices(), seeds, st.sampled_from([6, 7]))
def test_max_pooling_equals_the_papers_rule(device, seed, size):
    rng = np.random.default_rng(seed)
    feature = rng.normal(size=(2, 62, 62, 4)).astype(np.float32)
    regions = twins.random_boxes(rng, (2, 12), 1000)  # a few pass the map's edge, at 992
    regions[0, 0] = 0, 0, 31 * 16, 57 * 16  # extents that float32 splits wrongly in 7
    expected = [
        [twins.plain_max_pool(feature[frame], box, 16, size) for box in regions[frame]]
        for frame in range(2)
    ]
    settings = Pooling("max", size, (16,))
    for way, pooled in pooled_each_way(device, regions, [feature], settings).items():
        np.testing.assert_array_equal(pooled, expected, err_msg=way)


@pytest.mark.parametrize("mode", ["max", "align"])
def test_padding_regions_pool_to_finite_values(mode):
    maps = [np.ones((1, side, side, 2), np.float32) for side in (8, 4)]
    regions = np.zeros((1, 3, 4), np.float32)
    for pooled in pooled_each_way(Cpu(), regions, maps, Pooling(mode, 7, (16, 32))).values():
        np.testing.assert_allclose(pooled, 1, rtol=1e-6)
