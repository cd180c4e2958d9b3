import pickle
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.temporal.clips import (
    CLASSES,
    assert_same,
    clustered_clip,
    frame_of,
    observed,
    run,
    small_clips,
    stage_for,
    through,
)
from tubelet.errors import InputError, ModelError
from tubelet_server.boxes import NO_CANDIDATES
from tubelet_server.model_file import ModelInfo, Preprocessing, Thresholds
from tubelet_server.temporal import Observation, TemporalSettings, TemporalStage, stage

BOX = (0, 0, 100, 100)
INFO = ModelInfo("test", CLASSES, Preprocessing(600, 1000), Thresholds())
tracking = pytest.mark.parametrize("method", ["chains", "bridged"])
lookaheads = st.sampled_from([0, 1, 3, 30, None])


@st.composite
def rough_streams(draw):
    """Clips with lost frames, cuts, and timestamps that repeat, jump and run backwards."""
    time, stream = 0.0, []
    for frame in draw(small_clips):
        time += draw(st.sampled_from([0.04] * 8 + [0, -1, 1e-9, 0.7, 1e6]))
        status = draw(st.sampled_from(["detected"] * 6 + ["skipped", "dropped", "invalid"]))
        cut = draw(st.sampled_from([False] * 9 + [True]))
        stream.append(Observation(time, frame if status == "detected" else None, status, cut))
    return stream


@tracking
@given(rough_streams(), lookaheads, st.sets(st.integers(0, 12), max_size=3))
def test_every_frame_comes_out_once_on_time_and_well_formed(method, stream, lookahead, pauses):
    temporal, results = stage_for(method, lookahead), []
    for number, observation in enumerate(stream):
        results += temporal.push(observation)
        assert lookahead is None or len(results) >= number + 1 - lookahead
        if number in pauses:
            results += temporal.flush()
    results += temporal.flush()
    assert len(results) == len(stream)
    for (boxes, scores, _, tracks, _), observation in zip(results, stream, strict=True):
        assert np.isfinite(boxes).all() and (boxes[:, 2:] > boxes[:, :2]).all()
        assert (np.diff([1, *scores, 0]) <= 0).all()
        assert len(set(tracks) - {0}) == len(tracks)
        assert observation.status != "invalid" or not len(scores)


@tracking
@given(rough_streams(), st.integers(0, 4), st.integers(0, 12))
def test_a_result_does_not_depend_on_frames_past_its_lookahead(method, stream, lookahead, count):
    early = stage_for(method, lookahead)
    sent = [result for observation in stream[:count] for result in early.push(observation)]
    assert_same(sent, through(stage_for(method, lookahead), stream)[: len(sent)])


@tracking
@given(rough_streams(), rough_streams(), lookaheads, st.integers(1, 5))
def test_results_do_not_depend_on_batches_shared_with_another_session(
    method, stream, other, lookahead, batch
):
    own, neighbour, results = stage_for(method, lookahead), stage_for(method, lookahead), []
    for start in range(0, len(stream), batch):
        results += [
            r for observation in stream[start : start + batch] for r in own.push(observation)
        ]
        for observation in other[start : start + batch]:
            neighbour.push(observation)
    assert_same(results + own.flush(), through(stage_for(method, lookahead), stream))


@given(rough_streams(), st.integers(0, 3))
def test_bridged_with_a_lookahead_as_long_as_the_clip_equals_all(stream, spare):
    finite = stage_for("bridged", len(stream) - 1 + spare)
    assert_same(through(finite, stream), through(stage_for("bridged"), stream))


@pytest.mark.parametrize("method", ["off", "chains", "bridged"])
@pytest.mark.parametrize("lookahead", [0, 5, None])
def test_classes_do_not_suppress_each_other(method, lookahead):
    clip = [frame_of((*BOX, 0.9, 1), (*BOX, 0.6, 2))] * 20
    for result in run(clip, method, lookahead):
        assert result.classes.tolist() == [1, 2]
        np.testing.assert_allclose(result.scores, [0.9, 0.6], atol=0.01)


@tracking
@given(small_clips, lookaheads)
def test_the_minimum_score_applies_last(method, clip, lookahead):
    everything = run(clip, method, lookahead)
    expected = [result.take(np.flatnonzero(result.scores >= 0.5))[:3] for result in everything]
    assert_same(run(clip, method, lookahead, min_score=0.5), expected)


@tracking
def test_a_weak_box_is_lifted_over_the_minimum_score(method):
    clip = [frame_of((*BOX, 0.1 if frame == 5 else 0.9)) for frame in range(10)]
    result = run(clip, method, min_score=0.3)[5]
    assert result.scores[0] > 0.5 and not result.interpolated[0]


@tracking
def test_ids_are_spent_only_on_tracks_that_are_sent(method):
    weak = [(200 * n, 300, 200 * n + 50, 350, 0.1) for n in range(5)]
    clip = [frame_of(*weak)] * 5 + [frame_of(*weak, (*BOX, 0.9))] * 20
    assert run(clip, method, min_score=0.3)[-1].tracks.tolist() == [1]


@tracking
@pytest.mark.parametrize("change", [{"cut": True}, {"time": 1e6}, {"size": (320, 240)}])
def test_no_id_or_score_crosses_a_cut_a_long_pause_or_a_new_size(method, change):
    before = [Observation(n / 25, frame_of((*BOX, 0.9)), size=(640, 480)) for n in range(5)]
    after = Observation(0.2, frame_of((*BOX, 0.4)), size=(640, 480))._replace(**change)
    results = run([*before, after], method)
    assert [result.tracks.tolist() for result in results] == [[1]] * 5 + [[2]]
    np.testing.assert_allclose([r.scores[0] for r in results], [0.9] * 5 + [0.4], atol=0.01)


