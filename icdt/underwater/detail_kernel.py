"""The full-size pass of `DetailFilter`, compiled.

It upsamples its low-resolution inputs one row at a time, which keeps them in the CPU's cache.
"""

import numpy as np
from numba import njit

from icdt.underwater.kernel import try_enable_caching

MAX_OVERSHOOT = 24  # in 8-bit levels: the unsharp mask saturates here, so that edges get no halo
PLANE_COUNT, BLOCK_WIDTH = 8, 256


@try_enable_caching
@njit(nogil=True, fastmath=True, error_model="numpy")
def blend_bands(
    pixels: np.ndarray,
    luma_detail: np.ndarray,
    cells: np.ndarray,
    out: np.ndarray,
    first_row: int,
    stride: int,
    chroma_variance: np.float32,
    luma_edge_weight: np.float32,
    max_value: np.float32,
) -> None:
    """Add the shrunk finest band of `pixels`, and the unsharp mask, to the denoised coarse image.

    `out` is (rows, 3 * W), and starts at `first_row` of `pixels` and `luma_detail`. `cells` has
    one value per `stride` pixels of those, in 8 channels: the coarse RGB, the denoised coarse
    RGB, the retained fraction of luma and the gain of the unsharp mask.
    """
    width, level = out.shape[1] // 3, max_value / np.float32(255)
    zero, half, one = np.float32(0), np.float32(0.5), np.float32(1)
    variance = chroma_variance * level * level
    inverse_overshoot = one / (np.float32(MAX_OVERSHOOT) * level)
    # Constant offsets into one local array let the compiler vectorise the main loop.
    planes = np.zeros((PLANE_COUNT + 1) * BLOCK_WIDTH, np.float32)
    rgb, result = np.zeros(3 * BLOCK_WIDTH, np.float32), np.empty(3 * BLOCK_WIDTH, out.dtype)
    block_count, loaded_row = -(-width // BLOCK_WIDTH), -1
    upsampled = np.empty((2, block_count, PLANE_COUNT * BLOCK_WIDTH), np.float32)  # by row parity
    for row in range(first_row, first_row + len(out)):
        position = max((row + 0.5) / stride - 0.5, 0)
        cell_row = int(position)
        for new_row in range(max(cell_row, loaded_row + 1), cell_row + 2):
            row_cells = cells[min(new_row, len(cells) - 1)]
            for block in range(block_count):
                _upsample_row(row_cells, block * BLOCK_WIDTH, stride, upsampled[new_row % 2, block])
        fraction, loaded_row = np.float32(position - cell_row), cell_row + 1
        for block in range(block_count):
            upper, lower = upsampled[cell_row % 2, block], upsampled[loaded_row % 2, block]
            left = block * BLOCK_WIDTH
            count = min(BLOCK_WIDTH, width - left)
            for index in range(PLANE_COUNT * BLOCK_WIDTH):
                planes[index] = upper[index] + fraction * (lower[index] - upper[index])
            source, details = pixels[row, 3 * left :], luma_detail[row, left:]
            for index in range(count):
                planes[8 * BLOCK_WIDTH + index] = details[index]
            for index in range(3 * count):
                rgb[index] = source[index]
            for index in range(BLOCK_WIDTH):
                red = rgb[3 * index] - planes[index]
                green = rgb[3 * index + 1] - planes[BLOCK_WIDTH + index]
                blue = rgb[3 * index + 2] - planes[2 * BLOCK_WIDTH + index]
                luma = np.float32(0.3) * red + np.float32(0.59) * green + np.float32(0.11) * blue
                red, green, blue = red - luma, green - luma, blue - luma
                energy = red * red + blue * blue + luma_edge_weight * luma * luma
                retention = one - variance / (energy + variance + np.float32(1e-6))
                luma *= planes[6 * BLOCK_WIDTH + index]
                red = planes[3 * BLOCK_WIDTH + index] + retention * red + luma
                green = planes[4 * BLOCK_WIDTH + index] + retention * green + luma
                blue = planes[5 * BLOCK_WIDTH + index] + retention * blue + luma
                boost = planes[7 * BLOCK_WIDTH + index] * planes[8 * BLOCK_WIDTH + index]
                boost /= one + abs(boost) * inverse_overshoot
                # At most half of the headroom, so that sharpening clips no highlight.
                boost = min(boost, max(zero, half * (max_value - max(red, max(green, blue)))))
                result[3 * index] = np.int32(min(max(red + boost, zero), max_value) + half)
                result[3 * index + 1] = np.int32(min(max(green + boost, zero), max_value) + half)
                result[3 * index + 2] = np.int32(min(max(blue + boost, zero), max_value) + half)
            target = out[row - first_row, 3 * left :]
            for index in range(3 * count):
                target[index] = result[index]


@njit(fastmath=True, inline="always", error_model="numpy")
def _upsample_row(cells: np.ndarray, left: int, stride: int, out: np.ndarray) -> None:
    """Interpolate (columns, PLANE_COUNT) `cells` into planes for the pixels from `left`."""
    last_cell, step = len(cells) - 1, np.float32(1 / stride)
    for index in range(BLOCK_WIDTH):
        position = max(np.float32(left + index + 0.5) * step - np.float32(0.5), np.float32(0))
        cell = int(position)
        fraction = position - np.float32(cell)
        first, second = np.uint32(min(cell, last_cell)), np.uint32(min(cell + 1, last_cell))
        for plane in range(PLANE_COUNT):
            start, end = cells[first, plane], cells[second, plane]
            out[plane * BLOCK_WIDTH + index] = start + fraction * (end - start)
