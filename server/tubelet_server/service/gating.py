"""Keeps from the detector the jobs that a session's gate can do without."""

from tubelet_server.service.job import Job
from tubelet_server.temporal import Gate


class Gatekeeper:
    """A skipped frame is filled in from the next detection, but a clip or a scene may end first.

    So the newest skipped job is kept back, pixels and all, until it is known whether another frame
    follows on from it. If none does, it goes to the detector after all.
    """

    def __init__(self, gate: Gate) -> None:
        self._gate = gate
        self._kept: Job | None = None
        self._size = (0, 0)

    @property
    def keeps_one(self) -> bool:
        return self._kept is not None

    def admit(self, job: Job) -> list[Job]:
        """Take the session's next job, and return those that may now go on, in order."""
        size, self._size = self._size, (job.width, job.height)
        if job.input is None:
            return [*self.release(), job]
        if job.cut or size != self._size or (self._kept and not self._gate.follows(job.time)):
            ready = self.release()
        else:
            ready, self._kept = [_spared(self._kept)] if self._kept else [], None
        job.sight = self._gate.judge(job.input.pixels, job.time)
        if job.sight == "skipped":
            self._kept = job
            return ready
        return [*ready, _spared(job) if job.sight == "repeated" else job]

    def release(self) -> list[Job]:
        """No frame follows on from the last: return it for the detector, if it was kept back."""
        self._gate.restart()
        kept, self._kept = self._kept, None
        if kept is None:
            return []
        kept.sight = "detected"
        return [kept]


def _spared(job: Job) -> Job:
    job.input, job.outcome = None, "ok"
    return job
