"""What learns when, and how fast."""

import math
from dataclasses import dataclass
from typing import Annotated, Literal

from pydantic import Field

from tubelet.errors import InputError


@dataclass(frozen=True)
class ScheduleSettings:
    schedule: Literal["joint", "four-step"] = "joint"
    steps: Annotated[int, Field(ge=1)] = 3000  # in all; four-step shares them 2 : 1 : 2 : 1
    batch_size: Annotated[int, Field(ge=1, le=1024)] = 4  # for each process
    optimizer: Literal["adamw", "sgd"] = "adamw"
    learning_rate: Annotated[float, Field(gt=0)] = 2e-4
    momentum: Annotated[float, Field(gt=0, lt=1)] = 0.9
    weight_decay: Annotated[float, Field(ge=0)] = 1e-4
    warmup: Annotated[float, Field(ge=0, le=1)] = 0.05  # the share of a phase
    decay: Literal["cosine", "step"] = "cosine"  # "step": to a tenth, for the last quarter
    clip_gradients: Annotated[float, Field(gt=0)] = 10.0  # the largest norm
    precision: Literal["auto", "bf16", "fp16", "fp32"] = "auto"
    seed: Annotated[int, Field(ge=0, lt=2**32)] = 0


@dataclass(frozen=True)
class Phase:
    name: str
    steps: range
    rpn: bool = False  # which parts learn
    head: bool = False
    convolutions: bool = False
    separate: bool = False  # the RPN has convolutions of its own, which are dropped afterwards


def phases(settings: ScheduleSettings, has_rpn: bool) -> list[Phase]:
    total = settings.steps
    if settings.schedule == "joint":
        name = "Faster R-CNN" if has_rpn else "Fast R-CNN"
        return [Phase(name, range(total), rpn=has_rpn, head=True, convolutions=True)]
    if not has_rpn:
        raise InputError("the four-step schedule trains an RPN, so it cannot take --proposals")
    if total < 6:
        raise InputError(f"the four-step schedule needs at least 6 steps, not {total}")
    second, third, fourth = (total * sixths // 6 for sixths in (2, 3, 5))
    return [
        Phase("1/4 RPN", range(second), rpn=True, convolutions=True, separate=True),
        Phase("2/4 detector", range(second, third), head=True, convolutions=True, separate=True),
        Phase("3/4 shared RPN", range(third, fourth), rpn=True),
        Phase("4/4 head", range(fourth, total), head=True),
    ]


def learning_rate(settings: ScheduleSettings, phase: Phase, step: int) -> float:
    done, length = step - phase.steps.start, len(phase.steps)
    rising = min((done + 1) / max(settings.warmup * length, 1), 1)
    if settings.decay == "step":
        falling = 1 if done < 0.75 * length else 0.1
    else:
        falling = (1 + math.cos(math.pi * done / length)) / 2
    return settings.learning_rate * rising * falling
