"""Synthetic backscatter for batches (B, 3, H, W) of sRGB colours from 0 to 1."""

import math

import torch
from torch import Tensor

from icdt.datasets.random_tensors import BatchRandom, blur_gaussian, compress_jpeg

# For each size class: the minimum and maximum radius in pixels, and the maximum count per crop.
PARTICLE_SIZES = ((0.5, 3.5, 56), (2.5, 9.0, 14), (6.0, 22.0, 7))


def draw_particles(
    random: BatchRandom, low: float, high: float, count: int, peak_opacity: Tensor
) -> Tensor:
    """(B, 1, H, W): the summed opacity of up to `count` ellipses, some with a bright rim."""
    reach, device = math.ceil(1.3 * high + 1), random.device
    offsets = torch.arange(-reach, reach + 1, device=device)
    rows, columns = (random.uniform(0, random.size, count) for _ in range(2))
    down, across = offsets[:, None] - rows % 1 + 0.5, offsets - columns % 1 + 0.5
    angle, radius = random.uniform(0, math.pi, count), random.log_uniform(low, high, count)
    aspect = 1 - random.uniform(0, 0.75) * random.uniform(0, 1, count)
    major = down * angle.cos() + across * angle.sin()
    minor = (across * angle.cos() - down * angle.sin()) / aspect
    # An aperture's blades make large discs polygonal.
    corners = (random.uniform(5, 9).floor() * torch.atan2(minor, major)).cos()
    distance = torch.hypot(major, minor) * (1 + 0.04 * random.bernoulli(0.2) * corners)
    softness = random.log_uniform(0.03, 1) * random.uniform(0.5, 1.3, count) * radius
    softness = softness.clamp(max=radius) + random.uniform(0.3, 1.2)
    opacity = ((radius - distance) / softness + 0.3).clamp(0, 1)
    opacity = opacity.lerp(opacity**2 * (3 - 2 * opacity), random.uniform(0, 1))
    hollow = random.uniform(0, 0.6, count) * (
        random.uniform(0, 1, count) < random.uniform(-0.3, 0.8)
    )
    rim_width = radius * random.uniform(0.08, 0.35, count) + 0.5
    opacity = opacity * (1 - hollow * ((radius - distance) / rim_width - 1).clamp(0, 1))
    strength = peak_opacity * random.uniform(0.25, 1, count) * min(1, 3.2 / high**0.5)
    is_present = random.uniform(0, 1, count) < random.uniform(0.02, 1)
    side = random.size + 2 * reach + 1
    index = (rows.long() + reach + offsets[:, None]) * side + columns.long() + reach + offsets
    canvas = torch.zeros(random.count, side * side, device=device)
    canvas.scatter_add_(1, index.flatten(1), (opacity * strength * is_present).flatten(1))
    return canvas.view(-1, 1, side, side)[..., reach : -reach - 1, reach : -reach - 1]


def add_particles(clean: Tensor, random: BatchRandom) -> tuple[Tensor, Tensor]:
    """A photo with particles, and the same without. Both have the same noise and compression."""
    water = clean.mean(dim=(2, 3), keepdim=True)
    water = water / water.amax(dim=1, keepdim=True).clamp(min=0.05)
    has_particles, is_added = ~random.bernoulli(0.12), random.bernoulli(0.35)
    is_faint = random.bernoulli(0.4)
    whiteness, degraded = random.uniform(0, 1.6), clean
    for (low, high, count), probability in zip(PARTICLE_SIZES, (0.9, 0.65, 0.6), strict=True):
        peak_opacity = torch.where(is_faint, random.log_uniform(0.08, 0.6), random.uniform(0.35, 1))
        opacity = draw_particles(random, low, high, count, peak_opacity)
        opacity = opacity * random.bernoulli(probability) * has_particles
        opacity = opacity * (1 + random.uniform(-0.1, 0.12).clamp(min=0) * random.noise(2))
        colour = water.lerp(torch.ones_like(water), (whiteness + random.normal(0.15)).clamp(0, 1))
        colour = colour * (1 + random.normal(0.03, 3))
        light = torch.where(is_added, 0.8 * colour, (colour - degraded).clamp(min=-0.02))
        degraded = degraded + opacity.clamp(0, 1) * light
    noise = random.uniform(-0.01, 0.012).clamp(min=0) * random.noise(1)
    step, is_compressed = random.log_uniform(1, 10) / 255, random.bernoulli(0.45)
    degraded, clean = ((each + noise).clamp(0, 1) for each in (degraded, clean))
    pair = (
        torch.where(is_compressed, compress_jpeg(each, step), each) for each in (degraded, clean)
    )
    degraded, clean = ((each.clamp(0, 1) * 255).round() / 255 for each in pair)
    return degraded, clean


def augment_scene(image: Tensor, random: BatchRandom) -> Tensor:
    """Vary the haze, exposure and blur, so that pictures taken in air resemble dive photos."""
    transmission = random.uniform(0.35, 1.3).clamp(max=1)
    water = random.uniform(0.05, 0.7, 3)
    water[:, :1] *= 0.4
    hazy = water.lerp(image * random.uniform(0.7, 1.1, 3), transmission) * random.uniform(0.5, 1.15)
    image = torch.where(random.bernoulli(0.5), hazy, image)
    return blur_gaussian(image, random.uniform(-0.8, 1).clamp(min=0.1)).clamp(0, 1)
