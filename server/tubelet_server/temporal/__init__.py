"""Candidate boxes in, tracked detections out. Knows no model, no session and no gRPC."""

from tubelet_server.temporal.chains import CHAIN_STATISTICS, chain_statistics
from tubelet_server.temporal.cuts import CutDetector
from tubelet_server.temporal.frames import Observation, Tracked
from tubelet_server.temporal.gate import Gate
from tubelet_server.temporal.settings import TemporalSettings
from tubelet_server.temporal.stage import TemporalStage, warm_up

__all__ = [
    "CHAIN_STATISTICS",
    "CutDetector",
    "Gate",
    "Observation",
    "TemporalSettings",
    "TemporalStage",
    "Tracked",
    "chain_statistics",
    "warm_up",
]
