"""Tells the user which extra a command needs."""

from collections.abc import Iterator
from contextlib import contextmanager

from tubelet.errors import TubeletError


@contextmanager
def needs_extra(extra: str) -> Iterator[None]:
    """Wrap the imports that only work once `tubelet[extra]` is installed."""
    try:
        yield
    except ModuleNotFoundError as error:
        raise TubeletError(
            f"this needs tubelet[{extra}] ({error.name} is missing). "
            f"In the Tubelet checkout, run: pip install '.[{extra}]'"
        ) from error
