"""A client made of the generated stubs and a default channel, and clips to give it."""

import functools
import io
import queue
from contextlib import contextmanager
from fractions import Fraction

import av
import grpc
import numpy as np
from PIL import Image

from tubelet.v1 import detector_pb2 as pb
from tubelet.v1.detector_pb2_grpc import DetectorServiceStub
from tubelet_server.boxes import Candidates
from tubelet_server.engine.agreement import agreement
from tubelet_server.engine.self_check import PHOTOS

OK, INVALID, DROPPED = pb.FRAME_STATUS_OK, pb.FRAME_STATUS_INVALID, pb.FRAME_STATUS_DROPPED
OFF = {"temporal": pb.TEMPORAL_OFF}
LIVE = {"mode": pb.MODE_LIVE}


@functools.cache
def photo(name="astronaut", side=256):
    path = PHOTOS / f"{name}.jpg"
    return Image.open(path).convert("RGB").resize((side, side))


def panned(count, name="astronaut", start=0):
    """Return frames of 224x192 from a camera that sways across a photo."""
    offsets = (abs((start + index) % 60 - 30) for index in range(count))
    return [np.asarray(photo(name).crop((x, 0, x + 224, 192))) for x in offsets]


def raw(rgb, **fields):
    height, width = rgb.shape[:2]
    return pb.Frame(raw=pb.RawImage(width=width, height=height, rgb=rgb.tobytes()), **fields)


def encoded(image, kind="JPEG", **options):
    file = io.BytesIO()
    (Image.fromarray(image) if isinstance(image, np.ndarray) else image).save(file, kind, **options)
    return pb.Frame(image=file.getvalue())


def clip(count, name="astronaut", start=0):
    return [raw(rgb) for rgb in panned(count, name, start)]


def write_h264(path, frames, b_frames=3, group=12):
    with av.open(str(path), "w") as container:
        settings = f"bframes={b_frames}:b-adapt=0:keyint={group}:scenecut=0"
        stream = container.add_stream("libx264", Fraction(25), {"x264-params": settings})
        stream.codec_context.height, stream.codec_context.width = frames[0].shape[:2]
        for rgb in frames:
            container.mux(stream.encode(av.VideoFrame.from_ndarray(rgb, "rgb24")))
        container.mux(stream.encode(None))
    return path


@contextmanager
def connected(server):
    with grpc.insecure_channel(server.address) as channel:
        yield DetectorServiceStub(channel)


def requests(frames, **config):
    if config:
        yield pb.StreamRequest(config=pb.SessionConfig(**config))
    for frame in frames:
        yield pb.StreamRequest(frames=[frame])


def results_of(responses):
    return (result for response in responses for result in response.results)


def run(stub, frames, **config):
    """Return the results of one whole session."""
    return list(results_of(stub.Stream(requests(frames, **config))))


def until_error(call):
    """Return the results that came before the call failed, and the error."""
    results = []
    try:
        for result in results_of(call):
            results.append(result)
    except grpc.RpcError as error:
        return results, error
    raise AssertionError(f"the call succeeded, with {len(results)} results")


class OpenSession:
    """A stream that a test feeds by hand. It is cancelled on exit."""

    def __init__(self, stub, **config):
        self._requests = queue.SimpleQueue()
        self._requests.put(pb.StreamRequest(config=pb.SessionConfig(**config)))
        self.call = stub.Stream(iter(self._requests.get, None))
        self.session = next(self.call).session
        self.results = results_of(self.call)

    def send(self, *frames):
        self._requests.put(pb.StreamRequest(frames=frames))

    def finish(self):
        self._requests.put(None)
        return list(self.results)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.call.cancel()
        self._requests.put(None)


def assert_same_boxes(expected, found, *tolerance):
    """By the parity rule, unless another tolerance is given."""
    match = agreement(map(_candidates, expected), map(_candidates, found), *tolerance)
    assert match.boxes >= len(expected), "the clip should show something"
    assert match.share >= 0.99


def _candidates(result):
    found = result.detections
    boxes = np.float32(found.boxes).reshape(-1, 4)
    return Candidates(boxes, np.float32(found.scores), np.int32(found.class_ids))
