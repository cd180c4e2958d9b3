"""Runs the sources, writes their results, and decides how `detect` ends."""

import signal
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from threading import Event, Thread
from time import monotonic, sleep

from tubelet.detections import Result
from tubelet.errors import InputError, ModelError
from tubelet.media import Source
from tubelet.sessions.core import Core
from tubelet.sessions.merge import Merge, is_its_own
from tubelet.sessions.session import Session
from tubelet.sessions.settings import Settings
from tubelet.sessions.wire import Model
from tubelet_cli.detecting.ledger import fingerprint
from tubelet_cli.detecting.outputs import Outputs
from tubelet_cli.detecting.progress import Bars, showing_progress

_INTERRUPTED = 130
_GRACE_SECONDS = 3.0  # for a camera's last results, after Ctrl-C


def run(
    core: Core, sources: Sequence[Source], settings: Settings, outputs: Outputs, jobs: int
) -> int:
    """Return the exit status."""
    model = _model(core, settings)
    runs = {source: fingerprint(source, settings, model.sha256) for source in sources}
    todo = [source for source in sources if not outputs.is_finished(source, runs[source])]
    sessions = core.sessions(todo, settings)
    with showing_progress(outputs.to_stdout) as bars:
        if skipped := len(sources) - len(todo):
            bars.say(f"Skipping {_counted(skipped, 'source')} finished in an earlier run.")
        tally = _Tally(bars, model)
        try:
            with (
                Merge(sessions, jobs if outputs.by_source else 1) as merge,
                _stopping_on_signals(sessions),
            ):
                for session, result, error in merge.events:
                    source = session.source
                    if result is not None:
                        outputs.write(source, result)
                        tally.add(source, result)
                    elif error is None or is_its_own(error):
                        finished = tally.end(session, error)
                        outputs.end(
                            source, finished, runs[source] if tally.is_final(source) else ""
                        )
                    else:
                        raise error
            tally.over = not tally.interrupted
        finally:
            outputs.close(tally.over and tally.finished > 0, may_replace=not tally.failed)
            tally.report(outputs)
    if tally.interrupted:
        return _INTERRUPTED
    return int(tally.failed or tally.bad_photos)


def _model(core: Core, settings: Settings) -> Model:
    models = core.models()
    model = next((model for model in models if settings.model in (None, model.name)), None)
    if model is None:
        names = ", ".join(model.name for model in models)
        raise ModelError(f"the server has no model {settings.model!r}. It has: {names}")
    if model.needs_proposals and not settings.proposals:
        raise InputError(f"{model.name} is a Fast R-CNN: give --proposals, from tubelet propose")
    if settings.proposals and not model.needs_proposals:
        raise InputError(f"{model.name} makes its own proposals: leave out --proposals")
    return model


@contextmanager
def _stopping_on_signals(sessions: Sequence[Session]) -> Iterator[None]:
    """Ctrl-C ends the sessions, and so never lands in the middle of a write. A second one does."""
    stopped = Event()

    def stop() -> None:
        for session in sessions:
            session.finish() if session.accepted and session.source.live else session.cancel()
        sleep(_GRACE_SECONDS)
        for session in sessions:
            session.cancel()

    def handle(*_: object) -> None:
        if stopped.is_set():
            raise KeyboardInterrupt
        stopped.set()
        Thread(target=stop, daemon=True).start()

    before = {number: signal.signal(number, handle) for number in (signal.SIGINT, signal.SIGTERM)}
    try:
        yield
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)


class _Tally:
    """Counts what happened, and tells the user."""

    def __init__(self, bars: Bars, model: Model) -> None:
        self.finished = 0
        self.failed = self.bad_photos = self.interrupted = False
        self.over = False  # every source has ended by itself, or is a camera that was stopped
        self._bars = bars
        self._model = model
        self._began = monotonic()
        self._statuses: dict[Source, Counter[str]] = defaultdict(Counter)
        self._first_errors: dict[Source, str] = {}
        self._other_model: set[Source] = set()

    def add(self, source: Source, result: Result) -> None:
        self._bars.advance(source)
        self._statuses[source][result.status] += 1
        if result.model != self._model.sha256:
            self._other_model.add(source)
        if result.status == "invalid" and source.stills:
            self.bad_photos = True
            self._bars.say(f"error: {result.source}: {result.error}")
        elif result.status == "invalid":
            self._first_errors.setdefault(source, f"frame {result.frame}: {result.error}")

    def end(self, session: Session, error: BaseException | None) -> bool:
        """Return whether the source's results are whole."""
        source, statuses = session.source, self._statuses[session.source]
        self._bars.end(source)
        first = self._first_errors.get(source)
        if error is not None:
            named = isinstance(error, InputError)
            self._bars.say(f"error: {error}" if named else f"error: {source.name}: {error}")
        elif not session.complete and not source.live:
            self.interrupted = True
            return False
        elif first and not statuses["ok"]:
            self._bars.say(f"error: {source.name}: no frame could be used; {first}")
        elif not statuses["invalid"] or statuses["ok"]:
            if first:
                invalid = _counted(statuses["invalid"], "frame")
                self._bars.say(f"warning: {source.name}: {invalid} could not be used; {first}")
            self.finished += 1
            return True
        self.failed = True
        return False

    def is_final(self, source: Source) -> bool:
        """Whether a rerun has nothing to add to a finished source, and nothing to report."""
        statuses = self._statuses[source]
        flawed = statuses["dropped"] or (source.stills and statuses["invalid"])
        return source.repeatable and not (source.live or flawed or source in self._other_model)

    def report(self, outputs: Outputs) -> None:
        statuses: Counter[str] = sum(self._statuses.values(), Counter())
        if not statuses["ok"]:
            return
        seconds = monotonic() - self._began
        line = f"{_counted(statuses['ok'], 'frame')} in {seconds:.1f} s"
        line += f" ({statuses['ok'] / seconds:.1f} frames/s on {self._model.device})"
        line += f", {statuses['dropped']} dropped." if statuses["dropped"] else "."
        if len(outputs.written) > 3:
            line += f" Wrote {len(outputs.written)} files."
        elif outputs.written:
            line += f" Wrote {', '.join(map(str, outputs.written))}"
        self._bars.say(line)


def _counted(count: int, noun: str) -> str:
    return f"{count} {noun}{'s' * (count != 1)}"
