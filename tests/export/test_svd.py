import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch import nn

from tests.export.models import ASTRONAUT, CHELSEA, small
from tubelet.errors import InputError
from tubelet_export.compress import ranks
from tubelet_export.compress.svd import compress, factorise
from tubelet_export.model.from_torchvision import from_torchvision
from tubelet_server.engine import EngineInput
from tubelet_server.engine.agreement import agreement

FRAMES = [EngineInput(ASTRONAUT), EngineInput(CHELSEA)]


@given(st.integers(0, 1000), st.integers(2, 12), st.integers(2, 30), st.data())
def test_a_truncated_layer_equals_numpys_svd(seed, outputs, inputs, data):
    torch.manual_seed(seed)
    layer, rows = nn.Linear(inputs, outputs).requires_grad_(False), torch.randn(4, inputs)
    rank = data.draw(st.integers(1, min(outputs, inputs)))
    u, sigma, vt = np.linalg.svd(layer.weight.double().numpy())
    expected = rows.numpy() @ (u[:, :rank] * sigma[:rank] @ vt[:rank]).T + layer.bias.numpy()
    pair = factorise(layer).truncated(rank)
    np.testing.assert_allclose(pair(rows).detach(), expected, atol=1e-4)
    np.testing.assert_allclose(pair[0].weight.detach().norm(dim=1), sigma[:rank], atol=1e-5)
    assert sum(p.numel() for p in pair.parameters()) == rank * (outputs + inputs) + outputs


def test_a_layer_that_would_not_shrink_is_left_whole():
    detector = from_torchvision(small())  # 128 by 400, then 128 by 128
    assert compress(detector, (96, 63)).info.svd_ranks == (96, 63)
    assert compress(detector, (97, 64)).info.svd_ranks == (None, None)
    assert compress(compress(detector, (64, 32)), (16, 48)).info.svd_ranks == (16, 32)
    assert isinstance(detector.head.layers[0], nn.Linear)


def test_calibration_finds_the_smallest_rank_that_keeps_the_detections():
    detector = from_torchvision(small())
    first = detector.head.layers[0]
    left, right = factorise(first)[:2]
    first.weight.data = left[:, :60] @ right[:60]
    chosen = ranks.calibrated_ranks(detector, list(map(factorise, detector.head.layers)), FRAMES)
    assert chosen == (64, None)

    def kept(trial):
        both = ([d.detect(f.pixels) for f in FRAMES] for d in (detector, compress(detector, trial)))
        return agreement(*both, ranks.KEPT).share

    assert kept((32, None)) < ranks.MIN_SHARE <= kept(chosen)


def test_frames_without_detections_calibrate_nothing():
    detector = from_torchvision(small(box_score_thresh=0.9999))
    factors = list(map(factorise, detector.head.layers))
    assert ranks.calibrated_ranks(detector, factors, FRAMES) is None


@pytest.mark.parametrize(
    ("svd", "expected"),
    [("off", (None, None)), ("256", (256, None)), ("OFF, 64", (None, 64)), ((8, None), (8, None))],
)
def test_ranks_are_read(svd, expected):
    assert ranks.parse_ranks(svd, 2) == expected


@pytest.mark.parametrize("svd", ["", "0", "-4", "1.5", "half", "1,2,3"])
def test_bad_ranks_are_refused(svd):
    with pytest.raises(InputError, match="svd"):
        ranks.parse_ranks(svd, 2)
