"""NMS as matrix products, for a training step on a GPU (Cluster-NMS: Zheng et al., 2020).

torchvision's NMS gives a result of unknown length, so the host waits for it, and for a large batch
it loops over the frames. This does more arithmetic, but with fixed shapes and all frames at once.
"""

import torch
from torch import Tensor

from tubelet_export.train.overlaps import overlaps
from tubelet_server.model_file import NO_SCORE

# The result is that of greedy NMS unless a chain of boxes, each overlapping the next, is longer.
_ROUNDS = 24
_ROWS_AT_ONCE = 512  # bounds the memory of the fp32 intermediates


def dense_nms(boxes: Tensor, logits: Tensor, iou: float) -> Tensor:
    """Tell which boxes (..., K, 4) survive in each list of K, which is in order of its logits."""
    usable = logits > NO_SCORE
    parts = [overlaps(rows, boxes)[0] > iou for rows in boxes.split(_ROWS_AT_ONCE, dim=-2)]
    # Only a better box suppresses. A sum of ones may round in half precision, but never to 0.
    rivals = torch.cat(parts, dim=-2).triu_(1).half()
    kept = usable
    with torch.autocast("cuda", enabled=False):  # which would convert `rivals` in each round
        for _ in range(_ROUNDS):
            kept = usable & ((kept[..., None, :].half() @ rivals)[..., 0, :] == 0)
    return kept
