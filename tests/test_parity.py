"""The starter's real weights, from checkpoint to SDK result, against torchvision."""

import subprocess
from itertools import islice

import numpy as np
import pytest
import torch
from PIL import Image
from safetensors.torch import load_file
from torchvision.models.detection import fasterrcnn_mobilenet_v3_large_fpn

from tests.service.server_process import TUBELET
from tubelet import Client
from tubelet.formats import read_truth
from tubelet.media import open_source, read_image
from tubelet_export.evaluate import evaluate
from tubelet_export.model.frames import as_tensor
from tubelet_export.model.from_torchvision import torchvision_detections
from tubelet_server.boxes import Candidates
from tubelet_server.engine.agreement import agreement
from tubelet_server.engine.self_check import PHOTOS
from tubelet_server.model_file import STARTER_MODEL
from tubelet_server.service import ServerSettings, running_server

DEVICES = ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)]


@pytest.fixture(scope="module")
def whole(shared, tmp_path_factory):
    path = tmp_path_factory.mktemp("parity") / "whole.onnx"
    arguments = [shared / "models/starter.safetensors", "--classes", shared / "models/classes.txt"]
    arguments += ["--min-size", "576", "--max-size", "1024", "--svd", "off", "--out", path]
    done = subprocess.run([*TUBELET, "export", *arguments], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert "assumed anchor sizes 32,64" in done.stderr
    assert "SVD ranks: whole, whole" in done.stdout and "photos: 100.0%" in done.stdout
    return path


@pytest.fixture(scope="module")
def original(shared):
    model = fasterrcnn_mobilenet_v3_large_fpn(
        weights=None, weights_backbone=None, num_classes=16, min_size=576, max_size=1024
    )
    model.load_state_dict(load_file(shared / "models/starter.safetensors"))
    return model.eval()


@pytest.fixture(scope="module", params=DEVICES)
def client(request, whole):
    settings = ServerSettings(
        (whole, STARTER_MODEL), listen="127.0.0.1:0", metrics_listen=None, device=request.param
    )
    with running_server(settings) as server, Client(server.address) as client:
        yield client


def agreement_with(original, images, results, client):
    with torch.no_grad():
        expected = [torchvision_detections(original([as_tensor(image)])[0]) for image in images]
    names = client.models()[0].classes
    found = [
        Candidates(each.boxes, each.scores, np.array([names.index(name) for name in each.labels]))
        for each in (result.detections for result in results)
    ]
    return agreement(expected, found)


@pytest.mark.parametrize("clip", ["PETS09-S2L1", "TUD-Campus"])
def test_a_video_gives_torchvisions_boxes(shared, original, client, clip):
    video = shared / "data/clips" / clip / "video.mp4"
    images = [frame.rgb for frame in islice(open_source(video, fps=3).frames(), 8)]
    results = islice(client.stream(video, fps=3, temporal="off", min_score=0), 8)
    agreed = agreement_with(original, images, results, client)
    assert agreed.boxes > 100 and agreed.share >= 0.99


def test_a_crowd_of_100_gives_torchvisions_boxes(original, client):
    people = [
        Image.open(PHOTOS / f"{name}.jpg").resize((72, 72)) for name in ("astronaut", "camera")
    ]
    crowd = Image.new("RGB", (1024, 576))
    for place, (row, column) in enumerate(np.ndindex(8, 14)):
        crowd.paste(people[place % 3 // 2], (column * 73, row * 72))
    images = [np.asarray(crowd)]
    agreed = agreement_with(original, images, [client.detect(images[0], min_score=0)], client)
    assert agreed.boxes == 2 * 100 and agreed.share >= 0.99


def test_photos_of_many_shapes_give_torchvisions_boxes(shared, original, client):
    paths = sorted((shared / "data/voc/JPEGImages").iterdir())[:12]
    results = [client.detect(path, min_score=0) for path in paths]
    agreed = agreement_with(original, map(read_image, paths), results, client)
    assert agreed.boxes > 50 and agreed.share >= 0.99


def test_the_starters_svd_costs_at_most_one_point_of_map(shared, client):
    truth = read_truth(shared / "data/voc")
    photos = shared / "data/voc/JPEGImages"
    scores = {}
    for model in client.models():
        results = client.stream(photos, model=model.name, min_score=0)
        spelling = {"aeroplane": "airplane", "motorbike": "motorcycle"}
        classes = evaluate(results, truth, "voc12", class_map=spelling).classes
        scores[model.name] = [100 * classes[name].ap for name in classes if name in model.classes]
    assert np.mean(scores["whole"]) > 60
    assert np.mean(scores["starter"]) >= np.mean(scores["whole"]) - 1
