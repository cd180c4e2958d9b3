import itertools
import time
from contextlib import ExitStack

import grpc
import numpy as np
import pytest

from tests.service.rigged_server import rigged_server
from tests.service.server_process import eventually
from tests.service.wire import (
    INVALID,
    LIVE,
    OFF,
    OK,
    OpenSession,
    clip,
    encoded,
    photo,
    raw,
    requests,
    run,
    until_error,
)
from tubelet.v1 import detector_pb2 as pb
from tubelet.v1.detector_pb2_grpc import DetectorServiceStub

EXHAUSTED = grpc.StatusCode.RESOURCE_EXHAUSTED
IDLE_SECONDS = 3


@pytest.fixture(scope="module")
def server(tiny_model):
    limits = {
        "max-sessions": 4,
        "max-message-mb": 3,
        "max-frames-per-message": 20,
        "max-pixels": 1_000_000,
        "max-queued-mb": 4,
        "max-input-sizes": 2,
        "max-lookahead": 8,
        "max-held-mb": 1,
        "idle-timeout": IDLE_SECONDS,
    }
    options = [f"--{name}={value}" for name, value in limits.items()]
    with rigged_server("slow", "--model", tiny_model, *options) as process:
        yield process


@pytest.fixture(autouse=True)
def nothing_stays_behind(server):
    yield
    gauges = "tubelet_sessions", "tubelet_queue_bytes", "tubelet_held_bytes"
    eventually(lambda: not any(map(server.metric, gauges)))


def test_one_session_too_many_is_refused_until_another_ends(stub):
    with ExitStack() as stack:
        sessions = [stack.enter_context(OpenSession(stub)) for _ in range(4)]
        _, error = until_error(stub.Stream(requests(clip(1))))
        assert error.code() == EXHAUSTED and "--max-sessions" in error.details()
        assert stub.Detect.future(pb.DetectRequest(frame=clip(1)[0])).code() == EXHAUSTED
        sessions[0].finish()
        assert run(stub, clip(1))[0].status == OK


def test_a_message_too_large_is_refused(stub):
    frame = pb.Frame(image=bytes(4 << 20))
    _, streamed = until_error(stub.Stream(requests([frame])))
    for call in streamed, stub.Detect.future(pb.DetectRequest(frame=frame)):
        assert call.code() == EXHAUSTED and "larger than max" in call.details()


def test_too_many_frames_in_a_message_are_refused_after_earlier_ones_are_answered(stub):
    messages = [pb.StreamRequest(frames=[pb.Frame()] * count) for count in (20, 21)]
    results, error = until_error(stub.Stream(iter(messages)))
    assert len(results) == 20
    assert error.code() == EXHAUSTED and "--max-frames-per-message" in error.details()


def test_too_many_pixels_make_a_frame_invalid(stub):
    results = run(stub, [encoded(photo(side=side)) for side in (1000, 1001)])
    assert [result.status for result in results] == [OK, INVALID]


def test_too_many_input_sizes_end_the_session_at_that_frame(stub):
    sizes = (200, 200), (400, 400), (300, 200), (200, 300), (200, 200)  # the first two pad alike
    frames = [raw(np.asarray(photo().resize(size))) for size in sizes]
    results, error = until_error(stub.Stream(requests(frames)))
    assert [result.number for result in results] == [0, 1, 2]
    assert error.code() == EXHAUSTED and "--max-input-sizes" in error.details()


def test_the_default_lookahead_gives_way_to_a_lower_limit(stub):
    with OpenSession(stub) as session:
        assert session.session.config.lookahead_frames == 8


def test_a_whole_clip_that_outgrows_the_server_is_answered_so_far_and_others_go_on(stub):
    empty = pb.StreamRequest(frames=[pb.Frame()] * 20)  # each is held as 1 kB
    with OpenSession(stub) as other:
        other.send(*clip(2))
        call = stub.Stream(itertools.chain(requests([], lookahead_all=True), [empty] * 100))
        results, error = until_error(call)
        assert [result.status for result in other.finish()] == [OK] * 2
    assert error.code() == EXHAUSTED and "--max-held-mb" in error.details()
    assert 900 < len(results) <= 1024 and results[-1].number == len(results) - 1


def test_full_queues_refuse_newcomers_and_hold_back_the_rest_without_loss(server, stub):
    frame = encoded(photo(side=1000))  # 3 MB once decoded: half of the limit is 2
    with OpenSession(stub, **OFF) as one, OpenSession(stub, **OFF) as other:
        one.send(*[frame] * 15)
        other.send(*[frame] * 15)

        def refusal():
            assert server.metric("tubelet_queue_bytes") < (4 << 20) + 2 * 3e6  # a frame for each
            call = stub.Stream(iter([]))
            return call.code() == EXHAUSTED and call.details()

        assert "--max-queued-mb" in eventually(refusal)
        assert [result.status for result in one.finish() + other.finish()] == [OK] * 30


def test_an_upload_that_spends_the_budget_does_not_shut_a_camera_out(server, stub):
    padded = pb.Frame(image=encoded(photo()).image + bytes(120_000))
    with OpenSession(stub, **LIVE) as camera, OpenSession(stub, **OFF) as upload:
        for _ in range(10):
            upload.send(*[padded] * 20)  # each is past the budget, and takes a second to run
        eventually(lambda: server.metric("tubelet_queue_bytes") > 2 << 20)
        before = server.metric("tubelet_frames_total", mode="archive")
        for _ in range(6):
            camera.send(*clip(1))
            assert next(camera.results).status == OK
        assert server.metric("tubelet_frames_total", mode="archive") - before < 60


def test_an_idle_session_gets_its_results_and_ends_while_others_that_show_life_go_on(stub):
    never_speaks = stub.Stream(iter(lambda: time.sleep(4 * IDLE_SECONDS), None))
    with OpenSession(stub) as silent, OpenSession(stub) as alive:
        silent.send(*clip(2))
        for _ in range(4 * IDLE_SECONDS + 2):
            alive.send()
            time.sleep(0.25)
        assert alive.finish() == []
        results, error = until_error(silent.call)
    assert len(results) == 2 and "--idle-timeout" in error.details()
    assert error.code() == never_speaks.code() == grpc.StatusCode.DEADLINE_EXCEEDED


def test_a_client_that_never_reads_loses_its_place(server):
    bad = pb.StreamRequest(frames=[pb.Frame()] * 20)
    window = [("grpc.http2.bdp_probe", 0)]  # so that the client's own buffer fills soon
    with grpc.insecure_channel(server.address, window) as channel:
        call = DetectorServiceStub(channel).Stream(itertools.repeat(bad))
        eventually(lambda: server.metric("tubelet_sessions") == 1)
        eventually(lambda: server.metric("tubelet_sessions") == 0)
        results, error = until_error(call)
    assert [result.number for result in results] == list(range(len(results)))
    assert error.code() == grpc.StatusCode.DEADLINE_EXCEEDED
