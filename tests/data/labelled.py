"""Writes small data sets in each format. An object is a white box on a black frame."""

import json

import av
import numpy as np
from PIL import Image

from tubelet_export.data.dataset import DataPaths, DataSettings, load_dataset

WIDTH, HEIGHT = 96, 64
BOX = [8, 16, 40, 48]


def picture(box=BOX):
    pixels = np.zeros((HEIGHT, WIDTH, 3), np.uint8)
    pixels[box[1] : box[3], box[0] : box[2]] = 255
    return Image.fromarray(pixels)


def white_box(pixels):
    rows, columns = np.nonzero(np.asarray(pixels).mean(axis=2) > 180)
    return [columns.min(), rows.min(), columns.max() + 1, rows.max() + 1]


def save(image, path, **options):
    path.parent.mkdir(parents=True, exist_ok=True)
    image.save(path, **options)


def write_xml(path, objects, size=(WIDTH, HEIGHT)):
    """objects: a name, a box, and further tags."""
    template = (
        "<object><name>{}</name><bndbox><xmin>{}</xmin><ymin>{}</ymin><xmax>{}</xmax>"
        "<ymax>{}</ymax></bndbox>{}</object>"
    )
    body = "".join(template.format(name, *box, tags) for name, box, tags in objects)
    sized = "<size><width>{}</width><height>{}</height></size>".format(*size)
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(f"<annotation>{sized}{body}</annotation>")


def write_voc(folder, name, objects=(("cat", BOX, ""),), size=(WIDTH, HEIGHT)):
    save(picture(), folder / "JPEGImages" / f"{name}.jpg")
    from_one = [(label, [side + 1 for side in box], tags) for label, box, tags in objects]
    write_xml(folder / "Annotations" / f"{name}.xml", from_one, size)
    return folder


def write_vid(folder, clip, length, wordnet_id="n02510455"):
    for number in range(length):
        place = f"VID/train/ILSVRC2015_train_{clip:08}/{number:06}"
        save(picture(), folder / "Data" / f"{place}.JPEG", format="jpeg")
        objects = [(wordnet_id, BOX, "<trackid>0</trackid>")]
        write_xml(folder / "Annotations" / f"{place}.xml", objects)
    return folder


def write_coco(folder, names=("a.png",), crowd=False):
    for name in names:
        save(picture(), folder / "images" / name)
    box = {"category_id": 7, "bbox": [8, 16, 32, 32]}
    boxes = [box, {"category_id": 7, "bbox": [50, 0, 40, 60], "iscrowd": 1}] if crowd else [box]
    document = {
        "images": [{"id": number, "file_name": name} for number, name in enumerate(names)],
        "annotations": [{"image_id": n, **each} for n in range(len(names)) for each in boxes],
        "categories": [{"id": 7, "name": "cat"}, {"id": 8, "name": "never seen"}],
    }
    (folder / "annotations.json").write_text(json.dumps(document))
    return folder


def write_mot(folder, length=3, video=False):
    """The box moves by 8 pixels a frame."""
    boxes = [[8 * n, 16, 8 * n + 32, 48] for n in range(length)]
    (folder / "gt").mkdir(parents=True)
    rows = [f"{n},1,{box[0]},16,32,32,1,1,1\n" for n, box in enumerate(boxes, 1)]
    (folder / "gt/gt.txt").write_text("".join(rows))
    if not video:
        for number, box in enumerate(boxes, 1):
            save(picture(box), folder / "img1" / f"{number:06}.jpg")
        return folder
    with av.open(folder / "video.mp4", "w") as file:
        stream = file.add_stream("mpeg4", 10, width=WIDTH, height=HEIGHT)
        for box in boxes:
            file.mux(stream.encode(av.VideoFrame.from_image(picture(box))))
        file.mux(stream.encode())
    return folder


def load(folder, validation=None, proposals=(), **settings):
    paths = DataPaths(folder, validation, proposals)
    return load_dataset(paths, DataSettings(**settings), folder.with_name("cache"))
