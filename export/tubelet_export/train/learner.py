"""One step of learning: mixed precision, gradients across processes, and the optimiser."""

from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.parallel import DistributedDataParallel

from tubelet_export.data.batches import Batch
from tubelet_export.train.objective import Objective
from tubelet_export.train.precision import chosen_precision, computing_in
from tubelet_export.train.schedule import ScheduleSettings, learning_rate
from tubelet_export.train.team import Team


class Learner:
    def __init__(self, objective: Objective, settings: ScheduleSettings, team: Team) -> None:
        self.objective = objective
        self._settings, self._team = settings, team
        self._model: nn.Module = objective.to(team.device, memory_format=torch.channels_last)  # type: ignore[call-overload]
        if team.size > 1:
            # A static graph may leave weights unused, as a Fast R-CNN does with part of a pyramid.
            self._model = DistributedDataParallel(objective, static_graph=True)
        self._weights = [weight for weight in objective.parameters() if weight.requires_grad]
        self._optimizer = _optimizer(self._weights, settings)
        self._precision = chosen_precision(settings.precision, team.device)
        self._scaler = torch.GradScaler(team.device.type, enabled=self._precision == "fp16")

    def step(self, batch: Batch, step: int) -> dict[str, Tensor]:
        """Learn from a batch. The losses stay on the device, since reading one waits for it."""
        settings, device = self._settings, self._team.device
        # Chance follows from the step alone, so a resumed run draws what an unbroken one would.
        seeds = np.random.SeedSequence([settings.seed, step, self._team.rank])
        torch.manual_seed(int(seeds.generate_state(1)[0]))
        for group in self._optimizer.param_groups:
            group["lr"] = learning_rate(settings, self.objective.phase, step)
        with computing_in(self._precision, device):
            losses = self._model(batch.to(device))
        self._scaler.scale(torch.stack(list(losses.values())).sum()).backward()
        self._scaler.unscale_(self._optimizer)
        nn.utils.clip_grad_norm_(self._weights, settings.clip_gradients)
        self._scaler.step(self._optimizer)
        self._scaler.update()
        self._optimizer.zero_grad()
        return {name: loss.detach() for name, loss in losses.items()}

    def state(self) -> dict[str, Any]:
        return {"optimizer": self._optimizer.state_dict(), "scaler": self._scaler.state_dict()}

    def restore(self, state: dict[str, Any]) -> None:
        self._optimizer.load_state_dict(state["optimizer"])
        if state["scaler"]:  # empty unless it ran in fp16
            self._scaler.load_state_dict(state["scaler"])


def _optimizer(weights: list[nn.Parameter], settings: ScheduleSettings) -> torch.optim.Optimizer:
    groups = [  # biases and batch norms do not decay
        {"params": [w for w in weights if w.dim() > 1], "weight_decay": settings.weight_decay},
        {"params": [w for w in weights if w.dim() == 1], "weight_decay": 0.0},
    ]
    if settings.optimizer == "sgd":
        return torch.optim.SGD(groups, settings.learning_rate, settings.momentum, fused=True)
    return torch.optim.AdamW(groups, settings.learning_rate, (settings.momentum, 0.999), fused=True)
