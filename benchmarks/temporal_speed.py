"""The temporal stage's cost, in CPU time on one core. Exits non-zero if a target is missed.

python -m benchmarks.temporal_speed
"""

import sys
import tracemalloc
from itertools import cycle, islice, product
from time import process_time

import numba

from tests.temporal.clips import assert_same, clustered_clip, run, stage_for
from tests.temporal.plain_chains import plain_chains, reweigh
from tubelet_server.temporal import Observation, warm_up

SPEED_UP = 50
MILLISECONDS = 0.3
GROWTH = 1.25  # from the first tenth of a long stream to the last
METHODS = ("chains", "bridged")
SCENES = {"10 objects of 30 boxes": (10, 30, 1), "30 objects of 10 boxes": (30, 10, 3)}
MISSED = (0, 0.1)  # the twin searches anew for each chain, and a miss ends one


def timed(function, *arguments, **choices):
    start = process_time()
    value = function(*arguments, **choices)
    return value, process_time() - start


def against_the_twin():
    compiled, met = numba.njit(reweigh), True
    plain_chains(list(clustered_clip(0, 2, 1, 1)), reweigh=compiled)
    print("Whole-clip chains, 300 frames of 300 boxes in one class, with NMS:")
    for (name, (objects, boxes_each, _)), missed in product(SCENES.items(), MISSED):
        clip = list(clustered_clip(0, 300, objects, boxes_each, missed=missed))
        name += f", missed in {missed:.0%} of frames"
        expected, slow = timed(lambda c=clip: run(plain_chains(c, reweigh=compiled), "off"))
        results, fast = min((timed(run, clip, "chains") for _ in range(3)), key=lambda r: r[1])
        assert_same(results, [result[:3] for result in expected])
        print(f"  {name}: {fast:.3f} s, twin {slow:.1f} s, {slow / fast:.0f}x, same output")
        met &= slow / fast >= SPEED_UP
    return met


def push_all(stage, frames, first):
    for number, frame in enumerate(frames, first):
        stage.push(Observation(number / 25, frame))


def streaming():
    print("Streaming at 300 candidates, ms a frame:")
    met = True
    for name, scene in SCENES.items():
        clip, cells = list(clustered_clip(0, 2000, *scene)), []
        for method, lookahead in [("off", 0), *((m, n) for m in METHODS for n in (0, 30, 300))]:
            stages = (stage_for(method, lookahead, min_score=None) for _ in range(3))
            cost = min(timed(push_all, stage, clip, 0)[1] for stage in stages) * 1e3 / len(clip)
            cells.append(f"{method} {lookahead}: {cost:.3f}")
            met &= cost < MILLISECONDS
        print(f"  {name}:", ", ".join(cells))
    return met


def long_stream():
    print("100,000 frames at a look-ahead of 30, the first tenth and the last:")
    clip, met = list(clustered_clip(0, 1000, 10, 30)), True
    clip += clip[::-1]  # back and forth, so that tracks never have to end
    for method in METHODS:
        costs, peaks = [], []
        for traced in (False, True):  # tracing memory would slow the timed pass
            if traced:
                tracemalloc.start()
            stage, frames = stage_for(method, 30, min_score=None), cycle(clip)
            for first in range(0, 100_000, 10_000):
                tracemalloc.reset_peak()
                _, seconds = timed(push_all, stage, islice(frames, 10_000), first)
                if traced:
                    peaks.append(tracemalloc.get_traced_memory()[1] / 1e6)
                else:
                    costs.append(seconds / 10)
        tracemalloc.stop()
        print(
            f"  {method}: {costs[0]:.3f} and {costs[-1]:.3f} ms a frame, "
            f"at most {peaks[0]:.1f} and {peaks[-1]:.1f} MB"
        )
        met &= costs[-1] < GROWTH * costs[0] and peaks[-1] < GROWTH * peaks[0]
    return met


if __name__ == "__main__":
    print(f"Warm-up: {timed(warm_up)[1]:.2f} s")
    sys.exit(0 if all([against_the_twin(), streaming(), long_stream()]) else "a target was missed")
