"""One opening of a video file or stream: its packets, and whether it ended where it should."""

from collections.abc import Iterator
from pathlib import Path
from typing import Self

import av
from av.stream import Disposition

from tubelet.errors import InputError, SourceUnavailableError
from tubelet.media.display import describe
from tubelet.media.source import DEFAULT_RATE

_TIMEOUTS = (15.0, 10.0)  # seconds to open a stream, and to wait for its next packet
_SLACK = 0.5  # seconds by which a whole file may fall short of the duration that it states
_INTERLACED = range(2, 6)  # of FFmpeg's AVFieldOrder
# These hold no presentation times, so only a decoder can put their B-frames in order.
_UNTIMED_FORMATS = ("avi", "h264", "hevc", "asf")
_MATROSKA_SEGMENT = bytes.fromhex("18538067")


class Container:
    """Errors name `name` and never `location`, which may hold a password."""

    def __init__(
        self,
        name: str,
        location: Path | str,
        driver: str | None = None,
        options: dict[str, str] | None = None,
    ) -> None:
        self.name = name
        self.cut_short = False
        self._file = location if isinstance(location, Path) and location.is_file() else None
        try:
            if isinstance(location, Path):
                if self._file and not location.stat().st_size:
                    raise InputError(f"{name}: the file is empty")
                # A playlist that poses as a video must not reach the network.
                self._input = av.open(location, options={"protocol_whitelist": "file"})
            else:
                self._input = av.open(location, "r", driver, options, timeout=_TIMEOUTS)
        except av.FFmpegError as error:
            raise self._explain(error, isinstance(location, Path)) from None
        videos = [
            stream
            for stream in self._input.streams.video
            if stream.codec_context and Disposition.attached_pic not in stream.disposition
        ]
        if not videos or self._input.format.name == "tty":  # FFmpeg draws text files as video.
            self._input.close()
            raise InputError(f"{name}: it holds no video that can be decoded")
        best = self._input.streams.best("video")
        self.stream = next((stream for stream in videos if stream is best), videos[0])
        self.format = describe(self.stream)
        self.period = 1 / float(self.stream.guessed_rate or DEFAULT_RATE)  # seconds
        self.tick = float(self.stream.time_base)  # seconds in one unit of `pts`

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._input.close()

    @property
    def forwardable(self) -> bool:
        """Each packet is one frame that a server can decode, and tells its place in the order."""
        codec = self.stream.codec_context
        gaps = self._input.format.name == "mpeg" and codec.has_b_frames  # It times only some.
        progressive = codec.field_order not in _INTERLACED
        return bool(self.format.codec) and progressive and self.timed and not gaps

    @property
    def holds_jpeg_files(self) -> bool:
        """A network camera's MJPEG. In files, a packet may be turned, stretched or two fields."""
        from_camera = self._input.format.name in ("mpjpeg", "rtsp")
        return from_camera and self.stream.codec_context.name == "mjpeg"

    @property
    def timed(self) -> bool:
        """Its timestamps are real, not FFmpeg's guesses."""
        reordered = self.format.codec and self.stream.codec_context.has_b_frames
        return not (reordered and self._input.format.name in _UNTIMED_FORMATS)

    @property
    def duration(self) -> float | None:
        if self.stream.duration:
            return self.stream.duration * self.tick
        return self._input.duration / av.time_base if self._input.duration else None

    @property
    def endless(self) -> bool:
        """It states neither a duration nor, unless it is a playlist, a size."""
        sized = (self._input.size or 0) > 0 and self._input.format.name not in ("hls", "dash")
        return not self.duration and not sized

    def packets(self) -> Iterator[av.Packet]:
        """The video's packets in decode order, without a last one that is incomplete."""
        index = self.stream.index
        last: dict[int, av.Packet] = {}  # by stream: the sound may run on after the video
        damaged = None
        try:
            for packet in self._input.demux():
                if not packet.size:
                    continue
                stream = packet.stream_index
                if stream not in last or (packet.pts or 0) >= (last[stream].pts or 0):
                    last[stream] = packet
                if stream != index:
                    continue
                if damaged is not None:
                    yield damaged
                damaged = packet if packet.is_corrupt else None
                if damaged is None:
                    yield packet
        except av.InvalidDataError, av.EOFError:
            self.cut_short = True
        except av.FFmpegError as error:
            raise SourceUnavailableError(f"{self.name}: reading failed: {_cause(error)}") from None
        else:
            self.cut_short = damaged is not None or self._promises_more(list(last.values()))

    def _promises_more(self, last: list[av.Packet]) -> bool:
        entries, size = self.stream.index_entries, self._input.size or 0
        if len(entries) and 0 < size < entries[-1].pos + entries[-1].size:
            return True
        if self._file and "matroska" in self._input.format.name:
            return size < _matroska_size(self._file)
        if self._input.duration_estimation_method != "stream" or not self._input.duration:
            return False
        ends = [((p.pts or p.dts or 0) + (p.duration or 0)) * float(p.time_base) for p in last]
        return max(ends, default=0) + self.period + _SLACK < self._input.duration / av.time_base

    def _explain(self, error: av.FFmpegError, is_file: bool) -> InputError:
        if isinstance(error, av.HTTPUnauthorizedError | av.HTTPForbiddenError):
            return InputError(f"{self.name}: access was refused. Check the user and the password")
        if not is_file:
            return SourceUnavailableError(f"{self.name}: cannot be opened: {_cause(error)}")
        if isinstance(error, FileNotFoundError | PermissionError):
            return InputError(f"{self.name}: {error.strerror}")
        return InputError(f"{self.name}: not a video, or corrupt, or cut short before its index")


def _matroska_size(path: Path) -> int:
    """The bytes that the file says it has, or 0. Its index is at the end, so cannot tell."""
    with path.open("rb") as file:
        before, found, rest = file.read(256).partition(_MATROSKA_SEGMENT)
    length = 9 - rest[0].bit_length() if rest else 0  # The first set bit gives the field's length.
    unknown = (1 << 7 * length) - 1  # as a live recorder writes it
    size = int.from_bytes(rest[:length]) & unknown
    return 0 if size == unknown else len(before + found) + length + size


def _cause(error: av.FFmpegError) -> str:
    return "it timed out" if isinstance(error, av.ExitError) else str(error.strerror)
