"""The sending half of one gRPC stream. gRPC runs it on a thread of its own."""

from collections.abc import Iterator
from datetime import datetime
from threading import Event, Lock
from typing import NamedTuple

from tubelet.media.source import Outgoing
from tubelet.sessions.images import SentImages
from tubelet.sessions.settings import Proposer
from tubelet.sessions.wire import flat_proposals
from tubelet.v1 import detector_pb2 as pb

# A message costs more CPU than reading a video packet does, so files send many frames in each.
_BATCH_FRAMES, _BATCH_BYTES = 32, 1 << 20


class Sent(NamedTuple):
    """What a frame's result needs that the server does not know."""

    time: float
    source: str
    received: datetime | None
    error: str


class Sender:
    def __init__(
        self,
        config: pb.SessionConfig,
        batched: bool,
        proposals: Proposer | None,
        images: SentImages | None,
    ) -> None:
        """batched: only for sources that never wait, since a frame waits for its batch to fill."""
        self.unanswered: dict[int, Sent] = {}  # by frame number
        self.started = False  # the server has accepted the session
        self.finished = False  # the source has ended, well or with `failure`
        self.failure: BaseException | None = None
        self._config = config
        self._batch_frames = _BATCH_FRAMES if batched else 1
        self._proposals = proposals
        self._images = images
        self._messages: Iterator[Outgoing] = iter(())
        self._go = Event()
        self._stopped = False
        self._lock = Lock()

    def start(self, messages: Iterator[Outgoing]) -> None:
        """Begin on the frames. Until the server accepts the session, no source is touched."""
        self.started, self._messages = True, messages
        self._go.set()

    def stop(self) -> None:
        """After this, `unanswered` does not grow."""
        with self._lock:
            self._stopped = True
        self._go.set()

    def requests(self) -> Iterator[pb.StreamRequest]:
        yield pb.StreamRequest(config=self._config)
        self._go.wait()
        messages, self._messages = self._messages, iter(())  # The source closes with this thread.
        batch: list[pb.Frame] = []
        size = 0
        try:
            for outgoing in messages:
                if not self._note(outgoing):
                    return
                batch.append(outgoing.frame)
                size += outgoing.size
                if len(batch) >= self._batch_frames or size >= _BATCH_BYTES:
                    yield pb.StreamRequest(frames=batch)
                    batch, size = [], 0
        except GeneratorExit:
            raise
        except BaseException as error:  # The reader raises it, after the results that are due.
            self.failure = error
        self.finished = True
        if batch:
            yield pb.StreamRequest(frames=batch)

    def _note(self, outgoing: Outgoing) -> bool:
        frame = outgoing.frame
        answered = not frame.packet.decode_only
        if answered and self._proposals and not frame.proposals:
            frame.proposals.extend(flat_proposals(self._proposals(outgoing.source, frame.number)))
        with self._lock:
            if self._stopped:
                return False
            if answered:
                sent = Sent(frame.time, outgoing.source, outgoing.received, outgoing.error)
                self.unanswered[frame.number] = sent
            if self._images is not None:
                self._images.sent.append(frame)
        return True
