"""Apply the user's `StyleOptions` to the model's correction."""

import torch
from torch import Tensor

from icdt.settings import StyleOptions
from icdt.underwater.colour_transform import ColourTransform
from icdt.underwater.grid import apply_grid, compose_with_matrix, create_identity_grid, fit_grid
from icdt.underwater.tone_curve import ToneCurve, invert_lift

# Logarithms of the gains at a control's maximum.
WARMTH_LOG_GAINS = torch.tensor([0.16, 0.02, -0.16])
TINT_LOG_GAINS = torch.tensor([0.07, -0.1, 0.07])
MAX_BALANCE = 2
GAMMA, MID_GREY = 2.2, 0.45
MAX_LIFT = 0.95  # At 1, the curve would be flat at white.
# Curve coefficients at a control's maximum, and the bounds within which the curve is monotonic.
TONE_COMPRESSION, TONE_EXPANSION = 1.4, 0.9
MAX_TONE_COMPRESSION, MAX_TONE_EXPANSION = 1.5, 0.95
MAX_SATURATION_BOOST = 0.8
LUMA_WEIGHTS = torch.tensor([0.3, 0.59, 0.11])
ADDED_WATER_FRACTION = 0.7  # of the water's original colour, added at water=1


def apply_style(
    grid: Tensor, image: Tensor, water_mask: Tensor, style: StyleOptions
) -> ColourTransform:
    """`grid` is the correction of `image`, and `water_mask` is where that shows open water."""
    if style.water:
        grid = grid + _compute_water_adjustment(grid, image, water_mask, style.water)
    gains = torch.exp(WARMTH_LOG_GAINS * style.warmth + TINT_LOG_GAINS * style.tint)
    gain, lift = _compute_gain_and_lift(style.exposure)
    balance = torch.eye(3) + _compute_balance(style, gain)[:, None] / 3
    grid = compose_with_matrix(grid, gain * gains.diag() @ balance)
    grid = create_identity_grid().lerp(grid, style.strength)
    if style.saturation:  # Last, so that the eyedropper's point stays grey.
        change = style.strength * style.saturation
        factor = max(0, 1 + min(change, MAX_SATURATION_BOOST * change))
        grid = compose_with_matrix(grid, LUMA_WEIGHTS.lerp(torch.eye(3), factor))
    lift = min(style.strength * lift, MAX_LIFT)
    shadows = _scale_tone_control(style.strength * style.shadows)
    highlights = -_scale_tone_control(-style.strength * style.highlights)
    return ColourTransform(grid, ToneCurve(lift, shadows, min(highlights, highlights * (1 - lift))))


def _scale_tone_control(amount: float) -> float:
    """A positive `amount` moves tones towards mid-grey, and a negative one away from it."""
    if amount > 0:
        return min(TONE_COMPRESSION * amount, MAX_TONE_COMPRESSION)
    return max(TONE_EXPANSION * amount, -MAX_TONE_EXPANSION)


def _compute_balance(style: StyleOptions, gain: float) -> Tensor:
    """The colour to add, per unit of lightness, so that the eyedropper's point is grey.

    The point's remaining cast depends on the strength, so the balance is solved for each strength
    from the one at which the point was picked. Below that, it fades out with the correction. Colour
    is added in proportion to lightness, because no gain restores a channel that is zero.
    """
    if not any(style.balance):
        return torch.zeros(3)
    *colours, min_strength = style.balance
    original, corrected = torch.tensor(colours).view(2, 3)
    strength = max(style.strength, min_strength)
    result = original.lerp(gain * corrected, strength)
    lightness = (strength * gain * corrected).mean().clamp(min=0.01)
    return ((result.clamp(0, 1).mean() - result) / lightness).clamp(-MAX_BALANCE, MAX_BALANCE)


def _compute_gain_and_lift(stops: float) -> tuple[float, float]:
    """A gain and a lift that move mid-grey by `stops`. The lift avoids clipping highlights."""
    total_gain = 2 ** (stops / GAMMA)
    lift = min(max((total_gain - 1) / (1 - MID_GREY), 0), MAX_LIFT)
    gain = float(invert_lift(torch.tensor(total_gain * MID_GREY), lift)) / MID_GREY if stops else 1
    return gain, lift


def _compute_water_adjustment(grid: Tensor, image: Tensor, mask: Tensor, amount: float) -> Tensor:
    """A positive `amount` adds the water's original chroma; a negative one desaturates it."""
    colours = ADDED_WATER_FRACTION * image if amount > 0 else apply_grid(grid, image).clamp(0, 1)
    delta = mask * amount * (colours - colours.mean(dim=1, keepdim=True))
    return fit_grid(image, image + delta, suppress_noise=True) - create_identity_grid()
