import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.service.server_process import eventually
from tests.service.wire import (
    LIVE,
    OFF,
    OK,
    OpenSession,
    assert_same_boxes,
    clip,
    connected,
    panned,
    raw,
    requests,
    results_of,
    run,
)
from tubelet.v1 import detector_pb2 as pb
from tubelet_server.engine import Engine, EngineInput
from tubelet_server.model_file import read_model
from tubelet_server.service import ServerSettings, running_server
from tubelet_server.temporal import Observation, TemporalSettings, TemporalStage


def tracks(results):
    return [list(result.detections.tracks) for result in results]


def test_frames_alone_make_a_session_with_defaults(stub):
    first, *responses = stub.Stream(requests(clip(5)))
    config = first.session.config
    assert (config.model, config.mode, config.temporal, config.lookahead_frames) == (
        "tiny",
        pb.MODE_ARCHIVE,
        pb.TEMPORAL_BRIDGED,
        30,
    )
    results = list(results_of(responses))
    assert [(r.number, r.status, r.width, r.height) for r in results] == [
        (number, OK, 224, 192) for number in range(5)
    ]
    assert [result.time for result in results] == pytest.approx([0, 0.04, 0.08, 0.12, 0.16])
    assert {first.session.model.classes[r.detections.class_ids[0]] for r in results} == {"person"}


def test_an_empty_stream_is_a_session_without_results(stub):
    (response,) = stub.Stream(iter([]))
    assert response.session.id and not response.results


@pytest.mark.parametrize("method", ["off", "chains", "bridged"])
def test_results_equal_the_engine_and_the_stage_called_directly(stub, tiny_model, method):
    frames, engine = panned(12), Engine(read_model(tiny_model), "cpu")
    stage = TemporalStage(TemporalSettings.for_model(engine.model.info, method=method, lookahead=4))
    expected = []
    for number, rgb in enumerate(frames):
        expected += stage.push(Observation(number / 25, engine.detect([EngineInput(rgb)])[0]))
    expected += stage.flush()

    found = run(stub, map(raw, frames), temporal=f"TEMPORAL_{method.upper()}", lookahead_frames=4)
    for tracked, result in zip(expected, found, strict=True):
        assert len(tracked.scores)
        assert result.detections.boxes == pytest.approx(tracked.boxes.ravel().tolist(), abs=0.01)
        assert result.detections.scores == pytest.approx(tracked.scores.tolist(), abs=1e-4)
        assert result.detections.tracks == tracked.tracks.tolist()


@pytest.mark.parametrize(("sessions", "frames"), [(4, 12), (256, 4)])
def test_sessions_at_once_each_get_what_they_get_alone(server, stub, sessions, frames):
    kinds = [
        (clip(frames, name, start), {"temporal": temporal, "lookahead_frames": 2})
        for start in (0, 20)
        for name in ("astronaut", "chelsea")
        for temporal in (pb.TEMPORAL_CHAINS, pb.TEMPORAL_BRIDGED)
    ]
    alone = [run(stub, frames, **config) for frames, config in kinds]
    opened = [OpenSession(stub, **kinds[n % 8][1]) for n in range(sessions)]
    assert server.metric("tubelet_sessions") >= sessions
    for index in range(frames):
        for n, session in enumerate(opened):
            session.send(kinds[n % 8][0][index])
    with ThreadPoolExecutor(16) as pool:
        for n, together in enumerate(pool.map(OpenSession.finish, opened)):
            assert_same_boxes(alone[n % 8], together)
            assert tracks(together) == tracks(alone[n % 8])


def test_a_result_waits_for_its_lookahead_and_no_longer(server, stub):
    before = server.metric("tubelet_frames_total")
    with OpenSession(stub, lookahead_frames=3) as session:
        session.send(*clip(5))
        assert [next(session.results).number for _ in range(2)] == [0, 1]
        assert server.metric("tubelet_frames_total") == before + 2
        assert [result.number for result in session.finish()] == [2, 3, 4]


