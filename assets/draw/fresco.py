"""A painted ceiling, a frieze and a canopy in mineral colours."""

import cv2
import numpy as np
from primitives import blend_colour, generate_noise, parse_colour, rasterise_path

PLASTER, INK, RED, GREEN = (
    parse_colour("e2d2b0"),
    parse_colour("3b2a22"),
    parse_colour("a34a30"),
    parse_colour("5f9c86"),
)
BLUE, OCHRE, WHITE, UMBER = (
    parse_colour("3f5f8a"),
    parse_colour("cf9c50"),
    parse_colour("efe6d0"),
    parse_colour("6b3d2c"),
)
UNIT_CIRCLE = np.exp(2j * np.pi * np.linspace(0, 1, 160))
_PETAL_POSITIONS = np.linspace(0, 1, 30)
_HALF_PETAL = _PETAL_POSITIONS + 0.36j * np.sin(np.pi * _PETAL_POSITIONS**1.15) ** 0.8 * (
    1 - 0.25 * _PETAL_POSITIONS**4
)
PETAL_OUTLINE = np.nan_to_num(np.concatenate([_HALF_PETAL, _HALF_PETAL[::-1].conj()]))


def _draw_polygon(
    canvas: np.ndarray, outline: np.ndarray, colour: np.ndarray, has_outline: bool = True
) -> None:
    blend_colour(canvas, rasterise_path(canvas.shape, outline), colour)
    if has_outline:
        blend_colour(canvas, rasterise_path(canvas.shape, outline, 2, is_closed=True), INK, 0.75)


def _draw_petal(canvas: np.ndarray, root: complex, extent: complex, colour: np.ndarray) -> None:
    """Shaded in nested bands, from light to dark."""
    for size, depth in ((1, 0.2), (0.86, 0.6), (0.68, 1), (0.42, 1.35)):
        _draw_polygon(
            canvas,
            root + PETAL_OUTLINE * extent * size,
            WHITE + (colour - WHITE) * depth,
            size == 1,
        )


def _draw_lotus(
    canvas: np.ndarray, centre: complex, radius: float, colours: list[np.ndarray]
) -> None:
    for ring, colour in enumerate(colours):
        count, extent = (16 if radius > 150 and ring < 2 else 8), radius * 0.76**ring
        for index in range(count):
            direction = np.exp(2j * np.pi * (index + ring / 2) / count)
            start = 0.42 if count == 16 else 0.1
            _draw_petal(
                canvas,
                centre + direction * extent * start,
                direction * extent * (1 - start),
                colour,
            )
    _draw_polygon(canvas, centre + UNIT_CIRCLE * radius * 0.15, OCHRE)
    for seed in UNIT_CIRCLE[:-1:27] * radius * 0.085:
        _draw_polygon(canvas, centre + seed + UNIT_CIRCLE * radius * 0.02, UMBER, has_outline=False)


def _draw_pearls(canvas: np.ndarray, centres: np.ndarray, radius: float) -> None:
    for centre in centres:
        _draw_polygon(canvas, centre + UNIT_CIRCLE * radius, WHITE)


def draw_ceiling() -> np.ndarray:
    canvas, centre = np.full((768, 1024, 3), RED, np.float32), 512 + 384j
    for left in (0, 904):
        band = np.array([0, 120, 120 + 768j, 768j]) + left
        _draw_polygon(canvas, band, PLASTER)
        for top in range(64, 768, 128):
            _draw_lotus(
                canvas, left + 60 + 1j * top, 54, [GREEN, RED] if top % 256 == 64 else [BLUE, OCHRE]
            )
    for corner in (1 + 1j, 1 - 1j, -1 + 1j, -1 - 1j):
        for angle, colour in ((-0.62, GREEN), (0.62, GREEN), (0, BLUE)):
            _draw_petal(canvas, centre + corner * 378, -corner * 112 * np.exp(1j * angle), colour)
    for radius, colour in ((366, GREEN), (348, UMBER), (314, PLASTER)):
        _draw_polygon(canvas, centre + UNIT_CIRCLE * radius, colour)
    _draw_pearls(canvas, centre + 331 * np.exp(2j * np.pi * np.arange(64) / 64), 10)
    _draw_lotus(canvas, centre, 306, [BLUE, GREEN, RED, OCHRE, GREEN])
    return canvas


