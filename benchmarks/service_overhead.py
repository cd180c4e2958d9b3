"""The server's CPU time for a frame, decoding and inference aside, against a bare gRPC echo.

    python -m benchmarks.service_overhead [VIDEO]

The server is the real one, but its image decoder and its engine look their answers up: they are
the pixels and the starter's real boxes for each frame, worked out before it listens. All else
counts: gRPC, queues, threads, scene cuts, the temporal stage, NMS, metrics and results. The echo is
an asyncio gRPC server with the same transport settings, which sends each message back unparsed.
"""

import asyncio
import itertools
import json
import statistics
import sys
import time
from collections.abc import AsyncIterator

import grpc
import numpy as np
from numpy.typing import NDArray
from rich.console import Console
from rich.table import Table

from tests.service.server_process import ServerProcess
from tests.service.wire import encoded, photo
from tubelet.media import open_source
from tubelet.v1 import detector_pb2 as pb

CLIP_FRAMES = 40
SESSIONS = 8
FRAMES = 80  # in each session of a round
ROUNDS = 5  # at full speed; one is enough at a camera's
CAMERA_FPS = 25
PACKET_BYTES = 8_000  # about one H.264 frame of a camera that sends 1.6 Mbit/s
TARGET = 2.0
METHOD = "/tubelet.v1.DetectorService/Stream"


def load_clip(video: str) -> list[NDArray[np.uint8]]:
    if video:
        return [f.rgb for f in itertools.islice(open_source(video).frames(), CLIP_FRAMES)]
    large = photo(side=960)
    return [np.asarray(large.crop((4 * n, 0, 4 * n + 768, 576))) for n in range(CLIP_FRAMES)]


def serve_with_answers_looked_up(video: str) -> None:
    from tubelet_cli.main import main
    from tubelet_server.engine import Engine, EngineInput
    from tubelet_server.model_file import STARTER_MODEL, read_model
    from tubelet_server.service import frames

    clip, engine = load_clip(video), Engine(read_model(STARTER_MODEL), "cpu")
    found = {id(rgb): engine.detect([EngineInput(rgb)])[0] for rgb in clip}
    frames.decode_image = lambda data, _: clip[data[0]]
    Engine.detect = lambda _, batch: [found[id(frame.pixels)] for frame in batch]
    main()


async def serve_echo() -> None:
    from tubelet_server.service.server import transport_options
    from tubelet_server.service.settings import Limits

    async def echo(_: object, context: grpc.aio.ServicerContext) -> None:
        while data := await context.read():
            await context.write(data)

    service, _, method = METHOD[1:].partition("/")
    handler = {method: grpc.stream_stream_rpc_method_handler(echo)}
    server = grpc.aio.server(
        handlers=[grpc.method_handlers_generic_handler(service, handler)],
        options=transport_options(Limits()),
    )
    address = f"127.0.0.1:{server.add_insecure_port('127.0.0.1:0')}"
    await server.start()
    serving = {"event": "serving", "address": address, "metrics_address": None}
    print(json.dumps(serving), file=sys.stderr, flush=True)
    await server.wait_for_termination()


async def play(address: str, config: pb.SessionConfig, messages: list[bytes], fps: float) -> None:
    async def requests(phase: float) -> AsyncIterator[bytes]:
        yield pb.StreamRequest(config=config).SerializeToString()
        start = time.monotonic()
        there_and_back = itertools.cycle(messages + messages[::-1])
        for index, message in zip(range(FRAMES), there_and_back, strict=False):
            if fps:
                await asyncio.sleep(start + (index + phase) / fps - time.monotonic())
            yield message

    async def session(index: int) -> None:
        async for _ in channel.stream_stream(METHOD)(requests(index / SESSIONS)):
            pass

    async with grpc.aio.insecure_channel(address) as channel:
        await asyncio.gather(*map(session, range(SESSIONS)))


def microseconds(server: ServerProcess, temporal: str, messages: list[bytes], fps: float) -> float:
    before = server.cpu_seconds()
    config = pb.SessionConfig(temporal=f"TEMPORAL_{temporal.upper()}")
    if fps:
        config.lookahead_frames = 0  # as a camera has
    asyncio.run(play(server.address, config, messages, fps))
    return 1e6 * (server.cpu_seconds() - before) / (SESSIONS * FRAMES)


def as_messages(payloads: list[bytes]) -> list[bytes]:
    """The first byte of each image tells the server which frame of the clip it is."""
    frames = (pb.Frame(image=bytes([index]) + data[1:]) for index, data in enumerate(payloads))
    return [pb.StreamRequest(frames=[frame]).SerializeToString() for frame in frames]


def compare(video: str) -> None:
    clip = load_clip(video)
    jpegs = [encoded(rgb, quality=95, subsampling=0).image for rgb in clip]
    payloads = {
        "raw": [rgb.tobytes() for rgb in clip],
        "JPEG": jpegs,
        "packet-sized": [data[:PACKET_BYTES] for data in jpegs],
    }
    table = Table("frames", "sent", "echo", "temporal off", "bridged", box=None)
    table.title = f"Server CPU for a frame, in µs. The target is {TARGET:g}x the echo."
    program = sys.executable, "-m", __spec__.name
    with (
        ServerProcess(program=(*program, "--echo")) as echo,
        ServerProcess(program=(*program, "--looked-up", video)) as server,
    ):
        for (kind, data), fps in itertools.product(payloads.items(), (0, CAMERA_FPS)):
            runs = (echo, "off"), (server, "off"), (server, "bridged")
            messages = as_messages(data)
            rounds = [
                [microseconds(process, temporal, messages, fps) for process, temporal in runs]
                for _ in range(1 if fps else ROUNDS)
            ]
            base, *costs = map(statistics.median, zip(*rounds, strict=True))
            table.add_row(
                f"{kind}, {len(messages[0]) / 1000:.0f} kB",
                f"at {fps} a second" if fps else "at full speed",
                f"{base:.0f}",
                *(f"{cost:.0f} ({cost / base:.2f}x)" for cost in costs),
            )
        answered = server.metric("tubelet_frames_total", outcome="ok")
        assert answered == 2 * len(payloads) * (ROUNDS + 1) * SESSIONS * FRAMES
    Console(width=100).print(table)


if __name__ == "__main__":
    if sys.argv[1:2] == ["--echo"]:
        asyncio.run(serve_echo())
    elif sys.argv[1:2] == ["--looked-up"]:
        _, path = sys.argv.pop(1), sys.argv.pop(1)
        serve_with_answers_looked_up(path)
    else:
        compare("".join(sys.argv[1:2]))
