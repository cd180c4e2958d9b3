"""Tells photos from videos, puts files in natural order, and reads `seqinfo.ini`."""

import configparser
import math
import re
from collections.abc import Iterable
from pathlib import Path

from tubelet.errors import InputError

# HEIC and AVIF are not decoded. They are listed so that they are reported, not passed over.
_IMAGES = re.compile(r"\.(jpe?g|jpe|jfif|png|webp|bmp|gif|tiff?|hei[cf]|avif)", re.IGNORECASE)
_VIDEOS = re.compile(
    r"\.(mp4|m4v|mov|mkv|webm|avi|mpe?g|m?ts|m2ts|flv|wmv|asf|3gp|3g2|ogv|mxf|vob|dav|y4m"
    r"|h?26[45]|hevc|mjpe?g)",
    re.IGNORECASE,
)


def is_image(path: Path) -> bool:
    return bool(_IMAGES.fullmatch(path.suffix))


def is_video(path: Path) -> bool:
    return bool(_VIDEOS.fullmatch(path.suffix))


def media_files(paths: Iterable[Path]) -> tuple[list[Path], list[Path]]:
    """Return the images and the videos, in natural order. Hidden files are left out."""
    files = in_natural_order(p for p in paths if not p.name.startswith(".") and not p.is_dir())
    return [p for p in files if is_image(p)], [p for p in files if is_video(p)]


def in_natural_order(paths: Iterable[Path]) -> list[Path]:
    """Sort frame2 before frame10."""
    return sorted(paths, key=_natural)


def _natural(path: Path) -> tuple[list[str | int], str]:
    parts = re.split(r"(\d+)", str(path).casefold())
    return [int(part) if index % 2 else part for index, part in enumerate(parts)], str(path)


def sequence_in(folder: Path) -> tuple[Path, float] | None:
    """The frames' folder and their rate, for a MOTChallenge sequence or its image folder."""
    for root in (folder, folder.absolute().parent):
        file = root / "seqinfo.ini"
        if not file.is_file():
            continue
        parser = configparser.ConfigParser(interpolation=None, strict=False)
        try:
            parser.read(file, encoding="utf-8-sig")
            values = {key: value for section in parser.values() for key, value in section.items()}
            rate = float(values["framerate"])
        except configparser.Error, KeyError, ValueError:
            rate = math.nan
        if not 0 < rate < math.inf:
            raise InputError(f"{file}: it needs a [Sequence] section with a frameRate above 0")
        images = root / values.get("imdir", "img1")
        if root is folder:
            return images if images.is_dir() else folder, rate
        if images == folder.absolute():
            return folder, rate
    return None
