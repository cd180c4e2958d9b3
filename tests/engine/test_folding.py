import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.engine import twins
from tubelet_server.engine import ops
from tubelet_server.engine.cpu import Cpu
from tubelet_server.engine.cut import cut
from tubelet_server.engine.folding import FoldedHead, fold

SIZES = np.float32([[128, 192], [120, 160]])


@pytest.fixture(scope="module")
def heads(model):
    """The folded head, and pooling followed by the whole head."""
    parts, cpu = cut(model.graph), Cpu(1)
    whole = cpu.load(parts.head)

    def pooling_first(maps, regions):
        pooled = ops.roi_pool(cpu, regions, [maps], parts.pooling)
        return whole({"pooled": pooled, "proposals": regions, "sizes": SIZES})

    return FoldedHead(fold(parts, 128 * 192), parts, cpu), pooling_first


@given(st.integers(0, 2**32), st.integers(1, 4), st.integers(1, 6))
def test_the_layer_first_equals_pooling_first(heads, seed, rows, columns):
    folded, pooling_first = heads
    random = np.random.default_rng(seed)
    maps = random.normal(size=(2, rows, columns, 256)).astype(np.float32)
    regions = twins.random_boxes(random, (2, 40), 200)  # some reach past the map
    regions[1, 30:] = 0
    (scores, boxes), expected = folded(maps, regions, SIZES), pooling_first(maps, regions)
    np.testing.assert_allclose(scores, expected[0], atol=1e-4)
    np.testing.assert_allclose(boxes, expected[1], atol=0.02)


def test_a_few_large_regions_are_pooled_first(heads):
    regions = np.tile(np.float32([0, 0, 190, 120]), (2, 3, 1))
    assert heads[0](np.zeros((2, 4, 6, 256), np.float32), regions, SIZES) is None


def test_a_map_with_more_cells_than_regions_is_not_folded(model):
    assert fold(cut(model.graph), 1080 * 1920) is None
