"""Sources made of single pictures: image files, and whatever an iterable yields."""

from collections.abc import Iterable, Iterator, Sized
from datetime import UTC, datetime
from functools import partial
from os import PathLike
from pathlib import Path
from time import monotonic

from numpy.typing import ArrayLike
from PIL import Image

from tubelet.errors import InputError
from tubelet.media.images import copy_as_rgb, decode_image, read_image
from tubelet.media.source import DEFAULT_RATE, Source, SourceFrame
from tubelet.media.timeline import Timeline

Picture = ArrayLike | Image.Image | bytes | str | PathLike[str]

_MAX_FILE_MB = 60  # A message past a server's limit of 64 MB would end the whole session.


def picture_frame(picture: Picture, number: int, time: float, name: str, bgr: bool) -> SourceFrame:
    """Wrap a picture. The wrong type is an error now; a damaged file is one only when loaded."""
    if isinstance(picture, str | PathLike):
        path = Path(picture)
        return SourceFrame(
            number, time, name, partial(read_image, path), None, partial(_read, path)
        )
    if isinstance(picture, bytes | bytearray | memoryview):
        data = bytes(picture)
        return SourceFrame(number, time, name, partial(decode_image, data), None, lambda: data)
    rgb = copy_as_rgb(picture, bgr)
    return SourceFrame(number, time, name, lambda: rgb)


def _read(path: Path) -> bytes:
    try:
        if path.stat().st_size > _MAX_FILE_MB << 20:
            raise InputError(f"the file is over the limit of {_MAX_FILE_MB} MB")
        return path.read_bytes()
    except OSError as error:
        raise InputError(f"the file cannot be read: {error.strerror}") from error


class ImageFiles(Source):
    """Stills, or with a `rate` in frames a second, the frames of one clip."""

    def __init__(
        self, name: str, files: Iterable[Path], rate: float | None, fps: float | None
    ) -> None:
        super().__init__(name, tuple(files))
        self.stills = rate is None
        self._rate = rate or DEFAULT_RATE
        self._fps = None if self.stills else fps

    @property
    def frame_count(self) -> int:
        return max(1, round(len(self.files) * min(1, (self._fps or self._rate) / self._rate)))

    def frames(self, start: int = 0) -> Iterator[SourceFrame]:
        timeline = Timeline(self._fps)
        for index, path in enumerate(self.files):
            number, time, sampled = timeline.place(index / self._rate, 1 / self._rate)
            if sampled and number >= start:
                name = str(path) if self.stills else self.name
                yield picture_frame(path, number, time, name, bgr=False)


class Pictures(Source):
    """The frames of one clip, from an iterable. `live` ones with no `rate` are timed on arrival."""

    repeatable = False

    def __init__(
        self,
        name: str,
        pictures: Iterable[Picture],
        rate: float | None = None,
        fps: float | None = None,
        bgr: bool = False,
        live: bool = False,
    ) -> None:
        super().__init__(name)
        self._pictures = pictures
        self._rate = rate
        self._fps = fps
        self._bgr = bgr
        self._live = live

    @property
    def live(self) -> bool:
        return self._live

    @property
    def frame_count(self) -> int | None:
        return len(self._pictures) if isinstance(self._pictures, Sized) and not self._fps else None

    def frames(self, start: int = 0) -> Iterator[SourceFrame]:
        timeline = Timeline(self._fps)
        for picture in self._pictures:
            if (frame := self.place(picture, None, timeline)) and frame.number >= start:
                yield frame

    def place(
        self, picture: Picture, stamp: float | None, timeline: Timeline
    ) -> SourceFrame | None:
        """Make the next frame, unless `fps` passes over it. stamp: seconds, on any clock."""
        if stamp is None and self._live and not self._rate:
            stamp = monotonic()
        number, time, sampled = timeline.place(stamp, 1 / (self._rate or DEFAULT_RATE))
        if not sampled:
            return None
        frame = picture_frame(picture, number, time, self.name, self._bgr)
        frame.received = datetime.now(UTC) if self._live else None
        return frame
