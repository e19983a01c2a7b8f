"""Bound the change in an HDR photo's mean luminance, as `media.hdr` does for video."""

from dataclasses import replace

import numpy as np
from torch import Tensor

from icdt.media.colour.spaces import ColourSpace
from icdt.media.colour.transfer_functions import decode_hdr
from icdt.media.image import to_colours, to_pixels
from icdt.underwater.colour_transform import ColourTransform
from icdt.underwater.gamut import get_converter

LUMA_2020 = (0.2627, 0.678, 0.0593)
MAX_LOG_GAIN, BISECTION_STEPS = 6.0, 12


def limit_exposure(
    transform: ColourTransform, points: Tensor, space: ColourSpace, transfer: int, stops: float
) -> ColourTransform:
    """`points` sample the photo's sRGB view. The user's exposure, `stops`, moves the bounds."""
    # Imported here, so that other photos do not load FFmpeg.
    from icdt.media.colour.hdr import MAX_LUMINANCE_GAIN, MIN_LUMINANCE_GAIN

    converter = get_converter(space, np.dtype(np.uint16))

    def measure_luminance(image: Tensor) -> float:
        native = converter.from_srgb(to_pixels(image[0].movedim(0, 2).numpy(), np.uint16))
        return float((decode_hdr(to_colours(native), transfer) @ LUMA_2020).mean())

    def scale_transform(log_gain: float) -> ColourTransform:
        return replace(transform, grid=transform.grid * 2**log_gain)

    reference = measure_luminance(points) * 2**stops
    luminance = measure_luminance(transform.apply_to_tensor(points))
    target = min(max(luminance, reference * MIN_LUMINANCE_GAIN), reference * MAX_LUMINANCE_GAIN)
    if target == luminance:
        return transform
    low, high = (0.0, MAX_LOG_GAIN) if luminance < target else (-MAX_LOG_GAIN, 0.0)
    for _ in range(BISECTION_STEPS):
        middle = (low + high) / 2
        is_too_dark = measure_luminance(scale_transform(middle).apply_to_tensor(points)) < target
        low, high = (middle, high) if is_too_dark else (low, middle)
    return scale_transform((low + high) / 2)
