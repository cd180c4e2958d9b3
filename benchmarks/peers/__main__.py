"""python -m benchmarks.peers: see docs/performance.md."""

import argparse
import json
import statistics
import sys
import time
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import onnxruntime

from benchmarks.peers import scenes, served
from benchmarks.peers.floor import floor
from benchmarks.peers.models import VARIANTS, exported, torchvision_model
from benchmarks.peers.rivals import Peer, peers
from tests.service.server_process import ServerProcess
from tubelet import Client
from tubelet_export.compress.ranks import KEPT
from tubelet_server.engine.agreement import agreement
from tubelet_server.engine.cpu import CORES
from tubelet_server.model_file import read_model

_PARITY_SHARE = 0.99
_FINALISTS = 3
# Distinct frames, and how often a timed round repeats them: a few seconds on two cores.
_FRAMES = {"starter": (12, 2), "resnet50": (4, 1), "vgg16": (4, 1)}
_GPU_FRAMES = (32, 8)


class Case(NamedTuple):
    scene: str
    size: str
    encoding: str
    sessions: int


class Entry(NamedTuple):
    ms: float
    has_parity: bool
    peer: Peer


def cases(options: argparse.Namespace) -> Iterator[Case]:
    """The first of each list, and then each other value with the rest as they were."""
    lists = (options.scenes, options.sizes, options.encodings, options.sessions)
    usual = Case(*(values[0] for values in lists))
    yield usual
    for field, values in zip(Case._fields, lists, strict=True):
        yield from (usual._replace(**{field: value}) for value in values[1:])


def timed(work: Callable[[], Any]) -> tuple[float, Any]:
    start = time.perf_counter()
    outcome = work()
    return 1000 * (time.perf_counter() - start), outcome


def fastest_peers(tried: Iterator[Peer], frames: list[scenes.Frame]) -> dict[str, Peer]:
    """Return the reference, the fastest peer that gives its boxes, and the fastest of any."""
    field, expected = [], None
    for peer in tried:
        peer.warm_up(frames)
        spent, found = timed(partial(peer, frames))
        expected = expected or found
        share = agreement(expected, found).share
        print(f"  {spent / len(frames):7.1f} ms {share:7.1%}  {peer.name}", file=sys.stderr)
        field.append(Entry(spent, share >= _PARITY_SHARE, peer))

    def winner(entries: list[Entry]) -> Peer:
        """One timing can be unlucky, so the best few run again."""
        best = sorted(entries, key=lambda entry: entry.ms)[:_FINALISTS]
        return min(best, key=lambda one: min(one.ms, timed(partial(one.peer, frames))[0])).peer

    same = [entry for entry in field if entry.has_parity]
    return {"reference": field[0].peer, "peer": winner(same), "any": winner(field)}


