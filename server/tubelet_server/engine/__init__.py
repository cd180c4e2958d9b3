"""A model file and frames in, candidate boxes out. It knows no session and no gRPC."""

from tubelet_server.engine.engine import Engine
from tubelet_server.engine.inputs import EngineInput

__all__ = ["Engine", "EngineInput"]
