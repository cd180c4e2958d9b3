import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import onnx
import pytest
import torch
from torchvision.models.detection.anchor_utils import AnchorGenerator

import tubelet_export
from tests.export.models import ASTRONAUT, CHELSEA, small
from tubelet.errors import InputError, ModelError
from tubelet_export import exporting
from tubelet_export.model.from_torchvision import from_torchvision
from tubelet_export.trial_frames import MOST_FRAMES, trial_frames
from tubelet_server.engine import Engine, EngineInput
from tubelet_server.engine.agreement import agreement
from tubelet_server.engine.plan import WholePlan
from tubelet_server.engine.self_check import with_some_proposals
from tubelet_server.model_file import Pooling, Preprocessing, Thresholds, read_model


def test_a_live_models_settings_are_read_and_it_is_left_as_it_was(tmp_path):
    model = small().train()
    path = tmp_path / "new" / "m.onnx"
    report = tubelet_export.export(torch.nn.DataParallel(model), path, classes="abc", svd="off")
    assert model.training and "Frozen" in type(model.backbone[1]).__name__
    assert report.agreement.paired == report.agreement.boxes > 20
    info = read_model(path).info
    assert info.classes == ("a", "b", "c")
    assert info.preprocessing == Preprocessing(96, 160, (0.5, 0.4, 0.3), (0.3, 0.2, 0.25))
    assert info.thresholds == Thresholds(0.1, 0.4, 30)
    graph = onnx.load(path)
    custom = {(op.domain, op.name) for op in graph.functions}
    assert custom == {("ai.tubelet", "Propose"), ("ai.tubelet", "RoiPool")}
    for folder in Path(tubelet_export.__file__).parent, Path(torch.__file__).parent:
        assert str(folder).encode() not in path.read_bytes()


def test_without_calibration_ranks_are_cautious_and_said_to_be_unchecked(tmp_path):
    report = tubelet_export.export(small(), tmp_path / "m.onnx", half=True)
    assert report.ranks == read_model(report.path).info.svd_ranks == (64, None)
    assert "64, whole (cautious, and unchecked on your data" in str(report)
    weights = onnx.load(report.path).graph.initializer
    assert max(weights, key=lambda w: len(w.raw_data)).data_type == onnx.TensorProto.FLOAT16


def test_int8_keeps_the_boxes_in_a_smaller_file_that_a_gpu_refuses(tmp_path):
    frames = [photo[shift:] for shift in range(0, 32, 8) for photo in (ASTRONAUT, CHELSEA, CHELSEA)]
    whole, quantised = (
        tubelet_export.export(small(), tmp_path / name, svd="off", calibrate=frames, int8=int8)
        for name, int8 in (("whole.onnx", False), ("int8.onnx", True))
    )
    assert quantised.size < whole.size / 2
    assert quantised.agreement.boxes > 100 and quantised.agreement.share > 0.7
    assert "on 6 frames that int8 was not fitted to" in str(quantised)
    with pytest.raises(ModelError, match="exported with --int8, which is for a CPU"):
        Engine(read_model(quantised.path), "cuda")
    with pytest.raises(InputError, match="--int8 needs --calibrate"):
        tubelet_export.export(small(), tmp_path / "m.onnx", int8=True)


def test_a_fast_rcnn_with_max_pooling_is_served_on_outside_proposals(tmp_path):
    detector = from_torchvision(small())
    detector.rpn, detector.pooling = None, Pooling("max", 5, (8,))
    detector.info = replace(detector.info, needs_proposals=True)
    report = tubelet_export.export(detector, tmp_path / "m.onnx", svd="off")
    assert report.agreement.paired == report.agreement.boxes > 20

    model = read_model(report.path)
    many = with_some_proposals(ASTRONAUT, True)
    frames = [
        many,
        many._replace(proposals=many.proposals[:9]),
        EngineInput(ASTRONAUT, np.zeros((0, 4))),
    ]
    found = Engine(model, "cpu").detect(frames)
    assert agreement(WholePlan(model)(frames, 0.1), found).share == 1
    assert len(found[0].scores) > len(found[1].scores) > len(found[2].scores) == 0


def test_a_model_that_does_something_of_its_own_is_refused(tmp_path):
    class Shifted(AnchorGenerator):
        def forward(self, *inputs):
            return [anchors + 4 for anchors in super().forward(*inputs)]

    model = small(rpn_anchor_generator=Shifted(((20, 45),), ((0.7, 1.6),)))
    with pytest.raises(ModelError, match=r"torchvision model.*differ in their proposals"):
        tubelet_export.export(model, tmp_path / "m.onnx")


def test_a_file_that_fails_its_check_does_not_replace_a_good_one(tmp_path, monkeypatch):
    def build_wrong(detector, build=exporting.build_graph):
        graph = build(detector)
        next(node for node in graph.graph.node if node.op_type == "Softmax").op_type = "Hardmax"
        return graph

    monkeypatch.setattr(exporting, "build_graph", build_wrong)
    (tmp_path / "m.onnx").write_text("good")
    with pytest.raises(ModelError, match=r"written file.*differ in their scores"):
        tubelet_export.export(small(), tmp_path / "m.onnx")
    assert [path.read_text() for path in tmp_path.iterdir()] == ["good"]


@pytest.mark.parametrize(
    ("model", "name", "cause"),
    [
        (lambda: torch.nn.Linear(1, 1), "m.onnx", "expected one torchvision FasterRCNN"),
        (lambda: small(fixed_size=(64, 64)), "m.onnx", "fixed_size"),
        (small, "best.pth", r"must end in \.onnx"),
    ],
)
def test_what_cannot_be_exported_is_named(tmp_path, model, name, cause):
    with pytest.raises(InputError, match=cause):
        tubelet_export.export(model(), tmp_path / name)


def test_calibration_frames_are_spread_over_a_long_source():
    clip = (np.full((2, 2, 3), (index // 256, index % 256, 0), np.uint8) for index in range(1000))
    frames = trial_frames(clip, from_torchvision(small()).info)
    numbers = [int(frame.pixels[0, 0] @ (256, 1, 0)) for frame in frames]
    assert numbers == list(range(0, 1000, 8)) and len(numbers) <= MOST_FRAMES


def test_the_command_reports_a_bad_checkpoint_in_one_line(tmp_path):
    (tmp_path / "best.pth").write_bytes(CHELSEA.tobytes())
    command = [sys.executable, "-m", "tubelet_cli", "export", "best.pth", "--out", "m.onnx"]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode == 1
    assert done.stderr.startswith("error: best.pth is corrupt") and done.stderr.count("\n") == 1
