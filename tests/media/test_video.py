import numpy as np
import pytest

from tests.media import clips
from tests.media.clips import difference, ffmpeg, ffmpeg_thumbnails, pan, thumbnail, write_clip
from tubelet.errors import InputError
from tubelet.media import open_source

KINDS = [
    ("a.mp4", "libx264", clips.B_FRAMES),
    ("a.mkv", "libx264", clips.OPEN_GROUPS),
    ("a.ts", "libx264", clips.OPEN_GROUPS),
    ("a.flv", "libx264", clips.B_FRAMES),
    ("a.avi", "libx264", clips.B_FRAMES),
    ("a.avi", "libx264", clips.NO_B_FRAMES),
    ("a.h264", "libx264", clips.B_FRAMES),
    ("a.h264", "libx264", clips.NO_B_FRAMES),
    ("a.mp4", "libx265", clips.HEVC),
    ("a.ts", "libx265", clips.HEVC),
    ("a.webm", "libvpx-vp9", {"deadline": "realtime"}),
    ("a.avi", "mpeg4", {"bf": "2"}),
]


def frames_of(path, **options):
    return list(open_source(path, **options).frames())


def assert_like_ffmpeg(path):
    frames, expected = frames_of(path), ffmpeg_thumbnails(path)
    assert [frame.number for frame in frames] == list(range(len(expected)))
    assert difference([thumbnail(frame.rgb) for frame in frames], expected) < 4
    assert all(np.diff([frame.time for frame in frames]) > 0)
    return frames


@pytest.mark.parametrize(("name", "codec", "options"), KINDS)
def test_frames_equal_a_plain_decode_from_any_start(tmp_path, name, codec, options):
    path = write_clip(tmp_path / name, 30, codec, options)
    source, expected = open_source(path), clips.plain_decode(path)
    for start in (0, 1, 8, 9, 10, 11, 12, 19, 29, 30):
        frames = list(source.frames(start))
        assert [frame.number for frame in frames] == list(range(start, 30))
        assert [frame.time for frame in frames] == pytest.approx(
            np.arange(start, 30) / 25, abs=2e-3
        )
        assert all(np.array_equal(frame.rgb, expected[frame.number]) for frame in frames)
    assert not source.cut_short


@pytest.mark.parametrize(
    ("name", "size"),
    [
        ("data-streams.mp4", (320, 480)),
        ("no-duration.webm", (720, 1280)),
        ("non-square-pixels.mpg", (288, 501)),
        ("rotated.mov", (640, 480)),
    ],
)
def test_odd_videos_give_ffmpegs_frames(shared, name, size):
    assert assert_like_ffmpeg(shared / "data/odd-videos" / name)[0].rgb.shape[:2] == size


