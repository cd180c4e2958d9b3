from importlib.resources import files

import numpy as np
import pytest
from PIL import Image

from tubelet_server.temporal import CutDetector


def photo(name):
    with (files("tubelet_server") / "photos" / f"{name}.jpg").open("rb") as file:
        return np.array(Image.open(file).convert("RGB").resize((512, 512)))


def pan(name, frames, step=4):
    return [photo(name)[100:340, n * step : n * step + 320] for n in range(frames)]


def cuts_in(frames):
    detector = CutDetector()
    return [number for number, frame in enumerate(frames) if detector.is_cut(frame)]


def test_each_cut_is_found_however_short_the_shot():
    clip = pan("astronaut", 8) + pan("chelsea", 2) + pan("camera", 8) + pan("astronaut", 3)
    assert cuts_in(clip) == [8, 10, 18]


@pytest.mark.parametrize("name", ["astronaut", "chelsea", "camera"])
def test_a_sudden_fast_pan_is_no_cut(name):
    assert cuts_in(pan(name, 1) * 5 + pan(name, 5, step=40)) == []


def test_a_change_of_exposure_is_no_cut():
    bright = pan("astronaut", 5)
    assert cuts_in(bright + [(frame * 0.55).astype(np.uint8) for frame in bright]) == []


def test_noise_in_the_dark_is_no_cut():
    assert cuts_in(np.random.default_rng(0).integers(0, 20, (9, 90, 160, 3), np.uint8)) == []


def test_a_frame_of_one_pixel_works():
    assert cuts_in([np.full((1, 1, 3), grey, np.uint8) for grey in (0, 0, 255)]) == [2]
