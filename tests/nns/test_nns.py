import subprocess
import sys
from dataclasses import replace

import numpy as np
import onnx
import pytest
import torch

from tubelet import Detections, Result
from tubelet.errors import InputError, ModelError
from tubelet.formats import LabelledFrame, Truth, open_writer
from tubelet_export.nns.examples import make_examples, split
from tubelet_export.nns.network import SuppressionNetwork, write_network
from tubelet_export.nns.training import Recipe, compare, train_network
from tubelet_server.boxes import NO_CANDIDATES, Candidates
from tubelet_server.temporal.nns import MAX_BOXES, NetworkInfo, Suppressor, rankings


def random_network(path, with_chains=False):
    info = NetworkInfo(("cat",), with_chains)
    torch.manual_seed(0)
    count = info.feature_count
    network = SuppressionNetwork(torch.rand(count), torch.rand(count) + 0.5, hidden=8)
    torch.nn.init.normal_(network.score.weight)
    torch.nn.init.normal_(network.score.bias)
    write_network(network, info, path)
    return network


def random_frame(count, classes=1):
    random = np.random.default_rng(count)
    boxes = random.uniform(10, 100, (count, 2, 2)).cumsum(axis=1).reshape(-1, 4)
    labels = random.integers(classes, size=count, dtype=np.int32)
    return Candidates(boxes.astype(np.float32), random.random(count, np.float32), labels)


def oversized_scenes(names, length=40):
    """Clips with the fault that the paper aims at: a box that is too large scores best."""
    random = np.random.default_rng(0)
    results, frames = [], []
    for name in names:
        for number in range(length):
            x, y, side = random.uniform([50, 50, 30], [300, 300, 90])
            box = np.array([x, y, x + side, y + side])
            boxes = [box + side * np.array([-0.15, -0.15, 0.15, 0.15]), box, box + 200]
            scores = np.array([0.9, 0.6, 0.2]) + random.uniform(-0.05, 0.05, 3)
            found = Detections.of(boxes, scores, ["person"] * 3)
            results.append(Result(name, number, number / 25, 640, 640, found, stage="candidates"))
            frames.append(LabelledFrame.of(name, number, [box], ["person"], [1]))
    return results, Truth(frames, ("person",), "mot")


@pytest.mark.parametrize("with_chains", [False, True])
def test_the_onnx_file_equals_a_padded_torch_batch(tmp_path, with_chains):
    network = random_network(tmp_path / "nns.onnx", with_chains)
    clip = [random_frame(count) for count in (1, 7, 40)]
    ranked = [ranking for (ranking,) in rankings(clip, with_chains)]
    inputs = [torch.from_numpy(ranking.features) for ranking in ranked]
    batch = torch.nn.utils.rnn.pad_sequence(inputs, batch_first=True)
    expected = network(batch, torch.tensor([1, 7, 40])).sigmoid().detach()
    rescored = Suppressor(tmp_path / "nns.onnx").rescore(clip, ["cat"])
    for before, after, ranking, scores in zip(clip, rescored, ranked, expected, strict=True):
        np.testing.assert_allclose(
            after.scores[ranking.rows], scores[: len(after.scores)], atol=1e-5
        )
        assert not np.allclose(after.scores, before.scores, atol=1e-3)


def test_only_the_best_boxes_of_trained_classes_are_rescored(tmp_path):
    random_network(tmp_path / "nns.onnx")
    crowd = random_frame(1200, classes=2)
    empty, after = Suppressor(tmp_path / "nns.onnx").rescore([NO_CANDIDATES, crowd], ["dog", "cat"])
    assert len(empty.scores) == 0
    assert after.scores[after.classes == 0].tolist() == crowd.scores[crowd.classes == 0].tolist()
    cats = crowd.classes == 1
    best = crowd.scores[cats] >= np.sort(crowd.scores[cats])[-MAX_BOXES]
    assert after.boxes[after.classes == 1].tolist() == crowd.boxes[cats][best].tolist()


