from itertools import islice

import grpc
import numpy as np
import pytest

from tests.service.wire import (
    DROPPED,
    INVALID,
    LIVE,
    OK,
    OpenSession,
    clip,
    connected,
    run,
)
from tubelet import Client
from tubelet.errors import SettingsError
from tubelet.v1 import detector_pb2 as pb

BALANCED, FAST = {"speed": pb.SPEED_BALANCED}, {"speed": pb.SPEED_FAST}


def detected(results):
    return [result.number for result in results if result.timing.inference]


def test_skipped_frames_are_filled_in_and_flagged_up_to_the_last(stub):
    frames = clip(21)
    exact, results = run(stub, frames), run(stub, frames, **BALANCED)
    assert detected(exact) == list(range(21))
    assert detected(results) == [0, 3, 6, 9, 12, 15, 18, 20]
    assert [(result.number, result.status) for result in results] == [(n, OK) for n in range(21)]
    assert {result.detections.tracks[0] for result in results} == {1}
    assert all(
        result.detections.interpolated[0] != bool(result.timing.inference) for result in results
    )
    for expected, found in zip(exact, results, strict=True):
        assert found.detections.boxes[:4] == pytest.approx(expected.detections.boxes[:4], abs=2)
        assert found.detections.scores[0] == pytest.approx(expected.detections.scores[0], abs=0.02)


@pytest.mark.parametrize("lookahead", [0, 1, 2, 3, 30])
def test_no_look_ahead_leaves_a_frame_empty_or_late(stub, lookahead):
    frames, results = clip(8) + clip(1, start=7) * 8, []
    with OpenSession(stub, lookahead_frames=lookahead, **FAST) as session:
        for number, frame in enumerate(frames):
            session.send(frame)
            if number >= lookahead:
                results.append(next(session.results))  # would hang if one were late
        results += session.finish()
    assert [result.detections.tracks[0] for result in results] == [1] * 16
    assert len(detected(results)) <= (8 if lookahead < 2 else 5)
    assert all(results[-1].detections.interpolated)


@pytest.mark.parametrize("after", ["a cut", "a bad frame", "a pause"])
def test_the_frames_on_both_sides_of_a_break_are_detected(stub, after):
    frames = clip(3) + clip(4, "chelsea" if after == "a cut" else "astronaut", start=3)
    for number, frame in enumerate(frames):
        frame.time = number / 25 + (after == "a pause" and number >= 3)
    if after == "a bad frame":
        frames[3].image = b"junk"
    results = run(stub, frames, **FAST)
    assert detected(results) == [0, 2, 4 if after == "a bad frame" else 3, 6]
    assert all(result.detections.scores for result in results if result.status != INVALID)


def test_a_camera_that_pauses_gets_every_result(stub):
    with OpenSession(stub, **LIVE, **BALANCED) as session:
        assert session.session.config.lookahead_frames == 3
        session.send(*clip(2))
        assert [result.detections.tracks[0] for result in islice(session.results, 2)] == [1, 1]


def test_a_camera_waits_only_for_frames_that_were_skipped(stub):
    with OpenSession(stub, **LIVE, **FAST) as session:
        for number, frame in enumerate(clip(3)):
            frame.time = number / 10  # too low a rate to skip any
            session.send(frame)
            assert next(session.results).timing.lookahead < 1  # a pause would release it after 2


def test_a_frame_that_rests_on_a_dropped_one_is_dropped_and_not_shown_empty(slow_server):
    frames = [frame for frame in clip(90) for _ in range(2)]
    with connected(slow_server) as stub, OpenSession(stub, **LIVE, **BALANCED) as session:
        session.send(*frames)
        results = session.finish()
    assert [result.number for result in results] == list(range(180))
    assert sum(result.status == DROPPED for result in results) > 60
    assert all(result.detections.scores for result in results if result.status == OK)


def test_the_sdk_gives_the_same_results_on_every_run(server):
    frames = [np.frombuffer(f.raw.rgb, np.uint8).reshape(192, 224, 3) for f in clip(12)]
    with Client(server.address) as client:
        first, second = (list(client.stream(frames, speed="fast")) for _ in range(2))
        with pytest.raises(SettingsError, match="only the bridged"):
            next(client.stream(frames, speed="fast", temporal="off"))
    assert sum(result.detections.interpolated.all() for result in first) == 8
    for one, other in zip(first, second, strict=True):
        np.testing.assert_allclose(one.detections.boxes, other.detections.boxes, atol=0.01)


def test_a_method_that_fills_nothing_in_is_refused(stub):
    with pytest.raises(grpc.RpcError, match="only the bridged") as refusal:
        run(stub, clip(1), temporal=pb.TEMPORAL_CHAINS, **FAST)
    assert refusal.value.code() == grpc.StatusCode.INVALID_ARGUMENT
