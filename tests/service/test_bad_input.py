import math
import struct
import zlib

import grpc
import numpy as np
import pytest
from PIL import Image

from tests.service.wire import (
    INVALID,
    LIVE,
    OFF,
    OK,
    OpenSession,
    assert_same_boxes,
    clip,
    encoded,
    panned,
    raw,
    requests,
    run,
    until_error,
)
from tubelet.v1 import detector_pb2 as pb

RGB = panned(1)[0]
IMAGE = Image.fromarray(RGB)


@pytest.fixture(autouse=True)
def another_session_carries_on(stub):
    with OpenSession(stub, lookahead_frames=1) as bystander:
        bystander.send(raw(RGB))
        yield
        bystander.send(raw(RGB))
        assert [result.status for result in bystander.finish()] == [OK, OK]


def png_that_claims(side):
    data = bytearray(encoded(IMAGE, "PNG").image)
    data[16:24] = struct.pack(">II", side, side)
    data[29:33] = struct.pack(">I", zlib.crc32(data[12:29]))
    return pb.Frame(image=bytes(data))


BAD_FRAMES = {
    "corrupt JPEG": (pb.Frame(image=encoded(IMAGE).image[:2000]), "corrupt"),
    "not an image": (pb.Frame(image=b"hello"), "not a JPEG"),
    "format off the list": (encoded(IMAGE, "PCX"), "not a JPEG"),
    "bomb": (encoded(Image.new("1", (9000, 9000)), "PNG"), "over the limit"),
    "bomb by its header": (png_that_claims(100_000), "over the limit"),
    "wrong byte count": (pb.Frame(raw={"width": 4, "height": 4, "rgb": b"12"}), "48 bytes, not 2"),
    "no pixels": (pb.Frame(raw={"width": 0, "height": 4}), "not 0x4"),
    "huge raw": (pb.Frame(raw={"width": 2**31, "height": 2**31}), "80,000,000 pixels"),
    "no content": (pb.Frame(), "no image"),
    "NaN time": (raw(RGB, time=math.nan), "time is nan"),
    "unwanted proposals": (raw(RGB, proposals=[0, 0, 9, 9]), "proposals"),
    "too many proposals": (raw(RGB, proposals=[0, 0, 9, 9] * 10_001), "10,000 proposals"),
    "ragged proposals": (raw(RGB, proposals=[0, 0, 9]), "four numbers"),
}


@pytest.mark.parametrize("name", BAD_FRAMES)
def test_bad_frame_does_not_end_the_session(stub, name):
    frame, cause = BAD_FRAMES[name]
    results = run(stub, [raw(RGB), frame, raw(RGB)])
    assert [(r.number, r.status) for r in results] == [(0, OK), (1, INVALID), (2, OK)]
    assert cause in results[1].error and not results[1].detections.scores
    assert results[2].detections.scores and math.isfinite(results[2].time)

    with pytest.raises(grpc.RpcError) as failure:
        stub.Detect(pb.DetectRequest(frame=frame))
    assert failure.value.code() == grpc.StatusCode.INVALID_ARGUMENT
    assert cause in failure.value.details()


@pytest.mark.parametrize("size", [(1, 1), (10000, 1), (1, 10000), (3840, 2160)])
def test_extreme_sizes_are_served(stub, size):
    (result,) = run(stub, [raw(np.asarray(IMAGE.resize(size)))], selection={"min_score": 0})
    assert (result.status, result.width, result.height) == (OK, *size)
    corners = np.reshape(result.detections.boxes, (-1, 2))
    assert ((corners >= 0) & (corners <= np.add(size, 1e-2))).all()


def test_the_size_may_change_in_mid_stream(stub):
    large = [raw(np.asarray(IMAGE.resize((500, 300))))] * 3
    results = run(stub, [raw(RGB)] * 3 + large)
    assert [result.width for result in results] == [224] * 3 + [500] * 3
    assert_same_boxes(run(stub, large), results[3:])


