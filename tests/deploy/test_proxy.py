"""Real servers behind a real nginx, on the shipped configuration."""

import os
import re
import socket
import struct
import time
from concurrent.futures import Future
from contextlib import ExitStack, contextmanager, suppress
from socketserver import BaseRequestHandler, UDPServer
from threading import Thread
from types import SimpleNamespace

import grpc
import pytest

from tests.deploy.checkout import Checkout
from tests.deploy.container import Container
from tests.deploy.load import feeding
from tests.programs import program
from tests.service.server_process import ServerProcess, eventually
from tests.service.wire import OFF, OK, OpenSession, clip, connected, photo, requests, until_error
from tubelet import Client
from tubelet.errors import AuthenticationError, ServerUnavailableError, TubeletError


class AnswerLoopback(BaseRequestHandler):
    """Stands in for Docker's DNS: every name is 127.0.0.1."""

    def handle(self):
        query, connection = self.request
        header = query[:2] + struct.pack(">5H", 0x8180, 1, 1, 0, 0)
        answer = struct.pack(">3HIH", 0xC00C, 1, 1, 1, 4) + socket.inet_aton("127.0.0.1")
        connection.sendto(header + query[12:] + answer, self.client_address)


@pytest.fixture(scope="module")
def deployed(tiny_model):
    program("nginx")

    @contextmanager
    def start(checkout, *overrides):
        """Yield the two servers, and a function that lays out a proxy for them."""
        services, folder = checkout.services("cpu", "replicas", *overrides), checkout.root
        servers, peers = [], {"127.0.0.11": "{}:{}".format(*dns.server_address)}
        with ExitStack() as running:
            for name in "server", "server-2":
                variables = os.environ | Container(services[name], folder / name).environment()
                variables["TUBELET_IDLE_TIMEOUT"] = "3600"  # a quiet stream outlasts all tests
                server = running.enter_context(ServerProcess("--model", tiny_model, env=variables))
                peers[f"{name}:50051"] = server.address.replace("127.0.0.1", name)
                servers.append(server)
            yield servers, lambda name: Container(services["proxy"], folder / name, peers)

    with UDPServer(("127.0.0.1", 0), AnswerLoopback) as dns:
        Thread(target=dns.serve_forever, daemon=True).start()
        yield start
        dns.shutdown()


@pytest.fixture(scope="module", autouse=True)
def quiet_streams(deployed, tmp_path_factory):
    """Two open sessions: through the shipped proxy, and through one with short timeouts.

    They open before the first test, so that the others fill the minute that the last must wait.
    """
    checkout = Checkout(tmp_path_factory.mktemp("quiet") / "checkout")
    with deployed(checkout) as (servers, lay_out), ExitStack() as stack:
        shipped, hasty = lay_out("shipped"), lay_out("hasty")
        conf = hasty.path("/etc/proxy/nginx.conf")
        # Under the default of 60 s, which would race the server's keepalive ping.
        conf.write_text(re.sub(r"((body|send|read)_timeout) \w+", r"\1 40s", conf.read_text()))
        streams = []
        for proxy in shipped, hasty:
            stack.enter_context(running_proxy(proxy, servers))
            stub = stack.enter_context(through(proxy))
            streams.append(stack.enter_context(OpenSession(stub, **OFF)))
        opened, ended = time.monotonic(), Future()
        streams[1].call.add_done_callback(lambda _: ended.set_result(time.monotonic() - opened))
        yield *streams, opened, ended


@contextmanager
def running_proxy(proxy, servers, **access):
    """Enter once nginx, which listens before it looks up its servers, has reached them all."""

    def answered():
        return [server.metric("tubelet_calls_total", method="ListModels") for server in servers]

    def reaches_all():
        with suppress(ServerUnavailableError), Client(proxy.address(50051), **access) as client:
            client.models()
        return all(now > then for now, then in zip(answered(), before, strict=True))

    before = answered()
    # Under root, nginx looks for a group `nobody`, which Debian lacks. Its image is not root.
    with proxy.running([*proxy.service["entrypoint"], "-g", "user nobody nogroup;"], 50051):
        eventually(reaches_all)
        yield


def sessions(servers):
    return [server.metric("tubelet_sessions") for server in servers]


def through(proxy):
    return connected(SimpleNamespace(address=proxy.address(50051)))


