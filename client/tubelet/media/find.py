"""Turns what a user names into sources: paths, globs, URLs, webcams, lists and iterables."""

import glob
import io
import logging
import math
import os
import re
import sys
from collections.abc import Iterable
from dataclasses import dataclass, replace
from pathlib import Path

import av.device
import numpy as np
from PIL import Image

from tubelet.errors import InputError
from tubelet.media.folders import is_image, is_video, media_files, sequence_in
from tubelet.media.names import scheme_of, split_name, with_escaped_login, without_secrets
from tubelet.media.pictures import ImageFiles, Picture, Pictures
from tubelet.media.source import Source, Unusable
from tubelet.media.video import Video

SourceLike = Source | str | os.PathLike[str] | int | Iterable[Picture]

log = logging.getLogger("tubelet")

_LIST_SUFFIXES = (".txt", ".list", ".streams")
_LIVE_SCHEMES = ("rtsp", "rtsps", "rtmp", "rtmps", "rtp", "srt", "udp", "tcp")
# Over UDP, lost packets smear the picture. A short probe gives the first frame sooner.
_RTSP_OPTIONS = {"rtsp_transport": "tcp", "allowed_media_types": "video", "fpsprobesize": "0"}


def find_sources(
    source: SourceLike,
    *,
    fps: float | None = None,
    sequence: float | None = None,
    bgr: bool = False,
    name: str | None = None,
    live: bool | None = None,
    wait: bool = False,
) -> list[Source]:
    """Return all that `source` names: a folder, a glob or a list file may hold many videos.

    fps: sample at most this many frames a second. sequence: images are one clip, at this rate.
    bgr: arrays are in OpenCV's order. wait: keep trying a camera that is not there yet.
    live: whether an iterable or an HTTP stream runs in real time. By default HTTP is asked.
    """
    check_rates(fps, sequence)
    if isinstance(source, Source):
        return [source]
    if isinstance(source, str | os.PathLike | int):
        text = str(source) if isinstance(source, int) else os.fspath(source)
        return _Finder(fps, sequence, live, wait).find(text, name)
    if isinstance(source, io.IOBase):
        raise InputError("a source cannot be an open file. Give its path, or that of a pipe")
    if isinstance(source, list | tuple) and any(map(_names_a_video, source)):
        raise InputError("a list holds one clip's frames. For several videos, use stream_many()")
    one_array = isinstance(source, np.ndarray) and source.ndim < 4
    if one_array or isinstance(source, bytes | Image.Image) or not isinstance(source, Iterable):
        raise InputError(
            "a source must be a path, a URL, a webcam's number or an iterable of frames, "
            f"not {type(source).__name__}. For one picture, use detect()"
        )
    return [Pictures(name or "frames", source, sequence, fps, bgr, bool(live))]


def open_source(
    source: SourceLike,
    *,
    fps: float | None = None,
    sequence: float | None = None,
    bgr: bool = False,
    name: str | None = None,
) -> Source:
    """Like `find_sources`, for one source. Of a folder with photos and videos, the photos."""
    first, *others = find_sources(source, fps=fps, sequence=sequence, bgr=bgr, name=name)
    if others and not isinstance(first, ImageFiles):
        raise InputError(f"{source} holds {len(others) + 1} videos. Name one of them")
    return first


def check_rates(fps: float | None, sequence: float | None) -> None:
    for option, rate in (("fps", fps), ("sequence", sequence)):
        if rate is not None and not 0 < rate < math.inf:
            raise InputError(f"{option} must be a number of frames a second above 0, not {rate}")


