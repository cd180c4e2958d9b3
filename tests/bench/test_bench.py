import json
import math
import signal
import subprocess
import threading

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.service.rigged_server import CAPACITY, FRAME_SECONDS, rigged_server
from tests.service.server_process import TUBELET
from tests.service.wire import OK, connected, panned, run, write_h264
from tubelet.bench import Clip, Workload, most_cameras, run_trial
from tubelet.connection import Connection
from tubelet.errors import InputError


@pytest.fixture(scope="module")
def server(tiny_model):
    with rigged_server("slow", "--model", tiny_model, "--max-sessions=3") as process:
        yield process


@pytest.fixture(scope="module")
def video(tmp_path_factory):
    """All keyframes: if a busy machine makes the decoder skip one frame, the next is not lost."""
    path = tmp_path_factory.mktemp("video") / "pan.mp4"
    return write_h264(path, panned(10), b_frames=0, group=1)


def bench(server, *arguments):
    command = [*TUBELET, "bench", "--server", server.address, "--seconds=1", *arguments]
    return subprocess.run(command, capture_output=True, text=True, timeout=300)


@given(st.integers(0, 5000))
def test_the_search_lands_just_under_the_limit_in_few_trials(limit):
    tried = []
    found = most_cameras(lambda count: tried.append(count) or count <= limit)
    assert limit / 1.05 <= found <= limit
    assert len(tried) == len(set(tried)) <= math.log2(limit + 1) + 7


def test_a_clip_with_b_frames_repeats_with_unbroken_pictures_and_numbers(server, tmp_path):
    clip = Clip.read(str(write_h264(tmp_path / "b.mp4", panned(10))), "auto", local=True)
    assert clip.kind == "packet" and clip.reordered
    frames = [frame for index in range(20) for frame in clip.message(index, fps=5).frames]
    with connected(server) as stub:
        results = run(stub, frames, temporal="TEMPORAL_OFF")
    assert [(r.number, r.time, r.status) for r in results] == [(n, n / 5, OK) for n in range(20)]
    assert [r.detections for r in results[:10]] == [r.detections for r in results[10:]]


def test_the_search_replays_h264_and_reports_each_stage_as_json(server, video):
    report = json.loads(bench(server, video, "--fps=1", "--p99=20000", "--json").stdout)
    assert report["cameras"] == 3, report["trials"]
    assert (report["content"], report["model"]["name"]) == ("packet", "tiny")
    assert [(t["cameras"], t["refused_cameras"]) for t in report["trials"]] == [
        (1, 0),
        (2, 0),
        (4, 1),
        (3, 0),
    ]
    assert "--max-sessions" in report["notes"][0]
    last = report["trials"][-1]
    assert last["on_time"] == last["frames"] == 3
    inference, total = (last["stages_ms"][stage]["p50"] for stage in ("inference", "total"))
    assert 1000 * FRAME_SECONDS <= inference <= total <= last["latency_ms"]["p50"]


def test_dropped_frames_fail_a_trial_however_quick_the_rest_are(server, video):
    lines = bench(
        server, video, f"--fps={CAPACITY}", "--cameras=3", "--p99=20000", "--encoding=jpeg"
    )
    *table, verdict = lines.stdout.splitlines()
    assert verdict == "3 cameras at 20 frames/s failed a p99 of 20000 ms (tiny on cpu)."
    row = next(line.split() for line in table if line.strip().endswith("fail"))
    assert float(row[5].rstrip("%")) > 50 and any("inference" in line for line in table)


def test_a_crowd_of_cameras_at_a_full_server_is_counted_as_refused(server, video):
    """Among so many, some refusals overtake the write that opens the session."""
    workload = Workload(Clip.read(str(video), "auto", local=True), fps=1, p99=20, seconds=1)
    assert run_trial(Connection(server.address), workload, cameras=300).refused_cameras == 297


def test_a_server_that_stalls_cannot_hide_it(server, video):
    workload = Workload(Clip.read(str(video), "raw", local=True), fps=4, p99=0.5, seconds=2)
    threading.Timer(1, server.process.send_signal, [signal.SIGSTOP]).start()
    threading.Timer(3.5, server.process.send_signal, [signal.SIGCONT]).start()
    trial = run_trial(Connection(server.address), workload, cameras=1)
    assert not trial.passed and trial.late + trial.dropped >= 4 and trial.unanswered == 0


def test_mistakes_are_named(server, video, tmp_path):
    assert "no model 'yolo'" in bench(server, video, "--model=yolo").stderr
    assert "no such file" in bench(server, tmp_path / "none.mp4").stderr
    with pytest.raises(InputError, match="--fps"):
        Workload(Clip.read(str(video), "auto", local=True), fps=math.nan, p99=1, seconds=1)