def draw_frieze() -> np.ndarray:
    canvas = np.full((600, 1024, 3), PLASTER, np.float32)
    for top, bottom, colour in ((0, 44, RED), (44, 84, UMBER), (84, 104, GREEN)):
        for band in (
            np.array([top, top, bottom, bottom]),
            600 - np.array([top, top, bottom, bottom]),
        ):
            _draw_polygon(canvas, np.array([-9, 1033, 1033, -9]) + 1j * band, colour)
    for row in (64, 536):
        _draw_pearls(canvas, np.arange(16, 1024, 32) + 1j * row, 11)
    x_positions = np.arange(-128, 1152, 3.2)
    stem = x_positions + 1j * (300 + 128 * np.cos(x_positions * np.pi / 256 - np.pi / 2))
    for index in range(4, 396, 8):
        direction = (stem[index + 1] - stem[index]) / abs(stem[index + 1] - stem[index])
        side = 1 if index % 16 == 4 else -1
        _draw_petal(
            canvas, stem[index], direction * np.exp(0.8j * side) * 78, GREEN if side > 0 else OCHRE
        )
    for width, colour in ((15, INK), (11, RED)):
        blend_colour(canvas, rasterise_path(canvas.shape, stem, width), colour)
    for index, left in enumerate(range(128, 1024, 256)):
        colours = [RED, BLUE, OCHRE] if index % 2 else [BLUE, RED, GREEN]
        _draw_lotus(canvas, left + 1j * (376 if index % 2 else 224), 104, colours)
    return canvas


def compute_ribbon_paths() -> list[np.ndarray]:
    """The centre line of each of the canopy's ribbons."""
    x_positions = np.linspace(-40, 1064, 300)
    waves = ((255, 40, 62, 0.4), (370, 56, 83, 4.6), (490, 42, 55, 1.2))
    return [
        x_positions
        + 1j
        * (level + amplitude * np.sin(x_positions / length + phase + np.sin(x_positions / 260) / 2))
        for level, amplitude, length, phase in waves
    ]


def draw_canopy() -> np.ndarray:
    """Aperiodic ribbons, so that only guide strokes can determine a missing section."""
    canvas, rng = np.full((680, 1024, 3), PLASTER, np.float32), np.random.default_rng(2)
    for left in range(32, 1024, 64):
        _draw_petal(canvas, left + 28j, 84j, (BLUE, RED, GREEN, OCHRE)[left // 64 % 4])
    for top, bottom, colour in ((0, 48, UMBER), (640, 689, RED), (626, 640, GREEN)):
        _draw_polygon(
            canvas, np.array([-9, 1033, 1033, -9]) + 1j * np.repeat([top, bottom], 2), colour
        )
    _draw_pearls(canvas, np.arange(16, 1024, 32) + 24j, 11)
    for centre in (*np.arange(90, 1024, 210) + 158j, *np.arange(190, 1024, 215) + 582j):
        colours = [(RED, OCHRE), (BLUE, OCHRE), (GREEN, RED)][rng.integers(3)]
        _draw_lotus(canvas, centre, rng.uniform(32, 40), list(colours))
    for line in compute_ribbon_paths():
        for width, ribbon_colour in ((28, INK), (25, (BLUE + WHITE) / 2), (17, BLUE)):
            blend_colour(canvas, rasterise_path(canvas.shape, line, width), ribbon_colour)
    return canvas


def apply_ageing(canvas: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Add line jitter, paint wear, uneven illumination and plaster grain."""
    rows, columns = np.indices(canvas.shape[:2], np.float32)
    coordinates = [
        axis + 1.1 * generate_noise(canvas.shape, 50, rng, 3) for axis in (columns, rows)
    ]
    canvas = cv2.remap(canvas, *coordinates, cv2.INTER_LINEAR, borderMode=cv2.BORDER_REFLECT)
    wear = np.clip(0.1 + 0.07 * generate_noise(canvas.shape, 90, rng, 6), 0, 1)[..., None]
    illumination = (
        0.95
        + 0.03 * generate_noise(canvas.shape, 260, rng)
        + 0.018 * generate_noise(canvas.shape, 4, rng, 2)
    )
    return (canvas + (PLASTER - canvas) * wear) * illumination[..., None]
