"""The device here takes 50 ms a frame, so that three times its capacity is known and affordable."""

import itertools
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

import numpy as np
import pytest

from tests.service.rigged_server import CAPACITY
from tests.service.server_process import eventually
from tests.service.wire import (
    DROPPED,
    LIVE,
    OFF,
    OK,
    OpenSession,
    clip,
    connected,
    photo,
    raw,
    requests,
    results_of,
    run,
)
from tubelet.v1 import detector_pb2 as pb

FRAME = clip(1)[0]
MEGABYTE = 1 << 20


@pytest.fixture
def stub(slow_server):
    with connected(slow_server) as stub:
        yield stub


def paced(fps, seconds, frame=FRAME):
    start = time.monotonic()
    for index in range(round(fps * seconds)):
        time.sleep(max(start + index / fps - time.monotonic(), 0))
        yield frame


def test_live_latency_stays_bounded_and_each_drop_is_reported(slow_server, stub):
    cameras, seconds = 4, 6
    fps = 3 * CAPACITY / cameras

    def camera(_):
        start = time.monotonic()
        call = stub.Stream(requests(paced(fps, seconds), **LIVE))
        return [(r, time.monotonic() - start - r.number / fps) for r in results_of(call)]

    with ThreadPoolExecutor(cameras) as pool:
        sessions = list(pool.map(camera, range(cameras)))
    for answers in sessions:
        assert [result.number for result, _ in answers] == list(range(round(fps * seconds)))
        assert {result.status for result, _ in answers} == {OK, DROPPED}
        assert answers[-1][0].status == OK, "the newest frame wins"
        # A queue would have grown to 12 s by the end.
        assert max(latency for _, latency in answers) < 3
    served = [sum(result.status == OK for result, _ in answers) for answers in sessions]
    assert min(served) > 0.75 * max(served)
    assert slow_server.metric("tubelet_load") > 0.7


def test_archive_loses_nothing_and_holds_little(slow_server, stub):
    large = raw(np.asarray(photo(side=1200)))  # 4 MB: the 80 frames would take 330
    run(stub, [large] * 4)
    memory, queued, results = slow_server.memory(), 0, []
    for result in results_of(stub.Stream(requests([large] * 80, **OFF))):
        results.append((result.number, result.status))
        if result.number % 8 == 0:
            queued = max(queued, slow_server.metric("tubelet_queue_bytes"))
            assert slow_server.memory() - memory < 100 * MEGABYTE
    assert results == [(number, OK) for number in range(80)]
    assert 0 < queued < 30 * MEGABYTE


def test_an_uploads_results_are_gathered_but_not_held_to_its_end(stub):
    _, *responses = stub.Stream(iter([pb.StreamRequest(config=OFF, frames=[FRAME] * 30)]))
    assert sum(len(response.results) for response in responses) == 30
    assert len(responses) >= 3  # the device takes 1.5 s over them

    _, *responses = stub.Stream(iter([pb.StreamRequest(config=OFF, frames=[pb.Frame()] * 250)]))
    assert sum(len(response.results) for response in responses) == 250 and len(responses) < 50


def test_a_camera_beside_four_bulk_uploads_keeps_its_share(slow_server, stub):
    with ExitStack() as stack:
        for _ in range(4):
            stack.enter_context(OpenSession(stub, **OFF)).send(*[FRAME] * 250)
        eventually(lambda: slow_server.metric("tubelet_queue_frames") >= 3)
        before = slow_server.metric("tubelet_frames_total", mode="archive")
        results = run(stub, paced(CAPACITY / 2, 4), **LIVE)
        bulk = slow_server.metric("tubelet_frames_total", mode="archive") - before
    camera = sum(result.status == OK for result in results)
    assert camera / (camera + bulk) == pytest.approx(1 / 5, abs=0.05)


def test_a_client_that_stops_reading_holds_bounded_memory_and_slows_no_one(server):
    sent = itertools.count()
    bad = pb.StreamRequest(frames=[pb.Frame(image=b"x" * 100)] * 200)  # answered without inference
    endless = (bad for _ in sent)
    with connected(server) as stalled, connected(server) as other:
        memory = server.memory()
        call = stalled.Stream(itertools.chain(requests([], **OFF), endless))

        def has_stopped():
            answered = server.metric("tubelet_frames_total")
            time.sleep(1)
            return server.metric("tubelet_frames_total") == answered

        eventually(has_stopped, timeout=120)
        assert server.memory() - memory < 50 * MEGABYTE
        assert server.metric("tubelet_queue_frames") == 0
        assert [result.status for result in run(other, clip(5))] == [OK] * 5
        numbers = [result.number for result in itertools.islice(results_of(call), 3000)]
        assert numbers == list(range(3000))
        call.cancel()
