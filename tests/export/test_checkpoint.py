import argparse
import os
from collections import UserDict
from pathlib import Path
from urllib.error import URLError

import numpy as np
import pytest
import torch
from safetensors.torch import save_file
from torchvision.models import WeightsEnum

from tests.export.models import built
from tubelet.errors import InputError, ModelError
from tubelet_export.model import architectures
from tubelet_export.model.checkpoint import Hints, load_checkpoint
from tubelet_export.model.class_names import class_names, read_class_names
from tubelet_export.model.weights_file import CLASSIFIER, find_weights, load_tensors

FEW = {"backbone.body.0.0.weight": torch.ones(2), CLASSIFIER: torch.eye(3)}


class AttributeDict(dict):
    """Lightning keeps its hyper-parameters in one of these."""


def prefixed(prefix):
    return {prefix + key: value for key, value in FEW.items()}


def found_in(saved, path):
    torch.save(saved, path)
    return find_weights(load_tensors(path), path)


@pytest.fixture(scope="module")
def mobilenet():
    return built(architectures.MOBILENET).state_dict()


@pytest.fixture
def load(tmp_path):
    def save_and_load(saved, **hints):
        torch.save(saved, tmp_path / "best.pth")
        return load_checkpoint(tmp_path / "best.pth", Hints(**hints))

    return save_and_load


@pytest.mark.parametrize(
    "saved",
    [
        FEW,
        prefixed("module."),
        prefixed("_orig_mod.module."),
        {key.replace("backbone.", "backbone._orig_mod."): value for key, value in FEW.items()},
        {"model_state_dict": FEW, "model": "a name", "best": np.float64(0.4)},
        {"state_dict": prefixed("model._orig_mod."), "hyper_parameters": AttributeDict(lr=0.1)},
        {
            "model": prefixed("module."),
            "optimizer": torch.optim.AdamW([torch.ones(1)]).state_dict(),
            "args": argparse.Namespace(data=Path("coco"), device=torch.device("cpu")),
            "history": UserDict(losses=np.arange(3.0), seen={1, 2}),
        },
    ],
    ids=["bare", "ddp", "compiled", "part compiled", "tutorial", "lightning", "reference script"],
)
def test_weights_are_found_as_people_save_them(tmp_path, saved):
    torch.testing.assert_close(found_in(saved, tmp_path / "c.pth").tensors, FEW)


@pytest.mark.parametrize("call", [os.mkdir, os.makedirs, Path.touch])
def test_a_checkpoints_code_never_runs(tmp_path, call):
    class Trap:
        def __reduce__(self):
            return call, (tmp_path / "ran",)

    with pytest.raises(ModelError):
        found_in({"model": Trap()}, tmp_path / "c.pth")
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize(
    ("saved", "cause"),
    [
        (torch.nn.Linear(1, 1), r"state_dict\(\)"),
        ({"fc.weight": torch.ones(1)}, "not a torchvision Faster R-CNN"),
        (prefixed("model.") | prefixed("ema."), "several detectors"),
    ],
)
def test_a_file_without_one_detector_says_what_it_holds(tmp_path, saved, cause):
    with pytest.raises(ModelError, match=cause):
        found_in(saved, tmp_path / "c.pth")


@pytest.mark.parametrize("name", ["c.pth", "c.safetensors"])
def test_a_missing_empty_or_corrupt_file_is_named(tmp_path, name):
    path = tmp_path / name
    with pytest.raises(ModelError, match=f"no checkpoint file .*{name}"):
        load_tensors(path)
    (torch.save if name == "c.pth" else save_file)(FEW, path)
    cut_short = path.read_bytes()[:-20]
    for content, cause in (b"", "empty"), (b"some words", "corrupt"), (cut_short, "corrupt"):
        path.write_bytes(content)
        with pytest.raises(ModelError, match=f"{name} is {cause}"):
            load_tensors(path)


def test_half_precision_loads_and_each_guess_is_listed(load, mobilenet):
    half = {k: v.half() if v.is_floating_point() else v for k, v in mobilenet.items()}
    detector, _, assumed = load(half, min_size=300)
    weight = detector.head.predictor.cls_score.weight
    torch.testing.assert_close(weight, half[CLASSIFIER].float())
    assert detector.info.classes == ("class_1", "class_2", "class_3")
    flags = [line[line.rindex("(") :].strip("()") for line in assumed]
    assert flags == "--architecture --max-size --anchor-sizes --aspect-ratios --classes".split()  # noqa: SIM905


