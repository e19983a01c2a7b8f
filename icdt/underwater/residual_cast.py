"""Auto's white balance for the yellow-green cast that the model leaves in green water.

Green water absorbs blue as well as red. The model restores the red, but like many of its training
references only part of the blue.
"""

import math

import numpy as np
import torch
from torch import Tensor

from icdt.underwater.controls import LUMA_WEIGHTS

# The balance fades in as the model's correction lowers log(green / max(red, blue)) by this much.
# A green subject in air is not corrected, so it gets no balance.
GREEN_REDUCTION_RANGE = (0.15, 0.5)
GREEN_TO_RED_RANGE = (0.93, 1.01)  # Below it, the mean colour is brown, and likely to be real.
# A cast tints nearly every pixel, and a yellow subject only its own.
TINTED_QUANTILE, TINTED_BLUE_TO_GREEN_RANGE = 0.75, (0.85, 1.0)
MIN_BLUE_TO_GREEN = 0.88  # of the mean colour: sand and rock are warmer than grey
FULL_RED_GAIN_DEFICIT = 0.1  # the relative blue deficit at which red is raised to equal green
# Channel gains alone would turn white subjects violet, and desaturation alone dulls yellow ones.
DESATURATION_WEIGHT = 0.5


def estimate_cast_matrix(source: Tensor, corrected: Tensor, water_mask: Tensor) -> Tensor:
    """The 3x3 matrix to apply to `corrected`, which is (1, 3, H, W) like its `source`.

    It keeps the mean luma, and is continuous in its inputs, so that a clip does not flicker.
    """
    weights = 1.01 - water_mask  # Open water keeps its colour.
    source_mean, mean = (
        (weights * image.clamp(0.01, 1)).sum(dim=(0, 2, 3)) / weights.sum()
        for image in (source, corrected)
    )
    green_reduction = _compute_green_excess(source_mean) - max(_compute_green_excess(mean), 0)
    red, green, blue = mean.tolist()
    blue_to_green = corrected[:, 2].clamp(min=0.05) / corrected[:, 1].clamp(min=0.05)
    tint = float(blue_to_green.quantile(TINTED_QUANTILE))
    amount = float(
        np.interp(green_reduction, GREEN_REDUCTION_RANGE, (0, 1))
        * np.interp(green / red, GREEN_TO_RED_RANGE, (0, 1))
        * np.interp(tint, TINTED_BLUE_TO_GREEN_RANGE, (1, 0))
    )
    blue_deficit = MIN_BLUE_TO_GREEN * green / blue - 1
    if amount == 0 or blue_deficit <= 0:
        return torch.eye(3)
    red += max(green - red, 0) * min(blue_deficit / FULL_RED_GAIN_DEFICIT, 1)
    target = torch.tensor([red, green, MIN_BLUE_TO_GREEN * green])
    shift = amount * (target * (LUMA_WEIGHTS @ mean) / (LUMA_WEIGHTS @ target) - mean)
    chroma = mean - mean.mean()
    desaturation = shift.outer(chroma) / (chroma @ chroma)
    return torch.eye(3) + (shift / mean).diag().lerp(desaturation, DESATURATION_WEIGHT)


def _compute_green_excess(colour: Tensor) -> float:
    red, green, blue = colour.tolist()
    return math.log(green / max(red, blue))
