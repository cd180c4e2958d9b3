"""Writing files so that a good one is never replaced by a partial one."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path


@contextmanager
def growing(path: Path) -> Iterator[Path]:
    """Yield `PATH.partial` to write to, and rename it to `path` if the block ends well.

    After an error the partial file stays, since it may hold finished work.
    """
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(path.name + ".partial")
    yield partial
    partial.replace(path)
