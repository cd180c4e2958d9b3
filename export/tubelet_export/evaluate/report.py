"""An evaluation as one HTML file, with no scripts and nothing to fetch."""

from html import escape
from pathlib import Path

import numpy as np

from tubelet.files import growing
from tubelet_export.evaluate import summary
from tubelet_export.evaluate.evaluation import ClassScore, Evaluation

_SIDE = 200  # of a plot, in SVG units
_MAX_POINTS = 400

_STYLE = """
:root { color-scheme: light dark; --ink: #1c2430; --soft: #5b6675; --rule: #d9dee5;
  --paper: #fff; --line: #1f6feb; --mark: #c2410c; --note: #fff6e0 }
@media (prefers-color-scheme: dark) { :root { --ink: #e6eaf0; --soft: #9aa5b4; --rule: #333c48;
  --paper: #12161c; --line: #6cb0ff; --mark: #ffa066; --note: #33290f } }
body { font: 15px/1.5 system-ui, sans-serif; color: var(--ink); background: var(--paper);
  max-width: 68rem; margin: 2rem auto; padding: 0 1rem; overflow-wrap: anywhere }
h1 { font-size: 1.5rem; margin: 0 } h2 { font-size: 1.1rem; margin: 2rem 0 .5rem }
p, dt { color: var(--soft); margin: .25rem 0 }
dl { display: flex; flex-wrap: wrap; gap: .5rem 2rem; margin: 1.5rem 0 }
dt { font-size: .85rem; margin: 0 } dd { margin: 0; font-size: 1.4rem; font-weight: 600 }
ul { background: var(--note); border-radius: 6px; padding: .75rem 1rem .75rem 2rem }
.table { overflow-x: auto }
table { border-collapse: collapse; font-variant-numeric: tabular-nums; white-space: nowrap }
th, td { padding: .25rem .75rem; text-align: right; border-bottom: 1px solid var(--rule) }
th:first-child, td:first-child { text-align: left; padding-left: 0 }
.plots { display: grid; grid-template-columns: repeat(auto-fill, minmax(15rem, 1fr)); gap: 1rem }
figure { margin: .5rem 0 0 } figcaption { text-align: center }
svg text { fill: var(--soft); font-size: 11px; text-anchor: middle }
.grid { stroke: var(--rule) } .area { fill: var(--line); opacity: .12 }
.curve { fill: none; stroke: var(--line); stroke-width: 2 } circle { fill: var(--mark) }
"""


def write_report(evaluation: Evaluation, heading: str, path: Path) -> None:
    totals = "".join(
        f"<div><dt>{escape(name)}</dt><dd>{escape(value)}</dd></div>"
        for name, value in summary.overall(evaluation)
    )
    warnings = "".join(f"<li>{escape(warning)}</li>" for warning in evaluation.warnings)
    plots = "\n".join(
        _plot(name, scored) for name, scored in evaluation.classes.items() if len(scored.curve.hits)
    )
    page = f"""<!doctype html>
<html lang="en">
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'">
<title>{escape(heading)}</title>
<style>{_STYLE}</style>
<h1>{escape(heading)}</h1>
<dl>{totals}</dl>
{f"<h2>Warnings</h2><ul>{warnings}</ul>" if warnings else ""}
<h2>Classes</h2>
<p>{escape(summary.title(evaluation))}</p>
{_table(summary.class_table(evaluation))}
{f"<h2>Clips</h2>{_table(clips)}" if (clips := summary.clip_table(evaluation)) else ""}
<h2>Precision and recall</h2>
<p>At IoU {evaluation.iou:g}. The dot is the threshold with the best F1.</p>
<div class="plots">{plots}</div>
</html>
"""
    with growing(path) as partial:
        partial.write_text(page, encoding="utf-8", errors="backslashreplace")


def _table(table: summary.Table) -> str:
    rows = (
        "".join(f"<{tag}>{escape(cell)}</{tag}>" for cell in row)
        for tag, row in zip(["th"] + ["td"] * len(table), table, strict=False)
    )
    body = "\n".join(f"<tr>{row}</tr>" for row in rows)
    return f'<div class="table"><table>{body}</table></div>'


def _plot(name: str, scored: ClassScore) -> str:
    shapes = [_axes()]
    hits = np.flatnonzero(scored.curve.hits)
    if len(hits):
        shown = hits[np.linspace(0, len(hits) - 1, min(len(hits), _MAX_POINTS)).astype(int)]
        xs, ys = _SIDE * scored.curve.recall[shown], _SIDE * (1 - scored.curve.envelope[shown])
        steps = f"M0 {ys[0]:.1f}" + "".join(
            f"V{y:.1f}H{x:.1f}" for x, y in zip(xs, ys, strict=True)
        )
        best = scored.best
        shapes += [
            f'<path class="area" d="{steps}V{_SIDE}H0"/><path class="curve" d="{steps}"/>',
            f'<circle cx="{_SIDE * best.recall:.1f}" cy="{_SIDE * (1 - best.precision):.1f}" r="4">'
            f"<title>score {summary.threshold(best.score)}</title></circle>",
        ]
    # COCO's own AP is a mean over IoUs, so it is not the area under any one curve.
    kind, ap = ("AP", scored.ap) if scored.ap50 is None else ("AP50", scored.ap50)
    return (
        f"<figure><figcaption><b>{escape(name)}</b> {kind} {summary.percent(ap)}</figcaption>"
        f'<svg viewBox="-44 -10 {_SIDE + 56} {_SIDE + 48}" role="img" '
        f'aria-label="Precision against recall for {escape(name)}">{"".join(shapes)}</svg></figure>'
    )


def _axes() -> str:
    grid = "".join(f"M{at:g} 0V{_SIDE}M0 {at:g}H{_SIDE}" for at in np.linspace(0, _SIDE, 5))
    ticks = "".join(
        f'<text x="{_SIDE * share:g}" y="{_SIDE + 15}">{100 * share:g}</text>'
        f'<text x="-15" y="{_SIDE * (1 - share) + 4:g}">{100 * share:g}</text>'
        for share in (0, 0.5, 1)
    )
    return (
        f'<path class="grid" d="{grid}"/>{ticks}<text x="{_SIDE / 2:g}" y="{_SIDE + 30}">recall'
        f'</text><text transform="translate(-32 {_SIDE / 2:g}) rotate(-90)">precision</text>'
    )