def measure(name: str, options: argparse.Namespace) -> Iterator[dict[str, Any]]:
    count, loops = _FRAMES[name] if options.device == "cpu" else _GPU_FRAMES
    count = max(count, CORES)
    folder, all_cases = options.folder, list(cases(options))
    usual = scenes.scene(all_cases[0].scene, all_cases[0].size, count, options.shared)
    model = torchvision_model(name, options.shared, usual[0])
    calibration = scenes.scene("street", "480p", count + 1, options.shared)[1:]
    files = {
        variant: exported(name, variant, model, calibration, folder)
        for variant, how in VARIANTS[name].items()
        if options.device == "cpu" or "int8" not in how
    }
    print(f"{name}: time and agreement of each peer", file=sys.stderr)
    tried = peers(model, options.device, folder / f"{name}-torchvision.onnx", usual[0])
    rivals = fastest_peers(tried, usual)
    reference = rivals.pop("reference")

    arguments = [word for path in files.values() for word in ("--model", path)]
    with (
        ServerProcess(*arguments, "--device", options.device) as server,
        Client(server.address) as client,
    ):
        for case in all_cases:
            frames = scenes.scene(case.scene, case.size, count, options.shared)
            frames = frames[: max(count * loops // case.sessions, 2)]
            repeats = max(count * loops // (len(frames) * case.sessions), 1)
            clip = scenes.encoded(frames, case.encoding, repeats, folder)
            sent = len(frames) * repeats * case.sessions
            decoded = (clip.frames * count * loops)[: count * loops]
            # What is timed, and the frames that one call of it takes.
            runs = {role: (partial(peer, decoded), len(decoded)) for role, peer in rivals.items()}
            shown = files if case == all_cases[0] else dict([next(iter(files.items()))])
            for variant, path in shown.items():
                work = partial(served.stream, client, path.stem, clip.source, case.sessions)
                runs[variant] = work, sent
                if case == all_cases[0] and "int8" not in variant:
                    ranks = read_model(path).info.svd_ranks
                    alone = floor(model, ranks, frames[0], options.device)
                    runs[f"{variant} floor"] = partial(alone, decoded), len(decoded)
            times, outcomes = rounds(runs, options.rounds)
            expected = reference(clip.frames)
            for variant, path in shown.items():
                found = served.boxes_of(outcomes[variant][-1][: len(frames)], client, path.stem)
                yield {
                    "model": name,
                    "variant": variant,
                    **case._asdict(),
                    "ms": times[variant],
                    "floor_ms": times.get(f"{variant} floor"),
                    "peer": rivals["peer"].name,
                    "peer_ms": times["peer"],
                    "any_peer": rivals["any"].name,
                    "any_peer_ms": times["any"],
                    "same_boxes": agreement(expected, found).share,
                    "kept_boxes": agreement(expected, found, KEPT).share,
                    "boxes": agreement(expected, found).boxes // 2,
                }
        alone = rivals["peer"]._replace(load=reference.load)
        yield {
            "model": name,
            "variant": next(iter(files)),
            "latency_ms": latency(client.detect, usual),
            "peer_latency_ms": min(
                latency(lambda frame, peer=peer: peer([frame]), usual)
                for peer in (alone, reference)
            ),
        }


def rounds(
    runs: dict[str, tuple[Callable[[], Any], int]], count: int
) -> tuple[dict[str, float], dict[str, Any]]:
    """Take turns, so that a slow spell hits all alike. Return each one's best ms a frame."""
    times, outcomes = dict.fromkeys(runs, float("inf")), {}
    for _ in range(count):
        for name, (work, frames) in runs.items():
            spent, outcomes[name] = timed(work)
            times[name] = min(times[name], spent / frames)
    return times, outcomes


def latency(detect: Callable[[scenes.Frame], Any], frames: list[scenes.Frame]) -> float:
    return statistics.median(timed(partial(detect, frame))[0] for frame in frames)


def describe(row: dict[str, Any]) -> str:
    title = f"{row['model']} {row['variant']}"
    if "latency_ms" in row:
        ours, theirs = row["latency_ms"], row["peer_latency_ms"]
        return f"{title}: a lone frame takes {ours:.1f} ms, and the peer {theirs:.1f}"
    floor_text = f"; floor {row['floor_ms']:.1f}" if row["floor_ms"] else ""
    return (
        f"{title}, {row['scene']} {row['size']} {row['encoding']} x{row['sessions']}: "
        f"{row['ms']:.1f} ms a frame; peer {row['peer_ms']:.1f} ({row['peer_ms'] / row['ms']:.2f}x)"
        f"; any peer {row['any_peer_ms']:.1f} ({row['any_peer_ms'] / row['ms']:.2f}x){floor_text}; "
        f"of {row['boxes']} boxes {row['same_boxes']:.1%} the same, {row['kept_boxes']:.1%} kept"
    )


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.peers")
    parser.add_argument("--device", choices=("cpu", "cuda"), default="cpu")
    parser.add_argument("--models", nargs="+", choices=VARIANTS, default=["starter"])
    for name, values in (("scenes", scenes.SCENES), ("sizes", scenes.SIZES)):
        parser.add_argument(f"--{name}", nargs="+", choices=values, default=list(values))
    parser.add_argument(
        "--encodings", nargs="+", choices=scenes.ENCODINGS, default=scenes.ENCODINGS
    )
    parser.add_argument("--sessions", nargs="+", type=int, default=[1, 8, 64])
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--shared", type=Path, default=Path(__file__).parents[3] / "shared")
    parser.add_argument(
        "--folder", type=Path, default=Path(".benchmarks"), help="for exports and results"
    )
    options = parser.parse_args()
    if not (options.shared / "models").is_dir():
        parser.error(f"{options.shared} lacks the clips and the starter's checkpoint (--shared)")
    if options.device == "cuda":
        onnxruntime.preload_dlls()
    options.folder.mkdir(parents=True, exist_ok=True)
    for name in options.models:
        rows = []
        for row in measure(name, options):
            print(describe(row), flush=True)
            rows.append(row)
            (options.folder / f"{name}.json").write_text(json.dumps(rows, indent=1))


if __name__ == "__main__":
    main()
