"""Lines, JSON and rows of numbers from users' files, with errors that name the place."""

import csv
import gc
import math
import re
import unicodedata
from array import array
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import lru_cache
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import orjson
from numpy.typing import NDArray

from tubelet.errors import InputError

_LONGEST_ROW = 100_000
_MAX_WHOLE = 2**62
_COMMENT = re.compile(r"#(?![A-Z/0]+[!?]|N/A)")  # but not a spreadsheet's #DIV/0!
_NOT_NOTES = re.compile("class|label|categ|name|type|score|conf", re.IGNORECASE)


@contextmanager
def blaming(place: object) -> Iterator[None]:
    """Turn a missing or ill-typed value, met while parsing, into an error that names `place`."""
    try:
        yield
    except InputError:
        raise
    except UnicodeDecodeError as error:
        raise InputError(f"{place} is not UTF-8 text. Save it as UTF-8.") from error
    except orjson.JSONDecodeError as error:
        near = error.doc[max(error.pos - 20, 0) : error.pos + 20].strip()
        if not error.doc.strip():
            raise InputError(f"{place} is empty") from error
        line = f", line {error.lineno}" if "\n" in error.doc.strip() else ""
        raise InputError(f"{place}{line}: not valid JSON near {near!r} ({error.msg})") from error
    except KeyError as error:
        raise InputError(f"{place}: {error} is missing") from error
    except (ValueError, OverflowError) as error:
        raise InputError(f"{place}: {error}") from error
    except (TypeError, AttributeError, IndexError) as error:
        raise InputError(f"{place}: a value has the wrong type or length ({error})") from error


@contextmanager
def collector_paused() -> Iterator[None]:
    """For work that makes an object for each box: looking for cycles would double its time."""
    was_on = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_on:
            gc.enable()


def read_lines(path: Path) -> Iterator[tuple[int, str]]:
    """Yield each line that is not blank, stripped, with its number from 1."""
    with blaming(path), path.open(encoding="utf-8-sig") as file:
        for number, line in enumerate(file, 1):
            if text := line.strip():
                yield number, text


def read_json(path: Path) -> Any:
    with blaming(path):
        return orjson.loads(path.read_text(encoding="utf-8-sig"))


def whole(value: Any, name: str) -> int:
    """Return 7 for 7, 7.0 or "7"."""
    if type(value) is int and -_MAX_WHOLE < value < _MAX_WHOLE:
        return value
    number = float(value)
    if number % 1 or abs(number) >= _MAX_WHOLE:
        raise ValueError(f"the {name} must be a whole number, not {value!r}")
    return int(number)


def flag(value: Any) -> bool:
    """Read a yes or no, as labelling tools spell it."""
    if not value:
        return False
    word = str(value).strip().lower()
    if word in ("1", "1.0", "true", "yes"):
        return True
    if word in ("0", "0.0", "false", "no", "", "none", "unspecified"):
        return False
    raise ValueError(f"expected 0 or 1, not {value!r}")


@lru_cache(maxsize=4096, typed=True)
def class_name(value: Any) -> str:
    """Return a name with one spelling of its accents and spaces, however it was typed."""
    words = str(value).replace("\0", " ").split()
    if not isinstance(value, str | int) or not words:
        raise ValueError(f"a class needs a name, not {value!r}")
    return unicodedata.normalize("NFC", " ".join(words))


def read_names(path: Path) -> list[str]:
    """Read class names, one a line."""
    with blaming(path):
        return [class_name(line) for _, line in read_lines(path)]


def split_numbers(line: str) -> list[float]:
    """Read a row split by commas, semicolons, tabs, bars or spaces. A comment has none."""
    with suppress(ValueError):
        return list(map(float, line.split()))
    if _COMMENT.match(line):
        return []
    return [float(cell.replace(",", ".")) for cell in _cells(line)]


class Table(NamedTuple):
    values: NDArray[np.float64]  # (rows, columns), all finite
    lines: NDArray[np.int64]  # (rows,): where each row stands in the file
    header: list[str]  # empty if there is none


def read_table(path: Path, min_columns: int) -> Table:
    """Read rows of numbers, past comments, empty rows, and a title or header at the top."""
    with suppress(ValueError):
        return _plain_table(path, min_columns)
    values, lines = array("d"), array("q")
    header: list[str] = []
    columns = first_title = 0
    for number, line in read_lines(path):
        if len(line) > _LONGEST_ROW:
            raise InputError(f"{path}, line {number}: a row has at most {_LONGEST_ROW} characters")
        try:
            row = list(map(float, line.split(",")))
        except ValueError:
            cells = _cells(line)
            if not cells:
                continue
            words = [cell for cell in cells if not _is_number(cell)]
            if words and not lines and len(cells) - len(words) < min_columns / 2:
                first_title = first_title or number
                header = cells if len(words) >= min_columns else header
                continue
            if _COMMENT.match(line) or cells == header:
                continue
            cells = _without_notes(cells, header, min_columns)
            if words := [cell for cell in cells if not _is_number(cell)]:
                raise InputError(
                    f"{path}, line {number}: expected a number, not {words[0][:40]!r}"
                ) from None
            row = [float(cell.replace(",", ".")) for cell in cells]
        columns = columns or max(len(row), min_columns)
        if len(row) != columns:
            raise InputError(f"{path}, line {number}: expected {columns} values, not {len(row)}")
        if not math.isfinite(sum(row)):
            raise InputError(f"{path}, line {number}: a value is NaN or infinite")
        values.extend(row)
        lines.append(number)
    if first_title and not lines and not header:
        raise InputError(f"{path}, line {first_title}: expected {min_columns} or more numbers")
    return Table(np.asarray(values).reshape(-1, columns or min_columns), np.asarray(lines), header)


def _plain_table(path: Path, min_columns: int) -> Table:
    """Read at NumPy's speed a file that is nothing but finite numbers and commas."""
    lines = path.read_text(encoding="utf-8-sig").rstrip().split("\n") if path.is_file() else [""]
    if not all(lines) or max(map(len, lines)) > _LONGEST_ROW:
        raise ValueError("not a plain table")
    values = np.loadtxt(lines, delimiter=",", comments=None, ndmin=2)
    if values.shape[1] < min_columns or not np.isfinite(values).all():
        raise ValueError("not a plain table")
    return Table(values, np.arange(1, len(lines) + 1), [])


def _cells(line: str) -> list[str]:
    # A comma is a decimal mark in quotes, and in a row that something else splits.
    separator = next((mark for mark in ";\t|" if mark in line), None)
    if separator and not re.search(r",\s", line):
        cells = line.split(separator)
    elif "," in line and not re.search(r"\d +-?\d", line):
        cells = next(csv.reader([line], skipinitialspace=True))
    else:
        cells = line.split()
    cells = [cell.strip().strip('"').replace("\N{MINUS SIGN}", "-") for cell in cells]
    while cells and not cells[-1]:
        cells.pop()
    return cells


def _without_notes(cells: list[str], header: list[str], min_columns: int) -> list[str]:
    """Put -1, for "unknown", in place of text in a last column that someone has added."""
    if len(header) > min_columns + 1 and not _NOT_NOTES.search(header[-1]):
        if len(cells) == len(header) - 1:
            return [*cells, "-1"]
        if len(cells) == len(header) and not _is_number(cells[-1]):
            return [*cells[:-1], "-1"]
    return cells


def _is_number(cell: str) -> bool:
    try:
        float(cell.replace(",", "."))
    except ValueError:
        return False
    return True
