"""Why a call ends without success."""

import grpc

# A status travels in a header, and clients refuse large ones. Causes may quote a client's text.
_MAX_CAUSE_LENGTH = 600


class Refusal(Exception):
    """Ends a call with a gRPC status."""

    def __init__(self, code: grpc.StatusCode, cause: str) -> None:
        super().__init__(cause[:_MAX_CAUSE_LENGTH])
        self.code = code


def invalid(cause: str) -> Refusal:
    return Refusal(grpc.StatusCode.INVALID_ARGUMENT, cause)


def exhausted(cause: str) -> Refusal:
    return Refusal(grpc.StatusCode.RESOURCE_EXHAUSTED, cause)


def unavailable(cause: str) -> Refusal:
    return Refusal(grpc.StatusCode.UNAVAILABLE, f"{cause}: resume on another server, or retry")


def idle(seconds: float) -> Refusal:
    return Refusal(
        grpc.StatusCode.DEADLINE_EXCEEDED,
        f"the client neither sent nor read for {seconds:g} s (--idle-timeout)",
    )
