import pytest

from tests.media.clips import pan
from tests.programs import free_port
from tests.sdk.comparing import assert_same, numbers
from tubelet import Client, errors


@pytest.mark.parametrize("lookahead", [0, 5, "all"])
def test_pushing_gives_what_streaming_gives(client, lookahead):
    with client.session(lookahead=lookahead) as session:
        results = [result for rgb in pan(12) for result in session.push(rgb)] + session.finish()
    assert_same(results, client.stream(pan(12), lookahead=lookahead))


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({"lookahead": 0}, [[0], [1], [2], [3], []]),
        ({"temporal": "off"}, [[0], [1], [2], [3], []]),
        ({"lookahead": 2}, [[], [], [0], [1], [2, 3]]),
        ({"lookahead": "all"}, [[], [], [], [], [0, 1, 2, 3]]),
    ],
)
def test_waiting_never_outwaits_the_lookahead(client, options, expected):
    with client.session(**options) as session:
        batches = [session.push(rgb, wait=True) for rgb in pan(4)] + [session.finish()]
    assert list(map(numbers, batches)) == expected


def test_pushed_times_count_from_the_first_and_drive_sampling(client):
    with client.session(fps=1, lookahead=0) as session:
        times = zip(pan(4), [100, 100.5, 101, 103.25], strict=True)
        results = [result for rgb, time in times for result in session.push(rgb, time, wait=True)]
    assert [(result.frame, result.time) for result in results] == [(0, 0), (2, 1), (3, 3.25)]


def test_a_wrong_frame_is_refused_without_ending_the_session(client):
    rgb = next(pan(1))
    with client.session(lookahead=0) as session:
        with pytest.raises(errors.InputError, match="uint8"):
            session.push(rgb / 255)
        assert [result.status for result in session.push(b"text", wait=True)] == ["invalid"]
        (result,) = session.push(rgb, wait=True, proposals=[[0, 0, 9, 9]])
        assert "proposals" in result.error  # They reached a model that takes none.
        assert [result.status for result in session.push(rgb, wait=True)] == ["ok"]
        session.finish()
        with pytest.raises(errors.TubeletError, match="has ended"):
            session.push(rgb)


def test_a_failed_session_raises_and_does_not_block_its_caller():
    with (
        Client(f"127.0.0.1:{free_port()}") as client,
        client.session() as session,
        pytest.raises(errors.ServerUnavailableError),
    ):
        for rgb in pan(1000):
            session.push(rgb)
