"""`tubelet propose`."""

import os
from pathlib import Path
from typing import Annotated

from typer import Argument, Exit, Option

from tubelet.errors import InputError
from tubelet_cli.extras import needs_extra


def propose(
    sources: Annotated[
        list[str], Argument(metavar="SOURCE...", help="Videos, photos, folders or globs.")
    ],
    out: Annotated[
        Path | None, Option(metavar="FILE.jsonl", help="For --proposals. Default: stdout.")
    ] = None,
    rpn: Annotated[
        str | None,
        Option(metavar="CHECKPOINT", help="Use this detector's RPN, not selective search."),
    ] = None,
    count: Annotated[int, Option(min=1, max=10_000, help="The most regions for a frame.")] = 2000,
    thorough: Annotated[
        bool, Option("--thorough", help="Selective search's quality mode: several times slower.")
    ] = False,
    min_size: Annotated[
        int | None, Option(min=32, max=8192, help="For --rpn: resize frames to this short side.")
    ] = None,
    max_size: Annotated[
        int | None, Option(min=32, max=8192, help="For --rpn: keep the long side within this.")
    ] = None,
) -> None:
    """Make the regions that a Fast R-CNN trains on and detects in."""
    from tubelet.formats import open_writer
    from tubelet.media import find_sources
    from tubelet_cli.detecting.progress import showing_progress
    from tubelet_export.propose.results import Proposer, proposed
    from tubelet_export.propose.selective_search import SelectiveSearch

    if rpn and thorough:
        raise InputError("--thorough is for selective search, so it cannot be used with --rpn")
    if not rpn and (min_size or max_size):
        raise InputError("--min-size and --max-size need --rpn")
    if out is not None and out.suffix.lower() != ".jsonl":
        raise InputError(f"the name of the proposals' file must end in .jsonl, not {out}")
    found = [source for name in sources for source in find_sources(name)]
    for source in found:
        if source.live:
            raise InputError(f"{source.name} never ends. Record a clip, and use that.")
    proposer: Proposer
    if rpn is None:
        proposer, threads = SelectiveSearch(count, thorough), os.cpu_count() or 1
    else:
        with needs_extra("export"):
            from tubelet_export.model.hints import Hints
            from tubelet_export.propose.network import NetworkProposer
        hints = Hints(min_size=min_size, max_size=max_size)
        proposer, threads = NetworkProposer(rpn, hints, count), 1  # torch has threads of its own

    faults = 0
    with open_writer(out) as writer, showing_progress(out is None) as bars:
        for source in found:
            for result in proposed(source.frames(), proposer, threads):
                writer.write(result)
                bars.advance(source)
                if result.error:
                    faults += 1
                    bars.say(f"warning: {result.error}")
            bars.end(source)
    raise Exit(1 if faults else 0)
