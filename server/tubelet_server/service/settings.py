"""What an operator can set. The command line reads its defaults from here."""

from dataclasses import dataclass
from pathlib import Path

MEGABYTE = 1 << 20


@dataclass(frozen=True)
class Limits:
    message_mb: int = 64  # a raw 4K frame is 24
    frames_per_message: int = 256
    pixels: int = 80_000_000  # of one frame
    sessions: int = 512  # a Detect call counts as one while it runs
    queued_mb: int = 2048  # across the server: half for frames as sent, half for decoded ones
    lookahead: int = 3000  # frames
    held_mb: int = 4096  # across the server: the boxes of frames inside a look-ahead
    input_sizes: int = 128  # in one session, after resizing and padding
    idle_seconds: int = 300
    cameras: int = 1024  # values of the `camera` metric label


@dataclass(frozen=True)
class Access:
    tls_cert: Path | None = None
    tls_key: Path | None = None
    tls_client_ca: Path | None = None
    token_file: Path | None = None
    allow_anonymous: bool = False


@dataclass(frozen=True)
class ServerSettings:
    models: tuple[Path, ...] = ()  # the first is the default; none means the starter
    listen: str = "127.0.0.1:50051"  # port 0 picks a free one
    metrics_listen: str | None = "127.0.0.1:9464"
    device: str = "auto"
    cpu_cores: int | None = None  # None: all that the process may run on
    drain_seconds: int = 25  # under the 30 that Kubernetes allows by default
    limits: Limits = Limits()
    access: Access = Access()
