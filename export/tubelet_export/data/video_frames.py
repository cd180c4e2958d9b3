"""Writes a video's labelled frames as image files, since training reads them in any order."""

import hashlib
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path

from PIL import Image

from tubelet.errors import InputError
from tubelet.files import growing
from tubelet.formats import LabelledFrame
from tubelet.media import open_source


def with_images(frames: list[LabelledFrame], cache: Path) -> list[LabelledFrame]:
    """Give each frame that is only in a video an image file under `cache`."""
    wanted: dict[Path, dict[int, Path]] = defaultdict(dict)
    videos = {frame.video for frame in frames if frame.video and not frame.image}
    folders = {video: cache / files_digest([video]) for video in videos}
    placed = []
    for frame in frames:
        if frame.image is None and frame.video is not None and frame.frame is not None:
            image = folders[frame.video] / f"{frame.frame:06}.jpg"
            if not image.is_file():
                wanted[frame.video][frame.frame] = image
            frame = replace(frame, image=image)
        placed.append(frame)
    for video, images in wanted.items():
        _extract(video, images)
    return placed


def files_digest(paths: Iterable[Path]) -> str:
    """A name that changes when any of the files does."""
    digest = hashlib.sha256()
    for path in paths:
        status = path.stat()
        digest.update(repr((str(path.absolute()), status.st_size, status.st_mtime_ns)).encode())
    return digest.hexdigest()[:16]


def _extract(video: Path, images: dict[int, Path]) -> None:
    with open_source(video) as source:
        for frame in source.frames(min(images)):
            if frame.number in images:
                try:
                    picture = Image.fromarray(frame.rgb)
                except InputError as error:
                    raise InputError(f"{video}: {error}") from error
                with growing(images.pop(frame.number)) as partial:
                    picture.save(partial, "jpeg", quality=95, subsampling=0)
            if not images:
                return
    raise InputError(
        f"{video} has no frame {min(images) + 1} (counting from 1), but its labels do. "
        "Check that they are of this video, at its own frame rate."
    )
