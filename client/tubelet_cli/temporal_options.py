"""The temporal stage's options, which several commands share."""

from typing import Annotated, Literal

import typer

from tubelet.errors import InputError

TemporalOption = Annotated[
    Literal["off", "chains", "bridged"] | None,
    typer.Option(
        "--temporal",
        case_sensitive=False,
        help="off: each frame alone. chains: scores shared along overlapping boxes. "
        "bridged (default): also joins, fills and smooths tracks.",
    ),
]
ReweightOption = Annotated[
    Literal["avg", "max"] | None,
    typer.Option(
        "--reweight",
        case_sensitive=False,
        help="Score a chain by its average or its maximum. Default: as tuned, else avg.",
    ),
]
LookaheadOption = Annotated[
    str | None,
    typer.Option(
        "--lookahead",
        metavar="FRAMES|all",
        help="Later frames to see before a result is final. "
        "Default: 30 for files, 0 for cameras, all in rescore.",
    ),
]
SpeedOption = Annotated[
    Literal["exact", "balanced", "fast"],
    typer.Option(
        "--speed",
        case_sensitive=False,
        help="exact detects in every frame. balanced: about 8 a second. "
        "fast: about 5, and far fewer while nothing moves. The rest are filled in.",
    ),
]
MinScoreOption = Annotated[
    float | None,
    typer.Option(
        "--min-score",
        min=0,
        max=1,
        help="Leave out boxes that score less, after the temporal stage. "
        "Default: as tuned, else 0.3; 0 in rescore and for candidates.",
    ),
]
FpsOption = Annotated[
    float | None,
    typer.Option(
        "--fps", help="Frames a second, for saved boxes with no times. Default: seqinfo.ini, or 30."
    ),
]


def parse_lookahead(text: str | None) -> int | Literal["all"] | None:
    if text is None:
        return None
    word = text.strip().lower()
    if word == "all":
        return "all"
    if not word.isdecimal() or len(word) > 9:
        raise InputError(f"--lookahead takes a number of frames (0 to 999999999) or all: {text!r}")
    return int(word)
