"""Real servers behind a real nginx, on the shipped configuration."""

import os
import re
import socket
import struct
import time
from contextlib import ExitStack, contextmanager
from socketserver import BaseRequestHandler, UDPServer
from threading import Thread
from types import SimpleNamespace

import grpc
import pytest

from tests.deploy.container import Container, running_proxy
from tests.deploy.load import feeding
from tests.programs import program
from tests.service.server_process import ServerProcess, eventually
from tests.service.wire import OFF, OK, OpenSession, clip, connected, photo
from tubelet import Client
from tubelet.errors import AuthenticationError, TubeletError


class AnswerLoopback(BaseRequestHandler):
    """Stands in for Docker's DNS: every name is 127.0.0.1."""

    def handle(self):
        query, connection = self.request
        header = query[:2] + struct.pack(">5H", 0x8180, 1, 1, 0, 0)
        answer = struct.pack(">3HIH", 0xC00C, 1, 1, 1, 4) + socket.inet_aton("127.0.0.1")
        connection.sendto(header + query[12:] + answer, self.client_address)


@pytest.fixture
def dns():
    with UDPServer(("127.0.0.1", 0), AnswerLoopback) as server:
        Thread(target=server.serve_forever, daemon=True).start()
        yield "{}:{}".format(*server.server_address)
        server.shutdown()


@pytest.fixture
def deployed(checkout, dns, tiny_model, tmp_path):
    program("nginx")

    @contextmanager
    def start(*overrides):
        """Yield the two servers, and a function that lays out a proxy for them."""
        services = checkout.services("cpu", "replicas", *overrides)
        servers, peers = [], {"127.0.0.11": dns}
        with ExitStack() as running:
            for name in "server", "server-2":
                variables = os.environ | Container(services[name], tmp_path / name).environment()
                server = running.enter_context(ServerProcess("--model", tiny_model, env=variables))
                peers[f"{name}:50051"] = server.address.replace("127.0.0.1", name)
                servers.append(server)
            yield servers, lambda name: Container(services["proxy"], tmp_path / name, peers)

    return start


def sessions(servers):
    return [server.metric("tubelet_sessions") for server in servers]


def through(proxy):
    return connected(SimpleNamespace(address=proxy.address(50051)))


def test_rolling_restart_and_kill_lose_no_frame(deployed):
    def progress(feeds):
        before = [len(feed.results) for feed in feeds]
        eventually(lambda: all(len(f.results) > n + 8 for f, n in zip(feeds, before, strict=True)))

    with (
        deployed() as (servers, lay_out),
        running_proxy(proxy := lay_out("proxy")),
        Client(proxy.address(50051)) as client,
        feeding(client, [{"lookahead": 5}] * 4) as feeds,
    ):
        progress(feeds)
        assert sessions(servers) == [2, 2]
        for server in servers:
            assert server.metric("tubelet_sessions") > 0
            server.process.terminate()
            assert server.wait() == 0
            server.start()
            progress(feeds)
        assert sessions(servers) == [4, 0]
        servers[0].kill()
        progress(feeds)
        assert sessions(servers[1:]) == [4]

    for feed in feeds:
        assert [result.frame for result in feed.results] == list(range(feed.sent))
        assert all(result.status == "ok" for result in feed.results)
        assert all("person" in result.detections.labels for result in feed.results)


def test_stream_outlives_the_proxys_default_timeouts(deployed):
    frames = clip(20)  # 2.6 MB, which is past the default limit on a request too
    with deployed() as (_, lay_out), ExitStack() as stack:
        shipped, stock = lay_out("shipped"), lay_out("stock")
        conf = stock.path("/etc/proxy/nginx.conf")
        conf.write_text(re.sub(r"\w+_timeout 1h;", "", conf.read_text()))
        kept, cut = (
            stack.enter_context(OpenSession(stack.enter_context(through(proxy)), **OFF))
            for proxy in (shipped, stock)
            if stack.enter_context(running_proxy(proxy))
        )
        began = time.monotonic()
        with pytest.raises(grpc.RpcError):
            next(cut.results)
        assert time.monotonic() - began > 50
        time.sleep(2)
        kept.send(*frames)
        assert [result.status for result in kept.finish()] == [OK] * len(frames)


def test_one_connection_carries_more_sessions_than_the_default_allows(deployed):
    with (
        deployed() as (servers, lay_out),
        running_proxy(proxy := lay_out("proxy")),
        through(proxy) as stub,
        ExitStack() as opened,
    ):
        for _ in range(140):
            opened.enter_context(OpenSession(stub, **OFF))
        assert sessions(servers) == [70, 70]


def test_secure_proxy_needs_tls_and_a_token(deployed, checkout):
    access = checkout.make_secrets()
    with (
        deployed("secure-replicas") as (servers, lay_out),
        running_proxy(proxy := lay_out("proxy")),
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
