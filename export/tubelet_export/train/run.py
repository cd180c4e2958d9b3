"""From labelled frames to a checkpoint: check the data, start or resume, train."""

import signal
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass
from pathlib import Path

import torch

from tubelet_export.data.dataset import DataPaths, load_dataset
from tubelet_export.model.detector import Detector
from tubelet_export.model.saved import restore_detector
from tubelet_export.train.folder import Position, RunFolder
from tubelet_export.train.journal import Journal
from tubelet_export.train.precision import chosen_precision
from tubelet_export.train.recipe import Recipe
from tubelet_export.train.start import starting_detector
from tubelet_export.train.team import join_team
from tubelet_export.train.trainer import Trainer


@dataclass(frozen=True)
class Outcome:
    detector: Detector  # after the last step, which need not be the best
    position: Position
    finished: bool  # False after Ctrl-C or SIGTERM


def train(data: DataPaths, out: Path, recipe: Recipe) -> Outcome:
    """Train into the folder `out`, or carry on with the run that is there.

    >>> train(DataPaths(Path("labelled")), Path("run"), read_recipe(None, {"steps": 500}))
    """
    folder = RunFolder(out)
    with join_team(recipe.run.device) as team, folder.locked() if team.leads else nullcontext():
        journal = Journal(folder, team.leads)
        earlier = team.from_leader(lambda: folder.earlier_run(recipe))
        journal.say(f"checking {data.training}")
        dataset = team.from_leader(lambda: load_dataset(data, recipe.data, folder.cache))
        journal.say(*dataset.notes)
        if earlier is None:
            torch.manual_seed(recipe.schedule.seed)
            detector, notes = starting_detector(recipe.model, dataset.classes, bool(data.proposals))
            trainer = Trainer(detector, dataset, recipe, folder, team, journal)
        else:
            detector = restore_detector(earlier, folder.last, resuming=True)
            trainer = Trainer(detector, dataset, recipe, folder, team, journal)
            trainer.resume(earlier)
            notes = [f"resuming after step {trainer.position.step} of {recipe.schedule.steps}"]
            del earlier  # a second copy of the weights
        precision = chosen_precision(recipe.schedule.precision, team.device)
        journal.say(*notes, f"{team.size} process(es) on {team.device.type}, in {precision}")
        with _interruptions() as interrupted:
            finished = trainer.run(interrupted)
        journal.say(_last_word(trainer.position, folder, finished))
    return Outcome(detector.eval(), trainer.position, finished)


def _last_word(position: Position, folder: RunFolder, finished: bool) -> str:
    if not finished:
        return f"stopped after step {position.step}. Run the same command to resume."
    score = "" if position.best_map is None else f", validation mAP {100 * position.best_map:.1f}"
    return (
        f"finished: {folder.best} is from step {position.best_step}{score}\n"
        f"next: tubelet export {folder.best} --out {folder.path / 'model.onnx'}"
    )


@contextmanager
def _interruptions() -> Iterator[Callable[[], bool]]:
    """Note a Ctrl-C or SIGTERM, so that the run can save first. A second one acts as usual."""
    asked = threading.Event()
    in_main_thread = threading.current_thread() is threading.main_thread()
    numbers = (signal.SIGINT, signal.SIGTERM) if in_main_thread else ()
    usual = {number: signal.getsignal(number) for number in numbers}

    def restore() -> None:
        for number, handler in usual.items():
            signal.signal(number, handler)

    def note(*_: object) -> None:
        asked.set()
        restore()

    for number in numbers:
        signal.signal(number, note)
    try:
        yield asked.is_set
    finally:
        restore()
