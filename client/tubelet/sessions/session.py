"""One source's results, in order and once each, over as many gRPC streams as that takes."""

import logging
import math
from collections import deque
from collections.abc import Generator, Iterator
from threading import Event
from time import monotonic
from typing import Any

import grpc
import numpy as np

from tubelet.detections import Result
from tubelet.errors import (
    DeadlineError,
    InputError,
    LimitError,
    ModelError,
    ServerUnavailableError,
    SettingsError,
    TubeletError,
)
from tubelet.media.source import Outgoing, Source
from tubelet.sessions.backlog import Backlog
from tubelet.sessions.images import FileImages, SentImages
from tubelet.sessions.mailbox import Mailbox
from tubelet.sessions.replicas import Replica, Replicas, Tries
from tubelet.sessions.sender import Sender, Sent
from tubelet.sessions.settings import Settings
from tubelet.sessions.watchdog import StalledError, watched
from tubelet.sessions.wire import STATUSES, read_boxes, stage_of
from tubelet.v1 import detector_pb2 as pb

log = logging.getLogger(__name__)

_RECENT = 60  # results with tracks, sent on a resume: enough to span an object's occlusion
_STEADY = 30.0  # seconds after which a stream counts as progress, even with no result yet
_SILENCE = 30.0  # seconds that a live session waits for a result that is due
_LIVE_PAUSE = 2.0  # seconds: the longest gap between frames over which a server holds results


