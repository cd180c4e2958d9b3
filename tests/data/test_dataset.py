"""Each format reaches a batch with its boxes on its objects, or is refused by file and fault."""

import pytest
from PIL import ExifTags, Image

from tests.data import labelled
from tests.data.labelled import BOX, load, picture, white_box, write_coco, write_mot, write_voc
from tubelet.errors import InputError
from tubelet.formats.voc import VID_CLASSES
from tubelet.media import read_image
from tubelet_export.data.augment import IGNORED, AugmentSettings
from tubelet_export.data.batches import Batches
from tubelet_export.train.recipe import read_recipe
from tubelet_server.model_file import Preprocessing


def plain_batch(dataset, size=1):
    unchanged = AugmentSettings(flip=False, scale=(1, 1), colour=0)
    return Batches(dataset, Preprocessing(64, 96), unchanged, size, count=1, seed=0)[0]


@pytest.mark.parametrize(
    ("write", "name"),
    [
        (lambda folder: write_voc(folder, "a"), "cat"),
        (lambda folder: labelled.write_vid(folder, 0, 2), "giant_panda"),
        (write_coco, "cat"),
        (write_mot, "person"),
        (lambda folder: write_mot(folder, video=True), "person"),
    ],
    ids=["voc", "vid", "coco", "mot", "mot-video"],
)
def test_each_formats_boxes_lie_on_their_objects(data, write, name):
    dataset = load(write(data))
    batch = plain_batch(dataset, 8)
    assert dataset.classes == (name,) and (batch.classes == 1).all()
    assert batch.boxes[:, 0].tolist() == [white_box(image) for image in batch.images]


def test_the_vid_recipe_has_its_30_classes_in_order(data):
    for clip, wordnet_id in enumerate(VID_CLASSES):
        labelled.write_vid(data, clip, 1, wordnet_id)
    dataset = load(data, classes=read_recipe("vid-vgg16").data.classes)
    assert dataset.classes == tuple(VID_CLASSES.values()) and len(dataset.classes) == 30


def test_difficult_and_crowd_boxes_reach_the_batch_as_ignored(tmp_path):
    hard = ("cat", [50, 0, 90, 60], "<difficult>1</difficult>")
    voc = write_voc(tmp_path / "voc", "a", [("cat", BOX, ""), hard])
    mot = write_mot(tmp_path / "mot", 1)
    with (mot / "gt/gt.txt").open("a") as rows:
        rows.write("1,2,50,0,40,60,0,7,1\n")  # a static person
    for folder in (voc, write_coco(tmp_path / "coco", crowd=True), mot):
        batch = plain_batch(load(folder))
        assert batch.classes.tolist() == [[1, IGNORED]]
        assert batch.boxes[0, 1].tolist() == [50, 0, 90, 60]


def test_images_without_objects_are_legal_and_counted(data):
    dataset = load(write_voc(write_voc(data, "empty", []), "full"))
    assert sorted(plain_batch(dataset, 2).classes.flatten().tolist()) == [0, 1]
    assert "1 have no box, and are taught as background" in dataset.notes[0]


def test_some_classes_can_be_chosen(data):
    with (write_mot(data, 1) / "gt/gt.txt").open("a") as rows:
        rows.write("1,2,50,0,40,60,1,2,1\n")
    (data / "gt/labels.txt").write_text("cat\ndog\n")
    assert plain_batch(load(data, classes=("dog",))).boxes.tolist() == [[[50, 0, 90, 60]]]
    with pytest.raises(InputError, match=r"no box of 'Dog'\. Its classes are cat, dog"):
        load(data, classes=("Dog",))


@pytest.mark.parametrize("orientation", [5, 6, 7, 8])
@pytest.mark.parametrize("labelled_as", ["stored", "shown"])
def test_boxes_follow_a_photos_exif_rotation(data, orientation, labelled_as):
    photo, exif = data / "JPEGImages/a.jpg", Image.Exif()
    exif[ExifTags.Base.Orientation] = orientation
    labelled.save(picture(), photo, exif=exif)
    shown = white_box(read_image(photo))
    box, size = (BOX, (96, 64)) if labelled_as == "stored" else (shown, (64, 96))
    labelled.write_xml(data / "Annotations/a.xml", [("cat", [s + 1 for s in box], "")], size)
    batch = plain_batch(load(data))
    assert batch.sizes.tolist() == [[96, 64]]
    assert batch.boxes[0, 0].tolist() == white_box(batch.images[0]) == shown


def truncate(photo):
    photo.write_bytes(photo.read_bytes()[:-100])


@pytest.mark.parametrize(
    ("spoil", "fault"),
    [
        (lambda photo: photo.unlink(), "bad.jpg is labelled, but its image was not found"),
        (truncate, "bad.jpg: the image is corrupt"),
        (lambda photo: photo.write_text("<html>"), "bad.jpg: not a JPEG"),
        (lambda photo: picture().resize((48, 32)).save(photo), "bad.jpg: it is 48x32, but was"),
    ],
)
def test_a_faulty_image_is_named_even_after_an_earlier_check_passed(data, spoil, fault):
    load(write_voc(write_voc(data, "bad"), "good"))
    spoil(data / "JPEGImages/bad.jpg")
    with pytest.raises(InputError, match=fault):
        load(data)


@pytest.mark.parametrize(
    ("box", "fault"),
    [
        ([200, 10, 240, 50], r"bad.jpg: the cat at \[200.0, .* lies outside the image"),
        ([-0.9, -0.8, -0.5, -0.4], "bad.jpg: its boxes look like fractions"),
        ([8, 16, float("nan"), 48], r"bad\.xml"),
    ],
)
def test_a_faulty_box_is_named(data, box, fault):
    with pytest.raises(InputError, match=fault):
        load(write_voc(write_voc(data, "good"), "bad", [("cat", box, "")]))


def test_a_box_without_size_is_left_out_with_a_note_and_one_past_the_edge_is_cut(data):
    dataset = load(
        write_voc(data, "a", [("cat", [5, 5, 5, 30], ""), ("cat", [80, 9, 120, 30], "")])
    )
    assert plain_batch(dataset).boxes.tolist() == [[[80, 9, 96, 30]]]
    assert "1 box(es) with no size are left out, the first in" in dataset.notes[-1]


def test_labels_past_the_end_of_their_video_are_refused(data):
    with (write_mot(data, video=True) / "gt/gt.txt").open("a") as rows:
        rows.write("4,1,8,16,32,32,1,1,1\n")
    with pytest.raises(InputError, match=r"video\.mp4 has no frame 4"):
        load(data)


def test_data_without_a_box_is_refused(data):
    with pytest.raises(InputError, match="no box to learn from"):
        load(write_voc(data, "a", []))


def test_real_voc_and_mot_data_pass_the_check(shared, tmp_path):
    for name in ("voc", "clips/TUD-Campus"):
        (tmp_path / name.replace("/", "-")).symlink_to(shared / "data" / name)
    voc, campus = load(tmp_path / "voc"), load(tmp_path / "clips-TUD-Campus")
    assert (len(voc.training), len(voc.validation.frames), len(voc.classes)) == (90, 10, 20)
    assert len(campus.training) == 71 and campus.validation is None
