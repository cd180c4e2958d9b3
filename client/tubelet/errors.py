"""Errors that a user can act on. The command line prints these without a traceback."""


class TubeletError(Exception):
    """The message names the thing, the cause and, where there is one, the way out."""


class InputError(TubeletError, ValueError):
    """A file, frame or setting cannot be used."""


class ModelError(InputError):
    """A model file or checkpoint cannot be used."""


class DeviceError(TubeletError):
    """The GPU cannot be used, or has failed for good."""


class SettingsError(InputError):
    """A session's settings cannot be used, whatever the source."""


class SourcesError(InputError):
    """Some of many sources failed. The others were finished."""

    def __init__(self, failures: dict[str, TubeletError]) -> None:
        first = next(iter(failures.values()))
        super().__init__(f"{len(failures)} of the sources failed. The first: {first}")
        self.failures = failures  # by the source's name


class SourceUnavailableError(InputError):
    """A camera or URL cannot be reached, or has stopped sending."""


class ServerError(TubeletError):
    """The server did not do what was asked."""


class ServerUnavailableError(ServerError):
    """No server answers at the address, or it went away and did not come back in time."""


class AuthenticationError(ServerError):
    """The token or a certificate is missing or was refused."""


class LimitError(ServerError):
    """The request is past one of the server's limits, or the server is full."""


class DeadlineError(ServerError, TimeoutError):
    """The call's time ran out."""