@dataclass(frozen=True)
class _Finder:
    fps: float | None
    sequence: float | None
    live: bool | None
    wait: bool
    listed_in: Path | None = None

    def find(self, text: str, name: str | None) -> list[Source]:
        try:
            return self._find(text, name)
        except OSError as error:  # such as a folder that may not be read
            raise InputError(f"{error.filename}: {error.strerror}") from error

    def _find(self, text: str, name: str | None) -> list[Source]:
        if not text:
            raise InputError("a source's path is empty")
        if scheme := scheme_of(text):
            return [self._stream(text, scheme, name or without_secrets(text))]
        if re.fullmatch(r"/dev/(video\d+|v4l/.+)", text):
            return [self._webcam(text, name or text)]
        folder = self.listed_in.parent if self.listed_in else Path()
        typed = os.path.expanduser(text)  # noqa: PTH111 (Path's own raises for "~typo")
        path = folder / typed
        if os.path.exists(path):  # noqa: PTH110 (Path's own raises for an overlong name)
            return self._folder(path, name) if path.is_dir() else self._file(path, name)
        if text.isdecimal():
            return [self._webcam(text, name or f"webcam{text}")]
        given, location = split_name(text)
        if given:
            return self.find(location, name or given)
        if re.search(r"[*?[]", text):
            matches = glob.glob(typed, root_dir=folder, recursive=True)  # noqa: PTH207
            if found := self._group(
                (folder / one for one in matches), name, str(path), self.sequence
            ):
                return found
            raise InputError(f"{without_secrets(text)}: no photo or video matches")
        mistyped_url = re.search(r":.*@|:/.*=", text)
        raise InputError(
            f"{without_secrets(text) if mistyped_url else path}: no such file or folder"
        )

    def _file(self, path: Path, name: str | None) -> list[Source]:
        if path.suffix.lower() in _LIST_SUFFIXES:
            return self._list(path)
        if is_image(path) and not _is_animation(path):
            return [ImageFiles(name or str(path), [path], self.sequence, self.fps)]
        return [Video(name or str(path), path, self.fps)]

    def _folder(self, folder: Path, name: str | None) -> list[Source]:
        images, rate = sequence_in(folder) or (folder, None)
        paths, rate = list(images.iterdir()), self.sequence or rate
        if found := self._group(paths, name, str(folder), rate):
            if not rate and any(path.is_dir() and path.name[0] != "." for path in paths):
                log.warning("%s: its subfolders are left out. For all, use '%s/**'", folder, folder)
            return found
        raise InputError(
            f"{folder}: the folder holds no photos or videos. To search below it, use '{folder}/**'"
        )

    def _group(
        self, paths: Iterable[Path], name: str | None, origin: str, rate: float | None
    ) -> list[Source]:
        images, videos = media_files(paths)
        found: list[Source] = [ImageFiles(name or origin, images, rate, self.fps)] if images else []
        if images and rate:  # A video among a clip's frames is a stray.
            return found
        return found + [Video(f"{name}/{p.name}" if name else str(p), p, self.fps) for p in videos]

    def _list(self, path: Path) -> list[Source]:
        if self.listed_in:
            raise InputError(f"{path}: a list of sources cannot name another list")
        try:
            lines = [line.strip() for line in path.read_text("utf-8-sig").splitlines()]
        except UnicodeDecodeError:
            raise InputError(f"{path}: a list of sources must be UTF-8 text") from None
        finder = replace(self, listed_in=path)
        found: list[Source] = []
        for number, line in enumerate(lines, 1):
            if line and not line.startswith("#"):
                try:
                    found += finder.find(_as_argument(line), None)
                except InputError as error:
                    found.append(Unusable(f"{path}:{number}", f"{path}, line {number}: {error}"))
        if all(isinstance(source, Unusable) for source in found):
            reason = f" ({found[0].reason})" if found and isinstance(found[0], Unusable) else ""
            raise InputError(f"{path}: not a video, and it lists no usable source{reason}")
        return found

    def _stream(self, url: str, scheme: str, name: str) -> Source:
        url = with_escaped_login(scheme + url[len(scheme) :])
        if scheme in ("http", "https"):
            options = {"reconnect": "1", "reconnect_delay_max": "4", "tls_verify": "1"}
            return Video(name, url, self.fps, live=self.live, wait=self.wait, options=options)
        if scheme not in _LIVE_SCHEMES:
            known = ", ".join(("http", "https", *_LIVE_SCHEMES))
            raise InputError(f"{name}: {scheme}:// is not supported. Use one of {known}")
        options = _RTSP_OPTIONS if scheme.startswith("rtsp") else {}
        return Video(name, url, self.fps, live=True, wait=self.wait, options=options)

    def _webcam(self, device: str, name: str) -> Source:
        driver = {"darwin": "avfoundation", "win32": "dshow"}.get(sys.platform, "v4l2")
        options = {"framerate": "30"} if driver == "avfoundation" else {}
        if driver == "v4l2" and device.isdecimal():
            device = f"/dev/video{device}"
        elif driver == "dshow":
            cameras = [
                d for d in av.device.enumerate_input_devices(driver) if "video" in d.media_types
            ]
            if int(device) >= len(cameras):
                raise InputError(f"{name}: this machine has {len(cameras)} webcams")
            device = f"video={cameras[int(device)].name}"
        return Video(
            name, device, self.fps, live=True, wait=self.wait, driver=driver, options=options
        )


def _names_a_video(item: object) -> bool:
    return isinstance(item, str | os.PathLike) and bool(
        scheme_of(str(item)) or is_video(Path(item))
    )


def _as_argument(line: str) -> str:
    """Return a list's line as a shell would pass it on."""
    if "://" in line:  # A URL holds no spaces, though a file's name may hold " #".
        line = re.sub(r"\s+#.*", "", line)
    return os.fsdecode(re.sub(r"""(["'])(.*)\1$""", r"\2", line).encode())


def _is_animation(path: Path) -> bool:
    if path.suffix.lower() != ".gif":
        return False
    try:
        with Image.open(path, formats=["GIF"]) as image:
            return getattr(image, "is_animated", False)
    except OSError, Image.DecompressionBombError:
        return False  # It is reported when it is decoded, as any bad photo is.
