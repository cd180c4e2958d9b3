"""A session's settings: as keywords, checked, and as the wire's configuration."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from numbers import Integral
from typing import Literal, TypedDict, get_args

from numpy.typing import ArrayLike

from tubelet.errors import SettingsError
from tubelet.media.find import check_rates
from tubelet.media.source import Encoding, Source
from tubelet.v1 import detector_pb2 as pb

Mode = Literal["auto", "live", "archive"]
Temporal = Literal["off", "chains", "bridged"]
Reweight = Literal["avg", "max"]
Speed = Literal["exact", "balanced", "fast"]
Proposer = Callable[[str, int], ArrayLike]  # a result's source and frame -> (N, 4) boxes


class Choices(TypedDict, total=False):
    """The keywords that `detect` takes. `Settings` explains them."""

    model: str | None
    min_score: float | None
    classes: Sequence[str]
    class_min_scores: Mapping[str, float]
    candidates: bool
    bgr: bool
    encoding: Encoding
    images: bool
    timeout: float | None


class Options(Choices, total=False):
    """The keywords that `stream`, `stream_many` and `session` take."""

    temporal: Temporal | None
    reweight: Reweight | None
    lookahead: int | Literal["all"] | None
    speed: Speed
    mode: Mode
    fps: float | None
    sequence: float | None
    name: str | None
    wait_for_camera: bool
    proposals: Proposer | None


@dataclass(frozen=True)
class Settings:
    """None leaves the choice to the server and its model file."""

    model: str | None = None  # one of the server's, by name
    min_score: float | None = None
    classes: Sequence[str] = ()  # the names to return; empty means all
    class_min_scores: Mapping[str, float] = field(default_factory=dict)  # over `min_score`
    candidates: bool = False  # the boxes before NMS, with no temporal stage
    bgr: bool = False  # arrays are in OpenCV's order
    encoding: Encoding = "auto"
    images: bool = False  # results carry their frame's pixels
    timeout: float | None = None  # seconds, for the whole call
    temporal: Temporal | None = None
    reweight: Reweight | None = None
    lookahead: int | Literal["all"] | None = None  # frames
    speed: Speed = "exact"  # the others spare the detector some frames
    mode: Mode = "auto"
    fps: float | None = None  # sample at most this many frames a second
    sequence: float | None = None  # images are one clip, at this many frames a second
    name: str | None = None  # the source's, in results, logs and metrics
    wait_for_camera: bool = False  # keep trying one that has never answered
    proposals: Proposer | None = None  # for a Fast R-CNN

    def __post_init__(self) -> None:
        choices = {"temporal": Temporal, "reweight": Reweight, "speed": Speed}
        choices |= {"mode": Mode, "encoding": Encoding}
        for name, allowed in choices.items():
            if (value := getattr(self, name)) not in (None, *get_args(allowed)):
                words = ", ".join(get_args(allowed))
                raise SettingsError(f"{name} must be one of {words}, not {value!r}")
        if self.speed != "exact" and (self.candidates or self.temporal in ("off", "chains")):
            raise SettingsError(
                f"the speed {self.speed} skips frames, which only the bridged temporal stage can "
                "fill in. Use the speed exact for candidates, off and chains."
            )
        for label in (*self.classes, *self.class_min_scores):
            if not isinstance(label, str):
                raise SettingsError(
                    f"classes are given by name, such as 'person', not as {label!r}"
                )
        frames = self.lookahead
        if frames not in (None, "all") and not (
            isinstance(frames, Integral) and 0 <= int(frames) < 2**32
        ):
            raise SettingsError(f"lookahead must be a number of frames or 'all', not {frames!r}")
        for score in (self.min_score or 0, *self.class_min_scores.values()):
            if not 0 <= score <= 1:
                raise SettingsError(f"a minimum score must be from 0 to 1, not {score}")
        if self.timeout is not None and not 0 < self.timeout < 1e9:
            raise SettingsError(f"timeout must be seconds above 0, or None; not {self.timeout}")
        check_rates(self.fps, self.sequence)

    def selection(self) -> pb.Selection:
        return pb.Selection(
            min_score=self.min_score,
            classes=[self.classes] if isinstance(self.classes, str) else self.classes,
            class_min_scores=self.class_min_scores,
            candidates=self.candidates,
        )

    def config(self, source: Source) -> pb.SessionConfig:
        live = source.live if self.mode == "auto" else self.mode == "live"
        temporal, speed = ("off", "exact") if source.stills else (self.temporal, self.speed)
        config = pb.SessionConfig(
            model=self.model,
            source=source.name.encode(errors="replace").decode(),  # A path need not be Unicode.
            mode=pb.MODE_LIVE if live else pb.MODE_ARCHIVE,
            temporal=f"TEMPORAL_{temporal or 'unspecified'}".upper(),
            reweight=f"REWEIGHT_{self.reweight or 'unspecified'}".upper(),
            selection=self.selection(),
            speed=f"SPEED_{speed or 'unspecified'}".upper(),
        )
        if self.lookahead == "all":
            config.lookahead_all = True
        elif self.lookahead is not None:
            config.lookahead_frames = self.lookahead
        elif source.live and speed == "exact":
            config.lookahead_frames = 0
        return config
