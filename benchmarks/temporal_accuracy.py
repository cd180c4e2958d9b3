"""What the temporal stage gains, on public detections and on the starter's own boxes.

    python -m benchmarks.temporal_accuracy [DATA]

DATA holds `detections/`, MOT sequences with det/det.txt, and `clips/`, MOT sequences with a
video.mp4. The comparison with ByteTrack needs `pip install trackers`.
"""

import argparse
from dataclasses import replace
from importlib import metadata, util
from pathlib import Path
from statistics import fmean

import numpy as np

from tubelet import Client, Detections
from tubelet.formats import read_detections, read_truth
from tubelet_export.evaluate import evaluate
from tubelet_server.rescore import rescore
from tubelet_server.service import ServerSettings, running_server

CUT = 0.3  # the default minimum score


def row(*cells):
    print("|", " | ".join(f"{c:.1f}" if isinstance(c, float) else str(c) for c in cells), "|")


def heading(*names):
    print()
    row(*names)
    print("|---" * len(names) + "|")


def above(results, score):
    return [replace(r, detections=r.detections[r.detections.scores >= score]) for r in results]


def bytetrack(results, **settings):
    """Return the boxes that Roboflow's ByteTrack gave an id."""
    import supervision
    from trackers import ByteTrackTracker

    tracker = ByteTrackTracker(frame_rate=1 / (results[1].time - results[0].time), **settings)
    tracked = []
    for result in results:
        found = result.detections
        classes = np.zeros(len(found), int)
        out = tracker.update(supervision.Detections(found.boxes, None, found.scores, classes))
        out = out[out.tracker_id >= 0]
        found = Detections.of(out.xyxy, out.confidence, ["person"] * len(out), out.tracker_id + 1)
        tracked.append(replace(result, detections=found))
    return tracked


def public_detections(folder):
    sequences = sorted(path for path in folder.iterdir() if (path / "det").is_dir())
    truths = [read_truth(path) for path in sequences]
    saved = [list(read_detections(path)) for path in sequences]
    runs = {"per frame": saved}
    runs["chains, all"] = [list(rescore(clip, temporal="chains")) for clip in saved]
    for lookahead in (0, 30, "all"):
        runs[f"bridged, {lookahead}"] = [list(rescore(clip, lookahead=lookahead)) for clip in saved]

    def scored(clips):
        return [evaluate(clip, truth, "mot") for clip, truth in zip(clips, truths, strict=True)]

    every_box = {name: scored(clips) for name, clips in runs.items()}
    ap = {name: 100 * np.array([e.map for e in scores]) for name, scores in every_box.items()}
    gains = np.array([ap[name] - ap["per frame"] for name in list(runs)[1:]])
    heading("AP", *runs)
    names = [*(path.name for path in sequences), "mean"]
    table = np.vstack([ap["per frame"], gains]).T
    for name, (base, *rest) in zip(names, [*table, table.mean(0)], strict=True):
        row(name, float(base), *(f"{gain:+.1f}" for gain in rest))

    rivals = {}
    if util.find_spec("trackers"):
        name = f"ByteTrack (trackers {metadata.version('trackers')})"
        rivals[name] = [bytetrack(clip) for clip in saved]
        eager = {"minimum_consecutive_frames": 1, "track_activation_threshold": 0.5}
        rivals["ByteTrack, eager to start"] = [bytetrack(clip, **eager) for clip in saved]
    else:
        print("\nByteTrack is left out: pip install trackers")
    heading("", "F1", "HOTA", "HOTA, no cut", "IDF1", "tracks", "false tracks", "delay, frames")
    for name, clips in (runs | rivals).items():
        cut, whole = scored([above(clip, CUT) for clip in clips]), every_box.get(name)
        tracking = [evaluation.tracking for evaluation in cut]
        ids = ["-"] * 5
        if tracking[0].hota is not None:
            ids = [
                100 * fmean(t.hota for t in tracking),
                100 * fmean(e.tracking.hota for e in whole or scored(clips)),
                100 * fmean(t.idf1 for t in tracking),
                sum(t.tracks for t in tracking),
                sum(t.false_tracks for t in tracking),
            ]
        f1 = 100 * fmean(evaluation.at_score.f1 for evaluation in cut)
        row(name, f1, *ids, fmean(t.delay_frames for t in tracking))
    print(f"\nTrue tracks: {sum(t.true_tracks for t in tracking)}")


def starter_on_clips(folder):
    """Stream each video through a real server, once for each method, as `detect` does."""
    methods = {
        "off": {"temporal": "off"},
        "chains, avg": {"temporal": "chains", "reweight": "avg"},
        "chains, max": {"temporal": "chains", "reweight": "max"},
        "bridged": {"temporal": "bridged"},
    }
    settings = ServerSettings(listen="127.0.0.1:0", metrics_listen=None)
    heading("clip", "method", "AP50", "AP75", "F1", "HOTA")
    with running_server(settings) as server, Client(server.address) as client:
        for video in sorted(folder.glob("*/video.mp4")):
            truth = read_truth(video.parent)
            for name, choices in methods.items():
                results = list(client.stream(video, min_score=0, classes=["person"], **choices))
                ap50, ap75 = (evaluate(results, truth, iou=i, tracking=False) for i in (0.5, 0.75))
                hota = evaluate(above(results, CUT), truth).tracking.hota
                scores = (100 * value for value in (ap50.map, ap75.map, ap50.at_score.f1))
                row(video.parent.name, name, *scores, 100 * hota if hota else "-")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, nargs="?", default=Path("../shared/data"))
    parser.add_argument("--only", choices=["detections", "clips"])
    arguments = parser.parse_args()
    if arguments.only != "clips":
        public_detections(arguments.data / "detections")
    if arguments.only != "detections":
        starter_on_clips(arguments.data / "clips")
