"""Draws boxes and labels on a frame."""

import colorsys
from functools import lru_cache
from zlib import crc32

import numpy as np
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
    tags = []
    for index in np.argsort(detections.scores, kind="stable"):  # The best is drawn on top.
        label, track = str(detections.labels[index]), int(detections.tracks[index])
        colour = _colour(track or crc32(label.encode()))
        left, top, right, bottom = corners[index]
        inside = canvas[top : bottom + 1, left : right + 1]
        _outline(inside, colour, line, dashed=bool(detections.interpolated[index]))
        name = label[:_LONGEST_LABEL] + (f" #{track}" if track else "")
        words = (name, f"{detections.scores[index]:.0%}")
        tags.append((np.hstack([_text(word, colour, text_size) for word in words]), left, top))
    for tag, left, top in tags:  # after all boxes, so that no line crosses a label
        tag = tag[:height, :width]
        x, y = min(left, width - tag.shape[1]), max(top - tag.shape[0], 0)
        canvas[y : y + tag.shape[0], x : x + tag.shape[1]] = tag
    return canvas


def _colour(key: int) -> Colour:
    red, green, blue = colorsys.hsv_to_rgb(key * _GOLDEN % 1, 0.62, 1.0)  # light, for dark text
    return round(255 * red), round(255 * green), round(255 * blue)


def _outline(inside: Pixels, colour: Colour, line: int, dashed: bool) -> None:
    for view in (inside, inside.swapaxes(0, 1)):
        drawn = np.arange(view.shape[1]) % (5 * line) < 3 * line if dashed else slice(None)
        view[:line, drawn] = view[-line:, drawn] = colour


@lru_cache(maxsize=2048)
def _text(text: str, colour: Colour, size: int) -> Pixels:
    font, margin = _font(size), size // 4
    tag = Image.new("RGB", (round(font.getlength(text)) + 2 * margin, size + 2 * margin), colour)
    ImageDraw.Draw(tag).text((margin, tag.height / 2), text, "black", font, anchor="lm")
    return np.asarray(tag)


@lru_cache(maxsize=16)
def _font(size: int) -> ImageFont.FreeTypeFont | ImageFont.ImageFont:
    return ImageFont.load_default(size)
