"""Stopping, resuming, diverging, and what a run leaves in its folder."""

import shutil
import signal
import subprocess
import time

import psutil
import pytest
import torch
from PIL import Image
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from tests.service.server_process import eventually
from tests.train.scenes import (
    command,
    differing,
    saved_weights,
    small_flags,
    train_small,
    write_scenes,
)
from tubelet.errors import DeviceError, InputError, ModelError
from tubelet_export.model.checkpoint import load_checkpoint
from tubelet_export.model.detector import Detector
from tubelet_export.model.hints import Hints
from tubelet_export.train.folder import RunFolder
from tubelet_export.train.learner import Learner
from tubelet_export.train.objective import Objective
from tubelet_export.train.trainer import DivergedError

BRIEF = {"steps": 4, "validations": 2, "validation_frames": 4}


@pytest.fixture(scope="module")
def finished_once(scenes, tmp_path_factory):
    folder = tmp_path_factory.mktemp("finished")
    train_small(scenes, folder, **BRIEF)
    return folder


@pytest.fixture
def finished(finished_once, tmp_path):
    return shutil.copytree(finished_once, tmp_path / "run")


def press_ctrl_c_in(monkeypatch, owner, name):
    method = getattr(owner, name)

    def pressed(*arguments):
        if signal.getsignal(signal.SIGINT) is not signal.default_int_handler:  # once for each run
            signal.raise_signal(signal.SIGINT)
        return method(*arguments)

    monkeypatch.setattr(owner, name, pressed)


def curves(folder):
    return EventAccumulator(str(folder / "tensorboard")).Reload()


@pytest.fixture(autouse=True)
def usual_ctrl_c():
    """A shell's background job starts with SIGINT ignored."""
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    yield
    signal.signal(signal.SIGINT, before)


@pytest.mark.parametrize(
    "settings",
    [
        {"steps": 4, "architecture": "mobilenet", "pretrained": "none", "mosaic": [64, 96]},
        {"steps": 9, "schedule": "four-step", "optimizer": "sgd"},
    ],
)
def test_a_run_stopped_after_every_step_equals_an_unbroken_one(
    scenes, tmp_path, monkeypatch, settings
):
    settings = settings | {"validation_share": 0.02}
    unbroken = train_small(scenes, tmp_path / "unbroken", **settings)
    press_ctrl_c_in(monkeypatch, Learner, "step")
    for step in range(1, settings["steps"] + 1):
        stopped = train_small(scenes, tmp_path / "broken", **settings)
        assert not stopped.finished and stopped.position.step == step
    resumed = train_small(scenes, tmp_path / "broken", **settings)
    assert resumed.finished and resumed.position == unbroken.position
    for name in ("last.pt", "best.pt"):
        assert not differing(
            *(saved_weights(tmp_path / run / name) for run in ("unbroken", "broken"))
        )


def has_ended(process):
    try:
        return process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


def test_a_killed_run_leaves_no_worker_and_resumes_to_the_weights_of_an_unbroken_one(
    scenes, tmp_path
):
    settings, last = {"steps": 30, "validation_share": 0}, tmp_path / "killed" / "last.pt"
    flags = small_flags(**settings, save_minutes=0, workers=1)
    with subprocess.Popen(command("train", scenes, "--out", last.parent, *flags)) as process:
        while not last.exists() and process.poll() is None:
            time.sleep(0.01)
        workers = psutil.Process(process.pid).children(recursive=True)
        process.kill()
    assert workers
    eventually(lambda: all(map(has_ended, workers)), timeout=30)
    assert 0 < torch.load(last, weights_only=True)["run"]["position"]["step"] < 30
    time.sleep(1)  # TensorBoard orders its files by the second in which they were opened
    resumed = train_small(scenes, last.parent, **settings)
    unbroken = train_small(scenes, tmp_path / "unbroken", **settings)
    assert not differing(resumed.detector.state_dict(), unbroken.detector.state_dict())
    assert [point.step for point in curves(last.parent).Scalars("loss/total")][-1] == 30


def test_a_validation_that_was_cut_short_is_made_up_for(scenes, tmp_path, monkeypatch):
    with monkeypatch.context() as patch:
        press_ctrl_c_in(patch, Detector, "detect")
        assert train_small(scenes, tmp_path, **BRIEF).position.validated == 0
    assert train_small(scenes, tmp_path, **BRIEF).finished
    assert [point.step for point in curves(tmp_path).Scalars("validation/mAP")] == [2, 4]


