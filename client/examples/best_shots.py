"""Saves the best picture of each object in a video.

python best_shots.py localhost:50051 video.mp4 shots/
"""

import sys
from pathlib import Path

from PIL import Image

from tubelet import Client, TrackSummary
from tubelet.media import open_source

address, video, folder = sys.argv[1:]
Path(folder).mkdir(parents=True, exist_ok=True)

with Client(address) as client:
    tracks = TrackSummary(client.stream(video))

for frame in open_source(video).frames():
    for track in tracks:
        if track.best_frame == frame.number:
            left, top, right, bottom = map(round, track.best_box)
            shot = Image.fromarray(frame.rgb).crop((left, top, right + 1, bottom + 1))
            shot.save(Path(folder, f"{track.track}.jpg"))
            print(
                f"{track.label} #{track.track}: {track.first_time:.1f} to {track.last_time:.1f} s"
            )
