"""Checks a session's configuration, and fills in its defaults."""

import math
from dataclasses import dataclass

import grpc
import numpy as np

from tubelet.errors import InputError
from tubelet.media.names import without_secrets
from tubelet.v1 import detector_pb2 as pb
from tubelet_server.engine import Engine
from tubelet_server.service.refusal import Refusal, invalid
from tubelet_server.service.settings import Limits
from tubelet_server.temporal import Gate, TemporalSettings, TemporalStage, Tracked
from tubelet_server.temporal.gate import PACES, Speed
from tubelet_server.temporal.settings import DEFAULT_LOOKAHEAD

MAX_SOURCE_LENGTH = 4096
MAX_RECENT_RESULTS = 1024
MAX_TRACK = 1 << 62

_METHODS = {pb.TEMPORAL_OFF: "off", pb.TEMPORAL_CHAINS: "chains", pb.TEMPORAL_BRIDGED: "bridged"}
_REWEIGHTS = {pb.REWEIGHT_UNSPECIFIED: None, pb.REWEIGHT_AVG: "avg", pb.REWEIGHT_MAX: "max"}
_SPEEDS: dict[int, Speed] = {pb.SPEED_BALANCED: "balanced", pb.SPEED_FAST: "fast"}


@dataclass(frozen=True)
class Plan:
    engine: Engine
    config: pb.SessionConfig  # as the client is told it
    stage: TemporalStage
    gate: Gate | None
    prompt: bool  # results wait only for the detection that fills in a skipped frame
    last_shown: pb.FrameResult | None  # the number and time that a resumed session follows

    @property
    def live(self) -> bool:
        return self.config.mode == pb.MODE_LIVE

    @property
    def mode(self) -> str:
        return "live" if self.live else "archive"

    @property
    def tracks(self) -> bool:
        return self.config.temporal != pb.TEMPORAL_OFF


def make_plan(asked: pb.SessionConfig, engines: dict[str, Engine], limits: Limits) -> Plan:
    engine = engines.get(asked.model or next(iter(engines)))
    if engine is None:
        raise Refusal(
            grpc.StatusCode.NOT_FOUND,
            f"there is no model {asked.model[:100]!r}. This server has: {', '.join(engines)}",
        )
    config = _with_defaults(asked, limits)
    config.model = engine.model.name
    selection, info = config.selection, engine.model.info
    lookahead, gate = None if config.lookahead_all else config.lookahead_frames, None
    if speed := _SPEEDS.get(config.speed):
        if lookahead and lookahead > 1:
            lookahead -= 1  # the frame that the gate keeps back counts towards it
            gate = Gate(speed, longest_run=lookahead)
        else:
            gate = Gate(speed, longest_run=math.inf if lookahead is None else 0)
    try:
        settings = TemporalSettings.for_model(
            info,
            method="candidates" if selection.candidates else _METHODS[config.temporal],
            reweight=_REWEIGHTS[config.reweight],
            lookahead=lookahead,
            min_score=selection.min_score if selection.HasField("min_score") else None,
            classes=tuple(selection.classes),
            class_min_scores=dict(selection.class_min_scores),
        )
        recent, next_track = _resumed(asked.resume, len(info.classes))
        stage = TemporalStage(settings, recent=recent, next_track=next_track)
    except InputError as fault:
        raise invalid(str(fault)) from fault
    last = asked.resume.recent[-1] if recent else None
    prompt = bool(gate) and config.mode == pb.MODE_LIVE and not asked.WhichOneof("lookahead")
    shown = last and pb.FrameResult(number=last.number, time=last.time)
    return Plan(engine, config, stage, gate, prompt, shown)


def describe(engine: Engine) -> pb.Model:
    model, info = engine.model, engine.model.info
    return pb.Model(
        name=model.name,
        sha256=model.sha256,
        classes=info.classes,
        device=engine.device,
        min_size=info.preprocessing.min_size,
        max_size=info.preprocessing.max_size,
        architecture=info.architecture,
        needs_proposals=info.needs_proposals,
    )


