import pytest
import trustme

from tests.media.clips import pan
from tests.sdk.test_resume import serving
from tubelet import Client, errors
from tubelet.connection import Connection
from tubelet_server.service import Access

TOKEN = "s3cret-token"


@pytest.fixture(scope="module")
def guarded(tiny_model, tmp_path_factory):
    """A server that wants mutual TLS and a token, and the keywords that satisfy it."""
    folder, authority = tmp_path_factory.mktemp("access"), trustme.CA()
    issued = authority.issue_cert("127.0.0.1")
    files = {name: folder / name for name in ("ca", "cert", "key")}
    authority.cert_pem.write_to_path(files["ca"])
    issued.cert_chain_pems[0].write_to_path(files["cert"])
    issued.private_key_pem.write_to_path(files["key"])
    (folder / "tokens").write_text(TOKEN)
    access = Access(files["cert"], files["key"], files["ca"], folder / "tokens")
    with serving(tiny_model, access=access) as server:
        yield server.address, {**files, "token": TOKEN}


def test_mutual_tls_and_a_token_let_every_call_in(guarded):
    with Client(guarded[0], **guarded[1]) as client:
        assert client.models() and client.detect(next(pan(1))).status == "ok"
        assert len(list(client.stream(pan(2)))) == 2


@pytest.mark.parametrize(
    ("change", "kind", "cause"),
    [
        ({"token": None}, errors.AuthenticationError, "token"),
        ({"token": "wrong"}, errors.AuthenticationError, "token"),
        ({"ca": None}, errors.AuthenticationError, "certificate"),
        ({"cert": None, "key": None}, errors.ServerError, "TLS|certificate"),
        ({"ca": None, "cert": None, "key": None}, errors.ServerUnavailableError, "TLS"),
        ({"key": None}, errors.InputError, "together"),
        ({"ca": __file__ + ".gone"}, errors.InputError, "No such file"),
    ],
)
def test_what_is_missing_is_named(guarded, change, kind, cause):
    with pytest.raises(kind, match=cause), Client(guarded[0], **guarded[1] | change) as client:
        list(client.stream(pan(1)))


def test_a_token_is_not_shown():
    assert TOKEN not in repr(Connection(token=TOKEN))
    with pytest.raises(errors.InputError) as caught:
        Connection(token=f"{TOKEN}\r\nother: header")
    assert TOKEN not in str(caught.value)


@pytest.mark.parametrize("address", ["", "http://localhost:50051", "localhost:99999", "a b"])
def test_a_malformed_address_is_refused(address):
    with pytest.raises(errors.InputError, match="HOST:PORT"):
        Connection(address)


def test_only_this_machine_counts_as_local():
    here, away = ["localhost", "127.0.0.2:1", "[::1]:1", "unix:/run/a"], ["gpu:1", "192.0.2.1"]
    assert [address for address in here + away if Connection(address).local] == here
