"""Where a server is and how to be let in: the settings behind every gRPC channel."""

import ipaddress
import re
from dataclasses import dataclass, field
from os import PathLike
from pathlib import Path

import grpc

from tubelet import errors

DEFAULT_PORT = 50051
DEFAULT_ADDRESS = f"localhost:{DEFAULT_PORT}"

_ADDRESS = re.compile(r"(?P<host>\[[0-9A-Fa-f:.]+\]|[\w.-]+)(:(?P<port>\d{1,5}))?")
_OPTIONS = (
    # A name with many addresses, such as a headless service's, spreads sessions over them.
    ("grpc.lb_policy_name", "round_robin"),
    # Notices a server that has vanished without closing its socket.
    ("grpc.keepalive_time_ms", 30_000),
    ("grpc.keepalive_timeout_ms", 20_000),
    ("grpc.http2.max_pings_without_data", 0),
    ("grpc.initial_reconnect_backoff_ms", 200),
    ("grpc.max_reconnect_backoff_ms", 2_000),
    ("grpc.min_reconnect_backoff_ms", 5_000),  # despite its name, the time allowed to connect
    # Sessions resume by themselves; gRPC's own retries would only keep copies of frames.
    ("grpc.enable_retries", 0),
    # Otherwise a new channel inherits the failures of any other to the same address.
    ("grpc.use_local_subchannel_pool", 1),
)
_ERRORS: dict[grpc.StatusCode, type[errors.TubeletError]] = {
    grpc.StatusCode.INVALID_ARGUMENT: errors.InputError,
    grpc.StatusCode.OUT_OF_RANGE: errors.InputError,
    grpc.StatusCode.FAILED_PRECONDITION: errors.InputError,
    grpc.StatusCode.NOT_FOUND: errors.ModelError,
    grpc.StatusCode.UNAUTHENTICATED: errors.AuthenticationError,
    grpc.StatusCode.PERMISSION_DENIED: errors.AuthenticationError,
    grpc.StatusCode.RESOURCE_EXHAUSTED: errors.LimitError,
    grpc.StatusCode.DEADLINE_EXCEEDED: errors.DeadlineError,
    grpc.StatusCode.UNAVAILABLE: errors.ServerUnavailableError,
}


@dataclass(frozen=True)
class Connection:
    """Open a channel with `channel` or `async_channel`, and give each call `metadata`."""

    address: str = DEFAULT_ADDRESS  # HOST, HOST:PORT or unix:PATH
    tls: bool = False  # trusts the system's authorities; `ca` and `cert` imply TLS
    ca: str | PathLike[str] | None = None  # PEM files
    cert: str | PathLike[str] | None = None
    key: str | PathLike[str] | None = None
    token: str | None = field(default=None, repr=False)

    def __post_init__(self) -> None:
        match = _ADDRESS.fullmatch(self.address)
        if not self.address.startswith("unix:") and not (match and int(match["port"] or 1) < 65536):
            raise errors.InputError(f"a server's address is HOST:PORT, not {self.address!r}")
        if (self.cert is None) != (self.key is None):
            raise errors.InputError("a client certificate and its key must be given together")
        if self.token is not None and not re.fullmatch(r"[!-~]+", self.token):
            raise errors.InputError("a token must be printable ASCII, with no spaces")

    @property
    def secure(self) -> bool:
        return self.tls or self.ca is not None or self.cert is not None

    @property
    def local(self) -> bool:
        """The server is on this machine, where bandwidth is free."""
        match = _ADDRESS.fullmatch(self.address)
        if match is None:
            return True
        try:
            return ipaddress.ip_address(match["host"].strip("[]")).is_loopback
        except ValueError:
            return match["host"].lower() == "localhost"

    @property
    def metadata(self) -> tuple[tuple[str, str], ...]:
        return (("authorization", f"Bearer {self.token}"),) if self.token else ()

    def channel(self) -> grpc.Channel:
        if self.secure:
            return grpc.secure_channel(self._target(), self._credentials(), self._options())
        return grpc.insecure_channel(self._target(), self._options())

    def async_channel(self) -> grpc.aio.Channel:
        if self.secure:
            return grpc.aio.secure_channel(self._target(), self._credentials(), self._options())
        return grpc.aio.insecure_channel(self._target(), self._options())

    def explain(self, error: grpc.RpcError) -> errors.TubeletError:
        """Turn a failed call into the typed error that names its cause."""
        code, details = error.code(), error.details() or error.code().name
        kind = _ERRORS.get(code, errors.ServerError)
        if issubclass(kind, errors.InputError):
            return kind(details)
        if code == grpc.StatusCode.UNIMPLEMENTED:
            return kind(f"{self.address} answers, but it is not a Tubelet server")
        if "larger than max" in details:  # gRPC's own words, before the server sees the message
            return kind(f"{self.address}: {details}. See the server's --max-message-mb")
        if code != grpc.StatusCode.UNAVAILABLE:
            return kind(f"{self.address}: {details}")
        _, unconnected, cause = details.rpartition("last error: ")
        if re.search("CERTIFICATE|hostname verification|peer name", cause, re.IGNORECASE):
            hint = "" if self.ca else ". To trust a private authority, give its file as --ca or ca="
            refusal = f"{self.address}: a certificate was refused: {cause}{hint}"
            return errors.AuthenticationError(refusal)
        if "refused" in cause:
            return kind(f"no server is listening at {self.address}. Start one with: tubelet serve")
        if not unconnected:  # The server's own word, a broken stream, or an unknown name.
            return kind(f"{self.address}: {cause}")
        return kind(
            f"cannot reach a server at {self.address}: {cause}. "
            "Check the address, and that both sides agree on TLS"
        )

    def _target(self) -> str:
        match = _ADDRESS.fullmatch(self.address)
        return f"dns:///{match['host']}:{match['port'] or DEFAULT_PORT}" if match else self.address

    def _options(self) -> list[tuple[str, str | int]]:
        return [*_OPTIONS, ("grpc.enable_http_proxy", int(not self.local))]

    def _credentials(self) -> grpc.ChannelCredentials:
        return grpc.ssl_channel_credentials(*map(_read_pem, (self.ca, self.key, self.cert)))


def _read_pem(path: str | PathLike[str] | None) -> bytes | None:
    if path is None:
        return None
    try:
        data = Path(path).read_bytes()
    except OSError as error:
        raise errors.InputError(f"{path}: {error.strerror}") from error
    if b"-----BEGIN " not in data:
        raise errors.InputError(f"{path}: not a PEM certificate or key")
    return data
