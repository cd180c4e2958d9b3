import numpy as np
import pytest

from tests.temporal.clips import frame_of, run
from tubelet_server.boxes import NO_CANDIDATES
from tubelet_server.temporal import Observation


def walker(x, y=100, score=0.9, label=0):
    return (x, y, x + 50, y + 120, score, label)


def tracks_of(results):
    return [result.tracks.tolist() for result in results]


def left_edges(results, track):
    return [result.boxes[result.tracks == track][0, 0] for result in results]


def test_a_gap_is_filled_along_the_objects_path():
    missed = range(20, 35)  # it moves on by more than its own width
    clip = [NO_CANDIDATES if n in missed else frame_of(walker(4 * n)) for n in range(60)]
    results = run(clip, "bridged", min_score=0.3)
    assert tracks_of(results) == [[1]] * 60
    assert [n for n, result in enumerate(results) if result.interpolated[0]] == list(missed)
    np.testing.assert_allclose(left_edges(results, 1), 4 * np.arange(60), atol=0.01)
    assert results[27].scores < results[20].scores < results[19].scores


def test_a_gap_is_filled_only_as_far_back_as_the_lookahead_reaches():
    clip = [NO_CANDIDATES if 20 <= n < 30 else frame_of(walker(n)) for n in range(40)]
    assert tracks_of(run(clip, "bridged", 4)) == [[1]] * 20 + [[]] * 6 + [[1]] * 14


@pytest.mark.parametrize("lookahead", [0, 30, None])
def test_no_box_is_reported_before_the_first_sighting_or_after_the_last(lookahead):
    clip = [frame_of(walker(4 * n)) if 10 <= n < 30 else NO_CANDIDATES for n in range(50)]
    assert tracks_of(run(clip, "bridged", lookahead)) == [[]] * 10 + [[1]] * 20 + [[]] * 20


@pytest.mark.parametrize(("fps", "last_track"), [(25, 1), (5, 2)])
def test_gaps_are_measured_in_seconds(fps, last_track):
    clip = [NO_CANDIDATES if 20 <= n < 45 else frame_of(walker(0)) for n in range(60)]
    assert tracks_of(run(clip, "bridged", fps=fps))[-1] == [last_track]


@pytest.mark.parametrize("fps", [0.2, 1, 3])
def test_a_low_frame_rate_keeps_its_ids(fps):
    clip = [frame_of(walker(20 * n), walker(1500 - 20 * n, 400, 0.7)) for n in range(10)]
    assert tracks_of(run(clip, "bridged", fps=fps, min_score=0.6)) == [[1, 2]] * 10


def test_dropped_frames_at_a_varying_rate_are_filled_by_their_times():
    times = np.random.default_rng(0).uniform(0.01, 0.12, 61).cumsum()
    clip = [
        Observation(time, None, "dropped")
        if n % 3
        else Observation(time, frame_of(walker(90 * time)))
        for n, time in enumerate(times)
    ]
    results = run(clip, "bridged", min_score=0.6)
    np.testing.assert_allclose(left_edges(results, 1), 90 * times, atol=0.01)


def test_crossing_objects_keep_their_ids_though_one_hides_the_other():
    paths = [(4 * n, 300 - 4 * n) for n in range(75)]
    clip = [frame_of(walker(a), *[walker(b)] * (abs(a - b) > 35)) for a, b in paths]
    results = run(clip, "bridged")
    assert {track for result in results for track in result.tracks} == {1, 2}
    assert sorted([left_edges(results[-1:], track)[0] for track in (1, 2)]) == pytest.approx(
        [4, 296], abs=1
    )
    rightwards = results[0].tracks[results[0].boxes[:, 0].argmin()]
    assert left_edges(results[-1:], rightwards) == pytest.approx([296], abs=1)


def test_a_jolt_of_the_camera_keeps_ids_and_moves_filled_boxes_with_it():
    shifts = [0] * 20 + [90] * 20
    clip = [
        frame_of(
            *(walker(x + shift, y) for x, y in [(100, 50), (350, 200), (700, 120)]),
            *[walker(1000 + shift, score=0.6)] * (not 17 <= n < 25),
        )
        for n, shift in enumerate(shifts)
    ]
    results = run(clip, "bridged")
    assert {track for result in results for track in result.tracks} == {1, 2, 3, 4}
    np.testing.assert_allclose(left_edges(results, 4), np.add(shifts, 1000), atol=2)


