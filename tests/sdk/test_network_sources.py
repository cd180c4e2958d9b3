import os
import threading
import time
from datetime import UTC, datetime, timedelta
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from itertools import islice

import numpy as np
import psutil
import pytest

from tests.media import clips
from tests.media.clips import encoded, pan, plain_decode, write_clip
from tests.programs import free_port, program
from tests.sdk.comparing import assert_same, numbers
from tests.sdk.rtsp_camera import PASSWORD, SECRET, RtspCamera
from tests.sdk.test_resume import serving
from tubelet import Client, errors
from tubelet.media import open_source
from tubelet_server.service import Limits


@pytest.fixture(scope="module")
def footage(tmp_path_factory):
    return write_clip(tmp_path_factory.mktemp("camera") / "a.mp4", 48, options=clips.NO_B_FRAMES)


@pytest.fixture(scope="module")
def camera(footage):
    with RtspCamera(footage, footage.parent) as camera:
        yield camera


def until(results, enough):
    taken = []
    for result in results:
        taken.append(result)
        if enough(taken):
            return taken
    raise AssertionError("the stream ended")


def detected_since(moment, count=5):
    return lambda taken: sum(r.status == "ok" and r.received > moment for r in taken) >= count


def test_results_carry_on_when_the_rtsp_server_restarts(client, camera, footage, caplog):
    began, stream = datetime.now(UTC), client.stream(camera.url, images=True, timeout=300)
    results = until(stream, detected_since(began))
    camera.kill()
    camera.start()
    results += until(stream, detected_since(datetime.now(UTC)))
    assert numbers(results) == list(range(len(results)))
    assert all(np.diff([result.time for result in results]) > 0)
    assert all(began < result.received < datetime.now(UTC) for result in results)
    assert "Reconnecting" in caplog.text and SECRET not in caplog.text + repr(results)
    played = {picture.tobytes() for picture in plain_decode(footage)}
    for result in (result for result in results if result.status == "ok"):
        assert result.detections.labels[0] == "person" and result.image.tobytes() in played


def test_the_test_camera_listens_on_loopback_alone(camera):
    sockets = psutil.Process(camera._processes[0].pid).net_connections()
    assert {socket.laddr.ip for socket in sockets} == {"127.0.0.1"}


def test_a_camera_carries_on_when_the_detector_restarts(camera, tiny_model):
    with serving(tiny_model) as first:
        client = Client(first.address)
        stream = client.stream(f"door={camera.url}", timeout=300)
        results = until(stream, detected_since(datetime.now(UTC)))
        first.stop(drain=False)
    with client, serving(tiny_model, first.address):
        results += until(stream, detected_since(datetime.now(UTC)))
    assert numbers(results) == list(range(len(results)))
    assert {result.source for result in results} == {"door"}
    assert all(np.diff([result.time for result in results]) > 0)


def test_a_camera_may_be_down_for_longer_than_the_servers_idle_limit(footage, tiny_model, tmp_path):
    with (
        RtspCamera(footage, tmp_path) as camera,
        serving(tiny_model, limits=Limits(idle_seconds=1)) as server,
        Client(server.address, patience=0) as client,  # as `detect` calls its own server
    ):
        stream = client.stream(camera.url, timeout=300)
        results = until(stream, detected_since(datetime.now(UTC)))
        camera.kill()
        later = threading.Timer(3, camera.start)
        later.start()
        try:
            results += until(stream, detected_since(datetime.now(UTC) + timedelta(seconds=3)))
        finally:
            later.join()
    assert numbers(results) == list(range(len(results)))


@pytest.mark.parametrize(
    ("codec", "options"), [("libx264", clips.B_FRAMES), ("libx265", clips.HEVC)]
)
def test_a_camera_with_b_frames_is_answered_in_display_order(client, tmp_path, codec, options):
    path = write_clip(tmp_path / "a.mp4", 240, codec, options)
    played = {picture.tobytes() for picture in plain_decode(path)}
    with RtspCamera(path, tmp_path) as camera:
        results = list(islice(client.stream(camera.url, mode="archive", images=True), 25))
    assert [(result.frame, result.status) for result in results] == [(n, "ok") for n in range(25)]
    assert [result.time for result in results] == pytest.approx(np.arange(25) / 25, abs=0.002)
    assert all(result.image.tobytes() in played for result in results)


