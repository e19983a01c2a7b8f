"""Remove the veil of distant subjects with a dark-channel prior, folded into the colour grid."""

import torch
import torch.nn.functional as F
from torch import Tensor

from icdt.underwater.grid import GRID_SIZE, apply_grid

VEIL_WINDOW_STD = 1.5  # in cells; a narrower window would draw halos around dark subjects
MAX_VEIL, SAND_LIGHTNESS = 0.35, 0.75  # A dark channel between these is less and less like haze.
AIRLIGHT = 0.7  # the lightness of the veil at infinite distance
OPEN_WATER_EXEMPTION = 0.7  # Open water has only noise to reveal.
MEAN_RETENTION = 0.55  # the fraction of the local darkening that is restored
CHROMA_EXPONENT = 0.2  # The full gain on chroma would amplify the remaining cast.
AUTO_VEIL_RANGE = (0.06, 0.24)  # the typical veils at which Auto starts and saturates
MAX_AUTO_DEHAZE = 0.8


def apply_dehaze(grid: Tensor, point_samples: Tensor, water_mask: Tensor, amount: float) -> Tensor:
    """`grid`, followed in each cell by a scaling of lightness and of chroma, which keeps hue."""
    colours = apply_grid(grid, point_samples).clamp(0, 1)
    exemption = OPEN_WATER_EXEMPTION * F.adaptive_avg_pool2d(water_mask, GRID_SIZE)
    veil = _blur_cells(_estimate_veil(colours) * (1 - exemption))
    gain = 1 / (1 - amount * veil / AIRLIGHT)
    mean = _blur_cells(F.adaptive_avg_pool2d(colours.mean(dim=1, keepdim=True), GRID_SIZE))
    pivot = AIRLIGHT + MEAN_RETENTION * (mean - AIRLIGHT)
    matrices = grid.unflatten(1, (3, 4))
    lightness = matrices.mean(dim=1, keepdim=True)
    result = gain * lightness + gain**CHROMA_EXPONENT * (matrices - lightness)
    result[:, :, 3] += (1 - gain) * pivot
    return result.flatten(1, 2)


def estimate_dehaze(grid: Tensor, point_samples: Tensor) -> float:
    """Auto's `dehaze`: 0 if a third of the picture already has deep shadows."""
    veil = _estimate_veil(apply_grid(grid, point_samples).clamp(0, 1)).quantile(0.35)
    low, high = AUTO_VEIL_RANGE
    return round(MAX_AUTO_DEHAZE * float(((veil - low) / (high - low)).clamp(0, 1)), 2)


def _estimate_veil(colours: Tensor) -> Tensor:
    """The darkest value near each cell. Lightness is mixed in, since water has almost no red."""
    dark = (colours.amin(dim=1, keepdim=True) + colours.mean(dim=1, keepdim=True)) / 2
    dark = -F.max_pool2d(F.adaptive_max_pool2d(-dark, GRID_SIZE), 3, stride=1, padding=1)
    haze_weight = (1.5 * (SAND_LIGHTNESS - dark) / (SAND_LIGHTNESS - MAX_VEIL)).clamp(0, 1)
    return dark.clamp(max=MAX_VEIL) * haze_weight


def _blur_cells(cells: Tensor) -> Tensor:
    indices = torch.arange(GRID_SIZE)
    weights = torch.softmax(-0.5 * ((indices[:, None] - indices) / VEIL_WINDOW_STD) ** 2, dim=1)
    return weights @ cells @ weights.T