def test_jitter_is_smoothed():
    path = 3.0 * np.arange(100)
    noisy = path + np.random.default_rng(0).normal(0, 4, 100)
    results = run([frame_of(walker(x)) for x in noisy], "bridged")
    assert np.std(left_edges(results, 1) - path) < 0.4 * np.std(noisy - path)


def test_a_quick_swerve_is_followed_and_not_smoothed_away():
    path = 300 + 100 * np.sin(np.arange(100) / 5)  # up to 10 widths a second
    results = run([frame_of(walker(x)) for x in path], "bridged")
    assert tracks_of(results) == [[1]] * 100
    np.testing.assert_allclose(left_edges(results, 1), path, atol=5)


def test_a_confident_flicker_falls_below_a_steady_weak_object():
    clip = [frame_of(walker(0, score=0.5), *[walker(400)] * (n == 30)) for n in range(60)]
    steady, flicker = run(clip, "bridged")[30].scores
    assert steady == pytest.approx(0.5, abs=0.01) and flicker < 0.3


def test_a_confident_newcomer_is_reported_at_once_without_lookahead():
    clip = [NO_CANDIDATES] * 30 + [frame_of(walker(0, score=0.95))]
    assert tracks_of(run(clip, "bridged", 0, min_score=0.3))[-1] == [1]


@pytest.mark.parametrize("lookahead", [0, None])
@pytest.mark.parametrize("labels", [[1, 2], [1, 1, 2], [1, 1, 1, 2, 2]])
@pytest.mark.parametrize("runner_up", [False, True])
def test_a_class_that_flickers_gives_one_track_with_one_label(labels, lookahead, runner_up):
    clip = [
        frame_of(walker(3 * n, 100, 0.8, label), *[walker(3 * n, 100, 0.15, 3 - label)] * runner_up)
        for n, label in enumerate(labels * 12)
    ]
    results = run(clip, "bridged", lookahead, min_score=0.3)
    assert [(*result.tracks, *result.classes) for result in results] == [(1, 1)] * len(clip)


def test_a_wrong_first_label_is_put_right():
    clip = [frame_of(walker(n, label=2 if n == 0 else 1)) for n in range(30)]
    assert [result.classes.tolist() for result in run(clip, "bridged")] == [[1]] * 30


def test_no_box_is_painted_across_a_cut_seen_in_the_pixels():
    seen = frame_of(walker(0))
    clip = [seen] * 10 + [NO_CANDIDATES, Observation(0.44, NO_CANDIDATES, cut=True)] + [seen] * 10
    assert tracks_of(run(clip, "bridged")) == [[1]] * 10 + [[]] * 2 + [[2]] * 10


@pytest.mark.parametrize("count", [1, 2, 4])
def test_no_box_is_painted_across_a_cutaway_seen_only_in_the_boxes(count):
    street = frame_of(*(walker(200 * n) for n in range(count)))
    room = frame_of(*((300 * n, 300, 300 * n + 200, 700, 0.9) for n in range(count)))
    results = run([street] * 20 + [room] * 10 + [street] * 20, "bridged")
    assert [len(result.scores) for result in results] == [count] * 50


def test_boxes_before_nms_vote_on_the_place():
    clip = [frame_of(walker(8, score=0.9), walker(0, score=0.88), walker(-2, score=0.88))] * 3
    assert 1 < left_edges(run(clip, "bridged"), 1)[1] < 4


def test_max_lifts_a_track_higher_than_avg():
    clip = [frame_of(walker(0, score=0.8 if n == 10 else 0.4)) for n in range(20)]
    average, maximum = (run(clip, "bridged", reweight=how)[5].scores[0] for how in ("avg", "max"))
    assert 0.4 < average < 0.45 and maximum > 0.65


def test_smoothing_keeps_boxes_inside_the_frame():
    edges = [max(60 - 6 * n, 0) + 3 * (n % 2) for n in range(30)]
    clip = [
        Observation(n / 25, frame_of((x, 0, x + 50, 117 + 3 * (n % 2), 0.9)), size=(640, 120))
        for n, x in enumerate(edges)
    ]
    boxes = np.concatenate([result.boxes for result in run(clip, "bridged")])
    assert boxes.min() >= 0 and boxes[:, 3].max() <= 120