def test_a_nan_loss_stops_with_its_cause_and_leaves_the_last_good_checkpoint(
    scenes, tmp_path, monkeypatch
):
    forward, factors = Objective.forward, iter([1, 1, 1, torch.nan])

    def spoilt(objective, batch):
        losses = forward(objective, batch)
        return losses | {"head_box": losses["head_box"] * next(factors)}

    monkeypatch.setattr(Objective, "forward", spoilt)
    with pytest.raises(DivergedError, match=r"head_box loss is nan at step 4.*is from step 3"):
        train_small(scenes, tmp_path, steps=10, save_minutes=0)
    detector = load_checkpoint(tmp_path / "last.pt", Hints()).detector
    assert all(weight.isfinite().all() for weight in detector.parameters())


@pytest.mark.parametrize("network", [{}, {"architecture": "mobilenet", "pretrained": "none"}])
def test_a_learning_rate_far_too_high_is_named(scenes, tmp_path, network):
    with pytest.raises(DivergedError, match="lower --learning-rate"):
        train_small(scenes, tmp_path, steps=20, learning_rate=1e12, **network)


def test_a_full_disk_leaves_the_earlier_checkpoint_whole(scenes, finished, monkeypatch):
    def half_written(_, file):
        file.write(b"half")
        raise OSError("No space left on device")

    before = (finished / "last.pt").read_bytes()
    monkeypatch.setattr(torch, "save", half_written)
    with pytest.raises(OSError, match="No space"):
        train_small(scenes, finished, **BRIEF | {"steps": 5})
    assert (finished / "last.pt").read_bytes() == before


def test_a_run_leaves_curves_and_pictures(finished_once):
    events = curves(finished_once)
    losses = {f"loss/{part}_{term}" for part in ("rpn", "head") for term in ("class", "box")}
    assert losses | {"learning_rate", "validation_AP/disc"} < set(events.Tags()["scalars"])
    assert [point.step for point in events.Scalars("loss/total")] == [1, 2, 3, 4]
    assert set(events.Tags()["images"]) == {"labels", "detections"}
    for name in ("labels.jpg", "step-000002.jpg", "step-000004.jpg"):
        assert Image.open(finished_once / "pictures" / name).width >= 1024


def test_a_finished_run_is_left_alone_unless_it_is_given_more_steps(scenes, finished):
    before = (finished / "best.pt").stat().st_mtime_ns
    assert train_small(scenes, finished, **BRIEF).position.step == 4
    assert (finished / "best.pt").stat().st_mtime_ns == before
    assert train_small(scenes, finished, **BRIEF | {"steps": 6}).position.step == 6


def test_a_run_is_never_overwritten_by_another(scenes, finished, tmp_path):
    before = (finished / "best.pt").read_bytes()
    with pytest.raises(InputError, match=r"batch_size = 2, not 3.*another --out"):
        train_small(scenes, finished, **BRIEF, batch_size=3)
    with pytest.raises(InputError, match="other labels"):
        train_small(write_scenes(tmp_path / "other", 10, seed=1), finished, **BRIEF)
    with RunFolder(finished).locked(), pytest.raises(InputError, match="another run is training"):
        train_small(scenes, finished, **BRIEF)
    (finished / "last.pt").unlink()
    with pytest.raises(InputError, match="no run to resume"):
        train_small(scenes, finished, **BRIEF)
    assert (finished / "best.pt").read_bytes() == before


def test_a_newer_checkpoint_format_is_refused_by_name(scenes, tmp_path):
    torch.save({"tubelet_checkpoint": 2, "run": "laid out anew"}, tmp_path / "last.pt")
    refusal = r"last\.pt has checkpoint format 2, but this Tubelet reads up to 1"
    with pytest.raises(ModelError, match=refusal):
        load_checkpoint(tmp_path / "last.pt", Hints())
    with pytest.raises(ModelError, match=refusal):
        train_small(scenes, tmp_path)


def test_a_four_step_run_cannot_be_exported_half_way(scenes, tmp_path, monkeypatch):
    press_ctrl_c_in(monkeypatch, Learner, "step")
    train_small(scenes, tmp_path, schedule="four-step", steps=6)
    with pytest.raises(ModelError, match="cannot detect yet: its run is in step 1/4"):
        load_checkpoint(tmp_path / "last.pt", Hints())


@pytest.mark.skipif(torch.cuda.is_available(), reason="needs a machine without a GPU")
def test_asking_for_a_missing_gpu_fails(scenes, tmp_path):
    with pytest.raises(DeviceError, match="torch sees 0 GPU"):
        train_small(scenes, tmp_path, device="cuda")
