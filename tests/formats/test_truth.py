import json

import numpy as np
import pytest
from PIL import ExifTags, Image

from tubelet.errors import InputError
from tubelet.formats import read_truth

BOX = "<bndbox><xmax>30</xmax><xmin>11</xmin><ymin>21</ymin><ymax>40.0</ymax></bndbox>"


def put(path, text):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text, encoding="utf-8")
    return path


def xml(*objects):
    size = "<size><width>100</width><height>50</height></size>"
    return f"<annotation>{size}{''.join(f'<object>{o}</object>' for o in objects)}</annotation>"


def coco(**changes):
    box = {"id": 1, "image_id": 7, "category_id": 3, "bbox": [1, 2, 3, 4]}
    return json.dumps(
        {
            "images": [{"id": 8, "file_name": "b.jpg"}, {"id": 7, "file_name": "a.jpg"}],
            "categories": [{"id": 3, "name": "car"}, {"id": 1, "name": "person"}],
            "annotations": [box | changes],
        }
    )


def test_voc_counts_from_one_and_parts_are_not_objects(tmp_path):
    person = (
        f"<name> person </name><difficult>1</difficult>{BOX}<part><name>head</name>{BOX}</part>"
    )
    put(tmp_path / "Annotations/a.xml", xml(person))
    put(tmp_path / "Annotations/b.xml", xml())
    image = put(tmp_path / "JPEGImages/a.JPG", "")
    a, b = read_truth(tmp_path).frames
    assert (a.source, a.frame, a.image, a.width, a.height) == ("a.JPG", None, image, 100, 50)
    assert (a.boxes.tolist(), a.labels.tolist()) == ([[10, 20, 29, 39]], ["person"])
    assert (a.difficult.tolist(), b.boxes.shape) == ([True], (0, 4))
    listed = read_truth(put(tmp_path / "ImageSets/Main/val.txt", "b\n"))
    assert [frame.source for frame in listed.frames] == ["b.jpg"]
    with pytest.raises(InputError, match=r"line 2: .* has no c\.xml"):
        read_truth(put(tmp_path / "ImageSets/Main/val.txt", "b\nc\n"))


@pytest.mark.parametrize(
    ("lines", "frames"),
    [
        (None, [0, 1, 2]),
        ("val/clip 1 0 3", [0, 1, 2]),
        ("val/clip 1 0 3\nval/clip 1 2 3", [0, 2]),
        ("val/clip/000001 2", [1]),
    ],
)
def test_vid_has_clips_tracks_and_named_classes(tmp_path, lines, frames):
    for number in range(3):
        panda = f"<trackid>0</trackid><name>n02510455</name>{BOX}"
        put(tmp_path / f"Annotations/VID/val/clip/{number:06}.xml", xml(panda))
        put(tmp_path / f"Data/VID/val/clip/{number:06}.JPEG", "")
    truth = read_truth(put(tmp_path / "ImageSets/VID/val.txt", lines) if lines else tmp_path)
    assert (truth.protocol, truth.classes) == ("vid", ("giant_panda",))
    assert [(frame.source, frame.frame) for frame in truth.frames] == [("clip", n) for n in frames]
    last = truth.frames[-1]
    assert (last.boxes.tolist(), last.tracks.tolist()) == ([[11, 21, 30, 40]], [1])
    assert last.image.name == f"{frames[-1]:06}.JPEG"


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (xml(f"<name>cat</name>{BOX}")[:-9], "not valid XML.*line 1"),
        (xml(BOX), "no <name>"),
        (xml("<name>cat</name>" + BOX.replace("30", "3")), "inverted"),
        (xml("<name>cat</name>" + BOX.replace("30", "NaN")), "NaN"),
        (xml("<name>cat</name>" + BOX.replace("30", "wide")), "xmax.*'wide'"),
        ("<html/>", "not a VOC annotation"),
    ],
)
def test_bad_xml_is_named(tmp_path, text, cause):
    put(tmp_path / "a.xml", text)
    with pytest.raises(InputError, match=rf"a\.xml.*{cause}"):
        read_truth(tmp_path)


def test_coco_keeps_crowds_areas_and_empty_images(tmp_path):
    image = put(tmp_path / "val2017/a.jpg", "")
    truth = read_truth(
        put(tmp_path / "annotations/instances_val2017.json", coco(iscrowd=1, area=5))
    )
    a, b = truth.frames
    assert (truth.protocol, truth.classes) == ("coco", ("person", "car"))
    assert (a.boxes.tolist(), a.crowd.tolist(), a.areas.tolist()) == ([[1, 2, 4, 6]], [True], [5])
    assert (a.image, a.image_id, len(b.boxes)) == (image, 7, 0)


