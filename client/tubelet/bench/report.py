"""A benchmark's outcome, as JSON and as tables."""

from dataclasses import asdict, dataclass
from typing import Any

from rich import box
from rich.console import Console
from rich.table import Table

from tubelet.bench.trial import Trial, Workload
from tubelet.v1 import detector_pb2 as pb


@dataclass(frozen=True)
class Report:
    model: pb.Model
    workload: Workload
    trials: list[Trial]

    @property
    def best(self) -> Trial | None:
        passed = (trial for trial in self.trials if trial.passed)
        return max(passed, key=lambda trial: trial.cameras, default=None)

    def as_json(self) -> dict[str, Any]:
        model, workload = self.model, self.workload
        return {
            "cameras": self.best.cameras if self.best else 0,
            "fps": workload.fps,
            "p99_ms": 1000 * workload.p99,
            "seconds": workload.seconds,
            "temporal": _chosen(pb.Temporal.Name(workload.config.temporal), "bridged"),
            "speed": _chosen(pb.Speed.Name(workload.config.speed), "exact"),
            "model": {"name": model.name, "sha256": model.sha256, "device": model.device},
            "content": workload.clip.kind,
            "bytes_per_frame": workload.clip.bytes_per_frame,
            "notes": self._notes(),
            "trials": [asdict(trial) for trial in self.trials],
        }

    def print(self, console: Console) -> None:
        trials = sorted(self.trials, key=lambda trial: trial.cameras)
        table = _table("cameras", "frames/s", "p50 ms", "p99 ms", "late", "dropped", "lost", "")
        for trial in trials:
            missed = trial.late, trial.dropped, trial.invalid + trial.unanswered
            table.add_row(
                str(trial.cameras),
                f"{trial.frames_per_second:.1f}",
                *map(_milliseconds, trial.latency_ms.values()),
                *(f"{count / trial.frames:.1%}" for count in missed),
                "pass" if trial.passed else "fail",
            )
        console.print(table)

        shown = self.best or trials[0]
        table = _table(f"in the server, with {_cameras(shown.cameras)}", "p50 ms", "p99 ms")
        for stage, figures in shown.stages_ms.items():
            table.add_row(stage, *map(_milliseconds, figures.values()))
        console.print(table)

        verdict = "passed" if shown.passed else "failed"
        answer = (
            f"{_cameras(shown.cameras)} at {self.workload.fps:g} frames/s {verdict} a p99 of "
            f"{1000 * self.workload.p99:g} ms ({self.model.name} on {self.model.device})."
        )
        for line in (*self._notes(), answer):
            console.print(line, markup=False, highlight=False, soft_wrap=True)

    def _notes(self) -> list[str]:
        notes = []
        failed = [trial for trial in self.trials if not trial.passed]
        first = min(failed, key=lambda trial: trial.cameras, default=None)
        if self.workload.clip.reordered:
            notes.append(
                "This video has B-frames, so the latency includes their wait for later packets. "
                "Most cameras send none: replay a recording from yours, or use --encoding jpeg."
            )
        if first and first.refused_cameras:
            notes.append("The server was full: see its --max-sessions and --max-queued-mb.")
        if first and (first.send_lag_ms["p99"] or 0) > 1000 * self.workload.p99 / 4:
            notes.append(
                f"With {_cameras(first.cameras)}, frames left up to {first.send_lag_ms['p99']:.0f} "
                "ms late (p99), so the limit may lie in this machine or the network."
            )
        return notes


def _table(*headings: str) -> Table:
    table = Table(box=box.SIMPLE_HEAD)
    for heading in headings:
        table.add_column(heading, justify="right")
    return table


def _milliseconds(value: float | None) -> str:
    return "-" if value is None else f"{value:.1f}"


def _chosen(name: str, default: str) -> str:
    return name.partition("_")[2].lower().replace("unspecified", default)


def _cameras(count: int) -> str:
    return f"{count} camera" + "s" * (count != 1)
