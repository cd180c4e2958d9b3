import grpc
import pytest

from tests.service.wire import (
    DROPPED,
    INVALID,
    LIVE,
    OFF,
    OK,
    clip,
    connected,
    panned,
    raw,
    run,
    write_h264,
)
from tubelet.media import open_source
from tubelet.v1 import detector_pb2 as pb


@pytest.fixture(scope="module")
def video(tmp_path_factory):
    return write_h264(tmp_path_factory.mktemp("video") / "pan.mp4", panned(30))


def packets(video, start=0):
    return [outgoing.frame for outgoing in open_source(video).messages(start, "packets")]


def test_packets_give_the_results_of_their_frames_in_display_order(stub, video):
    sent = packets(video)
    assert [frame.number for frame in sent] != list(range(30)), "the clip should have B-frames"
    frames = [raw(frame.rgb, time=frame.time) for frame in open_source(video).frames()]
    from_packets, from_pixels = run(stub, sent), run(stub, frames)
    assert [result.number for result in from_packets] == list(range(30))
    assert [r.detections for r in from_packets] == [r.detections for r in from_pixels]


def test_the_run_up_to_a_resumed_frame_gets_no_results(stub, video):
    assert [r.number for r in run(stub, packets(video, start=17))] == list(range(17, 30))


def test_a_damaged_packet_is_answered_in_its_place(stub, video):
    sent = packets(video)
    sent[3].packet.data = b"\x00\x00\x00\x05hello"
    results = run(stub, sent)
    assert [result.number for result in results] == list(range(30))
    assert results[sent[3].number].status == INVALID
    assert {result.status for result in results[12:]} == {OK}


def test_an_image_after_packets_keeps_its_place(stub, video):
    results = run(stub, packets(video)[:12] + clip(1))
    assert [(r.number, r.status) for r in results] == [(number, OK) for number in range(13)]


def test_a_codec_off_the_list_is_not_decoded(stub, video):
    sent = packets(video)[:2]
    sent[0].packet.format.codec = 77
    assert {(r.status, r.error) for r in run(stub, sent)} == {
        (INVALID, "only H.264 and HEVC packets are decoded")
    }


def test_detect_refuses_a_packet(stub, video):
    with pytest.raises(grpc.RpcError, match="Send video packets to Stream"):
        stub.Detect(pb.DetectRequest(frame=packets(video)[0]))


def test_live_packets_are_dropped_after_decoding_so_no_picture_breaks(slow_server, video):
    with connected(slow_server) as stub:
        live = run(stub, packets(video), **LIVE, **OFF)
        whole = run(stub, packets(video), **OFF)
    assert [result.number for result in live] == list(range(30))
    assert {result.status for result in live} == {OK, DROPPED}
    assert all(r.detections == whole[r.number].detections for r in live if r.status == OK)
