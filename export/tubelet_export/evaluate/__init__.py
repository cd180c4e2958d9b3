"""Scores detections against labels. Needs no torch."""

from tubelet_export.evaluate.curves import Curve, OperatingPoint
from tubelet_export.evaluate.evaluation import ClassScore, Evaluation, evaluate
from tubelet_export.evaluate.matching import PROTOCOLS
from tubelet_export.evaluate.tracking import Tracking

__all__ = [
    "PROTOCOLS",
    "ClassScore",
    "Curve",
    "Evaluation",
    "OperatingPoint",
    "Tracking",
    "evaluate",
]
