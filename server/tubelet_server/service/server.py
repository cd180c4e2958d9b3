"""The server's life: load, warm up, listen, drain, stop."""

import asyncio
import logging
import threading
from collections.abc import Iterator
from concurrent.futures import Future, InvalidStateError, ThreadPoolExecutor, wait
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

import grpc
from grpc_health.v1 import health, health_pb2, health_pb2_grpc
from grpc_reflection.v1alpha import reflection

from tubelet.errors import DeviceError, InputError
from tubelet_server.engine import Engine
from tubelet_server.engine.cpu import CORES
from tubelet_server.model_file import STARTER_MODEL, read_model
from tubelet_server.service.access import (
    Address,
    TokenCheck,
    check_exposure,
    read_tokens,
    tls_credentials,
)
from tubelet_server.service.batcher import Batcher
from tubelet_server.service.budget import Budget
from tubelet_server.service.detector import SERVICE_NAME, Detector
from tubelet_server.service.load import keep_load_current
from tubelet_server.service.metrics import Metrics
from tubelet_server.service.monitoring import monitoring_port
from tubelet_server.service.refusal import unavailable
from tubelet_server.service.session import Shared
from tubelet_server.service.settings import MEGABYTE, Limits, ServerSettings
from tubelet_server.service.workers import Workers
from tubelet_server.temporal import warm_up

log = logging.getLogger(__name__)

# After the last call of a drain: time for its status to leave, before health watchers are cut off.
_GOODBYE_SECONDS = 1.0


@contextmanager
def running_server(settings: ServerSettings) -> Iterator[Server]:
    """Serve on background threads. It is warm on entry, and drains on exit.

    An exception in the block stops it at once instead.
    """
    with ExitStack() as resources:
        server = Server(settings, resources)
        try:
            yield server
        except BaseException:
            server.stop(drain=False)
            raise


