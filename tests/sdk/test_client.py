import subprocess
import sys
import threading
from itertools import islice, repeat

import numpy as np
import pytest
from PIL import Image

from tests.media import clips
from tests.media.clips import encoded, ffmpeg_thumbnails, pan, plain_decode, write_clip
from tests.programs import free_port
from tests.sdk.comparing import FRAMES, assert_same, numbers
from tests.service.server_process import eventually
from tubelet import Client, errors
from tubelet.media import open_source
from tubelet.v1 import detector_pb2 as pb

RGB = next(pan(1))


def test_a_video_gives_a_tracked_person_in_every_frame(client, clip):
    results = list(client.stream(clip))
    assert [(r.source, r.frame, r.time) for r in results] == [
        (str(clip), frame, frame / 25) for frame in range(FRAMES)
    ]
    assert {(r.detections.labels[0], r.detections.tracks[0]) for r in results} == {("person", 1)}
    assert {(r.stage, r.model) for r in results} == {("bridged", client.models()[0].sha256)}


@pytest.mark.parametrize(
    ("name", "codec", "options"),
    [("a.mkv", "libx264", clips.OPEN_GROUPS), ("a.mp4", "libx265", clips.HEVC)],
)
def test_packets_match_raw_frames_box_for_box(client, tmp_path, name, codec, options):
    path = write_clip(tmp_path / name, FRAMES, codec, options)
    assert_same(client.stream(path, encoding="packets"), client.stream(plain_decode(path)))
    sampled = list(client.stream(path, fps=5, encoding="packets"))
    assert numbers(sampled) == [0, 5, 10, 15]
    assert_same(sampled, client.stream(path, fps=5, encoding="png"))


def test_packets_take_no_more_bytes_than_the_file(clip):
    frames = [message.frame for message in open_source(clip).messages()]
    assert pb.StreamRequest(frames=frames).ByteSize() <= 1.1 * clip.stat().st_size


@pytest.mark.parametrize(
    ("name", "size"),
    [
        ("data-streams.mp4", (480, 320)),
        ("no-duration.webm", (1280, 720)),
        ("non-square-pixels.mpg", (501, 288)),
        ("rotated.mov", (480, 640)),
    ],
)
def test_odd_videos_give_a_result_for_each_of_ffmpegs_frames(client, shared, name, size):
    path = shared / "data/odd-videos" / name
    results = [
        (r.frame, r.status, (r.width, r.height)) for r in client.stream(path, temporal="off")
    ]
    assert results == [(frame, "ok", size) for frame in range(len(ffmpeg_thumbnails(path)))]


def test_detect_takes_each_kind_of_picture(client, tmp_path):
    (tmp_path / "a.png").write_bytes(encoded(RGB))
    expected = client.detect(RGB)
    assert expected.detections.labels[0] == "person"
    for picture in (tmp_path / "a.png", encoded(RGB), Image.fromarray(RGB)):
        assert_same([client.detect(picture)], [expected])
    assert_same([client.detect(RGB[..., ::-1], bgr=True)], [expected])
    assert_same(client.stream(tmp_path / "a.png"), [expected])


def test_a_bad_photo_is_reported_in_its_place(client, tmp_path):
    for name, data in [("1.png", encoded(RGB)), ("2.png", b"text"), ("4.png", encoded(RGB))]:
        (tmp_path / name).write_bytes(data)
    (tmp_path / "3.png").symlink_to("gone")
    results = list(client.stream(tmp_path, images=True))
    assert [r.status for r in results] == ["ok", "invalid", "invalid", "ok"]
    assert "not a JPEG" in results[1].error and "No such file" in results[2].error
    assert results[3].source == str(tmp_path / "4.png") and not results[3].detections.tracks.any()
    np.testing.assert_array_equal(results[3].image, RGB)
    with pytest.raises(errors.InputError, match=r"2\.png: not a JPEG"):
        client.detect(tmp_path / "2.png")


def test_classes_and_thresholds_are_the_sessions_own(client):
    def found(**options):
        return next(client.stream([RGB], temporal="off", **options)).detections

    assert set(found(min_score=0.05, classes="person").labels) == {"person"}
    assert "person" not in found(classes=["cat", "dog"]).labels
    assert "person" not in found(class_min_scores={"person": 1}).labels
    assert len(found(candidates=True)) > len(found(min_score=0)) >= len(found())


