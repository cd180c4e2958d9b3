import signal
import threading
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from itertools import islice

import grpc
import numpy as np
import pytest

from tests.media import clips
from tests.media.clips import pan, plain_decode, write_clip
from tests.sdk.comparing import numbers
from tests.service.server_process import ServerProcess
from tubelet import Client, errors
from tubelet.media import open_source
from tubelet.sessions import backlog
from tubelet_server.model_file import read_model, write_model
from tubelet_server.service import Limits, ServerSettings, running_server


@pytest.fixture(scope="module")
def process(tiny_model):
    with ServerProcess("--model", tiny_model) as server:
        yield server


def serving(model, listen="127.0.0.1:0", **settings):
    return running_server(ServerSettings((model,), listen, metrics_listen=None, **settings))


class Gate:
    """Holds sending at a frame, so that a server is sure to be lost in mid-clip."""

    def __init__(self, frame):
        self._frame = frame
        self.opened = threading.Event()

    def __call__(self, source, frame):
        if frame >= self._frame:
            assert self.opened.wait(300)
        return []  # It is passed as `proposals`, which is called as each frame is sent.


def person_tracks(results):
    return {int(result.detections.tracks[0]) for result in results}


@pytest.mark.parametrize("kind", ["file", "iterable"])
def test_kill_in_mid_clip_then_restart_gives_every_frame_once(process, tmp_path, kind):
    path = write_clip(tmp_path / "a.mp4", 70, options=clips.OPEN_GROUPS)
    pictures, gate = plain_decode(path), Gate(50)
    source = path if kind == "file" else iter(pictures)
    with Client(process.address) as client:
        stream = client.stream(source, lookahead=5, images=True, proposals=gate)
        results = list(islice(stream, 15))
        process.kill()
        gate.opened.set()
        restart = threading.Thread(target=process.start)
        restart.start()
        results += stream
        restart.join()
    assert [(result.frame, result.status) for result in results] == [(n, "ok") for n in range(70)]
    assert person_tracks(results) == {1}
    np.testing.assert_array_equal([result.image for result in results], pictures)


def test_a_drain_moves_a_file_to_the_other_replica_with_the_same_boxes(
    tiny_model, address, tmp_path
):
    path, gate = write_clip(tmp_path / "a.mp4", 60, "libx265", clips.HEVC), Gate(45)
    with serving(tiny_model) as first, Client([first.address, address]) as client:
        client._core._replicas._turns = iter([0])
        stream = client.stream(path, temporal="off", proposals=gate)
        results = list(islice(stream, 10))
        first.stop()
        first.wait()
        gate.opened.set()
        results += stream
    with Client(address) as client:
        expected = list(client.stream(path, temporal="off"))
    assert numbers(results) == list(range(60))
    for result, twin in zip(results, expected, strict=True):
        np.testing.assert_allclose(result.detections.boxes, twin.detections.boxes, atol=0.01)


def test_a_new_model_is_reported_and_ids_are_not_reused(tiny_model, tmp_path, caplog):
    model = read_model(tiny_model)
    larger = replace(model.info.preprocessing, min_size=160)
    write_model(model.graph, replace(model.info, preprocessing=larger), tmp_path / "new.onnx")
    with serving(tiny_model) as old:
        client = Client(old.address)
        session = client.session(lookahead=0)
        before = [r for rgb in pan(3) for r in session.push(rgb, wait=True)]
    with client, serving(tmp_path / "new.onnx", old.address):
        # The person jumps to a corner of a larger frame, and so is someone new.
        moved = [np.pad(rgb, ((128, 0), (160, 0), (0, 0))) for rgb in pan(3)]
        after = [r for rgb in moved for r in session.push(rgb)] + session.finish()
    assert numbers(before + after) == list(range(6))
    assert before[0].model == model.sha256 != after[0].model
    assert "the model changed" in caplog.text
    old_ids, new_ids = (np.concatenate([r.detections.tracks for r in rs]) for rs in (before, after))
    assert new_ids.min() > old_ids.max()


