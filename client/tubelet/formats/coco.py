"""COCO JSON: data sets of labels or of detections, and bare lists of results."""

import shutil
import tempfile
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path, PurePosixPath
from typing import IO, Any

import numpy as np
import orjson

from tubelet.detections import NO_TRACK, Detections, Result
from tubelet.errors import InputError
from tubelet.formats.geometry import checked_scores, corners, sized_boxes
from tubelet.formats.jsonl import frame_fields, parse_frame
from tubelet.formats.labels import LabelledFrame, Truth
from tubelet.formats.text import blaming, class_name, collector_paused, flag, read_json, whole

Entry = dict[str, Any]
Id = int | str


class CocoWriter:
    """Writes a data set whose annotations have scores. Each frame is an image.

    The images wait in a temporary file until `close`, so memory stays flat.
    """

    def __init__(self, file: IO[bytes]) -> None:
        self._file = file
        self._images = tempfile.TemporaryFile()  # noqa: SIM115 (closed by close)
        self._categories: dict[str, int] = {}
        self._image_count = self._box_count = 0
        file.write(b'{"info":{"description":"Detections by Tubelet"},\n"annotations":[')

    def write(self, result: Result) -> None:
        self._image_count += 1
        image = frame_fields(result)
        image = {"id": self._image_count, "file_name": image.pop("source"), **image}
        self._images.write(_list_item(image, self._image_count))
        found = result.detections
        for box, score, label, track, filled in zip(
            sized_boxes(found.boxes).tolist(),
            found.scores,
            found.labels.tolist(),
            found.tracks.tolist(),
            found.interpolated.tolist(),
            strict=True,
        ):
            self._box_count += 1
            annotation = {
                "id": self._box_count,
                "image_id": self._image_count,
                "category_id": self._categories.setdefault(label, len(self._categories) + 1),
                "bbox": box,
                "area": round(box[2] * box[3], 3),
                "iscrowd": 0,
                "score": score,
                "track_id": track or None,
                "interpolated": filled,
            }
            self._file.write(_list_item(annotation, self._box_count))

    def close(self) -> None:
        categories = [{"id": number, "name": name} for name, number in self._categories.items()]
        with self._images:
            self._file.write(b'],\n"images":[')
            self._images.seek(0)
            shutil.copyfileobj(self._images, self._file)
            self._file.write(b'],\n"categories":' + orjson.dumps(categories) + b"}\n")


@collector_paused()
def read_results(path: Path, fps: float) -> list[Result]:
    """Read a data set with scores, or a bare list.

    A bare list has only ids. Its source is the file itself, its frames are its image ids (names
    stand for stills), and its labels are its category ids.
    """
    document = read_json(path)
    if isinstance(document, list):
        return list(_listed_results(document, path, fps))
    return list(_data_set_results(_DataSet(document, path), path, fps))


def _listed_results(listed: list[Entry], path: Path, fps: float) -> Iterator[Result]:
    with blaming(path):
        first_track = _first_track(listed)
    for image_id, rows in sorted(_by_image(listed, path).items(), key=_numbers_first):
        source, frame = (str(path), image_id) if isinstance(image_id, int) else (image_id, 0)
        with blaming(f"{path}, image {image_id}"):
            labels = [
                class_name(row.get("category_name") or _id(row["category_id"])) for row in rows
            ]
            found = _detections(rows, labels, first_track)
            result = Result(source, frame, frame / fps, 0, 0, found)
        yield result


def _data_set_results(data: _DataSet, path: Path, fps: float) -> Iterator[Result]:
    sources: dict[str, dict[int, Result]] = defaultdict(dict)
    for image_id, image in data.images.items():
        with blaming(f"{path}, image {image_id}"):
            rows = data.annotations.get(image_id, [])
            source, frame = data.place(image)
            fields = {**image, "source": source, "frame": frame or 0}
            found = _detections(rows, data.labels(rows), data.first_track)
            result = parse_frame(fields, found, fps)
            if sources[source].setdefault(result.frame, result) is not result:
                raise ValueError(f"frame {result.frame} of {source} comes twice")
    for frames in sources.values():
        yield from (frames[frame] for frame in sorted(frames))


def read_labels(path: Path) -> Truth:
    data = _DataSet(read_json(path), path)
    folder = _image_folder(path, data)
    frames = []
    for image_id, image in sorted(data.images.items(), key=_numbers_first):
        with blaming(f"{path}, image {image_id}"):
            rows = data.annotations.get(image_id, [])
            boxes = corners([row["bbox"] for row in rows], sized=True)
            sizes = (boxes[:, 2:] - boxes[:, :2]).prod(axis=1).tolist()
            areas = [float(row.get("area") or size) for row, size in zip(rows, sizes, strict=True)]
            labelled = LabelledFrame.of(
                *data.place(image),
                boxes,
                data.labels(rows),
                _tracks(rows, data.first_track),
                crowd=[flag(row.get("iscrowd")) for row in rows],
                areas=np.array(areas),
                width=whole(image.get("width") or 0, "width"),
                height=whole(image.get("height") or 0, "height"),
                image=folder / _file_name(image) if folder else None,
                image_id=image_id,
            )
        frames.append(labelled)
    frames.sort(key=lambda frame: ("", 0) if frame.frame is None else (frame.source, frame.frame))
    class_ids = {str(number): name for number, name in data.categories.items()}
    return Truth(frames, tuple(dict.fromkeys(class_ids.values())), "coco", class_ids)


