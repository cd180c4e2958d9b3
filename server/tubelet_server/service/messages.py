"""Parses requests, once their outline has shown that they are within the limits.

An empty frame is two bytes on the wire and some eighty in memory, so counting the frames of a
parsed message would come gigabytes too late.
"""

from collections.abc import Iterator

from google.protobuf.message import DecodeError

from tubelet.v1 import detector_pb2 as pb
from tubelet_server.service.refusal import exhausted, invalid
from tubelet_server.service.settings import MEGABYTE

MAX_SETTINGS_BYTES = 4 * MEGABYTE  # all of a request but its frames
_MAX_OTHER_FIELDS = 64
_FIXED_SIZES = {1: 8, 5: 4}  # by protobuf's wire type
_VARINT, _LENGTH_PREFIXED = 0, 2


def parse_request[Request: (pb.StreamRequest, pb.DetectRequest)](
    kind: type[Request], data: bytes, max_frames: int
) -> Request:
    frames = others = settings_bytes = 0
    try:
        for number, size in _outline(data):
            if number == pb.StreamRequest.FRAMES_FIELD_NUMBER:  # DetectRequest.frame's as well
                frames += 1
            else:
                others, settings_bytes = others + 1, settings_bytes + size
            if frames > max_frames:
                raise exhausted(
                    f"a message may hold at most {max_frames} frames (--max-frames-per-message)"
                )
            if settings_bytes > MAX_SETTINGS_BYTES or others > _MAX_OTHER_FIELDS:
                raise exhausted(f"a request's settings may take {MAX_SETTINGS_BYTES:,} bytes")
        return kind.FromString(data)
    except DecodeError as error:
        raise invalid(f"the message is not a {kind.__name__}") from error


def _outline(data: bytes) -> Iterator[tuple[int, int]]:
    """Yield the number and the size in bytes of each top-level field."""
    position = 0
    while position < len(data):
        tag, position = _varint(data, position)
        number, wire_type = divmod(tag, 8)
        if wire_type == _LENGTH_PREFIXED:
            size, position = _varint(data, position)
        elif wire_type == _VARINT:
            size = _varint(data, position)[1] - position
        elif (size := _FIXED_SIZES.get(wire_type, 0)) == 0:
            raise DecodeError
        yield number, size
        position += size


def _varint(data: bytes, start: int) -> tuple[int, int]:
    """Return the number at `start`, and the position after it."""
    value = 0
    for index, byte in enumerate(data[start : start + 10]):
        value |= (byte & 0x7F) << 7 * index
        if byte < 0x80:
            return value, start + index + 1
    raise DecodeError
