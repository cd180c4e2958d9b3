"""Real frames at each size, and the forms in which a client sends them."""

import io
from pathlib import Path
from typing import Any, NamedTuple

import av
import numpy as np
from numpy.typing import NDArray
from PIL import Image

from tubelet.media import open_source

Frame = NDArray[np.uint8]

SCENES = ("street", "empty", "crowded")
SIZES = {"576p": (768, 576), "480p": (640, 480), "1080p": (1920, 1080), "4k": (3840, 2160)}
ENCODINGS = ("h264", "jpeg", "raw")


class Clip(NamedTuple):
    frames: list[Frame]  # as the server will decode them
    source: Any  # for `Client.stream`: all frames, `loops` times over


def scene(name: str, size: str, count: int, shared: Path) -> list[Frame]:
    """Frames spread over PETS09-S2L1: as they are, without the people, or nine to a frame."""
    footage = open_source(shared / "data/clips/PETS09-S2L1/video.mp4", fps=0.5).frames()
    street = np.array([frame.rgb for frame in footage])
    picks = np.linspace(0, len(street), count, endpoint=False).astype(int)
    if name == "empty":
        chosen = [np.median(street, axis=0).astype(np.uint8)] * count
    elif name == "crowded":
        middles = street[:, 96:384, 256:640]
        nines = (middles[(pick + 5 * np.arange(9).reshape(3, 3)) % len(street)] for pick in picks)
        chosen = [np.vstack([np.hstack(row) for row in nine]) for nine in nines]
    else:
        chosen = list(street[picks])
    return [np.asarray(Image.fromarray(frame).resize(SIZES[size])) for frame in chosen]


def encoded(frames: list[Frame], encoding: str, loops: int, folder: Path) -> Clip:
    if encoding == "raw":
        return Clip(frames, frames * loops)
    if encoding == "jpeg":
        files = [_jpeg(frame) for frame in frames]
        return Clip([np.asarray(Image.open(io.BytesIO(file))) for file in files], files * loops)
    path = folder / "clip.mp4"
    _write_h264(frames, loops, path)
    return Clip([frame.rgb for frame in open_source(path).frames()][: len(frames)], path)


def _jpeg(frame: Frame) -> bytes:
    file = io.BytesIO()
    Image.fromarray(frame).save(file, "JPEG", quality=90)
    return file.getvalue()


def _write_h264(frames: list[Frame], loops: int, path: Path) -> None:
    with av.open(path, "w") as container:
        stream = container.add_stream("libx264", 25, options={"preset": "veryfast", "crf": "20"})
        stream.codec_context.height, stream.codec_context.width = frames[0].shape[:2]
        for frame in frames * loops:
            container.mux(stream.encode(av.VideoFrame.from_ndarray(frame)))
        container.mux(stream.encode())