def wait_for_progress(feeds):
    """Wait until each has had the answer to a frame that it has not sent yet."""
    sent = {feed: feed.sent for feed in feeds}
    eventually(lambda: all(len(feed.results) > sent[feed] for feed in feeds))


def assert_no_frame_lost(feeds):
    for feed in feeds:
        assert [result.frame for result in feed.results] == list(range(feed.sent))
        assert all(result.status == "ok" for result in feed.results)
        assert all("person" in result.detections.labels for result in feed.results)


def test_rolling_restart_and_kill_lose_no_frame(deployed, checkout):
    with (
        deployed(checkout) as (servers, lay_out),
        running_proxy(proxy := lay_out("proxy"), servers),
        Client(proxy.address(50051)) as client,
        feeding(client, [{"lookahead": 5}] * 4) as feeds,
    ):
        wait_for_progress(feeds)
        assert sessions(servers) == [2, 2]
        for server in servers:
            assert server.metric("tubelet_sessions") > 0
            server.process.terminate()
            assert server.wait() == 0
            wait_for_progress(feeds)
            server.start()
        assert sessions(servers) == [4, 0]
        servers[0].kill()
        wait_for_progress(feeds)
        assert sessions(servers[1:]) == [4]
    assert_no_frame_lost(feeds)


def test_sessions_that_a_full_server_refuses_go_to_the_next_that_starts(deployed, checkout):
    (checkout.deploy / ".env").write_text("TUBELET_MAX_SESSIONS=1\n")
    with (
        deployed(checkout) as (servers, lay_out),
        running_proxy(proxy := lay_out("proxy"), servers),
        Client(proxy.address(50051), patience=300) as client,
        feeding(client, [{"lookahead": 5}] * 2) as feeds,
    ):
        wait_for_progress(feeds)
        refused = servers[1].metric("tubelet_calls_total", code="RESOURCE_EXHAUSTED")
        servers[0].kill()
        eventually(
            lambda: servers[1].metric("tubelet_calls_total", code="RESOURCE_EXHAUSTED") > refused
        )
        servers[0].start()
        wait_for_progress(feeds)
        assert sessions(servers) == [1, 1]
    assert_no_frame_lost(feeds)


def test_after_an_outage_one_connection_opens_many_sessions_at_once(deployed, checkout):
    with (
        deployed(checkout) as (servers, lay_out),
        running_proxy(proxy := lay_out("proxy"), servers),
        through(proxy) as stub,
        ExitStack() as opened,
    ):
        for server in servers:
            server.kill()
        for _ in range(20):
            results, error = until_error(stub.Stream(requests(clip(3))))
            assert (results, error.code()) == ([], grpc.StatusCode.UNAVAILABLE)
            assert error.details() == "no server behind the proxy is ready"
        for server in servers:
            server.start()
        for _ in range(140):  # by default, nginx allows 128
            opened.enter_context(OpenSession(stub, **OFF))
        assert sessions(servers) == [70, 70]


def test_secure_proxy_needs_tls_and_a_token(deployed, checkout):
    access = checkout.make_secrets()
    with (
        deployed(checkout, "secure-replicas") as (servers, lay_out),
        running_proxy(proxy := lay_out("proxy"), servers, **access),
    ):
        address = proxy.address(50051)
        with Client(address, **access) as client:
            assert "person" in client.detect(photo()).detections.labels
        for _ in servers:
            with Client(address, ca=access["ca"]) as client, pytest.raises(AuthenticationError):
                client.models()
        refusals = [s.metric("tubelet_calls_total", code="UNAUTHENTICATED") for s in servers]
        assert refusals == [1, 1]
        with Client(address, token=access["token"]) as client, pytest.raises(TubeletError):
            client.models()


def test_stream_outlives_the_proxys_default_timeouts(quiet_streams):
    kept, cut, opened, cut_after_seconds = quiet_streams
    assert cut_after_seconds.result(timeout=120) > 30  # by its timeout, not by a fault
    with pytest.raises(grpc.RpcError):
        next(cut.results)
    time.sleep(max(opened + 62 - time.monotonic(), 0))
    frames = clip(20)  # 2.6 MB, which is past the default limit on a request too
    kept.send(*frames)
    assert [result.status for result in kept.finish()] == [OK] * len(frames)
