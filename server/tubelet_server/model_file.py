"""The model file: one ONNX graph, with everything else that serving needs in its metadata."""

import hashlib
import json
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

from google.protobuf.message import DecodeError

from tubelet.errors import ModelError
from tubelet.files import growing

if TYPE_CHECKING:
    import onnx

FORMAT_VERSION = 1
OP_DOMAIN = "ai.tubelet"
NO_SCORE = -1e30  # the logit of an entry that Propose must pass over
STARTER_MODEL = Path(__file__).parent / "models" / "starter.onnx"

_VERSION_KEY = "tubelet.format_version"
_INFO_KEY = "tubelet.info"


@dataclass(frozen=True)
class Preprocessing:
    """Resize (bilinear, no antialiasing), scale to 0..1, normalise, then pad with zeros."""

    min_size: int  # pixels of the short side, unless the long side would pass max_size
    max_size: int
    mean: tuple[float, ...] = (0.485, 0.456, 0.406)  # red, green, blue
    std: tuple[float, ...] = (0.229, 0.224, 0.225)
    size_divisor: int = 32

    def resized(self, height: int, width: int) -> tuple[int, int]:
        """Return a frame's height and width after resizing, rounded as torchvision rounds."""
        scale = min(self.min_size / min(height, width), self.max_size / max(height, width))
        return max(int(height * scale), 1), max(int(width * scale), 1)

    def padded(self, height: int, width: int) -> tuple[int, int]:
        """Return a frame's height and width as the network sees it."""
        rows, columns = self.resized(height, width)
        return rows + -rows % self.size_divisor, columns + -columns % self.size_divisor


@dataclass(frozen=True)
class Thresholds:
    """How the source model turns the head's output into detections."""

    score: float = 0.05  # a candidate scores above this
    nms_iou: float = 0.5
    max_detections: int = 100  # a frame, after NMS


@dataclass(frozen=True)
class Pooling:
    """The attributes of the RoiPool op."""

    mode: Literal["max", "align"]  # Fast R-CNN's max pooling, or RoIAlign (not "aligned")
    size: int  # windows along each side of the output
    strides: tuple[int, ...]  # pixels per cell of each feature map, the finest first
    sampling_ratio: int = 2  # RoIAlign's samples along each side of a window; 0: one per cell
    # With several maps, a region of this side in pixels uses the map of stride 2 ** this level.
    canonical_size: int = 224
    canonical_level: int = 4


@dataclass(frozen=True)
class ModelInfo:
    architecture: str
    classes: tuple[str, ...]  # without the background
    preprocessing: Preprocessing
    thresholds: Thresholds
    svd_ranks: tuple[int | None, ...] = ()  # for each fully connected layer; None where it is whole
    needs_proposals: bool = False  # a Fast R-CNN: each frame brings its own regions
    int8: bool = False  # quantised, for a CPU
    # Written by `tubelet tune`, and read by the temporal stage alone.
    temporal: dict[str, Any] = field(default_factory=dict)


@dataclass(frozen=True)
class ModelFile:
    name: str
    sha256: str
    info: ModelInfo
    graph: onnx.ModelProto = field(repr=False)


def read_model(path: Path) -> ModelFile:
    import onnx  # on use: the temporal stage reads ModelInfo, and should not wait for onnx

    try:
        data = path.read_bytes()
        graph = onnx.load_model_from_string(data)
    except OSError as error:
        raise ModelError(f"cannot read the model file {path}: {error.strerror}") from error
    except DecodeError as error:
        raise ModelError(
            f"{path} is corrupt, or not an ONNX file. `tubelet export` makes one from a checkpoint."
        ) from error
    if not data:
        raise ModelError(f"the model file {path} is empty")
    metadata = {entry.key: entry.value for entry in graph.metadata_props}
    return ModelFile(path.stem, hashlib.sha256(data).hexdigest(), _parse(metadata, path), graph)


def serialize_model(graph: onnx.ModelProto, info: ModelInfo) -> bytes:
    """Return a model file's bytes: `graph`, with `info` in place of its metadata."""
    import onnx

    onnx.helper.set_model_props(
        graph, {_VERSION_KEY: str(FORMAT_VERSION), _INFO_KEY: json.dumps(asdict(info))}
    )
    return graph.SerializeToString()


def write_model(graph: onnx.ModelProto, info: ModelInfo, path: Path) -> None:
    with growing(path) as partial:
        partial.write_bytes(serialize_model(graph, info))


def _parse(metadata: dict[str, str], path: Path) -> ModelInfo:
    if _VERSION_KEY not in metadata:
        raise ModelError(
            f"{path} has no Tubelet metadata: it is cut short, or `tubelet export` did not make it."
        )
    try:
        version = int(metadata[_VERSION_KEY])
        if version <= FORMAT_VERSION:
            stored = _with_tuples(json.loads(metadata[_INFO_KEY]))
            stored["preprocessing"] = Preprocessing(**_with_tuples(stored["preprocessing"]))
            stored["thresholds"] = Thresholds(**stored["thresholds"])
            return ModelInfo(**stored)
    except (AttributeError, KeyError, TypeError, ValueError) as error:
        raise ModelError(f"{path} has corrupt metadata ({error!r}). Export it again.") from error
    raise ModelError(
        f"{path} has model format {version}, but this Tubelet reads up to {FORMAT_VERSION}. "
        "Upgrade Tubelet."
    )


def _with_tuples(stored: dict[str, Any]) -> dict[str, Any]:
    return {key: tuple(item) if isinstance(item, list) else item for key, item in stored.items()}
