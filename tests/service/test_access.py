import contextlib
import subprocess

import grpc
import pytest
import trustme
from grpc_health.v1 import health_pb2, health_pb2_grpc

from tests.service.server_process import TUBELET, ServerProcess, eventually
from tests.service.wire import LIVE, OK, clip, requests, results_of
from tubelet.errors import InputError
from tubelet.v1 import detector_pb2 as pb
from tubelet.v1.detector_pb2_grpc import DetectorServiceStub
from tubelet_server.service import Access, ServerSettings, running_server
from tubelet_server.service.access import Address, check_exposure, read_tokens, tls_credentials

TOKEN, OTHER_TOKEN, WRONG_TOKEN = "first-s3cret", "second-s3cret", "guessed-s3cret"
AUTHORITY = trustme.CA()
LISTING = pb.ListModelsRequest()


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    folder = tmp_path_factory.mktemp("access")
    issued = AUTHORITY.issue_cert("127.0.0.1")
    AUTHORITY.cert_pem.write_to_path(folder / "ca")
    issued.cert_chain_pems[0].write_to_path(folder / "cert")
    issued.private_key_pem.write_to_path(folder / "key")
    (folder / "tokens").write_bytes(f"\ufeff# gate\r\n{TOKEN}\r\n\r\n  {OTHER_TOKEN} ".encode())
    (folder / "wrong").write_text(WRONG_TOKEN)
    return folder


def serve_tls(model, files, *more):
    return ServerProcess(
        "--model", model, "--tls-cert", files / "cert", "--tls-key", files / "key", *more
    )


@pytest.fixture(scope="module")
def guarded(tiny_model, files):
    with serve_tls(
        tiny_model, files, "--token-file", files / "tokens", "--log-level=debug"
    ) as server:
        yield server


def tls_channel(server, identity=None):
    pems = (identity.private_key_pem, identity.cert_chain_pems[0]) if identity else ()
    credentials = grpc.ssl_channel_credentials(
        *(pem.bytes() for pem in (AUTHORITY.cert_pem, *pems))
    )
    return grpc.secure_channel(server.address, credentials)


def status_of(channel):
    with channel:
        return DetectorServiceStub(channel).ListModels.future(LISTING, timeout=60).code()


@pytest.mark.parametrize("header", [f"Bearer {TOKEN}", f"bearer {OTHER_TOKEN}"])
def test_each_listed_token_is_admitted_over_tls(guarded, header):
    with tls_channel(guarded) as channel:
        stub = DetectorServiceStub(channel)
        call = stub.Stream(requests(clip(1)), metadata=[("authorization", header)])
        assert [result.status for result in results_of(call)] == [OK]


@pytest.mark.parametrize(
    "header", [None, f"Bearer {WRONG_TOKEN}", TOKEN, "Bearer ", "Bearer # gate"]
)
def test_no_call_gets_in_without_a_token_but_health_does(guarded, header):
    metadata = [("authorization", header)] if header else []
    with tls_channel(guarded) as channel:
        stub = DetectorServiceStub(channel)
        reflect = channel.stream_stream(
            "/grpc.reflection.v1alpha.ServerReflection/ServerReflectionInfo"
        )
        calls = [
            stub.Stream(requests(clip(1)), metadata=metadata),
            stub.Detect.future(pb.DetectRequest(frame=clip(1)[0]), metadata=metadata),
            stub.ListModels.future(LISTING, metadata=metadata),
            reflect(iter([b""]), metadata=metadata),
        ]
        assert {call.code() for call in calls} == {grpc.StatusCode.UNAUTHENTICATED}
        health = health_pb2_grpc.HealthStub(channel).Check(health_pb2.HealthCheckRequest())
        assert health.status == health.SERVING


def test_a_tls_server_does_not_speak_plain_text(guarded):
    assert status_of(grpc.insecure_channel(guarded.address)) == grpc.StatusCode.UNAVAILABLE


