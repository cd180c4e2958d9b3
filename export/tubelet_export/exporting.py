"""From a model to a checked file: choose ranks, compress, build the graph, verify."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import onnx
import torch
from torch import nn
from torchvision.models.detection import FasterRCNN

from tubelet.errors import InputError
from tubelet.files import growing
from tubelet_export.compress import ranks as ranking
from tubelet_export.compress.int8 import to_int8
from tubelet_export.compress.svd import Ranks, compress, factorise
from tubelet_export.graph.assemble import build_graph, store_in_half
from tubelet_export.model.detector import Detector
from tubelet_export.model.frames import as_tensor
from tubelet_export.model.from_torchvision import (
    from_torchvision,
    plain_copy,
    torchvision_detections,
)
from tubelet_export.trial_frames import FrameSource, trial_frames
from tubelet_export.verify import verify_file, verify_original
from tubelet_server.boxes import Candidates, nms
from tubelet_server.engine import Engine, EngineInput
from tubelet_server.engine.agreement import CONFIDENT, PARITY, Agreement, Tolerance, agreement
from tubelet_server.model_file import ModelFile, read_model, serialize_model

_FRAMES_TO_VERIFY = 2
_FRAMES_TO_COMPARE = 16
_FRAMES_TO_QUANTISE = 32


@dataclass(frozen=True)
class Report:
    """What `export` wrote. Print it for a summary."""

    path: Path
    size: int  # bytes
    ranks: Ranks
    rank_note: str  # how they were chosen
    agreement: Agreement  # of the served file's detections with the uncompressed model's
    tolerance: Tolerance
    frames: str  # on which that was measured
    int8: bool

    def __str__(self) -> str:
        ranks = ", ".join("whole" if rank is None else str(rank) for rank in self.ranks)
        paired, boxes = self.agreement
        measured = (
            f"{self.agreement.share:.1%} ({paired} of {boxes} boxes over {CONFIDENT} pair up at "
            f"IoU {self.tolerance.iou} and within {self.tolerance.score} in score)"
            if boxes
            else f"not measured, as no box scores over {CONFIDENT}"
        )
        before = " before int8" if self.int8 else ""
        return (
            f"wrote {self.path} ({self.size / 1e6:.1f} MB)\n"
            f"SVD ranks: {ranks} ({self.rank_note})\n"
            f"the file's proposals, scores and boxes match torch's{before}\n"
            f"agreement with the original model on {self.frames}: {measured}"
        )


def export(
    model: nn.Module,
    path: str | Path,
    *,
    classes: Sequence[str] | None = None,
    svd: str | Sequence[int | None] = "auto",
    calibrate: FrameSource | None = None,
    half: bool = False,
    int8: bool = False,
) -> Report:
    """Write a torchvision Faster R-CNN as a Tubelet model file, and check the file against it.

    Sizes, anchors and thresholds are read from `model`, which is left as it was.

    classes: the names of the outputs after the background.
    svd: "auto", "off", or a rank for each fully connected layer.
    calibrate: a video, a folder or RGB arrays, on which "auto" chooses ranks.
    half: store the weights in fp16, which halves the file.
    int8: quantise for a CPU, on the frames of `calibrate`. The report gives what that costs.

    >>> print(export(model, "model.onnx", classes=["cat", "dog"], calibrate="yard.mp4"))
    """
    if isinstance(model, Detector):
        return export_detector(model, None, Path(path), svd, calibrate, half, int8)
    original = plain_copy(model)
    detector = from_torchvision(original, classes)
    return export_detector(detector, original, Path(path), svd, calibrate, half, int8)


def export_detector(
    detector: Detector,
    original: FasterRCNN | None,
    path: Path,
    svd: str | Sequence[int | None],
    calibrate: FrameSource | None,
    half: bool,
    int8: bool = False,
) -> Report:
    if path.suffix.lower() != ".onnx" or path.is_dir():
        raise InputError(f"the model file's name must end in .onnx, not {path}")
    if int8 and calibrate is None:
        raise InputError("--int8 needs --calibrate: frames like those that the model will see")
    detector = compress(detector, ()).cpu().float().eval()  # a copy
    frames = trial_frames(calibrate, detector.info)
    if original is not None:
        verify_original(original, detector, frames[0])
    compressed, rank_note = _compress(detector, svd, None if calibrate is None else frames)
    graph, info = build_graph(compressed), replace(compressed.info, int8=int8)
    where = "bundled photos" if calibrate is None else "calibration frames"
    if int8:
        verify_file(graph, compressed, frames[:_FRAMES_TO_VERIFY], half=False)
        graph = to_int8(graph, _spaced(frames[::2], _FRAMES_TO_QUANTISE), info.preprocessing)
        if len(frames) > 1:
            frames, where = frames[1::2], "frames that int8 was not fitted to"
    if half:
        store_in_half(graph)
    onnx.checker.check_model(graph, full_check=True)

    tolerance = ranking.KEPT if int8 or info.svd_ranks != detector.info.svd_ranks else PARITY
    compared = _spaced(frames, _FRAMES_TO_COMPARE)
    with growing(path) as partial:
        partial.write_bytes(serialize_model(graph, info))
        try:
            written = read_model(partial)
            if not int8:
                verify_file(written.graph, compressed, frames[:_FRAMES_TO_VERIFY], half)
            expected = [_detect(detector, original, frame) for frame in compared]
            agreed = agreement(expected, _serve(written, compared), tolerance)
        except BaseException:
            partial.unlink()
            raise
    size, where = path.stat().st_size, f"{len(compared)} {where}"
    return Report(path, size, info.svd_ranks, rank_note, agreed, tolerance, where, int8)


def _spaced(frames: list[EngineInput], most: int) -> list[EngineInput]:
    return frames[:: -(-len(frames) // most)]


def _compress(
    detector: Detector, svd: str | Sequence[int | None], frames: list[EngineInput] | None
) -> tuple[Detector, str]:
    layers = detector.head.layers
    if str(svd).lower() != "auto":
        wanted = ranking.parse_ranks(svd, len(layers))
        compressed = compress(detector, wanted)
        exact = compressed.info.svd_ranks == wanted
        return compressed, "as asked" if exact else "a layer that would not shrink is left as it is"
    if any(detector.info.svd_ranks):
        return detector, "as trained"
    factors = [factorise(layer) for layer in layers]
    ranks = None if frames is None else ranking.calibrated_ranks(detector, factors, frames)
    if frames is None:
        note = "cautious, and unchecked on your data: --calibrate chooses them on your frames"
    elif ranks is None:
        note = (
            "cautious, and unchecked on your data: the calibration frames hold fewer than "
            f"{ranking.FEWEST_DETECTIONS} detections"
        )
    else:
        note = f"the smallest that keep {ranking.MIN_SHARE:.0%} of boxes on {len(frames)} frames"
    return compress(detector, ranks or ranking.cautious_ranks(factors), factors), note


@torch.no_grad()
def _detect(detector: Detector, original: FasterRCNN | None, frame: EngineInput) -> Candidates:
    if original is None:
        regions = None if frame.proposals is None else torch.tensor(frame.proposals)
        return detector.detect(frame.pixels, regions)
    return torchvision_detections(original([as_tensor(frame.pixels)])[0])


def _serve(model: ModelFile, frames: list[EngineInput]) -> list[Candidates]:
    engine, limits = Engine(model, "cpu"), model.info.thresholds
    served = []
    for frame in frames:
        (found,) = engine.detect([frame])
        kept, _ = nms(found, limits.nms_iou, limits.max_detections)
        served.append(found.take(kept))
    return served
