"""Measure what makes a patch a figure: colours or lines that the paint around a hole lacks."""

import torch
import torch.nn.functional as F
from torch import Tensor

from icdt.models.blocks import apply_low_pass
from icdt.mural.inpainting.window_batch import prefill_holes

LINE_WEIGHT = 0.7  # relative to chroma
CONTEXT_RADIUS = 4
TOLERANCE = 0.035


def compute_salience(image: Tensor) -> Tensor:
    """Return (1, 5, H, W): both signs of two chroma axes, and the strength of lines."""
    red, green, blue = image.split(1, dim=1)
    chroma = torch.cat([red - green, (red + green) / 2 - blue], dim=1)
    lines = compute_line_strength(image.mean(dim=1, keepdim=True))
    return torch.cat([chroma, -chroma, LINE_WEIGHT * lines], dim=1)


def compute_line_strength(grey: Tensor) -> Tensor:
    """Return the anisotropy of the structure tensor, which is low in grain."""
    height, width = grey.shape[2:]  # The low-pass filter needs them even.
    padded = F.pad(grey, (1, 1 + width % 2, 1, 1 + height % 2), mode="replicate")
    dx = (padded[..., 1:-1, 2:] - padded[..., 1:-1, :-2]) / 2
    dy = (padded[..., 2:, 1:-1] - padded[..., :-2, 1:-1]) / 2
    anisotropy = apply_low_pass(torch.cat([dx * dx - dy * dy, 2 * dx * dy], dim=1), 2)
    return anisotropy[..., :height, :width].square().sum(dim=1, keepdim=True).sqrt().sqrt()


def compute_salience_limits(image: Tensor, hole_mask: Tensor) -> Tensor:
    """Return the salience that known pixels near the hole, or the estimate in it, support."""
    salience = compute_salience(image)
    size = 2 * CONTEXT_RADIUS + 1
    maxima = compute_window_maxima(F.pad(salience, (CONTEXT_RADIUS,) * 4, mode="replicate"), size)
    return prefill_holes(maxima, hole_mask).maximum(maxima) + TOLERANCE


def compute_window_maxima(layers: Tensor, size: int) -> Tensor:
    return layers.unfold(2, size, 1).amax(dim=4).unfold(3, size, 1).amax(dim=4)
