"""What `detect` shows on stderr: a bar for each running source, warnings, and a last word."""

import logging
import sys
from collections.abc import Iterator
from contextlib import contextmanager

from rich.console import Console
from rich.progress import (
    BarColumn,
    MofNCompleteColumn,
    Progress,
    ProgressColumn,
    Task,
    TaskID,
    TextColumn,
    TimeRemainingColumn,
)
from rich.table import Column
from rich.text import Text

from tubelet.media import Source


class _Rate(ProgressColumn):
    def render(self, task: Task) -> Text:
        return Text(f"{task.speed:.1f} frames/s" if task.speed else "")


class Bars(logging.Handler):
    """Log lines are printed above the bars."""

    def __init__(self, shown: bool) -> None:
        super().__init__(logging.WARNING)
        name = Column(no_wrap=True, max_width=32)
        self.progress = Progress(
            TextColumn("{task.description}", markup=False, table_column=name),
            BarColumn(),
            MofNCompleteColumn(),
            _Rate(),
            TimeRemainingColumn(),
            console=Console(stderr=True),
            refresh_per_second=4,
            transient=True,
            redirect_stdout=False,
            disable=not shown,
        )
        self._tasks: dict[Source, TaskID] = {}

    def advance(self, source: Source) -> None:
        if self.progress.disable:
            return
        if source not in self._tasks:
            name = source.name if len(source.name) <= 32 else f"…{source.name[-31:]}"
            self._tasks[source] = self.progress.add_task(name, total=source.frame_count)
        self.progress.advance(self._tasks[source])

    def end(self, source: Source) -> None:
        if source in self._tasks:
            self.progress.remove_task(self._tasks.pop(source))

    def say(self, line: str) -> None:
        self.progress.console.out(line, highlight=False)

    def emit(self, record: logging.LogRecord) -> None:
        self.say(f"{record.levelname.lower()}: {record.getMessage()}")


@contextmanager
def showing_progress(results_on_stdout: bool) -> Iterator[Bars]:
    """Bars need a terminal that results are not scrolling through."""
    bars = Bars(sys.stderr.isatty() and not (results_on_stdout and sys.stdout.isatty()))
    logger = logging.getLogger("tubelet")
    logger.addHandler(bars)
    try:
        with bars.progress:
            yield bars
    finally:
        logger.removeHandler(bars)
