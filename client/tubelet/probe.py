"""Asks a server whether it is healthy, and what it serves."""

from typing import Any

import grpc
from google.protobuf.json_format import MessageToDict
from google.protobuf.wrappers_pb2 import Int32Value

from tubelet.connection import Connection
from tubelet.errors import ServerUnavailableError
from tubelet.v1 import detector_pb2 as pb
from tubelet.v1.detector_pb2_grpc import DetectorServiceStub

_SERVING = 1


def describe_server(connection: Connection, timeout: float) -> dict[str, Any]:
    """Raise unless the server is healthy. Without the token that it needs, `models` says so."""
    facts: dict[str, Any] = {"server": connection.address, "status": "serving"}
    with connection.channel() as channel:
        # A health response is one integer in field 1, as Int32Value is. Reading it so spares a
        # plain install the package that holds the health service's stubs.
        check: grpc.UnaryUnaryMultiCallable[bytes, Int32Value] = channel.unary_unary(
            "/grpc.health.v1.Health/Check", response_deserializer=Int32Value.FromString
        )
        try:
            if check(b"", timeout=timeout).value != _SERVING:
                raise ServerUnavailableError(f"{connection.address} is not serving: it is stopping")
            listing = DetectorServiceStub(channel).ListModels(
                pb.ListModelsRequest(), timeout=timeout, metadata=connection.metadata
            )
        except grpc.RpcError as error:
            if error.code() == grpc.StatusCode.UNAUTHENTICATED and not connection.token:
                return facts | {"models": "not shown without --token-file"}
            raise connection.explain(error) from error
    return facts | MessageToDict(
        listing, preserving_proto_field_name=True, always_print_fields_with_no_presence=True
    )
