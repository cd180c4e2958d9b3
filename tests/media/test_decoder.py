import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.media import clips
from tubelet.media import PacketDecoder, open_source
from tubelet.v1 import detector_pb2 as pb

COUNT = 30


@pytest.fixture(scope="module", params=["b-frames", "open groups", "no b-frames", "hevc"])
def clip(request, tmp_path_factory):
    """Its packets for the wire, and its frames."""
    options = {
        "b-frames": ("libx264", clips.B_FRAMES),
        "open groups": ("libx264", clips.OPEN_GROUPS),
        "no b-frames": ("libx264", clips.NO_B_FRAMES),
        "hevc": ("libx265", clips.HEVC),
    }[request.param]
    path = clips.write_clip(tmp_path_factory.mktemp("clip") / "a.mp4", COUNT, *options)
    return [message.frame for message in open_source(path).messages()], clips.plain_decode(path)


def copies(packets):
    return [pb.Frame.FromString(packet.SerializeToString()) for packet in packets]


def decode_all(packets, skipped=(), max_pixels=clips.WIDTH * clips.HEIGHT):
    decoder = PacketDecoder(max_pixels)
    outcomes = [d for i, p in enumerate(packets) for d in decoder.decode(p, skip=i in skipped)]
    return outcomes + decoder.flush()


def test_packets_with_no_numbers_or_times_come_out_in_display_order(clip):
    packets = copies(clip[0])
    for packet in packets:
        packet.ClearField("number")
        packet.ClearField("time")
    outcomes = decode_all(packets)
    assert {(outcome.number, outcome.time) for outcome in outcomes} == {(None, None)}
    np.testing.assert_array_equal([outcome.rgb for outcome in outcomes], clip[1])


@given(st.dictionaries(st.integers(0, COUNT - 1), st.binary(max_size=40), min_size=1, max_size=4))
def test_each_packet_is_answered_once_and_in_order_whatever_is_damaged(clip, damage):
    packets = copies(clip[0])
    for index, data in damage.items():
        packets[index].packet.data = data
    outcomes = decode_all(packets)
    assert [outcome.number for outcome in outcomes] == list(range(COUNT))
    assert all((outcome.rgb is None) == bool(outcome.error) for outcome in outcomes)
    assert all(outcomes[packets[index].number].error for index in damage)


@given(st.sets(st.integers(1, COUNT - 1), min_size=1, max_size=4))
def test_skipping_drops_frames_and_never_shows_a_wrong_one(clip, skipped):
    packets, pictures = clip
    outcomes = decode_all(packets, skipped)
    assert [outcome.number for outcome in outcomes] == list(range(COUNT))
    assert all(outcomes[packets[index].number].dropped for index in skipped)
    for outcome in outcomes:
        assert outcome.dropped or np.array_equal(outcome.rgb, pictures[outcome.number])
    later_keyframes = [p.number for p in packets[max(skipped) + 1 :] if p.packet.keyframe]
    assert not any(outcome.dropped for outcome in outcomes[min(later_keyframes, default=COUNT) :])


def test_frames_over_the_pixel_limit_are_refused_by_name(clip):
    for limit in (1_000, clips.WIDTH * clips.HEIGHT - 1):
        outcomes = decode_all(clip[0], max_pixels=limit)
        assert len(outcomes) == COUNT and all(outcome.rgb is None for outcome in outcomes)
        assert f"over the limit of {limit:,} pixels" in outcomes[0].error


@pytest.mark.parametrize(
    ("field", "value", "cause"),
    [
        ("codec", 0, "only H.264 and HEVC"),
        ("codec", 7, "only H.264 and HEVC"),
        ("rotation", 45, "rotation must be"),
        ("pixel_aspect", float("nan"), "pixel_aspect must be"),
        ("pixel_aspect", 50.0, "over the limit"),
    ],
)
def test_a_bad_format_fails_its_packets_and_a_good_one_recovers(clip, field, value, cause):
    bad = copies(clip[0])
    setattr(bad[0].packet.format, field, value)
    outcomes = decode_all(bad + clip[0])
    assert all(cause in outcome.error for outcome in outcomes[:COUNT])
    np.testing.assert_array_equal([outcome.rgb for outcome in outcomes[COUNT:]], clip[1])


def test_packets_with_no_format_are_refused_at_once(clip):
    (outcome,) = PacketDecoder().decode(clip[0][1])
    assert "must bring its format" in outcome.error


def test_the_containers_colours_apply_where_the_packets_name_none(clip):
    packets = copies(clip[0])
    packets[0].packet.format.color_matrix = 1
    plain, tagged = decode_all(clip[0])[0].rgb, decode_all(packets)[0].rgb
    assert 0 < clips.difference(plain, tagged) < 10
