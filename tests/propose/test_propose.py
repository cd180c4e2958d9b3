"""`tubelet propose`, and a Fast R-CNN that is trained and served on its regions."""

import shutil
from types import SimpleNamespace

import av
import numpy as np
import pytest
import torch
from PIL import Image
from torchvision.ops import box_iou

from tests.export.models import CHELSEA, built, enliven
from tests.train.scenes import train_small, tubelet, write_scenes
from tubelet import Client
from tubelet.errors import ModelError
from tubelet.formats import read_detections, read_truth
from tubelet.media import open_source, read_image
from tubelet_export import export
from tubelet_export.model.architectures import MOBILENET
from tubelet_export.model.frames import as_tensor
from tubelet_export.model.hints import Hints
from tubelet_export.propose.network import NetworkProposer
from tubelet_server.boxes import Candidates
from tubelet_server.engine.agreement import agreement
from tubelet_server.service import ServerSettings, running_server


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    """Six stills and a video of them, with their regions by selective search."""
    folder = tmp_path_factory.mktemp("propose")
    stills, video = write_scenes(folder / "scenes", 6, seed=0), folder / "scenes.mp4"
    with av.open(video, "w") as file:
        stream = file.add_stream("libx264", 10, width=192, height=144)
        for path in sorted((stills / "images").iterdir()):
            file.mux(stream.encode(av.VideoFrame.from_image(Image.open(path))))
        file.mux(stream.encode())
    regions = folder / "regions.jsonl"
    tubelet("propose", stills / "images", video, "--out", regions)
    return SimpleNamespace(stills=stills, video=video, regions=regions, run=folder / "run")


@pytest.fixture(scope="module")
def fast_rcnn(files):
    detector = train_small(files.stills, files.run, [files.regions], steps=12).detector
    export(detector, files.run / "fast.onnx", svd="off")
    return detector


@pytest.fixture(scope="module")
def address(files, fast_rcnn):
    models = (files.run / "fast.onnx",)
    settings = ServerSettings(models, listen="127.0.0.1:0", metrics_listen=None, device="cpu")
    with running_server(settings) as server:
        yield server.address


@pytest.fixture
def client(address):
    with Client(address) as client:
        yield client


def regions_of(files, source):
    saved = read_detections(files.regions)
    return [result.detections.boxes for result in saved if result.source == str(source)]


def best_overlaps(boxes, regions):
    return box_iou(torch.tensor(boxes), torch.tensor(regions)).amax(dim=1)


def assert_as_in_torch(detector, images, regions, results):
    classes = detector.info.classes
    expected = [detector.detect(i, torch.tensor(r)) for i, r in zip(images, regions, strict=True)]
    found = [
        Candidates(each.boxes, each.scores, np.array([classes.index(n) for n in each.labels]))
        for each in (result.detections for result in results)
    ]

    def all_confident(frames):  # a model this young is sure of nothing
        return [frame._replace(scores=frame.scores + 1) for frame in frames]

    agreed = agreement(all_confident(expected), all_confident(found))
    assert agreed.boxes >= 4 * len(images) and agreed.share >= 0.97


def test_selective_search_covers_every_object_with_distinct_regions(files):
    results = list(read_detections(files.regions))
    assert len(results) == 12
    for frame, result in zip(read_truth(files.stills).frames * 2, results, strict=True):
        found = result.detections
        assert best_overlaps(frame.boxes, found.boxes).min() > 0.8
        assert len(np.unique(found.boxes, axis=0)) == len(found) > 10
        assert (np.diff(found.scores) < 0).all()


def test_a_large_photos_regions_are_in_its_own_pixels_and_a_broken_one_is_named(files, tmp_path):
    frame = read_truth(files.stills).frames[0]
    Image.open(frame.image).resize((1920, 1440)).save(tmp_path / "large.jpg")
    (tmp_path / "broken.jpg").write_text("no photo")
    done = tubelet("propose", tmp_path, "--out", tmp_path / "out.jsonl", status=1)
    broken, large = read_detections(tmp_path / "out.jsonl")
    assert "broken.jpg" in done.stderr and broken.status == "invalid"
    assert best_overlaps(10 * frame.boxes, large.detections.boxes).min() > 0.8


def test_count_limits_the_regions_on_stdout(files):
    printed = tubelet("propose", files.video, "--count", 5).stdout.splitlines()
    assert [line.count('"box"') for line in printed] == [5] * 6


@pytest.mark.parametrize(
    ("arguments", "fault"),
    [
        (["--out", "regions.txt"], "must end in .jsonl"),
        (["--rpn", "a.pt", "--thorough"], "cannot be used with --rpn"),
        (["--min-size", 100], "need --rpn"),
    ],
)
def test_options_that_cannot_work_are_refused(files, arguments, fault):
    assert fault in tubelet("propose", files.video, *arguments, status=1).stderr


@torch.no_grad()
def test_an_rpns_regions_are_torchvisions_in_the_frames_own_pixels(tmp_path):
    sizes = {"min_size": 150, "max_size": 300}  # half of the photo's
    model = enliven(built(MOBILENET, **sizes, rpn_post_nms_top_n_test=40, rpn_score_thresh=0))
    torch.save(model.state_dict(), tmp_path / "model.pth")
    images, _ = model.transform([as_tensor(CHELSEA[:, :450])])
    (expected,), _ = model.rpn(images, model.backbone(images.tensors))
    found = NetworkProposer(str(tmp_path / "model.pth"), Hints(**sizes), 40)(CHELSEA[:, :450])
    assert found.shape == (40, 4)
    assert best_overlaps(2 * expected.numpy(), found).min() > 0.999


def test_a_fast_rcnn_cannot_propose(files, fast_rcnn):
    with pytest.raises(ModelError, match="has no RPN"):
        NetworkProposer(str(files.run / "best.pt"), Hints(), 10)


def test_the_sdk_sends_a_stills_proposals(files, fast_rcnn, client):
    photo = files.stills / "images/scene0-0.png"
    regions = regions_of(files, photo)
    result = client.detect(photo, proposals=regions[0], min_score=0)
    assert_as_in_torch(fast_rcnn, [read_image(photo)], regions, [result])


@pytest.mark.parametrize("encoding", ["packets", "raw"])
def test_the_sdk_sends_proposals_beside_each_frame_of_a_video(files, fast_rcnn, client, encoding):
    regions = regions_of(files, files.video)
    choices = {"encoding": encoding, "temporal": "off", "min_score": 0}
    results = client.stream(files.video, proposals=lambda _, frame: regions[frame], **choices)
    images = [frame.rgb for frame in open_source(files.video).frames()]
    assert_as_in_torch(fast_rcnn, images, regions, results)


def test_detect_reads_proposals_from_a_file_even_if_the_video_has_moved(
    files, fast_rcnn, address, tmp_path
):
    moved, out = shutil.copy(files.video, tmp_path), tmp_path / "found.jsonl"
    detect = ["detect", moved, "--server", address, "--temporal", "off", "--min-score", 0]
    assert "is a Fast R-CNN: give --proposals" in tubelet(*detect, status=1).stderr
    tubelet(*detect, "--proposals", files.regions, "--out", out)
    images = [frame.rgb for frame in open_source(moved).frames()]
    assert_as_in_torch(fast_rcnn, images, regions_of(files, files.video), read_detections(out))
