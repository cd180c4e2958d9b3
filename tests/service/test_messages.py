import contextlib

import pytest
from google.protobuf.message import DecodeError
from hypothesis import given
from hypothesis import strategies as st

from tubelet.v1 import detector_pb2 as pb
from tubelet_server.service.messages import parse_request
from tubelet_server.service.refusal import Refusal

# A varint, eight bytes, a string and four bytes, in fields that a later release may add.
NEWER_FIELDS = [b"\x48\xac\x02", b"\x51" + bytes(8), b"\x5a\x02\x12\x00", b"\x65" + bytes(4)]


@given(
    st.lists(st.integers(0, 20_000), max_size=8),
    st.lists(st.sampled_from(NEWER_FIELDS), max_size=4),
    st.integers(1, 8),
)
def test_frames_are_counted_as_protobuf_counts_them(sizes, newer, limit):
    frames = [pb.Frame(image=b"\x12" * size) for size in sizes]
    data = b"".join(newer) + pb.StreamRequest(config={}, frames=frames).SerializeToString()
    if len(frames) > limit:
        with pytest.raises(Refusal, match="--max-frames-per-message"):
            parse_request(pb.StreamRequest, data, limit)
    else:
        assert parse_request(pb.StreamRequest, data, limit).frames == frames


@given(st.binary(max_size=12))
def test_any_bytes_are_parsed_as_protobuf_would_or_refused(data):
    try:
        expected = pb.StreamRequest.FromString(data)
    except DecodeError:
        expected = None
    with contextlib.suppress(Refusal):
        assert parse_request(pb.StreamRequest, data, 256) == expected


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        (b"\x12\x00" * 10**6, "256 frames"),
        (b"\x0a\x00" * 10**6, "settings"),
        (pb.StreamRequest(config={"source": "x" * 5_000_000}).SerializeToString(), "settings"),
    ],
    ids=["frames", "configs", "one config"],
)
def test_a_bloated_message_is_refused_before_it_is_parsed(data, cause):
    with pytest.raises(Refusal, match=cause):
        parse_request(pb.StreamRequest, data + b"\xff", 256)  # a parser would trip on the last byte
