"""One frame on its way through the server."""

from dataclasses import dataclass
from typing import Literal

from tubelet_server.boxes import Candidates
from tubelet_server.engine import EngineInput
from tubelet_server.temporal.frames import Sight

Outcome = Literal["ok", "invalid", "dropped"]


@dataclass(slots=True, eq=False)
class Job:
    number: int
    time: float  # seconds, in the client's clock
    received: float  # this and the other instants are `time.monotonic()`
    width: int = 0
    height: int = 0
    cut: bool = False  # a new scene begins here
    sight: Sight = "detected"

    # Until inference ends.
    input: EngineInput | None = None
    padded: tuple[int, int] = (0, 0)
    queued: float = 0.0

    # Another thread may take the job as soon as `outcome` is set, so that is set last.
    outcome: Outcome | None = None
    candidates: Candidates | None = None
    error: str = ""
    out_of_memory: bool = False  # the error is the server's, and no fault of the frame

    decode_seconds: float = 0.0
    inference_seconds: float = 0.0
    temporal_seconds: float = 0.0
    held_bytes: int = 0  # while it is inside the look-ahead
    tracked: float = 0.0  # when the temporal stage had taken it in

    def reject(self, cause: str) -> None:
        self.input = None
        self.error = cause
        self.outcome = "invalid"
