from collections import defaultdict
from copy import deepcopy

import pytest
import torch

from tests.train.scenes import differing, saved_weights, train_small
from tubelet.errors import InputError
from tubelet_export.train.learner import Learner
from tubelet_export.train.schedule import ScheduleSettings, learning_rate, phases


def parts(objective):
    detector = objective.detector
    modules = {
        "RPN's convolutions": objective.proposer.backbone,
        "detector's convolutions": detector.backbone,
        "RPN": detector.rpn,
        "head": detector.head,
    }
    return {name: deepcopy(module.state_dict()) for name, module in modules.items()}


@pytest.fixture
def steps(monkeypatch):
    """For each phase, the weights and batch norm statistics before and after each step."""
    seen, step = defaultdict(list), Learner.step

    def watched(learner, *arguments):
        before = parts(learner.objective)
        losses = step(learner, *arguments)
        seen[learner.objective.phase.name].append((before, parts(learner.objective)))
        return losses

    monkeypatch.setattr(Learner, "step", watched)
    return seen


def changed(phase):
    (before, _), (_, after) = phase[0], phase[-1]
    return {part for part in before if differing(before[part], after[part])}


def test_each_of_the_four_steps_trains_its_own_parts_and_ends_with_shared_convolutions(
    scenes, tmp_path, steps
):
    network = {"architecture": "mobilenet", "pretrained": "none"}  # which has batch norms
    train_small(scenes, tmp_path, schedule="four-step", steps=6, validation_share=0, **network)
    first, second, third, fourth = steps.values()
    assert [len(phase) for phase in steps.values()] == [2, 1, 2, 1]
    assert changed(first) == {"RPN's convolutions", "RPN"}
    assert changed(second) == {"detector's convolutions", "head"}
    assert changed(third) == {"RPN"}
    assert changed(fourth) == {"head"}

    start, before_second, after_second = first[0][0], second[0][0], second[-1][1]
    # The detector starts from the classifier, on the proposals of what step 1 trained.
    assert not differing(before_second["detector's convolutions"], start["RPN's convolutions"])
    assert not differing(before_second["RPN's convolutions"], first[-1][1]["RPN's convolutions"])
    shared = after_second["detector's convolutions"]
    assert differing(after_second["RPN's convolutions"], shared)
    for weights in (third[0][0], fourth[-1][1]):
        assert not differing(weights["RPN's convolutions"], shared)
        assert not differing(weights["detector's convolutions"], shared)
    saved = saved_weights(tmp_path / "best.pt")
    assert {name.partition(".")[0] for name in saved} == {"backbone", "rpn", "head"}
    assert all(torch.equal(saved[f"backbone.{name}"], value) for name, value in shared.items())


def test_joint_training_moves_all_but_the_frozen_stages_and_norms(scenes, tmp_path, steps):
    network = {"architecture": "mobilenet", "pretrained": "none"}
    train_small(scenes, tmp_path, steps=2, frozen_stages=2, freeze_norms=True, **network)
    (phase,) = steps.values()
    assert len(changed(phase)) == 4
    moved = differing(*(weights["detector's convolutions"] for weights in phase[-1]))
    blocks = {int(name.split(".")[1]) for name in moved if name.startswith("body.")}
    assert blocks == set(range(4, 17))
    assert not [name for name in moved if "running_" in name]


def test_the_papers_schedule_has_their_lengths_and_rates():
    settings = ScheduleSettings("four-step", 240_000, learning_rate=1e-3, warmup=0, decay="step")
    four = phases(settings, has_rpn=True)
    assert [len(phase.steps) for phase in four] == [80_000, 40_000, 80_000, 40_000]
    rates = [learning_rate(settings, four[1], step) for step in (80_000, 109_999, 110_000)]
    assert rates == pytest.approx([1e-3, 1e-3, 1e-4])


def test_the_default_rate_warms_up_and_falls_to_nothing():
    settings = ScheduleSettings(steps=1000, learning_rate=1)
    (phase,) = phases(settings, has_rpn=True)
    rates = [learning_rate(settings, phase, step) for step in (0, 49, 500, 999)]
    assert rates == pytest.approx([0.02, 1, 0.5, 0], abs=0.01)


@pytest.mark.parametrize(
    ("length", "has_rpn", "cause"), [(600, False, "cannot take --proposals"), (5, True, "6 steps")]
)
def test_a_four_step_run_that_cannot_work_is_refused(length, has_rpn, cause):
    with pytest.raises(InputError, match=cause):
        phases(ScheduleSettings("four-step", length), has_rpn)
