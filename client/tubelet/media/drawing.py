"""Draws boxes and labels on a frame."""

import colorsys
from collections.abc import Iterable
from functools import lru_cache
from itertools import product
from zlib import crc32

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageDraw, ImageFont

from tubelet.detections import Detections
from tubelet.media.images import Pixels

_GOLDEN = 0.618034  # Hues this far apart keep neighbouring ids distinct.
_LONGEST_LABEL = 40  # characters

Colour = tuple[int, int, int]


def annotate(rgb: Pixels, detections: Detections) -> Pixels:
    """Return a copy with the boxes drawn: a colour for each track, and dashes where filled in."""
    canvas = rgb.copy()
    height, width = canvas.shape[:2]
    line = max(2, round(min(height, width) / 360))
    text_size = max(11, round(min(height, width) / 48))
    corners = detections.boxes.round().clip(0, [width - 1, height - 1] * 2).astype(int).tolist()
    labels, tracks = detections.labels.tolist(), detections.tracks.tolist()
    colours = [_colour(t or crc32(label.encode())) for label, t in zip(labels, tracks, strict=True)]
    best_first = np.argsort(-detections.scores, kind="stable").tolist()
    for index in reversed(best_first):
        left, top, right, bottom = corners[index]
        inside = canvas[top : bottom + 1, left : right + 1]
        _outline(inside, colours[index], line, dashed=bool(detections.interpolated[index]))
    covered = np.zeros((height, width), np.bool_)
    for index in best_first:
        words = [labels[index][:_LONGEST_LABEL], f"{detections.scores[index]:.0%}"]
        if tracks[index]:
            words.insert(1, f"#{tracks[index]}")
        parts = [_text(word, colours[index], text_size) for word in words]
        brief = parts[1] if tracks[index] else parts[0]
        _label(canvas, covered, corners[index], (np.hstack(parts), brief))
    return canvas


def _label(
    canvas: Pixels, covered: NDArray[np.bool_], box: list[int], tags: Iterable[Pixels]
) -> None:
    """Put the first tag that finds room at a corner of the box, hiding no other label."""
    height, width = covered.shape
    left, top, right, bottom = box
    for tag in tags:
        tag = tag[:height, :width]
        rows, columns = tag.shape[:2]
        for y, x in product((top - rows, bottom + 1), (left, right + 1 - columns)):
            y, x = min(max(y, 0), height - rows), min(max(x, 0), width - columns)
            area = np.s_[y : y + rows, x : x + columns]
            if not covered[area].any():
                canvas[area], covered[area] = tag, True
                return


def _colour(key: int) -> Colour:
    red, green, blue = colorsys.hsv_to_rgb(key * _GOLDEN % 1, 0.62, 1.0)  # light, for dark text
    return round(255 * red), round(255 * green), round(255 * blue)


def _outline(inside: Pixels, colour: Colour, line: int, dashed: bool) -> None:
    for view in (inside, inside.swapaxes(0, 1)):
        drawn = np.arange(view.shape[1]) % (5 * line) < 3 * line if dashed else slice(None)
        view[:line, drawn] = view[-line:, drawn] = colour


@lru_cache(maxsize=2048)
def _text(text: str, colour: Colour, size: int) -> Pixels:
    font, margin = _font(size), size // 5
    tag = Image.new("RGB", (round(font.getlength(text)) + 2 * margin, size + 2 * margin), colour)
    ImageDraw.Draw(tag).text((margin, tag.height / 2), text, "black", font, anchor="lm")
    return np.asarray(tag)


@lru_cache(maxsize=16)
def _font(size: int) -> ImageFont.FreeTypeFont | ImageFont.ImageFont:
    return ImageFont.load_default(size)
