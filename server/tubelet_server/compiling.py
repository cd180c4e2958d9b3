"""Numba compilation for the box and temporal code, with a disk cache that cannot go stale."""

import zlib
from collections.abc import Callable
from pathlib import Path
from typing import Any, cast

import numba
from numba.extending import register_jitable

_PACKAGE = Path(__file__).parent
_SOURCES = [_PACKAGE / "boxes.py", *sorted(_PACKAGE.glob("temporal/*.py"))]
_CHECKSUM = zlib.crc32(b"".join(path.read_bytes() for path in _SOURCES))


def compiled_part[Function: Callable[..., Any]](function: Function) -> Function:
    """Mark a function that only compiled code calls. With no Python wrapper, it compiles sooner."""
    return register_jitable(error_model="numpy", no_cfunc_wrapper=True, forceinline=True)(function)


def compiled[Function: Callable[..., Any]](function: Function) -> Function:
    """Compile on first use, without the GIL, and with NumPy's rules for division by zero."""
    # Numba watches only the function's own file, and would miss a change to a helper in another.
    # It names cache files after the function, so the name carries a checksum of them all.
    function.__qualname__ += f"_{_CHECKSUM:08x}"
    options: dict[str, Any] = {"nogil": True, "error_model": "numpy", "no_cfunc_wrapper": True}
    try:
        return cast(Function, numba.njit(function, cache=True, **options))
    except RuntimeError:  # no folder is writable, as in a read-only container
        return cast(Function, numba.njit(function, **options))
