"""YOLO labels: a text file for each image, with a row for each box in fractions of the frame."""

import math
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import yaml
from PIL import ExifTags, Image

from tubelet.errors import InputError
from tubelet.formats.finding import beside, by_folder, files_like, images_in
from tubelet.formats.labels import LabelledFrame, Truth
from tubelet.formats.text import blaming, class_name, read_lines, read_names, split_numbers, whole

_NAME_LISTS = ("classes.txt", "obj.names", "classes.names", "labels.txt")
_NOT_LABELS = (*_NAME_LISTS, "train.txt", "val.txt", "valid.txt", "test.txt")


def label_files(folder: Path) -> list[Path]:
    """Return the label files under `folder`, or under the `labels` that match its `images`."""
    for place in dict.fromkeys([folder.absolute(), beside(folder, "images", "labels")]):
        names = ((file, file.name.lower()) for file in files_like(place, "**/*.txt"))
        if files := [f for f, name in names if name not in _NOT_LABELS and name[:6] != "readme"]:
            return files
    return []


def names_split(path: Path, split: str) -> bool:
    """Whether a `data.yaml` says where a split is. Some only name the classes."""
    settings = _settings(path)
    return isinstance(settings, dict) and bool(settings.get(split))


def read_data_file(path: Path, split: str) -> Truth:
    """Read the split ("train" or "val") that an Ultralytics `data.yaml` points to."""
    settings = _settings(path)
    with blaming(path):
        if not names_split(path, split):
            raise ValueError(f"it does not say where the {split} images are")
        entries = settings[split] if isinstance(settings[split], list) else [settings[split]]
        roots = [path.parent / str(settings.get("path") or ""), path.parent]
        files = []
        for entry in entries:
            # Roboflow writes ../train/images for a folder that is beside the file.
            options = [root / name for name in (entry, entry.removeprefix("../")) for root in roots]
            found = next((option for option in options if option.exists()), None)
            if found is None:
                raise ValueError(f"its {split} images, {options[0]}, do not exist")
            if found.is_dir():
                files += label_files(found)
            else:
                images = [found.parent / line for _, line in read_lines(found)]
                listed = [beside(i.parent, "images", "labels") / f"{i.stem}.txt" for i in images]
                files += [file for file in listed if file.is_file()]
        if not files:
            raise ValueError(f"its {split} images have no label files")
        return read_labels(files, _names_in(settings))


def read_labels(files: list[Path], names: dict[int, str] | None = None) -> Truth:
    """Read label files. Without a list of names near them, classes are called by their numbers."""
    root, folders = by_folder(files)
    names = names or _names_near(next(iter(folders)))
    frames = [frame for item in folders.items() for frame in _read_folder(*item, root, names)]
    numbered = sorted({int(label) for f in frames for label in f.labels}) if not names else []
    class_ids = {str(number): name for number, name in sorted(names.items())}
    return Truth(frames, (*class_ids.values(), *map(str, numbered)), "coco", class_ids)


def _read_folder(
    folder: Path, files: list[Path], root: Path, names: dict[int, str]
) -> Iterator[LabelledFrame]:
    images, inside = images_in(folder, beside(folder, "labels", "images")), folder.relative_to(root)
    for file in files:
        labels, boxes = _read_rows(file, names)
        image = images.get(file.stem)
        width, height = _shown_size(image) if image else (0, 0)
        yield LabelledFrame.of(
            (inside / (image.name if image else f"{file.stem}.jpg")).as_posix(),
            None,
            np.reshape(boxes, (-1, 4)) * ((width, height, width, height) if image else 1),
            labels,
            width=width,
            height=height,
            relative=image is None,
            image=image,
        )


def _read_rows(path: Path, names: dict[int, str]) -> tuple[list[str], list[list[float]]]:
    labels, boxes = [], []
    for number, line in read_lines(path):
        try:
            if row := split_numbers(line):
                index = whole(row[0], "class")
                if index < 0 or (names and index not in names):
                    raise ValueError(f"class {index} is not among the {len(names)} names")
                labels.append(names.get(index, str(index)))
                boxes.append(_box(row[1:]))
        except ValueError as error:
            raise InputError(f"{path}, line {number}: {error}") from error
    return labels, boxes


def _box(values: list[float]) -> list[float]:
    if not math.isfinite(sum(values)):
        raise ValueError("a value is NaN or infinite")
    if len(values) in (4, 5):  # a fifth is a score, left by labelling with a model
        x, y, width, height = values[:4]
        if width < 0 or height < 0:
            raise ValueError("the box is inverted: its width or height is negative")
        box = [x - width / 2, y - height / 2, x + width / 2, y + height / 2]
    elif len(values) >= 6 and len(values) % 2 == 0:  # a polygon
        box = [min(values[::2]), min(values[1::2]), max(values[::2]), max(values[1::2])]
    else:
        raise ValueError("expected a class, then centre x, centre y, width and height")
    if max(map(abs, box)) > 2:
        raise ValueError("YOLO boxes are fractions of the frame, from 0 to 1, not pixels")
    return box


def _shown_size(path: Path) -> tuple[int, int]:
    """Return an image's width and height after its EXIF rotation, from its header alone."""
    try:
        with Image.open(path) as image:
            sideways = Image.Image.getexif(image).get(ExifTags.Base.Orientation) in (5, 6, 7, 8)
            return (image.height, image.width) if sideways else image.size
    except (OSError, Image.DecompressionBombError) as error:
        raise InputError(f"cannot read the size of {path}: {error}") from error


def _settings(path: Path) -> Any:
    try:
        with blaming(path):
            # This loader builds only text, lists and dicts, so a class named "no" is not False.
            return yaml.load(path.read_text(encoding="utf-8-sig"), yaml.BaseLoader)
    except (yaml.YAMLError, RecursionError) as error:
        raise InputError(f"{path} is not valid YAML: {' '.join(str(error).split())}") from error


def _names_in(settings: Any) -> dict[int, str]:
    if "kpt_shape" in settings:  # its rows could pass for polygons
        raise ValueError("labels of poses are not read. Keep the first five numbers of each row.")
    names = settings["names"]
    if isinstance(names, str):
        raise ValueError(f"'names' must list the classes, unlike {names!r}")
    pairs = names.items() if isinstance(names, dict) else enumerate(names)
    return {whole(number, "class"): class_name(name) for number, name in pairs}


def _names_near(folder: Path) -> dict[int, str]:
    for place in (folder, *folder.parents[:2]):
        for path in files_like(place, *_NAME_LISTS):
            return dict(enumerate(read_names(path)))
        for path in files_like(place, "*.y*ml"):
            if re.search(rb"(?m)^[^\w\s#]*names\W*:", path.read_bytes()):  # others may be anything
                with blaming(path):
                    return _names_in(_settings(path))
    return {}