@tracking
def test_tracks_carry_on_after_a_flush(method):
    temporal, stream = stage_for(method, 30), observed([frame_of((*BOX, 0.9))] * 10)
    results = through(temporal, stream[:5]) + through(temporal, stream[5:])
    assert [result.tracks.tolist() for result in results] == [[1]] * 10


def two_walkers(frame):
    return frame_of((30 * frame, 0, 30 * frame + 100, 200, 0.8), (900, 400, 1000, 600, 0.9))


def resumed(method, clip, start):
    """Serve `clip` from `start` seconds, to a client that had ids 41 and 42 until 0.4 s."""
    settings = TemporalSettings(CLASSES, method)
    earlier = through(TemporalStage(settings, next_track=41), observed(map(two_walkers, range(10))))
    recent = [(frame / 25, result) for frame, result in enumerate(earlier)]
    stream = [Observation(start + number / 25, frame) for number, frame in enumerate(clip)]
    results = through(TemporalStage(settings, recent, next_track=50), stream)
    return [result.tracks.tolist() for result in results]


@tracking
@pytest.mark.parametrize("first", [10, 14])
def test_a_resumed_session_keeps_open_ids_and_reuses_none(method, first):
    clip = [two_walkers(frame) for frame in range(first, first + 6)]
    clip = [frame_of(*np.column_stack(frame), (0, 500, 99, 600, 0.6)) for frame in clip]
    assert resumed(method, clip, first / 25) == [[41, 42, 50]] * 6


@tracking
def test_an_id_is_resumed_after_a_few_missed_frames(method):
    clip = [NO_CANDIDATES] * 3 + [frame_of((900, 400, 1000, 600, 0.9))] * 20
    assert resumed(method, clip, 0.4)[-1] == [41]


@tracking
@pytest.mark.parametrize(("start", "label", "track"), [(20, 0, 41), (3600, 0, 50), (0.4, 1, 50)])
def test_an_id_outlives_a_restart_but_not_an_hour_or_a_change_of_class(method, start, label, track):
    assert resumed(method, [frame_of((900, 400, 1000, 600, 0.9, label))], start) == [[track]]


@tracking
def test_state_does_not_grow_with_the_stream(method):
    temporal, sizes = stage_for(method, 30), []
    for observation in observed(clustered_clip(0, 6000, objects=5, boxes_each=4, missed=0.1)):
        temporal.push(observation)
        if round(observation.time * 25) % 500 == 499:
            sizes.append(len(pickle.dumps(temporal)))
    assert max(sizes[8:]) < 1.5 * max(sizes[:4])


@tracking
@pytest.mark.parametrize("limit", ["MAX_HELD_FRAMES", "MAX_HELD_BOXES"])
def test_past_the_limit_a_clip_is_refused_and_what_was_held_is_kept(method, limit, monkeypatch):
    monkeypatch.setattr(stage, limit, 10)
    temporal, stream = stage_for(method), observed([frame_of((*BOX, 0.9))] * 50)
    with pytest.raises(InputError, match="Use a shorter one"):
        through(temporal, stream)
    assert len(temporal.flush()) == 10
    assert len(through(stage_for(method, 5), stream)) == 50


@tracking
def test_empty_boxes_and_scores_of_zero_give_finite_results(method):
    clip = [frame_of((5, 5, 5, 5, 0.9), (*BOX, 0.0), (0, 0, 3e38, 3e38, 0.5))] * 4
    for result in run(clip, method):
        assert len(result.scores) == 3
        assert np.isfinite(result.boxes).all() and np.isfinite(result.scores).all()


def test_candidates_are_only_sorted_and_selected():
    frame = frame_of((*BOX, 0.06), (*BOX, 0.9), (*BOX, 0.5, 1))
    [result] = run([frame], "candidates", min_score=None, classes=("person",))
    assert result.scores.tolist() == pytest.approx([0.9, 0.06])


def test_a_sessions_choices_override_the_model_files_tuning():
    tuned = {"reweight": {"chains": {"car": "max"}}, "min_scores": {"chains": {"car": 0.6}}}
    info = replace(INFO, temporal={**tuned, "from_a_later_release": 1})
    defaults = TemporalSettings.for_model(info, method="chains")
    assert [defaults.reweight_for(name) for name in CLASSES] == ["avg", "max", "avg"]
    assert [defaults.min_score_for(name) for name in CLASSES] == [0.3, 0.6, 0.3]
    chosen = replace(defaults, reweight="avg", min_score=0.1, class_min_scores={"truck": 0.9})
    assert chosen.reweight_for("car") == "avg"
    assert [chosen.min_score_for(name) for name in CLASSES] == [0.1, 0.1, 0.9]


@pytest.mark.parametrize(
    ("choices", "message"),
    [
        ({"method": "sort"}, "one of off, chains"),
        ({"reweight": "sum"}, "one of avg, max"),
        ({"lookahead": -1}, "0 or more frames"),
        ({"min_score": float("nan")}, "from 0 to 1"),
        ({"classes": ["Car"]}, "no class 'Car'. Its classes are: person, car"),
        ({"class_min_scores": {"car": 30}}, "for car must be from 0 to 1"),
    ],
)
def test_bad_settings_are_named(choices, message):
    with pytest.raises(InputError, match=message):
        TemporalSettings.for_model(INFO, **choices)


@pytest.mark.parametrize("stored", [{"max_gap": "long"}, {"link_iou": 7}, {"reweight": ["max"]}])
def test_corrupt_tuning_is_blamed_on_the_model(stored):
    with pytest.raises(ModelError, match="corrupt"):
        TemporalSettings.for_model(replace(INFO, temporal=stored))
