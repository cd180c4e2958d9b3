"""Who may connect: addresses, TLS, client certificates and bearer tokens."""

import hashlib
import ipaddress
import logging
import ssl
from collections.abc import Awaitable, Callable
from pathlib import Path
from typing import Any, NamedTuple

import grpc

from tubelet.errors import InputError
from tubelet_server.service.metrics import Metrics
from tubelet_server.service.settings import Access

log = logging.getLogger(__name__)


class Address(NamedTuple):
    host: str
    port: int

    @classmethod
    def parse(cls, text: str) -> Address:
        host, _, port = text.strip().rpartition(":")
        if not (host and port.isdecimal() and int(port) < 65536):
            raise InputError(f"cannot listen on {text!r}: give HOST:PORT, such as 127.0.0.1:50051")
        return cls(host.strip("[]"), int(port))

    @property
    def is_loopback(self) -> bool:
        try:
            return ipaddress.ip_address(self.host).is_loopback
        except ValueError:
            return self.host.lower() == "localhost"

    def __str__(self) -> str:
        return f"[{self.host}]:{self.port}" if ":" in self.host else f"{self.host}:{self.port}"


def check_exposure(address: Address, access: Access) -> None:
    """Refuse to let other machines in unasked."""
    if address.is_loopback:
        return
    if not (access.token_file or access.tls_client_ca or access.allow_anonymous):
        raise InputError(
            f"listening on {address} would let anyone on the network in. Give --token-file or "
            "--tls-client-ca, or --allow-anonymous if the network is trusted."
        )
    if access.token_file and not access.tls_cert:
        log.warning("tokens cross the network in the clear", extra={"address": str(address)})


def tls_credentials(access: Access) -> grpc.ServerCredentials | None:
    cert, key, client_ca = access.tls_cert, access.tls_key, access.tls_client_ca
    if not (cert or key or client_ca):
        return None
    if not (cert and key):
        raise InputError("TLS needs both --tls-cert and --tls-key")
    pair = key.read_bytes(), cert.read_bytes()
    authority = client_ca.read_bytes() if client_ca else None
    # gRPC reports any fault in these files as a failure to bind, so try them here first.
    trial = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    try:
        trial.load_cert_chain(cert, key, password="")
    except ssl.SSLError as error:
        raise InputError(
            f"{cert} and {key} are not a PEM certificate and its unencrypted key"
        ) from error
    if client_ca:
        try:
            trial.load_verify_locations(client_ca)
        except ssl.SSLError as error:
            raise InputError(f"{client_ca} holds no PEM certificate") from error
    return grpc.ssl_server_credentials([pair], authority, require_client_auth=bool(client_ca))


def read_tokens(path: Path) -> frozenset[bytes]:
    """Return the tokens' digests, whose comparison takes no time that depends on a token."""
    lines = [line.strip() for line in path.read_text("utf-8-sig", "replace").splitlines()]
    tokens = [line for line in lines if line and not line.startswith("#")]
    if not tokens:
        raise InputError(f"{path} holds no token. Put one on each line.")
    if not all(token.isascii() and token.isprintable() for token in tokens):
        raise InputError(f"{path} holds a token that is not printable ASCII text")
    if any(" " in token for token in tokens):
        raise InputError(f"{path} holds a token with a space. Put a comment on a line of its own.")
    return frozenset(map(_digest, tokens))


class TokenCheck(grpc.aio.ServerInterceptor):
    """Refuses a call without a known token before any message is read. Health is open to all."""

    def __init__(self, digests: frozenset[bytes], metrics: Metrics) -> None:
        self._digests = digests
        self._metrics = metrics

    async def intercept_service(
        self,
        continuation: Callable[[grpc.HandlerCallDetails], Awaitable[Any]],
        handler_call_details: grpc.HandlerCallDetails,
    ) -> Any:
        call = handler_call_details
        header = str(dict(call.invocation_metadata).get("authorization", ""))
        scheme, _, token = header.partition(" ")
        known = scheme.lower() == "bearer" and _digest(token.strip()) in self._digests
        if known or call.method.startswith("/grpc.health.v1.Health/"):
            return await continuation(call)
        cause = "the token is not known" if header else "this server needs a bearer token"

        async def refuse(_: object, context: grpc.aio.ServicerContext[Any, Any]) -> None:
            code = grpc.StatusCode.UNAUTHENTICATED
            self._metrics.call_ended("any", code)  # the caller chose the method's name
            log.info(
                "call refused", extra={"peer": context.peer(), "code": code.name, "cause": cause}
            )
            await context.abort(code, cause)

        return grpc.stream_stream_rpc_method_handler(refuse)


def _digest(token: str) -> bytes:
    return hashlib.sha256(token.encode()).digest()
