import doctest
import json
import subprocess
import sys
from dataclasses import replace
from itertools import count, islice
from statistics import fmean

import numpy as np
import pytest

from tests.temporal.clips import CLASSES, clustered_clip, run
from tests.temporal.command import tubelet
from tubelet import Detections, Result
from tubelet.errors import InputError
from tubelet.formats import open_writer, read_detections, read_truth
from tubelet_export.evaluate import evaluate
from tubelet_server import rescore as rescore_module
from tubelet_server.rescore import rescore

CAR = Detections.of([[0, 0, 40, 20]], [0.9], ["car"])


def results_of(found, source="road", stage=""):
    return [Result(source, n, n / 25, 0, 0, each, stage=stage) for n, each in enumerate(found)]


def named(clip):
    return [Detections.of(f.boxes, f.scores, np.array(CLASSES)[f.classes]) for f in clip]


def test_the_example_in_the_docstring_runs():
    assert doctest.testmod(rescore_module) == (0, 4)


@pytest.mark.parametrize("method", ["off", "chains", "bridged"])
@pytest.mark.parametrize("suffix", [".jsonl", ".txt", ".json"])
def test_a_saved_clip_gets_what_the_stage_gives(method, suffix, tmp_path):
    clip = list(clustered_clip(2, 40, objects=6, boxes_each=5, classes=3, missed=0.2))
    with open_writer(tmp_path / f"in{suffix}") as writer:
        for result in results_of(named(clip), stage="candidates"):
            writer.write(result)
    saved = read_detections(tmp_path / f"in{suffix}", fps=25)
    results = rescore(saved, temporal=method, lookahead=5, reweight="max")
    for result, expected in zip(results, run(clip, method, 5, reweight="max"), strict=True):
        found = result.detections
        assert result.stage == method
        np.testing.assert_allclose(found.boxes, expected.boxes, atol=0.02)
        np.testing.assert_allclose(found.scores, expected.scores, atol=1e-3)
        assert found.labels.tolist() == [CLASSES[label] for label in expected.classes]
        assert found.tracks.tolist() == expected.tracks.tolist()


def test_an_endless_stream_is_answered_as_it_goes():
    endless = (Result("camera", n, n / 25, 0, 0, CAR) for n in count())
    assert [r.frame for r in islice(rescore(endless, lookahead=3), 5)] == [0, 1, 2, 3, 4]


def test_each_source_is_a_clip_of_its_own():
    results = list(rescore(results_of([CAR, Detections.of()], "a") + results_of([CAR], "b")))
    assert [(r.source, len(r.detections)) for r in results] == [("a", 1), ("a", 0), ("b", 1)]


@pytest.mark.parametrize(("stage", "kept"), [("", 150), ("candidates", 100)])
def test_only_the_servers_candidates_get_the_servers_cap(stage, kept):
    crowd = Detections.of([[9 * n, 0, 9 * n + 8, 20] for n in range(150)], [0.5] * 150, ["a"] * 150)
    [result] = rescore(results_of([crowd], stage=stage))
    assert len(result.detections) == kept


def test_a_dropped_frame_keeps_its_status_and_is_filled():
    clip = results_of([CAR, Detections.of(), CAR])
    clip[1] = replace(clip[1], status="dropped")
    dropped = list(rescore(clip))[1]
    assert (dropped.status, dropped.detections.interpolated.tolist()) == ("dropped", [True])


@pytest.mark.parametrize(
    ("box", "score", "message"),
    [
        ([0, 0, np.nan, 9], 0.5, "not finite"),
        ([9, 0, 0, 9], 0.5, "inverted"),
        ([0, 0, 9, 9], np.nan, "from 0 to 1"),
        ([0, 0, 9, 9], 87, "scores run from 87 to 87"),
    ],
)
def test_a_bad_box_is_refused_with_its_frame(box, score, message):
    with pytest.raises(InputError, match=f"road, frame 1 .*{message}"):
        list(rescore(results_of([CAR, Detections.of([box], [score], ["car"])])))


