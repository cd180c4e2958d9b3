"""Builds, trains, compresses, exports and evaluates detectors."""

from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from tubelet_export.exporting import export

__all__ = ["export"]


def __getattr__(name: str) -> Any:
    """Import torch only for those who export: evaluating and tuning work without it."""
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    from tubelet_export.exporting import export

    return export
