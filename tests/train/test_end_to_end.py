"""Each way to train, from labelled frames to a served model that is scored on other frames."""

import pytest

from tests.train.scenes import CLASSES, small_flags, train_small, tubelet, write_scenes
from tubelet import Client
from tubelet.formats import read_detections, read_truth
from tubelet_export import export
from tubelet_export.evaluate import evaluate
from tubelet_export.model.checkpoint import load_checkpoint
from tubelet_export.model.hints import Hints
from tubelet_server.model_file import read_model
from tubelet_server.service import ServerSettings, running_server

STEPS = 300
GOOD = 0.8  # mAP at IoU 0.5
PRETRAINED = {"steps": 150, "optimizer": "adamw", "learning_rate": 3e-4}


@pytest.fixture(scope="module")
def unseen(tmp_path_factory):
    return write_scenes(tmp_path_factory.mktemp("unseen"), 25, seed=1)


def score(results, unseen):
    scored = evaluate(results, read_truth(unseen), "voc12")
    print(f"mAP on unseen frames: {100 * scored.map:.1f}")
    return scored.map


def served(model, source, **choices):
    settings = ServerSettings((model,), listen="127.0.0.1:0", metrics_listen=None, device="cpu")
    with running_server(settings) as server, Client(server.address) as client:
        return list(client.stream(source, min_score=0, **choices))


def exported(run, **options):
    export(load_checkpoint(run / "best.pt", Hints()).detector, run / "model.onnx", **options)
    return run / "model.onnx"


def test_a_small_model_trains_exports_serves_and_finds_objects_in_unseen_frames(
    scenes, unseen, tmp_path
):
    run, model = tmp_path / "run", tmp_path / "model.onnx"
    trained = tubelet("train", scenes, "--out", run, "--steps", STEPS, *small_flags())
    assert "validation mAP" in trained.stderr and not trained.stdout
    assert "assumed" not in tubelet("export", run / "best.pt", "--out", model).stderr
    assert read_model(model).info.classes == CLASSES
    assert score(served(model, unseen / "images"), unseen) > GOOD


@pytest.mark.slow
@pytest.mark.parametrize(
    "settings",
    [
        {"schedule": "four-step", "steps": 900},
        {"box_loss": "iou", "steps": STEPS},
        PRETRAINED
        | {"architecture": "mobilenet", "min_size": 192, "max_size": 256}
        | {"anchor_sizes": [56, 84]},
        PRETRAINED | {"architecture": "resnet50", "anchor_sizes": [16, 32, 64, 128, 256]},
    ],
    ids=["four-step", "iou", "pretrained-mobilenet", "pretrained-resnet50"],
)
def test_each_other_way_to_train_finds_objects_in_unseen_frames(scenes, unseen, tmp_path, settings):
    train_small(scenes, tmp_path, **settings)
    assert score(served(exported(tmp_path), unseen / "images"), unseen) > GOOD


@pytest.mark.slow
def test_fine_tuning_after_svd_wins_back_what_the_cut_lost(scenes, unseen, tmp_path):
    whole, tuned = tmp_path / "whole", tmp_path / "tuned"
    train_small(scenes, whole, steps=STEPS)
    cut = score(served(exported(whole, svd=(2, 2)), unseen / "images"), unseen)
    train_small(scenes, tuned, steps=STEPS, init=str(whole / "best.pt"), svd=[2, 2])
    model = exported(tuned)
    assert read_model(model).info.svd_ranks == (2, 2)
    assert score(served(model, unseen / "images"), unseen) > max(cut, GOOD)


@pytest.mark.slow
@pytest.mark.parametrize("proposer", ["selective search", "rpn"])
def test_a_fast_rcnn_finds_objects_in_unseen_frames(scenes, unseen, tmp_path, proposer):
    regions, run, found = tmp_path / "regions.jsonl", tmp_path / "run", tmp_path / "found.jsonl"
    options = ["--count", 100]
    if proposer == "rpn":
        train_small(scenes, tmp_path / "rpn", steps=STEPS)
        options += ["--rpn", tmp_path / "rpn/best.pt"]
    tubelet("propose", scenes / "images", unseen / "images", "--out", regions, *options)
    tubelet("train", scenes, "--out", run, "--proposals", regions, *small_flags(steps=300))
    tubelet("export", run / "best.pt", "--out", run / "model.onnx")
    detecting = ["--model", run / "model.onnx", "--proposals", regions, "--min-score", 0]
    tubelet("detect", unseen / "images", *detecting, "--out", found)
    assert score(read_detections(found), unseen) > GOOD


@pytest.mark.slow
def test_the_starters_recipe_runs_on_its_photos(shared, tmp_path):
    few = ["--steps", 3, "--batch-size", 2, "--set=validations=1", "--set=validation_frames=6"]
    tubelet("train", shared / "data/photos", "--recipe", "starter", "--out", tmp_path, *few)
    info = load_checkpoint(tmp_path / "best.pt", Hints()).detector.info
    assert list(info.classes) == (shared / "models/classes.txt").read_text().split()
    assert (info.preprocessing.min_size, info.preprocessing.max_size) == (576, 1024)
