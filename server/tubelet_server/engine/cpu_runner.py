"""Runs a plan on the CPU: a core for each frame under load, and every core for a lone frame."""

from collections.abc import Sequence
from dataclasses import replace
from threading import Lock

import numpy as np

from tubelet.errors import ModelError
from tubelet_server.boxes import Candidates
from tubelet_server.engine.cpu import Cpu
from tubelet_server.engine.cut import cut
from tubelet_server.engine.folding import fold
from tubelet_server.engine.inputs import EngineInput
from tubelet_server.engine.plan import CutPlan
from tubelet_server.engine.self_check import with_some_proposals
from tubelet_server.engine.winograd import with_winograd
from tubelet_server.model_file import ModelFile

_MOST_LANES = 32  # each holds a frame's activations
# Batching saves overhead on small frames. Past this many pixels it only spills the cache.
_BATCH_PIXELS = 2**19
_MOST_FRAMES = 8


class CpuRunner:
    fallback = False

    def __init__(self, model: ModelFile, cores: int) -> None:
        sizes = model.info.preprocessing
        self.lanes = min(cores, _MOST_LANES)
        self.max_batch = max(
            1, min(_BATCH_PIXELS // (sizes.min_size * sizes.max_size), _MOST_FRAMES)
        )
        # Threads that share a frame wait for each other after every layer. That is worth it for
        # latency, but gives fewer frames a second than a frame on each core.
        try:
            plans = _warm_plans(model, sorted({1, cores}))
        except Exception as error:  # onnxruntime's errors have no common base
            reason = str(error).partition("\n")[0]
            raise ModelError(
                f"the model {model.name} is corrupt, and cannot run: {reason}"
            ) from error
        self._narrow, self._wide = plans[0], plans[-1]
        self._running, self._lock = 0, Lock()

    def __call__(self, frames: Sequence[EngineInput], min_score: float) -> list[Candidates]:
        with self._lock:
            plan = self._narrow if self._running else self._wide
            self._running += 1
        try:
            return plan(frames, min_score)
        finally:
            with self._lock:
                self._running -= 1

    def close(self) -> None:
        """Nothing outlives the sessions, which go with this object."""


def _warm_plans(model: ModelFile, thread_counts: list[int]) -> list[CutPlan]:
    sizes = model.info.preprocessing
    usual_pixels = sizes.min_size * min(sizes.min_size * 4 // 3, sizes.max_size)
    model = replace(model, graph=with_winograd(model.graph, usual_pixels))
    folding = fold(cut(model.graph), usual_pixels)
    plans = [CutPlan(model, Cpu(threads), folding) for threads in thread_counts]
    # A sliver runs every kernel and node, and costs next to nothing.
    sliver = with_some_proposals(np.zeros((1, 256, 3), np.uint8), model.info.needs_proposals)
    for plan in plans:
        plan([sliver], 1.0)
    return plans
