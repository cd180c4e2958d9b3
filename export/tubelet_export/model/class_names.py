"""The names of a detector's outputs."""

import re
from collections import Counter
from collections.abc import Sequence
from pathlib import Path

from torchvision.models.detection import FasterRCNN_ResNet50_FPN_Weights

from tubelet.errors import InputError

_COCO = FasterRCNN_ResNet50_FPN_Weights.COCO_V1.meta["categories"]  # the background first
_UNUSED = "N/A"  # COCO leaves gaps in its numbering


def read_class_names(path: Path) -> list[str]:
    """Read one name a line, or one line of names between commas, semicolons or tabs."""
    try:
        lines = path.read_text(encoding="utf-8-sig").strip().splitlines()
    except UnicodeDecodeError as error:
        raise InputError(f"{path} is not UTF-8 text. Save it as UTF-8.") from error
    names = re.split("[,;\t]", lines[0]) if len(lines) == 1 else lines
    cleaned = (name.strip(" \t,;\"'") for name in names)
    return [name for name in cleaned if name and not name.startswith("#")]


def class_names(given: Sequence[str] | None, outputs: int, model: str) -> tuple[str, ...]:
    """Name the outputs after the background. With none given: COCO's if they fit, else numbers."""
    if given is None:
        numbered = [f"class_{index}" for index in range(outputs)]
        return tuple((_COCO if outputs == len(_COCO) else numbered)[1:])
    names = list(given)
    if names and names[0].strip("_").lower() in ("background", "bg"):
        names = names[1:]
    if len(names) != outputs - 1:
        advice = "Add what is missing" if len(names) < outputs else "List the classes only"
        raise InputError(
            f"{model} has {outputs} outputs ({outputs - 1} classes and background), "
            f"but {len(names)} classes are named. {advice}, one name a line."
        )
    repeated = [name for name, count in Counter(names).items() if count > 1 and name != _UNUSED]
    if repeated:
        raise InputError(f"the class {repeated[0]!r} is named twice. Give each its own name.")
    return tuple(names)
