"""A session's temporal settings, and the defaults that `tubelet tune` stores in a model file."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, fields
from typing import Any, Literal, get_args

from tubelet.detections import DEFAULT_MIN_SCORE
from tubelet.errors import InputError, ModelError
from tubelet_server.model_file import ModelInfo, Thresholds

Method = Literal["off", "chains", "bridged", "candidates"]
Reweight = Literal["avg", "max"]

DEFAULT_LOOKAHEAD = 30
LONGEST_PAUSE = 10.0  # seconds between two detected frames, past which nothing is linked


@dataclass(frozen=True)
class Tuning:
    """The contents of `ModelInfo.temporal`. Classes that are not named take the defaults."""

    link_iou: float = 0.5  # chains: boxes in neighbouring frames link above this
    suppress_iou: float = 0.3  # chains: a chain takes boxes out of the pool above this
    max_gap: float = 3.0  # bridged: seconds for which an object may go unseen
    smoothing: float = 0.4  # bridged: seconds on each side of a box that steady it
    # By method, then by class name. The methods score differently, so each is tuned by itself.
    reweight: Mapping[str, Mapping[str, Reweight]] = field(default_factory=dict)
    min_scores: Mapping[str, Mapping[str, float]] = field(default_factory=dict)

    def __post_init__(self) -> None:
        for name in ("link_iou", "suppress_iou"):
            _check_range(name, getattr(self, name), 0.01, 1)
        for name in ("max_gap", "smoothing"):
            _check_range(name, getattr(self, name), 0, LONGEST_PAUSE)
        for choices in self.reweight.values():
            for choice in choices.values():
                _check_choice("reweight", choice, Reweight)
        for scores in self.min_scores.values():
            for name, score in scores.items():
                _check_range(f"the minimum score for {name}", score, 0, 1)

    @classmethod
    def stored_in(cls, info: ModelInfo) -> Tuning:
        """Read a model file's tuning, passing over what a later release may have added."""
        known = {entry.name for entry in fields(cls)}
        try:
            return cls(**{name: value for name, value in info.temporal.items() if name in known})
        except (AttributeError, TypeError, InputError) as error:
            raise ModelError(
                f"the model's temporal settings are corrupt ({error}). Tune or export it again."
            ) from error


@dataclass(frozen=True)
class TemporalSettings:
    class_names: tuple[str, ...]
    method: Method = "bridged"
    reweight: Reweight | None = None  # None: as tuned for the class, else "avg"
    lookahead: int | None = DEFAULT_LOOKAHEAD  # frames; None holds the whole clip
    min_score: float | None = None  # None: as tuned for the class, else the default
    classes: tuple[str, ...] = ()  # the names to return; empty means all
    class_min_scores: Mapping[str, float] = field(default_factory=dict)  # over `min_score`
    thresholds: Thresholds = field(default_factory=Thresholds)
    tuning: Tuning = field(default_factory=Tuning)

    def __post_init__(self) -> None:
        _check_choice("temporal", self.method, Method)
        if self.reweight is not None:
            _check_choice("reweight", self.reweight, Reweight)
        if self.lookahead is not None and not (
            isinstance(self.lookahead, int) and self.lookahead >= 0
        ):
            raise InputError(f"the look-ahead must be 0 or more frames, not {self.lookahead!r}")
        if self.min_score is not None:
            _check_range("the minimum score", self.min_score, 0, 1)
        for name in (*self.classes, *self.class_min_scores):
            if name not in self.class_names:
                known = ", ".join(self.class_names)
                raise InputError(f"the model has no class {name!r}. Its classes are: {known}.")
        for name, score in self.class_min_scores.items():
            _check_range(f"the minimum score for {name}", score, 0, 1)

    @classmethod
    def for_model(
        cls, info: ModelInfo, *, classes: Iterable[str] = (), **chosen: Any
    ) -> TemporalSettings:
        """Combine a session's choices, named as the fields are, with the model file's defaults."""
        return cls(
            info.classes,
            classes=tuple(classes),
            thresholds=info.thresholds,
            tuning=Tuning.stored_in(info),
            **chosen,
        )

    def reweight_for(self, name: str) -> Reweight:
        return self.reweight or self.tuning.reweight.get(self.method, {}).get(name, "avg")

    def min_score_for(self, name: str) -> float:
        """Return the score that a box of this class must reach: infinite if it is not wanted."""
        if self.classes and name not in self.classes:
            return float("inf")
        if name in self.class_min_scores:
            return self.class_min_scores[name]
        if self.min_score is not None:
            return self.min_score
        if self.method == "candidates":
            return 0.0
        return self.tuning.min_scores.get(self.method, {}).get(name, DEFAULT_MIN_SCORE)


def _check_range(name: str, value: float, low: float, high: float) -> None:
    if not low <= value <= high:
        raise InputError(f"{name} must be from {low:g} to {high:g}, not {value:g}")


def _check_choice(name: str, value: str, choices: Any) -> None:
    if value not in get_args(choices):
        raise InputError(f"{name} must be one of {', '.join(get_args(choices))}, not {value!r}")
