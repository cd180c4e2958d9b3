"""Finds a detector's tensors in a checkpoint, as people save them, without running its code."""

import argparse
import pickle
import zipfile
from collections import OrderedDict
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

import safetensors.torch
import torch
from torch import Tensor

from tubelet.errors import ModelError

CLASSIFIER = "roi_heads.box_predictor.cls_score.weight"
_CONTAINERS = ("model", "state_dict", "model_state_dict", "model_state")
_WRAPPERS = ("module", "_orig_mod")  # DDP and torch.compile, around the model or a part of it


class Weights(NamedTuple):
    tensors: dict[str, Tensor]  # by torchvision's names
    builder: str | None  # as recorded by torchvision's reference training script


class _Inert:
    """Stands in for a pickled object that we have no use for, so that its code never runs."""

    def __init__(self, *_: object, **__: object) -> None: ...

    def __setstate__(self, _: object) -> None: ...


class _InertMapping:
    """The same for a kind of dict: torch's restricted loader fills none but the plain kinds."""

    def __new__(cls, *_: object) -> Any:
        return OrderedDict()


def load_tensors(path: Path) -> Any:
    """Return what a `.safetensors` or torch file holds, with foreign objects left inert."""
    if not path.is_file():
        raise ModelError(f"there is no checkpoint file {path}")
    if path.stat().st_size == 0:
        raise ModelError(f"the checkpoint {path} is empty")
    try:
        if path.suffix.lower() == ".safetensors":
            return safetensors.torch.load_file(path)
        with torch.serialization.safe_globals([argparse.Namespace, *_stand_ins(path)]):
            return torch.load(path, map_location="cpu", weights_only=True)
    except PermissionError:
        raise
    except pickle.UnpicklingError as error:
        raise ModelError(
            f"{path} is corrupt, or holds more than tensors and plain data, and Tubelet never runs "
            "a checkpoint's code. Save it with torch.save(model.state_dict(), ...)."
        ) from error
    except Exception as error:  # a damaged file can raise nearly anything
        reason = str(error).partition(". ")[0].partition("\n")[0]
        raise ModelError(f"{path} is corrupt, or is not a checkpoint ({reason})") from error


def find_weights(saved: Any, path: Path) -> Weights:
    """Pick the Faster R-CNN out of what `load_tensors` returned."""
    builder = None
    if isinstance(saved, Mapping) and isinstance(saved.get("args"), argparse.Namespace):
        builder = getattr(saved["args"], "model", None)
    while isinstance(saved, Mapping) and (inner := [key for key in _CONTAINERS if key in saved]):
        saved = next((saved[key] for key in inner if isinstance(saved[key], Mapping)), None)
    if not isinstance(saved, Mapping):
        raise ModelError(
            f"{path} holds no state dict. A whole pickled model cannot be read without running "
            "its code: save it with torch.save(model.state_dict(), ...)."
        )
    tensors = {
        ".".join(part for part in str(key).split(".") if part not in _WRAPPERS): value
        for key, value in saved.items()
        if isinstance(value, Tensor)
    }
    prefixes = [key.removesuffix(CLASSIFIER) for key in tensors if key.endswith(CLASSIFIER)]
    if not prefixes:
        raise ModelError(
            f"{path} is not a torchvision Faster R-CNN: it has no {CLASSIFIER}, at the top or "
            f"under {' or '.join(_CONTAINERS)}. Its first keys are {list(saved)[:3]}."
        )
    if len(prefixes) > 1:
        raise ModelError(f"{path} holds several detectors, under {prefixes}. Save one alone.")
    return Weights(
        {key.removeprefix(prefixes[0]): value for key, value in tensors.items()},
        builder if isinstance(builder, str) else None,
    )


def _stand_ins(path: Path) -> list[Any]:
    if not zipfile.is_zipfile(path):
        return []
    return [
        (_InertMapping if name.lower().endswith("dict") else _Inert, name)
        for name in torch.serialization.get_unsafe_globals_in_checkpoint(path)
        if name != "argparse.Namespace"
    ]
