import pytest

from tests.evaluate.scenes import BOX, found, labelled, truth_of
from tubelet.errors import InputError
from tubelet.formats import read_truth
from tubelet_export.evaluate import evaluate
from tubelet_export.evaluate.names import parse_class_map

OTHER = [60, 60, 90, 90]
CLIPS = truth_of(
    *(labelled("walk", n, image_id=n + 1) for n in (0, 1)),
    *(labelled("MOT17-02.v2", n, [OTHER], image_id=n + 1) for n in (0, 1)),
)


@pytest.mark.parametrize(
    "source", ["walk", "data/Walk.MP4", "/data/walk/video.mp4", "C:\\data\\walk\\img1", "walk/"]
)
def test_a_clip_is_found_by_any_part_of_its_path(source):
    results = [found(source, n) for n in (0, 1)]
    results += [found("walk/MOT17-02.v2.mkv", n, [OTHER]) for n in (0, 1)]
    evaluation = evaluate(results, CLIPS)
    assert (evaluation.sequences, evaluation.warnings) == ({"walk": 1, "MOT17-02.v2": 1}, [])


def test_a_clips_images_line_up_by_their_numbers():
    evaluation = evaluate([found(f"data/walk/img1/{n:06}.jpg") for n in (1, 2)], CLIPS)
    assert (evaluation.map, evaluation.frames) == (1, 2)
    assert "left out (1): MOT17-02.v2" in evaluation.warnings[0]


def test_a_lone_source_is_the_lone_clip_but_never_one_of_several():
    assert evaluate([found("out")], truth_of(labelled("walk", 0))).map == 1
    with pytest.raises(InputError, match=r"no frame.*of out; the labels are of walk"):
        evaluate([found("out")], CLIPS)


def test_a_video_lines_up_with_the_stills_that_cvat_made_of_it():
    truth = truth_of(labelled("frame_000001.PNG"))
    assert evaluate([found("a.mp4", 0, [OTHER]), found("a.mp4", 1)], truth).map == 1


def test_a_folder_run_as_a_sequence_lines_up_with_its_labelled_stills(tmp_path):
    for name in ("shot2.jpg", "shot10.jpg"):
        (tmp_path / name).touch()
    results = [found(str(tmp_path), 0, [OTHER]), found(str(tmp_path), 1)]
    assert evaluate(results, truth_of(labelled("shot10.jpg"))).map == 1


def test_stills_of_one_name_are_told_apart_by_their_folders():
    truth = truth_of(labelled("day/1.jpg"), labelled("night/1.jpg", boxes=[OTHER]))
    results = [found("x/night/1.png", 0, [OTHER]), found("x/day/1.png", 1)]
    assert evaluate(results, truth).map == 1
    with pytest.raises(InputError, match="could be any of"):
        evaluate([found("1.jpg")], truth)
    with pytest.raises(InputError, match=r"both x/night/1\.png and x/day/1\.png"):
        evaluate(results, truth_of(labelled("1.jpg")))


def test_unlabelled_frames_are_left_out_and_absent_ones_are_missed_and_both_are_reported():
    truth = truth_of(*(labelled("walk", n) for n in (0, 2, 4, 6)))
    results = [found("walk", 0), found("walk", 1, [OTHER]), found("walk", 2)]
    evaluation = evaluate([*results, found("walk", 4, [], status="dropped")], truth)
    unlabelled, absent, dropped = evaluation.warnings
    assert evaluation.map == 0.5
    assert unlabelled.endswith("left out (1): walk frame 1")
    assert absent.endswith("missed (1): walk frame 6")
    assert "dropped" in dropped and dropped.endswith("walk frame 4")


