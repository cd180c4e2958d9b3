from unittest.mock import patch

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.evaluate.scenes import BOX, found, labelled, truth_of
from tubelet_export.evaluate import PROTOCOLS, evaluate

FAR = [500, 500, 540, 540]


def score(protocol, true_boxes, found_boxes, **fields):
    truth = truth_of(labelled("a.jpg", boxes=true_boxes, **fields))
    return evaluate([found("a.jpg", boxes=found_boxes)], truth, protocol).map


def shifted(pixels):
    return [10 + pixels, 10, 50 + pixels, 50]


def test_hit_miss_hit_of_three():
    # Precision is 1 up to recall 1/3, then 2/3 up to recall 2/3.
    true, boxes = [BOX, shifted(100), shifted(200)], [BOX, FAR, shifted(100)]
    assert score("voc12", true, boxes) == pytest.approx((1 + 2 / 3) / 3)
    assert score("voc07", true, boxes) == pytest.approx((4 + 3 * 2 / 3) / 11)
    assert score("coco", true, boxes) == pytest.approx((34 + 33 * 2 / 3) / 101)


def test_eleven_points_count_a_recall_of_exactly_three_tenths():
    true = [shifted(100 * n) for n in range(10)]
    assert score("voc07", true, true[:3]) == pytest.approx(4 / 11)


@pytest.mark.parametrize(("protocol", "ap"), [("voc12", 1), ("vid", 1), ("mot", 0)])
def test_sizes_plus_one(protocol, ap):
    # 50 of 100 columns with the extra pixel, and 49 of 99 without.
    assert score(protocol, [[0, 0, 99, 99]], [[0, 0, 49, 99]]) == ap


@pytest.mark.parametrize(("width", "ap"), [(3, 1), (2, 0)])
def test_vid_asks_less_of_a_small_box(width, ap):
    # A 10 by 10 box needs 100 / 400.
    assert score("vid", [[0, 0, 9, 9]], [[0, 0, width - 1, 9]]) == ap
    assert score("voc12", [[0, 0, 9, 9]], [[0, 0, width - 1, 9]]) == 0


@pytest.mark.parametrize(("protocol", "ap"), [("voc12", 0.5), ("vid", 1), ("mot", 1)])
def test_only_voc_gives_a_duplicate_no_second_choice(protocol, ap):
    assert score(protocol, [BOX, shifted(8)], [BOX, shifted(1)]) == ap


@pytest.mark.parametrize("protocol", PROTOCOLS)
def test_difficult_boxes_and_crowds_count_neither_way(protocol):
    assert score(protocol, [FAR, BOX], [FAR, FAR, BOX], difficult=[1, 0]) == pytest.approx(
        0.5 if protocol == "coco" else 1  # COCO lets such a box excuse one detection only
    )
    crowd = [400, 400, 900, 900]
    assert score(protocol, [crowd, BOX], [FAR, FAR, BOX], crowd=[1, 0]) == pytest.approx(1)
    assert score(protocol, [BOX], [FAR, BOX]) == pytest.approx(0.5)


def test_a_wide_box_is_found_past_narrow_ones_that_start_after_it():
    true = [[0, 0, 100, 40], [1, 0, 3, 40], [5, 0, 8, 40]]
    assert score("mot", true, [[30, 0, 100, 40]]) == pytest.approx(1 / 3)


def test_the_best_threshold_cannot_part_equal_scores():
    result = found("a.jpg", boxes=[BOX, shifted(100), FAR, FAR], scores=[0.9, 0.6, 0.6, 0.1])
    evaluation = evaluate(
        [result], truth_of(labelled("a.jpg", boxes=[BOX, shifted(100)])), score=0.9
    )
    best, at_score = evaluation.classes["cat"].best, evaluation.at_score
    assert (best.score, best.precision, best.recall, best.f1) == (0.6, 2 / 3, 1, 0.8)
    assert (at_score.precision, at_score.recall, at_score.f1) == (1, 0.5, 2 / 3)


def plain_ap(frames, protocol):
    """The slow, obvious twin. frames: (true boxes, [(score, box)]) for each."""
    extra = 0 if protocol == "mot" else 1

    def area(x1, y1, x2, y2):
        return max(x2 - x1 + extra, 0) * max(y2 - y1 + extra, 0)

    def iou(a, b):
        shared = area(max(a[0], b[0]), max(a[1], b[1]), min(a[2], b[2]), min(a[3], b[3]))
        return shared / (area(*a) + area(*b) - shared)

    def needed(box):
        grown = area(box[0], box[1], box[2] + 10, box[3] + 10)
        return min(0.5, area(*box) / grown) if protocol == "vid" else 0.5

    ranked = [(score, n, box) for n, (_, scored) in enumerate(frames) for score, box in scored]
    taken, precisions, hits = set(), [], []
    for _, n, box in sorted(ranked, key=lambda entry: -entry[0]):
        true = frames[n][0]
        options = [row for row in range(len(true)) if iou(box, true[row]) >= needed(true[row])]
        if protocol != "voc12":
            options = [row for row in options if (n, row) not in taken]
        best = max(options, key=lambda row: iou(box, true[row]), default=None)
        hits.append(best is not None and (n, best) not in taken)
        taken.add((n, best))
        precisions.append(sum(hits) / len(hits))
    total = sum(len(true) for true, _ in frames)
    return sum(max(precisions[rank:]) for rank, hit in enumerate(hits) if hit) / total


boxes = st.builds(
    lambda x, y, width, height: [x, y, x + width, y + height],
    st.integers(0, 8) | st.integers(-30, 30),
    st.integers(0, 8),
    *[st.integers(5, 20)] * 2,
)
scored_boxes = st.lists(st.tuples(st.sampled_from([0.125, 0.25, 0.5, 1]), boxes), max_size=6)


@pytest.mark.parametrize("protocol", ["voc12", "vid", "mot"])
@given(st.lists(st.tuples(st.lists(boxes, min_size=1, max_size=4), scored_boxes), min_size=1))
def test_ap_equals_the_plain_twin(protocol, frames):
    truth = truth_of(*(labelled("clip", n, true) for n, (true, _) in enumerate(frames)))
    results = [
        found("clip", n, [box for _, box in scored], scores=[score for score, _ in scored])
        for n, (_, scored) in enumerate(frames)
    ]
    expected = pytest.approx(plain_ap(frames, protocol))
    assert evaluate(results, truth, protocol).map == expected
    with patch("tubelet_export.evaluate.matching._PAIRS_AT_ONCE", 3):
        assert evaluate(results, truth, protocol).map == expected
