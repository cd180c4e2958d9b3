"""Small copies of a frame, which cost the same at any frame size."""

import numpy as np
from numba import uint64
from numpy.typing import NDArray

from tubelet_server.compiling import compiled

Thumbnail = NDArray[np.float32]  # (rows, columns * 3), from 0 to 255


def thumbnail(rgb: NDArray[np.uint8], rows: int, columns: int, samples: int) -> Thumbnail:
    """Each cell is the mean of `samples` by `samples` pixels, spread evenly over it."""
    # One memory layout and one flag, as each other kind of array would be compiled anew.
    pixels = np.ascontiguousarray(rgb).reshape(len(rgb), -1)
    pixels.flags.writeable = False
    return _sample(pixels, rows, columns, samples)


@compiled
def _sample(pixels: NDArray[np.uint8], rows: int, columns: int, samples: int) -> Thumbnail:
    height, width = pixels.shape[0], pixels.shape[1] // 3
    # Unsigned indices spare the check for negative ones.
    starts = np.empty((columns, samples), np.uint64)
    for x in range(columns * samples):
        starts[x // samples, x % samples] = (2 * x + 1) * width // (2 * columns * samples) * 3
    cells, share = np.zeros((rows, columns * 3), np.float32), np.float32(1 / samples**2)
    for y in range(rows * samples):
        line, sums = pixels[(2 * y + 1) * height // (2 * rows * samples)], cells[y // samples]
        for column in range(columns):
            red = green = blue = 0
            for sample in range(samples):
                start = starts[column, sample]
                red += line[start]
                green += line[start + uint64(1)]
                blue += line[start + uint64(2)]
            sums[3 * column] += np.float32(red) * share
            sums[3 * column + 1] += np.float32(green) * share
            sums[3 * column + 2] += np.float32(blue) * share
    return cells