def test_a_live_backlog_is_reported_as_dropped(tiny_model):
    rgb = next(pan(1))
    with serving(tiny_model) as first:
        client = Client(first.address)
        session = client.session(mode="live", lookahead=1000)
        results = [result for _ in range(5) for result in session.push(rgb, wait=True)]
        first.stop(drain=False)
    with client, serving(tiny_model, first.address):
        results += session.push(rgb) + session.finish()
    assert numbers(results) == list(range(6))
    assert results[-1].status == "ok" and all(result.received for result in results)


def test_a_live_session_leaves_a_server_that_has_gone_silent(process, address, monkeypatch):
    monkeypatch.setattr("tubelet.sessions.session._SILENCE", 3.0)
    rgb = next(pan(1))
    with Client([process.address, address]) as client:
        client._core._replicas._turns = iter([0])
        # Its deadline comes before gRPC's keepalive would notice.
        session = client.session(mode="live", lookahead=0, timeout=45)
        results = session.push(rgb, wait=True)
        process.process.send_signal(signal.SIGSTOP)
        try:
            results += session.push(rgb, wait=True) + session.push(rgb, wait=True)
        finally:
            process.process.send_signal(signal.SIGCONT)
    assert [(r.frame, r.status) for r in results] == [(0, "ok"), (1, "dropped"), (2, "ok")]


def test_a_session_left_idle_carries_on(tiny_model):
    with (
        serving(tiny_model, limits=Limits(idle_seconds=1)) as server,
        Client(server.address) as client,
    ):
        session = client.session(lookahead=0)
        results = session.push(next(pan(1)), wait=True)
        threading.Event().wait(2)
        results += session.push(next(pan(1)), wait=True)
    assert numbers(results) == [0, 1] and person_tracks(results) == {1}


def test_a_server_that_stays_away_ends_in_an_error(tiny_model):
    with serving(tiny_model) as server:
        client = Client(server.address, patience=0.5)
        session = client.session(lookahead=0)
        session.push(next(pan(1)), wait=True)
    with client, pytest.raises(errors.ServerUnavailableError, match=server.address):
        session.push(next(pan(1)), wait=True)


def test_a_proxys_error_is_an_outage_only_once_a_server_has_answered(tiny_model):
    calls = threading.Semaphore(0)

    class BadGateway(grpc.GenericRpcHandler):
        def service(self, _):
            calls.release()
            return grpc.stream_stream_rpc_method_handler(
                lambda _, context: context.abort(grpc.StatusCode.UNKNOWN, "Stream removed")
            )

    rgb = next(pan(1))
    with serving(tiny_model) as server:
        client = Client(server.address)
        client.models()
    with client, ThreadPoolExecutor() as threads:
        proxy = grpc.server(threads, [BadGateway()])
        proxy.add_insecure_port(server.address)
        proxy.start()
        with Client(server.address) as new, pytest.raises(errors.ServerError, match="removed"):
            new.models()
        still = threads.submit(client.detect, rgb)
        streamed = threads.submit(list, client.stream([rgb]))
        assert all(calls.acquire(timeout=60) for _ in range(5))
        proxy.stop(None).wait()
        with serving(tiny_model, server.address):
            assert [r.status for r in (still.result(), *streamed.result())] == ["ok", "ok"]


def test_a_backlog_is_bounded_and_never_resumes_past_a_gap(monkeypatch):
    monkeypatch.setattr(backlog, "MAX_BYTES", 3 * next(pan(1)).nbytes)
    kept = backlog.Backlog(open_source(pan(8)).messages())
    assert [sent.frame.number for sent in islice(kept.read(0), 6)] == list(range(6))
    with pytest.raises(errors.ServerUnavailableError, match="frame 2 can no longer"):
        kept.read(2)
    assert [sent.frame.number for sent in kept.read(3)] == [3, 4, 5, 6, 7]
