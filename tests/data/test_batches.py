import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from tests.data.labelled import BOX, load, picture, white_box, write_coco, write_mot
from tubelet.detections import Detections, Result
from tubelet.errors import InputError
from tubelet.formats import open_writer
from tubelet_export.data.augment import IGNORED, AugmentSettings, Example, augmented, mosaic
from tubelet_export.data.batches import Batches
from tubelet_server.model_file import Preprocessing

randoms = st.integers(0, 10_000).map(np.random.default_rng)


def example():
    box = torch.tensor([BOX], dtype=torch.float32)
    return Example(torch.tensor(np.array(picture())).permute(2, 0, 1), box, torch.tensor([1]), box)


@given(randoms, st.integers(32, 200), st.integers(48, 200))
def test_boxes_and_proposals_move_with_the_pixels(random, height, width):
    moved = augmented(example(), (height, width), AugmentSettings(colour=0.1), random)
    assert moved.image.shape == (3, height, width)
    assert moved.boxes[0].tolist() == pytest.approx(
        white_box(moved.image.permute(1, 2, 0)), abs=1.5
    )
    assert torch.equal(moved.proposals, moved.boxes)


def test_half_of_the_frames_are_flipped_and_colours_vary():
    random = np.random.default_rng(0)
    drawn = [augmented(example(), (64, 96), AugmentSettings(), random) for _ in range(100)]
    assert 35 < sum(each.boxes[0, 0] == 96 - BOX[2] for each in drawn) < 65
    assert len({int(each.image.max()) for each in drawn}) > 10


@given(randoms, st.integers(64, 256))
def test_a_mosaics_boxes_cover_its_objects_and_slivers_are_ignored(random, side):
    image, boxes, classes, _ = mosaic([example()] * 4, side, random)
    covered = torch.zeros(side, side, dtype=torch.bool)
    for (left, top, right, bottom), kind in zip(boxes.int().tolist(), classes, strict=True):
        covered[top:bottom, left:right] = True
        assert (kind == IGNORED) == ((right - left) * (bottom - top) < 0.4 * 32 * 32)
    assert torch.equal(covered, image[0] == 255)


def test_a_batch_follows_from_its_number_and_scales_vary(data):
    batches = Batches(load(write_mot(data)), Preprocessing(64, 96), AugmentSettings(), 2, 20, 0)
    loaded = list(batches.load(range(20), workers=1, pinned=False))
    assert all(map(torch.equal, loaded[13], batches[13], strict=True))
    heights = {int(batch.sizes[0, 0]) for batch in loaded}
    assert len(heights) > 5 and 51 <= min(heights) < max(heights) <= 70


def write_proposals(path, sources, size=(96, 64)):
    regions = Detections.of([[0, 0, 9, 9], BOX], [0.1, 0.9], ["object"] * 2)
    with open_writer(path) as writer:
        for source in sources:
            writer.write(Result(source, 0, 0.0, *size, regions))
    return [path]


def test_outside_proposals_reach_the_batch_best_first_and_resized(data):
    files = write_proposals(data / "regions.jsonl", ["elsewhere/a.png"])
    dataset = load(write_coco(data), proposals=files)
    unchanged = AugmentSettings(flip=False, scale=(1, 1))
    batch = Batches(dataset, Preprocessing(128, 192), unchanged, 1, 1, 0)[0]
    assert batch.proposals.tolist() == [[[16, 32, 80, 96], [0, 0, 18, 18]]]


@pytest.mark.parametrize(
    ("sources", "size", "fault"),
    [
        (["a.png"], (96, 64), r"1 frame\(s\) have no proposals .*b\.png"),
        (["a.png", "b.png"], (48, 32), "its proposals were made at 48x32"),
    ],
)
def test_proposals_for_other_frames_are_refused(data, sources, size, fault):
    files = write_proposals(data / "regions.jsonl", sources, size)
    with pytest.raises(InputError, match=fault):
        load(write_coco(data, ["a.png", "b.png"]), proposals=files)
