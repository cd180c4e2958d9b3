import json
from dataclasses import replace
from datetime import UTC, datetime

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tubelet import Detections, Result
from tubelet.errors import InputError
from tubelet.formats import is_tracked, open_writer, read_detections

SUFFIXES = [".jsonl", ".txt", ".json"]
CAT = Detections.of([[10.5, 20, 88, 240]], [0.93], ["cat"])


def write(path, results):
    with open_writer(path) as writer:
        for result in results:
            writer.write(result)
    return path


def clip(*found, source="a.mp4", **fields):
    return [Result(source, n, n / 25, 640, 480, boxes, **fields) for n, boxes in enumerate(found)]


@st.composite
def detections(draw):
    count = draw(st.integers(0, 4))

    def column(values, width=1):
        return draw(st.lists(values, min_size=count * width, max_size=count * width))

    boxes = np.reshape(column(st.floats(0, 2000, width=32), 4), (-1, 2, 2)).cumsum(axis=1)
    labels = column(st.sampled_from(["person", "traffic light", 'ça "va", 1']))
    return Detections.of(boxes, column(st.floats(0, 1, width=32)), labels)


@pytest.mark.parametrize("suffix", SUFFIXES)
@given(found=st.lists(detections(), max_size=5))
def test_what_is_written_reads_back(tmp_path_factory, suffix, found):
    written = clip(*found, CAT)
    read = list(read_detections(write(tmp_path_factory.mktemp("out") / f"a{suffix}", written)))
    assert [result.frame for result in read] == list(range(len(written)))
    for before, after in zip(written, read, strict=True):
        tolerance = 0 if suffix == ".jsonl" else 2e-3
        np.testing.assert_allclose(after.detections.boxes, before.detections.boxes, 0, tolerance)
        assert after.detections.scores.tolist() == before.detections.scores.tolist()
        assert after.detections.labels.tolist() == before.detections.labels.tolist()
        assert not is_tracked(after)


def test_jsonl_goes_to_stdout_in_the_documented_shape(capfd):
    found = Detections.of([[10.5, 20, 88, 240]], [0.93], ["person"], [7])
    write(None, clip(found, stage="bridged"))
    box = {"label": "person", "score": 0.93, "box": [10.5, 20, 88, 240], "track": 7}
    assert json.loads(capfd.readouterr().out) == {
        "source": "a.mp4",
        "frame": 0,
        "time": 0.0,
        "width": 640,
        "height": 480,
        "status": "ok",
        "stage": "bridged",
        "detections": [box | {"interpolated": False}],
    }


@pytest.mark.parametrize("suffix", [".jsonl", ".json"])
def test_a_frame_keeps_its_status_error_time_and_source(tmp_path, suffix):
    now = datetime(2026, 5, 1, 12, tzinfo=UTC)
    bad = Result("cam", 4, 1.25, 0, 0, Detections.of(), "invalid", "cut short", "off", now)
    first, second = read_detections(write(tmp_path / f"a{suffix}", [*clip(CAT), bad]))
    assert (first.source, first.width, first.height, first.received) == ("a.mp4", 640, 480, None)
    assert vars(second) | {"detections": None} == vars(bad) | {"detections": None}


@pytest.mark.parametrize("suffix", SUFFIXES)
def test_tracked_output_is_recognised_in_every_format(tmp_path, suffix):
    tracked = replace(CAT, tracks=np.array([3]))
    read = list(read_detections(write(tmp_path / f"a{suffix}", clip(tracked, tracked))))
    assert [(is_tracked(r), r.detections.tracks.tolist()) for r in read] == [(True, [3])] * 2


def test_mot_rows_of_people_are_standard_and_need_no_names(tmp_path):
    person = Detections.of([[10.5, 20, 88, 240]], [0.93], ["person"], [7])
    path = write(tmp_path / "a.txt", clip(Detections.of(), person))
    assert path.read_text() == "2,7,10.5,20.0,77.5,220.0,0.93,-1,-1,-1\n"
    assert list(tmp_path.iterdir()) == [path]


def test_other_classes_do_not_become_people_when_the_names_are_lost(tmp_path):
    path = write(tmp_path / "a.txt", clip(CAT))
    (tmp_path / "a.labels.txt").unlink()
    assert next(read_detections(path)).detections.labels.tolist() == ["2"]