def _with_defaults(asked: pb.SessionConfig, limits: Limits) -> pb.SessionConfig:
    kinds = {"mode": pb.Mode, "temporal": pb.Temporal, "reweight": pb.Reweight, "speed": pb.Speed}
    for name, kind in kinds.items():
        if getattr(asked, name) not in kind.values():
            raise invalid(f"this server knows no {name} {getattr(asked, name)}")
    live = asked.mode == pb.MODE_LIVE
    config = pb.SessionConfig(
        source=_without_secrets(asked.source),
        mode=asked.mode or pb.MODE_ARCHIVE,
        temporal=asked.temporal or pb.TEMPORAL_BRIDGED,
        reweight=asked.reweight,
        selection=asked.selection,
        speed=asked.speed or pb.SPEED_EXACT,
    )
    speed = _SPEEDS.get(config.speed)
    if speed and (asked.selection.candidates or config.temporal != pb.TEMPORAL_BRIDGED):
        raise invalid(
            f"the speed {speed} skips frames, which only the bridged temporal stage can fill in"
        )
    if asked.selection.candidates or asked.temporal == pb.TEMPORAL_OFF:
        config.temporal, config.lookahead_frames = pb.TEMPORAL_OFF, 0
    elif asked.lookahead_all:
        if live:
            raise invalid("a live session has no end to look ahead to: give a number of frames")
        config.lookahead_all = True
    elif asked.HasField("lookahead_frames"):
        if asked.lookahead_frames > limits.lookahead:
            raise invalid(
                f"a look-ahead of {asked.lookahead_frames} frames is past this server's limit of "
                f"{limits.lookahead} (--max-lookahead)"
            )
        config.lookahead_frames = asked.lookahead_frames
    else:
        for_cameras = PACES[speed].live_lookahead if speed else 0
        config.lookahead_frames = min(for_cameras if live else DEFAULT_LOOKAHEAD, limits.lookahead)
    return config


def _without_secrets(source: str) -> str:
    """A client other than the SDK may name a camera by its whole URL, password and all."""
    if len(source) > MAX_SOURCE_LENGTH:
        raise invalid(f"a source's name may have {MAX_SOURCE_LENGTH} characters, not {len(source)}")
    return without_secrets(source) if "://" in source else source


def _resumed(resume: pb.Resume, class_count: int) -> tuple[list[tuple[float, Tracked]], int]:
    """Return the recent results with their times, and a track id above all of theirs."""
    if len(resume.recent) > MAX_RECENT_RESULTS:
        raise InputError(f"resume takes at most {MAX_RECENT_RESULTS} recent results")
    used = [max(result.detections.tracks, default=0) for result in resume.recent]
    next_track = max(resume.next_track, max(used, default=0) + 1)
    if next_track > MAX_TRACK:
        raise InputError(f"resume: track ids must stay under {MAX_TRACK}")
    return [(result.time, _tracked(result, class_count)) for result in resume.recent], next_track


def _tracked(result: pb.FrameResult, class_count: int) -> Tracked:
    found, count = result.detections, len(result.detections.scores)
    lengths = len(found.boxes) / 4, len(found.class_ids), len(found.tracks)
    if lengths != (count,) * 3 or len(found.interpolated) not in (0, count):
        raise InputError(f"resume: the arrays of frame {result.number} differ in length")
    boxes, scores = np.array(found.boxes, np.float32), np.array(found.scores, np.float32)
    if not (np.isfinite(boxes).all() and np.isfinite(scores).all() and math.isfinite(result.time)):
        raise InputError(f"resume: frame {result.number} holds a number that is not finite")
    classes = np.array(found.class_ids, np.int64)
    tracks = np.array(found.tracks, np.int64)
    filled = np.array(found.interpolated or [False] * count, np.bool_)
    everything = Tracked(boxes.reshape(-1, 4), scores, classes.astype(np.int32), tracks, filled)
    return everything.take(np.flatnonzero(classes < class_count))  # the model may have changed
