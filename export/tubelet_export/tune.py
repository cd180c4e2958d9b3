"""Fits the temporal stage's defaults to labelled clips, and tests them on clips it did not fit."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from tubelet.detections import DEFAULT_MIN_SCORE, Detections, Result
from tubelet.errors import InputError
from tubelet.formats import LabelledFrame, Truth
from tubelet_export.evaluate import ClassScore, Evaluation, evaluate
from tubelet_export.evaluate.frames import pair_frames, some
from tubelet_export.evaluate.names import join_classes
from tubelet_server.model_file import ModelInfo
from tubelet_server.rescore import Labels, clips_in, through_stage
from tubelet_server.temporal import Observation, TemporalSettings
from tubelet_server.temporal.settings import DEFAULT_LOOKAHEAD, Method, Reweight, Tuning

# The values tried for each method, beside the defaults, one threshold at a time.
_TRIALS: dict[Method, dict[str, tuple[float, ...]]] = {
    "off": {},
    "chains": {"link_iou": (0.3, 0.7), "suppress_iou": (0.5,)},
    "bridged": {"max_gap": (1.0, 6.0), "smoothing": (0.1, 1.0)},
}
_MOST_FOLDS = 3
_LEAST_GAIN = 0.003  # of AP or F1: a default is not given up for less
_FEWEST_BOXES = 30  # true ones, for a class to get settings of its own


class Scores(NamedTuple):
    map: float  # of every box
    f1: float  # of the boxes that a session would get by default


@dataclass(frozen=True)
class Tuned:
    tuning: Tuning  # fitted to all the clips
    held_out: dict[Method, tuple[Scores, Scores]]  # before and after, on clips left out of the fit
    clips: int  # 1: the two halves of the clip stood in for two
    warnings: list[str]


class _Frame(NamedTuple):
    result: Result  # named as its labels are, and without its boxes
    observation: Observation
    labels: LabelledFrame | None


Clip = list[_Frame]


def tune(
    candidates: Iterable[Result],
    truth: Truth,
    info: ModelInfo,
    *,
    protocol: str | None = None,
    class_map: Mapping[str, str] | None = None,
    lookahead: int | None = DEFAULT_LOOKAHEAD,
    on_fit: Callable[[int, int], None] = lambda number, count: None,
) -> Tuned:
    """Choose each method's thresholds and re-weighting by AP, then minimum scores by F1.

    The gain is cross-validated: each clip is scored with a tuning that was fitted without it.
    """
    names = Labels(info.classes)
    clips, warnings = _labelled_clips(candidates, truth, names)
    if strangers := names.names[len(info.classes) :]:
        raise InputError(
            f"the detections have classes that the model lacks: {some(strangers)}. "
            "Give the model that made them with --model."
        )
    start = TemporalSettings.for_model(info, lookahead=lookahead, min_score=0.0)
    bench = _Bench(start, truth, protocol, class_map or {})
    parts = clips if len(clips) > 1 else _halves(clips[0])
    folds = [parts[first::_MOST_FOLDS] for first in range(min(_MOST_FOLDS, len(parts)))]
    if sum(map(_has_true_boxes, folds)) < 2:
        raise InputError("too little is labelled to fit on one part and test on another")
    warnings += bench.evaluate(bench.run(clips, start), clips).warnings

    fitted = []
    for number, fold in enumerate([*folds, None]):
        on_fit(number + 1, len(folds) + 1)
        others = [clip for other in folds if other is not fold for clip in other]
        fitted.append(bench.fit(others if fold else clips))
    held_out = {
        method: (
            bench.scores(method, folds, [start.tuning] * len(folds)),
            bench.scores(method, folds, fitted[:-1]),
        )
        for method in _TRIALS
    }
    return Tuned(fitted[-1], held_out, len(clips), warnings)


@dataclass(frozen=True)
class _Bench:
    """Runs the stage over clips and scores the outcome."""

    start: TemporalSettings
    truth: Truth
    protocol: str | None
    class_map: Mapping[str, str]

    def fit(self, clips: Sequence[Clip]) -> Tuning:
        tuning, reweight, min_scores = Tuning(), {}, {}
        for method, trials in _TRIALS.items():
            settings = replace(self.start, method=method, tuning=tuning)
            best = self.evaluate(self.run(clips, settings), clips)
            for name, values in trials.items():
                for value in values:
                    trial = replace(settings, tuning=replace(settings.tuning, **{name: value}))  # type: ignore[arg-type]
                    tried = self.evaluate(self.run(clips, trial), clips)
                    if tried.map > best.map + _LEAST_GAIN:
                        settings, best = trial, tried
            tuning, by_class = settings.tuning, self._by_class(best)
            if method != "off":
                maximum = self.evaluate(self.run(clips, replace(settings, reweight="max")), clips)
                choices: dict[str, Reweight] = dict.fromkeys(by_class, "avg")
                for name, scored in self._by_class(maximum).items():
                    if scored.ap > by_class[name].ap + _LEAST_GAIN:
                        choices[name], by_class[name] = "max", scored
                reweight[method] = choices
            min_scores[method] = {name: _min_score(scored) for name, scored in by_class.items()}
        return replace(tuning, reweight=reweight, min_scores=min_scores)  # type: ignore[arg-type]

    def scores(
        self, method: Method, folds: Sequence[Sequence[Clip]], tunings: Sequence[Tuning]
    ) -> Scores:
        """Score all the folds together, each run with its own tuning."""
        clips = [clip for fold in folds for clip in fold]

        def evaluated(min_score: float | None) -> Evaluation:
            settings = replace(self.start, method=method, min_score=min_score)
            results = [
                result
                for fold, tuning in zip(folds, tunings, strict=True)
                for result in self.run(fold, replace(settings, tuning=tuning))
            ]
            return self.evaluate(results, clips)

        return Scores(evaluated(0.0).map, evaluated(None).at_score.f1)

    def run(self, clips: Sequence[Clip], settings: TemporalSettings) -> list[Result]:
        """Return the results for the labelled frames. The others only lend their boxes."""
        results = []
        for clip in clips:
            frames = ((frame.result, frame.observation) for frame in clip)
            answers = through_stage(frames, settings.class_names, settings)
            results += [answer for answer, frame in zip(answers, clip, strict=True) if frame.labels]
        return results

    def evaluate(self, results: list[Result], clips: Sequence[Clip]) -> Evaluation:
        labelled = [frame.labels for clip in clips for frame in clip if frame.labels]
        truth = replace(self.truth, frames=labelled)
        return evaluate(
            results, truth, self.protocol, class_map=self.class_map, score=0.0, tracking=False
        )

    def _by_class(self, evaluation: Evaluation) -> dict[str, ClassScore]:
        """Return the scores of the classes with enough labels, under the model's names."""
        known = set(self.start.class_names)
        joined = join_classes(set(), known, self.truth, self.class_map)
        scores = {
            name: evaluation.classes.get(joined.names[place])
            for name, place in sorted(joined.found.items())
            if place >= 0
        }
        return {
            name: scored
            for name, scored in scores.items()
            if scored and scored.curve.true_count >= _FEWEST_BOXES
        }


