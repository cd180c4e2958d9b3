"""PASCAL VOC and ImageNet VID: an XML file for each image."""

import os
from collections import Counter
from pathlib import Path
from xml.etree import ElementTree

from tubelet.errors import InputError
from tubelet.formats.geometry import corners
from tubelet.formats.labels import ImageFinder, LabelledFrame, Truth, beside, classes_in
from tubelet.formats.text import blaming, flag, read_lines, whole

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
    files = [file.absolute() for file in files]
    root = Path(os.path.commonpath({file.parent for file in files}))
    images = ImageFinder()
    frames = []
    by_folder: dict[Path, list[Path]] = {}
    for file in files:
        by_folder.setdefault(file.parent, []).append(file)
    for folder, members in by_folder.items():
        documents = {file.stem: (file, _parse(file)) for file in members}
        is_clip = all(stem.isdecimal() for stem in documents) and (
            folder.name.startswith("ILSVRC2015_")
            or any(
                document.find("object/trackid") is not None for _, document in documents.values()
            )
        )
        places = [beside(folder, "Annotations", name) for name in ("JPEGImages", "Data", "images")]
        for stem in sorted(documents, key=int) if is_clip else documents:
            file, document = documents[stem]
            image = images.find(stem, folder, *places)
            still = (folder / (image.name if image else f"{stem}.jpg")).relative_to(root).as_posix()
            source, frame = (folder.name, int(stem)) if is_clip else (still, None)
            with blaming(file):
                frames.append(_labelled_frame(document, source, frame, image))
    if any(frame.frame is not None for frame in frames):
        return Truth(frames, classes_in(frames), "vid", VID_CLASSES)
    return Truth(frames, classes_in(frames), "voc12")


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
        files += sorted(found.glob("*.xml")) if found.is_dir() else [found]
    if not files:
        raise InputError(f"{image_set} lists no images")
    return list(dict.fromkeys(files))


def _parse(path: Path) -> ElementTree.Element:
    try:
        document = ElementTree.fromstring(path.read_bytes().lstrip())
    except (ElementTree.ParseError, ValueError, LookupError) as error:
        raise InputError(f"{path} is not valid XML: {error}") from error
    for element in document.iter():
        element.tag = element.tag.rpartition("}")[2].lower()
    if document.tag != "annotation":
        raise InputError(f"{path} is not a VOC annotation: its root is <{document.tag}>")
    return document


def _labelled_frame(
    document: ElementTree.Element, source: str, frame: int | None, image: Path | None
) -> LabelledFrame:
    objects = document.findall("object")
    names = [_text(item, "name") for item in objects]
    boxes = corners(
        [
            [_number(item, f"bndbox/{side}") for side in ("xmin", "ymin", "xmax", "ymax")]
            for item in objects
        ]
    )
    return LabelledFrame.of(
        source,
        frame,
        boxes - 1 if frame is None else boxes,  # VOC counts pixels from 1, ImageNet VID from 0
        [VID_CLASSES.get(name, name) for name in names],
        [max(whole(item.findtext("trackid") or -1, "trackid") + 1, 0) for item in objects],
        difficult=[flag(item.findtext("difficult")) for item in objects],
        width=int(float(document.findtext("size/width") or 0)),
        height=int(float(document.findtext("size/height") or 0)),
        image=image,
    )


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
