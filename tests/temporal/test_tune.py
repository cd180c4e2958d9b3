from dataclasses import replace

import numpy as np
import pytest

from tests.temporal.command import tubelet
from tubelet import Detections, Result
from tubelet.errors import InputError
from tubelet.formats import LabelledFrame, Truth, open_writer
from tubelet_export.tune import tune
from tubelet_server.model_file import STARTER_MODEL, read_model
from tubelet_server.rescore import rescore
from tubelet_server.temporal import TemporalSettings

FRAMES = 40
REAL, FAKE = [0, 0, 50, 100], [300, 0, 350, 100]


@pytest.fixture(scope="module")
def info():
    return read_model(STARTER_MODEL).info


def clip_of(source, **scores):
    """Each class has a real object and a fake one, whose scores repeat the two lists given."""
    results = []
    for n in range(FRAMES):
        rows = [
            (np.add(box, 200 * place * np.array([0, 1, 0, 1])), cycle[n % len(cycle)], name)
            for place, (name, cycles) in enumerate(scores.items())
            for box, cycle in zip((REAL, FAKE), cycles, strict=True)
        ]
        results.append(Result(source, n, n / 25, 640, 480, Detections.of(*zip(*rows, strict=True))))
    return results


def truth_of(sources, *names):
    boxes = [np.add(REAL, 200 * place * np.array([0, 1, 0, 1])) for place in range(len(names))]
    frames = [LabelledFrame.of(s, n, boxes, names) for s in sources for n in range(FRAMES)]
    return Truth(frames, names)


def test_each_class_gets_the_reweighting_and_threshold_that_suit_it(info):
    seldom_sure, steady = [0.95, 0.2, 0.2, 0.2], [0.6]
    scores = {"car": (seldom_sure, steady), "dog": (steady, seldom_sure)}
    clips = [*clip_of("a", **scores), *clip_of("b", **scores)]
    tuned = tune(clips, truth_of("ab", "auto", "Dog"), info, class_map={"car": "auto"})
    assert tuned.tuning.reweight["chains"] == {"car": "max", "dog": "avg"}
    assert 0.6 < tuned.tuning.min_scores["chains"]["car"] <= 0.95
    assert 0.35 < tuned.tuning.min_scores["chains"]["dog"] <= 0.6
    before, after = tuned.held_out["chains"]
    assert before.map < 0.8 and after == pytest.approx((1, 1))


def test_the_gain_is_measured_on_clips_that_were_not_fitted(info):
    clips = [*clip_of("a", car=([0.9], [0.7])), *clip_of("b", car=([0.4], [0.2]))]
    before, after = tune(clips, truth_of("ab", "car"), info).held_out["off"]
    # Clip a's threshold loses b's car, and b's lets a's fake through: 1 hit, 1 miss, 1 false.
    assert (before.f1, after.f1) == pytest.approx((0.8, 0.5))


def test_a_class_with_few_labels_keeps_the_defaults(info):
    truth = truth_of("a", "car")
    tuned = tune(clip_of("a", car=([0.9], [0.7])), replace(truth, frames=truth.frames[::4]), info)
    assert tuned.tuning.min_scores["bridged"] == {}


def test_input_that_cannot_be_tuned_on_is_refused(info):
    clip, truth = clip_of("a", car=([0.9], [0.7])), truth_of("a", "car")
    with pytest.raises(InputError, match="through the temporal stage"):
        tune(rescore(clip), truth, info)
    with pytest.raises(InputError, match="the model lacks: forklift"):
        tune(clip_of("a", forklift=([0.9], [0.7])), truth, info)
    with pytest.raises(InputError, match="too little is labelled"):
        tune(clip, replace(truth, frames=truth.frames[:1]), info)


def test_the_command_writes_a_copy_that_sessions_take_their_defaults_from(tmp_path):
    (tmp_path / "walk" / "gt").mkdir(parents=True)
    rows = "".join(f"{n + 1},1,0,0,50,100,1,-1,-1,-1\n" for n in range(FRAMES))
    (tmp_path / "walk" / "gt" / "gt.txt").write_text(rows)
    with open_writer(tmp_path / "found.jsonl") as writer:
        for result in clip_of("clips/walk.mp4", person=([0.9], [0.7])):
            writer.write(result)
    arguments = ["tune", tmp_path / "found.jsonl", "--truth", tmp_path / "walk"]
    out = tmp_path / "tuned.onnx"

    done = tubelet(*arguments, "--out", out)
    assert done.returncode == 0 and "each half of the one clip" in done.stdout
    tuned, starter = read_model(out), read_model(STARTER_MODEL)
    assert tuned.graph.graph == starter.graph.graph
    settings = TemporalSettings.for_model(tuned.info)
    assert 0.7 < settings.min_score_for("person") < 0.9 and settings.min_score_for("car") == 0.3

    again = tubelet(*arguments, "--model", out, "--out", out)
    assert again.returncode and "overwrite the model" in again.stderr