def _min_score(scored: ClassScore) -> float:
    """Return the middle of the thresholds whose F1 is about the best: safer than an edge."""
    thresholds = np.arange(1, 100) / 100
    f1 = np.array([scored.curve.at(threshold).f1 for threshold in thresholds])
    if f1.max() < scored.curve.at(DEFAULT_MIN_SCORE).f1 + _LEAST_GAIN:
        return DEFAULT_MIN_SCORE
    good = thresholds[f1 > f1.max() - _LEAST_GAIN]
    return float(good[len(good) // 2])


def _labelled_clips(
    candidates: Iterable[Result], truth: Truth, names: Labels
) -> tuple[list[Clip], list[str]]:
    sources = [list(clip) for clip in clips_in(candidates)]
    pairs, warnings = pair_frames((r for source in sources for r in source), truth.frames)
    labels_of = {id(result): labels for labels, result in pairs if result}
    nothing, clips = Detections.of(), []
    for source in sources:
        clip = []
        for result in source:
            labels, bare = labels_of.get(id(result)), replace(result, detections=nothing)
            if labels:
                bare = replace(bare, source=labels.source, frame=labels.frame or 0)
            clip.append(_Frame(bare, names.observe(result), labels))
        if any(frame.labels for frame in clip):
            clips.append(clip)
    if not clips:
        raise InputError("the detections hold no frames")
    return clips, warnings


def _halves(clip: Clip) -> list[Clip]:
    labelled = [number for number, frame in enumerate(clip) if frame.labels]
    middle = labelled[len(labelled) // 2]
    return [clip[:middle], clip[middle:]]


def _has_true_boxes(clips: Sequence[Clip]) -> bool:
    return any(f.labels and not f.labels.difficult.all() for clip in clips for f in clip)
