"""An evaluation as JSON, and as tables for the terminal and the report."""

import math
from dataclasses import asdict
from statistics import fmean
from typing import Any

from tubelet_export.evaluate.evaluation import Evaluation

# A header, then rows. The first column holds names, and the others numbers.
Table = list[list[str]]


def as_json(evaluation: Evaluation) -> dict[str, Any]:
    """Return the scores, from 0 to 1. A score that does not apply is None."""
    classes = {
        name: {
            "ap": scored.ap,
            "ap50": scored.ap50,
            "ap75": scored.ap75,
            "true_boxes": scored.curve.true_count,
            "detections": len(scored.curve.hits),
            "best": asdict(scored.best),
            "at_score": asdict(scored.at_score),
        }
        for name, scored in evaluation.classes.items()
    }
    tracking = asdict(evaluation.tracking) if evaluation.tracking else {}
    return {
        "protocol": evaluation.protocol,
        "iou": evaluation.iou,
        "frames": evaluation.frames,
        "map": evaluation.map,
        "map_detected": evaluation.map_detected,
        "ap50": evaluation.ap50,
        "ap75": evaluation.ap75,
        "hota": tracking.pop("hota", None),
        "idf1": tracking.pop("idf1", None),
        "at_score": asdict(evaluation.at_score),
        "tracking": tracking or None,
        "classes": classes,
        "sequences": evaluation.sequences,
        "warnings": evaluation.warnings,
    }


def as_text(evaluation: Evaluation) -> str:
    tables = [class_table(evaluation), clip_table(evaluation)]
    blocks = [aligned(table) for table in tables if table]
    totals = aligned([list(total) for total in overall(evaluation)])
    return "\n\n".join([title(evaluation), *blocks, totals])


def title(evaluation: Evaluation) -> str:
    frames = f"{evaluation.frames:,} labelled frame{'s' * (evaluation.frames != 1)}"
    return (
        f"{frames}, by the {evaluation.protocol} protocol. Precision and recall are at "
        f"IoU {evaluation.iou:g} and the threshold with the best F1."
    )


def class_table(evaluation: Evaluation) -> Table:
    aps = ["AP", "AP50", "AP75"] if evaluation.protocol == "coco" else ["AP"]
    table = [["class", "true", "found", *aps, "threshold", "precision", "recall", "F1"]]
    for name, scored in evaluation.classes.items():
        best, found = scored.best, len(scored.curve.hits)
        table.append(
            [
                name,
                f"{scored.curve.true_count:,}",
                f"{found:,}",
                *map(percent, [scored.ap, scored.ap50, scored.ap75][: len(aps)]),
                threshold(best.score) if found else "-",
                *map(percent, (best.precision if found else None, best.recall, best.f1)),
            ]
        )
    return table


def clip_table(evaluation: Evaluation) -> Table:
    if len(evaluation.sequences) < 2:
        return []
    rows = [*evaluation.sequences.items(), ("mean of clips", fmean(evaluation.sequences.values()))]
    return [["clip", "mAP"], *([clip, percent(ap)] for clip, ap in rows)]


def overall(evaluation: Evaluation) -> list[tuple[str, str]]:
    """Return the totals, each with its name."""
    point, tracking = evaluation.at_score, evaluation.tracking
    detected = sum(len(scored.curve.hits) > 0 for scored in evaluation.classes.values())
    shares = {"mAP": evaluation.map, "AP50": evaluation.ap50, "AP75": evaluation.ap75}
    if detected < len(evaluation.classes):
        shares[f"mAP of detected classes ({detected})"] = evaluation.map_detected
    at = f"at score {point.score:g}"
    if tracking:
        shares |= {"HOTA": tracking.hota, "IDF1": tracking.idf1}
        shares |= {f"HOTA {at}": tracking.hota_at_score, f"IDF1 {at}": tracking.idf1_at_score}
    shares |= {f"precision {at}": point.precision, f"recall {at}": point.recall}
    shares[f"F1 {at}"] = point.f1
    totals = [(name, percent(share)) for name, share in shares.items() if share is not None]
    if tracking:
        if tracking.tracks:
            totals.append(("false tracks", f"{tracking.false_tracks:,} of {tracking.tracks:,}"))
        missed = f"{tracking.missed_tracks:,} of {tracking.true_tracks:,}"
        totals.append(("objects never detected", missed))
        if tracking.delay_frames is not None:
            totals.append(("frames to first detection", f"{tracking.delay_frames:.1f}"))
    return totals


def percent(share: float | None) -> str:
    return "-" if share is None else f"{100 * share:.1f}"


def threshold(score: float) -> str:
    """Round down, so that `--min-score` with this value keeps the box that has the score."""
    return f"{math.floor(round(score * 1000, 6)) / 1000:.3f}"


def printable(text: str) -> str:
    """Escape what a terminal would act on: names come from users' files."""
    return "".join(letter if letter.isprintable() else ascii(letter)[1:-1] for letter in text)


def aligned(table: Table) -> str:
    rows = [[printable(cell) for cell in row] for row in table]
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return "\n".join(
        "  ".join([name.ljust(widths[0]), *map(str.rjust, numbers, widths[1:], strict=True)])
        for name, *numbers in rows
    )
