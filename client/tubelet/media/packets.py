"""Turns a container's packets into wire frames, without decoding them."""

import heapq
from collections import deque
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from datetime import UTC, datetime

import av

from tubelet.media.container import Container
from tubelet.media.decoder import MAX_REORDER
from tubelet.media.source import Outgoing
from tubelet.media.timeline import Timeline
from tubelet.v1 import detector_pb2 as pb
from tubelet.v1.video_pb2 import VideoFormat

_MAX_RUN_UP = 1000  # packets held while looking for the keyframe that a start needs


@dataclass(slots=True)
class _Held:
    outgoing: Outgoing
    placed: bool


def forward(container: Container, timeline: Timeline, live: bool) -> Iterator[Outgoing]:
    """Yield packets in decode order, each with its number and time in display order.

    A packet is held until enough later ones have been seen to tell its place.
    """
    depth = container.stream.codec_context.reorder_depth if live else MAX_REORDER
    held: deque[_Held] = deque()  # decode order
    unplaced: list[tuple[int, int, bool, _Held]] = []  # a heap, by presentation time
    form: VideoFormat | None = container.format

    def place_all_but(keep: int) -> Iterator[Outgoing]:
        while len(unplaced) > keep:
            pts, _, timed, entry = heapq.heappop(unplaced)
            frame = entry.outgoing.frame
            stamp = pts * container.tick if timed else None
            frame.number, frame.time, sampled = timeline.place(stamp, container.period)
            frame.packet.decode_only = not sampled
            entry.placed = True
        while held and held[0].placed:
            yield held.popleft().outgoing

    pts = 0
    for serial, packet in enumerate(_from_first_keyframe(container.packets())):
        if packet.is_keyframe:  # All before it is shown before it, even if the clock jumps.
            yield from place_all_but(0)
        if packet.has_sidedata("new_extradata"):
            form = container.format
            form.extradata = bytes(packet.get_sidedata("new_extradata"))
        frame = pb.Frame()
        frame.packet.data = bytes(packet)
        frame.packet.keyframe = packet.is_keyframe
        if form is not None:
            frame.packet.format.CopyFrom(form)
            form = None
        received = datetime.now(UTC) if live else None
        outgoing = Outgoing(frame, container.name, packet.size, received)
        held.append(_Held(outgoing, placed=packet.is_discard))
        if packet.is_discard:  # outside the edit list
            frame.packet.decode_only = True
        else:
            pts = pts if packet.pts is None else packet.pts
            heapq.heappush(unplaced, (pts, serial, packet.pts is not None, held[-1]))
        yield from place_all_but(depth)
    yield from place_all_but(0)


def _from_first_keyframe(packets: Iterator[av.Packet]) -> Iterator[av.Packet]:
    """Leave out what depends on packets from before the stream was joined."""
    keyframe = next((packet for packet in packets if packet.is_keyframe), None)
    if keyframe is None:
        return
    yield keyframe
    for packet in packets:
        if packet.is_keyframe or None in (packet.pts, keyframe.pts) or packet.pts >= keyframe.pts:  # type: ignore[operator]
            yield packet
            break
    yield from packets


def starting_at(start: int, messages: Iterable[Outgoing]) -> Iterator[Outgoing]:
    """Ask for frames from `start` on, after the run-up from the keyframe that they need."""
    run_up: list[Outgoing] = []
    form = None
    begun = False
    for outgoing in messages:
        frame, packet = outgoing.frame, outgoing.frame.packet
        if frame.number < start:
            packet.decode_only = True
        if begun:
            yield outgoing
            continue
        if packet.HasField("format"):
            form = packet.format
        # In an open group, frames shown just before a keyframe need the group before it too.
        if packet.keyframe and frame.number <= start and form is not None:
            run_up.clear()
            packet.format.MergeFrom(form)
        run_up.append(outgoing)
        if frame.number >= start or len(run_up) > _MAX_RUN_UP:
            begun = True
            yield from run_up
            run_up.clear()
