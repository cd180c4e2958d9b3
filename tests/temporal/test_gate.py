import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from tubelet_server.engine.self_check import PHOTOS
from tubelet_server.temporal import Gate
from tubelet_server.temporal.gate import PACES
from tubelet_server.temporal.thumbnails import thumbnail

WIDE = np.asarray(Image.open(PHOTOS / "astronaut.jpg").resize((1200, 400)))
YARD = np.asarray(Image.open(PHOTOS / "chelsea.jpg").resize((320, 240)))


def pan(step, count=11):
    return [WIDE[80:320, x : x + 320] for x in range(0, step * count, step)]


def with_object(x, side=40):
    frame = YARD.copy()
    frame[100 : 100 + side, x : x + side] = np.asarray(Image.fromarray(WIDE).resize((side, side)))
    return frame


def sights(frames, speed="balanced", fps=25, **choices):
    """A letter for each frame: detected, repeated or skipped."""
    gate = Gate(speed, **choices)
    return "".join(gate.judge(rgb, number / fps)[0] for number, rgb in enumerate(frames))


@pytest.mark.parametrize(
    ("speed", "fps", "expected"),
    [
        ("balanced", 24, "dssdssdssds"),
        ("balanced", 30, "dssdssdssds"),
        ("balanced", 60, "dssssssdsss"),
        ("fast", 25, "dssssdssssd"),
        ("fast", 30, "dsssssdssss"),
        ("balanced", 10, "d" * 11),
        ("fast", 10, "d" * 11),
    ],
)
def test_slow_motion_is_detected_by_the_clock(speed, fps, expected):
    assert sights(pan(1), speed, fps) == expected


@pytest.mark.parametrize("speed", PACES)
def test_fast_motion_is_detected_in_every_frame(speed):
    assert sights(pan(25), speed) == "d" * 11
    assert sights([with_object(x) for x in range(0, 275, 25)], speed) == "d" * 11


@pytest.mark.parametrize("noise", [0, 4])
def test_a_still_scene_is_looked_at_every_two_seconds_and_a_newcomer_at_once(noise):
    random = np.random.default_rng(0)
    frames = [YARD] * 70 + [with_object(150, side=10)] * 2
    noisy = [(rgb + random.normal(0, noise, rgb.shape)).clip(0, 255).astype("u1") for rgb in frames]
    found = sights(noisy, "fast")
    assert [number for number, sight in enumerate(found) if sight != "r"] in (
        [0, 49, 70],
        [0, 50, 70],
    )
    assert found[70] == "d"


def test_a_creep_adds_up():
    dusk = [(YARD * light).astype("u1") for light in np.linspace(1, 0.7, 40)]
    assert sights(dusk, "fast").count("d") >= 2


@given(
    st.sampled_from(list(PACES)),
    st.integers(0, 4),
    st.lists(st.tuples(st.integers(0, 3), st.sampled_from([-1, 0, 0.02, 0.04, 0.3])), max_size=25),
)
def test_skipped_frames_keep_to_the_look_ahead_and_the_pace(speed, longest_run, moves):
    gate, time, x, run, seen_at = Gate(speed, longest_run), 0.0, 0, 0, None
    for pixels, seconds in moves:
        time, x = time + seconds, x + pixels
        sight = gate.judge(WIDE[:240, x : x + 320], time)
        run = run + 1 if sight == "skipped" else 0
        assert run <= longest_run
        if sight == "detected":
            seen_at = time
        else:
            assert 0 < time - seen_at < getattr(PACES[speed], "moving" if run else "still")


@given(st.integers(1, 50), st.integers(1, 50), st.integers(1, 3))
def test_a_thumbnail_is_the_mean_of_evenly_spread_pixels(height, width, samples):
    rgb = WIDE[100 : 100 + height, 500 : 500 + width]
    ys, xs = (
        [(2 * index + 1) * length // (2 * cells * samples) for index in range(cells * samples)]
        for length, cells in ((height, 4), (width, 5))
    )
    expected = rgb[ys][:, xs].reshape(4, samples, 5, samples, 3).mean(axis=(1, 3))
    np.testing.assert_allclose(thumbnail(rgb, 4, 5, samples), expected.reshape(4, 15), atol=1e-3)