@pytest.mark.parametrize("length", [None, 3_000_000])
def test_a_false_box_counts_in_the_middle_of_a_million_empty_frames(tmp_path, length):
    (tmp_path / "gt.txt").write_text("1,1,10,10,40,40,1\n1000001,1,10,10,40,40,1\n")
    if length:
        (tmp_path / "seqinfo.ini").write_text(f"[Sequence]\nseqLength={length}\n")
    scores = {0: 0.1, 500_000: 0.9, 1_000_000: 0.1, 2_000_000: 0.9}
    results = [found("out", n, label="person", scores=[s], tracks=[1]) for n, s in scores.items()]
    evaluation = evaluate(results, read_truth(tmp_path))
    precision = 2 / 4 if length else 2 / 3  # without a length, the labels end at their last row
    assert (evaluation.map, evaluation.tracking.deta) == pytest.approx((precision, precision))


def test_boxes_that_match_nothing_are_reported_as_a_likely_mix_up():
    truth = truth_of(*(labelled("walk", n) for n in range(20)))
    fractions = [found("walk", n, [[0.1, 0.1, 0.5, 0.5]]) for n in range(20)]
    (warning,) = evaluate(fractions, truth).warnings
    assert "only 0 of 20" in warning and "pixels" in warning
    assert not evaluate([*fractions[:-1], found("walk", 19)], truth).warnings


def test_another_frame_size_is_reported():
    (warning,) = evaluate(
        [found("a.jpg")], truth_of(labelled("a.jpg", width=50, height=60))
    ).warnings
    assert "100x100, labelled at 50x60" in warning


def test_fractions_take_their_size_from_the_detections():
    truth = truth_of(labelled("a.jpg", boxes=[[0.1, 0.1, 0.5, 0.5]], relative=True))
    assert evaluate([found("a.jpg")], truth, iou=0.99).map == 1


def test_names_that_do_not_line_up_are_reported_and_can_be_joined_either_way():
    truth = truth_of(labelled("a.jpg", label="aeroplane"), labelled("b.jpg", label="potted_plant"))
    results = [found("a.jpg", label="airplane"), found("b.jpg", label="Potted Plant")]
    apart = evaluate(results, truth)
    assert (apart.map, apart.map_detected) == (0.5, 1)
    assert apart.warnings[0].endswith("left out: airplane")
    assert apart.warnings[1].endswith("--map aeroplane=airplane")
    for option in ("aeroplane=airplane", "airplane = aeroplane"):
        joined = evaluate(results, truth, class_map=parse_class_map([option]))
        assert (joined.map, joined.warnings) == (1, [])
    assert "plain" in evaluate(results, truth, class_map={"plain": "airplane"}).warnings[0]
    with pytest.raises(InputError, match="two names"):
        parse_class_map(["airplane"])


def test_accents_line_up_however_the_system_stores_them():
    truth = truth_of(labelled("caf\u00e9.jpg", label="v\u00e9lo"))
    evaluation = evaluate([found("cafe\u0301.jpg", label="ve\u0301lo")], truth)
    assert (evaluation.map, evaluation.warnings) == (1, [])


def test_several_classes_can_be_merged():
    truth = truth_of(labelled("a.jpg", label="car"), labelled("b.jpg", label="van"))
    results = [found("a.jpg", label="truck"), found("b.jpg", label="car")]
    evaluation = evaluate(results, truth, class_map=parse_class_map(["van=car,truck=car"]))
    assert (list(evaluation.classes), evaluation.map) == (["car"], 1)


def test_a_high_cut_and_candidates_are_reported():
    result = found("a.jpg", boxes=[BOX], scores=[0.31], stage="candidates")
    cut, candidates = evaluate([result], truth_of(labelled("a.jpg"))).warnings
    assert "0.31" in cut and "before NMS" in candidates


@pytest.mark.parametrize("protocol", ["coco", "mot"])
def test_no_detections_score_zero_and_no_labels_are_refused(protocol):
    evaluation = evaluate([], truth_of(labelled("walk", 0, tracks=[1])), protocol)
    assert (evaluation.map, evaluation.tracking.missed_tracks) == (0, 1)
    assert "no frames" in evaluation.warnings[0]
    with pytest.raises(InputError, match="no true boxes"):
        evaluate([found("a.jpg")], truth_of(labelled("a.jpg", boxes=[])), protocol)
