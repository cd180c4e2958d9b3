import asyncio

import pytest

from tests.media.clips import pan
from tests.sdk.comparing import assert_same, numbers
from tubelet import AsyncClient, errors


async def arriving(count):
    for rgb in pan(count):
        await asyncio.sleep(0)
        yield rgb


async def gathered(results):
    return [result async for result in results]


def run(address, work):
    async def main():
        async with AsyncClient(address) as client:
            return await work(client)

    return asyncio.run(main())


def test_each_call_gives_what_the_blocking_client_gives(address, client, clip):
    async def pushed(client):
        async with client.session(lookahead=2) as session:
            batches = [await session.push(rgb, wait=True) for rgb in pan(4)]
            return [*batches, await session.finish()]

    async def work(client):
        return await asyncio.gather(
            gathered(client.stream(clip)),
            gathered(client.stream(arriving(4))),
            pushed(client),
            client.detect(next(pan(1))),
            client.models(),
        )

    video, iterated, batches, still, models = run(address, work)
    assert_same(video, client.stream(clip))
    assert_same(iterated, client.stream(pan(4)))
    assert list(map(numbers, batches)) == [[], [], [0], [1], [2, 3]]
    assert_same([still], [client.detect(next(pan(1)))])
    assert models == client.models()


def test_more_streams_than_a_thread_pool_has_threads_all_finish(address):
    sources = {f"camera{index}": arriving(1) for index in range(40)}
    results = run(address, lambda client: gathered(client.stream_many(sources)))
    assert sorted(result.source for result in results) == sorted(sources)


def test_cancelling_a_task_ends_its_stalled_source(address):
    async def work(client):
        stalled, released = asyncio.Event(), asyncio.Event()

        async def stalling():
            yield next(pan(1))
            try:
                stalled.set()
                await asyncio.Future()
            finally:
                released.set()

        task = asyncio.create_task(gathered(client.stream(stalling())))
        await stalled.wait()
        task.cancel()
        await asyncio.wait_for(released.wait(), 60)
        return task.cancelled()

    assert run(address, work)


def test_errors_keep_their_types(address, tmp_path):
    with pytest.raises(errors.InputError, match="no such file"):
        run(address, lambda client: gathered(client.stream(tmp_path / "gone.mp4")))
    with pytest.raises(errors.ModelError):
        run(address, lambda client: gathered(client.stream(pan(1), model="other")))
