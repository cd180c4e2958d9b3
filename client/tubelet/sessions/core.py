"""All that a client does, apart from how its caller waits."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from os import PathLike
from typing import TypedDict, Unpack
from weakref import WeakSet

import numpy as np
from numpy.typing import ArrayLike

from tubelet.connection import DEFAULT_ADDRESS, Connection
from tubelet.detections import Result
from tubelet.errors import InputError
from tubelet.media.find import SourceLike, find_sources
from tubelet.media.pictures import Picture, picture_frame
from tubelet.media.source import Source, Unusable, encode
from tubelet.sessions.replicas import Replicas
from tubelet.sessions.session import Session
from tubelet.sessions.settings import Settings
from tubelet.sessions.wire import Model, flat_proposals, read_boxes, read_model
from tubelet.v1 import detector_pb2 as pb

Servers = str | Connection | Sequence[str | Connection]
ManySources = Iterable[SourceLike] | Mapping[str, SourceLike] | str | PathLike[str]

DEFAULT_PATIENCE = 120.0  # seconds
_UNARY_TIMEOUT = 60.0


class Access(TypedDict, total=False):
    """How to be let in. `Connection` explains them."""

    tls: bool
    ca: str | PathLike[str] | None
    cert: str | PathLike[str] | None
    key: str | PathLike[str] | None
    token: str | None


class Core:
    def __init__(
        self,
        servers: Servers = DEFAULT_ADDRESS,
        patience: float = DEFAULT_PATIENCE,
        **access: Unpack[Access],
    ) -> None:
        if isinstance(servers, str):
            servers = [address.strip() for address in servers.split(",")]
        connections = [
            Connection(server, **access) if isinstance(server, str) else replace(server, **access)
            for server in ([servers] if isinstance(servers, Connection) else servers)
        ]
        self._replicas = Replicas(connections, patience)
        self._sessions: WeakSet[Session] = WeakSet()

    def session(self, source: Source, settings: Settings) -> Session:
        session = Session(self._replicas, source, settings)
        self._sessions.add(session)
        return session

    def sessions(self, sources: Iterable[Source], settings: Settings) -> list[Session]:
        return [self.session(source, settings) for source in sources]

    def detect(self, image: Picture, proposals: ArrayLike | None, settings: Settings) -> Result:
        name = str(image) if isinstance(image, str | PathLike) else "image"
        frame = picture_frame(image, 0, 0.0, name, settings.bgr)
        frame.proposals = [] if proposals is None else flat_proposals(proposals)
        local = all(replica.connection.local for replica in self._replicas.all)
        outgoing = encode(frame, settings.encoding, local)
        if outgoing.error:
            raise InputError(f"{name}: {outgoing.error}")
        request = pb.DetectRequest(
            model=settings.model, frame=outgoing.frame, selection=settings.selection()
        )
        try:
            response = self._replicas.call(
                lambda replica, left: replica.stub.Detect(
                    request, left, replica.connection.metadata
                ),
                settings.timeout or _UNARY_TIMEOUT,
            )
        except InputError as error:
            raise type(error)(f"{name}: {error}") from None
        answer = response.result
        return Result(
            name,
            0,
            0.0,
            answer.width,
            answer.height,
            read_boxes(answer.detections, np.array(list(response.classes), np.str_)),
            stage="candidates" if settings.candidates else "off",
            image=frame.rgb if settings.images else None,
            model=response.model_sha256,
        )

    def models(self, timeout: float | None = None) -> list[Model]:
        request = pb.ListModelsRequest()
        response = self._replicas.call(
            lambda replica, left: replica.stub.ListModels(
                request, left, replica.connection.metadata
            ),
            timeout or _UNARY_TIMEOUT,
        )
        return [read_model(model) for model in response.models]

    def close(self) -> None:
        for session in list(self._sessions):
            session.cancel()
        self._replicas.close()


def sources_of(source: SourceLike, settings: Settings, name: str | None = None) -> list[Source]:
    return _named_apart(
        find_sources(
            source,
            fps=settings.fps,
            sequence=settings.sequence,
            bgr=settings.bgr,
            name=name or settings.name,
            live={"auto": None, "live": True, "archive": False}[settings.mode],
            wait=settings.wait_for_camera,
        )
    )


def sources_of_many(many: ManySources, settings: Settings) -> list[Source]:
    """Like `sources_of` for each, except that one that is not found fails only in its turn."""
    if isinstance(many, str | PathLike):
        return sources_of(many, settings)
    named = many.items() if isinstance(many, Mapping) else ((None, source) for source in many)
    found: list[Source] = []
    for index, (name, source) in enumerate(named, 1):
        try:
            found += sources_of(source, settings, name)
        except InputError as error:
            found.append(Unusable(name or f"source {index}", str(error)))
    return _named_apart(found)


def _named_apart(sources: list[Source]) -> list[Source]:
    """Results tell their source by its name alone, and masking a URL may make two the same."""
    seen: Counter[str] = Counter()
    for source in sources:
        seen[source.name] += 1
        if seen[source.name] > 1:
            source.name += f" ({seen[source.name]})"
    return sources
