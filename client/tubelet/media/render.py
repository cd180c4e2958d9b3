"""Writes annotated video that plays in a browser, with the source's timing."""

from contextlib import ExitStack
from fractions import Fraction
from os import PathLike
from pathlib import Path
from typing import Any, Self

import av
import numpy as np
from av.video.reformatter import ColorPrimaries, ColorRange, Colorspace, ColorTrc, VideoReformatter
from PIL import Image, ImageOps

from tubelet.detections import Result
from tubelet.errors import InputError
from tubelet.files import growing
from tubelet.media.drawing import annotate
from tubelet.media.images import Pixels

_TICKS = 90_000  # a second
# Without B-frames, packets come out in display order, so each one's duration can be set.
# The fastest preset leaves out deblocking and CABAC, which are cheap, and give a better picture.
_X264 = {"preset": "ultrafast", "crf": "22", "bf": "0", "x264-params": "deblock=0,0:cabac=1"}


class Renderer:
    """An H.264 MP4, which grows in `PATH.partial`. All frames are fitted to the first one's size.

    with Renderer("out.mp4") as video:
        for result in client.stream("in.mp4", images=True):
            video.write(result.image, result)
    """

    def __init__(self, path: str | PathLike[str]) -> None:
        self._path = Path(path)
        self._cleanup = ExitStack()
        self._stream: av.VideoStream | None = None
        self._scaler = VideoReformatter()
        self._start = 0.0  # the first frame's time
        self._lacked_pixels = False
        self._pts = -1
        self._step = _TICKS  # from the frame before the last to the last

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *outcome: Any) -> None:
        self._cleanup.__exit__(*outcome)
        if outcome[0] is None and self._stream is None and self._lacked_pixels:
            raise InputError(f"{self._path} got no pixels to draw on: pass images=True to stream()")

    def write(self, rgb: Pixels | None, result: Result) -> None:
        """Add a frame at the result's time. With no pixels, the frame before it stays up."""
        if rgb is None:
            self._lacked_pixels |= result.status == "ok"
            return
        height, width = rgb.shape[:2]
        if self._stream is None:
            self._start = result.time
            self._stream = self._open(width + width % 2, height + height % 2)  # 4:2:0 needs even
        codec = self._stream.codec_context
        canvas = _fit(annotate(rgb, result.detections), codec.width, codec.height)
        frame = self._scaler.reformat(
            av.VideoFrame.from_numpy_buffer(canvas, "rgb24"),
            format="yuv420p",
            dst_colorspace=Colorspace.ITU709,
            dst_color_range=ColorRange.MPEG,
        )
        pts = round((result.time - self._start) * _TICKS)
        if self._pts >= 0 and pts > self._pts:
            self._step = pts - self._pts
        self._pts = pts if pts > self._pts else self._pts + self._step  # Stills show for 1 s.
        frame.pts, frame.time_base = self._pts, Fraction(1, _TICKS)
        self._encode(frame)

    def _open(self, width: int, height: int) -> av.VideoStream:
        partial = self._cleanup.enter_context(growing(self._path))
        file = av.open(partial, "w", "mp4", container_options={"movflags": "+faststart"})
        self._file = self._cleanup.enter_context(file)
        stream = file.add_stream("libx264", rate=30, options=_X264)
        codec = stream.codec_context
        codec.width, codec.height, codec.pix_fmt = width, height, "yuv420p"
        codec.time_base = stream.time_base = Fraction(1, _TICKS)
        codec.colorspace, codec.color_range = Colorspace.ITU709, ColorRange.MPEG
        codec.color_primaries, codec.color_trc = ColorPrimaries.BT709, ColorTrc.BT709
        codec.thread_type = "FRAME"
        try:
            codec.open()
        except av.FFmpegError as error:
            raise InputError(f"{self._path}: H.264 cannot hold {width}x{height} frames") from error
        self._cleanup.callback(self._encode, None)
        return stream

    def _encode(self, frame: av.VideoFrame | None) -> None:
        assert self._stream is not None
        for packet in self._stream.encode(frame):
            packet.duration = self._step  # MP4 uses only the last packet's.
            self._file.mux(packet)


def _fit(canvas: Pixels, width: int, height: int) -> Pixels:
    extra = (height - canvas.shape[0], width - canvas.shape[1])
    if extra == (0, 0):
        return canvas
    if set(extra) <= {0, 1}:
        return np.pad(canvas, ((0, extra[0]), (0, extra[1]), (0, 0)), "edge")
    return np.array(ImageOps.pad(Image.fromarray(canvas), (width, height)))
