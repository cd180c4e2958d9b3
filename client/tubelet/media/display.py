"""Shows a decoded video frame as a player does: colour, pixel shape, mirroring and rotation."""

import math
import struct

import av
import numpy as np
from av.video.reformatter import ColorRange, VideoReformatter

from tubelet.errors import InputError
from tubelet.media.images import Pixels, check_pixels
from tubelet.v1.video_pb2 import CODEC_H264, CODEC_HEVC, CODEC_UNSPECIFIED, VideoFormat

# All that a server will decode, by FFmpeg's names.
CODECS = {CODEC_H264: "h264", CODEC_HEVC: "hevc"}
_UNSPECIFIED = 2  # a colour matrix, by ITU-T H.273


def describe(stream: av.VideoStream) -> VideoFormat:
    """Gather what the container knows about a stream and its packets may not."""
    codec = stream.codec_context
    form = VideoFormat(
        codec=next((key for key, name in CODECS.items() if name == codec.name), CODEC_UNSPECIFIED),
        extradata=codec.extradata or b"",
        pixel_aspect=float(stream.sample_aspect_ratio or 0),
        color_matrix=codec.colorspace,
        full_range=codec.color_range == ColorRange.JPEG,
    )
    if matrix := codec.coded_side_data.get("display_matrix"):
        a, b, _, c, d = struct.unpack_from("=5i", matrix)  # (x, y) goes to (ax + cy, bx + dy)
        form.mirrored = a * d < b * c
        angle = math.atan2(-b, -a) if form.mirrored else math.atan2(b, a)
        form.rotation = round(math.degrees(angle) / 90) % 4 * 90
    return form


class Display:
    """Converts one stream's frames. It keeps the scaler's tables from frame to frame."""

    def __init__(self, form: VideoFormat, max_pixels: int) -> None:
        if form.rotation not in (0, 90, 180, 270):
            raise InputError(f"rotation must be 0, 90, 180 or 270, not {form.rotation}")
        if form.pixel_aspect and not 0.01 <= form.pixel_aspect <= 100:
            raise InputError(f"pixel_aspect must be from 0.01 to 100, not {form.pixel_aspect}")
        if form.color_matrix > 255:
            raise InputError(f"color_matrix must be from 0 to 255, not {form.color_matrix}")
        self._form = form
        self._max_pixels = max_pixels
        self._scaler = VideoReformatter()

    def rgb(self, frame: av.VideoFrame, coded_aspect: float = 0.0) -> Pixels:
        """coded_aspect: the pixel shape that the packets give, used if the container gives none."""
        width = max(1, round(frame.width * (self._form.pixel_aspect or coded_aspect or 1)))
        check_pixels(max(width, frame.width), frame.height, self._max_pixels)
        if frame.colorspace == _UNSPECIFIED and self._form.HasField("color_matrix"):
            frame.colorspace = self._form.color_matrix
        limits = ColorRange.JPEG if self._form.full_range else frame.color_range
        try:
            converted = self._scaler.reformat(
                frame, width, frame.height, "rgb24", src_color_range=limits, threads=1
            )
        except av.FFmpegError as error:
            raise InputError(f"the frame's colours cannot be read: {error.strerror}") from error
        # Whole pixels as single items move several times faster than their three bytes do.
        pixels = converted.to_ndarray().view("V3")
        if self._form.mirrored:
            pixels = pixels[:, ::-1]
        return np.ascontiguousarray(np.rot90(pixels, -self._form.rotation // 90)).view(np.uint8)
