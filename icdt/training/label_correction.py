"""Correct the colour artefacts of training targets. Images are (B, 3, H, W) in [0, 1]."""

import torch
from torch import Tensor

RED_DEFICIT_RATIO = 0.25  # red is deficient below this fraction of green or blue
DRAFT_WEIGHT = 0.7
MIN_BLUE_FRACTION = 0.65
SHADOW_THRESHOLD = 0.55
MAX_PINK_CORRECTION = 0.08


def remove_colour_cast(
    photos: Tensor, references: Tensor, drafts: Tensor, water_mask: Tensor
) -> Tensor:
    """Move the chroma of `references` towards `drafts` for photos that have almost no red."""
    red, green, blue = photos.mean(dim=(2, 3), keepdim=True).split(1, dim=1)
    red_deficit = (2 - 2 * red / (RED_DEFICIT_RATIO * green.maximum(blue) + 1e-3)).clamp(0, 1)
    weight = DRAFT_WEIGHT * red_deficit * (1 - water_mask)
    return references + weight * _compute_chroma(drafts - references)


def preserve_blue_water(photos: Tensor, references: Tensor, water_mask: Tensor) -> Tensor:
    """Blue open water retains at least MIN_BLUE_FRACTION of its chroma."""
    red, green, blue = photos.split(1, dim=1)
    is_blue = (8 * (blue - green) / (green + 0.05)).clamp(0, 1)
    reference_blue = (references[:, 2:] - references[:, :1]).clamp(min=0)
    blue_deficit = (MIN_BLUE_FRACTION - reference_blue / (blue - red).clamp(min=0.01)).clamp(min=0)
    return references + water_mask * is_blue * blue_deficit * _compute_chroma(photos)


def remove_overshoot(photos: Tensor, references: Tensor) -> Tensor:
    """Remove chroma opposite to the water's cast, for which `photos` give no evidence.

    It appears as violet and maroon shadows, and as pink rock.
    """
    cast = _compute_chroma(photos).mean(dim=(2, 3), keepdim=True)
    direction = cast / (_compute_norm(cast) + 1e-3)
    projection = (photos * direction).sum(dim=1, keepdim=True)
    expected = _to_grey(photos) * _compute_mean(projection) / (_compute_mean(photos) + 1e-3)
    # A red coral has less cast than its surroundings; a grey rock has the same.
    evidence = ((0.8 * expected - projection) / (0.4 * expected + 0.02)).clamp(0, 1)
    is_warm = ((references[:, :1] - references[:, 2:]) * 10 + 0.5).clamp(0, 1)
    cast_weight = (1 - evidence * is_warm) * (_compute_mean(projection) * 15).clamp(0, 1)
    chroma = _compute_chroma(references)
    overshoot = -(chroma * direction).sum(dim=1, keepdim=True) / (_compute_norm(chroma) + 0.01)
    shadow_weight = (2 * (1 - _to_grey(references) / SHADOW_THRESHOLD)).clamp(0, 1)
    references = references - chroma * (1.3 * overshoot).clamp(0, 1) * shadow_weight * cast_weight
    is_green = (15 * (cast[:, 1:2] - cast[:, 2:]) - 1).clamp(0, 1)
    chroma = _compute_chroma(references)
    indigo = (1.5 * chroma[:, 2:] / (_compute_norm(chroma) + 0.01)).clamp(0, 1)
    references = references - chroma * indigo * shadow_weight * is_green
    red, green, blue = references.split(1, dim=1)
    pink = torch.minimum((red + blue) / 2 - green, red - green + 0.03).clamp(0, MAX_PINK_CORRECTION)
    green_direction = references.new_tensor([-1 / 3, 2 / 3, -1 / 3])[:, None, None]
    return (references + green_direction * pink * cast_weight).clamp(0, 1)


def compute_violet_excess(images: Tensor) -> Tensor:
    """By how much both red and blue exceed green."""
    red, green, blue = images.clamp(0, 1).unbind(dim=1)
    return (torch.minimum(red, blue) - green).clamp(min=0)


def _to_grey(images: Tensor) -> Tensor:
    return images.mean(dim=1, keepdim=True)


def _compute_chroma(images: Tensor) -> Tensor:
    return images - _to_grey(images)


def _compute_norm(colours: Tensor) -> Tensor:
    return colours.square().sum(dim=1, keepdim=True).sqrt()


def _compute_mean(images: Tensor) -> Tensor:
    return images.mean(dim=(1, 2, 3), keepdim=True)
