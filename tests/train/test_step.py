"""What a step asks of its device. Tensors on the meta device have no values to wait for."""

import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode

from tubelet_export.data.augment import Example
from tubelet_export.data.batches import collate
from tubelet_export.model.networks import blank_detector, network_name
from tubelet_export.train.learner import Learner
from tubelet_export.train.losses import LossSettings
from tubelet_export.train.objective import Objective
from tubelet_export.train.schedule import ScheduleSettings, phases
from tubelet_export.train.team import Team

LOSSES = LossSettings(regions_per_image=4, training_proposals=50)


class Operations(TorchDispatchMode):
    def __init__(self):
        super().__init__()
        self.names, self.with_host_data = [], []

    def __torch_dispatch__(self, operation, _types, arguments=(), options=None):
        self.names.append(str(operation))
        if any(isinstance(x, torch.Tensor) and x.is_cpu and x.dim() for x in arguments):
            self.with_host_data.append(str(operation))
        return operation(*arguments, **options or {})


def objective_of(name):
    torch.manual_seed(0)
    detector = blank_detector(network_name(name), ["thing"], head_width=16)
    return Objective(detector, None, phases(ScheduleSettings(), True)[0], [], LOSSES)


def batch_of(frames, objects=1):
    image = torch.randint(256, (3, 64, 96), dtype=torch.uint8)
    boxes = torch.tensor([[8.0, 8, 50, 60]])[:objects]
    return collate([Example(image, boxes, torch.tensor([1])[:objects], boxes[:0])] * frames, 32)


@pytest.mark.parametrize("name", ["mobilenet", "resnet50", "zf"])
def test_a_step_neither_waits_for_the_device_nor_loops_over_frames(name):
    objective = objective_of(name).to("meta")
    seen = []
    for frames in (2, 16):
        batch = batch_of(frames).to("meta")
        objective.zero_grad()
        with Operations() as operations:
            sum(objective(batch).values()).backward()
        assert not operations.with_host_data
        seen.append(operations.names)
    assert seen[0] == seen[1] and "aten.convolution_backward.default" in seen[0]


@pytest.mark.parametrize("precision", ["fp32", "bf16", "fp16"])
@pytest.mark.parametrize("name", ["mobilenet", "zf"])
def test_each_precision_learns_from_frames_with_and_without_objects(name, precision):
    objective = objective_of(name)
    learner = Learner(objective, ScheduleSettings(precision=precision), Team(torch.device("cpu")))
    before = objective.detector.head.predictor.cls_score.bias.clone()
    empty, full = (learner.step(batch_of(2, objects), objects) for objects in (0, 1))
    assert empty["head_box"] == empty["rpn_box"] == 0 < empty["rpn_class"]
    assert all(0 < loss < 10 and loss.dtype == torch.float32 for loss in full.values())
    assert not torch.equal(objective.detector.head.predictor.cls_score.bias, before)


@pytest.mark.gpu
@pytest.mark.parametrize("name", ["mobilenet", "resnet50", "vgg16"])
def test_a_step_on_a_gpu_never_makes_the_host_wait(name):
    learner = Learner(objective_of(name), ScheduleSettings(), Team(torch.device("cuda")))
    batch = batch_of(2).to(torch.device("cuda"))
    learner.step(batch, 0)
    torch.cuda.set_sync_debug_mode("error")
    try:
        losses = learner.step(batch, 1)
    finally:
        torch.cuda.set_sync_debug_mode("default")
    assert all(loss.isfinite() for loss in losses.values())