class _DataSet:
    """The tables of a COCO file, by id. `videos` is COCO-VID's addition."""

    def __init__(self, document: Any, path: Path) -> None:
        if not isinstance(document, dict):
            raise InputError(f"{path} is not a COCO data set, with images and annotations")
        with blaming(path):
            self.images = {_id(image["id"]): image for image in document["images"]}
            if len(self.images) < len(document["images"]):
                raise ValueError("two images have the same id")
            names = {_id(kind["id"]): class_name(kind["name"]) for kind in document["categories"]}
            self.categories = dict(sorted(names.items(), key=_numbers_first))
            self.videos = {
                _id(video["id"]): str(video.get("name") or video.get("file_name") or video["id"])
                for video in document.get("videos") or []
            }
            self.annotations = _by_image(document["annotations"], path)
            for image_id in self.annotations.keys() - self.images.keys():
                raise ValueError(f"an annotation is of image {image_id}, which is not in 'images'")
            # Some tools count a clip's frames from 1.
            self._first_frames: dict[Id, int] = defaultdict(lambda: 1)
            for image in self.images.values():
                if "video_id" in image and whole(image.get("frame_id", 1), "frame_id") == 0:
                    self._first_frames[_id(image["video_id"])] = 0
            self.first_track = _first_track(document["annotations"])

    def place(self, image: Entry) -> tuple[str, int | None]:
        """Return an image's source, and its frame if it is of a clip."""
        if "video_id" not in image or "frame_id" not in image:
            frame = whole(image["frame"], "frame") if "frame" in image else None
            return _file_name(image), frame
        video = _id(image["video_id"])
        frame = whole(image["frame_id"], "frame_id") - self._first_frames[video]
        return self.videos.get(video, str(video)), frame

    def labels(self, rows: list[Entry]) -> list[str]:
        numbers = [_id(row["category_id"]) for row in rows]
        for number in set(numbers) - self.categories.keys():
            raise ValueError(f"category {number} is not in 'categories'")
        return [self.categories[number] for number in numbers]


def _list_item(entry: Entry, count: int) -> bytes:
    return (b",\n" if count > 1 else b"\n") + orjson.dumps(entry, option=orjson.OPT_SERIALIZE_NUMPY)


def _id(value: Any) -> Id:
    if not isinstance(value, str):
        return whole(value, "id")
    return whole(int(value), "id") if value.strip().isdecimal() else value


def _numbers_first(item: tuple[Id, Any]) -> tuple[bool, Id]:
    return isinstance(item[0], str), item[0]


def _first_track(rows: list[Entry]) -> int:
    """Some tools count tracks from 0, and some detectors give every box a 0."""
    ids = set(_tracks(rows, first=0)) - {NO_TRACK}
    filler = len(ids) == 1 and "score" in rows[0]
    return 0 if 1 in ids and not filler else 1


def _tracks(rows: list[Entry], first: int) -> list[int]:
    ids = (row.get("track_id", row.get("instance_id")) for row in rows)
    return [NO_TRACK if n is None else max(whole(n, "track_id") + 1 - first, 0) for n in ids]


def _file_name(image: Entry) -> str:
    name = image.get("file_name") or PurePosixPath(image.get("coco_url") or "").name or image["id"]
    return str(name).replace("\\", "/")


def _by_image(annotations: list[Entry], path: Path) -> dict[Id, list[Entry]]:
    groups = defaultdict(list)
    with blaming(f"{path}, in the annotations"):
        for row in annotations:
            groups[_id(row["image_id"])].append(row)
    return groups


def _detections(rows: list[Entry], labels: list[str], first_track: int) -> Detections:
    return Detections.of(
        corners([row["bbox"] for row in rows], sized=True),
        checked_scores([row["score"] for row in rows]),
        labels,
        _tracks(rows, first_track),
        [flag(row.get("interpolated")) for row in rows],
    )


def _image_folder(path: Path, data: _DataSet) -> Path | None:
    """Look for the images where COCO itself, CVAT, Roboflow and FiftyOne put them."""
    here = path.absolute().parent
    split = path.stem.rpartition("_")[2]  # instances_val2017 -> val2017
    folders = [
        root / inside
        for root in (here, here.parent)
        for inside in ("", "images", split, f"images/{split}", "data")
    ]
    with blaming(path):
        names = [_file_name(image) for image in list(data.images.values())[:20]]
    return next((folder for folder in folders if any((folder / n).is_file() for n in names)), None)
