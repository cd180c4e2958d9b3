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
import torch

from benchmarks.peers import scenes, served
from benchmarks.peers.floor import engine, floor
from benchmarks.peers.models import VARIANTS, exported, torchvision_model
from benchmarks.peers.rivals import Load, Peer, peers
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
    """Return the reference, the fastest peer that gives its boxes, and the fastest of any.

    Then the same two for one frame at a time.
    """
    field, expected = [], None
    for peer in tried:
        peer.warm_up(frames)
        spent, found = timed(partial(peer, frames))
        expected = expected or found
        share = agreement(expected, found).share
        print(f"  {spent / len(frames):7.2f} ms {share:7.1%}  {peer.name}", file=sys.stderr)
        field.append(Entry(spent, share >= _PARITY_SHARE, peer))

    def winner(entries: list[Entry]) -> Peer:
        """One timing can be unlucky, so the best few run again."""
        best = sorted(entries, key=lambda entry: entry.ms)[:_FINALISTS]
        return min(best, key=lambda one: min(one.ms, timed(partial(one.peer, frames))[0])).peer

    def alone(entries: list[Entry]) -> Peer:
        return min((one for one in entries if one.peer.load == Load()), key=lambda e: e.ms).peer

    same = [entry for entry in field if entry.has_parity]
    best = {"peer": winner(same), "any": winner(field)}
    return best | {"reference": field[0].peer, "lone": alone(same), "lone any": alone(field)}


def measure(name: str, options: argparse.Namespace) -> Iterator[dict[str, Any]]:
    count, loops = _FRAMES[name] if options.device == "cpu" else _GPU_FRAMES
    count, least_repeats = max(count, CORES), 1 if options.device == "cpu" else 2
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
    reference, *lone = (rivals.pop(role) for role in ("reference", "lone", "lone any"))

    arguments = [word for path in files.values() for word in ("--model", path)]
    with (
        ServerProcess(*arguments, "--device", options.device) as server,
        Client(server.address) as client,
        served.Senders(server.address) as senders,
    ):
        for case in all_cases:
            frames = scenes.scene(case.scene, case.size, count, options.shared)
            if options.device == "cpu":  # a GPU would be done before all sessions had opened
                frames = frames[: max(count * loops // case.sessions, 2)]
            repeats = max(count * loops // (len(frames) * case.sessions), least_repeats)
            clip = scenes.encoded(frames, case.encoding, repeats, folder)
            sent = len(frames) * repeats * case.sessions
            decoded = (clip.frames * count * loops)[: count * loops]
            # What is timed, and the frames that one call of it takes.
            runs = {role: (partial(peer, decoded), len(decoded)) for role, peer in rivals.items()}
            shown = files if case == all_cases[0] else dict([next(iter(files.items()))])
            for variant, path in shown.items():
                work = partial(senders.stream, path.stem, clip.source, case.sessions)
                runs[variant] = work, sent
                if case == all_cases[0] and "int8" not in variant:
                    ranks = read_model(path).info.svd_ranks
                    alone = floor(model, ranks, frames[0], options.device)
                    runs[f"{variant} floor"] = partial(alone, decoded), len(decoded)
                    if options.device == "cuda":
                        runs[f"{variant} engine"] = partial(engine(path), decoded), len(decoded)
            times, outcomes = rounds(runs, options.rounds)
            expected = reference(clip.frames)
            for variant, path in shown.items():
                found = served.boxes_of(outcomes[variant][: len(frames)], client, path.stem)
                yield {
                    "model": name,
                    "variant": variant,
                    **case._asdict(),
                    "ms": times[variant],
                    "floor_ms": times.get(f"{variant} floor"),
                    "engine_ms": times.get(f"{variant} engine"),
                    "peer": rivals["peer"].name,
                    "peer_ms": times["peer"],
                    "any_peer": rivals["any"].name,
                    "any_peer_ms": times["any"],
                    "same_boxes": agreement(expected, found).share,
                    "kept_boxes": agreement(expected, found, KEPT).share,
                    "boxes": agreement(expected, found).boxes // 2,
                }
        with client.session(lookahead=0) as session:
            ours = latency(partial(session.push, wait=True), usual)
        theirs = [latency(lambda frame, peer=peer: peer([frame]), usual) for peer in lone]
        yield {"model": name, "variant": next(iter(files)), "latency_ms": [ours, *theirs]}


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
        text = "{}: a frame of one stream takes {:.1f} ms; peer {:.1f}; any peer {:.1f}"
        return text.format(title, *row["latency_ms"])
    floor_text = f"; floor {row['floor_ms']:.2f}" if row["floor_ms"] else ""
    floor_text += f"; engine alone {row['engine_ms']:.2f}" if row["engine_ms"] else ""
    return (
        f"{title}, {row['scene']} {row['size']} {row['encoding']} x{row['sessions']}: "
        f"{row['ms']:.2f} ms a frame; peer {row['peer_ms']:.2f} ({row['peer_ms'] / row['ms']:.2f}x)"
        f"; any peer {row['any_peer_ms']:.2f} ({row['any_peer_ms'] / row['ms']:.2f}x){floor_text}; "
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
        torch.backends.cudnn.benchmark = True
    options.folder.mkdir(parents=True, exist_ok=True)
    for name in options.models:
        rows = []
        for row in measure(name, options):
            print(describe(row), flush=True)
            rows.append(row)
            (options.folder / f"{name}.json").write_text(json.dumps(rows, indent=1))


if __name__ == "__main__":
    main()
