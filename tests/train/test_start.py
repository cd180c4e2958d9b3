"""The detector that a run begins with, and that a checkpoint gives back."""

from dataclasses import replace

import pytest
import torch
from huggingface_hub import hf_hub_download
from safetensors.torch import load_file, save_file
from torch.nn import functional
from torchvision import models

from tests.export.models import CHELSEA, built
from tests.train.scenes import differing, saved_weights, train_small
from tubelet.errors import InputError, ModelError
from tubelet_export.model import architectures
from tubelet_export.model.checkpoint import load_checkpoint
from tubelet_export.model.frames import prepare
from tubelet_export.model.hints import Hints
from tubelet_export.model.pretrained import USUAL_CLASSIFIERS
from tubelet_export.model.saved import save_detector
from tubelet_export.train.recipe import read_recipe
from tubelet_export.train.start import starting_detector
from tubelet_server.model_file import STARTER_MODEL, Preprocessing

IMAGENET_CATS = range(281, 286)
CAT = prepare([CHELSEA[:, 75:375]], Preprocessing(224, 224))
slow = pytest.mark.slow


def start(classes=("cat", "dog"), needs_proposals=False, **settings):
    return starting_detector(read_recipe(None, settings).model, classes, needs_proposals)[0]


@torch.no_grad()
@pytest.mark.parametrize(
    "name", ["mobilenet", pytest.param("resnet50", marks=slow), pytest.param("vgg16", marks=slow)]
)
def test_a_backbone_from_timm_still_knows_a_cat(name):
    """The classifier's own last layers are put back on what the detector took from it."""
    detector = start(architecture=name)
    timm = load_file(
        hf_hub_download(USUAL_CLASSIFIERS[detector.info.architecture], "model.safetensors")
    )

    def layer(prefix, rows):
        return functional.linear(rows, timm[f"{prefix}.weight"].flatten(1), timm[f"{prefix}.bias"])

    if name == "vgg16":  # RoI pooling of the whole photo is the classifier's last pool
        pooled = detector.pool(detector.features(CAT.pixels), torch.tensor([[[0.0, 0, 224, 224]]]))
        first, second = detector.head.layers
        logits = layer("head.fc", second(first(detector.head.flatten(pooled)).relu()).relu())
    else:
        rows = list(detector.backbone.body(CAT.pixels).values())[-1].mean(dim=(2, 3))
        if name == "mobilenet":
            logits = layer("classifier", functional.hardswish(layer("conv_head", rows)))
        else:
            logits = layer("fc", rows)
    assert logits.softmax(dim=1)[0, IMAGENET_CATS].sum() > 0.7


@torch.no_grad()
def test_a_local_classifier_in_torchvisions_names_gives_its_features(tmp_path):
    classifier = models.mobilenet_v3_large()
    classifier(CAT.pixels)  # so that its batch norms have statistics of their own
    torch.save({"model": classifier.state_dict()}, tmp_path / "mine.pth")
    detector = start(pretrained=str(tmp_path / "mine.pth"))
    ours = list(detector.backbone.body(CAT.pixels).values())[-1]
    assert ours.any() and torch.equal(ours, classifier.eval().features(CAT.pixels))
    with pytest.raises(ModelError, match=r"mine\.pth is not a classifier for zf"):
        start(architecture="zf", head_width=8, pretrained=str(tmp_path / "mine.pth"))


@pytest.mark.parametrize(("name", "channels", "size"), [("vgg16", 512, 7), ("zf", 256, 6)])
def test_the_papers_networks_have_stride_16_max_pooling_and_nine_anchors(name, channels, size):
    detector = start(architecture=name, pretrained="none", head_width=8)
    (features,) = detector.features(torch.zeros(1, 3, 64, 96))
    assert features.shape == (1, channels, 4, 6)
    assert (detector.pooling.mode, detector.pooling.size) == ("max", size)
    assert detector.rpn.predict([features])[0][0].shape == (1, 4 * 6 * 9)


