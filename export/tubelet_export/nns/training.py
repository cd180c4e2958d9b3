"""Fits the suppression network, and scores it beside the other methods."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch.nn.functional import binary_cross_entropy_with_logits
from torch.nn.utils.rnn import pad_sequence

from tubelet_export.evaluate import evaluate
from tubelet_export.nns.examples import Example, Part, make_examples
from tubelet_export.nns.network import SuppressionNetwork, write_network
from tubelet_server.rescore import rescore
from tubelet_server.temporal.nns import NetworkInfo

BASELINE, NETWORK = "NMS alone", "network, then NMS"  # rows of `compare`

_LEAST_DEVIATION = 0.05  # a feature that barely varies in training must not be blown up later


@dataclass(frozen=True)
class Recipe:
    chain_statistics: bool = False
    steps: int = 600
    batch: int = 16  # rankings
    hidden: int = 32  # of each direction
    learning_rate: float = 5e-3
    weight_decay: float = 0.05
    seed: int = 0


def train_network(
    part: Part,
    out: Path,
    recipe: Recipe,
    class_map: Mapping[str, str],
    progress: Callable[[range], Iterable[int]] = iter,
) -> None:
    """Fit one network for all the labelled classes, and write it to `out`."""
    examples, classes = make_examples(part, class_map, recipe.chain_statistics)
    write_network(
        fit(examples, recipe, progress), NetworkInfo(classes, recipe.chain_statistics), out
    )


def fit(
    examples: list[Example], recipe: Recipe, progress: Callable[[range], Iterable[int]] = iter
) -> SuppressionNetwork:
    torch.manual_seed(recipe.seed)
    random = np.random.default_rng(recipe.seed)
    every = torch.from_numpy(np.concatenate([example.features for example in examples]))
    deviation = every.std(dim=0, correction=0).clamp(min=_LEAST_DEVIATION)
    network = SuppressionNetwork(every.mean(dim=0), deviation, recipe.hidden)
    optimizer = torch.optim.AdamW(
        network.parameters(), recipe.learning_rate, weight_decay=recipe.weight_decay
    )
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, recipe.steps)
    for _ in progress(range(recipe.steps)):
        batch = [
            _moved(examples[row], random) for row in random.choice(len(examples), recipe.batch)
        ]
        features, targets, weights = (
            pad_sequence([torch.from_numpy(values) for values in column], batch_first=True)
            for column in zip(*batch, strict=True)
        )
        logits = network(features, torch.tensor([len(example.targets) for example in batch]))
        loss = binary_cross_entropy_with_logits(logits, targets, weights, reduction="sum")
        optimizer.zero_grad()
        (loss / weights.sum().clamp(min=1)).backward()
        torch.nn.utils.clip_grad_norm_(network.parameters(), 1.0)
        optimizer.step()
        schedule.step()
    return network.eval()


def compare(part: Part, network: Path, class_map: Mapping[str, str]) -> dict[str, list[float]]:
    """Return each method's mAP at IoU 0.5 and 0.75, with the whole clip as look-ahead."""
    methods: dict[str, dict[str, Any]] = {
        BASELINE: {"temporal": "off"},
        "chains, avg": {"temporal": "chains", "reweight": "avg"},
        "chains, max": {"temporal": "chains", "reweight": "max"},
        NETWORK: {"temporal": "off", "nns": network},
        "bridged": {"temporal": "bridged"},
        "network, then bridged": {"temporal": "bridged", "nns": network},
    }
    scores = {}
    for name, options in methods.items():
        results = list(rescore(part.results, **options))
        loose, strict = (
            evaluate(results, part.truth, class_map=class_map, iou=iou, tracking=False)
            for iou in (0.5, 0.75)
        )
        # The coco protocol's own mAP is a mean over IoUs.
        scores[name] = [
            loose.map if loose.ap50 is None else loose.ap50,
            strict.map if strict.ap75 is None else strict.ap75,
        ]
    return scores


def _moved(example: Example, random: np.random.Generator) -> Example:
    """Mirror, scale and shift all the boxes together, so that one scene's layout is not learnt."""
    features = example.features.copy()
    if random.random() < 0.5:
        features[:, [0, 2]] = 1 - features[:, [2, 0]]
    scale = np.exp(random.uniform(-0.7, 0.7))
    shift = np.tile(random.uniform(-0.25, 0.25, 2), 2)
    features[:, :4] = (features[:, :4] - 0.5) * scale + 0.5 + shift
    return example._replace(features=features)