def test_frames_and_sources_out_of_order_are_refused():
    with pytest.raises(InputError, match="after frame 1"):
        list(rescore(results_of([CAR, CAR])[::-1]))
    with pytest.raises(InputError, match="frames of a lie apart"):
        list(rescore([*results_of([CAR], "a"), *results_of([CAR], "b"), *results_of([CAR], "a")]))


@pytest.mark.parametrize("suffix", [".jsonl", ".txt", ".json"])
def test_its_own_output_is_refused(suffix, tmp_path):
    with open_writer(tmp_path / f"out{suffix}") as writer:
        for result in rescore(results_of([Detections.of(), CAR, CAR])):
            writer.write(result)
    with pytest.raises(InputError, match="through the temporal stage"):
        list(rescore(read_detections(tmp_path / f"out{suffix}")))


def test_the_command_fills_a_frame_with_no_rows_from_unsorted_rows(tmp_path):
    (tmp_path / "det.txt").write_text(
        "".join(f"{frame},-1,{2 * frame},10,40,90,0.9\n" for frame in (5, 1, 4, 2))
    )
    done = tubelet("rescore", tmp_path / "det.txt", "--temporal", "BRIDGED", "--lookahead", "All")
    found = [json.loads(line)["detections"] for line in done.stdout.splitlines()]
    assert [(box["track"], box["interpolated"]) for [box] in found] == [
        (1, frame == 3) for frame in range(1, 6)
    ]
    assert found[2][0]["box"] == pytest.approx([6, 10, 46, 100])


@pytest.mark.parametrize("method", ["chains", "bridged"])
def test_nothing_crosses_a_gap_of_a_million_frames(method, tmp_path):
    far = 10**6
    (tmp_path / "det.txt").write_text("".join(f"{n},-1,5,10,40,90,0.9\n" for n in (1, 2, far)))
    results = rescore(read_detections(tmp_path / "det.txt"), temporal=method)
    tracks = {r.frame: r.detections.tracks.tolist() for r in results if len(r.detections)}
    assert tracks == {0: [1], 1: [1], far - 1: [2]}


@pytest.mark.parametrize(
    ("options", "message"),
    [(["--out", "det.txt"], "overwrite the input"), (["--lookahead", "soon"], "or all")],
)
def test_a_mistake_gets_one_line_and_loses_nothing(options, message, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "det.txt").write_text(rows := "1,-1,5,10,40,90,0.9\n")
    done = tubelet("rescore", tmp_path / "det.txt", *options)
    assert done.returncode and message in done.stderr and done.stderr.count("\n") == 1
    assert (tmp_path / "det.txt").read_text() == rows


def test_it_needs_neither_torch_nor_onnx():
    code = "import sys, tubelet_server.rescore; print({'torch', 'onnx', 'grpc'} & {*sys.modules})"
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "set()\n"


@pytest.mark.parametrize(("lookahead", "least_gain"), [("all", 6.5), (30, 5.5), (0, 0)])
def test_bridging_gains_on_public_detections(shared, lookahead, least_gain):
    ap_gains, f1_gains = [], []
    for sequence in (shared / "data" / "detections").iterdir():
        truth, saved = read_truth(sequence), list(read_detections(sequence))
        before = evaluate(saved, truth, tracking=False)
        after = evaluate(rescore(saved, lookahead=lookahead), truth, tracking=False)
        ap_gains.append(100 * (after.map - before.map))
        f1_gains.append(after.at_score.f1 - before.at_score.f1)
    assert fmean(ap_gains) >= least_gain and min(ap_gains) >= -0.5 and fmean(f1_gains) > 0


def test_times_in_milliseconds_are_noticed(caplog):
    car = Detections.of([[0, 0, 40, 20]], [0.9], ["car"])
    list(rescore(Result("road", frame, 40.0 * frame, 640, 480, car) for frame in range(5)))
    assert "Are their times in seconds?" in caplog.text