def test_the_reference_scripts_arguments_tell_the_320_twin(load, mobilenet):
    args = argparse.Namespace(model=architectures.MOBILENET_320)
    detector = load({"model": mobilenet, "args": args}).detector
    assert (detector.info.preprocessing.min_size, detector.rpn.settings.count) == (320, 150)


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"rpn.head.bbox_pred.bias": None}, "missing, such as rpn.head.bbox_pred.bias"),
        ({"roi_heads.mask_head.0.weight": torch.ones(1)}, "no place.*mask_head"),
        ({"roi_heads.box_head.fc7.bias": torch.ones(5)}, "size mismatch for roi_heads.box_head"),
        ({"roi_heads.box_head.fc7.bias": torch.full((1024,), torch.nan)}, "NaN.*fc7.bias"),
    ],
)
def test_weights_that_do_not_fit_are_an_error(load, mobilenet, change, cause):
    with pytest.raises(ModelError, match=cause):
        load({key: value for key, value in (mobilenet | change).items() if value is not None})


def test_other_anchors_must_be_given(load, mobilenet):
    six = {
        key: value[: len(value) * 6 // 15]
        if key.startswith(("rpn.head.cls", "rpn.head.bb"))
        else value
        for key, value in mobilenet.items()
    }
    with pytest.raises(ModelError, match=r"6 anchors.*make 15.*--anchor-sizes"):
        load(six)
    settings = load(six, anchor_sizes=[[16, 48]]).detector.rpn.settings
    assert settings.anchor_sizes == ((16, 48),) * 3


def test_frozen_resnet_v1_gets_eps_0_unless_a_variance_is_0(load):
    plain = built(architectures.RESNET).state_dict()
    frozen = {key: value for key, value in plain.items() if "num_batches" not in key}
    dead = frozen | {"backbone.body.bn1.running_var": torch.zeros(64)}
    found = [load(each).detector.backbone.body.bn1.eps for each in (plain, frozen, dead)]
    assert found == [1e-5, 0, 1e-5]


def test_published_weights_come_through_torchvisions_loader(monkeypatch, mobilenet):
    coco = mobilenet | {
        key: torch.ones(len(value) // 4 * 91, *value.shape[1:])
        for key, value in mobilenet.items()
        if "box_predictor" in key
    }
    monkeypatch.setattr(WeightsEnum, "get_state_dict", lambda *_, **__: coco)
    detector, _, assumed = load_checkpoint(f"torchvision:{architectures.MOBILENET_320}", Hints())
    assert detector.info.classes[:3] == ("person", "bicycle", "car")
    assert (detector.info.preprocessing.min_size, assumed) == (320, [])

    def offline(*_, **__):
        raise URLError("no route")

    monkeypatch.setattr(WeightsEnum, "get_state_dict", offline)
    with pytest.raises(ModelError, match=r"cannot download.*no route"):
        load_checkpoint("torchvision:mobilenet_v3_large_fpn", Hints())
    with pytest.raises(ModelError, match="Choose from: fasterrcnn_resnet50_fpn,"):
        load_checkpoint("torchvision:yolo", Hints())


@pytest.mark.parametrize(
    "text",
    [
        "cat\nhot dog\n",
        "\ufeffcat\r\n\r\n hot dog \r\n\r\n",
        "cat, hot dog",
        "cat;hot dog\n",
        '"cat",\n"hot dog",\n',
        "# my classes\n__background__\ncat\nhot dog",
        "Background\ncat\nhot dog",
    ],
)
def test_class_files_as_people_type_them(tmp_path, text):
    (tmp_path / "c.txt").write_bytes(text.encode())
    assert class_names(read_class_names(tmp_path / "c.txt"), 3, "m") == ("cat", "hot dog")


@pytest.mark.parametrize(
    ("names", "cause"), [(["a"], "3 outputs.*but 1 class"), (["a", "a"], "'a' is named twice")]
)
def test_wrong_class_names_are_refused(names, cause):
    with pytest.raises(InputError, match=cause):
        class_names(names, 3, "m")
