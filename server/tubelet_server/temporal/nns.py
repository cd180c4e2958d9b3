"""Neural network suppression: a recurrent network rescores each class's boxes before NMS.

`tubelet train-nns` makes the network's file, from the same inputs that are built here.
"""

import json
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import NamedTuple

import numpy as np
import onnxruntime

from tubelet.errors import ModelError
from tubelet_server.boxes import Candidates, Floats, Indices
from tubelet_server.temporal import CHAIN_STATISTICS, chain_statistics

FORMAT_VERSION = 1
MAX_BOXES = 500  # of one class in one frame
INPUT, OUTPUT = "boxes", "scores"  # (N, features) and (N,)
LOGIT = 4  # the feature that holds the detector's score, after the four coordinates

_VERSION_KEY = "tubelet.nns.format_version"
_INFO_KEY = "tubelet.nns.info"
_SCORE_MARGIN = 1e-4  # keeps the logit of a score of 0 or 1 finite


@dataclass(frozen=True)
class NetworkInfo:
    classes: tuple[str, ...]  # those it was trained on
    chain_statistics: bool

    @property
    def feature_count(self) -> int:
        return LOGIT + 1 + len(CHAIN_STATISTICS) * self.chain_statistics

    def metadata(self) -> dict[str, str]:
        return {_VERSION_KEY: str(FORMAT_VERSION), _INFO_KEY: json.dumps(asdict(self))}


class Ranking(NamedTuple):
    """The best boxes of one class in one frame, in score order."""

    class_index: int
    rows: Indices  # (N,), in the frame's candidates
    features: Floats  # (N, features)


def rankings(clip: Sequence[Candidates], with_chains: bool) -> Iterator[list[Ranking]]:
    """Yield each frame's inputs to the network.

    Coordinates are fractions of the extent of the clip's boxes, which stands for the frame's size:
    not every format of detections has that.
    """
    extent = np.ones(2, np.float32)
    for frame in clip:
        extent = np.maximum(extent, frame.boxes[:, 2:].max(axis=0, initial=0))
    statistics = chain_statistics(clip) if with_chains else None
    for number, (boxes, scores, classes) in enumerate(clip):
        held = scores.clip(_SCORE_MARGIN, 1 - _SCORE_MARGIN)
        columns = [boxes / np.tile(extent, 2), np.log(held / (1 - held))]
        features = np.column_stack([*columns, statistics[number]] if statistics else columns)
        order = (-scores).argsort(kind="stable")
        best = {
            int(index): order[classes[order] == index][:MAX_BOXES] for index in np.unique(classes)
        }
        yield [Ranking(index, rows, features[rows]) for index, rows in best.items()]


class Suppressor:
    """A trained network, on the CPU."""

    def __init__(self, path: Path) -> None:
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = 1  # the steps of a sequence cannot run side by side
        options.log_severity_level = 4
        try:
            data = path.read_bytes()
            self._session = onnxruntime.InferenceSession(data, options, ["CPUExecutionProvider"])
        except OSError as error:
            raise ModelError(f"cannot read the network {path}: {error.strerror}") from error
        except Exception as error:  # onnxruntime's own errors share no other base
            raise ModelError(f"{path} is corrupt, or not an ONNX file") from error
        self.info = _parse(self._session.get_modelmeta().custom_metadata_map, path)

    def rescore(
        self, frames: Iterable[Candidates], class_names: Sequence[str]
    ) -> Iterator[Candidates]:
        """Yield one clip's frames with new scores. It reads the whole clip first.

        Of a class that the network was trained on, the best MAX_BOXES of a frame are rescored and
        the rest are dropped. Other classes pass as they are.
        """
        clip = list(frames)
        trained = np.array([name in self.info.classes for name in class_names], np.bool_)
        for frame, ranked in zip(clip, rankings(clip, self.info.chain_statistics), strict=True):
            scores, kept = frame.scores.copy(), ~trained[frame.classes]
            for class_index, rows, features in ranked:
                if trained[class_index]:
                    (scores[rows],) = self._session.run([OUTPUT], {INPUT: features})
                    kept[rows] = True
            yield Candidates(frame.boxes[kept], scores[kept].clip(0, 1), frame.classes[kept])


def _parse(metadata: dict[str, str], path: Path) -> NetworkInfo:
    if _VERSION_KEY not in metadata:
        raise ModelError(f"{path} is not a suppression network. `tubelet train-nns` makes one.")
    try:
        version = int(metadata[_VERSION_KEY])
        if version <= FORMAT_VERSION:
            stored = json.loads(metadata[_INFO_KEY])
            return NetworkInfo(tuple(stored["classes"]), stored["chain_statistics"])
    except (KeyError, TypeError, ValueError) as error:
        raise ModelError(f"{path} has corrupt metadata ({error!r}). Train it again.") from error
    raise ModelError(
        f"{path} has network format {version}, but this Tubelet reads up to {FORMAT_VERSION}. "
        "Upgrade Tubelet."
    )
