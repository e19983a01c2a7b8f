"""A coral reef in its true colours, and as a camera sees it through water."""

import cv2
import numpy as np
from primitives import blend_colour, generate_noise, parse_colour, rasterise_path

SHAPE = (800, 1200)
CORAL_COLOURS = [
    parse_colour(hex_code)
    for hex_code in ("e8743b", "d9486b", "e9b949", "9a62b3", "d98f6a", "8fae5a", "e0523a")
]
UNIT_CIRCLE = np.exp(2j * np.pi * np.linspace(0, 1, 90))


class ReefCanvas:
    """A canvas whose fourth channel is the distance from the camera."""

    def __init__(self, rng: np.random.Generator) -> None:
        self.rng = rng
        rows, columns = np.indices(SHAPE, np.float32)
        depth = (rows / SHAPE[0])[..., None]
        angle = np.arctan2(columns - 380, rows + 420)
        rays = np.interp(angle, np.linspace(-1, 1.3, 70), rng.random(70) ** 2).astype(np.float32)
        rays = cv2.GaussianBlur(rays, (0, 0), 7)[..., None] * np.exp(-3.2 * depth)
        glow = np.exp(-((np.hypot(columns - 400, rows + 80) / 380) ** 2))[..., None]
        self.sea = (
            parse_colour("0b3a78")
            + (parse_colour("2f95d0") - parse_colour("0b3a78")) * (1 - depth) ** 1.4
            + 0.3 * rays
            + 0.42 * glow
        )
        self.pixels = np.dstack([self.sea, np.full(SHAPE, 1.0)]).astype(np.float32)
        self.mottle = 1 + 0.1 * generate_noise(SHAPE, 9, rng, 3)[..., None]

    def draw_shape(
        self, alpha: np.ndarray, colour: np.ndarray, distance: float, roundness: float = 0
    ) -> None:
        """Composite a shape, lit from above as if it were `roundness` pixels deep."""
        left, top, width, height = cv2.boundingRect(alpha)
        box = np.s_[max(0, top - 4) : top + height + 4, max(0, left - 4) : left + width + 4]
        if not width:
            return
        tint = colour[box] if colour.ndim == 3 else colour * np.ones_like(self.mottle[box])
        if roundness:
            relief = cv2.GaussianBlur(alpha[box] / np.float32(255), (0, 0), roundness)
            shading = 0.35 + 0.55 * relief + 1.3 * roundness * np.gradient(relief, axis=0)
            tint = tint * shading[..., None] * self.mottle[box]
        tint = tint + (self.sea[box] - tint) * distance**2
        blend_colour(
            self.pixels[box], alpha[box], np.dstack([tint, np.full(tint.shape[:2], distance)])
        )

    def draw_ground(
        self, level: np.ndarray, colour: np.ndarray, distance: float, roughness: float
    ) -> None:
        ridge = level + roughness * generate_noise((2, SHAPE[1]), 150, self.rng, 5)[0]
        alpha = ((np.arange(SHAPE[0])[:, None] - ridge).clip(0, 1) * 255).astype(np.uint8)
        relief = generate_noise(SHAPE, 70, self.rng, 6)
        patches = np.dstack([generate_noise(SHAPE, 45, self.rng) for _ in range(3)])
        shading = (
            0.85 + 0.09 * roughness * np.gradient(relief, axis=0) + 0.006 * roughness * relief
        ).clip(0.15, 1.5)
        self.draw_shape(
            alpha, colour * shading[..., None] * (1 + 0.003 * roughness * patches), distance
        )

    def draw_branching_coral(
        self, root: complex, size: float, colour: np.ndarray, distance: float, is_fan: bool
    ) -> None:
        alpha = np.zeros(SHAPE, np.uint8)
        tips = [(root, -1j * np.exp(1j * angle)) for angle in (-0.7, 0, 0.7)]
        for level in range(7 if is_fan else 4):
            width = max(1, int(size * (0.028 if is_fan else 0.085) * 0.8**level))
            next_tips = []
            for start, direction in tips:
                step = direction * size * (0.24 if is_fan else 0.3) * 0.85**level
                end = start + step * self.rng.uniform(0.6, 1.3)
                endpoints = [(int(point.real), int(point.imag)) for point in (start, end)]
                cv2.line(alpha, *endpoints, (255,), width, cv2.LINE_AA)
                next_tips += [
                    (end, direction * np.exp(1j * side * self.rng.uniform(0.15, 0.5)))
                    for side in (-1, 1)
                ]
            tips = next_tips
        self.draw_shape(alpha, colour * 1.3, distance, 1.5 if is_fan else size * 0.025)

    def draw_brain_coral(
        self, centre: complex, size: float, colour: np.ndarray, distance: float
    ) -> None:
        folds = np.abs(np.sin(2.2 * generate_noise(SHAPE, size / 5, self.rng, 1)))[..., None]
        dome = centre + size * 0.55 * (UNIT_CIRCLE.real + 0.72j * UNIT_CIRCLE.imag)
        self.draw_shape(
            rasterise_path(SHAPE, dome), colour * (0.6 + 0.6 * folds), distance, size * 0.16
        )

    def draw_fish(
        self, centre: complex, extent: complex, colour: np.ndarray, distance: float, is_banded: bool
    ) -> None:
        def rasterise_outline(outline: np.ndarray) -> np.ndarray:
            return rasterise_path(SHAPE, centre + outline * extent)

        aspect = 0.55 if is_banded else 0.36
        body = rasterise_outline(
            UNIT_CIRCLE.real + 1j * aspect * UNIT_CIRCLE.imag * (1 + 0.25 * UNIT_CIRCLE.real)
        )
        self.draw_shape(
            rasterise_outline(np.array([-0.8, -1.5 - 0.45j, -1.3, -1.5 + 0.45j])),
            colour * 0.9,
            distance,
        )
        self.draw_shape(
            rasterise_outline(np.array([0.4, -0.5 - 1.45j * aspect, -0.7, -0.45 + 1.3j * aspect])),
            colour * 0.75,
            distance,
        )
        self.draw_shape(body, colour * 1.25, distance, abs(extent) * 0.16)
        stripes = ((0.58, "201a18"), (0.3, "ffffff"), (-0.35, "ffffff")) if is_banded else ()
        for position, stripe in stripes:
            band = rasterise_outline(position + 0.1 * UNIT_CIRCLE.real + 0.8j * UNIT_CIRCLE.imag)
            self.draw_shape(np.minimum(body, band), parse_colour(stripe), distance, 2)
        self.draw_shape(
            rasterise_outline(0.7 + 0.06 * UNIT_CIRCLE), parse_colour("101010"), distance
        )


