"""Finds the pixels that belong to each result, without holding a look-ahead of decoded frames."""

from collections import deque
from contextlib import suppress

import numpy as np

from tubelet.errors import InputError
from tubelet.media import Decoded, PacketDecoder, Source, decode_image
from tubelet.media.images import Pixels
from tubelet.v1 import detector_pb2 as pb


class FileImages:
    """Reads a file a second time, in step with its results."""

    def __init__(self, source: Source) -> None:
        self._frames = source.frames()

    def of(self, number: int) -> Pixels | None:
        frame = next((frame for frame in self._frames if frame.number >= number), None)
        with suppress(InputError):
            return frame.rgb if frame else None
        return None


class SentImages:
    """Keeps a camera's or an iterable's frames as they were sent, and decodes each in its turn."""

    def __init__(self) -> None:
        self.sent: deque[pb.Frame] = deque()
        self._decoder = PacketDecoder()
        self._decoded: deque[Decoded] = deque()

    def of(self, number: int) -> Pixels | None:
        while True:
            while self._decoded:
                if (decoded := self._decoded.popleft()).number == number:
                    return decoded.rgb
            if not self.sent:  # The server has flushed its decoder, so the stream has ended.
                self._decoded += self._decoder.flush()
                if not self._decoded:
                    return None
            elif (frame := self.sent.popleft()).HasField("packet"):
                self._decoded += self._decoder.decode(frame)
            elif frame.number == number:
                return _picture(frame)

    def discard(self, number: int) -> None:
        """Let go of a frame that was not detected in. Packets wait: later ones build on them."""
        while self.sent and not self.sent[0].HasField("packet") and self.sent[0].number <= number:
            self.sent.popleft()


def _picture(frame: pb.Frame) -> Pixels:
    if frame.HasField("raw"):
        raw = frame.raw
        return np.frombuffer(raw.rgb, np.uint8).reshape(raw.height, raw.width, 3).copy()
    return decode_image(frame.image)
