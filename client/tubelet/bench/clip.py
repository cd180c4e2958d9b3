"""A stretch of real video, held in memory and ready for the wire, that repeats without end."""

from collections.abc import Iterable
from typing import Self

from tubelet.errors import InputError
from tubelet.media import open_source
from tubelet.media.source import Encoding
from tubelet.v1 import detector_pb2 as pb

_ENOUGH_FRAMES = 250
_ENOUGH_BYTES = 256 << 20


class Clip:
    def __init__(self, frames: Iterable[pb.Frame]) -> None:
        """frames: in the order to send them, numbered in the order of display."""
        self._frames = list(frames)
        shown = [frame.number for frame in self._frames if not frame.packet.decode_only]
        if not shown:
            raise InputError("the source has no frame that can be read")
        self._places = {number: place for place, number in enumerate(sorted(shown))}
        self.reordered = shown != sorted(shown)  # it has B-frames
        self.kind = self._frames[0].WhichOneof("content")
        self.bytes_per_frame = sum(frame.ByteSize() for frame in self._frames) // len(shown)
        # One message for each shown frame, with any packets before it that are not shown.
        self._messages: list[list[pb.Frame]] = [[]]
        for frame in self._frames:
            self._messages[-1].append(frame)
            if not frame.packet.decode_only:
                self._messages.append([])
        self._messages.pop()

    @classmethod
    def read(cls, source: str, encoding: Encoding, local: bool) -> Self:
        """Take the start of a source, up to a keyframe, so that no loop breaks a picture."""
        frames: list[pb.Frame] = []
        size = 0
        with open_source(source) as opened:
            for outgoing in opened.messages(encoding=encoding, local=local):
                frame = outgoing.frame
                may_cut = frame.packet.keyframe or not frame.HasField("packet")
                if size >= _ENOUGH_BYTES or (may_cut and len(frames) >= _ENOUGH_FRAMES):
                    break
                if not outgoing.error:
                    frames.append(frame)
                    size += frame.ByteSize()
        return cls(frames)

    def message(self, index: int, fps: float) -> pb.StreamRequest:
        """Return a camera's message number `index`. Only its last frame gets a result."""
        lap, position = divmod(index, len(self._messages))
        request = pb.StreamRequest(frames=self._messages[position])
        frame = request.frames[-1]
        frame.number = lap * len(self._messages) + self._places[frame.number]
        frame.time = frame.number / fps
        return request