@pytest.mark.parametrize("codec", ["libx264", "mpeg4"])
@pytest.mark.parametrize("flip", [False, True])
@pytest.mark.parametrize("degrees", [0, 90, 180, 270])
def test_rotation_and_mirroring_follow_the_display_matrix(tmp_path, codec, degrees, flip):
    def turn(stream):
        stream.set_display_rotation(degrees, hflip=flip)

    (frame,) = frames_of(write_clip(tmp_path / "a.mp4", 1, codec, {}, prepare=turn))
    shown = np.rot90(next(pan(1)), degrees // 90)  # PyAV turns anticlockwise, and then flips
    assert difference(frame.rgb, shown[:, ::-1] if flip else shown) < 12


def test_wide_pixels_are_stretched_before_they_are_turned(tmp_path):
    def prepare(stream):
        stream.codec_context.sample_aspect_ratio = 2
        stream.set_display_rotation(90)

    (frame,) = frames_of(write_clip(tmp_path / "a.mp4", 1, prepare=prepare))
    assert frame.rgb.shape == (2 * clips.WIDTH, clips.HEIGHT, 3)


@pytest.mark.parametrize(("name", "codec"), [("a.mp4", "libx264"), ("a.mkv", "ffv1")])
@pytest.mark.parametrize("pixels", ["yuv420p", "yuv444p10le"])
@pytest.mark.parametrize(("matrix", "limits"), [(1, 1), (1, 2), (6, 1), (6, 2)])
def test_colours_follow_the_streams_matrix_and_range(tmp_path, name, codec, pixels, matrix, limits):
    def prepare(stream):
        settings = stream.codec_context
        settings.colorspace, settings.color_range, settings.pix_fmt = matrix, limits, pixels

    flat = np.full((32, 32, 3), (220, 40, 30), np.uint8)
    (frame,) = frames_of(write_clip(tmp_path / name, [flat], codec, {}, prepare=prepare))
    assert np.abs(frame.rgb[16, 16] - flat[0, 0].astype(int)).max() <= 3


def test_a_variable_rate_keeps_its_times_and_is_sampled_by_them(tmp_path):
    times = [0, 10, 20, 30, 500, 510, 990, 1000, 3000, 3010]
    path = write_clip(tmp_path / "a.mp4", len(times), times=times)
    assert [frame.time for frame in frames_of(path)] == [time / 1000 for time in times]
    sampled, everything = frames_of(path, fps=2), clips.plain_decode(path)
    assert [frame.number for frame in sampled] == [0, 4, 7, 8]
    assert all(np.array_equal(frame.rgb, everything[frame.number]) for frame in sampled)


def test_frames_outside_an_edit_list_are_not_shown(tmp_path):
    whole = write_clip(tmp_path / "whole.mp4", 40)
    ffmpeg("-ss", 0.7, "-i", whole, "-c", "copy", tmp_path / "trimmed.mp4")
    frames = assert_like_ffmpeg(tmp_path / "trimmed.mp4")
    assert len(frames) == 22
    np.testing.assert_array_equal(frames[0].rgb, clips.plain_decode(whole)[18])


@pytest.mark.parametrize(
    ("codec", "options"), [("libx264", clips.OPEN_GROUPS), ("libx265", clips.HEVC)]
)
def test_a_stream_joined_between_keyframes_starts_at_the_next(tmp_path, codec, options):
    whole = write_clip(tmp_path / "whole.ts", 40, codec, options)
    data = whole.read_bytes()
    (tmp_path / "joined.ts").write_bytes(data[len(data) // 188 // 3 * 188 :])
    frames = frames_of(tmp_path / "joined.ts")
    assert len(frames) in (20, 30)
    np.testing.assert_array_equal(
        [f.rgb for f in frames], clips.plain_decode(whole)[-len(frames) :]
    )


def test_recordings_joined_end_to_end_keep_their_order(tmp_path):
    part = write_clip(tmp_path / "part.ts", 30)
    (tmp_path / "twice.ts").write_bytes(part.read_bytes() * 2)
    frames = frames_of(tmp_path / "twice.ts")
    assert [frame.time for frame in frames] == pytest.approx(np.arange(60) / 25)
    np.testing.assert_array_equal([frame.rgb for frame in frames], clips.plain_decode(part) * 2)


def test_interlaced_video_is_decoded_here(tmp_path):
    path = write_clip(tmp_path / "a.ts", 10, options={"flags": "+ildct+ilme"})
    assert [m.frame.WhichOneof("content") for m in open_source(path).messages()] == ["raw"] * 10


@pytest.mark.parametrize("share", [0.5, 0.7, 0.95])
@pytest.mark.parametrize(("name", "codec", "options"), [KINDS[0], KINDS[1], *KINDS[-2:]])
def test_a_truncated_file_gives_its_frames_and_says_so(
    tmp_path, caplog, name, codec, options, share
):
    path = write_clip(tmp_path / name, 75, codec, options)
    first = clips.plain_decode(path)[0]
    path.write_bytes(path.read_bytes()[: int(path.stat().st_size * share)])
    source = open_source(path)
    frames = [frame.rgb for frame in source.frames()]
    assert source.cut_short and f"{name} was cut short" in caplog.text
    assert len(ffmpeg_thumbnails(path)) - len(frames) in (0, 1)  # it may show half a last frame
    np.testing.assert_array_equal(frames[0], first)


def test_sound_that_outlasts_the_picture_is_not_a_cut(tmp_path):
    silent = write_clip(tmp_path / "silent.mkv", 10)
    ffmpeg("-i", silent, "-f", "lavfi", "-i", "sine=d=3", "-c:v", "copy", tmp_path / "a.mp4")
    source = open_source(tmp_path / "a.mp4")
    assert len(list(source.frames())) == 10 and not source.cut_short


def test_files_that_are_not_video_are_refused_by_cause(tmp_path):
    whole = write_clip(tmp_path / "whole.mp4").read_bytes()
    ffmpeg("-f", "lavfi", "-i", "sine=d=1", tmp_path / "sound.wav")
    (tmp_path / "empty.mp4").touch()
    (tmp_path / "noise.mp4").write_bytes(np.random.default_rng(0).bytes(5000))
    (tmp_path / "header.mp4").write_bytes(whole[: whole.index(b"mdat") + 4])
    (tmp_path / "notes.nfo").write_text("Some notes.\n" * 500)
    causes = {
        "missing.mp4": "no such file",
        "empty.mp4": "empty",
        "noise.mp4": "corrupt",
        "header.mp4": "corrupt",
        "sound.wav": "no video",
        "notes.nfo": "no video",
    }
    for name, cause in causes.items():
        with pytest.raises(InputError, match=f"{name}: .*{cause}"):
            frames_of(tmp_path / name)
