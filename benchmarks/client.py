"""What the SDK costs its caller: time to load, CPU and bytes to forward video, and memory.

    python -m benchmarks.client [loading] [forwarding] [memory]

It needs ffmpeg and mediamtx on PATH.
"""

import socket
import subprocess
import sys
import tempfile
import time
from collections import deque
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from itertools import islice
from pathlib import Path
from statistics import median

import av
import psutil
from av.video.reformatter import VideoReformatter

from benchmarks.client_rig import RATE, footage, quick_server
from tests.programs import output_of
from tests.sdk.rtsp_camera import RtspCamera
from tests.service.server_process import TUBELET
from tubelet import Client

RUNS = 7
FRAMES = 600
MARGIN = 100  # frames at each end that are not timed: more than a client sends ahead
HOUR = 3600 * RATE  # frames


def loading(folder: Path) -> None:
    for statement in ("import tubelet", "from tubelet import Client"):
        code = f"from time import monotonic as now; t = now(); {statement}; print(now() - t)"
        seconds = median(float(output_of(sys.executable, "-c", code)) for _ in range(RUNS))
        print(f"{statement}: {seconds:.3f} s")
    spans = (elapsed(time.monotonic, lambda: output_of(*TUBELET, "--help")) for _ in range(RUNS))
    print(f"tubelet --help, with Python's own start: {median(spans):.3f} s")


def forwarding(folder: Path) -> None:
    """The client's CPU is that of all its threads, and includes reading the results."""
    video = footage(folder, (1920, 1080), FRAMES, kbits=8000)
    megabits = video.stat().st_size * 8e-6 / (FRAMES / RATE)
    print(f"1080p H.264 at {megabits:.1f} Mbit/s. CPU for each frame:")
    bare, to_rgb = (cpu_per_frame(decoded(video, rgb)) for rgb in (False, True))
    print(f"  decoding: {bare:.2f} ms, or {to_rgb:.2f} ms to RGB")

    def report(name: str, source: Path | str) -> None:
        cost = cpu_per_frame(client.stream(source, timeout=600))
        shares = f"{cost / bare:.1%} of decoding, {cost / to_rgb:.1%} of decoding to RGB"
        print(f"  forwarding {name}: {cost:.3f} ms; {shares}")

    with quick_server(folder) as address, Client(address) as client:
        client.models()
        report("a file", video)
        with RtspCamera(video, folder) as camera:
            received = cpu_per_frame(demuxed(camera.escaped_url))
            print(f"  receiving from an RTSP camera, and no more: {received:.3f} ms")
            report("an RTSP camera", camera.url)
        for each in (video, footage(folder, (640, 360), FRAMES, kbits=200)):
            size = each.stat().st_size
            print(f"a file of {size:,} bytes: {bytes_sent(each, address) / size:.3f}x on the wire")


def memory(folder: Path) -> None:
    video = footage(folder, (160, 128), HOUR, kbits=200)
    with (
        quick_server(folder) as address,
        psutil.Popen(
            [*TUBELET, "detect", video, "--server", address], stdout=subprocess.PIPE
        ) as run,
    ):
        marks = {minute * 60 * RATE: minute for minute in (1, 5, 15, 30, 45, 59)}
        for count, _ in enumerate(run.stdout, 1):
            if count in marks:
                print(f"after {marks[count]} min of video: {run.memory_info().rss / 1e6:.1f} MB")
    assert (run.returncode, count) == (0, HOUR)


def elapsed(clock: Callable[[], float], job: Callable[[], object]) -> float:
    began = clock()
    job()
    return clock() - began


def cpu_per_frame(frames: Iterable[object]) -> float:
    """Milliseconds, once the source is open, and while it has frames left to send."""
    running, count = iter(frames), FRAMES - 2 * MARGIN
    deque(islice(running, MARGIN), 0)
    return 1000 * elapsed(time.process_time, lambda: deque(islice(running, count), 0)) / count


def decoded(video: Path, rgb: bool) -> Iterable[object]:
    scaler = VideoReformatter()
    with av.open(video) as file:
        file.streams.video[0].codec_context.thread_count = 1  # the least CPU in all
        for frame in file.decode(video=0):
            yield scaler.reformat(frame, format="rgb24", threads=1) if rgb else frame


def demuxed(url: str) -> Iterable[object]:
    with av.open(url, options={"rtsp_transport": "tcp", "fpsprobesize": "0"}) as stream:
        yield from stream.demux(video=0)


def bytes_sent(video: Path, address: str) -> int:
    """Stream a file through a relay that counts what the client writes to its socket."""

    def copy(source: socket.socket, sink: socket.socket) -> int:
        total = 0
        while data := source.recv(1 << 20):
            sink.sendall(data)
            total += len(data)
        sink.shutdown(socket.SHUT_WR)
        return total

    def relay() -> int:
        host, port = address.split(":")
        with door.accept()[0] as near, socket.create_connection((host, int(port))) as far:
            threads.submit(copy, far, near)
            return copy(near, far)

    with socket.create_server(("127.0.0.1", 0)) as door, ThreadPoolExecutor(2) as threads:
        sent = threads.submit(relay)
        with Client(f"127.0.0.1:{door.getsockname()[1]}") as client:
            assert sum(result.status == "ok" for result in client.stream(video)) == FRAMES
        return sent.result()


def main() -> None:
    cases = {case.__name__: case for case in (loading, forwarding, memory)}
    with tempfile.TemporaryDirectory() as folder:
        for name in sys.argv[1:] or cases:
            cases[name](Path(folder))


if __name__ == "__main__":
    main()
