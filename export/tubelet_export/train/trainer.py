"""The training loop: step, look at the losses, validate, save, and stop when asked."""

import math
from collections.abc import Callable, Generator
from contextlib import closing
from copy import deepcopy
from dataclasses import asdict
from time import monotonic
from typing import Any

import torch
from torch import Tensor

from tubelet.errors import TubeletError
from tubelet_export.data.batches import Batch, Batches
from tubelet_export.data.dataset import Dataset
from tubelet_export.evaluate import evaluate
from tubelet_export.model.detector import Detector
from tubelet_export.model.saved import save_detector
from tubelet_export.train.folder import Position, RunFolder
from tubelet_export.train.journal import PICTURES, Journal
from tubelet_export.train.learner import Learner
from tubelet_export.train.objective import Objective
from tubelet_export.train.recipe import Recipe
from tubelet_export.train.schedule import Phase, learning_rate, phases
from tubelet_export.train.start import frozen_layers
from tubelet_export.train.team import Team
from tubelet_export.train.validation import detect_frames

_STEPS_BETWEEN_LOOKS = {"cpu": 1, "cuda": 20}  # a look at the losses makes the host wait


class DivergedError(TubeletError):
    """A loss or a weight is no longer a number."""


class Trainer:
    def __init__(
        self,
        detector: Detector,
        dataset: Dataset,
        recipe: Recipe,
        folder: RunFolder,
        team: Team,
        journal: Journal,
    ) -> None:
        self.position = Position()
        self._detector, self._dataset, self._recipe = detector, dataset, recipe
        self._folder, self._team, self._journal = folder, team, journal
        self._digest = dataset.digest()
        self._phases = phases(recipe.schedule, detector.rpn is not None)
        self._rpn_backbone = deepcopy(detector.backbone) if self._phases[0].separate else None
        self._frozen = [
            layer
            for backbone in (detector.backbone, self._rpn_backbone)
            if backbone is not None
            for layer in frozen_layers(backbone, detector.info.architecture, recipe.model)
        ]
        self._learner_state: dict[str, Any] | None = None  # of a run that is being resumed
        self._saved_step, self._saved_time = 0, monotonic()
        last, times = self._phases[-1].steps, recipe.run.validations
        self._validation_steps = {
            last.start + math.ceil(len(last) * turn / times) for turn in range(1, times + 1)
        }

    def resume(self, earlier: dict[str, Any]) -> None:
        self._folder.check_same_data(earlier, self._digest)
        run = earlier["run"]
        self.position = Position(**run["position"])
        self._saved_step = self.position.step
        self._learner_state = run["learner"]
        if self._rpn_backbone is not None and run["rpn_backbone"] is not None:
            self._rpn_backbone.load_state_dict(run["rpn_backbone"])

    def run(self, interrupted: Callable[[], bool]) -> bool:
        """Train to the end and return True, or save and return False once `interrupted`."""
        with self._journal.running(self.position.step, self._recipe.schedule.steps):
            return all(
                self._run_phase(phase, interrupted)
                for phase in self._phases
                if self.position.step < phase.steps.stop or phase is self._phases[-1]
            )

    def _run_phase(self, phase: Phase, interrupted: Callable[[], bool]) -> bool:
        recipe, team, position = self._recipe, self._team, self.position
        objective = Objective(self._detector, self._rpn_backbone, phase, self._frozen, recipe.loss)
        learner = Learner(objective, recipe.schedule, team)
        if self._learner_state is not None and position.step > phase.steps.start:
            learner.restore(self._learner_state)
        self._learner_state = None
        if not self._validate_if_due(learner, interrupted):  # one that was cut short
            return False
        unread = []
        with closing(self._batches(phase)) as batches:
            for batch in batches:
                if position.step == 0:
                    self._journal.draw_batch(batch, self._dataset.classes)
                unread.append(learner.step(batch, position.step))
                position.step += 1
                milestone = position.step in {phase.steps.stop, *self._validation_steps}
                if len(unread) < _STEPS_BETWEEN_LOOKS[team.device.type] and not milestone:
                    continue
                stop, overdue = self._look(phase, unread, interrupted())
                unread.clear()
                if stop or overdue or milestone:
                    self._save(learner)
                if stop or not self._validate_if_due(learner, interrupted):
                    return False
        return True

    def _batches(self, phase: Phase) -> Generator[Batch]:
        recipe, team = self._recipe, self._team
        schedule, on_gpu = recipe.schedule, team.device.type == "cuda"
        batches = Batches(
            self._dataset,
            self._detector.info.preprocessing,
            recipe.augment,
            schedule.batch_size,
            schedule.steps * team.size,
            schedule.seed,
        )
        first, end = self.position.step * team.size + team.rank, phase.steps.stop * team.size
        workers = 4 * on_gpu if recipe.run.workers is None else recipe.run.workers
        return batches.load(range(first, end, team.size), workers, pinned=on_gpu)

    def _look(self, phase: Phase, unread: list[dict[str, Tensor]], stop: bool) -> list[bool]:
        """Read the losses. Return whether anyone wants to stop, and whether a save is overdue."""
        overdue = monotonic() - self._saved_time >= 60 * self._recipe.run.save_minutes
        losses = torch.stack([loss for step in unread for loss in step.values()])
        wishes = losses.new_tensor([stop, overdue])
        values = self._team.mean(torch.cat([wishes, losses])).cpu()
        table, names = values[2:].reshape(len(unread), -1), list(unread[0])
        for row, column in torch.nonzero(~table.isfinite()).tolist():
            step = self.position.step - len(unread) + row + 1
            raise self._diverged(f"the {names[column]} loss is {table[row, column]}", phase, step)
        rate = learning_rate(self._recipe.schedule, phase, self.position.step - 1)
        means = dict(zip(names, table.mean(dim=0).tolist(), strict=True))
        self._journal.losses(phase.name, self.position.step, means, rate)
        return (values[:2] > 0).tolist()

    def _diverged(self, symptom: str, phase: Phase, step: int) -> DivergedError:
        rate = learning_rate(self._recipe.schedule, phase, step - 1)
        kept = f"{self._folder.last} is from step {self._saved_step}, before that"
        return DivergedError(
            f"training diverged: {symptom} at step {step}, with a learning rate of {rate:.2g}. "
            f"{kept if self._saved_step else 'Nothing was saved'}. "
            "Use a lower --learning-rate, with another --out."
        )

    def _validate_if_due(self, learner: Learner, interrupted: Callable[[], bool]) -> bool:
        """Returns False if it was interrupted, and so is still due."""
        position, truth = self.position, self._dataset.validation
        if position.step not in self._validation_steps or position.validated == position.step:
            return True
        frames = truth.frames if truth else self._dataset.training
        shown = slice(None, None, math.ceil(len(frames) / PICTURES))
        if truth is None:
            frames, shown = frames[shown], slice(None)
        results = detect_frames(self._detector, frames, self._dataset, self._team, interrupted)
        learner.objective.unfreeze()
        if results is None:
            return False
        scored = truth and evaluate(results, truth, tracking=False)
        best = not scored or position.best_map is None or scored.map >= position.best_map
        if scored:
            self._journal.scores(position.step, scored, best)
        self._journal.draw_results(position.step, list(zip(frames, results, strict=True))[shown])
        if best:
            position.best_map, position.best_step = scored.map if scored else None, position.step
            if self._team.leads:
                save_detector(self._detector, self._folder.best)
        position.validated = position.step
        self._save(learner)
        return True

    def _save(self, learner: Learner) -> None:
        step, phase = self.position.step, learner.objective.phase
        self._team.share_statistics(learner.objective)
        for name, values in learner.objective.state_dict().items():
            if not values.isfinite().all():
                raise self._diverged(f"{name.partition('.')[2]} is not finite", phase, step)
        if self._team.leads:
            separate = self._rpn_backbone if phase.separate else None
            run = {
                "recipe": self._recipe.lasting(),
                "data": self._digest,
                "position": asdict(self.position),
                "learner": learner.state(),
                "rpn_backbone": separate and separate.state_dict(),
            }
            early = f"its run is in step {phase.name}. Run the same `tubelet train` to finish it."
            unusable = None if phase is self._phases[-1] else early
            save_detector(self._detector, self._folder.last, run=run, unusable=unusable)
        self._saved_step, self._saved_time = step, monotonic()
