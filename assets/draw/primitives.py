"""Noise and rasterisation for the example images. Points are complex numbers x + iy."""

import cv2
import numpy as np


def parse_colour(hex_code: str) -> np.ndarray:
    return np.frombuffer(bytes.fromhex(hex_code), np.uint8) / np.float32(255)


def generate_noise(
    shape: tuple[int, ...], size: float, rng: np.random.Generator, octaves: int = 4
) -> np.ndarray:
    """Fractal noise of about unit variance, whose largest features are `size` pixels wide."""
    total = np.zeros(shape[:2], np.float32)
    for octave in range(octaves):
        cells = [int(side * 2**octave / size) + 2 for side in shape[:2]]
        layer = rng.standard_normal(cells, np.float32)
        total += 0.6**octave * cv2.resize(layer, shape[1::-1], interpolation=cv2.INTER_CUBIC)
    return total


def rasterise_path(
    shape: tuple[int, ...], path: np.ndarray, line_width: int = 0, is_closed: bool = False
) -> np.ndarray:
    """The antialiased 8-bit alpha of a polygon, or of a polyline if `line_width` is not 0."""
    points = np.stack([path.real, path.imag], axis=-1)
    alpha, fixed_points = np.zeros(shape[:2], np.uint8), [np.rint(points * 16).astype(np.int32)]
    if line_width:
        cv2.polylines(alpha, fixed_points, is_closed, (255,), line_width, cv2.LINE_AA, 4)
    else:
        cv2.fillPoly(alpha, fixed_points, (255,), cv2.LINE_AA, 4)
    return alpha


def blend_colour(
    canvas: np.ndarray, alpha: np.ndarray, colour: np.ndarray, opacity: float = 1
) -> None:
    """Composite a colour, or an image of the canvas's size, through the 8-bit `alpha`."""
    left, top, width, height = cv2.boundingRect(alpha)
    box = np.s_[top : top + height, left : left + width]
    source = colour[box] if colour.ndim == 3 else colour
    canvas[box] += (source - canvas[box]) * (alpha[box][..., None] * np.float32(opacity / 255))
