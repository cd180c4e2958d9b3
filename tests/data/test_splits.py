"""Splitting and sampling by clip."""

from collections import Counter

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.data.labelled import BOX, load, write_coco, write_mot, write_vid
from tubelet.errors import InputError
from tubelet.formats import LabelledFrame
from tubelet_export.data.sampling import ClipSampler
from tubelet_export.data.splits import clips_of, hold_out


def clip(name, length, label="cat"):
    return [LabelledFrame.of(name, number, [BOX], [label]) for number in range(length)]


def test_a_clip_ten_times_longer_is_drawn_no_more_often():
    frames = clip("short", 10) + clip("long", 100) + clip("another", 10)
    sampler = ClipSampler(frames, batch_size=3, seed=0)
    rows = Counter(row for number in range(480) for row in sampler.batch(number))
    draws = Counter(frames[row].source for row in rows.elements())
    assert draws == {"short": 480, "long": 480, "another": 480}
    assert len(rows) > 0.95 * len(frames) and all(25 < rows[row] < 75 for row in range(10))


def test_each_still_comes_once_in_an_epoch_and_portraits_go_together():
    stills = [
        LabelledFrame.of(f"{n}.jpg", None, width=50, height=40 + 20 * (n % 2)) for n in range(64)
    ]
    batches = [ClipSampler(stills, batch_size=4, seed=0).batch(number) for number in range(16)]
    assert sorted(row for batch in batches for row in batch) == list(range(64))
    assert all(len({row % 2 for row in batch}) == 1 for batch in batches)
    assert ClipSampler(stills, batch_size=4, seed=1).batch(0) != batches[0]


@given(
    st.lists(st.tuples(st.integers(1, 5), st.sampled_from("abc")), min_size=1, max_size=30),
    st.floats(0, 0.9),
)
def test_a_split_never_divides_a_clip_or_takes_a_class_away(clips, share):
    frames = [f for n, (length, label) in enumerate(clips) for f in clip(f"{n}", length, label)]
    training, held = hold_out(frames, share)
    assert len(training) + len(held) == len(frames)
    assert not {frame.source for frame in training} & {frame.source for frame in held}
    assert {frame.labels[0] for frame in training} == {label for _, label in clips}


def test_a_tenth_of_the_clips_validate(data):
    for number in range(20):
        write_vid(data, number, 3)
    dataset = load(data)
    assert (len(dataset.training), len(dataset.validation.frames)) == (54, 6)
    assert dataset.validation.protocol == "vid"


def test_mot17s_three_copies_of_a_video_are_one_clip():
    frames = [f for name in ("02-DPM", "02-SDP", "04-DPM") for f in clip(f"MOT17-{name}", 1)]
    assert clips_of(frames) == {"MOT17-02": [0, 1], "MOT17-04": [2]}


@pytest.mark.parametrize("name", ["{}/frame_{:06}.png", "{}_mp4-{}_jpg.rf.5c1e.jpg"])
def test_a_videos_frames_that_were_exported_as_stills_stay_together(data, name):
    names = [name.format(video, number) for video in ("yard", "gate") for number in range(10)]
    dataset = load(write_coco(data, names))
    assert sorted(frame.source for frame in dataset.validation.frames) in (names[:10], names[10:])


def test_validating_on_the_training_images_is_refused(data):
    with pytest.raises(InputError, match="in both the training and the validation data"):
        load(write_mot(data), validation=data)


def test_other_labels_can_validate(tmp_path):
    dataset = load(write_mot(tmp_path / "a"), write_mot(tmp_path / "b", 6), validation_frames=3)
    held = [(frame.source, frame.frame) for frame in dataset.validation.frames]
    assert len(dataset.training) == 3 and held == [("b", 0), ("b", 2), ("b", 4)]