class Server:
    """Made by `running_server`."""

    def __init__(self, settings: ServerSettings, resources: ExitStack) -> None:
        self.metrics_address: str | None = None
        self._settings = settings
        self._stopping: Future[bool] = Future()  # whether to drain
        self._stopped: Future[None] = Future()
        self._failure: DeviceError | None = None

        # Mistakes in the settings are reported before the slow loading.
        self._listen = Address.parse(settings.listen)
        monitor = Address.parse(settings.metrics_listen) if settings.metrics_listen else None
        for address in filter(None, (self._listen, monitor)):
            check_exposure(address, settings.access)
        self._credentials = tls_credentials(settings.access)
        token_file = settings.access.token_file
        self._tokens = read_tokens(token_file) if token_file else None
        paths = _model_paths(settings)

        with ThreadPoolExecutor(1, "warm-up") as background:
            temporal = background.submit(warm_up)
            engines = [self._load(path, resources) for path in paths]
            temporal.result()
        self._metrics = Metrics(engines, settings.limits.cameras)
        self._shared = self._start_threads(engines, resources)

        listening: Future[Address] = Future()
        thread = threading.Thread(target=self._run, args=[listening], name="grpc", daemon=True)
        thread.start()
        resources.callback(thread.join)
        resources.callback(self.stop)
        self.address = str(listening.result())
        if monitor:
            port = monitoring_port(monitor, self._metrics.registry, self._is_healthy)
            self.metrics_address = str(resources.enter_context(port))
            resources.callback(thread.join)  # the drain can be watched to its end
            resources.callback(self.stop)

    def announce(self) -> None:
        """Log where it listens. Scripts wait for this line, so set signal handlers first."""
        if not self._settings.models:
            log.info("no --model was given, so this is the small starter model")
        ports = {"address": self.address, "metrics_address": self.metrics_address}
        log.info("serving", extra=ports)

    def stop(self, drain: bool = True) -> None:
        """Begin to stop, and return at once. Any thread, or a signal handler, may call it."""
        with suppress(InvalidStateError):
            self._stopping.set_result(drain)

    def wait(self) -> None:
        """Block until the server has stopped. Raises `DeviceError` if that was the cause."""
        # A signal that lands on another thread has its handler run only when this one wakes.
        while not wait([self._stopped], timeout=0.2).done:
            pass
        self._stopped.result()
        if self._failure:
            raise self._failure

    def _is_healthy(self) -> bool:
        return not self._stopping.done()

    def _load(self, path: Path, resources: ExitStack) -> Engine:
        model = read_model(path)
        engine = Engine(model, self._settings.device, self._settings.cpu_cores)
        # On a dead device, closing would fail too, and hide the cause.
        resources.callback(lambda: None if self._failure else engine.close())
        facts = {"model": model.name, "sha256": model.sha256, "device": engine.device}
        log.info("model loaded", extra=facts | {"fallback": engine.fallback})
        return engine

    def _start_threads(self, engines: list[Engine], resources: ExitStack) -> Shared:
        limits, metrics = self._settings.limits, self._metrics
        as_sent, decoded = (Budget(limits.queued_mb * MEGABYTE // 2) for _ in range(2))
        held = Budget(limits.held_mb * MEGABYTE)
        lanes = min(engine.lanes for engine in engines)
        workers = Workers(max(self._settings.cpu_cores or CORES, 2), lanes)
        resources.callback(workers.close)
        batcher = Batcher(engines, workers, decoded, metrics.batch_ran, self._on_device_error)
        resources.callback(batcher.close)
        metrics.ready.set_function(self._is_healthy)
        metrics.queue_frames.set_function(lambda: batcher.waiting)
        metrics.queue_bytes.set_function(lambda: as_sent.used + decoded.used)
        metrics.held_bytes.set_function(lambda: held.used)
        by_name = {engine.model.name: engine for engine in engines}
        return Shared(by_name, limits, workers, batcher, as_sent, held)

    def _on_device_error(self, error: DeviceError) -> None:
        # A lost CUDA context cannot be won back within the process. Clients resume elsewhere.
        log.critical("device failed", extra={"cause": str(error)})
        self._failure = error
        self.stop(drain=False)

    def _run(self, listening: Future[Address]) -> None:
        try:
            asyncio.run(self._serve(listening))
        except BaseException as error:
            (self._stopped if listening.done() else listening).set_exception(error)
        else:
            self._stopped.set_result(None)

    async def _serve(self, listening: Future[Address]) -> None:
        detector, status = Detector(self._shared, self._metrics), health.aio.HealthServicer()
        server = grpc.aio.server(
            handlers=[detector.handler()],
            interceptors=[TokenCheck(self._tokens, self._metrics)] if self._tokens else [],
            options=transport_options(self._settings.limits),
        )
        health_pb2_grpc.add_HealthServicer_to_server(status, server)
        names = SERVICE_NAME, health.SERVICE_NAME, reflection.SERVICE_NAME
        reflection.enable_server_reflection(names, server)
        await status.set(SERVICE_NAME, health_pb2.HealthCheckResponse.SERVING)
        address = self._bind(server)
        await server.start()
        listening.set_result(address)

        async with asyncio.TaskGroup() as tasks:
            chores = [
                tasks.create_task(detector.patrol()),
                tasks.create_task(keep_load_current(self._shared, self._metrics)),
            ]
            drain = await asyncio.wrap_future(self._stopping)
            await status.enter_graceful_shutdown()
            if drain:
                await self._drain(server, detector)
            await server.stop(None)
            for chore in chores:
                chore.cancel()
        log.info("stopped")

    def _bind(self, server: grpc.aio.Server) -> Address:
        try:
            if self._credentials:
                port = server.add_secure_port(str(self._listen), self._credentials)
            else:
                port = server.add_insecure_port(str(self._listen))
        except RuntimeError as error:
            raise InputError(
                f"cannot listen on {self._listen}: the port is taken, or the address is not this "
                "machine's. Give --listen another."
            ) from error
        return self._listen._replace(port=port)

    async def _drain(self, server: grpc.aio.Server, detector: Detector) -> None:
        seconds = self._settings.drain_seconds
        log.info("draining", extra={"timeout_seconds": seconds})
        # This closes the port and sends GOAWAY, so proxies and clients turn to other replicas.
        stopped = asyncio.create_task(server.stop(seconds + 2 * _GOODBYE_SECONDS))
        try:
            await asyncio.wait_for(detector.drain(unavailable("the server is stopping")), seconds)
        except TimeoutError:
            log.warning("drain timed out; clients will resume from their last results")
        else:
            await asyncio.wait([stopped], timeout=_GOODBYE_SECONDS)


def _model_paths(settings: ServerSettings) -> tuple[Path, ...]:
    paths = settings.models or (STARTER_MODEL,)
    names = [path.stem for path in paths]
    if twice := {name for name in names if names.count(name) > 1}:
        raise InputError(f"two models are named {min(twice)}. Rename one of the files.")
    return paths


def transport_options(limits: Limits) -> list[tuple[str, int]]:
    return [
        ("grpc.max_receive_message_length", limits.message_mb * MEGABYTE),
        # By default a second server would share the port, and take half of the calls in silence.
        ("grpc.so_reuseport", 0),
        # A fixed window: left to grow, it holds unread frames where no limit of ours counts them.
        ("grpc.http2.bdp_probe", 0),
        ("grpc.http2.lookahead_bytes", MEGABYTE),
        ("grpc.http2.max_frame_size", MEGABYTE),
        # Find clients that vanished without a word, and let clients do the same.
        ("grpc.keepalive_time_ms", 60_000),
        ("grpc.keepalive_timeout_ms", 20_000),
        ("grpc.keepalive_permit_without_calls", 1),
        ("grpc.http2.min_ping_interval_without_data_ms", 4_000),
    ]
