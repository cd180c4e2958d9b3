"""A run's settings: a TOML file of `name = value` lines, with flags on top."""

import tomllib
from collections.abc import Iterable, Mapping
from dataclasses import asdict, dataclass, field, fields
from difflib import get_close_matches
from pathlib import Path
from typing import Annotated, Any, Literal, get_origin, get_type_hints

from pydantic import ConfigDict, Field, TypeAdapter, ValidationError, with_config

from tubelet.errors import InputError
from tubelet_export.data.augment import AugmentSettings
from tubelet_export.data.dataset import DataSettings
from tubelet_export.evaluate import PROTOCOLS
from tubelet_export.train.losses import LossSettings
from tubelet_export.train.schedule import ScheduleSettings
from tubelet_export.train.start import ModelSettings

SHIPPED = Path(__file__).parent / "recipes"


@dataclass(frozen=True)
class RunSettings:
    """These do not change what is learnt, so a resumed run may change them."""

    device: Literal["auto", "cuda", "cpu"] = "auto"
    workers: Annotated[int, Field(ge=0, le=64)] | None = None  # to load data: 4 a GPU, else none
    validations: Annotated[int, Field(ge=1)] = 5  # evenly spread over the last phase
    save_minutes: Annotated[float, Field(ge=0)] = 5.0  # the most work that a hard kill loses


@with_config(ConfigDict(allow_inf_nan=False, coerce_numbers_to_str=True))
@dataclass(frozen=True)
class Recipe:
    model: ModelSettings = field(default_factory=ModelSettings)
    data: DataSettings = field(default_factory=DataSettings)
    augment: AugmentSettings = field(default_factory=AugmentSettings)
    loss: LossSettings = field(default_factory=LossSettings)
    schedule: ScheduleSettings = field(default_factory=ScheduleSettings)
    run: RunSettings = field(default_factory=RunSettings)

    def lasting(self) -> dict[str, Any]:
        """The settings that decide the result, by name."""
        groups = (values for group, values in asdict(self).items() if group != "run")
        return {name: value for values in groups for name, value in values.items()}


_GROUPS = get_type_hints(Recipe)
_GROUP_OF = {item.name: group for group, kind in _GROUPS.items() for item in fields(kind)}
_LISTS = {
    name
    for kind in _GROUPS.values()
    for name, hint in get_type_hints(kind).items()
    if any(get_origin(part) is tuple for part in (hint, *getattr(hint, "__args__", ())))
}


def read_recipe(recipe: str | None = None, overrides: Mapping[str, Any] | None = None) -> Recipe:
    """Read a file, or the shipped recipe of that name, and put `overrides` on top."""
    values = {} if recipe is None else _known(_read(recipe), recipe)
    grouped: dict[str, dict[str, Any]] = {group: {} for group in _GROUPS}
    for name, value in (values | _known(_flat(overrides or {}), "--set")).items():
        if name in _LISTS and not isinstance(value, list | tuple | None):
            value = [word.strip() for word in str(value).strip("[]").split(",") if word.strip()]
        grouped[_GROUP_OF[name]][name] = value
    try:
        checked = TypeAdapter(Recipe).validate_python(grouped)
    except ValidationError as error:
        fault = error.errors()[0]
        group, name = map(str, fault["loc"][:2])
        raise InputError(f"{name} cannot be {grouped[group][name]!r}: {fault['msg']}") from error
    if checked.data.protocol not in (None, *PROTOCOLS):
        raise InputError(f"protocol must be one of {', '.join(PROTOCOLS)}")
    return checked


def parse_assignments(assignments: Iterable[str]) -> dict[str, Any]:
    """Read `--set name=value` flags. A value is TOML or, failing that, plain text."""
    values = {}
    for assignment in assignments:
        name, equals, text = (part.strip() for part in assignment.partition("="))
        if not equals:
            raise InputError(f"--set takes NAME=VALUE, as in box_loss=iou, not {assignment!r}")
        try:
            values[name] = tomllib.loads(f"value = {text}")["value"]
        except tomllib.TOMLDecodeError:
            values[name] = text
    return values


def _read(recipe: str) -> list[tuple[str, Any]]:
    shipped = {file.stem: file for file in sorted(SHIPPED.glob("*.toml"))}
    path = Path(recipe)
    if not path.is_file():
        if recipe.lower().removesuffix(".toml") not in shipped:
            raise InputError(f"there is no recipe {recipe}. Shipped: {', '.join(shipped)}")
        path = shipped[recipe.lower().removesuffix(".toml")]
    try:
        return _flat(tomllib.loads(path.read_text(encoding="utf-8-sig")))
    except (tomllib.TOMLDecodeError, UnicodeDecodeError, RecursionError) as error:
        raise InputError(f"{path} is not valid TOML in UTF-8: {error}") from error


def _flat(table: Mapping[str, Any]) -> list[tuple[str, Any]]:
    """Names are unique, so a user's [tables] are only headings."""
    return [
        pair
        for name, value in table.items()
        for pair in (_flat(value) if isinstance(value, dict) else [(name, value)])
    ]


def _known(pairs: list[tuple[str, Any]], origin: str) -> dict[str, Any]:
    values = {}
    for written, value in pairs:
        name = written.lower().replace("-", "_")
        if name not in _GROUP_OF:
            close = get_close_matches(name, _GROUP_OF, n=1)
            advice = f"Did you mean {close[0]}?" if close else "docs/training.md lists them."
            raise InputError(f"{origin}: there is no setting {written}. {advice}")
        if name in values and origin != "--set":
            raise InputError(f"{origin}: {name} is set twice")
        values[name] = value
    return values
