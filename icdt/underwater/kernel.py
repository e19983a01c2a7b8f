"""Apply a colour grid and tone curve to full-size pixels in one compiled pass.

It fuses `apply_grid` and `ToneCurve`, and is several times faster than their tensor operations.
"""

from contextlib import suppress
from typing import Any

import numpy as np
from numba import njit


def try_enable_caching(kernel: Any) -> Any:
    with suppress(RuntimeError):  # No cache directory is writable.
        kernel.enable_caching()
    return kernel


@try_enable_caching
@njit(nogil=True, fastmath=True, error_model="numpy")
def transform_rows(
    pixels: np.ndarray,
    out: np.ndarray,
    grid: np.ndarray,
    curve: tuple,
    white_level: int,
    origin: tuple[int, int],
    shape: tuple[int, int],
) -> None:
    """`pixels` and `out` are (rows, 3 * columns), and may be the same array.

    They start at `origin` of an image of `shape`. `grid` is (cells, cells, 12).
    `curve` is the result of `ToneCurve.get_coefficients`.
    """
    (first_row, first_column), (height, width) = origin, shape
    column_count, grid_size = pixels.shape[1] // 3, len(grid)
    max_value = np.float32(white_level)
    source = np.empty(3 * column_count, pixels.dtype)  # a copy, so that the loop is vectorised
    row_matrices = np.empty((grid_size, 12), np.float32)
    for row in range(len(pixels)):
        for index in range(3 * column_count):
            source[index] = pixels[row, index]
        grid_y = min(max((first_row + row + 0.5) * grid_size / height - 0.5, 0), grid_size - 1)
        upper_cell = min(int(grid_y), grid_size - 2)
        for cell in range(grid_size):
            for entry in range(12):
                start, end = grid[upper_cell, cell, entry], grid[upper_cell + 1, cell, entry]
                row_matrices[cell, entry] = (start + (end - start) * (grid_y - upper_cell)) * (
                    max_value if entry % 4 == 3 else 1
                )
        # A span runs from one cell's centre to the next. The outer two have a single cell.
        for span in range(grid_size + 1):
            start_column = max(0, int(np.ceil((span - 0.5) * width / grid_size - 0.5)))
            end_column = int(np.ceil((span + 0.5) * width / grid_size - 0.5))
            left, right = max(0, start_column - first_column), max(0, end_column - first_column)
            _transform_span(
                source[3 * left : 3 * right],
                out[row, 3 * left : 3 * right],
                row_matrices[max(span - 1, 0)],
                row_matrices[min(span, grid_size - 1)],
                np.float32((start_column + 0.5) * grid_size / width + 0.5 - span),
                np.float32(grid_size / width),
                first_column + left - start_column,
                curve,
                max_value,
            )


@try_enable_caching
@njit(nogil=True, fastmath=True, error_model="numpy")
def convert_pixels(
    values: np.ndarray, input_curve: np.ndarray, matrix: np.ndarray, output_curve: np.ndarray
) -> None:
    """Convert flat RGB `values` in place: a curve, a flat 3x3 matrix, and another curve.

    `output_curve` is indexed by the square root of light, which resolves the shadows.
    """
    block_size, last_index = 768, np.float32(len(output_curve) - 1)
    light, indices = np.empty(block_size, np.float32), np.empty(block_size, np.uint32)
    m0, m1, m2, m3, m4, m5, m6, m7, m8 = matrix
    # The table lookups have loops of their own, so that the arithmetic is vectorised.
    for start in range(0, len(values), block_size):
        block = values[start : start + block_size]
        for index in range(len(block)):
            light[index] = input_curve[block[index]]
        for index in range(len(block) // 3):
            red, green, blue = light[3 * index], light[3 * index + 1], light[3 * index + 2]
            indices[3 * index] = _compute_index(m0 * red + m1 * green + m2 * blue, last_index)
            indices[3 * index + 1] = _compute_index(m3 * red + m4 * green + m5 * blue, last_index)
            indices[3 * index + 2] = _compute_index(m6 * red + m7 * green + m8 * blue, last_index)
        for index in range(len(block)):
            block[index] = output_curve[indices[index]]


@njit(fastmath=True, inline="always", error_model="numpy")
def _compute_index(light: np.float32, last_index: np.float32) -> np.int32:
    clipped = min(max(light, np.float32(0)), np.float32(1))
    return np.int32(np.sqrt(clipped) * last_index + np.float32(0.5))


@njit(fastmath=True, inline="always", error_model="numpy")
def _transform_span(
    source: np.ndarray,
    out: np.ndarray,
    left: np.ndarray,
    right: np.ndarray,
    start: np.float32,
    step: np.float32,
    first_index: int,
    curve: tuple,
    max_value: np.float32,
) -> None:
    red_coefficients = _load_coefficients(left, right, curve, 0)
    green_coefficients = _load_coefficients(left, right, curve, 1)
    blue_coefficients = _load_coefficients(left, right, curve, 2)
    for index in range(len(source) // 3):
        fraction = start + step * np.float32(np.int32(first_index + index))
        red, green = np.float32(source[3 * index]), np.float32(source[3 * index + 1])
        colour = red, green, np.float32(source[3 * index + 2])
        out[3 * index] = _compute_channel(red_coefficients, fraction, colour, max_value)
        out[3 * index + 1] = _compute_channel(green_coefficients, fraction, colour, max_value)
        out[3 * index + 2] = _compute_channel(blue_coefficients, fraction, colour, max_value)


@njit(fastmath=True, inline="always", error_model="numpy")
def _load_coefficients(left: np.ndarray, right: np.ndarray, curve: tuple, channel: int) -> tuple:
    """One output channel's numbers as plain values, which stay in registers."""
    offset = 4 * channel
    return (
        (left[offset], left[offset + 1], left[offset + 2], left[offset + 3]),
        (right[offset], right[offset + 1], right[offset + 2], right[offset + 3]),
        curve,
    )


@njit(fastmath=True, inline="always", error_model="numpy")
def _compute_channel(
    coefficients: tuple, fraction: np.float32, colour: tuple, max_value: np.float32
) -> np.int32:
    left, right, (knee, curvature, c1, c2, c3, c4) = coefficients
    red, green, blue = colour
    start = left[0] * red + left[1] * green + left[2] * blue + left[3]
    end = right[0] * red + right[1] * green + right[2] * blue + right[3]
    value = max(start + (end - start) * fraction, np.float32(0))
    excess = max(value - knee, np.float32(0))
    value = min(value - excess + excess / (np.float32(1) + curvature * excess), max_value)
    return np.int32(value * (c1 + value * (c2 + value * (c3 + value * c4))) + np.float32(0.5))
