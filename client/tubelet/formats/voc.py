"""PASCAL VOC and ImageNet VID: an XML file for each image."""

from collections import Counter
from dataclasses import replace
from functools import lru_cache
from operator import attrgetter
from pathlib import Path
from xml.etree import ElementTree

from tubelet.errors import InputError
from tubelet.formats.finding import beside, by_folder, files_like, images_in
from tubelet.formats.geometry import corners
from tubelet.formats.labels import LabelledFrame, Truth, classes_in
from tubelet.formats.text import blaming, class_name, flag, read_lines, whole

# fmt: off
VID_CLASSES = {
    "n02691156": "airplane", "n02419796": "antelope", "n02131653": "bear",
    "n02834778": "bicycle", "n01503061": "bird", "n02924116": "bus",
    "n02958343": "car", "n02402425": "cattle", "n02084071": "dog",
    "n02121808": "domestic_cat", "n02503517": "elephant", "n02118333": "fox",
    "n02510455": "giant_panda", "n02342885": "hamster", "n02374451": "horse",
    "n02129165": "lion", "n01674464": "lizard", "n02484322": "monkey",
    "n03790512": "motorcycle", "n02324045": "rabbit", "n02509815": "red_panda",
    "n02411705": "sheep", "n01726692": "snake", "n02355227": "squirrel",
    "n02129604": "tiger", "n04468005": "train", "n01662784": "turtle",
    "n04530566": "watercraft", "n02062744": "whale", "n02391049": "zebra",
}
# fmt: on


def read_labels(files: list[Path]) -> Truth:
    """Read XML files. A folder of numbered files with track ids is a clip, as in ImageNet VID."""
    root, folders = by_folder(files)
    frames = [frame for item in folders.items() for frame in _read_folder(*item, root)]
    if any(frame.frame is not None for frame in frames):
        return Truth(frames, classes_in(frames), "vid", VID_CLASSES)
    return Truth(frames, classes_in(frames), "voc12")


def _read_folder(folder: Path, files: list[Path], root: Path) -> list[LabelledFrame]:
    places = (beside(folder, "Annotations", name) for name in ("JPEGImages", "Data", "images"))
    images, inside = images_in(*dict.fromkeys([folder, *places])), folder.relative_to(root)
    stills = []
    for file in files:
        image = images.get(file.stem)
        source = (inside / (image.name if image else f"{file.stem}.jpg")).as_posix()
        with blaming(file):
            stills.append(_labelled_frame(_parse(file), source, image))
    followed = folder.name.startswith("ILSVRC2015_") or any(s.tracks.any() for s in stills)
    if not followed or not all(file.stem.isdecimal() for file in files):
        # VOC counts pixels from 1, ImageNet VID from 0.
        return [replace(still, boxes=still.boxes - 1) for still in stills]
    frames = (
        replace(still, source=folder.name, frame=int(file.stem))
        for still, file in zip(stills, files, strict=True)
    )
    return sorted(frames, key=attrgetter("frame"))


def listed_files(image_set: Path) -> list[Path]:
    """Return the XML files that a list in `ImageSets` names.

    A line is an image's name, or ImageNet VID's "clip id frame length". If each clip stands once,
    with frame 0, the list is of whole clips.
    """
    root = next(folder for folder in image_set.absolute().parents if folder.name == "ImageSets")
    annotations = root.parent / "Annotations"
    folders = [annotations, annotations / "VID", annotations / "VID" / image_set.stem]
    lines = [(number, line, line.split()) for number, line in read_lines(image_set)]
    times_listed = Counter(cells[0] for _, _, cells in lines)
    files = []
    for number, line, cells in lines:
        if len(cells) != 4 or not cells[2].isdecimal():
            patterns = [f"{name}.xml" for name in (cells[0], line, line.rpartition(".")[0])]
        elif times_listed[cells[0]] == 1 and cells[2] == "0":
            patterns = [cells[0]]
        else:
            patterns = [f"{cells[0]}/{int(cells[2]):06}.xml"]
        options = (folder / pattern for folder in folders for pattern in patterns)
        found = next((option for option in options if option.exists()), None)
        if found is None:
            raise InputError(f"{image_set}, line {number}: {annotations} has no {patterns[0]}")
        files += files_like(found, "*.xml") if found.is_dir() else [found]
    if not files:
        raise InputError(f"{image_set} lists no images")
    return list(dict.fromkeys(files))


def _parse(path: Path) -> ElementTree.Element:
    try:
        document = ElementTree.fromstring(path.read_bytes().lstrip())
    except (ElementTree.ParseError, ValueError, LookupError) as error:
        raise InputError(f"{path} is not valid XML: {error}") from error
    for element in document.iter():
        element.tag = _plain_tag(element.tag)
    if document.tag != "annotation":
        raise InputError(f"{path} is not a VOC annotation: its root is <{document.tag}>")
    return document


@lru_cache
def _plain_tag(tag: str) -> str:
    return tag.rpartition("}")[2].lower()


def _labelled_frame(
    document: ElementTree.Element, source: str, image: Path | None
) -> LabelledFrame:
    objects = document.findall("object")
    names = [class_name(_text(item, "name")) for item in objects]
    return LabelledFrame.of(
        source,
        None,
        corners([_box(item) for item in objects]),
        [VID_CLASSES.get(name, name) for name in names],
        [max(whole(item.findtext("trackid") or -1, "trackid") + 1, 0) for item in objects],
        difficult=[flag(item.findtext("difficult")) for item in objects],
        width=int(float(document.findtext("size/width") or 0)),
        height=int(float(document.findtext("size/height") or 0)),
        image=image,
    )


def _box(item: ElementTree.Element) -> list[float]:
    box = item.find("bndbox")
    if box is None:
        raise ValueError("an object has no <bndbox>")
    return [_number(box, side) for side in ("xmin", "ymin", "xmax", "ymax")]


def _text(item: ElementTree.Element, tag: str) -> str:
    text = (item.findtext(tag) or "").strip()
    if not text:
        raise ValueError(f"an object has no <{tag}>")
    return text


def _number(item: ElementTree.Element, tag: str) -> float:
    text = _text(item, tag)
    try:
        return float(text)
    except ValueError:
        raise ValueError(f"<{tag}> must be a number, not {text!r}") from None
