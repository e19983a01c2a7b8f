"""Synthetic photographs of damaged walls, with exact masks. Tensors are (B, C, H, W)."""

from functools import cache

import torch
import torch.nn.functional as F
from torch import Tensor

from icdt.damage.detector import apply_box_blur
from icdt.datasets.random_tensors import BatchRandom, blur_gaussian, compress_jpeg

OCTAVE_COUNT = 8
LAYER_PROBABILITIES = (0.88, 0.35)  # of a first substrate, and of a second one given the first


class WallRandom(BatchRandom):
    """Upsamples noise by matrix products, as bicubic interpolation would dominate a CPU step."""

    def noise(self, cell_size: int, channels: int = 1) -> Tensor:
        if cell_size == 1:
            return super().noise(1, channels)
        matrix = _build_upsampling_matrix(self.size, cell_size).to(self.device)
        coarse = torch.randn(self.count, channels, len(matrix), len(matrix), device=self.device)
        return 1.2 * matrix.T @ coarse @ matrix

    def generate_octaves(self) -> Tensor:
        return torch.cat([self.noise(2**octave) for octave in range(OCTAVE_COUNT)], dim=1)


@cache
def _build_upsampling_matrix(size: int, cell_size: int) -> Tensor:
    identity = torch.eye(size // cell_size + 3)[None, None]
    matrix = F.interpolate(identity, scale_factor=(1, cell_size), mode="bicubic")
    return matrix[0, 0, :, cell_size : cell_size + size]


def generate_walls(
    paint: Tensor, textures: Tensor, traced_masks: Tensor, random: WallRandom
) -> tuple[Tensor, list[Tensor]]:
    """Walls with up to two substrates, and the mask of the visible part of each substrate."""
    paint = _augment_paint(paint, random)
    colours = [_sample_substrate_colour(random, paint) for _ in LAYER_PROBABILITIES]
    wall, is_present = _add_brushwork(paint, colours[0], random), random.bernoulli(1)
    masks: list[Tensor] = []
    for layer, probability in enumerate(LAYER_PROBABILITIES):
        is_present = is_present & random.bernoulli(probability)
        mask = _generate_damage_mask(random, traced_masks.roll(layer, 0)) & is_present
        coverage = blur_gaussian(mask.float(), random.uniform(0.25, 0.9))
        opacity = (random.uniform(0.7, 1) + 0.15 * random.noise(8)).clamp(0.45, 1)
        substrate = _generate_substrate(random, colours[layer], textures.roll(layer, 0))
        wall = wall.lerp(substrate, coverage * opacity.where(random.bernoulli(0.3), 1))
        # The paint's edge has a shadow on one side and a highlight on the other.
        vertical, horizontal = (coverage.roll(1, axis) - coverage.roll(-1, axis) for axis in (2, 3))
        edge = random.normal(0.8) * vertical + random.normal(0.8) * horizontal
        depth = random.log_uniform(0.04, 0.3) * random.bernoulli(0.6)
        wall = wall * (1 + depth * torch.minimum(edge, 0.4 * edge))
        masks = [*(earlier & ~mask for earlier in masks), mask]
    return _simulate_camera(wall, random), masks


def _augment_paint(paint: Tensor, random: WallRandom) -> Tensor:
    paint = paint.lerp(paint.roll(1, 1), random.normal(0.08, 3))
    paint = (paint * random.uniform(0.75, 1.25)).clamp(0, 1)
    desaturated = paint.lerp(paint.mean(dim=1, keepdim=True), random.uniform(0, 0.6))
    faded = desaturated * random.uniform(0.55, 0.9) + random.uniform(0, 0.3)
    grain = random.log_uniform(0.002, 0.04) * (random.noise(2) + random.noise(16))
    return faded.where(random.bernoulli(0.4), paint) * (1 + grain)


def _add_brushwork(paint: Tensor, colour: Tensor, random: WallRandom) -> Tensor:
    """Smooth strokes and fields of about `colour`, so that colour alone does not imply damage."""
    field = random.noise(64).where(random.bernoulli(0.6), random.noise(32))
    slope = torch.hypot(*torch.gradient(field, dim=(2, 3))) + 1e-4
    distance = (field - random.uniform(0, 1.2)) / slope  # from a contour, in pixels
    half_width = random.log_uniform(1, 7) * (1 + 0.25 * random.noise(32))
    depth = distance.where(random.bernoulli(0.25), half_width - distance.abs())
    coverage = ((depth + 0.25 * random.noise(4)) / random.uniform(1, 3)).clamp(0, 1)
    opacity = (random.uniform(0.75, 1.1) + 0.08 * random.noise(16)).clamp(max=1)
    grain = random.log_uniform(0.01, 0.06) * (random.noise(2) + random.noise(8))
    pigment = colour * (1 + random.normal(0.08) + random.normal(0.02, 3) + grain)
    return paint.lerp(pigment, coverage * opacity * random.bernoulli(0.3))


def _generate_damage_mask(random: WallRandom, traced_masks: Tensor) -> Tensor:
    """Losses, flakes, cracks and the shapes of real damage, in random combinations."""
    octaves, density = random.generate_octaves(), random.noise(64)
    losses = random.fractal(octaves, random.log_uniform(16, 128), random.uniform(0.35, 0.72))
    flakes = random.fractal(octaves.flip(2), random.log_uniform(3, 24), random.uniform(0.3, 0.8))
    flakes = flakes + random.uniform(0.2, 0.9) * density
    ridges = random.fractal(octaves.flip(3), random.log_uniform(48, 128), random.uniform(0.4, 0.55))
    slope = torch.hypot(*torch.gradient(ridges, dim=(2, 3))) + 1e-4
    crack_width = random.log_uniform(0.5, 2) * (1 + 0.4 * octaves[:, 4:5].mT)
    cracks = (ridges.abs() < slope * crack_width) & (density.mT > random.uniform(-0.5, 1))
    traced = apply_box_blur(traced_masks) * (1 + 0.3 * octaves[:, 2:3]) > 0.5
    return (
        (losses > random.uniform(0, 2)) & random.bernoulli(0.6)
        | (flakes > random.uniform(1.2, 2.6)) & random.bernoulli(0.7)
        | cracks & random.bernoulli(0.15)
        | traced & random.bernoulli(0.2)
    )


def _sample_substrate_colour(random: WallRandom, paint: Tensor) -> Tensor:
    """Lime, sand, mud, brick or stone, or a colour near one of the paint's."""
    lightness = random.uniform(0.62, 0.97).where(random.bernoulli(0.5), random.uniform(0.12, 0.65))
    warmth = random.uniform(-0.15, 1).clamp(min=-0.08) * random.uniform(0.1, 0.62)
    green = 1 - warmth * random.uniform(0.3, 0.7)
    tint = torch.cat([torch.ones_like(green), green, 1 - warmth], dim=1) + random.normal(0.02, 3)
    colour = lightness * tint
    paint_colour = paint[..., 8:9, 8:9].lerp(colour, random.uniform(0, 0.6))
    return paint_colour.where(random.bernoulli(0.2), colour)


def _generate_substrate(random: WallRandom, colour: Tensor, texture: Tensor) -> Tensor:
    """Half take their grain from `texture`, a real image."""
    octaves = random.generate_octaves()
    stains = random.fractal(octaves, random.log_uniform(16, 128), random.uniform(0.5, 1.1))
    grain = random.fractal(octaves.mT, random.log_uniform(1.5, 6), random.uniform(0.4, 1.2))
    height = random.fractal(octaves.flip(2), random.log_uniform(3, 24), random.uniform(0.4, 0.8))
    relief, pits = height - height.roll(1, 2), (grain.flip(2) - 1.6).clamp(0, 1)
    shade = random.log_uniform(0.01, 0.14) * stains + random.log_uniform(0.004, 0.08) * grain
    shade = shade + random.log_uniform(0.03, 0.3) * random.bernoulli(0.4) * relief
    shade = shade - random.uniform(-0.3, 0.7) * random.bernoulli(0.4) * pits

    texture = texture - texture.mean(dim=(2, 3), keepdim=True)
    texture = texture.lerp(texture.mean(dim=1, keepdim=True), random.uniform(0.5, 1))
    gain = random.log_uniform(0.03, 0.25) / (texture.std(dim=(1, 2, 3), keepdim=True) + 0.01)
    shade = (gain * texture + 0.3 * shade).where(random.bernoulli(0.5), shade)
    return colour * (1 + shade) + random.log_uniform(0.002, 0.02) * random.noise(16, 3)


def _simulate_camera(wall: Tensor, random: WallRandom) -> Tensor:
    lighting = 1 + random.normal(0.03, 3) + random.uniform(0, 0.1) * random.noise(128)
    wall = wall * lighting * random.log_uniform(0.75, 1.15)
    wall = blur_gaussian(wall, random.log_uniform(0.2, 1))
    wall = (wall + random.log_uniform(0.001, 0.012) * random.noise(1)).clamp(0, 1)
    compressed = compress_jpeg(wall, random.log_uniform(1, 12) / 255).clamp(0, 1)
    return compressed.where(random.bernoulli(0.85), wall)
