"""A training step against torchvision's, on the same weights and batch.

    python -m benchmarks.train_step [--architecture resnet50] [--size 576] [--batch-size 2]

Both sides normalise, sample as many anchors and regions, freeze the same layers, and take a fused
AdamW step. Their turns alternate, so that a busy machine slows them alike.
"""

import argparse
import time
from collections.abc import Callable
from statistics import median

import torch
from torch import nn
from torchvision.models import get_model
from torchvision.transforms.v2.functional import resize_image

from tubelet.media import read_image
from tubelet_export.data.augment import Example
from tubelet_export.data.batches import collate
from tubelet_export.model.from_torchvision import from_torchvision
from tubelet_export.model.networks import network_name
from tubelet_export.model.pretrained import USUAL_CLASSIFIERS, load_classifier
from tubelet_export.train.learner import Learner
from tubelet_export.train.losses import LossSettings
from tubelet_export.train.objective import Objective
from tubelet_export.train.precision import chosen_precision
from tubelet_export.train.schedule import ScheduleSettings, phases
from tubelet_export.train.start import ModelSettings, frozen_layers
from tubelet_export.train.team import join_team
from tubelet_server.engine.self_check import PHOTOS

_RATE = 1e-6  # so low that both sides keep seeing the same proposals
_WARM_UP = 2


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--architecture", default="mobilenet")
    parser.add_argument("--size", type=int, default=576, help="the frames' short side")
    parser.add_argument("--batch-size", type=int, default=2)
    parser.add_argument("--regions", type=int, default=512, help="torchvision's default")
    parser.add_argument("--steps", type=int, default=7)
    parser.add_argument("--device", default="auto")
    options = parser.parse_args()
    with join_team(options.device) as team:
        steps = _contenders(options, team)
        wall: dict[str, list[float]] = {name: [] for name in steps}
        cpu: dict[str, list[float]] = {name: [] for name in steps}
        for _ in range(_WARM_UP + options.steps):
            for name, step in steps.items():
                began = time.perf_counter(), time.process_time()
                step().item()  # waits for a GPU
                wall[name].append(time.perf_counter() - began[0])
                cpu[name].append(time.process_time() - began[1])
    print(f"{vars(options)}, on {team.device} with {torch.get_num_threads()} thread(s)")
    for name in steps:
        times = (1000 * median(clock[name][_WARM_UP:]) for clock in (wall, cpu))
        print("{:18} {:6.0f} ms a step, {:6.0f} ms of CPU time".format(name, *times))


def _contenders(options, team) -> dict[str, Callable[[], torch.Tensor]]:
    torch.manual_seed(0)
    name, size = network_name(options.architecture), [options.size, options.size * 4 // 3]
    model = get_model(
        name,
        weights=None,
        weights_backbone=None,
        num_classes=16,
        min_size=size[0],
        max_size=size[1],
        box_batch_size_per_image=options.regions,
    )
    pretrained = from_torchvision(model)
    load_classifier(pretrained, USUAL_CLASSIFIERS[name])
    model.backbone.load_state_dict(pretrained.backbone.state_dict())
    photo = torch.from_numpy(read_image(PHOTOS / "astronaut.jpg")).permute(2, 0, 1)
    corners = torch.rand(options.batch_size, 8, 2) * size[0] * 0.6
    examples = [
        Example(resize_image(photo, size), boxes, torch.randint(1, 16, (8,)), torch.zeros(0, 4))
        for boxes in torch.cat([corners, corners + (0.1 + 0.3 * torch.rand(8, 2)) * size[0]], 2)
    ]
    steps = {}
    for precision in dict.fromkeys(("fp32", chosen_precision("auto", team.device))):
        steps[f"tubelet {precision}"] = _ours(model, examples, precision, options.regions, team)
    return {"torchvision fp32": _theirs(model, name, examples, team.device)} | steps


def _ours(model, examples, precision, regions, team) -> Callable[[], torch.Tensor]:
    schedule = ScheduleSettings(learning_rate=_RATE, precision=precision)
    losses = LossSettings(regions_per_image=regions)
    (phase,) = phases(schedule, has_rpn=True)
    detector = from_torchvision(model)
    frozen = frozen_layers(detector.backbone, detector.info.architecture, ModelSettings())
    objective = Objective(detector, None, phase, frozen, losses)
    learner = Learner(objective, schedule, team)
    return lambda: learner.step(collate(examples, 32), 0)["head_class"]


def _theirs(model: nn.Module, name, examples, device) -> Callable[[], torch.Tensor]:
    model.to(device).train()
    for layer in frozen_layers(model.backbone, name, ModelSettings()):
        layer.eval().requires_grad_(False)
    weights = [weight for weight in model.parameters() if weight.requires_grad]
    optimizer = torch.optim.AdamW(weights, _RATE, fused=True)

    def step() -> torch.Tensor:
        images = [example.image.to(device) / 255 for example in examples]
        targets = [{"boxes": e.boxes.to(device), "labels": e.classes.to(device)} for e in examples]
        loss = sum(model(images, targets).values())
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()
        return loss

    return step


if __name__ == "__main__":
    main()
