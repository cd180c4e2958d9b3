from pathlib import Path
from urllib.parse import unquote, urlsplit

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from tests.media.clips import ODD_NAMES, encoded, pan, write_clip
from tubelet.errors import InputError
from tubelet.media import decode_image, find_sources, open_source
from tubelet.media.names import with_escaped_login, without_secrets
from tubelet.media.timeline import Timeline

RGB = next(pan(1))


def photos(folder, *names):
    folder.mkdir(parents=True, exist_ok=True)
    for name in names:
        (folder / name).write_bytes(encoded(RGB))
    return folder


@pytest.mark.parametrize("name", ODD_NAMES)
def test_odd_paths_work(tmp_path, monkeypatch, name):
    monkeypatch.chdir(tmp_path)
    write_clip(tmp_path / "a.mp4", 3).rename(f"{name}.MP4")
    photos(tmp_path / name, f"{name}.JPG")
    assert len(list(open_source(f"{name}.MP4").frames())) == 3
    assert [frame.rgb.shape for frame in open_source(name).frames()] == [RGB.shape]


def test_a_folder_is_stills_in_natural_order_without_its_strays(tmp_path):
    photos(tmp_path, "f10.PNG", "F2.jpg", "f1.jpeg", "._f1.jpeg", "Thumbs.db", "notes.txt")
    (tmp_path / "folder.jpg").mkdir()
    source = open_source(tmp_path)
    assert source.stills
    assert [Path(frame.source).name for frame in source.frames()] == [
        "f1.jpeg",
        "F2.jpg",
        "f10.PNG",
    ]


def test_a_sequence_is_timed_sampled_and_ignores_a_stray_video(tmp_path):
    write_clip(photos(tmp_path, *(f"{n}.png" for n in range(12))) / "render.mp4", 2)
    (source,) = find_sources(tmp_path, sequence=10, fps=2)
    assert not source.stills
    assert [(f.number, f.time) for f in source.frames()] == [(0, 0), (5, 0.5), (10, 1)]


def test_seqinfo_makes_a_sequence_of_its_folder_and_of_its_images(tmp_path):
    photos(tmp_path / "img1", "1.jpg", "2.jpg")
    (tmp_path / "seqinfo.ini").write_bytes(
        b"\xef\xbb\xbf[sequence]\r\nimDir=img1\r\nFRAMERATE = 5\r\n"
    )
    for folder in (tmp_path, tmp_path / "img1"):
        assert [frame.time for frame in open_source(folder).frames()] == [0, 0.2]
    (tmp_path / "seqinfo.ini").write_text("[Sequence]\nname=x\n")
    with pytest.raises(InputError, match="frameRate"):
        open_source(tmp_path)


def test_folders_and_globs_give_a_source_for_each_video(tmp_path):
    for name in ("clip10.mp4", "clip9.MOV", "deep/clip1.mp4"):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        write_clip(tmp_path / name, 1)
    assert [Path(s.name).name for s in find_sources(tmp_path)] == ["clip9.MOV", "clip10.mp4"]
    assert len(find_sources(f"{tmp_path}/**/*.mp4")) == 2
    with pytest.raises(InputError, match="holds 2 videos"):
        open_source(tmp_path)
    with pytest.raises(InputError, match="no photo or video matches"):
        open_source(f"{tmp_path}/*.avi")


def test_a_list_file_names_sources_as_people_type_them(tmp_path):
    write_clip(tmp_path / "a b.mp4", 1)
    lines = ["# Cameras", "", "door = rtsp://me:pw@127.0.0.1:1/a?x=1", ' "a b.mp4" ', "gone.mp4"]
    (tmp_path / "list.TXT").write_text("\r\n".join(lines), "utf-8-sig")
    door, video, gone = find_sources(tmp_path / "list.TXT")
    assert (door.name, door.live, video.files) == ("door", True, (tmp_path / "a b.mp4",))
    with pytest.raises(InputError, match=r"line 5: .*gone.mp4: no such file"):
        gone.frames()


def test_a_list_may_hold_comments_after_urls_and_globs_from_its_own_folder(tmp_path):
    folder = tmp_path / "site [2]"
    folder.mkdir()
    clip = write_clip(folder / "take #1.mp4", 1)
    lines = ["rtsp://127.0.0.1:1/a  # the door", "take #1.mp4", "*.mp4"]
    (folder / "list.txt").write_text("\n".join(lines))
    names = [source.name for source in find_sources(folder / "list.txt")]
    assert names == ["rtsp://127.0.0.1:1/a", str(clip), str(clip)]


def test_a_folder_that_may_not_be_read_is_one_sources_failure(tmp_path, monkeypatch):
    def refuse(folder):  # Permissions cannot refuse root.
        raise PermissionError(13, "Permission denied", str(folder))

    monkeypatch.setattr(Path, "iterdir", refuse)
    with pytest.raises(InputError, match=f"{tmp_path.name}: Permission denied"):
        find_sources(tmp_path)


def test_an_animated_gif_is_a_video(tmp_path):
    first, *rest = map(Image.fromarray, pan(3))
    first.save(tmp_path / "a.gif", save_all=True, append_images=rest, duration=100)
    assert [frame.time for frame in open_source(tmp_path / "a.gif").frames()] == [0, 0.1, 0.2]