def test_time_may_run_backwards(stub):
    times = [5.0, 5.04, 5.08, 1.0, 1.04, 1.04, -3.0]
    results = run(stub, [raw(RGB, time=time) for time in times])
    assert [result.time for result in results] == times
    assert_same_boxes(run(stub, [raw(RGB)] * len(times)), results)


def recent(**detections):
    box = {"boxes": [0, 0, 9, 9], "scores": [1], "class_ids": [0], "tracks": [1]}
    return {"resume": {"recent": [{"detections": box | detections}]}}


@pytest.mark.parametrize(
    ("config", "cause"),
    [
        ({"selection": {"min_score": math.nan}}, "not nan"),
        ({"selection": {"min_score": 1.5}}, "from 0 to 1"),
        ({"selection": {"class_min_scores": {"cat": math.nan}}}, "cat"),
        ({"selection": {"classes": ["unicorn"]}}, "no class 'unicorn'"),
        ({"selection": {"classes": ["ユ" * 50_000]}}, "no class"),
        ({"temporal": 99}, "no temporal 99"),
        ({"mode": 99}, "no mode 99"),
        ({"lookahead_frames": 3001}, "--max-lookahead"),
        ({"lookahead_all": True, **LIVE}, "live"),
        ({"source": "x" * 5000}, "4096 characters"),
        (recent(boxes=[0, 0, math.inf, 9]), "not finite"),
        (recent(boxes=[0, 0, 9]), "differ in length"),
        (recent(tracks=[2**64 - 1]), "track ids"),
        ({"resume": {"recent": [{}] * 1025}}, "at most 1024"),
    ],
)
def test_bad_settings_are_refused_by_name(stub, config, cause):
    results, error = until_error(stub.Stream(requests(clip(1), **config)))
    assert not results and error.code() == grpc.StatusCode.INVALID_ARGUMENT
    assert cause in error.details()


def test_an_unknown_model_is_refused_with_the_names_that_exist(stub):
    _, error = until_error(stub.Stream(requests(clip(1), model="yolo")))
    assert error.code() == grpc.StatusCode.NOT_FOUND
    assert "'yolo'" in error.details() and "tiny, shouting" in error.details()


def test_a_second_config_ends_the_session_after_its_frames_are_answered(stub):
    messages = [*requests(clip(3)), pb.StreamRequest(config=OFF)]
    results, error = until_error(stub.Stream(iter(messages)))
    assert len(results) == 3 and error.code() == grpc.StatusCode.INVALID_ARGUMENT


def test_a_message_that_is_not_protobuf_is_refused(server):
    with grpc.insecure_channel(server.address) as channel:
        call = channel.stream_stream("/tubelet.v1.DetectorService/Stream")(iter([b"\xff" * 9]))
        assert call.code() == grpc.StatusCode.INVALID_ARGUMENT


def rotated_by_exif():
    exif = Image.Exif()
    exif[0x0112] = 6
    return encoded(IMAGE.transpose(Image.Transpose.ROTATE_90), "PNG", exif=exif)


GREY = np.asarray(IMAGE.convert("L"))
TWINS = {
    "grey": (encoded(GREY, "PNG"), raw(np.dstack([GREY] * 3))),
    "16-bit": (encoded(GREY.astype(np.uint16) * 257, "PNG"), raw(np.dstack([GREY] * 3))),
    "CMYK TIFF": (encoded(IMAGE.convert("CMYK"), "TIFF"), raw(RGB)),
    "CMYK JPEG": (encoded(IMAGE.convert("CMYK"), quality=100), raw(RGB)),
    "alpha": (encoded(IMAGE.convert("RGBA"), "PNG"), raw(RGB)),
    "progressive": (encoded(IMAGE, progressive=True), encoded(IMAGE)),
    "EXIF-rotated": (rotated_by_exif(), raw(RGB)),
}


@pytest.mark.parametrize("name", TWINS)
def test_an_odd_image_gives_the_boxes_of_its_plain_twin(stub, name):
    odd, plain = run(stub, TWINS[name], **OFF)
    assert (odd.status, odd.width, odd.height) == (OK, 224, 192)
    assert_same_boxes([plain], [odd])
