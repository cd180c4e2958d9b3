"""Made-up clips of candidates, and a way to run the stage over them."""

import numpy as np
from hypothesis import strategies as st

from tubelet_server.boxes import Candidates
from tubelet_server.temporal import Observation, TemporalSettings, TemporalStage

CLASSES = ("person", "car", "truck")


def frame_of(*rows):
    """Each row is x1, y1, x2, y2, score and, if it is not 0, the class."""
    table = np.array([(*row, 0)[:6] for row in rows], np.float32).reshape(-1, 6)
    return Candidates(table[:, :4].copy(), table[:, 4].copy(), table[:, 5].astype(np.int32))


def clustered_clip(seed, frames, objects, boxes_each, classes=1, missed=0.0, field=(1280, 720)):
    """Yield frames in which each wandering object draws a cluster of boxes, as before NMS.

    Boxes scatter by 15% of the object's size, and those further off score less.
    """
    random = np.random.default_rng(seed)
    sizes = random.uniform(40, 160, (objects, 1, 2))
    homes, phases = random.uniform(0, field, (objects, 1, 2)), random.uniform(0, 7, (objects, 1, 2))
    labels = random.integers(classes, size=objects, dtype=np.int32).repeat(boxes_each)
    for frame in range(frames):
        centres = homes + 100 * np.sin(phases + frame / 40)
        errors = random.normal(0, 0.15, (objects, boxes_each, 4))
        middles, halves = centres + errors[..., :2] * sizes, sizes * np.exp(errors[..., 2:]) / 2
        boxes = np.concatenate([middles - halves, middles + halves], -1).reshape(-1, 4)
        quality = np.exp(-4 * (errors**2).sum(-1)).ravel()
        scores = 0.05 + 0.95 * quality * random.random(len(quality))
        seen = (random.random(objects) >= missed).repeat(boxes_each)
        yield Candidates(np.float32(boxes[seen]), np.float32(scores[seen]), labels[seen])


small_clips = st.builds(
    lambda **choices: list(clustered_clip(**choices, field=(300, 200))),
    seed=st.integers(0, 2**32),
    frames=st.integers(1, 12),
    objects=st.integers(0, 4),
    boxes_each=st.integers(1, 5),
    classes=st.integers(1, 3),
    missed=st.sampled_from([0, 0.2, 0.6]),
)


def stage_for(method, lookahead=None, min_score=0.0, **choices):
    settings = TemporalSettings(
        CLASSES, method, lookahead=lookahead, min_score=min_score, **choices
    )
    return TemporalStage(settings)


def observed(clip, fps=25):
    return [
        frame if isinstance(frame, Observation) else Observation(number / fps, frame)
        for number, frame in enumerate(clip)
    ]


def through(stage, observations):
    results = [result for observation in observations for result in stage.push(observation)]
    return results + stage.flush()


def run(clip, method, lookahead=None, fps=25, **choices):
    return through(stage_for(method, lookahead, **choices), observed(clip, fps))


def assert_same(results, expected):
    """Compare as many columns as `expected` has: three for candidates, five for results."""
    assert len(results) == len(expected)
    for result, wanted in zip(results, expected, strict=True):
        for column, wanted_column in zip(result, wanted, strict=False):
            np.testing.assert_array_equal(column, wanted_column)
