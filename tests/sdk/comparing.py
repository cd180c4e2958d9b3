import numpy as np

FRAMES = 20  # in the `clip` fixture


def assert_same(results, expected):
    """Box for box. Batch-mates may change the rounding, and nothing else."""
    results, expected = list(results), list(expected)
    assert [(r.frame, r.status) for r in results] == [(r.frame, "ok") for r in expected]
    assert sum(len(result.detections) for result in expected) > 0
    for one, other in zip(results, expected, strict=True):
        assert (one.width, one.height) == (other.width, other.height)
        assert one.detections.labels.tolist() == other.detections.labels.tolist()
        assert one.detections.tracks.tolist() == other.detections.tracks.tolist()
        np.testing.assert_allclose(one.detections.boxes, other.detections.boxes, atol=0.01)
        np.testing.assert_allclose(one.detections.scores, other.detections.scores, atol=1e-4)


def numbers(results):
    return [result.frame for result in results]
