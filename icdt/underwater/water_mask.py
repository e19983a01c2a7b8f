"""Segment open water with a heuristic on smoothness and colour, without the model."""

import torch
import torch.nn.functional as F
from torch import Tensor

MAX_WATER_DETAIL = 0.014  # relative to the image's contrast
CHROMATICITY_STD = 0.07  # around the water's mean chromaticity
MIN_WATER_WEIGHT = 0.012  # Smooth areas with a lower weight count as sand or rock.


def estimate_water_mask(images: Tensor) -> Tensor:
    """(B, 3, 64, 64) -> (B, 1, 64, 64), from 0 to 1.

    Smooth, cool areas give the water's colour, the higher ones most. Water is then whatever is
    fairly smooth and has that colour.
    """
    grey = images[:, 1:].mean(dim=1, keepdim=True)
    detail = _apply_box_blur((grey - _apply_box_blur(grey, 3)).abs(), 5)
    relative_detail = detail / (MAX_WATER_DETAIL * (grey.std(dim=(2, 3), keepdim=True) + 0.02))
    chromaticity = (images + 0.02) / (images + 0.02).sum(dim=1, keepdim=True)
    cool_weight = ((1 / 3 - chromaticity[:, :1]) * 20).clamp(0, 1)
    height_weight = torch.linspace(1, 0, images.shape[2], device=images.device)[:, None]
    confidence = torch.exp(-(relative_detail**2)) * cool_weight * height_weight**2
    mean_confidence = confidence.mean(dim=(2, 3), keepdim=True) + 1e-9
    water_chromaticity = (confidence * chromaticity).mean((2, 3), keepdim=True) / mean_confidence
    distance = ((chromaticity - water_chromaticity) ** 2).sum(1, keepdim=True) / CHROMATICITY_STD**2
    similarity = torch.exp(-distance - (relative_detail / 3.5) ** 2) * cool_weight
    water_weight = (mean_confidence / MIN_WATER_WEIGHT).clamp(max=1)
    return _apply_box_blur((1.5 * similarity).clamp(max=1), 3) * water_weight


def _apply_box_blur(planes: Tensor, kernel_size: int) -> Tensor:
    return F.avg_pool2d(F.pad(planes, (kernel_size // 2,) * 4, "replicate"), kernel_size, stride=1)
