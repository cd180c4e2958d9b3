"""Precision and recall as the score threshold falls."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray


@dataclass(frozen=True)
class OperatingPoint:
    """What is left after dropping the detections below `score`."""

    score: float
    precision: float
    recall: float
    f1: float


@dataclass(frozen=True, eq=False)
class Curve:
    scores: NDArray[np.float32]  # (N,), falling
    hits: NDArray[np.bool_]  # (N,)
    true_count: int

    @classmethod
    def of(cls, scores: NDArray[np.float32], hits: NDArray[np.bool_], true_count: int) -> Curve:
        order = np.argsort(-scores, kind="stable")
        return cls(scores[order], hits[order], true_count)

    @property
    def precision(self) -> NDArray[np.float64]:
        return self.hits.cumsum() / np.arange(1, len(self.hits) + 1)

    @property
    def recall(self) -> NDArray[np.float64]:
        return self.hits.cumsum() / max(self.true_count, 1)

    @property
    def envelope(self) -> NDArray[np.float64]:
        """The best precision at each point's recall or above."""
        return np.maximum.accumulate(self.precision[::-1])[::-1]

    def average_precision(self, eleven_points: bool = False) -> float:
        if not eleven_points:
            return float(self.envelope[self.hits].sum() / max(self.true_count, 1))
        # In whole numbers, since 3 * 0.1 is above 3 / 10 in floating point.
        reached = np.searchsorted(self.hits.cumsum() * 10, np.arange(11) * self.true_count)
        return float(np.append(self.envelope, 0)[reached].mean())

    def at(self, score: float) -> OperatingPoint:
        kept = int((self.scores >= np.float32(score)).sum())
        hits = int(self.hits[:kept].sum())
        f1 = 2 * hits / max(kept + self.true_count, 1)
        return OperatingPoint(score, hits / max(kept, 1), hits / max(self.true_count, 1), f1)

    def best(self) -> OperatingPoint:
        """Return the threshold with the highest F1. It cannot part equal scores."""
        if not len(self.scores):
            return self.at(0.0)
        ends = np.flatnonzero(np.append(np.diff(self.scores) != 0, True))
        f1 = self.hits.cumsum()[ends] / (ends + 1 + self.true_count)
        return self.at(float(str(self.scores[ends[f1.argmax()]])))
