from dataclasses import astuple

import numpy as np
import supervision

from tubelet import Detections, Result, TrackSummary

BOXES = [[0, 0, 4, 4], [2, 2, 9, 9]]


def test_a_summary_gives_each_tracks_span_and_best_real_sighting():
    def result(source, frame, score, filled=False):
        found = Detections.of(BOXES, [score, 0.5], ["cat", "dog"], [7, 0], [filled, False])
        return Result(source, frame, frame / 2, 9, 9, found)

    seen = [result("a", 2, 0.5), result("b", 0, 1), result("a", 3, 1, True), result("a", 4, 0.75)]
    first, second = TrackSummary([*seen, result("a", 9, 0.25)])
    assert astuple(first) == ("a", 7, "cat", 2, 1, 9, 4.5, 4, 4, 2, 0.75, (0, 0, 4, 4))
    assert (second.source, second.frames) == ("b", 1)


def test_supervision_takes_and_draws_the_conversion():
    found = Detections.of(BOXES, [0.9, 0.4], ["dog", "cat"], [3, 4])
    converted = found.to_supervision(["cat", "dog"])
    assert (converted.class_id.tolist(), converted.tracker_id.tolist()) == ([1, 0], [3, 4])
    assert converted.xyxy.tolist() == BOXES and converted["class_name"].tolist() == ["dog", "cat"]
    assert found.to_supervision().class_id[1] == found[1].to_supervision().class_id[0]
    assert Detections.of(BOXES, [1, 1], ["a", "b"]).to_supervision().tracker_id is None
    for each in (found, Detections.of()):
        drawn = supervision.BoxAnnotator().annotate(
            np.zeros((9, 9, 3), np.uint8), each.to_supervision()
        )
        assert drawn.any() == bool(len(each))