def test_an_iterable_may_mix_kinds_of_picture(tmp_path):
    kinds = [
        RGB[..., ::-1],
        Image.fromarray(RGB),
        encoded(RGB),
        photos(tmp_path, "a.png") / "a.png",
    ]
    frames = list(open_source(iter(kinds), bgr=True, sequence=10).frames())
    assert [frame.time for frame in frames] == [0, 0.1, 0.2, 0.3]
    np.testing.assert_array_equal([frame.rgb for frame in frames], [RGB] * 4)


def test_only_jpeg_changes_the_pixels_on_the_wire():
    def sent(encoding, local):
        return next(open_source([RGB]).messages(0, encoding, local)).frame

    assert sent("auto", local=True).raw.rgb == RGB.tobytes()
    np.testing.assert_array_equal(decode_image(sent("auto", local=False).image), RGB)
    assert sent("jpeg", local=True).image.startswith(b"\xff\xd8")
    with pytest.raises(InputError, match="can go as packets"):
        sent("packets", local=True)


@pytest.mark.parametrize(
    ("source", "options", "cause"),
    [
        ("", {}, "empty"),
        (RGB, {}, "use detect"),
        ("ftp://127.0.0.1/a.mp4", {}, "not supported"),
        ([], {"fps": 0}, "fps must be"),
        ([], {"sequence": float("nan")}, "sequence must be"),
    ],
)
def test_mistakes_are_named(source, options, cause):
    with pytest.raises(InputError, match=cause):
        open_source(source, **options)


@given(st.text("ab@:/?#&=%1 ", max_size=6), st.text("ab@:/?#&=%1 ", max_size=6))
def test_no_password_survives_in_a_name(before, after):
    for tail in ("", "/live", "/live?channel=1&email=a@b"):
        assert "SECRET" not in without_secrets(f"rtsp://admin:{before}SECRET{after}@cam:554{tail}")


@given(st.text("ab:/?#&= 1", max_size=6), st.sampled_from(["", "@", "%"]))
def test_a_password_typed_as_it_is_reaches_the_camera_whole(middle, last):
    parts = urlsplit(with_escaped_login(f"rtsp://admin:p{middle}{last}@cam:554/live?channel=1"))
    assert unquote(parts.password) == f"p{middle}{last}"
    assert (parts.hostname, parts.port, parts.path) == ("cam", 554, "/live")


def test_an_at_sign_in_a_path_is_not_a_login():
    urls = [f"http://{login}127.0.0.1:1/{name}@2x.mp4" for login in ("", "me:pw@") for name in "ab"]
    assert [with_escaped_login(url) for url in urls] == urls
    assert open_source(urls[0]).origin != open_source(urls[1]).origin


@pytest.mark.parametrize(
    ("url", "name"),
    [
        ("http://127.0.0.1/clip@2x.mp4", "http://127.0.0.1/clip@2x.mp4"),
        ("rtsp://admin:pw@cam:554/a?channel=2&subtype=0", "rtsp://cam:554/a?channel=2&subtype=0"),
        ("http://cam/video.cgi?user=me&p=SECRET", "http://cam/video.cgi?user=***&p=***"),
        ("http://cam/video.cgi?pwd=a@SECRET", "http://cam/video.cgi?pwd=***"),
        (
            "rtsp://cam/user=me&password=SECRET&channel=1",
            "rtsp://cam/user=me&password=***&channel=1",
        ),
    ],
)
def test_a_name_keeps_what_tells_cameras_apart(url, name):
    assert open_source(url).name == name


@pytest.mark.parametrize("text", ["rtsp:/admin:SECRET@cam/live", "door rtsp://cam/pwd=SECRET"])
def test_a_mistyped_url_does_not_show_its_password(text):
    with pytest.raises(InputError) as caught:
        open_source(text)
    assert "SECRET" not in str(caught.value)


@given(st.lists(st.none() | st.floats(-1e6, 1e6), max_size=30), st.floats(0.1, 100))
def test_times_always_rise_and_sampling_keeps_to_its_rate(stamps, fps):
    timeline = Timeline(fps)
    places = [timeline.place(stamp, 0.04) for stamp in stamps]
    assert [place.number for place in places] == list(range(len(stamps)))
    assert all(np.diff([place.time for place in places]) > 0)
    assert sum(p.sampled for p in places) <= (places[-1].time + 0.002) * fps + 1 if places else True


def test_subfolders_that_are_left_out_are_mentioned(tmp_path, caplog):
    (tmp_path / "a.jpg").touch()
    (tmp_path / "monday").mkdir()
    find_sources(tmp_path)
    assert f"use '{tmp_path}/**'" in caplog.text


def test_what_only_looks_like_an_iterable_of_frames_is_refused():
    with open(__file__, "rb") as file, pytest.raises(InputError, match="open file"):  # noqa: PTH123
        find_sources(file)
    with pytest.raises(InputError, match="stream_many"):
        find_sources(["a.mp4", "b.mp4"])
