import struct
import zlib
from contextlib import suppress

import av
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from tests.media.clips import difference, encoded, pan
from tubelet.errors import InputError
from tubelet.media import decode_image, read_image
from tubelet.media.images import copy_as_rgb

RGB = next(pan(1))
PHOTO = Image.fromarray(RGB)
GREY = np.asarray(PHOTO.convert("L"))


@pytest.mark.parametrize(
    ("image", "kind", "twin"),
    [
        (PHOTO, "BMP", RGB),
        (PHOTO.convert("RGBA"), "PNG", RGB),
        (PHOTO.convert("CMYK"), "TIFF", RGB),
        (PHOTO.convert("L"), "PNG", np.dstack([GREY] * 3)),
        (PHOTO.convert("LA"), "PNG", np.dstack([GREY] * 3)),
        (GREY.astype(np.uint16) * 257, "PNG", np.dstack([GREY] * 3)),
        (GREY.astype(">u2") * np.array(257, ">u2"), "TIFF", np.dstack([GREY] * 3)),
        (PHOTO.quantize(), "GIF", np.asarray(PHOTO.quantize().convert("RGB"))),
    ],
)
def test_lossless_kinds_equal_their_plain_twins(image, kind, twin):
    np.testing.assert_array_equal(decode_image(encoded(image, kind)), twin)


def test_sixteen_bit_colour_equals_its_twin():
    codec = av.CodecContext.create("png", "w")
    codec.height, codec.width, codec.pix_fmt = *RGB.shape[:2], "rgb48be"
    frame = av.VideoFrame.from_ndarray(RGB.astype(np.uint16) * 257, "rgb48be")
    (packet,) = codec.encode(frame) + codec.encode()
    np.testing.assert_array_equal(decode_image(bytes(packet)), RGB)


def test_progressive_and_cmyk_jpegs_match_a_plain_one():
    plain = decode_image(encoded(PHOTO, "JPEG", quality=98))
    progressive = decode_image(encoded(PHOTO, "JPEG", quality=98, progressive=True))
    np.testing.assert_array_equal(progressive, plain)
    assert difference(decode_image(encoded(PHOTO.convert("CMYK"), "JPEG", quality=98)), RGB) < 2


@pytest.mark.parametrize("kind", ["PNG", "TIFF", "WEBP", "JPEG"])
@pytest.mark.parametrize(
    ("orientation", "stored"),
    [
        (2, RGB[:, ::-1]),
        (3, RGB[::-1, ::-1]),
        (4, RGB[::-1]),
        (5, RGB.swapaxes(0, 1)),
        (6, np.rot90(RGB)),
        (7, RGB[::-1, ::-1].swapaxes(0, 1)),
        (8, np.rot90(RGB, -1)),
    ],
)
def test_exif_orientation_is_applied(kind, orientation, stored):
    exif = Image.Exif()
    exif[0x0112] = orientation
    lossy = {"quality": 100, "subsampling": 0} if kind == "JPEG" else {}
    shown = decode_image(encoded(stored, kind, exif=exif, lossless=True, **lossy))
    assert difference(shown, RGB) <= (kind == "JPEG")


@pytest.mark.parametrize("kind", ["PPM", "TGA", "ICO", "EPS", "JPEG2000", "PCX"])
def test_formats_off_the_list_are_refused(kind):
    with pytest.raises(InputError, match="not a JPEG, PNG"):
        decode_image(encoded(PHOTO, kind))


@pytest.mark.parametrize("side", [9_000, 100_000])
def test_pixels_are_checked_from_the_header_alone(side):
    png = encoded(PHOTO)
    header = b"IHDR" + struct.pack(">II", side, side) + png[24:29]
    bomb = png[:12] + header + struct.pack(">I", zlib.crc32(header)) + png[33:]
    with pytest.raises(InputError, match="over the limit of 80,000,000 pixels"):
        decode_image(bomb)


def test_a_bad_file_is_named(tmp_path):
    (tmp_path / "half.jpg").write_bytes(encoded(PHOTO, "JPEG")[:2000])
    (tmp_path / "empty.jpg").touch()
    for name, cause in [("half", "corrupt"), ("empty", "empty"), ("missing", "No such file")]:
        with pytest.raises(InputError, match=f"{name}.jpg: .*{cause}"):
            read_image(tmp_path / f"{name}.jpg")


@pytest.mark.filterwarnings("ignore")
@given(st.sampled_from(["PNG", "JPEG", "WEBP", "BMP", "GIF", "TIFF"]), st.data())
def test_damage_gives_pixels_or_an_input_error(kind, data):
    file = bytearray(encoded(RGB[:16, :16], kind))
    for _ in range(3):
        file[data.draw(st.integers(0, min(len(file), 200) - 1))] = data.draw(st.integers(0, 255))
    with suppress(InputError):
        rgb = decode_image(bytes(file), max_pixels=10_000)
        assert rgb.dtype == np.uint8 and rgb.shape[2] == 3 and rgb.size <= 30_000


def test_arrays_are_copied_in_rgb_order():
    with_alpha = np.dstack([RGB[..., ::-1], GREY])
    for array, bgr in [(RGB, False), (RGB[..., ::-1], True), (with_alpha, True), (PHOTO, True)]:
        copy = copy_as_rgb(array, bgr)
        np.testing.assert_array_equal(copy, RGB)
        assert not np.shares_memory(copy, RGB)
    np.testing.assert_array_equal(copy_as_rgb(GREY), np.dstack([GREY] * 3))


@pytest.mark.parametrize("array", [RGB / 255, RGB.transpose(2, 0, 1), RGB[:0], None])
def test_an_array_of_the_wrong_kind_is_refused(array):
    with pytest.raises(InputError, match=r"\(height, width, 3\); got|its shape is"):
        copy_as_rgb(array)
