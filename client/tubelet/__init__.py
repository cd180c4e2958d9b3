"""The Tubelet SDK."""

from tubelet.detections import Detections, Result

__all__ = ["Detections", "Result"]
