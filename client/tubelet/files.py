"""Writing files so that a good one is never replaced by a partial one."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path


@contextmanager
def growing(path: Path) -> Iterator[Path]:
    """Yield `PATH.partial` to write to, and rename it to `path` if the block ends well.

    After an error the partial file stays, unless it is empty, since it may hold finished work.
    """
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(path.name + ".partial")
    try:
        yield partial
    except BaseException:
        if partial.is_file() and not partial.stat().st_size:
            partial.unlink()
        raise
    partial.replace(path)
