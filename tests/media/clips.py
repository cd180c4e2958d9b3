"""Small real clips, made by panning across a photo, and FFmpeg's own view of them."""

import os
import subprocess
from fractions import Fraction
from functools import cache
from io import BytesIO

import av
import numpy as np
from PIL import Image

from tests.programs import program
from tubelet_server.engine.self_check import PHOTOS

WIDTH, HEIGHT = 160, 128
ODD_NAMES = ["a b", 'it\'s "x"', "http:a", "12:30", "100%d", "%03d", "видео 映像", "a=b", "[1]*?"]
ODD_NAMES.append(os.fsdecode(b"caf\xe9"))  # not UTF-8
B_FRAMES = {"x264-params": "keyint=12:scenecut=0:bframes=3:b-adapt=0"}
OPEN_GROUPS = {"x264-params": "keyint=10:scenecut=0:bframes=3:b-adapt=0:open-gop=1"}
NO_B_FRAMES = {"x264-params": "keyint=12:scenecut=0:bframes=0"}
HEVC = {"x265-params": "keyint=10:min-keyint=10:bframes=3:b-adapt=0:log-level=none:pools=none"}


@cache
def _astronaut(width, height):
    with Image.open(PHOTOS / "astronaut.jpg") as photo:
        return np.asarray(photo.resize((width + 24, height)))


def pan(count, size=(WIDTH, HEIGHT)):
    """Yield RGB frames of a person who drifts to and fro, a pixel a frame."""
    for index in range(count):
        left = abs(index % 48 - 24)
        yield _astronaut(*size)[:, left : left + size[0]].copy()


def write_clip(path, frames=30, codec="libx264", options=B_FRAMES, *, times=None, prepare=None):
    """frames: a count, or RGB arrays. times: milliseconds. prepare: is given the new stream."""
    frames = list(pan(frames)) if isinstance(frames, int) else frames
    mp4 = {"movflags": "+faststart"} if path.suffix.lower() == ".mp4" else {}
    with av.open(path, "w", container_options=mp4) as file:
        stream = file.add_stream(codec, rate=25, options=options)
        stream.codec_context.height, stream.codec_context.width = frames[0].shape[:2]
        if times:
            stream.codec_context.time_base = Fraction(1, 1000)
        if prepare:
            prepare(stream)
        settings = stream.codec_context
        colours = {"dst_color_range": settings.color_range, "format": settings.pix_fmt}
        colours["dst_colorspace"] = "itu709" if settings.colorspace == 1 else "itu601"
        for index, rgb in enumerate(frames):
            frame = av.VideoFrame.from_ndarray(rgb).reformat(**colours)
            frame.pts = times[index] if times else index
            frame.time_base = Fraction(1, 1000 if times else 25)
            file.mux(stream.encode(frame))
        file.mux(stream.encode())
    return path


def plain_decode(path):
    with av.open(path) as file:
        return [frame.to_ndarray(format="rgb24") for frame in file.decode(video=0)]


def encoded(image, kind="PNG", **options):
    file = BytesIO()
    (Image.fromarray(image) if isinstance(image, np.ndarray) else image).save(file, kind, **options)
    return file.getvalue()


def ffmpeg(*arguments):
    command = [program("ffmpeg"), "-nostdin", "-v", "error", *map(str, arguments)]
    return subprocess.run(command, check=True, capture_output=True).stdout


def ffmpeg_thumbnails(path, size=32):
    """Every frame that the ffmpeg program decodes, upright, as (N, size, size, 3)."""
    scale = f"scale={size}:{size}:flags=area"
    output = ("-fps_mode", "passthrough", "-vf", scale, "-pix_fmt", "rgb24", "-f", "rawvideo", "-")
    data = ffmpeg("-i", path, "-map", "0:v:0", *output)
    return np.frombuffer(data, np.uint8).reshape(-1, size, size, 3)


def thumbnail(rgb, size=32):
    return np.asarray(Image.fromarray(rgb).resize((size, size), Image.Resampling.BOX))


def difference(one, other):
    """The mean absolute difference, out of 255."""
    assert np.shape(one) == np.shape(other)
    return np.abs(np.asarray(one, float) - other).mean()
