"""The Tubelet SDK.

from tubelet import Client

with Client("localhost:50051") as client:
    for result in client.stream("video.mp4"):
        print(result.frame, result.detections.boxes, result.detections.labels)
"""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from tubelet.async_client import AsyncClient
    from tubelet.client import Client
    from tubelet.detections import Detections, Result
    from tubelet.errors import TubeletError
    from tubelet.media import Renderer
    from tubelet.tracks import Track, TrackSummary

__all__ = [
    "AsyncClient",
    "Client",
    "Detections",
    "Renderer",
    "Result",
    "Track",
    "TrackSummary",
    "TubeletError",
]

# Loaded on first use, so that `tubelet --help` does not wait for NumPy, gRPC and FFmpeg.
_MODULES = {
    "AsyncClient": "async_client",
    "Client": "client",
    "Detections": "detections",
    "Renderer": "media",
    "Result": "detections",
    "Track": "tracks",
    "TrackSummary": "tracks",
    "TubeletError": "errors",
}


def __getattr__(name: str) -> object:
    if name not in _MODULES:
        raise AttributeError(f"module 'tubelet' has no attribute {name!r}")
    return getattr(import_module(f"tubelet.{_MODULES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
