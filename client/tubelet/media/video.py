"""Video files and streams, read as pixels or as packets with the same numbers and times."""

import logging
from collections.abc import Callable, Iterable, Iterator
from datetime import UTC, datetime
from functools import cached_property, partial
from itertools import chain
from pathlib import Path
from threading import Event
from time import monotonic

import av

from tubelet.errors import InputError, SourceUnavailableError
from tubelet.media.container import Container
from tubelet.media.decoder import Decoded, PacketDecoder
from tubelet.media.display import Display
from tubelet.media.images import MAX_PIXELS, Pixels
from tubelet.media.names import digest
from tubelet.media.packets import forward, starting_at
from tubelet.media.pictures import picture_frame
from tubelet.media.source import Encoding, Outgoing, Source, SourceFrame, encode
from tubelet.media.timeline import Timeline
from tubelet.retry import backoff

log = logging.getLogger(__name__)

# The int is the first frame wanted.
type Reader[Item] = Callable[[Container, Timeline, int], Iterator[Item]]


class Video(Source):
    """A file or a stream. A live one reconnects by itself, and its numbers and times carry on."""

    def __init__(
        self,
        name: str,
        location: Path | str,
        fps: float | None = None,
        *,
        live: bool | None = False,
        wait: bool = False,
        driver: str | None = None,
        options: dict[str, str] | None = None,
    ) -> None:
        """live: None to ask the stream. wait: keep trying a camera that has never answered."""
        super().__init__(name, (location,) if isinstance(location, Path) else ())
        self._location, self._driver, self._options = location, driver, options
        self.origin = f"{name} {digest(str(location))}"
        self._fps = fps
        self._live = live
        self._wait = wait
        self._began: float | None = None  # when a camera first answered, by the monotonic clock
        self._time = 0.0  # of a camera's last frame
        self._closed = Event()
        self.repeatable = not isinstance(location, Path) or location.is_file()  # not a pipe

    @property
    def live(self) -> bool:
        if self._live is None:
            try:
                with self._open() as container:
                    self._live = container.endless
            except SourceUnavailableError:
                if not self._wait:
                    raise
                self._live = True
        return self._live

    @cached_property
    def frame_count(self) -> int | None:
        if self.live or not self.repeatable:
            return None
        with self._open() as container:
            duration = container.duration or 0
            frames = container.stream.frames or duration / container.period
            return round(min(frames, duration * self._fps) if self._fps else frames) or None

    def frames(self, start: int = 0) -> Iterator[SourceFrame]:
        return self._read(self._frames, start)

    def messages(
        self, start: int = 0, encoding: Encoding = "auto", local: bool = True
    ) -> Iterator[Outgoing]:
        def read(container: Container, timeline: Timeline, start: int) -> Iterator[Outgoing]:
            if container.forwardable and encoding in ("auto", "packets"):
                return self._packets(container, timeline, start)
            frames = self._frames(container, timeline, start)
            return (encode(frame, encoding, local) for frame in frames)

        return self._read(read, start)

    def close(self) -> None:
        closed, self._closed = self._closed, Event()
        closed.set()

    def _open(self) -> Container:
        return Container(self.name, self._location, self._driver, self._options)

    def _read[Item](self, reader: Reader[Item], start: int) -> Iterator[Item]:
        if self.live:
            return self._read_live(reader, start, self._closed)
        return self._read_file(reader, start)

    def _read_file[Item](self, reader: Reader[Item], start: int) -> Iterator[Item]:
        timeline = Timeline(self._fps)
        with self._open() as container:
            yield from reader(container, timeline, start)
        if not timeline.next_number:
            raise InputError(f"{self.name}: no frame could be decoded. The video is corrupt")
        if container.cut_short and not self.cut_short:
            self.cut_short = True
            log.warning(
                "%s was cut short: it ends after %d frames", self.name, timeline.next_number
            )

    def _read_live[Item](self, reader: Reader[Item], number: int, closed: Event) -> Iterator[Item]:
        delays = backoff()
        while not closed.is_set():
            try:
                with self._open() as container:
                    self._began = self._began or monotonic()
                    time = max(monotonic() - self._began, self._time + container.period)
                    timeline = Timeline(self._fps, number, time if number else 0.0)
                    for item in reader(container, timeline, 0):
                        if closed.is_set():
                            return
                        self._time = timeline.time
                        yield item
                        number, delays = timeline.next_number, backoff()
                trouble = f"{self.name}: the stream ended"
            except InputError as error:
                passing = isinstance(error, SourceUnavailableError) and self._wait
                if not passing and self._began is None:
                    raise
                trouble = str(error)
            delay = next(delays)
            log.warning("%s. Reconnecting in %.1f s", trouble, delay)
            closed.wait(delay)

    def _packets(self, container: Container, timeline: Timeline, start: int) -> Iterator[Outgoing]:
        packets = forward(container, timeline, self.live)
        return starting_at(start, packets) if start else packets

    def _frames(
        self, container: Container, timeline: Timeline, start: int
    ) -> Iterator[SourceFrame]:
        if container.forwardable:  # The server's own decoder, so that the pixels are the same.
            for decoded in _decode(self._packets(container, timeline, start)):
                assert decoded.number is not None and decoded.time is not None
                yield self._frame(decoded.number, decoded.time, partial(_pixels, decoded))
            return
        if container.holds_jpeg_files:
            yield from self._jpeg_files(container, timeline, start)
            return
        display = Display(container.format, MAX_PIXELS)
        codec = container.stream.codec_context
        codec.options = {"max_pixels": str(MAX_PIXELS)}
        for packet in chain(container.packets(), [None]):
            try:
                pictures = codec.decode(packet)
            except av.FFmpegError:
                continue  # A player passes over a damaged packet too.
            for picture in pictures:
                pts = picture.best_effort_timestamp if container.timed else None
                stamp = None if pts is None else pts * container.tick
                number, time, sampled = timeline.place(stamp, container.period)
                if sampled and number >= start:
                    yield self._frame(number, time, partial(display.rgb, picture))

    def _jpeg_files(
        self, container: Container, timeline: Timeline, start: int
    ) -> Iterator[SourceFrame]:
        """They travel as they are. Decoded and sent without loss, they would be far larger."""
        for packet in container.packets():
            stamp = None if packet.pts is None else packet.pts * container.tick
            number, time, sampled = timeline.place(stamp, container.period)
            if sampled and number >= start:
                frame = picture_frame(bytes(packet), number, time, self.name, bgr=False)
                frame.received = datetime.now(UTC) if self.live else None
                yield frame

    def _frame(self, number: int, time: float, load: Callable[[], Pixels]) -> SourceFrame:
        return SourceFrame(number, time, self.name, load, datetime.now(UTC) if self.live else None)


def _decode(packets: Iterable[Outgoing]) -> Iterator[Decoded]:
    decoder = PacketDecoder()
    for outgoing in packets:
        yield from decoder.decode(outgoing.frame)
    yield from decoder.flush()


def _pixels(decoded: Decoded) -> Pixels:
    if decoded.rgb is None:
        raise InputError(f"frame {decoded.number}: {decoded.error}")
    return decoded.rgb
