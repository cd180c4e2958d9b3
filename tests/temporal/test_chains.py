import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.temporal.clips import assert_same, clustered_clip, frame_of, run, small_clips
from tests.temporal.plain_chains import plain_chains
from tubelet_server.boxes import NO_CANDIDATES
from tubelet_server.temporal import CHAIN_STATISTICS, Observation, chain_statistics

BOX = (0, 0, 100, 100)


def after_nms(clip):
    return [result[:3] for result in run(clip, "off")]


def scores_of(results):
    return [[round(score, 4) for score in result.scores.tolist()] for result in results]


@given(small_clips, st.sampled_from(["avg", "max"]))
def test_whole_clip_equals_the_plain_method(clip, reweight):
    expected = after_nms(plain_chains(clip, use_max=reweight == "max"))
    assert_same(run(clip, "chains", reweight=reweight), expected)


@given(small_clips, st.sampled_from(["avg", "max"]))
def test_a_long_finite_lookahead_goes_on_until_no_pair_is_left(clip, reweight):
    expected = after_nms(plain_chains(clip, use_max=reweight == "max", stop_at_single=False))
    assert_same(run(clip, "chains", len(clip), reweight=reweight), expected)


@given(small_clips)
def test_tied_scores_give_the_plain_methods_result(clip):
    clip = [frame._replace(scores=np.ceil(frame.scores * 4) / 4) for frame in clip]
    assert_same(run(clip, "chains"), after_nms(plain_chains(clip)))


def test_a_long_crowded_clip_equals_the_plain_method():
    clip = list(clustered_clip(3, frames=30, objects=4, boxes_each=6, missed=0.05, field=(200, 99)))
    assert_same(run(clip, "chains"), after_nms(plain_chains(clip)))


@pytest.mark.parametrize(("reweight", "score"), [("avg", 0.625), ("max", 0.9)])
def test_the_papers_example(reweight, score):
    clip = [frame_of((*BOX, own)) for own in (0.3, 0.5, 0.8, 0.9)]
    assert scores_of(run(clip, "chains", reweight=reweight)) == [[score]] * 4


def test_with_no_lookahead_a_box_gets_its_chains_average_so_far():
    clip = [frame_of((*BOX, own)) for own in (0.3, 0.5, 0.7, 0.9)]
    assert scores_of(run(clip, "chains", 0)) == [[0.3], [0.4], [0.5], [0.6]]


@pytest.mark.parametrize("lookahead", [0, 3, 30, None])
def test_an_id_survives_a_near_duplicate_that_wins_nms(lookahead):
    clip = [frame_of((*BOX, 0.4)) for _ in range(50)]
    clip[20] = frame_of((*BOX, 0.95), (5, 5, 105, 105, 0.9))
    results = run(clip, "chains", lookahead)
    assert results[20].boxes.tolist() == [[5, 5, 105, 105]]
    assert [result.tracks.tolist() for result in results] == [[1]] * 50


def test_a_missed_frame_ends_a_chain_but_not_its_id():
    clip = [frame_of((*BOX, 0.4))] * 2 + [NO_CANDIDATES] + [frame_of((*BOX, 0.8))] * 2
    results = run(clip, "chains")
    assert scores_of(results) == [[0.4], [0.4], [], [0.8], [0.8]]
    assert results[0].tracks == results[4].tracks


def test_a_dropped_frame_does_not_end_a_chain():
    clip = [frame_of((*BOX, 0.4)), Observation(0.04, None, "dropped"), frame_of((*BOX, 0.8))]
    assert scores_of(run(clip, "chains")) == [[0.6], [], [0.6]]


def test_statistics_describe_each_boxs_chain_in_the_order_given():
    far, near = (500, 0, 600, 100), (0, 0, 100, 80)
    clip = [frame_of((*far, 0.2), (*BOX, 0.9), (*near, 0.3)), frame_of((*BOX, 0.5)), NO_CANDIDATES]
    first, second, third = chain_statistics(clip)
    chain = [0.7, 0.9, np.log(2)]
    np.testing.assert_allclose(first, [[0, 0, 0.2, 0.2, 0], [1, 1, *chain], [0, 0.8, *chain]], 1e-6)
    np.testing.assert_allclose(second, [[1, 1, *chain]], 1e-6)
    assert third.shape == (0, len(CHAIN_STATISTICS))
