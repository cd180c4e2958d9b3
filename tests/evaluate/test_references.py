"""The same files go to `evaluate`, and to the reference tools through their own loaders."""

import json
from statistics import fmean

import numpy as np
import pytest
import trackeval
from faster_coco_eval import COCO, COCOeval_faster

from tests.evaluate.scenes import BOX, found, labelled, truth_of
from tubelet.formats import open_writer, read_detections, read_truth
from tubelet_export.evaluate import evaluate
from tubelet_server.rescore import rescore


@pytest.mark.parametrize("seed", range(3))
def test_coco_agrees_with_faster_coco_eval(tmp_path, seed):
    random = np.random.default_rng(seed)
    images = [{"id": int(n), "file_name": f"{n}.jpg"} for n in random.permutation(900)[:20]]
    annotations, results = [], []
    for number in range(1, 150):
        box = random.integers(10, 120, 4)
        place = {"image_id": random.choice(images)["id"], "category_id": [1, 5, 9][number % 3]}
        extra = {"id": number, "area": float(box[2] * box[3]), "iscrowd": int(number % 17 == 0)}
        annotations.append(place | extra | {"bbox": box.tolist()})
        for _ in range(random.integers(3) if number > 1 else 120):
            near = (box + random.integers(-8, 9, 4)).tolist()
            results.append(place | {"bbox": near, "score": int(random.integers(1, 64)) / 64})
    categories = [{"id": n, "name": f"class {n}"} for n in (1, 2, 5, 9)]
    truth_file, results_file = tmp_path / "truth.json", tmp_path / "results.json"
    data = {"images": images, "annotations": annotations, "categories": categories}
    truth_file.write_text(json.dumps(data))
    results_file.write_text(json.dumps(results))

    coco = COCO(str(truth_file))
    reference = COCOeval_faster(coco, coco.loadRes(str(results_file)), "bbox")
    reference.run()
    ours = evaluate(read_detections(results_file), read_truth(truth_file))
    assert [ours.map, ours.ap50, ours.ap75] == pytest.approx(reference.stats[:3], abs=1e-9)
    assert 0.05 < ours.map < 0.95


def by_trackeval(truth_folder, results_folder, names, benchmark):
    dataset = trackeval.datasets.MotChallenge2DBox(
        {
            "GT_FOLDER": str(truth_folder),
            "TRACKERS_FOLDER": str(results_folder.parent),
            "TRACKERS_TO_EVAL": [results_folder.name],
            "TRACKER_SUB_FOLDER": "",
            "SKIP_SPLIT_FOL": True,
            "SEQ_INFO": dict.fromkeys(names),
            "BENCHMARK": benchmark,
            "PRINT_CONFIG": False,
        }
    )
    raw = {name: dataset.get_raw_seq_data(results_folder.name, name) for name in names}
    data = {name: dataset.get_preprocessed_seq_data(raw[name], "pedestrian") for name in names}
    hota, identity = (
        metric.combine_sequences({name: metric.eval_sequence(data[name]) for name in names})
        for metric in (trackeval.metrics.HOTA(), trackeval.metrics.Identity())
    )
    return [hota["HOTA"].mean(), hota["DetA"].mean(), hota["AssA"].mean(), identity["IDF1"]]


def by_evaluate(truth_folder, results_folder):
    tracking = evaluate(read_detections(results_folder), read_truth(truth_folder)).tracking
    return [tracking.hota, tracking.deta, tracking.assa, tracking.idf1]


def test_hota_and_idf1_agree_with_trackeval(tmp_path):
    random = np.random.default_rng(0)
    (tmp_path / "ours").mkdir()
    for name in ("one", "two"):
        true_rows, found_rows = [], []
        for track, kind in enumerate([1, 1, 1, 1, 7, 3, 1, 8], 1):
            start, speed = random.uniform(0, 60, 2), random.uniform(-1, 1, 2)
            for frame in range(1, 41):
                box = np.array([*(start + speed * frame), 40, 80])
                true_rows.append([frame, track, *box, kind == 1 and track != 7, kind, 1])
                if random.random() < 0.8:
                    switched = track + 10 * (frame // 15)
                    found_rows.append([frame, switched, *(box + random.normal(0, 4, 4)), 0.5])
        found_rows.append([3, 99, 900, 900, 10, 10, 0.1])
        (tmp_path / name / "gt").mkdir(parents=True)
        (tmp_path / name / "seqinfo.ini").write_text("[Sequence]\nseqLength=42\n")
        np.savetxt(tmp_path / name / "gt/gt.txt", true_rows, "%g", ",")
        np.savetxt(tmp_path / f"ours/{name}.txt", found_rows, "%g", ",")
    reference = by_trackeval(tmp_path, tmp_path / "ours", ["one", "two"], "MOT17")
    assert by_evaluate(tmp_path, tmp_path / "ours") == pytest.approx(reference, abs=1e-6)
    assert 0.1 < reference[0] < 0.9


@pytest.mark.parametrize(
    ("name", "benchmark"), [("MOT17-05-FRCNN", "MOT17"), ("KITTI-17", "MOT15")]
)
def test_real_tracks_agree_with_trackeval(shared, tmp_path, name, benchmark):
    folder = shared / "data/detections"
    with open_writer(tmp_path / f"{name}.txt") as writer:
        for result in rescore(read_detections(folder / name)):
            if result.detections.tracks.all():
                writer.write(result)
    reference = by_trackeval(folder, tmp_path, [name], benchmark)
    assert by_evaluate(folder / name, tmp_path) == pytest.approx(reference, abs=1e-4)


def test_public_detections_score_what_an_independent_script_measured(shared):
    folder = shared / "data/detections"
    evaluation = evaluate(read_detections(folder), read_truth(folder))
    assert fmean(evaluation.sequences.values()) == pytest.approx(0.589, abs=5e-4)


def test_false_tracks_and_delay():
    far = [70, 70, 90, 90]
    truth = truth_of(*(labelled("walk", n, [BOX, [0, 0, 5, 5]], tracks=[1, 2]) for n in range(4)))
    scores = [0.1, 0.2, 0.9, 0.9]
    results = [
        found("walk", n, [BOX, far], scores=[s, 0.9], tracks=[4, 5]) for n, s in enumerate(scores)
    ]
    tracking = evaluate(results, truth).tracking
    assert (tracking.tracks, tracking.false_tracks) == (2, 1)
    assert (tracking.true_tracks, tracking.missed_tracks, tracking.delay_frames) == (2, 1, 2)
    assert tracking.idf1 == 0.5  # 4 right, 4 false and 4 missed


def test_an_id_given_twice_in_a_frame_is_reported():
    truth = truth_of(labelled("walk", 0, tracks=[1]))
    evaluation = evaluate([found("walk", 0, [BOX, BOX], tracks=[3, 3])], truth)
    assert (evaluation.map, evaluation.tracking.hota) == (1, None)
    assert "id 3 to two boxes" in evaluation.warnings[0]