def test_coco_vid_frames_and_tracks_may_count_from_either_end(tmp_path):
    document = json.loads(coco(track_id=0)) | {"videos": [{"id": 1, "name": "road"}]}
    for first in (0, 1):
        for image in document["images"]:
            image.update(video_id=1, frame_id=image["id"] - 7 + first)
        a, b = read_truth(put(tmp_path / "a.json", json.dumps(document))).frames
        assert (a.source, a.frame, b.frame, a.tracks.tolist()) == ("road", 0, 1, [1])


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"image_id": 9}, "image 9, which is not in"),
        ({"category_id": 2}, "image 7: category 2"),
        ({"bbox": [1, 2, -3, 4]}, "image 7: .*inverted"),
        ({"bbox": [1, 2, float("nan"), 4]}, "NaN"),
        ({"bbox": None}, "image 7: .*four numbers"),
    ],
)
def test_bad_coco_is_named(tmp_path, changes, cause):
    with pytest.raises(InputError, match=cause):
        read_truth(put(tmp_path / "a.json", coco(**changes)))


def test_yolo_is_scaled_by_the_image_as_shown(tmp_path):
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = 6
    for split in ("train", "val"):
        (tmp_path / "images" / split).mkdir(parents=True)
        Image.new("RGB", (200, 100)).save(tmp_path / f"images/{split}/{split}.1.jpg", exif=exif)
        put(tmp_path / f"labels/{split}/{split}.1.txt", "1 .5 .5 .2 .4\n\n0 .1 .1 .3 .1 .2 .5\n")
    put(tmp_path / "data.yaml", "train: images/train\nval: images/val\nnames: [cat, dog]\n")
    for path in ("", "data.yaml", "labels/val", "images/val"):
        (frame,) = read_truth(tmp_path / path).frames
        assert (frame.source, frame.labels.tolist()) == ("val.1.jpg", ["dog", "cat"])
        np.testing.assert_allclose(frame.boxes, [[40, 60, 60, 140], [10, 20, 30, 100]])
    assert read_truth(tmp_path, "train").frames[0].source == "train.1.jpg"


@pytest.mark.parametrize(
    ("file", "text"),
    [
        ("CLASSES.TXT", "no\nve\u0301lo\u00a0rouge \n"),
        ("Data.YAML", "names: [no, ve\u0301lo  rouge]"),
        ("data.yaml", "\ufeffnames:\n  1: v\u00e9lo rouge\n  0: no\n"),
    ],
)
def test_yolo_names_read_the_same_however_they_were_typed(tmp_path, file, text):
    put(tmp_path / file, text)
    put(tmp_path / "another-tool.yaml", "a: 1\n---\nb: {{ template }}\n")
    put(tmp_path / "labels/a.TXT", "1 .5 .5 .2 .2\n0 .5 .5 .2 .2\n")
    assert read_truth(tmp_path / "labels").frames[0].labels.tolist() == ["v\u00e9lo rouge", "no"]


@pytest.mark.parametrize(
    ("text", "cause"),
    [("", "where the val images are"), ("val: .\nnames:\n  0:\n", "a class needs a name")],
)
def test_a_bad_data_file_is_named(tmp_path, text, cause):
    put(tmp_path / "a.txt", "0 .5 .5 .2 .2\n")
    with pytest.raises(InputError, match=rf"data\.yaml: .*{cause}"):
        read_truth(put(tmp_path / "data.yaml", text))


def test_yolo_without_images_or_names_has_fractions_and_numbers(tmp_path):
    truth = read_truth(put(tmp_path / "a/b/c/a.txt", "3 0.5 0.5 0.5 1\n"))
    assert (truth.classes, truth.frames[0].relative) == (("3",), True)
    assert truth.frames[0].boxes.tolist() == [[0.25, 0, 0.75, 1]]


@pytest.mark.parametrize(
    ("row", "cause"),
    [
        ("0 50 50 20 20", "not pixels"),
        ("0 .5 .5 -.2 .2", "inverted"),
        ("0 .5 nan .2 .2", "NaN"),
        ("2 .5 .5 .2 .2", "class 2 is not among"),
        ("0 .5 .5", "expected a class"),
    ],
)
def test_a_bad_yolo_row_is_named(tmp_path, row, cause):
    put(tmp_path / "classes.txt", "cat\ndog\n")
    put(tmp_path / "a.txt", f"0 .5 .5 .2 .2\n{row}\n")
    with pytest.raises(InputError, match=rf"a\.txt, line 2: .*{cause}"):
        read_truth(tmp_path)


def test_a_folder_without_labels_says_what_is_read(tmp_path):
    with pytest.raises(InputError, match=r"no labels.*COCO JSON"):
        read_truth(tmp_path)


@pytest.mark.parametrize(
    ("folder", "frames", "boxes"),
    [("photos", 4482, 14090), ("clips", 795 + 71, 4650 + 359), ("vid-format/000000.xml", 1, 2)],
)
def test_public_labels_are_read_whole(shared, folder, frames, boxes):
    truth = read_truth(shared / "data" / folder)
    assert (len(truth.frames), sum(len(frame.boxes) for frame in truth.frames)) == (frames, boxes)
