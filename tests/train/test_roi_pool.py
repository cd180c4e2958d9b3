from fractions import Fraction
from math import ceil, floor

import pytest
import torch
from hypothesis import example, given
from hypothesis import strategies as st
from torchvision.ops import MultiScaleRoIAlign

from tubelet_export.model.roi_pool import roi_pool
from tubelet_server.model_file import Pooling

STRIDE, ROWS, COLUMNS = 16, 9, 11
OVERLAPPING = [[10, 20, 150, 120], [40, 30, 170, 140], [10, 20, 150, 120]]
INSIDE_A_CELL = [[34, 35, 39, 41], [47.5, 47.5, 48.5, 48.5], [64, 64, 64, 64]]


def by_the_paper(feature, regions, size, upstream):
    """Section 2.1 and equation 4 of Fast R-CNN. Returns the output and the input's gradient."""
    pooled, gradient = torch.zeros_like(upstream), torch.zeros_like(feature)
    for number, (x1, y1, x2, y2) in enumerate(regions):
        for i, rows in enumerate(windows(y1, y2, size)):
            for j, columns in enumerate(windows(x1, x2, size)):
                for channel, plane in enumerate(feature.tolist()):
                    best, y, x = max((plane[y][x], y, x) for y in rows for x in columns)
                    pooled[number, channel, i, j] = best
                    gradient[channel, y, x] += upstream[number, channel, i, j]
    return pooled, gradient


def windows(low, high, size):
    first = floor(low / STRIDE)
    each = Fraction(max(ceil(high / STRIDE) - first, 1), size)
    return [range(first + floor(n * each), first + ceil((n + 1) * each)) for n in range(size)]


def span(cells):
    quarters = st.integers(0, 4 * STRIDE * cells - 1).map(lambda quarter: quarter / 4)
    return st.tuples(quarters, quarters).map(sorted)


regions = st.builds(lambda x, y: [x[0], y[0], x[1], y[1]], span(COLUMNS), span(ROWS))


@given(st.lists(regions, min_size=1, max_size=4), st.sampled_from([2, 6, 7]))
@example(OVERLAPPING, 7)
@example(INSIDE_A_CELL, 7)
def test_max_pooling_equals_the_papers_loop_forward_and_backward(boxes, size):
    torch.manual_seed(0)
    features = torch.randn(2, 2, ROWS, COLUMNS, dtype=torch.float64, requires_grad=True)
    by_frame = [boxes, boxes[::-1]]
    given_boxes = torch.tensor(by_frame, dtype=torch.float64)
    pooled = roi_pool([features], given_boxes, Pooling("max", size, (STRIDE,)))
    upstream = torch.randn_like(pooled)
    pooled.backward(upstream)
    for frame, own in enumerate(by_frame):
        expected, gradient = by_the_paper(features[frame].detach(), own, size, upstream[frame])
        assert torch.equal(pooled[frame], expected)
        torch.testing.assert_close(features.grad[frame], gradient)


@pytest.mark.parametrize("mode", ["max", "align"])
def test_pooling_passes_gradcheck(mode):
    torch.manual_seed(0)
    feature = torch.randn(1, 2, ROWS, COLUMNS, dtype=torch.float64, requires_grad=True)
    boxes = torch.tensor([OVERLAPPING + INSIDE_A_CELL], dtype=torch.float64)
    settings = Pooling(mode, 3, (STRIDE,))
    assert torch.autograd.gradcheck(lambda maps: roi_pool([maps], boxes, settings), feature)


def test_roi_align_over_a_pyramid_equals_torchvisions_forward_and_backward():
    torch.manual_seed(0)
    strides = (4, 8, 16, 32)
    maps = [torch.randn(2, 3, 512 // s, 640 // s, requires_grad=True) for s in strides]
    corners = torch.rand(2, 60, 2) * 300 - 20
    boxes = torch.cat([corners, corners + torch.rand(2, 60, 1) ** 2 * 700], dim=2)
    theirs = MultiScaleRoIAlign(list("0123"), 7, 2)(
        dict(zip("0123", maps, strict=True)), list(boxes), [(512, 640)] * 2
    )
    ours = roi_pool(maps, boxes, Pooling("align", 7, strides)).flatten(0, 1)
    upstream = torch.randn_like(theirs)
    gradients = [torch.autograd.grad(pooled, maps, upstream) for pooled in (ours, theirs)]
    assert all(gradient.any() for gradient in gradients[1])
    torch.testing.assert_close([ours, gradients[0]], [theirs, gradients[1]], atol=2e-4, rtol=1e-4)
