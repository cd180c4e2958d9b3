import base64
import json
import subprocess
import sys
import time
from types import SimpleNamespace

import pytest

from tests.programs import program
from tests.service.server_process import eventually
from tests.service.wire import LIVE, OpenSession, clip, encoded, photo, run
from tubelet.v1 import detector_pb2 as pb
from tubelet_server.service import cameras
from tubelet_server.service.cameras import OVERFLOW_NAME, Cameras
from tubelet_server.service.gpu_metrics import GpuCollector
from tubelet_server.service.load import Totals, load_between

STAGES = "decode", "queue", "inference", "temporal", "lookahead"


def test_metrics_count_what_the_client_was_told(server, stub):
    def read():
        series = {
            "ok": ("tubelet_frames_total", {"outcome": "ok", "model": "tiny", "mode": "archive"}),
            "invalid": ("tubelet_frames_total", {"outcome": "invalid"}),
            "batched": ("tubelet_batch_frames_sum", {}),
            "calls": ("tubelet_calls_total", {"method": "Stream", "code": "OK"}),
        } | {stage: ("tubelet_stage_seconds_sum", {"stage": stage}) for stage in (*STAGES, "total")}
        return {key: server.metric(name, **labels) for key, (name, labels) in series.items()}

    eventually(lambda: server.metric("tubelet_sessions") == 0)
    before = read()
    _, *results = run(stub, [pb.Frame(), *clip(6)], lookahead_frames=2)
    change = {key: value - before[key] for key, value in read().items()}
    assert [change[key] for key in ("ok", "invalid", "batched", "calls")] == [6, 1, 6, 1]
    for stage in (*STAGES, "total"):
        told = sum(getattr(result.timing, stage) for result in results)
        assert told > 0 and change[stage] == pytest.approx(told, rel=1e-3)
    assert sum(change[stage] for stage in STAGES) == pytest.approx(change["total"], rel=1e-3)
    assert server.metric("tubelet_model_info", device="cpu") == 2
    assert server.metric("tubelet_ready") == 1


def test_a_silent_camera_shows_and_its_name_stays_text(server, stub):
    name = 'gate "7"\\\n{x="1"} ゲート'
    with OpenSession(stub, source=name, **LIVE) as session:
        session.send(*clip(1))
        next(session.results)
        time.sleep(0.3)
        assert server.metric("tubelet_camera_last_frame_age_seconds", camera=name) > 0.3
        assert server.metric("tubelet_camera_frames_total", camera=name, outcome="ok") == 1
        assert server.metric("tubelet_camera_sessions", camera=name) == 1
    eventually(lambda: server.metric("tubelet_camera_sessions", camera=name) == 0)
    assert server.metric("tubelet_camera_last_frame_age_seconds", camera=name) > 0.3
    (closed,) = eventually(
        lambda: [x for x in server.logged("session closed") if x["source"] == name]
    )
    assert (closed["session"], closed["answered"]) == (session.session.id, 1)


def test_a_file_is_not_a_camera(server, stub):
    run(stub, clip(1), source="holiday.mp4")
    assert "holiday" not in server.http_get("/metrics")


def open_sessions(collector):
    return {sample.labels["camera"]: sample.value for sample in collector.collect()[2].samples}


def test_camera_names_are_capped_and_the_longest_gone_makes_room(monkeypatch):
    collector = Cameras(limit=2)
    with collector.watching("a"):
        with collector.watching("b"), collector.watching("c"), collector.watching("d"):
            assert open_sessions(collector) == {"a": 1, "b": 1, OVERFLOW_NAME: 2}
        with collector.watching("e"):
            assert open_sessions(collector) == {"a": 1, "e": 1, OVERFLOW_NAME: 0}
        monkeypatch.setattr(cameras, "RETENTION_SECONDS", 0)
        assert open_sessions(collector) == {"a": 1}


@pytest.mark.parametrize(
    ("span", "load"),
    [
        (Totals(10, 0, 0, served=0, dropped=0), 0),
        (Totals(10, lane_busy=5, worker_busy=1, served=100, dropped=0), 0.5),
        (Totals(10, lane_busy=2, worker_busy=8, served=100, dropped=0), 0.8),
        (Totals(10, lane_busy=10, worker_busy=1, served=100, dropped=200), 3),
    ],
)
def test_load_is_demand_over_capacity(span, load):
    before = Totals(1, 2, 3, 4, 5)
    after = Totals(*(start + step for start, step in zip(before, span, strict=True)))
    assert load_between(before, after) == pytest.approx(load)


def test_gpu_figures_are_converted_and_a_missing_driver_breaks_no_scrape(monkeypatch):
    class NVMLError(Exception):
        pass

    def fail():
        raise NVMLError

    nvml = SimpleNamespace(
        NVMLError=NVMLError,
        nvmlInit=lambda: None,
        nvmlDeviceGetCount=lambda: 1,
        nvmlDeviceGetHandleByIndex=lambda index: index,
        nvmlDeviceGetMemoryInfo=lambda _: SimpleNamespace(used=3, total=8),
        nvmlDeviceGetUtilizationRates=lambda _: SimpleNamespace(gpu=40),
    )
    monkeypatch.setitem(sys.modules, "pynvml", nvml)
    assert [family.samples[0].value for family in GpuCollector().collect()] == [0.4, 3, 8]
    nvml.nvmlInit = fail
    assert not any(family.samples for family in GpuCollector().collect())


def test_promtool_accepts_the_metrics(server, stub):
    run(stub, clip(1), source="yard", **LIVE)
    command = [program("promtool"), "check", "metrics"]
    done = subprocess.run(
        command, input=server.http_get("/metrics"), capture_output=True, text=True
    )
    assert (done.returncode, done.stdout + done.stderr) == (0, "")


def test_grpcurl_lists_and_calls_the_service(server):
    def grpcurl(*arguments, request=None):
        command = [program("grpcurl"), "-plaintext", *(["-d", "@"] if request else [])]
        return subprocess.check_output(
            [*command, server.address, *arguments], input=json.dumps(request), text=True
        )

    assert {"tubelet.v1.DetectorService", "grpc.health.v1.Health"} <= set(grpcurl("list").split())
    assert "SERVING" in grpcurl("grpc.health.v1.Health/Check")
    frame = {"image": base64.b64encode(encoded(photo("chelsea")).image).decode()}
    answer = json.loads(grpcurl("tubelet.v1.DetectorService/Detect", request={"frame": frame}))
    assert answer["classes"][answer["result"]["detections"]["class_ids"][0]] == "cat"
    assert "tracks" in grpcurl("tubelet.v1.DetectorService/Stream", request={"frames": [frame] * 3})