def test_a_live_pause_releases_what_is_held(stub):
    with OpenSession(stub, **LIVE, lookahead_frames=10) as session:
        session.send(*clip(1))
        assert next(session.results).timing.total >= 2
        session.send(*clip(1))
        assert [result.number for result in session.finish()] == [1]


def test_numbers_and_times_are_returned_and_unset_ones_follow_them(stub):
    rgb = panned(1)[0]
    results = run(
        stub, [raw(rgb, number=70, time=3.5), raw(rgb), raw(rgb, number=2**64 - 1), raw(rgb)]
    )
    assert [result.number for result in results] == [70, 71, 2**64 - 1, 0]
    assert [result.time for result in results] == pytest.approx([3.5, 3.54, 3.58, 3.62])


def test_each_session_chooses_its_model(stub):
    listing = stub.ListModels(pb.ListModelsRequest())
    assert [(m.name, m.device, m.min_size) for m in listing.models] == [
        ("tiny", "cpu", 128),
        ("shouting", "cpu", 128),
    ]
    with OpenSession(stub, model="shouting", selection={"classes": ["PERSON"]}) as session:
        assert session.session.model == listing.models[1]
        session.send(*clip(2))
        assert all(result.detections.scores for result in session.finish())


def test_detect_gives_a_still_what_a_stream_gives_it(stub):
    (frame,) = clip(1)
    response = stub.Detect(pb.DetectRequest(frame=frame))
    assert response.result.detections == run(stub, [frame], **OFF)[0].detections
    assert response.classes[response.result.detections.class_ids[0]] == "person"
    assert len(response.model_sha256) == 64


def test_the_selection_applies(stub):
    def scores(**selection):
        request = pb.DetectRequest(frame=clip(1)[0], selection=selection)
        return stub.Detect(request).result.detections.scores

    assert len(scores(candidates=True)) > len(scores(min_score=0)) >= len(scores()) > 0
    assert not scores(classes=["bus"]) and not scores(class_min_scores={"person": 1}, min_score=1)


def test_a_resumed_session_keeps_its_tracks_and_reuses_no_id(stub):
    first = run(stub, clip(6))
    for result in first:
        result.detections.tracks[:] = [track + 40 for track in result.detections.tracks]
    frames = clip(4, start=6) + clip(4, "chelsea")
    resumed = run(stub, frames, resume=pb.Resume(recent=first, next_track=90))
    assert [result.number for result in resumed] == list(range(6, 14))
    assert resumed[0].detections.tracks[0] == first[-1].detections.tracks[0]
    assert min(resumed[-1].detections.tracks) >= 90


def test_resuming_passes_over_the_classes_of_another_model(stub):
    box = {"boxes": [0, 0, 224, 192], "scores": [1], "class_ids": [4_000_000_000], "tracks": [7]}
    results = run(stub, clip(3), resume={"recent": [{"detections": box}]})
    assert min(results[0].detections.tracks) == 8


def test_cancelled_sessions_free_everything(slow_server):
    with connected(slow_server) as stub:
        sessions = [OpenSession(stub) for _ in range(10)]
        for session in sessions:
            session.send(*clip(1) * 200)  # 100 s of work in all
        eventually(lambda: slow_server.metric("tubelet_queue_frames") >= 5)
        eventually(lambda: slow_server.metric("tubelet_held_bytes") > 0)
        for session in sessions:
            session.__exit__()
    gauges = "tubelet_sessions", "tubelet_queue_frames", "tubelet_queue_bytes"
    eventually(lambda: not any(map(slow_server.metric, [*gauges, "tubelet_held_bytes"])), 30)


def test_the_server_runs_inside_a_process_and_leaves_no_thread(tiny_model):
    settings = ServerSettings(models=(tiny_model,), listen="127.0.0.1:0", metrics_listen=None)
    before = set(threading.enumerate())
    with running_server(settings) as server:
        its_own = set(threading.enumerate()) - before
        with connected(server) as stub:
            assert [result.status for result in run(stub, clip(3))] == [OK] * 3
    alive = {thread.name for thread in its_own if thread.is_alive()}
    assert len(its_own) >= 4 and not alive & {"grpc", "warm-up_0", "worker-0", "worker-1"}
