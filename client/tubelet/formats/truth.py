"""Tells which format a set of labels is in, and reads it."""

from collections import Counter
from functools import partial
from pathlib import Path

from tubelet.errors import InputError
from tubelet.formats import coco, mot, voc, yolo
from tubelet.formats.finding import files_like
from tubelet.formats.labels import Truth
from tubelet.formats.text import collector_paused, read_lines, split_numbers

_FORMATS = "VOC or ImageNet VID XML, COCO JSON, YOLO text, or a MOT folder with gt/gt.txt"


@collector_paused()
def read_truth(path: Path | str, split: str = "val") -> Truth:
    """Read the labels in a file or a folder.

    `split` ("train" or "val") picks the images where the labels are a YOLO `data.yaml`, or a
    folder that has one. Other formats name a split by its own file or folder.
    """
    path = Path(path)
    if not path.exists():
        raise InputError(f"the labels {path} do not exist")
    truth = _read_folder(path, split) if path.is_dir() else _read_file(path, split)
    if not truth.frames:
        raise InputError(f"{path} labels no frames")
    places = Counter((frame.source, frame.frame) for frame in truth.frames)
    for (source, frame), count in places.items():
        if count > 1 and frame is not None:
            raise InputError(
                f"{path} labels frame {frame} of {source} twice. Each clip needs a name of its own."
            )
    return truth


def _read_file(path: Path, split: str) -> Truth:
    match path.suffix.lower():
        case ".json":
            return coco.read_labels(path)
        case ".xml":
            return voc.read_labels([path])
        case ".yaml" | ".yml":
            return yolo.read_data_file(path, split)
        case ".txt" if "ImageSets" in path.absolute().parts:
            return voc.read_labels(voc.listed_files(path))
        case ".txt" if _has_five_columns(path):
            return yolo.read_labels([path])
        case ".txt" | ".csv" | ".tsv":
            return mot.read_labels([path])
    raise InputError(f"cannot tell the format of {path}. Labels are {_FORMATS}.")


def _read_folder(folder: Path, split: str) -> Truth:
    visible = partial(files_like, folder)
    for pattern in ("gt.txt", "gt/gt.txt", "*/gt/gt.txt", "*/*/gt/gt.txt"):
        if files := visible(pattern):
            return mot.read_labels(files)
    if files := visible("annotations/**/*.xml") or visible("**/*.xml"):
        return voc.read_labels(files)
    for file in visible("data*.y*ml"):
        if yolo.names_split(file, split):
            return yolo.read_data_file(file, split)
    documents = visible("*.json") or visible("annotations/*.json")
    labels = yolo.label_files(folder)
    if labels and (not documents or (folder / "labels").is_dir()):
        return yolo.read_labels(labels)
    if len(documents) > 1:
        names = ", ".join(document.name for document in documents[:5])
        raise InputError(f"{folder} has several COCO files ({names}). Name one.")
    if not documents:
        raise InputError(f"found no labels in {folder}. Labels are {_FORMATS}.")
    return coco.read_labels(documents[0])


def _has_five_columns(path: Path) -> bool:
    """YOLO's rows have five numbers, and MOT's have more."""
    for _, line in read_lines(path):
        if line[0].isdigit():
            try:
                return len(split_numbers(line)) == 5
            except ValueError:
                return False
    return False
