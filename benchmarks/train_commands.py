"""A user's steps on PETS09-S2L1, for the benchmarks that train on it."""

import os
import subprocess
import sys
import time
from collections.abc import Iterable, Iterator
from dataclasses import replace
from pathlib import Path

from tubelet import Client, Result
from tubelet.media import SourceFrame, open_source
from tubelet_server.service import ServerSettings, running_server

SHARED = Path(__file__).parents[2] / "shared"
CLIP = SHARED / "data" / "clips" / "PETS09-S2L1"


def first_frames(folder: Path, count: int) -> Path:
    """Write a MOT sequence that has the whole video, but labels for its first frames alone."""
    if not folder.exists():
        (folder / "gt").mkdir(parents=True)
        rows = (CLIP / "gt" / "gt.txt").read_text().splitlines(keepends=True)
        early = [row for row in rows if int(row.partition(",")[0]) <= count]
        (folder / "gt" / "gt.txt").write_text("".join(early))
        (folder / "video.mp4").symlink_to(CLIP / "video.mp4")
    return folder


def frames_from(first: int) -> Iterator[SourceFrame]:
    return open_source(CLIP / "video.mp4").frames(first)


def served(model: Path, frames: Iterable[SourceFrame]) -> list[Result]:
    """Detect in each frame on its own, through a real server."""
    settings = ServerSettings(models=(model,), listen="127.0.0.1:0", metrics_listen=None)
    with running_server(settings) as server, Client(server.address) as client:
        return [
            replace(client.detect(frame.rgb, min_score=0), source=CLIP.name, frame=frame.number)
            for frame in frames
        ]


def tubelet(*arguments: object) -> None:
    """Run a command, and print how long it took."""
    began, cpu_before = time.perf_counter(), sum(os.times()[2:4])
    subprocess.run([sys.executable, "-m", "tubelet_cli", *map(str, arguments)], check=True)
    wall, cpu = time.perf_counter() - began, sum(os.times()[2:4]) - cpu_before
    print(f"tubelet {arguments[0]}: {wall:.1f} s, {cpu:.1f} s of CPU time", flush=True)
