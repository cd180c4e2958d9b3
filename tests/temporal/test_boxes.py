import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torchvision.ops import batched_nms

from tests.temporal.clips import assert_same, clustered_clip, frame_of, run, small_clips
from tubelet_server.boxes import NO_CANDIDATES, Candidates, nms
from tubelet_server.model_file import Thresholds


def torchvision_post_processing(frame, limits):
    kept = batched_nms(*map(torch.from_numpy, frame), limits.nms_iou)[: limits.max_detections]
    return Candidates(*(column[kept.numpy()] for column in frame))


@given(small_clips, st.sampled_from([0.3, 0.5, 0.7]), st.sampled_from([1, 3, 100]))
def test_off_equals_torchvisions_post_processing(clip, iou, most):
    limits = Thresholds(nms_iou=iou, max_detections=most)
    expected = [torchvision_post_processing(frame, limits) for frame in clip]
    assert_same(run(clip, "off", thresholds=limits), expected)


def test_off_equals_torchvision_in_a_crowd_past_the_cap():
    crowd = list(clustered_clip(1, frames=2, objects=150, boxes_each=8, classes=3))
    results = run(crowd, "off")
    assert [len(result.scores) for result in results] == [100, 100]
    assert_same(results, [torchvision_post_processing(frame, Thresholds()) for frame in crowd])


def test_nms_says_which_kept_box_stands_for_each_candidate():
    frame = frame_of(
        (0, 0, 9, 9, 0.5), (50, 0, 59, 9, 0.7), (1, 0, 10, 9, 0.9), (90, 0, 99, 9, 0.1)
    )
    kept, winners = nms(frame, 0.5, limit=2)
    assert kept.tolist() == [2, 1]
    assert winners.tolist() == [0, 1, 0, -1]


def test_an_overlap_of_exactly_the_threshold_is_not_suppressed():
    assert len(nms(frame_of((0, 0, 10, 10, 0.9), (0, 0, 10, 5, 0.8)), 0.5, 100)[0]) == 2


@pytest.mark.parametrize("frame", [NO_CANDIDATES, frame_of((5, 5, 5, 5, 0.9), (5, 5, 5, 5, 0.8))])
def test_no_boxes_and_empty_boxes_pass_through(frame):
    np.testing.assert_array_equal(nms(frame, 0.5, 100)[0], np.arange(len(frame.scores)))
