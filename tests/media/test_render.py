import av
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.media.clips import difference, pan
from tubelet import Detections, Renderer, Result
from tubelet.errors import InputError
from tubelet.media import annotate, open_source

PERSON = Detections.of([[20, 40, 120, 110]], [0.9], ["person"], tracks=[3])


def render(path, frames, times):
    with Renderer(path) as video:
        for number, (rgb, time) in enumerate(zip(frames, times, strict=True)):
            video.write(rgb, Result("a", number, time, 0, 0, PERSON))
    return list(open_source(path).frames())


def test_video_keeps_its_times_and_colours_and_suits_a_browser(tmp_path):
    path, times, pictures = tmp_path / "100%d: ü.mp4", [0, 0.04, 0.5, 0.54, 2.0], list(pan(5))
    frames = render(path, pictures, [7 + time for time in times])
    assert [frame.time for frame in frames] == pytest.approx(times)
    assert difference(frames[4].rgb, annotate(pictures[4], PERSON)) < 8
    assert (
        np.abs(frames[0].rgb.mean((0, 1)) - annotate(pictures[0], PERSON).mean((0, 1))).max() < 2.5
    )
    with av.open(path) as file:
        codec = file.streams.video[0].codec_context
        assert (codec.name, codec.pix_fmt) == ("h264", "yuv420p")
    assert path.read_bytes().index(b"moov") < path.read_bytes().index(b"mdat")


def test_odd_and_changing_sizes_and_missing_frames_are_fitted_in(tmp_path):
    pictures = [next(pan(1, (161, 121))), None, next(pan(1, (64, 200)))]
    frames = render(tmp_path / "a.mp4", pictures, [0, 0, 0])
    assert [(frame.time, frame.rgb.shape) for frame in frames] == [
        (t, (122, 162, 3)) for t in (0, 1)
    ]


def test_a_failure_leaves_the_old_video_and_a_playable_partial_one(tmp_path):
    (tmp_path / "a.mp4").write_bytes(b"old")
    with pytest.raises(ValueError, match="shorter"):
        render(tmp_path / "a.mp4", pan(5), [0, 1, 2])
    assert (tmp_path / "a.mp4").read_bytes() == b"old"
    assert len(list(open_source(tmp_path / "a.mp4.partial").frames())) == 3


def test_a_box_is_drawn_on_its_edges_and_dashed_if_filled_in():
    black = np.zeros((128, 160, 3), np.uint8)
    solid = annotate(black, PERSON).any(axis=2)
    assert solid[110, 20:121].all() and solid[40:111, 120].all() and solid[30:40, 20:60].any()
    assert not solid[45:105, 25:115].any() and not black.any()
    filled = Detections.of(PERSON.boxes, PERSON.scores, PERSON.labels, [3], [True])
    assert 0.4 < annotate(black, filled).any(axis=2)[110, 20:121].mean() < 0.8


@given(
    st.lists(st.lists(st.floats(-50, 100), min_size=4, max_size=4), max_size=5),
    st.integers(1, 60),
    st.integers(1, 60),
    st.text(max_size=50),
)
def test_any_box_and_label_can_be_drawn_on_any_frame(boxes, width, height, label):
    found = Detections.of(boxes, [0.5] * len(boxes), [label] * len(boxes))
    drawn = annotate(np.zeros((height, width, 3), np.uint8), found)
    assert drawn.shape == (height, width, 3) and drawn.any() == bool(boxes)


def test_results_without_their_images_are_an_error_and_not_an_absent_file(tmp_path):
    with pytest.raises(InputError, match="images=True"):
        render(tmp_path / "a.mp4", [None], [0])
