"""The COCO protocol's AP, by faster-coco-eval."""

from typing import Any

import numpy as np
from faster_coco_eval import COCO, COCOeval_faster

from tubelet.formats.text import collector_paused
from tubelet_export.evaluate.columns import Boxes, FoundBoxes, TrueBoxes


@collector_paused()
def coco_precisions(found: FoundBoxes, true: TrueBoxes) -> dict[int, tuple[float, float, float]]:
    """Return AP, AP50 and AP75 for each class that has true boxes."""
    classes = np.unique(true.classes[true.counted]).tolist()
    if not classes or not len(found):
        return dict.fromkeys(classes, (0.0, 0.0, 0.0))
    frames = np.union1d(found.frames, true.frames).tolist()
    # COCO has no "difficult", but it ignores a true box whose area is out of range.
    true_areas = np.where(true.difficult, -1, true.areas)
    found_areas = (found.boxes[:, 2:] - found.boxes[:, :2]).prod(axis=1)
    scorer = COCOeval_faster(
        _data_set(true, frames, classes, area=true_areas, iscrowd=true.crowd.astype(int)),
        _data_set(found, frames, classes, area=found_areas, score=found.scores),
        "bbox",
        ranges={"any": [0, 1e10]},  # AP by size is not reported, and takes time
    )
    scorer.evaluate()
    scorer.accumulate()
    by_iou = scorer.eval["precision"][..., 0, -1].mean(axis=1)  # (IoU 0.5 to 0.95, classes)
    return {
        number: (float(values.mean()), float(values[0]), float(values[5]))
        for number, values in zip(classes, by_iou.T, strict=True)
    }


def _data_set(boxes: Boxes, frames: list[int], classes: list[int], **columns: Any) -> COCO:
    columns |= {
        "id": np.arange(1, len(boxes) + 1),
        "image_id": boxes.frames,
        "category_id": boxes.classes,
        "bbox": np.hstack([boxes.boxes[:, :2], boxes.boxes[:, 2:] - boxes.boxes[:, :2]]),
    }
    rows = zip(*(column.tolist() for column in columns.values()), strict=True)
    return COCO(
        {
            "images": [{"id": frame} for frame in frames],
            "categories": [{"id": number} for number in classes],
            "annotations": [dict(zip(columns, row, strict=True)) for row in rows],
        }
    )
