"""`tubelet export`."""

import math
import sys
from pathlib import Path
from typing import Annotated

from typer import Argument, BadParameter, Option

from tubelet_cli.extras import needs_extra

_LARGEST_SIDE = 8192


def export(
    checkpoint: Annotated[
        str,
        Argument(help="A .pth or .safetensors file, or torchvision:NAME for published weights."),
    ],
    out: Annotated[Path, Option(metavar="FILE.onnx", help="The model file to write.")],
    classes: Annotated[
        Path | None, Option(metavar="FILE", help="Class names, one a line, without the background.")
    ] = None,
    svd: Annotated[
        str, Option(metavar="auto|off|RANK,RANK", help="Ranks of the fully connected layers.")
    ] = "auto",
    calibrate: Annotated[
        str | None, Option(metavar="SOURCE", help="A video or folder on which to choose the ranks.")
    ] = None,
    half: Annotated[
        bool, Option("--half", help="Store the weights in fp16, which halves the file.")
    ] = False,
    int8: Annotated[
        bool, Option("--int8", help="Quantise for a CPU, on the frames of --calibrate.")
    ] = False,
    min_size: Annotated[
        int | None, Option(min=32, max=_LARGEST_SIDE, help="Resize frames to this short side.")
    ] = None,
    max_size: Annotated[
        int | None, Option(min=32, max=_LARGEST_SIDE, help="Keep the long side within this.")
    ] = None,
    architecture: Annotated[
        str | None, Option(metavar="NAME", help="The torchvision builder that made the weights.")
    ] = None,
    anchor_sizes: Annotated[
        str | None, Option(metavar="32,64,...", help="In pixels; a / separates feature levels.")
    ] = None,
    aspect_ratios: Annotated[
        str | None, Option(metavar="0.5,1,2", help="The anchors' heights over their widths.")
    ] = None,
    norm_eps: Annotated[float | None, Option(min=0, max=1, help="Batch norm's epsilon.")] = None,
    proposals: Annotated[
        int | None, Option(min=1, max=10_000, help="The most regions that a frame's head sees.")
    ] = None,
    max_detections: Annotated[
        int | None, Option(min=1, help="The most boxes for a frame, after NMS.")
    ] = None,
) -> None:
    """Compress a Faster R-CNN checkpoint, and write it as one ONNX model file."""
    sizes = anchor_sizes and [
        _numbers(group, "--anchor-sizes") for group in anchor_sizes.split("/")
    ]
    ratios = aspect_ratios and _numbers(aspect_ratios, "--aspect-ratios")
    with needs_extra("export"):
        from tubelet_export.exporting import export_detector
        from tubelet_export.model.checkpoint import Hints, load_checkpoint
        from tubelet_export.model.class_names import read_class_names

    hints = Hints(
        classes=None if classes is None else read_class_names(classes),
        architecture=architecture,
        min_size=min_size,
        max_size=max_size,
        anchor_sizes=sizes or None,
        aspect_ratios=ratios or None,
        norm_eps=norm_eps,
        proposals=proposals,
        max_detections=max_detections,
    )
    detector, original, assumed = load_checkpoint(checkpoint, hints)
    info = detector.info
    print(f"read {info.architecture} with {len(info.classes)} class(es)", file=sys.stderr)
    for guess in assumed:
        print(f"assumed {guess}", file=sys.stderr)
    print("exporting and checking, which can take some minutes", file=sys.stderr)
    print(export_detector(detector, original, out, svd, calibrate, half, int8))


def _numbers(text: str, option: str) -> list[float]:
    try:
        numbers = [float(word) for word in text.split(",")]
    except ValueError:
        numbers = [math.nan]
    if not all(0 < number < math.inf for number in numbers):
        raise BadParameter(f"{text!r} is not positive numbers between commas", param_hint=option)
    return numbers
