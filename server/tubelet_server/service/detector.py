"""The calls of `DetectorService`: admits them, and connects each to a session."""

import asyncio
import logging
import secrets
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from importlib import metadata
from time import monotonic
from typing import Any

import grpc

from tubelet.v1 import detector_pb2 as pb
from tubelet_server.service.messages import parse_request
from tubelet_server.service.metrics import Metrics
from tubelet_server.service.plan import Plan, describe, make_plan
from tubelet_server.service.refusal import Refusal, exhausted, idle, invalid
from tubelet_server.service.session import Session, Shared

log = logging.getLogger(__name__)

SERVICE_NAME = pb.DESCRIPTOR.services_by_name["DetectorService"].full_name
_PATROL_SECONDS = 0.25

Context = grpc.aio.ServicerContext[bytes, bytes]


class Detector:
    """Messages pass as bytes: their sizes are needed, and workers have encoded the results."""

    def __init__(self, shared: Shared, metrics: Metrics) -> None:
        self._shared = shared
        self._limits = shared.limits
        self._metrics = metrics
        self._calls = 0
        self._no_calls = asyncio.Event()
        self._no_calls.set()
        self._closing: asyncio.Future[Refusal] = asyncio.Future()
        self._sessions: dict[Session, asyncio.Timeout] = {}  # each with the means to cut it off

    def handler(self) -> grpc.GenericRpcHandler:
        methods: dict[str, Any] = {
            "Stream": grpc.stream_stream_rpc_method_handler(self.stream),
            # The same on the wire as unary, but a refusal comes before the frame is taken in.
            "Detect": grpc.stream_unary_rpc_method_handler(self.detect),
            "ListModels": grpc.unary_unary_rpc_method_handler(self.list_models),
        }
        return grpc.method_handlers_generic_handler(SERVICE_NAME, methods)

    async def stream(self, _: object, context: Context) -> None:
        async with self._admitted("Stream", context) as name:
            data = await self._first_message(context)
            request = parse_request(pb.StreamRequest, data, self._limits.frames_per_message)
            plan = make_plan(request.config, self._shared.engines, self._limits)
            opened = pb.Session(id=name, model=describe(plan.engine), config=plan.config)
            async with self._session(name, plan, context, logging.INFO) as session:
                session.accept(request.frames, len(data))
                del data, request  # the stream may last for months
                reader = asyncio.create_task(self._read(context, session))
                try:
                    await context.write(pb.StreamResponse(session=opened).SerializeToString())
                    while response := await session.response():
                        await context.write(response)
                finally:
                    reader.cancel()

    async def detect(self, _: object, context: Context) -> bytes:
        async with self._admitted("Detect", context) as name:
            data = await self._first_message(context)
            request = parse_request(pb.DetectRequest, data, self._limits.frames_per_message)
            if request.frame.HasField("packet"):
                raise invalid("Detect takes an image or raw pixels. Send video packets to Stream.")
            config = pb.SessionConfig(
                model=request.model, temporal=pb.TEMPORAL_OFF, selection=request.selection
            )
            plan = make_plan(config, self._shared.engines, self._limits)
            async with self._session(name, plan, context, logging.DEBUG) as session:
                session.accept([request.frame], len(data))
                session.end()
                response = await session.response()
            (result,) = pb.StreamResponse.FromString(response).results
            if result.status != pb.FRAME_STATUS_OK:
                raise invalid(result.error)
            model = plan.engine.model
            return pb.DetectResponse(
                result=result, classes=model.info.classes, model_sha256=model.sha256
            ).SerializeToString()

    async def list_models(self, _: bytes, context: Context) -> bytes:
        self._metrics.call_ended("ListModels", grpc.StatusCode.OK)
        return pb.ListModelsResponse(
            models=map(describe, self._shared.engines.values()),
            server_version=metadata.version("tubelet"),
        ).SerializeToString()

    async def drain(self, refusal: Refusal) -> None:
        """Refuse new calls, and end each open one once its accepted frames are answered."""
        self._closing.set_result(refusal)
        for session in self._sessions:
            session.end(refusal)
        await self._no_calls.wait()

    async def patrol(self) -> None:
        """Look after sessions whose clients have gone quiet. One timer serves them all."""
        patience = self._limits.idle_seconds
        while True:
            await asyncio.sleep(_PATROL_SECONDS)
            now = monotonic()
            for session, cutoff in self._sessions.items():
                session.nudge()
                if session.working:
                    session.last_active = now
                elif now - session.last_active > 2 * patience and cutoff.when() is None:
                    cutoff.reschedule(0)  # it does not even read its last results
                elif now - session.last_active > patience:
                    session.end(idle(patience))

    @asynccontextmanager
    async def _admitted(self, method: str, context: Context) -> AsyncIterator[str]:
        """Hold a place for a call, yield its id, and turn a refusal into its status."""
        name, code, cause = secrets.token_hex(6), grpc.StatusCode.CANCELLED, ""
        self._calls += 1
        self._no_calls.clear()
        try:
            self._check_room()
            yield name
            code = grpc.StatusCode.OK
        except Refusal as refusal:
            code, cause = refusal.code, str(refusal)
            fields = {"session": name, "peer": context.peer(), "code": code.name, "cause": cause}
            log.info("call refused", extra=fields)
        except grpc.aio.InternalError:  # how a write learns that its client has gone
            raise asyncio.CancelledError from None
        finally:
            self._metrics.call_ended(method, code)
            self._calls -= 1
            if not self._calls:
                self._no_calls.set()
        if code != grpc.StatusCode.OK:
            await context.abort(code, cause)

    def _check_room(self) -> None:
        if self._closing.done():
            raise self._closed()
        if self._calls > self._limits.sessions:
            raise exhausted(
                f"the server is full: {self._limits.sessions} sessions (--max-sessions)"
            )
        if self._shared.inbox_budget.full or self._shared.batcher.budget.full:
            raise exhausted("the server is full: its queues are at their limit (--max-queued-mb)")

    def _closed(self) -> Refusal:
        refusal = self._closing.result()
        return Refusal(refusal.code, str(refusal))

    @asynccontextmanager
    async def _session(
        self, name: str, plan: Plan, context: Context, log_level: int
    ) -> AsyncIterator[Session]:
        config, began = plan.config, monotonic()
        fields = {"session": name, "source": config.source, "model": config.model}
        log.log(
            log_level, "session opened", extra=fields | {"mode": plan.mode, "peer": context.peer()}
        )
        with self._metrics.session(plan) as metrics:
            session = Session(name, plan, self._shared, metrics)
            try:
                async with asyncio.timeout(None) as self._sessions[session]:
                    yield session
            except TimeoutError:
                raise idle(self._limits.idle_seconds) from None
            finally:
                del self._sessions[session]
                session.abandon()
                counts = {"accepted": session.accepted, "answered": session.answered}
                seconds = {"seconds": round(monotonic() - began, 3)}
                log.log(log_level, "session closed", extra=fields | counts | seconds)
        if session.refusal:
            raise Refusal(session.refusal.code, str(session.refusal))

    async def _first_message(self, context: Context) -> bytes:
        reading = asyncio.ensure_future(context.read())
        either: list[asyncio.Future[Any]] = [reading, self._closing]
        patience = self._limits.idle_seconds
        try:
            await asyncio.wait(either, timeout=patience, return_when=asyncio.FIRST_COMPLETED)
            if self._closing.done():
                raise self._closed()
            if not reading.done():
                raise idle(patience)
            return reading.result() or b""
        finally:
            reading.cancel()

    async def _read(self, context: Context, session: Session) -> None:
        try:
            while True:
                await session.room()
                data = await context.read()
                if not isinstance(data, bytes):
                    return session.end()
                request = parse_request(pb.StreamRequest, data, self._limits.frames_per_message)
                if request.HasField("config"):
                    raise invalid("only a stream's first message may have a config")
                session.accept(request.frames, len(data))
                del data, request
        except Refusal as refusal:
            session.end(refusal.with_traceback(None))
