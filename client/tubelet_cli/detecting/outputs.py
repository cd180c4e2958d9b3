"""Where results go: one file for all sources, or a folder with a file for each."""

import os
from collections.abc import Callable, Iterable, Sequence
from contextlib import AbstractContextManager, ExitStack
from pathlib import Path
from typing import Any

from tubelet.detections import Result
from tubelet.errors import InputError
from tubelet.media import Source
from tubelet_cli.detecting.ledger import Ledger
from tubelet_cli.detecting.writers import Write, picture_writer, results_writer, summary_writer

Opener = Callable[[Any], AbstractContextManager[Write]]

_FORMATS = {"jsonl": ".jsonl", "mot": ".txt", "coco": ".json"}
_PICTURES = (".jpg", ".jpeg", ".png")


class _Unfinished(Exception):
    """Passed to a writer, so that it leaves its partial file as it is."""


class File:
    """Opened by its first result, so that a run that fails at once touches nothing."""

    def __init__(self, path: Path | None, opener: Opener) -> None:
        self.path = path
        self._opener = opener
        self._cleanup = ExitStack()
        self._write: Write | None = None

    def write(self, result: Result) -> None:
        self._write = self._write or self._cleanup.enter_context(self._opener(self.path))
        self._write(result)

    def close(self, finished: bool) -> Path | None:
        """Return the file that holds the work, if there is one."""
        if finished:
            self._cleanup.close()
        else:
            self._cleanup.__exit__(_Unfinished, _Unfinished(), None)
        if self._write is None or self.path is None:
            return None
        kept = self.path if finished else Path(f"{self.path}.partial")
        return kept if kept.exists() else None


class Folder:
    def __init__(self, path: Path, opener: Opener, suffix_for: Callable[[Source], str]) -> None:
        if path.exists() and not path.is_dir():
            raise InputError(f"{path} is a file, not a folder")
        self.path = path
        self.ledger = Ledger(path)
        self.suffix_for = suffix_for
        self._opener = opener
        self._open: dict[Source, File] = {}

    def write(self, source: Source, result: Result) -> None:
        if source not in self._open:
            self._open[source] = File(
                self.ledger.claim(source, self.suffix_for(source)), self._opener
            )
        self._open[source].write(result)

    def end(self, source: Source, finished: bool, run: str = "") -> Path | None:
        file = self._open.pop(source, None)
        path = file.close(finished) if file else None
        if path and finished:
            self.ledger.record(source, self.suffix_for(source), path, run)
        return path

    def abandon(self) -> list[Path | None]:
        return [self.end(source, finished=False) for source in list(self._open)]


class Outputs:
    def __init__(
        self, out: str | None, form: str | None, render: str | None, summary: str | None
    ) -> None:
        self.files: list[File] = []
        self.folders: list[Folder] = []
        self.written: list[Path] = []
        self.to_stdout = out is None
        suffix = _FORMATS[form or "jsonl"]
        if form and not (out and (_is_folder(out) or Path(out).suffix.lower() == suffix)):
            raise InputError(f"--format {form} needs --out DIR/, or a file that ends in {suffix}")
        if out is None:
            self.files.append(File(None, results_writer))
        self._add("--out", out, tuple(_FORMATS.values()), results_writer, lambda _: suffix)
        self._add("--render", render, (".mp4", *_PICTURES), picture_writer, _picture_suffix)
        self._add("--summary", summary, (".csv", ".json"), summary_writer, lambda _: ".tracks.csv")

    @property
    def by_source(self) -> bool:
        """No output mixes sources, so they can run in any order, and be skipped."""
        return not self.files

    def earlier(self) -> set[Path]:
        """What earlier runs wrote into the output folders."""
        return {path for folder in self.folders for path in folder.ledger.outputs()}

    def check(self, sources: Sequence[Source], also_read: Iterable[str | Path | None]) -> None:
        """Refuse what could not be written, or would overwrite an input."""
        inputs = [*(file for source in sources for file in source.files), *filter(None, also_read)]
        paths = [file.path for file in self.files if file.path]
        if len({path.resolve() for path in paths}) < len(paths):
            raise InputError("--out and --summary name the same file")
        for path in paths:
            for target in (path, Path(f"{path}.partial")):
                if target.exists() and any(_is_same_file(target, other) for other in inputs):
                    raise InputError(f"{target} is an input, and would be overwritten")
            suffix = path.suffix.lower()
            if len(sources) > 1 and suffix in (".txt", ".mp4", *_PICTURES):
                raise InputError(
                    f"{path} can hold one source, but there are {len(sources)}. Name a folder: DIR/"
                )
            if suffix in _PICTURES and _picture_suffix(sources[0]) != ".jpg":
                raise InputError(f"{path} can hold one photo. Use an .mp4 file or a folder: DIR/")

    def is_finished(self, source: Source, run: str) -> bool:
        return self.by_source and all(
            folder.ledger.is_finished(source, folder.suffix_for(source), run)
            for folder in self.folders
        )

    def write(self, source: Source, result: Result) -> None:
        for file in self.files:
            file.write(result)
        for folder in self.folders:
            folder.write(source, result)

    def end(self, source: Source, finished: bool, run: str) -> None:
        self.written += filter(None, [folder.end(source, finished, run) for folder in self.folders])

    def close(self, finished: bool, may_replace: bool) -> None:
        """may_replace: no source failed, so this run is at least as good as an earlier one."""
        for file in self.files:
            is_new = file.path is None or not file.path.exists()
            self.written += filter(None, [file.close(finished and (may_replace or is_new))])
        for folder in self.folders:
            self.written += filter(None, folder.abandon())

    def _add(
        self,
        option: str,
        text: str | None,
        suffixes: tuple[str, ...],
        opener: Opener,
        suffix_for: Callable[[Source], str],
    ) -> None:
        if text is None:
            return
        if _is_folder(text):
            self.folders.append(Folder(Path(text), opener, suffix_for))
        elif Path(text).suffix.lower() in suffixes:
            self.files.append(File(Path(text), opener))
        else:
            known = ", ".join(suffixes)
            raise InputError(f"{option} {text}: end it in one of {known}, or in / for a folder")


def _is_folder(text: str) -> bool:
    return text.endswith(("/", os.sep)) or (bool(text) and Path(text).is_dir())


def _picture_suffix(source: Source) -> str:
    if not source.stills:
        return ".mp4"
    return ".jpg" if len(source.files) == 1 else ".photos"


def _is_same_file(path: Path, other: str | Path) -> bool:
    try:
        return path.samefile(other)
    except OSError:  # a URL, a glob or a model's name
        return False
