"""Finds the files of a data set, whatever the letter case of their names."""

import os
from pathlib import Path

from tubelet.media.folders import is_image


def files_like(folder: Path, *patterns: str) -> list[Path]:
    """Return what matches the glob patterns, sorted and without hidden files."""
    either_case = (
        "".join(f"[{c.lower()}{c.upper()}]" if c.isalpha() else c for c in pattern)
        for pattern in patterns
    )
    found = (file for pattern in either_case for file in folder.glob(pattern))
    return sorted((file for file in found if file.name[0] != "."), key=lambda file: file.parts)


def images_in(*folders: Path) -> dict[str, Path]:
    """Return the images by their stems. Of two with one stem, the earlier folder's is taken."""
    return {
        file.stem: file
        for folder in reversed(folders)
        if os.path.isdir(folder)  # noqa: PTH112 (never raises)
        for file in sorted(filter(is_image, folder.iterdir()), key=str)
    }


def by_folder(files: list[Path]) -> tuple[Path, dict[Path, list[Path]]]:
    """Return the deepest folder that holds all the files, and each folder's own files."""
    groups: dict[Path, list[Path]] = {}
    for file in map(Path.absolute, files):
        groups.setdefault(file.parent, []).append(file)
    return Path(os.path.commonpath(groups)), groups


def beside(folder: Path, labels: str, images: str) -> Path:
    """Return `folder` with its last part named `labels` replaced by `images`, if it has one."""
    parts = list(folder.absolute().parts)
    places = [place for place, part in enumerate(parts) if part.lower() == labels.lower()]
    if places:
        parts[places[-1]] = images
    return Path(*parts)
