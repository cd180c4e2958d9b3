"""Footage and a server for the benchmarks of the SDK and of `tubelet detect`."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

import numpy as np

from tests.media.clips import ffmpeg, pan, write_clip
from tests.service.server_process import ServerProcess
from tubelet_server.model_file import STARTER_MODEL, read_model, write_model

RATE = 25  # frames a second
_LOOP = 50  # frames: one group of pictures, as cameras send


def footage(folder: Path, size: tuple[int, int], frames: int, kbits: int) -> Path:
    """H.264 as from a camera: a pan across a photo, with sensor noise, at `kbits` a second."""
    loop = folder / f"{size[1]}p-{kbits}.mp4"
    if not loop.exists():
        noise = np.random.default_rng(0).integers(0, 8, (size[1] + _LOOP, size[0], 1), np.uint8)
        pictures = [
            np.minimum(rgb, 247) + np.roll(noise[n : n + size[1]], 97 * n * n, axis=1)
            for n, rgb in enumerate(pan(_LOOP, size))
        ]
        rate = f"bitrate={kbits}:vbv-maxrate={kbits}:vbv-bufsize={kbits}"
        options = {"preset": "veryfast", "x264-params": f"keyint={_LOOP}:bframes=0:{rate}"}
        write_clip(loop, pictures, options=options)
    path = loop.with_stem(f"{loop.stem}-{frames}")
    ffmpeg("-y", "-stream_loop", -1, "-i", loop, "-frames:v", frames, "-c", "copy", path)
    return path


@contextmanager
def quick_server(folder: Path) -> Iterator[str]:
    """Yield the address of a real server process, with the starter cut down to run quickly."""
    starter, path = read_model(STARTER_MODEL), folder / "small.onnx"
    small = replace(starter.info.preprocessing, min_size=64, max_size=128)
    (propose,) = (node for node in starter.graph.graph.node if node.op_type == "Propose")
    next(setting for setting in propose.attribute if setting.name == "count").i = 16  # of 1,000
    write_model(starter.graph, replace(starter.info, preprocessing=small), path)
    with ServerProcess("--model", path) as server:
        yield server.address
