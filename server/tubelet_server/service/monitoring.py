"""The HTTP port: `/metrics` for Prometheus, and `/healthz` for probes that cannot speak TLS."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from typing import Any

from prometheus_client import CollectorRegistry, disable_created_metrics, start_http_server

from tubelet.errors import InputError
from tubelet_server.service.access import Address


@contextmanager
def monitoring_port(
    address: Address, registry: CollectorRegistry, is_healthy: Callable[[], bool]
) -> Iterator[Address]:
    """Serve on a background thread, and yield the address with its real port."""
    disable_created_metrics()
    try:
        server, _ = start_http_server(address.port, address.host, registry)
    except OSError as error:
        raise InputError(
            f"cannot serve metrics on {address}: {error.strerror}. "
            "Give --metrics-listen another address, or `off`."
        ) from error
    metrics = server.get_app()
    assert metrics

    def route(environ: dict[str, Any], respond: Callable[..., Any]) -> Iterable[bytes]:
        if environ["PATH_INFO"] != "/healthz":
            return metrics(environ, respond)
        status = "200 OK" if is_healthy() else "503 Service Unavailable"
        respond(status, [("Content-Type", "text/plain")])
        return [f"{status}\n".encode()]

    server.set_app(route)
    try:
        yield address._replace(port=server.server_port)
    finally:
        server.shutdown()
        server.server_close()
