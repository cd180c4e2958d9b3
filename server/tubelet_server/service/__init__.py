"""The gRPC server: sessions, fair batching, limits, access and metrics.

To read the core, follow a frame: `detector.py` takes it off the wire, `session.py` moves it
along, `frames.py` decodes it, `batcher.py` gives it to the engine, and `results.py` answers it.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from tubelet_server.service.settings import Access, Limits, ServerSettings

if TYPE_CHECKING:
    from tubelet_server.service.server import Server, running_server

__all__ = ["Access", "Limits", "Server", "ServerSettings", "running_server"]


def __getattr__(name: str) -> Any:
    # The server loads on use, so that `tubelet --help` can show the settings' defaults at once.
    if name in __all__:
        return getattr(import_module(f"{__name__}.server"), name)
    raise AttributeError(name)
