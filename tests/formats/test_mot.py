import contextlib

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tubelet.errors import InputError
from tubelet.formats import is_tracked, read_detections, read_truth
from tubelet.formats.mot_rows import MAX_EMPTY_RUN

ROWS = "1,-1,10.5,20,30,40,0.9,-1,-1,-1\n3,-1,11,21,30,40,0.5,-1,-1,-1\n"
HEADER = "frame,id,bb_left,bb_top,bb_width,bb_height,conf,x,y,z\n"
INFO = "[Sequence]\nname=walk\nframeRate=10\nseqLength=4\nimWidth=640\nimHeight=480\n"


def sequence(folder, kind, rows, info=INFO):
    path = folder / "walk" / kind / f"{kind}.txt"
    path.parent.mkdir(parents=True)
    path.write_bytes(rows.encode())
    if info:
        (folder / "walk" / "seqinfo.ini").write_text(info)
    return path


def boxes_of(path):
    return [result.detections.boxes.tolist() for result in read_detections(path)]


def test_seqinfo_gives_times_size_and_length(tmp_path):
    path = sequence(tmp_path, "det", ROWS)
    for given_as in (path, tmp_path / "walk", tmp_path):
        read = [(r.source, r.time, r.width, len(r.detections)) for r in read_detections(given_as)]
        assert read == [("walk", n / 10, 640, count) for n, count in enumerate([1, 0, 1, 0])]
    assert list(read_detections(path, fps=2))[2].time == 1


@pytest.mark.parametrize(
    "text",
    [
        ROWS,
        "\ufeff" + ROWS.replace("\n", "\r\n"),
        ROWS.replace(",", " "),
        ROWS.replace(",", ", "),
        ROWS.replace(",", "\t"),
        ROWS.replace(",", ";").replace(".", ","),
        ROWS.replace("10.5", '"10,5"'),
        ROWS.replace("\n", ",,\n,,,\n\n"),
        "Detections of 2024\n\n" + HEADER + ROWS + "# the end\n",
        "".join(reversed(ROWS.splitlines(keepends=True))),
        "Score,Frame,ID,X,Y,W,H\n0.9,1,-1,10.5,20,30,40\n0.5,3,-1,11,21,30,40",
        HEADER.replace("z", "z,note") + ROWS.replace("\n", ",checked\n", 1).rstrip() + ",",
        "," + HEADER + "".join(f"{n},{row}\n" for n, row in enumerate(ROWS.split())),
    ],
)
def test_rows_read_the_same_however_they_were_saved(tmp_path, text):
    path = sequence(tmp_path, "det", text)
    assert boxes_of(path) == [[[10.5, 20, 40.5, 60]], [], [[11, 21, 41, 61]], []]
    assert next(read_detections(path)).detections.scores.tolist() == pytest.approx([0.9])


@pytest.mark.parametrize(
    ("row", "cause"),
    [
        ("2,-1,nan,20,30,40,0.9,-1,-1,-1", "NaN"),
        ("2,-1,10,20,-30,40,0.9,-1,-1,-1", "inverted"),
        ("0,-1,10,20,30,40,0.9,-1,-1,-1", "count from 1"),
        ("2.5,-1,10,20,30,40,0.9,-1,-1,-1", "whole"),
        ("5,-1,10,20,30,40,0.9,-1,-1,-1", "past the sequence's end"),
        ("2,-1,1e30,20,30,40,0.9,-1,-1,-1", "too large"),
        ("2,-1,10,5,20,30,40,0,9,-1,-1,-1", "expected 10 values, not 12"),
        ("#DIV/0!,-1,10,20,30,40,0.9,-1,-1,-1", "#DIV"),
        ("2,-1,ten,20,30,40,0.9,-1,-1,-1", "'ten'"),
    ],
)
def test_a_bad_row_is_named(tmp_path, row, cause):
    with pytest.raises(InputError, match=f"line 4: .*{cause}"):
        boxes_of(sequence(tmp_path, "det", f"{ROWS}\n{row}\n"))


@pytest.mark.parametrize(("old", "new"), [("11", "nan"), ("21,30", "21,-30"), (",0.5", "")])
def test_a_bad_row_is_named_in_a_file_of_nothing_but_rows(tmp_path, old, new):
    with pytest.raises(InputError, match="line 2: "):
        boxes_of(sequence(tmp_path, "det", ROWS.replace(old, new)))


