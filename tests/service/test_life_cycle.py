import itertools
import os
import signal
import subprocess
import urllib.error
from concurrent.futures import ThreadPoolExecutor

import grpc
import pytest
from grpc_health.v1 import health_pb2, health_pb2_grpc

from tests.service.rigged_server import rigged_server
from tests.service.server_process import TUBELET, ServerProcess, eventually
from tests.service.wire import (
    LIVE,
    OFF,
    OK,
    OpenSession,
    clip,
    connected,
    panned,
    requests,
    run,
    until_error,
    write_h264,
)
from tubelet.media import open_source
from tubelet.v1 import detector_pb2 as pb

UNAVAILABLE = grpc.StatusCode.UNAVAILABLE
Health = health_pb2.HealthCheckResponse


def test_sigterm_under_load_loses_and_duplicates_nothing(tiny_model, tmp_path):
    frame = clip(1)[0]
    video = open_source(write_h264(tmp_path / "long.mp4", panned(600)))
    packets = [outgoing.frame for outgoing in video.messages(encoding="packets")]
    sessions = {
        "plain": (itertools.repeat(frame), {}),
        "whole clip": (itertools.repeat(frame), {"lookahead_all": True}),
        "live": (itertools.repeat(frame), LIVE),
        "packets": (packets, {}),
    }
    with (
        rigged_server("slow", "--model", tiny_model, "--drain-timeout=100") as server,
        connected(server) as stub,
        grpc.insecure_channel(server.address) as channel,
        OpenSession(stub, source="quiet") as quiet,
        ThreadPoolExecutor(len(sessions)) as pool,
    ):
        health = health_pb2_grpc.HealthStub(channel).Watch(health_pb2.HealthCheckRequest())
        assert next(health).status == Health.SERVING and server.http_get("/healthz")
        calls = [
            stub.Stream(requests(frames, source=name, **config))
            for name, (frames, config) in sessions.items()
        ]
        endings = pool.map(until_error, calls)
        eventually(lambda: server.metric("tubelet_batch_frames_count") > 40)

        server.process.send_signal(signal.SIGTERM)
        assert next(health).status == Health.NOT_SERVING
        with pytest.raises(urllib.error.HTTPError, match="503"):
            server.http_get("/healthz")
        assert stub.Stream(requests([frame])).code() == UNAVAILABLE
        endings = dict(zip(sessions, endings, strict=True)) | {"quiet": until_error(quiet.call)}
        assert server.wait() == 0

    accepted = {line["source"]: line["accepted"] for line in server.logged("session closed")}
    assert min(accepted[name] for name in sessions) > 5
    for name, (results, error) in endings.items():
        assert error.code() == UNAVAILABLE and "resume on another server" in error.details()
        assert [result.number for result in results] == list(range(len(results)))
        reordering = 4 if name == "packets" else 0  # those that wait for packets never read
        assert 0 <= accepted[name] - len(results) <= reordering
        assert name == "live" or all(result.status == OK for result in results)


def test_a_drain_ends_at_its_timeout_and_the_port_can_be_used_again(tiny_model):
    with rigged_server("slow", "--model", tiny_model, "--drain-timeout=1") as server:
        with connected(server) as stub, OpenSession(stub, **OFF) as session:
            session.send(*clip(1) * 250)
            assert next(session.results).number == 0
            server.process.send_signal(signal.SIGINT)
            results, error = until_error(session.call)
        assert len(results) < 200 and error.code() == UNAVAILABLE and server.wait() == 0
        address = server.address
        assert server.start().address == address


def test_options_come_from_the_environment_and_the_starter_is_the_default():
    with ServerProcess(env=os.environ | {"TUBELET_MAX_LOOKAHEAD": "7"}) as server:
        with connected(server) as stub:
            assert stub.ListModels(pb.ListModelsRequest()).models[0].name == "starter"
            assert run(stub, clip(1))[0].detections.scores, "it is warm once it listens"
            _, error = until_error(stub.Stream(requests([], lookahead_frames=8)))
        assert "limit of 7" in error.details()
        assert any("starter model" in line for line in server.lines)


@pytest.mark.parametrize("option", ["--listen", "--metrics-listen"])
def test_a_port_in_use_is_a_clear_error(server, tiny_model, option):
    free = ["--listen=127.0.0.1:0", "--metrics-listen=off", "--log-level=error"]
    command = [*TUBELET, "serve", f"--model={tiny_model}", *free, f"{option}={server.address}"]
    done = subprocess.run(command, capture_output=True, text=True, timeout=120)
    assert done.returncode == 1 and len(done.stderr.splitlines()) <= 2  # gRPC logs one of its own
    assert server.address in done.stderr and option in done.stderr
