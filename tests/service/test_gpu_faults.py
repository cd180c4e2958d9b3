"""The server on the engine's real GPU runner, over a stand-in device. The last test kills it."""

import grpc
import pytest

from tests.service.rigged_server import rigged_server
from tests.service.server_process import eventually
from tests.service.wire import OFF, OK, OpenSession, assert_same_boxes, clip, run, until_error

UNAVAILABLE = grpc.StatusCode.UNAVAILABLE


@pytest.fixture(scope="module")
def gpu(tmp_path_factory):
    state = tmp_path_factory.mktemp("gpu") / "state"
    state.write_text("16")
    return state


@pytest.fixture(scope="module")
def server(gpu, tiny_model):
    with rigged_server(gpu, "--model", tiny_model, "--device=cpu") as process:
        yield process


def run_at_once(stub, frames):
    with OpenSession(stub, **OFF) as session:
        session.send(*frames)
        return session.finish()


def test_running_out_of_memory_shrinks_the_batches_and_loses_no_frame(server, stub, gpu):
    def batches_over_two():
        small = server.metric("tubelet_batch_frames_bucket", le="2.0")
        return server.metric("tubelet_batch_frames_count") - small

    frames = clip(12)
    expected = run_at_once(stub, frames)
    gpu.write_text("2")

    def has_shrunk():
        assert_same_boxes(expected, run_at_once(stub, frames))
        return server.logged("out of GPU memory: batches now hold at most 2 frames")

    eventually(has_shrunk, timeout=300)
    before = batches_over_two()
    assert_same_boxes(expected, run_at_once(stub, frames))
    assert batches_over_two() == before > 0


def fail_after_two_frames(stub, gpu, state):
    gpu.write_text("2")
    with OpenSession(stub, lookahead_frames=0) as session:
        session.send(*clip(2))
        assert [next(session.results).status for _ in range(2)] == [OK, OK]
        gpu.write_text(state)
        session.send(*clip(2))
        results, error = until_error(session.call)
    assert not results, "a frame that is not at fault stays unanswered, to be sent again"
    assert error.code() == UNAVAILABLE
    return error.details()


def test_with_no_memory_for_one_frame_the_client_is_told_to_resume(server, stub, gpu):
    assert "too little free memory for frame 2" in fail_after_two_frames(stub, gpu, "0")
    eventually(lambda: server.metric("tubelet_queue_bytes") == 0)
    gpu.write_text("2")
    assert [result.status for result in run(stub, clip(2))] == [OK, OK]


def test_a_dead_context_ends_the_process(server, stub, gpu):
    fail_after_two_frames(stub, gpu, "dead")
    assert server.wait() == 1
    assert server.lines[-1].startswith("error: the GPU has failed: an illegal memory access")
