"""Remembers which source each file in an output folder is for, and whether it was finished."""

import hashlib
import json
import re
from dataclasses import asdict, replace
from itertools import count
from pathlib import Path

from tubelet.media import Source
from tubelet.sessions.settings import Settings
from tubelet_cli.detecting.inputs import SavedProposals

LEDGER = ".tubelet-runs"  # JSON lines; the last one about a file counts
_LONGEST_STEM = 48  # characters, which may take four bytes each


def fingerprint(source: Source, settings: Settings, model: str) -> str:
    """Changes whenever the results could: with the input, the settings or the model's hash."""
    files = list(source.files)
    if isinstance(settings.proposals, SavedProposals):
        files.append(settings.proposals.path)
    states = [
        (file.name, (s := file.stat()).st_size, s.st_mtime_ns) for file in files if file.exists()
    ]
    chosen = asdict(
        replace(settings, proposals=None, model=None, images=False, wait_for_camera=False)
    )
    # Defaults are left out, so that a release that adds a setting does not redo finished work.
    defaults = asdict(Settings())
    changed = {key: value for key, value in chosen.items() if value not in ([], defaults[key])}
    return hashlib.sha256(json.dumps([model, changed, states], sort_keys=True).encode()).hexdigest()


class Ledger:
    """A file is only ever replaced by a newer result for the same source."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._file = folder / LEDGER
        self._entries: dict[tuple[str, str], tuple[str, str]] = {}  # source, suffix: file, run
        self._taken: set[str] = set()  # without case, as some file systems are
        self._written: set[str] = set()
        if folder.is_dir():
            self._taken = {
                path.name.removesuffix(".partial").casefold() for path in folder.iterdir()
            }
        for line in self._file.read_bytes().splitlines() if self._file.is_file() else []:
            try:
                entry = json.loads(line)
                name = Path(entry["file"]).name
                self._entries[entry["source"], entry["suffix"]] = name, entry["run"]
            except ValueError, KeyError, TypeError:
                continue  # torn by a kill: that source is run again
            self._taken.add(name.casefold())
            self._written.add(name)

    def outputs(self) -> set[Path]:
        """All that any run has written here, with links resolved."""
        return {self._folder.resolve() / name for name in self._written}

    def is_finished(self, source: Source, suffix: str, run: str) -> bool:
        name, last_run = self._entries.get((_identity(source), suffix), ("", ""))
        return last_run == run and (self._folder / name).exists()

    def claim(self, source: Source, suffix: str) -> Path:
        """Return the source's file. A camera gets a new one each time, since its past is gone."""
        known = self._entries.get((_identity(source), suffix))
        if known and source.repeatable and not source.live:
            name = known[0]
        else:
            stem = _stem(source)
            names = (f"{stem}{f'-{n}' if n > 1 else ''}{suffix}" for n in count(1))
            name = next(name for name in names if name.casefold() not in self._taken)
            self._taken.add(name.casefold())
        self.record(source, suffix, self._folder / name, run="")
        return self._folder / name

    def record(self, source: Source, suffix: str, path: Path, run: str) -> None:
        identity = _identity(source)
        self._entries[identity, suffix] = path.name, run
        self._folder.mkdir(parents=True, exist_ok=True)
        with self._file.open("a") as file:
            entry = {"source": identity, "suffix": suffix, "file": path.name, "run": run}
            print(json.dumps(entry), file=file)


def _identity(source: Source) -> str:
    """The same from any working directory."""
    if len(source.files) == 1:
        return str(source.files[0].resolve())
    return str(Path(source.name).resolve()) if source.files else source.origin


def _stem(source: Source) -> str:
    path = Path(source.name)
    if source.files == (path,):
        # MOTChallenge and its like name the folder, and give each file in it the same name.
        named = path.resolve().parent if path.with_name("seqinfo.ini").is_file() else path
        stem = named.stem if named is path else named.name
    elif source.files and path.is_dir():
        stem = path.resolve().name
    else:
        stem = source.name.partition("://")[2] or source.name
    return re.sub(r'[\x00-\x1f/\\:*?"<>|]+', "_", stem)[-_LONGEST_STEM:].strip("._ ") or "source"