def test_mot_refuses_a_second_sequence(tmp_path):
    with pytest.raises(InputError, match=r"one sequence.*b\.mp4"):
        write(tmp_path / "a.txt", [*clip(CAT), *clip(CAT, source="b.mp4")])


def test_coco_output_loads_in_the_coco_api(tmp_path):
    coco = pytest.importorskip("faster_coco_eval")
    data = coco.COCO(str(write(tmp_path / "a.json", clip(Detections.of(), CAT))))
    (annotation,) = data.imgToAnns[2]
    assert annotation["bbox"] == [10.5, 20, 77.5, 220]
    assert data.cats[annotation["category_id"]]["name"] == "cat"


@pytest.mark.parametrize("suffix", SUFFIXES)
def test_a_failed_run_keeps_the_old_file_and_its_own_finished_frames(tmp_path, suffix):
    def failing():
        yield from clip(CAT, CAT)
        raise KeyboardInterrupt

    path = tmp_path / f"a{suffix}"
    path.write_text("good")
    with pytest.raises(KeyboardInterrupt):
        write(path, failing())
    assert path.read_text() == "good"
    assert not (tmp_path / "a.labels.txt").exists()
    saved = (tmp_path / f"a{suffix}.partial").rename(tmp_path / f"saved{suffix}")
    assert [len(result.detections) for result in read_detections(saved)] == [1, 1]


def test_an_unknown_suffix_is_refused_before_anything_is_written(tmp_path):
    with pytest.raises(InputError, match=r"\.jsonl"):
        write(tmp_path / "a.xlsx", [])
    assert not list(tmp_path.iterdir())


def test_shuffled_jsonl_comes_out_in_order(tmp_path):
    a, b = clip(CAT, CAT), clip(CAT, CAT, source="b.mp4")
    read = read_detections(write(tmp_path / "a.jsonl", [a[1], b[0], a[0], b[1]]))
    assert [(r.source[0], r.frame) for r in read] == [("a", 0), ("a", 1), ("b", 0), ("b", 1)]


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        ("0.93", "NaN", "NaN"),
        ("0.93", "null", "finite"),
        ("88.0", "1", "inverted"),
        ("88.0,", "", "four numbers"),
        ('"score"', '"confidence"', "'score' is missing"),
        ('"frame":1', '"frame":0', "comes twice"),
        ('"frame":1', '"frame":-1', "count from 0"),
        ('"ok"', '"fine"', "status"),
        ("}]}", "", "not valid JSON"),
    ],
)
def test_a_bad_jsonl_line_is_named(tmp_path, old, new, cause):
    path = write(tmp_path / "a.jsonl", clip(CAT, CAT))
    first, second = path.read_text().splitlines()
    path.write_text(f"{first}\n\n{second.replace(old, new)}\n")
    with pytest.raises(InputError, match=f"line 3: .*{cause}"):
        list(read_detections(path))


@pytest.mark.parametrize(
    ("ids", "tracks"), [([0, 1], [1, 2]), ([0, 0], [0, 0]), ([None, 4], [0, 4]), ([-1, 1], [0, 1])]
)
def test_coco_tracks_may_count_from_zero_but_zeros_alone_are_filler(tmp_path, ids, tracks):
    row = {"image_id": 1, "category_id": 3, "bbox": [1, 2, 3, 4], "score": 0.5}
    (tmp_path / "a.json").write_text(json.dumps([row | {"track_id": n} for n in ids]))
    assert next(read_detections(tmp_path / "a.json")).detections.tracks.tolist() == tracks


@pytest.mark.parametrize("suffix", [".jsonl", ".json"])
def test_a_million_frame_gap_is_not_filled(tmp_path, suffix):
    far = Result("a.mp4", 1_000_000, 40_000.0, 640, 480, CAT)
    read = read_detections(write(tmp_path / f"a{suffix}", [far, *clip(CAT)]))
    assert [(result.frame, result.time) for result in read] == [(0, 0), (1_000_000, 40_000)]


def test_a_bare_coco_list_has_its_image_ids_as_frames(tmp_path):
    rows = [{"image_id": n, "category_id": 3, "bbox": [1, 2, 3, 4], "score": 0.5} for n in (9, 2)]
    (tmp_path / "a.json").write_text(json.dumps(rows))
    first, second = read_detections(tmp_path / "a.json")
    assert (first.frame, second.frame) == (2, 9)
    assert (first.detections.boxes.tolist(), first.detections.labels[0]) == ([[1, 2, 4, 6]], "3")
