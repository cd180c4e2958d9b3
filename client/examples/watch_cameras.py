"""Prints a line whenever something new comes into a camera's view. Ctrl-C ends it.

python watch_cameras.py localhost:50051 door=rtsp://admin:secret@camera/live more-cameras.txt
"""

import sys
from collections import defaultdict
from contextlib import suppress

from tubelet import Client

address, *cameras = sys.argv[1:]
seen: dict[str, set[int]] = defaultdict(set)  # track ids, by camera

with Client(address) as client, suppress(KeyboardInterrupt):
    for result in client.stream_many(cameras, wait_for_camera=True):
        found = result.detections
        for label, track in zip(found.labels, found.tracks, strict=True):
            if track not in seen[result.source]:
                seen[result.source].add(track)
                print(f"{result.received:%X} UTC {result.source}: {label} #{track}", flush=True)
