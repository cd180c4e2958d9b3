"""Temporal chain re-weighting as the paper states it, with a whole new search for each chain.

Written so that Numba can compile it too, which the speed benchmark does.
"""

import numpy as np
from numba.extending import register_jitable


@register_jitable
def overlap(boxes, a, b):
    width = min(boxes[a, 2], boxes[b, 2]) - max(boxes[a, 0], boxes[b, 0])
    height = min(boxes[a, 3], boxes[b, 3]) - max(boxes[a, 1], boxes[b, 1])
    if width <= 0 or height <= 0:
        return np.float32(0)
    area_a = (boxes[a, 2] - boxes[a, 0]) * (boxes[a, 3] - boxes[a, 1])
    area_b = (boxes[b, 2] - boxes[b, 0]) * (boxes[b, 3] - boxes[b, 1])
    return width * height / (area_a + area_b - width * height)


def reweigh(boxes, scores, classes, starts, use_max, stop_at_single):
    """Return new scores. Frame t holds rows starts[t] to starts[t + 1]."""
    new_scores = scores.copy()
    for label in np.unique(classes):
        pool = classes == label
        while True:
            sums, parents, end = np.zeros(len(scores)), np.full(len(scores), -1), -1
            for frame in range(len(starts) - 1):
                for box in range(starts[frame], starts[frame + 1]):
                    if not pool[box]:
                        continue
                    best = 0.0
                    for other in range(starts[max(frame - 1, 0)], starts[frame]):
                        linked = pool[other] and overlap(boxes, box, other) > np.float32(0.5)
                        if linked and sums[other] > best:
                            best, parents[box] = sums[other], other
                    sums[box] = best + scores[box]
                    if (stop_at_single or parents[box] >= 0) and (end < 0 or sums[box] > sums[end]):
                        end = box
            if end < 0 or parents[end] < 0:
                break
            members = [end]
            while parents[members[-1]] >= 0:
                members.append(parents[members[-1]])
            chain = np.array(members)
            new_scores[chain] = scores[chain].max() if use_max else sums[end] / len(chain)
            for box in chain:
                frame = np.searchsorted(starts, box, side="right") - 1
                for other in range(starts[frame], starts[frame + 1]):
                    if overlap(boxes, box, other) > np.float32(0.3):
                        pool[other] = False
    return new_scores


def plain_chains(clip, use_max=False, stop_at_single=True, reweigh=reweigh):
    """Return each frame's candidates with their new scores, ready for NMS."""
    clip = [
        type(frame)(*(column[frame.boxes[:, 0].argsort(kind="stable")] for column in frame))
        for frame in clip
    ]  # the paper leaves ties open; here, as in the product, they go to the box further left
    starts = np.cumsum([0, *(len(frame.scores) for frame in clip)])
    boxes, scores, classes = map(np.concatenate, zip(*clip, strict=True))
    scores = reweigh(boxes, scores, classes, starts, use_max, stop_at_single)
    return [
        frame._replace(scores=scores[starts[t] : starts[t + 1]]) for t, frame in enumerate(clip)
    ]
