"""`tubelet train`."""

from pathlib import Path
from typing import Annotated, Literal

from typer import Argument, Exit, Option

from tubelet_cli.extras import needs_extra

_INTERRUPTED = 130


def train(
    data: Annotated[
        Path, Argument(help="Labelled frames: VOC, ImageNet VID, COCO, YOLO or MOT, with images.")
    ],
    out: Annotated[
        Path, Option(metavar="DIR", help="The run's folder. A run that is there is resumed.")
    ],
    val: Annotated[
        Path | None,
        Option(metavar="PATH", help="Labels to validate on. Default: a tenth of the clips."),
    ] = None,
    recipe: Annotated[
        str | None,
        Option(metavar="FILE.toml|NAME", help="Settings, or a shipped recipe such as voc07-vgg16."),
    ] = None,
    init: Annotated[
        str | None, Option(metavar="CHECKPOINT", help="Fine-tune a detector that export reads.")
    ] = None,
    init_classes: Annotated[
        str | None,
        Option(metavar="FILE", help="Its class names, so that it keeps what it knows of yours."),
    ] = None,
    architecture: Annotated[
        str | None,
        Option(metavar="NAME", help="mobilenet (default), resnet50, resnet50_v2, vgg16 or zf."),
    ] = None,
    pretrained: Annotated[
        str | None,
        Option(metavar="REPO|FILE|none", help="The classifier to start from. Default: timm's."),
    ] = None,
    proposals: Annotated[
        list[Path] | None,
        Option(metavar="FILE", help="Train a Fast R-CNN on these regions, from propose."),
    ] = None,
    schedule: Annotated[
        Literal["joint", "four-step"] | None, Option(case_sensitive=False, help="Default: joint.")
    ] = None,
    steps: Annotated[int | None, Option(metavar="N", help="Batches to learn from.")] = None,
    batch_size: Annotated[int | None, Option(metavar="N", help="Frames, in each process.")] = None,
    learning_rate: Annotated[float | None, Option(metavar="RATE", help="At its peak.")] = None,
    min_size: Annotated[
        int | None, Option(metavar="N", help="Resize frames to this short side.")
    ] = None,
    max_size: Annotated[
        int | None, Option(metavar="N", help="Keep the long side within this.")
    ] = None,
    svd: Annotated[
        str | None,
        Option(metavar="RANK,RANK", help="Cut the fully connected layers first, then train."),
    ] = None,
    device: Annotated[
        Literal["auto", "cuda", "cpu"] | None, Option(case_sensitive=False, help="Default: auto.")
    ] = None,
    assignments: Annotated[
        list[str] | None,
        Option("--set", metavar="NAME=VALUE", help="Any setting of a recipe, as in box_loss=iou."),
    ] = None,
) -> None:
    """Train a detector on labelled frames, into a checkpoint for export."""
    with needs_extra("export"):
        from tubelet_export.data.dataset import DataPaths
        from tubelet_export.train import run
        from tubelet_export.train.recipe import parse_assignments, read_recipe

    flags = {
        "init": init,
        "init_classes": init_classes,
        "architecture": architecture,
        "pretrained": pretrained,
        "schedule": schedule,
        "steps": steps,
        "batch_size": batch_size,
        "learning_rate": learning_rate,
        "min_size": min_size,
        "max_size": max_size,
        "svd": svd,
        "device": device,
    }
    given = {name: value for name, value in flags.items() if value is not None}
    settings = read_recipe(recipe, parse_assignments(assignments or []) | given)
    if not run.train(DataPaths(data, val, proposals or ()), out, settings).finished:
        raise Exit(_INTERRUPTED)
