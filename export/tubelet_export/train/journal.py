"""What a run shows: lines and a bar on stderr, TensorBoard curves, and pictures."""

import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from time import monotonic

import numpy as np
from PIL import Image, ImageOps
from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeRemainingColumn
from torch.utils.tensorboard import SummaryWriter

from tubelet.detections import DEFAULT_MIN_SCORE, Detections, Result
from tubelet.formats import LabelledFrame
from tubelet.media import annotate, read_image
from tubelet_export.data.augment import IGNORED
from tubelet_export.data.batches import Batch
from tubelet_export.data.check import image_of
from tubelet_export.evaluate import Evaluation
from tubelet_export.train.folder import RunFolder

PICTURES = 6  # frames on a sheet
_TILE = 512  # pixels of a frame's long side there
_SECONDS_BETWEEN_LINES = 30  # where stderr is a log, which has no use for a bar


class Journal:
    """Does nothing unless it is `active`, so that every process of a team can call it."""

    def __init__(self, folder: RunFolder, active: bool) -> None:
        self._folder = folder
        self._console = Console(stderr=True, quiet=not active, soft_wrap=True)
        self._active = active
        self._curves: SummaryWriter | None = None
        self._bar = Progress(
            TextColumn("{task.description}"),
            BarColumn(),
            MofNCompleteColumn(),
            TimeRemainingColumn(),
            console=self._console,
            refresh_per_second=2,
            transient=True,
            disable=not (active and self._console.is_terminal),
        )
        self._last_line = -math.inf

    def say(self, *lines: str) -> None:
        for line in lines:
            self._console.print(line, markup=False, highlight=False, emoji=False)

    @contextmanager
    def running(self, done: int, total: int) -> Iterator[None]:
        self._bar.add_task("starting", completed=done, total=total)
        if not self._active:
            yield
            return
        # Purging hides what a killed run drew after its last checkpoint.
        with SummaryWriter(self._folder.curves, purge_step=done + 1, flush_secs=10) as self._curves:
            self._bar.start()
            try:
                yield
            finally:
                if not self._bar.disable:
                    self._bar.stop()

    def losses(self, phase: str, step: int, losses: dict[str, float], rate: float) -> None:
        if self._curves is None:
            return
        total = sum(losses.values())
        for name, value in {"total": total, **losses}.items():
            self._curves.add_scalar(f"loss/{name}", value, step)
        self._curves.add_scalar("learning_rate", rate, step)
        (task,) = self._bar.tasks
        self._bar.update(task.id, completed=step, description=f"{phase}, loss {total:.3f}")
        if self._bar.disable and monotonic() - self._last_line >= _SECONDS_BETWEEN_LINES:
            self._last_line = monotonic()
            self.say(f"step {step} of {task.total}: {task.description}")

    def scores(self, step: int, scored: Evaluation, best: bool) -> None:
        if self._curves is None:
            return
        self._curves.add_scalar("validation/mAP", 100 * scored.map, step)
        for name, score in scored.classes.items():
            self._curves.add_scalar(f"validation_AP/{name}", 100 * score.ap, step)
        mark = ", the best so far" if best else ""
        self.say(f"step {step}: validation mAP {100 * scored.map:.1f} ({scored.protocol}){mark}")

    def draw_batch(self, batch: Batch, classes: Sequence[str]) -> None:
        """Show frames and true boxes as the network gets them. Ignored boxes are dashed."""
        names = np.array(["", *classes, "ignored"])  # IGNORED is the last
        tiles = []
        for image, size, boxes, kinds, _ in list(zip(*batch, strict=True))[:PICTURES]:
            height, width = size.int().tolist()
            real = kinds[kinds != 0].numpy()
            shown = Detections.of(
                boxes[kinds != 0], np.ones(len(real)), names[real], interpolated=real == IGNORED
            )
            tiles.append((image[:height, :width].numpy(), shown))
        self._sheet("labels", "labels.jpg", 0, tiles)

    def draw_results(self, step: int, shown: Sequence[tuple[LabelledFrame, Result]]) -> None:
        tiles = [
            (read_image(image_of(frame)), found[found.scores >= DEFAULT_MIN_SCORE])
            for frame, found in ((frame, result.detections) for frame, result in shown)
        ]
        self._sheet("detections", f"step-{step:06}.jpg", step, tiles)

    def _sheet(
        self, tag: str, name: str, step: int, tiles: list[tuple[np.ndarray, Detections]]
    ) -> None:
        if self._curves is None:
            return
        drawn = []
        for pixels, found in tiles:
            small = ImageOps.contain(Image.fromarray(pixels), (_TILE, _TILE))
            boxes = found.boxes * small.width / pixels.shape[1]
            scaled = Detections.of(boxes, found.scores, found.labels, None, found.interpolated)
            drawn.append(Image.fromarray(annotate(np.asarray(small), scaled)))
        width, height = np.max([tile.size for tile in drawn], axis=0).tolist()
        columns = math.ceil(math.sqrt(len(drawn)))
        sheet = Image.new("RGB", (width * columns, height * math.ceil(len(drawn) / columns)))
        for place, tile in enumerate(drawn):
            sheet.paste(tile, (place % columns * width, place // columns * height))
        self._folder.pictures.mkdir(exist_ok=True)
        sheet.save(self._folder.pictures / name, quality=90)
        self._curves.add_image(tag, np.asarray(sheet), step, dataformats="HWC")