def test_logs_and_metrics_hold_no_secret_and_no_pixels(guarded):
    source = "rtsp://admin:pass-s3cret@door.example/live?token=url-s3cret"
    frames = [pb.Frame(image=b"pixel-s3cret"), *clip(1)]
    with tls_channel(guarded) as channel:
        for token in WRONG_TOKEN, TOKEN:
            call = DetectorServiceStub(channel).Stream(
                requests(frames, source=source, **LIVE),
                metadata=[("authorization", f"Bearer {token}")],
            )
            with contextlib.suppress(grpc.RpcError):
                list(call)
    eventually(lambda: any("door" in line["source"] for line in guarded.logged("session closed")))
    metrics = guarded.http_get("/metrics")
    assert "door.example" in metrics and "s3cret" not in metrics + "".join(guarded.lines)
    assert max(map(len, guarded.lines)) < 1000


def test_inspect_is_a_probe_with_or_without_the_token(guarded, files):
    def inspect(*more):
        command = [*TUBELET, "inspect", "--server", guarded.address, "--timeout=60", *more]
        done = subprocess.run([*command, "--ca", files / "ca"], capture_output=True, text=True)
        return done.returncode, "tiny" in done.stdout

    assert inspect() == (0, False)
    assert inspect("--token-file", files / "tokens") == (0, True)
    assert inspect("--token-file", files / "wrong") == (1, False)


def test_mutual_tls_admits_only_the_authoritys_clients(tiny_model, files):
    identities = AUTHORITY.issue_cert("camera"), trustme.CA().issue_cert("camera"), None
    with serve_tls(tiny_model, files, "--tls-client-ca", files / "ca") as server:
        codes = [status_of(tls_channel(server, identity)).name for identity in identities]
    assert codes == ["OK", "UNAVAILABLE", "UNAVAILABLE"]


@pytest.mark.parametrize("text", ["0.0.0.0:1", "[::]:1", "192.0.2.1:1", "localhost.example:1"])
def test_an_open_address_needs_authentication_or_consent(files, text):
    address = Address.parse(text)  # nothing is bound here
    for access in Access(), Access(tls_cert=files / "cert", tls_key=files / "key"):
        with pytest.raises(InputError, match="--allow-anonymous"):
            check_exposure(address, access)
    check_exposure(address, Access(allow_anonymous=True))
    check_exposure(address, Access(token_file=files / "tokens"))
    check_exposure(address, Access(tls_client_ca=files / "ca"))


@pytest.mark.parametrize("port", ["listen", "metrics_listen"])
def test_the_server_checks_both_addresses_before_all_else(tmp_path, port):
    # Were the check missing, the absent model would still stop it before it bound anything.
    settings = ServerSettings(models=(tmp_path / "absent.onnx",), **{port: "0.0.0.0:0"})
    with pytest.raises(InputError, match="--allow-anonymous"), running_server(settings):
        pass


def test_the_default_addresses_are_loopback():
    for text in ServerSettings.listen, ServerSettings.metrics_listen, "[::1]:1", "LocalHost:1":
        assert Address.parse(text).is_loopback


@pytest.mark.parametrize("text", ["50051", ":50051", "localhost", "localhost:99999", "unix:/a"])
def test_a_malformed_address_is_named(text):
    with pytest.raises(InputError, match="HOST:PORT"):
        Address.parse(text)


def test_unusable_credentials_are_named(files, tmp_path):
    cert, key, tokens = files / "cert", files / "key", files / "tokens"
    for access, cause in [
        (Access(tls_cert=cert), "both"),
        (Access(tls_client_ca=cert), "both"),
        (Access(tls_cert=key, tls_key=cert), "not a PEM certificate and its"),
        (Access(tls_cert=files / "ca", tls_key=key), "not a PEM certificate and its"),
        (Access(cert, key, tls_client_ca=tokens), "holds no PEM"),
    ]:
        with pytest.raises(InputError, match=cause):
            tls_credentials(access)
    (tmp_path / "empty").write_text("# none yet\n\n")
    with pytest.raises(InputError, match="holds no token"):
        read_tokens(tmp_path / "empty")
    (tmp_path / "noted").write_text("secret # the door\n")
    with pytest.raises(InputError, match="token with a space"):
        read_tokens(tmp_path / "noted")
