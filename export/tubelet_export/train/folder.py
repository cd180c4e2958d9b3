"""A run's folder: its checkpoints, and whether a command may carry on from them."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from tubelet.errors import InputError
from tubelet_export.model.saved import is_tubelet_checkpoint
from tubelet_export.model.weights_file import load_tensors
from tubelet_export.train.recipe import Recipe

_ELSEWHERE = "Give another --out for a new run."


@dataclass
class Position:
    """How far a run has come."""

    step: int = 0  # the steps that are done
    validated: int = 0  # the step after which it last validated
    best_map: float | None = None
    best_step: int = 0


class RunFolder:
    def __init__(self, path: Path) -> None:
        self.path = path
        self.last = path / "last.pt"  # with all that resuming needs
        self.best = path / "best.pt"  # the detector alone
        self.cache = path / "cache"
        self.pictures = path / "pictures"
        self.curves = path / "tensorboard"

    @contextmanager
    def locked(self) -> Iterator[None]:
        self.path.mkdir(parents=True, exist_ok=True)
        lock = FileLock(self.path / ".lock", timeout=0)
        try:
            lock.acquire()
        except Timeout:
            raise InputError(f"another run is training in {self.path}. {_ELSEWHERE}") from None
        try:
            yield
        finally:
            lock.release()

    def earlier_run(self, recipe: Recipe) -> dict[str, Any] | None:
        """Return the checkpoint to resume, if there is one. Refuse to overwrite any other."""
        saved = load_tensors(self.last) if self.last.exists() else None
        if saved is None and not self.best.exists():
            return None
        if saved is None or not is_tubelet_checkpoint(saved, self.last) or "run" not in saved:
            raise InputError(f"{self.path} holds a checkpoint, but no run to resume. {_ELSEWHERE}")
        before, now = saved["run"]["recipe"], recipe.lasting()
        free = {"precision"}
        if recipe.schedule.schedule == "joint" and now["steps"] >= saved["run"]["position"]["step"]:
            free.add("steps")
        changed = [
            f"{name} = {before[name]!r}, not {now[name]!r}"
            for name in now
            if name not in free and before.get(name, now[name]) != now[name]
        ]
        if changed:
            raise InputError(
                f"{self.path} holds a run with {'; '.join(changed[:3])}. "
                f"Repeat its settings to resume it. {_ELSEWHERE}"
            )
        return dict(saved)

    def check_same_data(self, earlier: dict[str, Any], digest: str) -> None:
        if earlier["run"]["data"] != digest:
            raise InputError(
                f"{self.path} holds a run on other labels or proposals. To build on it, use "
                f"--init {self.last} with another --out."
            )
