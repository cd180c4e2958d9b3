"""Turns image files, PIL images and arrays into upright 8-bit RGB."""

from io import BytesIO
from os import PathLike
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageOps, UnidentifiedImageError

from tubelet.errors import InputError

Pixels = NDArray[np.uint8]  # (H, W, 3), RGB

MAX_PIXELS = 80_000_000
_FORMATS = ("JPEG", "PNG", "WEBP", "BMP", "GIF", "TIFF")


def check_pixels(width: int, height: int, max_pixels: int) -> None:
    if width * height > max_pixels:
        raise InputError(f"the frame is {width}x{height}, over the limit of {max_pixels:,} pixels")


def decode_image(data: bytes, max_pixels: int = MAX_PIXELS) -> Pixels:
    """Decode a JPEG, PNG, WebP, BMP, GIF or TIFF file, as a viewer shows it."""
    if not data:
        raise InputError("the image is empty")
    try:
        with Image.open(BytesIO(data), formats=_FORMATS) as image:
            check_pixels(*image.size, max_pixels)
            ImageOps.exif_transpose(image, in_place=True)
            return _plain_rgb(image)
    except InputError:
        raise
    except UnidentifiedImageError:
        raise InputError("not a JPEG, PNG, WebP, BMP, GIF or TIFF image") from None
    except Image.DecompressionBombError:
        raise InputError(f"the image is over the limit of {max_pixels:,} pixels") from None
    except Exception as error:  # Pillow's parsers raise many types on damaged files.
        raise InputError(f"the image is corrupt: {error}") from error


def read_image(path: str | PathLike[str]) -> Pixels:
    try:
        return decode_image(Path(path).read_bytes())
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}") from error
    except InputError as error:
        raise InputError(f"{path}: {error}") from error


def copy_as_rgb(image: object, bgr: bool = False) -> Pixels:
    """Copy a PIL image or an array, so that its owner may reuse it. `bgr` applies to arrays."""
    if isinstance(image, Image.Image):
        return _plain_rgb(ImageOps.exif_transpose(image))
    array = np.asarray(image)
    channels = array.shape[2] if array.ndim == 3 else 1
    if array.dtype != np.uint8 or array.ndim not in (2, 3) or channels not in (1, 3, 4):
        kind = f" of {array.dtype}, shape {array.shape}" if array.ndim else ""
        raise InputError(
            "a frame must be a PIL image, encoded bytes or a uint8 array of (height, width, 3); "
            f"got {type(image).__name__}{kind}"
        )
    if not array.size:
        raise InputError(f"the frame has no pixels: its shape is {array.shape}")
    if channels == 3 and not bgr:
        return array.copy()
    order = (0, 0, 0) if channels == 1 else (2, 1, 0) if bgr else (0, 1, 2)
    return np.dstack([np.atleast_3d(array)[..., channel] for channel in order])


def _plain_rgb(image: Image.Image) -> Pixels:
    if image.mode in ("I", "F"):
        raise InputError("the image has signed or 32-bit samples. Save it with 8 or 16 bits")
    if image.mode.startswith("I;16"):  # Pillow would clip these at 255, not scale them.
        image = Image.fromarray((np.asarray(image) >> 8).astype(np.uint8))
    elif "transparency" in image.info:
        image = image.convert("RGBA")
    return np.array(image if image.mode == "RGB" else image.convert("RGB"))
