"""What `--speed balanced` and `fast` gain and cost, through the SDK and a `tubelet serve` process.

    python -m benchmarks.speed_modes [CLIPS]

Each clip is scored as it is, and with still stretches spliced in, which make it six times as long.
A stretch holds one frame under fresh sensor noise, and the whole is encoded as H.264.
"""

import sys
import tempfile
import time
from dataclasses import replace
from itertools import islice
from pathlib import Path

import av
import numpy as np

from benchmarks.temporal_accuracy import heading, row
from tests.service.server_process import ServerProcess
from tubelet import Client
from tubelet.formats import read_truth
from tubelet.media import open_source
from tubelet_export.evaluate import evaluate

MOVING_FRAMES, STRETCHES, STILL_PER_MOVING = 71, 7, 5
NOISE = 2.0  # grey levels
ROUNDS = 3
RUNS = {
    "per frame": {"temporal": "off"},
    "exact": {},
    "balanced": {"speed": "balanced"},
    "fast": {"speed": "fast"},
}


def write_video(frames, fps, path):
    random = np.random.default_rng(0)
    with av.open(path, "w") as container:
        stream = container.add_stream("libx264", fps, options={"preset": "veryfast"})
        stream.codec_context.height, stream.codec_context.width = frames[0].shape[:2]
        noises = random.normal(0, NOISE, (7, *frames[0].shape)).round().astype(np.int16)
        for rgb in frames:
            noisy = (rgb + random.choice(noises)).clip(0, 255).astype(np.uint8)
            container.mux(stream.encode(av.VideoFrame.from_ndarray(noisy)))
        container.mux(stream.encode())
    return path


def pixels_of(clip, count):
    frames = list(islice(open_source(clip / "video.mp4").frames(), count))
    return [frame.rgb for frame in frames], round(1 / frames[1].time)


def spliced(clip, count, folder):
    frames, fps = pixels_of(clip, count)
    order = []
    for part in np.array_split(range(len(frames)), STRETCHES):
        order += [*part, *[part[-1]] * (STILL_PER_MOVING * len(part))]
    truth = read_truth(clip)
    labels = [replace(truth.frames[old], frame=new) for new, old in enumerate(order)]
    video = write_video([frames[old] for old in order], fps, folder / "spliced.mp4")
    return video, replace(truth, frames=labels)


def compare(client, title, video, truth):
    seconds, results = {}, {}
    for name, choices in RUNS.items():
        times = []
        while len(times) < ROUNDS and sum(times) < 6:
            began = time.perf_counter()
            stream = client.stream(video, min_score=0, classes=["person"], **choices)
            results[name] = [replace(result, source=truth.frames[0].source) for result in stream]
            times.append(time.perf_counter() - began)
        seconds[name] = min(times)
    for name, found in results.items():
        ap50, ap75 = (100 * evaluate(found, truth, iou=i, tracking=False).map for i in (0.5, 0.75))
        gain = f"{seconds['exact'] / seconds[name]:.1f}x"
        row(title, name, len(found) / seconds[name], gain, ap50, ap75)


def delay(client, clip, folder):
    """Return the least and the most seconds until a person who is pasted into a scene is shown.

    The scene is still or moving, and the person arrives at each phase of the gate.
    """
    frames, fps = pixels_of(clip, 40)
    (person,) = client.detect(frames[0], classes=["person"]).detections[0].boxes.astype(int)
    figure = frames[0][person[1] : person[3], person[0] : person[2]][:, :160]
    waits = []
    for scene in ([frames[0]] * len(frames), frames):
        for arrival in range(12, 17):
            wide = [np.hstack([np.full_like(rgb[:, :160], 120), rgb]) for rgb in scene[:26]]
            for rgb in wide[arrival:]:
                rgb[100 : 100 + len(figure), : figure.shape[1]] = figure
            video = write_video(wide, fps, folder / "arrival.mp4")
            results = client.stream(video, speed="fast", classes=["person"])
            shown = (r.frame for r in results if (r.detections.boxes[:, 2] < 175).any())
            waits.append((next(shown) - arrival) / fps)
    return min(waits), max(waits)


def main(clips):
    with (
        ServerProcess() as server,
        Client(server.address) as client,
        tempfile.TemporaryDirectory() as scratch,
    ):
        heading("clip", "speed", "frames/s", "against exact", "AP50", "AP75")
        campus, square, folder = clips / "TUD-Campus", clips / "PETS09-S2L1", Path(scratch)
        compare(client, campus.name, campus / "video.mp4", read_truth(campus))
        for clip in (campus, square):
            compare(client, f"{clip.name}, spliced", *spliced(clip, MOVING_FRAMES, folder))
        soonest, latest = delay(client, campus, folder)
        print(f"\nWith fast, a new object is shown after {soonest:.2f} to {latest:.2f} s of video.")


if __name__ == "__main__":
    main(Path(sys.argv[1] if sys.argv[1:] else "../shared/data/clips"))
