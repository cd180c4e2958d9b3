"""What a user of `tubelet detect` waits for: the first result, and `--render`.

    python -m benchmarks.detect [start] [render]

It needs ffmpeg on PATH.
"""

import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from statistics import median

from benchmarks.client_rig import footage, quick_server
from tests.programs import output_of
from tests.service.server_process import TUBELET
from tubelet_server.engine.self_check import PHOTOS

RUNS = 3
SIZE = (1280, 720)
LENGTHS = (250, 2500)  # frames


def start(folder: Path) -> None:
    """With the starter model, in the command's own server."""
    video = footage(folder, SIZE, 250, kbits=3000)
    cases = {
        "a photo": [PHOTOS / "astronaut.jpg"],
        "720p video, --lookahead 0": [video, "--lookahead", "0"],
        "720p video, the default look-ahead of 30": [video],
    }
    first_result(video)  # fills the disk caches
    for name, arguments in cases.items():
        print(f"{name}: {median(first_result(*arguments) for _ in range(RUNS)):.2f} s")


def render(folder: Path) -> None:
    """Against a separate server, so that the CPU time is that of the client's work alone."""
    with quick_server(folder) as address:
        for frames in LENGTHS:
            command = ["--server", address, footage(folder, SIZE, frames, kbits=3000)]
            plain, drawn = cost(*command), cost(*command, "--render", folder / "boxes.mp4")
            cpu, wall = (1000 * (b - a) / frames for a, b in zip(plain, drawn, strict=True))
            print(
                f"{frames} frames of 720p: {plain[1]:.1f} s, or {drawn[1]:.1f} s with --render, "
                f"which adds {wall:.1f} ms a frame ({cpu:.1f} ms of CPU)"
            )


def first_result(*arguments: Path | str) -> float:
    began = time.monotonic()
    command = [*TUBELET, "detect", *arguments]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL) as run:
        assert run.stdout and run.stdout.readline()
        seconds = time.monotonic() - began
        run.kill()
    return seconds


def cost(*arguments: Path | str) -> tuple[float, float]:
    """Seconds of CPU, and on the clock."""
    before = os.times()
    output_of(*TUBELET, "detect", *arguments)
    _, _, user, system, clock = (b - a for a, b in zip(before, os.times(), strict=True))
    return user + system, clock


def main() -> None:
    cases = {case.__name__: case for case in (start, render)}
    with tempfile.TemporaryDirectory() as folder:
        for name in sys.argv[1:] or cases:
            cases[name](Path(folder))


if __name__ == "__main__":
    main()
