"""Takes one session's finished jobs through its temporal stage, and encodes the results."""

from collections import deque
from time import monotonic

from tubelet.errors import InputError
from tubelet.v1 import detector_pb2 as pb
from tubelet_server.boxes import Candidates
from tubelet_server.service.budget import Budget
from tubelet_server.service.job import Job
from tubelet_server.service.metrics import SessionMetrics
from tubelet_server.service.plan import Plan
from tubelet_server.service.refusal import exhausted, unavailable
from tubelet_server.temporal import Observation, Tracked
from tubelet_server.temporal.frames import NOTHING
from tubelet_server.temporal.settings import DEFAULT_LOOKAHEAD

# About what a frame inside a look-ahead costs: itself, and each of its candidate boxes.
_FRAME_BYTES, _BOX_BYTES = 1024, 32

_STATUSES = {
    "ok": pb.FRAME_STATUS_OK,
    "invalid": pb.FRAME_STATUS_INVALID,
    "dropped": pb.FRAME_STATUS_DROPPED,
}


class Answerer:
    """Returns each result as a serialised `StreamResponse`.

    Protobuf merges messages that are joined end to end, so the event loop can send several
    results as one response without encoding anything.
    """

    def __init__(self, plan: Plan, metrics: SessionMetrics, budget: Budget) -> None:
        self.held: deque[Job] = deque()  # inside the look-ahead
        self._stage = plan.stage
        self._prompt = plan.prompt
        self._metrics = metrics
        self._budget = budget
        self._last_seen: Job | None = None  # the last that was meant for the detector
        self._last_candidates: Candidates | None = None

    def push(self, job: Job) -> list[bytes]:
        if job.out_of_memory:  # an answer of "invalid" would lose a good frame for ever
            raise unavailable(f"the device has too little free memory for frame {job.number}")
        began = monotonic()
        if job.sight == "detected":
            self._last_seen, self._last_candidates = job, job.candidates
        elif self._last_seen:  # a spared frame fails with the detection that it rests on
            job.candidates = self._last_candidates if job.sight == "repeated" else None
            job.outcome, job.error = self._last_seen.outcome, self._last_seen.error
        assert job.outcome
        observation = Observation(
            time=job.time,
            candidates=job.candidates,
            status=job.sight if job.outcome == "ok" else job.outcome,
            cut=job.cut,
            size=(job.width, job.height) if job.width else None,
        )
        try:
            released = self._stage.push(observation)
            if self._prompt and job.sight != "skipped":
                released += self._stage.flush()
        except InputError as fault:
            raise exhausted(str(fault)) from fault
        boxes = len(job.candidates.scores) if job.candidates else 0
        job.candidates, job.held_bytes = None, _FRAME_BYTES + boxes * _BOX_BYTES
        self._budget.add(job.held_bytes)
        job.tracked = monotonic()
        job.temporal_seconds = job.tracked - began
        self.held.append(job)
        # Only a long look-ahead that is still filling gives way. Other sessions go on.
        if not released and self._budget.full and len(self.held) > DEFAULT_LOOKAHEAD:
            raise exhausted(
                f"the server cannot hold a look-ahead past frame {job.number} (--max-held-mb). "
                "Use a shorter one."
            )
        return [self._answer(tracked, job.tracked) for tracked in released]

    def flush(self) -> list[bytes]:
        released = self._stage.flush()
        now = monotonic()
        return [self._answer(tracked, now) for tracked in released]

    def close(self) -> None:
        self._budget.free(sum(job.held_bytes for job in self.held))
        self.held.clear()

    def _answer(self, tracked: Tracked, now: float) -> bytes:
        job = self.held.popleft()
        self._budget.free(job.held_bytes)
        if job.sight == "skipped":  # it rests on the next detection too
            after = next((later for later in self.held if later.sight != "skipped"), job)
            if after.outcome != "ok":
                job.outcome, job.error = after.outcome, after.error
        assert job.outcome
        if job.outcome == "invalid":
            tracked = NOTHING
        work = job.decode_seconds + job.inference_seconds + job.temporal_seconds
        timing = {
            "decode": job.decode_seconds,
            "queue": max(job.tracked - job.received - work, 0.0),
            "inference": job.inference_seconds,
            "temporal": job.temporal_seconds,
            "lookahead": now - job.tracked,
            "total": now - job.received,
        }
        self._metrics.answered(job.outcome, timing, spared=job.sight != "detected")
        response = pb.StreamResponse()
        response.results.add(
            number=job.number,
            time=job.time,
            width=job.width,
            height=job.height,
            status=_STATUSES[job.outcome],
            error=job.error,
            detections={
                "boxes": tracked.boxes.ravel().tolist(),
                "scores": tracked.scores.tolist(),
                "class_ids": tracked.classes.tolist(),
                "tracks": tracked.tracks.tolist(),
                "interpolated": tracked.interpolated.tolist(),
            },
            timing=timing,
        )
        return response.SerializeToString()
