"""The exported file, cut as the engine cuts it, against torchvision: a failure names its stage."""

from types import SimpleNamespace

import numpy as np
import pytest
import torch
from safetensors.torch import save_file

from tests.engine.stand_in_gpu import StandInGpu
from tests.export.models import CHELSEA, built, enliven
from tubelet_export.exporting import export_detector
from tubelet_export.model import architectures
from tubelet_export.model.checkpoint import Hints, load_checkpoint
from tubelet_export.model.frames import as_tensor
from tubelet_export.model.from_torchvision import torchvision_detections
from tubelet_server.boxes import Candidates, nms
from tubelet_server.engine import Engine, EngineInput, ops
from tubelet_server.engine.agreement import agreement
from tubelet_server.engine.cpu import Cpu
from tubelet_server.engine.cut import cut
from tubelet_server.engine.plan import CutPlan
from tubelet_server.engine.self_check import agrees_with_reference
from tubelet_server.model_file import read_model

BUILDERS = [architectures.RESNET, architectures.RESNET_V2, architectures.MOBILENET_320]


@pytest.fixture(scope="module", params=BUILDERS)
def case(request, tmp_path_factory):
    folder = tmp_path_factory.mktemp("stages")
    sizes = {"min_size": 160, "max_size": 256}
    original = enliven(built(request.param, rpn_post_nms_top_n_test=40, **sizes))
    save_file(original.state_dict(), folder / "weights.safetensors")
    twin = request.param if request.param == architectures.MOBILENET_320 else None
    hints = Hints(architecture=twin, proposals=40, **sizes)
    loaded = load_checkpoint(folder / "weights.safetensors", hints)
    export_detector(loaded.detector, loaded.original, folder / "m.onnx", "off", [CHELSEA], False)
    model = read_model(folder / "m.onnx")
    assert model.info.architecture == request.param

    with torch.no_grad():
        images, _ = original.transform([as_tensor(CHELSEA)])
        features = original.backbone(images.tensors)
        proposals, _ = original.rpn(images, features)
        pooled = original.roi_heads.box_roi_pool(features, proposals, images.image_sizes)
        logits, offsets = original.roi_heads.box_predictor(original.roi_heads.box_head(pooled))
        boxes = original.roi_heads.box_coder.decode(offsets, proposals)
        final = torchvision_detections(original([as_tensor(CHELSEA)])[0])
    parts, sizes = cut(model.graph), np.array(images.image_sizes, np.float32)
    return SimpleNamespace(
        model=model,
        parts=parts,
        sizes=sizes,
        trunk=Cpu().load(parts.trunk)({"pixels": images.tensors.numpy(), "sizes": sizes}),
        maps=[channels_last(each) for each in features.values()][: len(parts.pooling.strides)],
        proposals=proposals[0].numpy()[None],
        pooled=channels_last(pooled)[None],
        scores=logits.softmax(1)[None, :, 1:],
        boxes=boxes[None, :, 1:].numpy().clip(0, sizes[0, [1, 0, 1, 0]]),
        final=final,
    )


def channels_last(planes):
    return planes.permute(0, 2, 3, 1).contiguous().numpy()


def test_features_match(case):
    for found, expected in zip(case.trunk[:-2], case.maps, strict=True):
        np.testing.assert_allclose(found, expected, atol=5e-3)


def test_proposals_match(case):
    found = ops.propose(Cpu(), *case.trunk[-2:], **case.parts.propose)
    np.testing.assert_allclose(found, case.proposals, atol=0.1)


def test_pooled_features_match(case):
    found = ops.roi_pool(Cpu(), case.proposals, case.maps, case.parts.pooling)
    np.testing.assert_allclose(found, case.pooled, atol=1e-4)


def test_the_head_matches(case):
    inputs = {"pooled": case.pooled, "proposals": case.proposals, "sizes": case.sizes}
    scores, boxes = Cpu().load(case.parts.head)(inputs)
    sized = (case.boxes[..., 2:] - case.boxes[..., :2] >= 0.01).all(axis=-1)
    np.testing.assert_allclose(scores, case.scores.numpy() * sized, atol=1e-4)
    np.testing.assert_allclose(boxes, case.boxes, atol=0.01)


def test_detections_match(case):
    (found,) = Engine(case.model, "cpu").detect([EngineInput(CHELSEA)])
    kept, _ = nms(found, 0.5, 100)
    agreed = agreement([case.final], [Candidates(*(column[kept] for column in found))])
    assert agreed.paired == agreed.boxes > 0


def test_the_gpus_fp16_plan_runs_it(case):
    assert agrees_with_reference(CutPlan(case.model, StandInGpu()), case.model)
