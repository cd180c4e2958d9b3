"""Batches as a GPU would get them. A CPU engine takes one frame at a time, so this is a mock."""

import queue
import threading
from collections import Counter

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tubelet_server.engine import EngineInput
from tubelet_server.service.batcher import LIVE_BURST_FRAMES, Batcher, Line
from tubelet_server.service.budget import Budget
from tubelet_server.service.job import Job
from tubelet_server.service.workers import Workers


class GatedEngine:
    """Takes labels in place of pixels, and returns them in place of boxes."""

    def __init__(self, max_batch, lanes=1):
        self.max_batch, self.lanes = max_batch, lanes
        self.batches = queue.SimpleQueue()
        self.gate = threading.Event()

    def detect(self, frames):
        labels = [frame.pixels for frame in frames]
        self.batches.put(labels)
        self.gate.wait()
        if "poison" in labels:
            raise RuntimeError
        return labels


class Rig:
    """A batcher whose lanes are kept busy while the test queues frames."""

    def __init__(self, *engines):
        self.engines, self.jobs = engines, []
        self.progress = threading.Semaphore(0)
        self.workers = Workers(cores=2, lanes=engines[0].lanes)
        budget = Budget(10**9)
        self.batcher = Batcher(list(engines), self.workers, budget, lambda *_: None, pytest.fail)
        for _ in range(engines[0].lanes):
            self.put(self.line(), "first")
            assert engines[0].batches.get(timeout=60) == ["first"], "an idle device does not wait"

    def line(self, model=0, live=False):
        return Line(self.engines[model], live, self.progress.release)

    def put(self, line, label, padded=(32, 32)):
        job = Job(0, 0, 0, width=2, height=2, input=EngineInput(label), padded=padded)
        self.jobs.append(job)
        self.batcher.put(line, job)
        return job

    def finish(self):
        """Return each engine's batches."""
        for engine in self.engines:
            engine.gate.set()
        while not all(job.outcome for job in self.jobs):
            assert self.progress.acquire(timeout=60)
        self.workers.close()
        assert self.batcher.waiting == self.batcher.budget.used == 0
        return [[e.batches.get() for _ in range(e.batches.qsize())] for e in self.engines]


def test_sessions_share_batches_and_take_turns():
    rig = Rig(GatedEngine(max_batch=4))
    bulk, camera = rig.line(), rig.line()
    for number in range(6):
        rig.put(bulk, f"b{number}")
    rig.put(camera, "c")
    assert rig.finish() == [[["b0", "c", "b1", "b2"], ["b3", "b4", "b5"]]]


@given(
    st.lists(st.tuples(st.integers(0, 4), st.sampled_from([32, 64])), max_size=40),
    st.integers(1, 6),
)
def test_every_frame_runs_once_in_order_with_its_own_kind_and_no_line_starves(frames, max_batch):
    rig = Rig(GatedEngine(max_batch), GatedEngine(max_batch))
    rig.engines[1].batches = order = rig.engines[0].batches
    lines = [rig.line(model=owner % 2) for owner in range(5)]
    labels = [(owner, serial, side) for serial, (owner, side) in enumerate(frames)]
    jobs = [rig.put(lines[label[0]], label, padded=(32, label[2])) for label in labels]
    batches, _ = rig.finish()
    assert order.empty() and [job.candidates for job in jobs] == labels

    ran = [label for batch in batches for label in batch]
    assert sorted(ran, key=lambda label: label[0]) == sorted(labels)
    left, waits = Counter(owner for owner, _ in frames), Counter()
    for batch in batches:
        assert len(batch) <= max_batch
        assert len({(owner % 2, side) for owner, _, side in batch}) == 1
        waits.update(list(+left))
        for owner, _, _ in batch:
            left[owner] -= 1
            waits[owner] = 0
        assert max(waits.values()) < len(lines)


def test_a_frame_that_breaks_the_engine_fails_alone():
    rig = Rig(GatedEngine(max_batch=4))
    jobs = [rig.put(rig.line(), label) for label in ("a", "poison", "b")]
    rig.finish()
    assert [job.outcome for job in jobs] == ["ok", "invalid", "ok"]


def test_the_newest_live_frames_win():
    rig = Rig(GatedEngine(max_batch=1))
    line = rig.line(live=True)
    jobs = [rig.put(line, number) for number in range(20)]
    assert len(line.jobs) <= LIVE_BURST_FRAMES
    for job in jobs:
        job.queued -= 1  # as if a second had passed
    assert rig.finish() == [[[19]]]
    assert [job.outcome for job in jobs] == ["dropped"] * 19 + ["ok"]


def test_one_session_may_queue_enough_for_every_lane_and_others_keep_a_place():
    rig = Rig(GatedEngine(max_batch=4, lanes=2))
    alone, newcomer = rig.line(), rig.line()
    while rig.batcher.wants(alone):
        rig.put(alone, "a")
    assert len(alone.jobs) == 2 * 2 * 4 and rig.batcher.wants(newcomer)
    rig.finish()
