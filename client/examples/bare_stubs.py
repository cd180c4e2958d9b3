"""Streams images as one clip with no SDK: only the generated stubs and a default channel.

python bare_stubs.py localhost:50051 frames/*.jpg
"""

import json
import sys
from pathlib import Path

import grpc

from tubelet.v1 import detector_pb2 as pb
from tubelet.v1.detector_pb2_grpc import DetectorServiceStub

if len(sys.argv) < 3:
    sys.exit("usage: bare_stubs.py HOST:PORT IMAGE...")
address, *paths = sys.argv[1:]

# gRPC pulls from this on another thread while the loop reads, so neither waits for the other.
requests = (pb.StreamRequest(frames=[pb.Frame(image=Path(path).read_bytes())]) for path in paths)

with grpc.insecure_channel(address) as channel:
    responses = DetectorServiceStub(channel).Stream(requests)
    classes = next(responses).session.model.classes
    for response in responses:
        for result in response.results:
            if result.status != pb.FRAME_STATUS_OK:
                print(f"{paths[result.number]}: {result.error}", file=sys.stderr)
            found = result.detections
            detections = [
                {
                    "label": classes[found.class_ids[i]],
                    "score": score,
                    "box": found.boxes[4 * i : 4 * i + 4],
                    "track": found.tracks[i],
                }
                for i, score in enumerate(found.scores)
            ]
            print(json.dumps({"frame": result.number, "detections": detections}))
