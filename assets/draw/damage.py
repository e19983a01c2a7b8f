"""Damage to the example murals, as 8-bit alpha, and the masks and guides that go with it."""

import cv2
import numpy as np
from fresco import UNIT_CIRCLE, compute_ribbon_paths
from primitives import blend_colour, generate_noise, parse_colour, rasterise_path


def make_lacuna_alpha(
    shape: tuple[int, ...], centre: complex, radii: complex, rng: np.random.Generator
) -> np.ndarray:
    """One irregular region. `radii` is its half width + i * its half height."""
    positions = np.linspace(0, 1, len(UNIT_CIRCLE))
    radius_factors = 1 + sum(
        np.interp(positions, np.arange(knots) / knots, rng.normal(0, std, knots), period=1)
        for knots, std in ((9, 0.09), (50, 0.025))
    )
    outline = UNIT_CIRCLE.real * radii.real + 1j * UNIT_CIRCLE.imag * radii.imag
    return rasterise_path(shape, centre + outline * radius_factors)


def make_flake_alpha(shape: tuple[int, ...], rng: np.random.Generator) -> np.ndarray:
    """The flakes' density decreases towards the left and right edges."""
    edge_falloff = np.linspace(-1, 1, shape[1]) ** 4
    damage = (
        generate_noise(shape, 15, rng, 2)
        + 0.2 * generate_noise(shape, 240, rng, 1)
        - 1.5 * edge_falloff
        > 1.65
    )
    kernel = cv2.getStructuringElement(cv2.MORPH_ELLIPSE, (7, 7))
    return cv2.morphologyEx(damage.astype(np.uint8) * 255, cv2.MORPH_OPEN, kernel)


def apply_damage(image: np.ndarray, damage: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    shadow = (damage - np.roll(damage, (2, 2), (0, 1)).astype(np.float32)).clip(0) / 255
    illumination = 1 + 0.03 * generate_noise(image.shape, 7, rng, 3) - 0.12 * shadow
    image = image.copy()
    blend_colour(image, damage, parse_colour("f4f1ea") * illumination[..., None])
    return image


def alpha_to_mask(damage: np.ndarray) -> np.ndarray:
    return cv2.dilate(damage, np.ones((3, 3), np.uint8)) > 0


def make_point_mask(shape: tuple[int, ...], centre: complex) -> np.ndarray:
    return rasterise_path(shape, centre + 4 * UNIT_CIRCLE) > 0


def find_deepest_point(damage: np.ndarray) -> complex:
    distance = cv2.distanceTransform(damage, cv2.DIST_L2, 3)
    row, column = np.unravel_index(distance.argmax(), distance.shape)
    return column + 1j * row


def draw_ribbon_guides(image: np.ndarray, mask: np.ndarray) -> np.ndarray:
    """A stroke along each ribbon, in its colour where it is intact, on transparency."""
    guides = np.zeros((*mask.shape, 4), np.float32)
    for line in compute_ribbon_paths():
        stroke = rasterise_path(mask.shape, line, 20) > 127
        guides[stroke & mask] = (*np.median(image[stroke & ~mask], axis=0), 1)
    return guides