def draw_reef(rng: np.random.Generator, slope: float) -> np.ndarray:
    scene, x_positions = ReefCanvas(rng), np.linspace(-1, 1, SHAPE[1])
    for level, distance, count, size in (
        (430, 0.9, 12, 60),
        (520, 0.68, 14, 90),
        (610, 0.4, 16, 135),
        (750, 0.12, 13, 185),
    ):
        line = level - slope * x_positions * 130 * (0.4 + distance)
        scene.draw_ground(line, parse_colour("94795c"), distance, 22)
        columns, offsets = rng.integers(0, SHAPE[1], count), rng.uniform(15, 90, count)
        for offset, column in sorted(zip(offsets, columns, strict=True)):
            root = column + 1j * (line[column] + offset)
            colour = CORAL_COLOURS[rng.integers(len(CORAL_COLOURS))]
            kind = rng.random()
            if kind < 0.3:
                scene.draw_brain_coral(root, size * rng.uniform(0.6, 1), colour, distance)
            else:
                scene.draw_branching_coral(
                    root, size * rng.uniform(0.7, 1.25), colour, distance, is_fan=kind > 0.72
                )
    for _ in range(46):
        position = rng.normal(600 + 230 * slope, 170) + 1j * rng.normal(250, 65)
        distance = rng.uniform(0.15, 0.75)
        extent = -slope * 24 * (1 - distance) * np.exp(1j * rng.normal(0.1, 0.15))
        scene.draw_fish(position, extent, parse_colour("ff8a30"), distance, False)
    for position, extent in ((600 - 250 * slope + 400j, 58), (600 - 400 * slope + 480j, 42)):
        scene.draw_fish(
            position, slope * extent * np.exp(-0.12j), parse_colour("ffd23a"), 0.1, True
        )
    return cv2.GaussianBlur(scene.pixels, (0, 0), 0.6).clip(0, 1)


def simulate_water(
    scene: np.ndarray, absorption: tuple[float, ...], backscatter: str
) -> np.ndarray:
    path = 1 + 0.8 * scene[..., 3:]
    transmission = np.exp(-0.3 * path)
    return scene[..., :3] * np.exp(-np.array(absorption) * path) * transmission + parse_colour(
        backscatter
    ) * (1 - transmission)
