"""Binarise a mask image, in whatever colours it was painted."""

from typing import Any

import cv2
import numpy as np
from numpy.typing import NDArray

from icdt.errors import InputError
from icdt.media.image import Mask, Pixels, RasterImage, get_max_value

IntensityMap = NDArray[Any]  # (H, W): how far each pixel is from the background

MAX_MID_TONE_FRACTION = 0.35
MAX_DISCRETE_LEVELS = 8  # A lossless mask with no more has neither noise nor soft edges.
RINGING_RADIUS = 16  # pixels: how far a JPEG's ringing reaches from a mark


def binarise_mask(image: RasterImage, name: str, invert: bool) -> Mask:
    """Select what differs from the background: transparency, black, or the dominant colour."""
    alpha, pixels = image.alpha, image.pixels
    is_lossy = "JPEG" in image.metadata.encoder_options
    if alpha is not None and alpha.min() <= alpha.max() // 2 < alpha.max():
        return _binarise_alpha(pixels, alpha, name) ^ invert
    brightness = _compute_channel_max(pixels)
    min_level, max_level = int(brightness.min()), int(brightness.max())
    is_achromatic = (
        image.is_grey or (brightness - _compute_channel_min(pixels)).max() <= max_level // 8
    )
    # White is damage even where it is dominant.
    if is_achromatic and min_level <= max_level // 4 < max_level:
        return _threshold_levels(
            max_level - brightness if invert else brightness - min_level, name, is_lossy
        )

    image_median, border_median = (
        np.median(samples, axis=0).astype(int)
        for samples in (_subsample_pixels(pixels), _get_border_pixels(pixels))
    )
    background = min(image_median, border_median, key=max)
    distance = _compute_channel_max(cv2.absdiff(pixels, (*background.tolist(), 0)))  # type: ignore[call-overload]
    if not distance.any():
        return np.full(image.shape, (max_level > 0) ^ invert)
    mask = _threshold_levels(distance, name, is_lossy)
    is_black = max(background) <= max_level // 8
    is_white = min(background) >= max_level - max_level // 4
    has_black = cv2.dilate(brightness, np.ones((3, 3), np.uint8)).min() <= max_level // 8
    medians_match = np.abs(image_median - border_median).max() <= max_level // 8
    if not (is_black or (medians_match and (is_white or not has_black))):
        raise _create_ambiguity_error(name)
    return mask ^ (invert and not is_white)  # On white, the marks are the dark part already.


def _binarise_alpha(pixels: Pixels, alpha: IntensityMap, name: str) -> Mask:
    mask = _threshold_levels(alpha - alpha.min(), name, is_lossy=False)
    opaque_pixels = _subsample_pixels(pixels)[_subsample_pixels(alpha) > alpha.max() // 2]
    # The opaque part may be a whole mask, or an image, with a little of it erased.
    if (
        mask.mean() > 0.5
        and opaque_pixels.size
        and np.ptp(opaque_pixels, axis=0).max() > get_max_value(opaque_pixels.dtype) // 4
    ):
        raise _create_ambiguity_error(name)
    return mask


def _threshold_levels(levels: IntensityMap, name: str, is_lossy: bool) -> Mask:
    """Threshold each stroke's soft edge at half of that stroke's level."""
    max_level = int(levels.max())
    histogram = cv2.calcHist([levels], [0], None, [max_level + 1], [0, max_level + 1]).ravel()
    if not is_lossy and np.count_nonzero(histogram) <= MAX_DISCRETE_LEVELS:
        return levels > 0
    noise_level = max_level // 10
    # The three most frequent levels may be flat colours.
    mid_tones = np.sort(histogram[noise_level + 1 : max_level - max_level // 5])[:-3]
    if mid_tones.sum() > MAX_MID_TONE_FRACTION * levels.size:
        raise InputError(f"{name} looks like a picture, not a mask: use white on black.")
    mask = levels > max_level // 2
    is_flat = cv2.morphologyEx(levels, cv2.MORPH_GRADIENT, np.ones((5, 5), np.uint8)) == 0
    while (faint_mask := (levels > noise_level) & ~mask & (is_flat | ~_dilate_mask(mask))).any():
        bright_mask = levels > max(noise_level, levels[faint_mask].max() // 2)
        mask |= bright_mask & _dilate_mask(faint_mask & bright_mask)
    return mask


def _dilate_mask(mask: Mask) -> Mask:
    return cv2.dilate(mask.view(np.uint8), np.ones((2 * RINGING_RADIUS + 1,) * 2, np.uint8)).view(
        bool
    )


def _create_ambiguity_error(name: str) -> InputError:
    return InputError(
        f"{name} is ambiguous, as more than one colour could be its background: "
        "save the damage as white on black."
    )


def _compute_channel_max(pixels: Pixels) -> IntensityMap:
    return np.maximum(np.maximum(pixels[..., 0], pixels[..., 1]), pixels[..., 2])


def _compute_channel_min(pixels: Pixels) -> IntensityMap:
    return np.minimum(np.minimum(pixels[..., 0], pixels[..., 1]), pixels[..., 2])


def _subsample_pixels(values: NDArray[Any]) -> NDArray[Any]:
    stride = 1 + max(values.shape) // 512
    return values[::stride, ::stride].reshape(-1, *values.shape[2:])


def _get_border_pixels(pixels: Pixels) -> NDArray[Any]:
    return np.concatenate([pixels[0], pixels[-1], pixels[:, 0], pixels[:, -1]])