class Session:
    """Iterate over `results` on one thread. Any thread may `cancel` or `finish`."""

    def __init__(self, replicas: Replicas, source: Source, settings: Settings) -> None:
        self.source = source
        self.accepted: pb.Session | None = None  # what the last server settled on
        self.opened: Mailbox[None] = Mailbox()  # closes once it is accepted, or has ended
        self.complete = False  # every frame was answered
        self._replicas = replicas
        self._settings = settings
        self._stop = Event()
        self._cancelled = False
        self._call: grpc.Future | None = None
        self._backlog: Backlog | None = None
        self._images: FileImages | SentImages | None = None
        self._next_frame = 0
        self._next_track = 1
        self._stalls = 0  # streams given up on since the last answer
        self._recent: deque[pb.FrameResult] = deque(maxlen=_RECENT)

    def results(self) -> Generator[Result]:
        try:
            yield from self._attempts()
        finally:  # A run of many files keeps its sessions to its end.
            self._call = self._backlog = self._images = None
            self._recent.clear()
            self.opened.close()

    def _attempts(self) -> Iterator[Result]:
        live = self.source.live
        patience = math.inf if live and self._replicas.patience else self._replicas.patience
        tries = Tries(self._replicas, patience, self._settings.timeout, self._stop)
        while not self._stop.is_set():
            sender = self._new_sender()
            began, first = monotonic(), self._next_frame
            lost = yield from self._stream(next(tries.replicas), sender, tries.time_left())
            if self._cancelled:
                return
            if lost is None:
                if sender.failure is not None:
                    raise sender.failure
                self.complete = True
                return
            if self._next_frame > first or monotonic() - began > _STEADY:
                tries.reset()
            if live:  # What a camera saw before the outage is no longer news.
                yield from self._dropped(sender)
            # The server closed an idle session, as when a camera is down. That is no outage.
            if isinstance(lost, DeadlineError) and sender.started:
                continue
            if not tries.wait(lost) and not self._stop.is_set():
                raise lost

    def finish(self) -> None:
        """Stop reading a camera, and let the results that are due arrive."""
        self._stop.set()
        self.source.close()

    def cancel(self) -> None:
        self._cancelled = True
        self.opened.close()
        self.finish()
        if (call := self._call) is not None:
            call.cancel()

    def _new_sender(self) -> Sender:
        config = self._settings.config(self.source)
        if self._next_frame:
            config.resume.CopyFrom(pb.Resume(recent=self._recent, next_track=self._next_track))
        is_file = self.source.repeatable and not self.source.live
        if self._settings.images:
            self._images = (self._images or FileImages(self.source)) if is_file else SentImages()
        sent_images = self._images if isinstance(self._images, SentImages) else None
        return Sender(config, is_file, self._settings.proposals, sent_images)

    def _stream(
        self, replica: Replica, sender: Sender, timeout: float | None
    ) -> Generator[Result, None, TubeletError | None]:
        """Run one gRPC stream. Return None at the source's end, else why to try again."""
        connection = replica.connection
        call = replica.stub.Stream(sender.requests(), timeout, connection.metadata)
        self._call = call
        try:
            if self._cancelled:
                return None
            if (first := next(call, None)) is not None:
                self._accept(first.session)
                sender.start(iter(()) if self._stop.is_set() else self._messages(replica))
                for response in self._responses(call, sender, first.session.config):
                    self._stalls = 0
                    for answer in response.results:
                        yield self._result(answer, sender.unanswered.pop(answer.number))
        except StalledError as stalled:
            self._stalls += 1
            return ServerUnavailableError(f"{connection.address}: {stalled}")
        except grpc.RpcError as failure:
            # The error is the call itself. Its traceback would keep the source open in a cycle.
            error = self._replicas.explain(replica, failure.with_traceback(None))
            accepted = sender.started
            # The server's own deadline is for idle sessions; `Tries` raises if it was ours.
            passing = isinstance(error, ServerUnavailableError | DeadlineError)
            if passing or self._cancelled or (isinstance(error, LimitError) and not accepted):
                return error
            if not accepted and isinstance(error, InputError) and not isinstance(error, ModelError):
                raise SettingsError(str(error)) from None
            raise error from None
        finally:
            call.cancel()
            sender.stop()
            if self.source.repeatable:
                self.source.close()
        if sender.finished and not sender.unanswered:
            return None
        return ServerUnavailableError(f"{connection.address} ended the session early")

    def _responses(
        self, call: Any, sender: Sender, config: pb.SessionConfig
    ) -> Iterator[pb.StreamResponse]:
        if config.mode != pb.MODE_LIVE or not self._replicas.patience:
            return call
        # It doubles, so that a server that is only slow gets to answer in the end.
        seconds = _SILENCE * 2**self._stalls + _LIVE_PAUSE * config.lookahead_frames
        return watched(call, sender.unanswered, seconds, call.cancel)

    def _accept(self, session: pb.Session) -> None:
        if self.accepted and self.accepted.model.sha256 != session.model.sha256:
            log.warning(
                "%s: the model changed from %.12s to %.12s at frame %d",
                self.source.name,
                self.accepted.model.sha256,
                session.model.sha256,
                self._next_frame,
            )
            self._recent.clear()  # Their class ids are the old model's.
        self.accepted = session
        self.opened.close()
        self._replicas.answered = True
        self._classes = np.array(list(session.model.classes), np.str_)
        self._stage, self._model = stage_of(session.config), session.model.sha256

    def _messages(self, replica: Replica) -> Iterator[Outgoing]:
        encoding, local = self._settings.encoding, replica.connection.local
        if self.source.repeatable:
            return self.source.messages(self._next_frame, encoding, local)
        self._backlog = self._backlog or Backlog(self.source.messages(0, encoding, local))
        return self._backlog.read(self._next_frame)

    def _result(self, answer: pb.FrameResult, sent: Sent) -> Result:
        number, status = answer.number, STATUSES[answer.status]
        found = read_boxes(answer.detections, self._classes)
        self._next_frame = number + 1
        if newest := max(answer.detections.tracks, default=0):
            self._next_track = max(self._next_track, newest + 1)
            self._recent.append(answer)
        if self._backlog is not None:
            self._backlog.release(self._next_frame)
        image = None
        if self._images is not None and status == "ok":
            image = self._images.of(number)
        elif isinstance(self._images, SentImages):
            self._images.discard(number)
        return Result(
            sent.source,
            number,
            0.0 if self.source.stills else sent.time,
            answer.width,
            answer.height,
            found,
            status,
            sent.error or answer.error,
            self._stage,
            sent.received,
            image,
            self._model,
        )

    def _dropped(self, sender: Sender) -> Iterator[Result]:
        for number, sent in sorted(sender.unanswered.items()):
            yield self._result(pb.FrameResult(number=number, status=pb.FRAME_STATUS_DROPPED), sent)