def test_fine_tuning_keeps_the_outputs_of_classes_that_the_detector_knows(tmp_path):
    model = built(architectures.MOBILENET)
    save_file(model.state_dict(), tmp_path / "old.safetensors")
    (tmp_path / "old.txt").write_text("bird\nCat\ncow\n")
    files = {"init": str(tmp_path / "old.safetensors"), "init_classes": str(tmp_path / "old.txt")}
    detector = start(("dog", "cat"), **files)
    old, new = model.roi_heads.box_predictor, detector.head.predictor
    assert detector.info.classes == ("dog", "cat") and new.cls_score.out_features == 3
    assert torch.equal(new.cls_score.weight[[0, 2]], old.cls_score.weight[[0, 2]])
    assert torch.equal(new.bbox_pred.weight[8:], old.bbox_pred.weight[8:12])
    assert not torch.equal(new.cls_score.weight[1], old.cls_score.weight[1])
    assert torch.equal(detector.head.layers[0].weight, model.roi_heads.box_head.fc6.weight)


@slow
@pytest.mark.parametrize("builder", architectures.BUILDERS)
def test_each_detector_that_export_reads_fine_tunes_on_new_classes(scenes, tmp_path, builder):
    torch.save(built(builder).state_dict(), tmp_path / "old.pth")
    own = dict.fromkeys(("head_width", "anchor_sizes", "aspect_ratios")) | {"architecture": builder}
    settings = {"init": str(tmp_path / "old.pth"), "freeze_norms": False, "validation_share": 0}
    trained = train_small(scenes, tmp_path / "run", steps=2, **own, **settings).detector
    restored = load_checkpoint(tmp_path / "run/best.pt", Hints()).detector
    assert restored.info == trained.info and restored.info.classes == ("disc", "block")
    assert not differing(restored.state_dict(), trained.state_dict())


def test_fine_tuning_after_svd_trains_both_factors(scenes, tmp_path):
    whole = train_small(scenes, tmp_path / "whole", steps=1, validation_share=0)
    settings = {"init": str(tmp_path / "whole/best.pt"), "svd": "8,off"}
    before = start(whole.detector.info.classes, **settings).state_dict()
    train_small(scenes, tmp_path / "cut", steps=2, validation_share=0, **settings)
    after = saved_weights(tmp_path / "cut/best.pt")
    assert after["head.layers.0.0.weight"].shape == (8, 256 * 36)
    assert {"head.layers.0.0.weight", "head.layers.0.1.weight"} < set(differing(before, after))


@torch.no_grad()
@pytest.mark.parametrize(
    "settings",
    [
        {"anchor_sizes": [[20, 30], [40, 50], [60, 70]], "norm_eps": 0.01, "svd": [4, 4]},
        {"architecture": "zf", "needs_proposals": True},
    ],
)
def test_a_checkpoint_describes_its_whole_detector(tmp_path, settings):
    detector = start(pretrained="none", head_width=16, min_size=64, **settings)
    save_detector(detector, tmp_path / "saved.pt")
    restored, _, assumed = load_checkpoint(tmp_path / "saved.pt", Hints())
    assert restored.info == detector.info and not assumed
    regions = torch.tensor([[[5.0, 5, 90, 120]]]) if detector.rpn is None else None
    expected = detector(CAT, regions)
    assert expected.scores.any() and all(
        map(torch.equal, restored(CAT, regions), expected, strict=True)
    )


def test_a_checkpoint_that_does_not_fit_its_description_is_corrupt(tmp_path):
    detector = start(architecture="zf", head_width=8)
    detector.info = replace(detector.info, classes=("one",))
    save_detector(detector, tmp_path / "saved.pt")
    with pytest.raises(ModelError, match=r"saved\.pt is corrupt"):
        load_checkpoint(tmp_path / "saved.pt", Hints())


@pytest.mark.parametrize(
    ("settings", "fault"),
    [
        ({"architecture": "yolo"}, "yolo is not a known architecture"),
        ({"init": str(STARTER_MODEL)}, "is a model file. Give the checkpoint"),
        ({"init": "a.pth", "pretrained": "b.pth"}, "either --init or --pretrained"),
        ({"init_classes": "names.txt"}, "--init, which is not given"),
        ({"architecture": "zf", "head_width": 8, "pretrained": "gone.pth"}, "no checkpoint file"),
    ],
)
def test_a_start_that_cannot_work_is_named(settings, fault):
    with pytest.raises(InputError, match=fault):
        start(**settings)