def test_a_wrong_password_and_an_absent_camera_are_named_without_the_password(client, camera):
    absent = f"rtsp://admin:{PASSWORD}@127.0.0.1:{free_port()}/door"
    for url, cause in [(camera.url.replace("admin", "guest"), "password"), (absent, "refused")]:
        with pytest.raises(errors.InputError, match=cause) as caught:
            next(client.stream(url))
        assert SECRET not in str(caught.getrepr(style="native")).rpartition("next(")[2]


def test_a_camera_that_starts_late_can_be_waited_for(client, footage, tmp_path):
    camera = RtspCamera(footage, tmp_path)
    program("mediamtx"), program("ffmpeg")  # Any skip must come from this thread.
    later = threading.Timer(1, camera.start)
    later.start()
    try:
        assert next(client.stream(camera.url, wait_for_camera=True, timeout=300)).frame == 0
    finally:
        later.join()
        camera.kill()


class Site(SimpleHTTPRequestHandler):
    """Files, and at /mjpeg, a camera that hangs up after every ten frames."""

    def do_GET(self):
        if self.path != "/mjpeg":
            return super().do_GET()
        self.send_response(200)
        self.send_header("Content-Type", "multipart/x-mixed-replace; boundary=frame")
        self.end_headers()
        for jpeg in (encoded(rgb, "JPEG") for rgb in pan(10)):
            head = f"--frame\r\nContent-Type: image/jpeg\r\nContent-Length: {len(jpeg)}\r\n\r\n"
            self.wfile.write(head.encode() + jpeg + b"\r\n")
            time.sleep(0.02)

    def log_message(self, *_):
        pass


@pytest.fixture
def site(clip, monkeypatch):
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    with ThreadingHTTPServer(("127.0.0.1", 0), partial(Site, directory=clip.parent)) as server:
        threading.Thread(target=server.serve_forever, args=[0.05]).start()
        yield f"http://127.0.0.1:{server.server_port}"
        server.shutdown()


def test_a_file_over_http_is_an_archive(client, clip, site):
    assert_same(client.stream(f"{site}/{clip.name}"), client.stream(clip))
    with pytest.raises(errors.SourceUnavailableError, match="404"):
        next(client.stream(f"{site}/gone.mp4"))


def test_mjpeg_over_http_is_a_camera_that_reconnects(client, site):
    results = list(islice(client.stream(f"{site}/mjpeg", timeout=300), 25))
    assert numbers(results) == list(range(25)) and all(result.received for result in results)
    assert {r.detections.labels[0] for r in results if r.status == "ok"} == {"person"}


def test_a_cameras_jpegs_travel_as_they_are(site):
    sent = islice(open_source(f"{site}/mjpeg").messages(local=False), 3)
    assert [each.frame.image for each in sent] == [encoded(rgb, "JPEG") for rgb in pan(3)]


def test_a_camera_may_send_mjpeg_over_rtsp(client, tmp_path):
    def prepare(stream):
        stream.codec_context.pix_fmt, stream.codec_context.color_range = "yuvj420p", 2
        stream.codec_context.thread_count = 1  # FFmpeg's RTP cannot carry a JPEG in slices.

    options = {"huffman": "default", "force_duplicated_matrix": "1"}  # all that RTP can carry
    path = write_clip(tmp_path / "a.avi", [next(pan(1))] * 50, "mjpeg", options, prepare=prepare)
    with RtspCamera(path, tmp_path) as camera:
        result = next(client.stream(camera.url, mode="archive", images=True, timeout=300))
    assert result.detections.labels[0] == "person"
    assert clips.difference(result.image, plain_decode(path)[0]) < 3


def test_a_pipe_is_read_once(client, tmp_path):
    path = write_clip(tmp_path / "a.ts", 15)
    os.mkfifo(tmp_path / "pipe")
    threading.Thread(target=(tmp_path / "pipe").write_bytes, args=[path.read_bytes()]).start()
    results = list(client.stream(tmp_path / "pipe", images=True))
    assert_same(results, client.stream(path))
    np.testing.assert_array_equal([result.image for result in results], plain_decode(path))
