"""What every source of frames offers: pixels for local use, and messages for the wire."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from datetime import datetime
from functools import cached_property
from io import BytesIO
from pathlib import Path
from typing import Any, Literal, Self

from PIL import Image

from tubelet.errors import InputError
from tubelet.media.images import Pixels
from tubelet.v1 import detector_pb2 as pb

Encoding = Literal["auto", "packets", "raw", "png", "jpeg"]

DEFAULT_RATE = 25.0  # frames a second, where a source has no timestamps
_MAX_RAW_BYTES = 4096 * 2160 * 3  # Servers take a raw 4K frame; larger ones go compressed.
_SAVE_OPTIONS: dict[str, dict[str, Any]] = {
    "png": {"compress_level": 1},
    "jpeg": {"quality": 95, "subsampling": 0},
}


@dataclass
class SourceFrame:
    number: int  # the source's own count, from 0
    time: float  # seconds since the first frame
    source: str  # a still's own path, else the source's name
    load: Callable[[], Pixels]
    received: datetime | None = None  # UTC, for live sources
    encoded: Callable[[], bytes] | None = None  # reads the image file, where the frame is one
    proposals: Sequence[float] = ()  # x1, y1, x2, y2 of each, for a Fast R-CNN

    @cached_property
    def rgb(self) -> Pixels:
        """(H, W, 3), as shown. Raises `InputError` if this one frame is bad."""
        return self.load()


@dataclass(slots=True)
class Outgoing:
    frame: pb.Frame
    source: str
    size: int  # bytes of content
    received: datetime | None = None
    error: str = ""  # why the frame is empty: it could not be read here


class Source(ABC):
    """A video, a camera, a set of photos or an iterable. Nothing is opened until it is needed."""

    stills = False  # unrelated photos, which get no temporal stage
    repeatable = True  # it can be opened again; a file then gives the same frames
    cut_short = False  # set once a read has found that the file ends early

    def __init__(self, name: str, files: tuple[Path, ...] = ()) -> None:
        self.name = name  # never holds a password
        self.origin = name  # tells it from other sources in any run, and holds no secret either
        self.files = files  # the local files that it reads

    @property
    def live(self) -> bool:
        return False

    @property
    def frame_count(self) -> int | None:
        """About how many frames it will give, if that is known."""
        return None

    @abstractmethod
    def frames(self, start: int = 0) -> Iterator[SourceFrame]:
        """The frames numbered `start` and up, in display order. A camera counts from `start`."""

    def messages(
        self, start: int = 0, encoding: Encoding = "auto", local: bool = True
    ) -> Iterator[Outgoing]:
        """The same frames for the wire. `local`: the server is on this machine."""
        return (encode(frame, encoding, local) for frame in self.frames(start))

    def close(self) -> None:  # noqa: B027 (most sources never wait)
        """End the reads in progress that may wait for ever. Any thread may call it."""

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


class Unusable(Source):
    """Stands for one of many sources that was not found, so that it fails in its own turn."""

    def __init__(self, name: str, reason: str) -> None:
        super().__init__(name)
        self.reason = reason

    def frames(self, start: int = 0) -> Iterator[SourceFrame]:
        raise InputError(self.reason)


def encode(frame: SourceFrame, encoding: Encoding, local: bool) -> Outgoing:
    """Wrap one picture for the wire. Only "jpeg" changes its pixels."""
    if encoding == "packets":
        raise InputError(
            f"{frame.source}: only progressive H.264 and HEVC with timestamps can go as packets. "
            "Use the encoding 'auto'"
        )
    message = pb.Frame(number=frame.number, time=frame.time, proposals=frame.proposals)
    try:
        if encoding == "auto" and frame.encoded:
            message.image = data = frame.encoded()
            return Outgoing(message, frame.source, len(data), frame.received)
        rgb = frame.rgb
    except InputError as error:
        message.image = b""  # keeps the frame's place in the session
        return Outgoing(message, frame.source, 0, frame.received, str(error))
    if encoding == "auto":
        encoding = "raw" if local and rgb.nbytes <= _MAX_RAW_BYTES else "png"
    if encoding == "raw":
        message.raw.height, message.raw.width = rgb.shape[:2]
        message.raw.rgb = data = rgb.tobytes()
    else:
        file = BytesIO()
        Image.fromarray(rgb).save(file, encoding, **_SAVE_OPTIONS[encoding])
        message.image = data = file.getvalue()
    return Outgoing(message, frame.source, len(data), frame.received)