def test_other_files_are_refused(tmp_path, tiny_model):
    path = tmp_path / "nns.onnx"
    random_network(path)
    model = onnx.load(path)
    model.metadata_props[0].value = "2"
    onnx.save(model, path)
    (tmp_path / "text.onnx").write_text("text")
    causes = {path: "Upgrade", tiny_model: "train-nns", tmp_path / "text.onnx": "corrupt"}
    for file, cause in (causes | {tmp_path / "absent.onnx": "cannot read"}).items():
        with pytest.raises(ModelError, match=cause):
            Suppressor(file)


def test_it_learns_to_prefer_the_tight_box_on_a_clip_that_it_did_not_see(tmp_path):
    fitted, held, _ = split(*oversized_scenes(["a", "b"]))
    train_network(fitted, tmp_path / "nns.onnx", Recipe(steps=80), {})
    scores = compare(held, tmp_path / "nns.onnx", {})
    assert scores["NMS alone"][1] == 0
    assert scores["network, then NMS"][1] > 0.9


@pytest.mark.parametrize(
    ("names", "hold_out", "expected"),
    [
        ("a", [], {("a", 6), ("a", 7)}),
        ("abcde", [], {(name, n) for name in "ae" for n in range(8)}),
        ("abc", ["b"], {("b", n) for n in range(8)}),
    ],
)
def test_held_out_frames_are_not_trained_on(names, hold_out, expected):
    results, truth = oversized_scenes(names, length=8)
    fitted, held, _ = split(results, truth, hold_out)
    every = {(result.source, result.frame) for result in results}
    for part, wanted in ((held, expected), (fitted, every - expected)):
        assert {(result.source, result.frame) for result in part.results} == wanted
        assert {(frame.source, frame.frame) for frame in part.truth.frames} == wanted


def test_targets_are_overlaps_and_difficult_boxes_have_no_weight():
    results, truth = oversized_scenes("ab", length=2)
    truth.frames[1] = replace(truth.frames[1], difficult=np.array([True]))
    (plain, difficult), classes = make_examples(split(results, truth)[0], {}, with_chains=False)
    assert classes == ("person",)
    assert plain.targets.tolist() == pytest.approx([1 / 1.3**2, 1, 0], abs=1e-5)
    assert (plain.weights.tolist(), difficult.weights.tolist()) == ([1, 1, 1], [0, 0, 1])


def test_unusable_input_is_refused():
    results, truth = oversized_scenes("ab", length=2)
    with pytest.raises(InputError, match="temporal stage"):
        split([replace(result, stage="bridged") for result in results], truth)
    with pytest.raises(InputError, match="cannot hold out c"):
        split(results, truth, ["c"])
    with pytest.raises(InputError, match="too few"):
        split(results, truth, ["a", "b"])
    cars = [replace(frame, labels=np.array(["car"])) for frame in truth.frames]
    with pytest.raises(InputError, match=r"nothing to learn.*--map car=person"):
        make_examples(split(results, Truth(cars, ("car",)))[0], {}, with_chains=False)


def test_the_command_makes_a_file_that_rescore_applies(tmp_path):
    def tubelet(*arguments):
        command = [sys.executable, "-m", "tubelet_cli", *arguments]
        return subprocess.run(
            command, cwd=tmp_path, capture_output=True, text=True, check=True
        ).stdout

    results, truth = oversized_scenes(["walk"])
    with open_writer(tmp_path / "found.jsonl") as found, open_writer(tmp_path / "gt.txt") as true:
        for result, frame in zip(results, truth.frames, strict=True):
            found.write(result)
            true.write(
                replace(result, detections=Detections.of(frame.boxes, [1], frame.labels, [1]))
            )
    options = ["--out", "nns.onnx", "--steps", "80", "--chain-statistics"]
    printed = tubelet("train-nns", "found.jsonl", "--truth", "gt.txt", *options)
    assert "Held out: 10 frames" in printed and "chains, avg" in printed
    tubelet("rescore", "found.jsonl", "--nns", "nns.onnx", "--temporal", "off", "--out", "out.txt")
    first = np.loadtxt(tmp_path / "out.txt", delimiter=",")[0]
    assert first[2:4] == pytest.approx(truth.frames[0].boxes[0, :2], abs=0.01)
