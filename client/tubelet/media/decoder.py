"""Decodes forwarded video packets, and accounts for every one of them."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import count

import av

from tubelet.errors import InputError
from tubelet.media.display import CODECS, Display
from tubelet.media.images import MAX_PIXELS, Pixels, check_pixels
from tubelet.v1 import detector_pb2 as pb
from tubelet.v1.video_pb2 import VideoFormat

# H.264 and HEVC show a frame at most this many places before its place in decode order.
MAX_REORDER = 16


@dataclass
class Decoded:
    """One packet's outcome: pixels, an error, or dropped."""

    number: int | None
    time: float | None
    rgb: Pixels | None = None
    error: str = ""
    dropped: bool = False
    proposals: Sequence[float] = ()


@dataclass(order=True)
class _Awaited:
    place: tuple[int, float, int]  # keyframes so far, time, number: sorts into display order
    ticket: int  # the packet's place in decode order
    outcome: Decoded = field(compare=False)
    wanted: bool = field(compare=False)


class PacketDecoder:
    """Gives exactly one `Decoded` for each packet that is not `decode_only`, in display order.

    One for each session; not thread-safe. A decoder may swallow a damaged packet in silence. That
    shows when a later frame comes out first, and the packet is then reported in its place.
    """

    def __init__(self, max_pixels: int = MAX_PIXELS) -> None:
        self._max_pixels = max_pixels
        self._format: VideoFormat | None = None
        self._codec: av.VideoCodecContext | None = None
        self._unusable = "the first video packet must bring its format"
        self._awaited: dict[int, _Awaited] = {}
        self._tickets = count()
        self._keyframes = 0
        self._depth = 0  # how many later packets may be shown before one that has failed
        self._skipping = False  # until the next keyframe
        self._recovering = False  # from a skip until the next picture

    def decode(self, frame: pb.Frame, skip: bool = False) -> list[Decoded]:
        """Take the next packet in decode order. `skip` drops all until the next keyframe."""
        packet = frame.packet
        ready = []
        if packet.HasField("format") and packet.format != self._format:
            ready = self.flush()
            self._open(packet.format)
        if skip and not self._skipping:
            self._abandon_held()
        self._skipping = skip or (self._skipping and not packet.keyframe)

        awaited = self._await(frame)
        if self._skipping:
            awaited.outcome.dropped = True
        elif self._codec is None:
            awaited.outcome.error = self._unusable
        elif not (data := packet.data):  # FFmpeg would take it for the end of the stream.
            awaited.outcome.error = "the video packet is empty"
        else:
            coded = av.Packet(data)
            coded.pts = awaited.ticket  # comes back on the packet's picture
            try:
                pictures = self._codec.decode(coded)
            except av.FFmpegError as error:
                awaited.outcome.error = self._explain(self._codec, error)
            else:
                ready += self._show(self._codec, pictures)
        return ready + self._overdue()

    def flush(self) -> list[Decoded]:
        """Release all that is held. Decoding can go on from a keyframe."""
        ready = []
        if self._codec is not None and self._awaited:
            try:
                pictures = self._codec.decode(None)
            except av.FFmpegError:
                pictures = []
            ready = self._show(self._codec, pictures)
            self._codec.flush_buffers()
        return ready + self._give_up(sorted(self._awaited.values()))

    def _open(self, form: VideoFormat) -> None:
        self._format = VideoFormat()
        self._format.CopyFrom(form)  # A reference would keep its whole request alive.
        self._codec = None
        self._depth = MAX_REORDER  # until a picture tells
        try:
            if form.codec not in CODECS:
                raise InputError("only H.264 and HEVC packets are decoded")
            self._display = Display(self._format, self._max_pixels)
            codec = av.CodecContext.create(CODECS[form.codec], "r")
            assert isinstance(codec, av.VideoCodecContext)
            codec.extradata = form.extradata or None
            codec.thread_count = 1  # Sessions are the parallelism, and errors stay with a packet.
            # FFmpeg refuses before it allocates. It counts padding, which the margin allows for.
            codec.options = {"max_pixels": str(min(self._max_pixels * 5 // 4 + 8192, 2**31 - 1))}
            codec.open()
            self._codec = codec
        except InputError as error:
            self._unusable = str(error)
        except av.FFmpegError as error:
            self._unusable = f"the video format cannot be used: {error.strerror}"

    def _await(self, frame: pb.Frame) -> _Awaited:
        self._keyframes += frame.packet.keyframe
        outcome = Decoded(
            frame.number if frame.HasField("number") else None,
            frame.time if frame.HasField("time") else None,
            proposals=list(frame.proposals),
        )
        place = (self._keyframes, frame.time, frame.number)
        awaited = _Awaited(place, next(self._tickets), outcome, not frame.packet.decode_only)
        self._awaited[awaited.ticket] = awaited
        return awaited

    def _show(self, codec: av.VideoCodecContext, pictures: list[av.VideoFrame]) -> list[Decoded]:
        ready = []
        for picture in pictures:
            shown = None if picture.pts is None else self._awaited.pop(picture.pts, None)
            if shown is None:
                continue
            if shown.wanted:
                passed = (held for held in self._awaited.values() if held.place < shown.place)
                ready += self._give_up(sorted(passed))
                try:
                    aspect = float(codec.sample_aspect_ratio or 0)
                    shown.outcome.rgb, shown.outcome.error = self._display.rgb(picture, aspect), ""
                except InputError as error:
                    shown.outcome.error = str(error)
                ready.append(shown.outcome)
            self._recovering, self._depth = False, codec.reorder_depth
        return ready

    def _overdue(self) -> list[Decoded]:
        """Report failures that no later packet can precede, and keep the wait bounded."""
        ready = []
        while len(self._awaited) > self._depth:
            first = min(self._awaited.values())
            failed = first.outcome.error or first.outcome.dropped
            if not failed and len(self._awaited) <= 2 * MAX_REORDER:
                break
            ready += self._give_up([first])
        return ready

    def _give_up(self, lost: list[_Awaited]) -> list[Decoded]:
        for awaited in lost:
            del self._awaited[awaited.ticket]
            outcome = awaited.outcome
            if self._recovering:
                outcome.dropped, outcome.error = True, ""
            elif not outcome.error and not outcome.dropped:
                outcome.error = "the video packet gave no picture: it or its keyframe is damaged"
        return [awaited.outcome for awaited in lost if awaited.wanted]

    def _abandon_held(self) -> None:
        self._recovering = True
        for awaited in self._awaited.values():
            awaited.outcome.dropped = True
        if self._codec is not None:
            self._codec.flush_buffers()

    def _explain(self, codec: av.VideoCodecContext, error: av.FFmpegError) -> str:
        try:
            check_pixels(codec.width, codec.height, self._max_pixels)
        except InputError as too_large:
            return str(too_large)
        return f"the video packet cannot be decoded: {error.strerror}"
