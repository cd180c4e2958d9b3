"""Joins the class names of the detections to those of the labels."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from difflib import get_close_matches
from unicodedata import normalize

from tubelet.errors import InputError
from tubelet.formats import Truth
from tubelet_export.evaluate.frames import some


@dataclass(frozen=True)
class Classes:
    names: list[str]
    true: dict[str, int]  # each name in the labels, to its place in `names`
    found: dict[str, int]  # each name in the detections, to its place, or -1
    warnings: list[str]


def parse_class_map(entries: Iterable[str]) -> dict[str, str]:
    """Read `--map` options: "aeroplane=airplane", or several of those with commas between."""
    class_map = {}
    for entry in entries:
        for pair in entry.split(",") if entry.count("=") > 1 else [entry]:
            old, _, new = (name.strip() for name in pair.partition("="))
            if not old or not new:
                raise InputError(f"--map takes two names, as in pedestrian=person, not {pair!r}")
            class_map[old] = new
    return class_map


def join_classes(
    true: set[str], found: set[str], truth: Truth, class_map: Mapping[str, str]
) -> Classes:
    """Rename both sides by `class_map`. Letter case, and `_` or `-` for a space, do not matter.

    true: the names that have true boxes. A detection may go by its class's id in the labels.
    """
    renames = {_plain(old): new for old, new in class_map.items()}
    listed = [*truth.classes, *sorted(true - set(truth.classes))]
    spellings: dict[str, str] = {}
    for name in listed:
        renamed = renames.get(_plain(name), name)
        spellings.setdefault(_plain(renamed), renamed)
    places = {key: place for place, key in enumerate(spellings)}

    def place_of(name: str) -> int:
        if _plain(name) not in places and _plain(name) not in renames:
            name = truth.class_ids.get(name, name)
        return places.get(_plain(renames.get(_plain(name), name)), -1)

    true_places = {name: place_of(name) for name in listed}
    found_places = {name: place_of(name) for name in found}
    names = list(spellings.values())
    strangers = sorted(name for name, place in found_places.items() if place < 0)
    unseen = {true_places[name] for name in true} - set(found_places.values())
    unused = sorted(renames.keys() - {_plain(name) for name in (*listed, *found)})
    warnings = _warnings(strangers, sorted(names[place] for place in unseen), unused)
    return Classes(names, true_places, found_places, warnings)


def _warnings(strangers: list[str], unseen: list[str], unused: list[str]) -> list[str]:
    groups = {
        "--map names that are in neither the detections nor the labels": unused,
        "detected classes that the labels do not have, and are left out": strangers,
        "labelled classes that were never detected, and score 0": unseen,
    }
    warnings = [f"{what}: {some(names, 20)}" for what, names in groups.items() if names]
    if strangers and unseen:
        alike = [
            f"--map {name}={close}"
            for name in unseen[:20]
            for close in get_close_matches(name, strangers, n=1, cutoff=0.55)
        ]
        if len(unseen) == len(strangers) == 1:
            alike = [f"--map {unseen[0]}={strangers[0]}"]
        options = " ".join(alike) or "--map NAME=NAME"
        warnings[-1] += f". If two names mean one class, join them: {options}"
    return warnings


def _plain(name: str) -> str:
    return " ".join(normalize("NFKC", name).casefold().replace("_", " ").replace("-", " ").split())