def test_file_names_may_be_in_capitals(tmp_path):
    path = sequence(tmp_path, "det", ROWS)
    path.rename(path.with_name("DET.TXT"))
    (tmp_path / "walk/seqinfo.ini").rename(tmp_path / "walk/SeqInfo.INI")
    assert [result.time for result in read_detections(tmp_path)] == [0, 0.1, 0.2, 0.3]


def test_a_damaged_first_row_is_not_taken_for_a_title(tmp_path):
    with pytest.raises(InputError, match=r"line 1: .*'x'"):
        boxes_of(sequence(tmp_path, "det", ROWS.replace("10.5", "x")))


def test_a_huge_gap_keeps_its_length_in_time_but_not_in_empty_frames(tmp_path):
    path = sequence(tmp_path, "det", ROWS.replace("\n3,", "\n300000001,"), info=None)
    read = list(read_detections(path))
    assert len(read) == MAX_EMPTY_RUN + 2
    assert (read[-1].frame, read[-1].time, len(read[-1].detections)) == (300_000_000, 1e7, 1)


def test_times_in_place_of_frames_are_refused(tmp_path):
    rows = "".join(f"{1 + 33_333 * n},-1,1,1,5,5,1\n" for n in range(100))
    with pytest.raises(InputError, match=r"line 2: 33,332 frames.*not time"):
        boxes_of(sequence(tmp_path, "det", rows, info=None))


@pytest.mark.parametrize(
    ("ids", "tracks"),
    [
        ([0, 0, 0, 0], [0, 0, 0, 0]),
        ([1, 1, 1, 1], [0, 0, 0, 0]),
        ([1, 2, 3, 4], [0, 0, 0, 0]),
        ([0, 1, 0, 1], [1, 2, 1, 2]),
        ([0, -1, 0, 1], [1, 0, 1, 2]),
        ([5, -1, 5, 5], [5, 0, 5, 5]),
    ],
)
def test_filler_in_the_id_column_is_not_taken_for_tracks(tmp_path, ids, tracks):
    rows = "".join(f"{frame},{n},1,1,5,5,1\n" for frame, n in zip([1, 1, 2, 3], ids, strict=True))
    read = list(read_detections(sequence(tmp_path, "det", rows)))
    assert [track for result in read for track in result.detections.tracks] == tracks
    assert any(map(is_tracked, read)) == any(tracks)


@given(st.text('0123456789,;.\t -"e#x\n', max_size=60))
def test_any_text_is_read_or_refused(tmp_path_factory, text):
    path = sequence(tmp_path_factory.mktemp("mot"), "det", ROWS + text)
    with contextlib.suppress(InputError):
        assert boxes_of(path)[0][0] == [10.5, 20, 40.5, 60]


def test_labels_follow_the_flag_and_the_class_column(tmp_path):
    rows = "1,1,0,0,5,5,1,1,1\n1,2,0,0,5,5,0,1,1\n1,3,0,0,5,5,0,7,1\n1,4,9,9,5,5,0,3,1\n"
    truth = read_truth(sequence(tmp_path, "gt", rows).parents[1])
    first = truth.frames[0]
    assert (truth.protocol, truth.classes, len(truth.frames)) == ("mot", ("person",), 4)
    assert first.tracks.tolist() == [1, 2, 3]
    assert first.difficult.tolist() == [False, True, True]
    assert first.distractor.tolist() == [False, False, True]
    assert first.bystanders.tolist() == [[9, 9, 14, 14]]


def test_two_clips_of_one_name_are_refused(tmp_path):
    for split in ("train", "val"):
        sequence(tmp_path / split, "gt", "1,1,0,0,5,5,1\n")
    with pytest.raises(InputError, match="frame 0 of walk twice"):
        read_truth(tmp_path)


def test_a_position_in_the_world_is_not_a_class(tmp_path):
    path = sequence(tmp_path, "gt", "1,1,0,0,5,5,1,7,3,0\n1,2,0,0,5,5,1,4,3,0\n")
    assert read_truth(path).frames[0].difficult.tolist() == [False, False]


def test_cvat_labels_name_the_classes_and_images_are_found(tmp_path):
    path = sequence(tmp_path, "gt", "1,1,0,0,5,5,1,2,1\n")
    path.with_name("labels.txt").write_text("car\nbus\n")
    image = tmp_path / "walk" / "img1" / "000001.jpg"
    image.parent.mkdir()
    image.touch()
    first = read_truth(tmp_path).frames[0]
    assert (first.labels.tolist(), first.difficult.tolist(), first.image) == (["bus"], [0], image)
