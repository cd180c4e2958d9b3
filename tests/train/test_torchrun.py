import json
import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest
import torch

from tests.train.scenes import differing, saved_weights, small_flags

TORCHRUN = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node=2"]
TORCHRUN += ["--rdzv-backend=c10d", "--rdzv-endpoint=127.0.0.1:0", "--local-addr=127.0.0.1"]
MOBILENET = {"architecture": "mobilenet", "pretrained": "none", "validation_frames": 3}


@pytest.mark.parametrize("schedule", ["four-step", pytest.param("joint", marks=pytest.mark.slow)])
def test_two_processes_learn_from_different_frames_and_end_with_the_same_weights(
    scenes, tmp_path, schedule
):
    settings = json.dumps(MOBILENET | {"schedule": schedule, "steps": 12})
    program = ["-m", "tests.train.one_of_a_team", scenes, tmp_path, settings]
    root = Path(__file__).parents[2]
    done = subprocess.run([*TORCHRUN, *program], cwd=root, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert done.stderr.count("2 process(es) on cpu") == done.stderr.count("finished:") == 1
    (first, its_batches), (second, other_batches) = (
        torch.load(tmp_path / f"process-{rank}.pt") for rank in (0, 1)
    )
    assert len({*its_batches, *other_batches}) == 24
    assert not differing(first, second)
    assert not differing(first, saved_weights(tmp_path / "best.pt"))


@pytest.mark.slow
def test_a_team_that_is_stopped_resumes_to_the_weights_of_an_unbroken_one(scenes, tmp_path):
    def team(out):
        flags = small_flags(**MOBILENET, steps=40, save_minutes=0)
        return [*TORCHRUN, "-m", "tubelet_cli", "train", scenes, "--out", tmp_path / out, *flags]

    with subprocess.Popen(team("broken"), stderr=subprocess.PIPE, text=True) as process:
        while not (tmp_path / "broken/last.pt").exists() and process.poll() is None:
            time.sleep(0.01)
        os.kill(process.pid, signal.SIGTERM)
        assert "stopped after step" in process.stderr.read()
    for out in ("broken", "unbroken"):
        subprocess.run(team(out), check=True)
    ends = (saved_weights(tmp_path / out / "best.pt") for out in ("broken", "unbroken"))
    assert not differing(*ends)