def test_results_carry_their_own_frames_even_from_a_reused_buffer(client, clip):
    pictures = plain_decode(clip)

    def reusing():
        buffer = np.empty_like(RGB)
        for picture in pictures:
            buffer[:] = picture
            yield buffer

    for source in (clip, reusing(), map(encoded, pictures)):
        results = list(client.stream(source, images=True, fps=10))
        assert len(results) == 8
        assert all(np.array_equal(result.image, pictures[result.frame]) for result in results)


def test_an_iterables_own_error_follows_the_results_before_it(client):
    def failing():
        yield from pan(3)
        raise ZeroDivisionError

    results = client.stream(failing())
    assert numbers(islice(results, 3)) == [0, 1, 2]
    with pytest.raises(ZeroDivisionError):
        next(results)


def test_an_empty_iterable_gives_no_results(client):
    assert list(client.stream([])) == []


@pytest.mark.parametrize("many", [False, True])
def test_leaving_the_loop_ends_the_session_and_its_threads(client, many):
    client.detect(RGB)
    before, released = set(threading.enumerate()), threading.Event()

    def endless():
        try:
            yield from repeat(RGB)
        finally:
            released.set()

    for _ in (
        client.stream_many([endless()], lookahead=0)
        if many
        else client.stream(endless(), lookahead=0)
    ):
        break
    assert released.wait(60)
    eventually(lambda: set(threading.enumerate()) <= before)


def test_many_sources_each_get_what_they_get_alone(client, clip):
    results = list(client.stream_many({"a": clip, "b": pan(5), "c": clip}, jobs=2))
    for name, source in {"a": clip, "b": pan(5), "c": clip}.items():
        assert_same([result for result in results if result.source == name], client.stream(source))


def test_endless_sources_all_run_at_once(client):
    waiting = {"frames", "frames (2)", "frames (3)"}
    for result in client.stream_many([repeat(RGB) for _ in waiting], jobs=1, lookahead=0):
        waiting.discard(result.source)
        if not waiting:
            break
    assert not waiting


def test_a_bad_source_among_many_is_raised_after_the_rest(client, clip, tmp_path):
    (tmp_path / "empty.mp4").touch()
    results = []
    with pytest.raises(errors.SourcesError) as caught:
        results.extend(client.stream_many([tmp_path / "gone.mp4", tmp_path / "empty.mp4", clip]))
    assert numbers(results) == list(range(FRAMES))
    assert sorted(str(error).rpartition(": ")[2] for error in caught.value.failures.values()) == [
        "no such file or folder",
        "the file is empty",
    ]


@pytest.mark.parametrize(
    ("options", "kind", "cause"),
    [
        ({"model": "other"}, errors.ModelError, "no model 'other'"),
        ({"classes": ["unicorn"]}, errors.SettingsError, "no class 'unicorn'"),
        ({"temporal": "on"}, errors.SettingsError, "off, chains, bridged"),
        ({"lookahead": -1}, errors.SettingsError, "lookahead must be"),
        ({"min_score": float("nan")}, errors.SettingsError, "from 0 to 1"),
        ({"timeout": 0.3, "lookahead": "all"}, errors.DeadlineError, "within 0.3 s"),
    ],
)
def test_errors_are_typed_and_name_their_cause(client, options, kind, cause):
    with pytest.raises(kind, match=cause):
        list(client.stream(repeat(RGB), **options))


def test_a_server_that_is_not_there_is_reported_at_once(clip):
    address = f"127.0.0.1:{free_port()}"
    with Client(address) as client:
        for call in (client.models, lambda: client.detect(RGB), lambda: next(client.stream(clip))):
            with pytest.raises(errors.ServerUnavailableError, match=f"listening at {address}"):
                call()


def test_a_dead_replica_is_passed_over(address):
    with Client([f"127.0.0.1:{free_port()}", address]) as client:
        assert [len(list(client.stream([RGB]))) for _ in range(2)] == [1, 1]
        assert [client.detect(RGB).status for _ in range(2)] == ["ok", "ok"]


def test_importing_the_package_loads_nothing_heavy():
    code = "import sys, tubelet; print(*sorted({'av', 'grpc', 'numpy'} & set(sys.modules)))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == ""
