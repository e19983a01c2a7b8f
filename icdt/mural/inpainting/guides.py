"""Keep the guides of a wide region from showing as stripes or a glow."""

import cv2
import numpy as np
from torch import Tensor

from icdt.geometry import Box
from icdt.media.colour.spaces import get_colour_space
from icdt.media.image import Colours, to_colours
from icdt.mural.inpainting.compositor import FillCompositor
from icdt.mural.inpainting.window_batch import WindowBatch, prefill_holes

# A guide is transparent below the first colour difference, where it would show as a stripe in
# paint of its own colour, and opaque above the second.
OPACITY_DIFFERENCES = (0.1, 0.22)
DIFFERENCE_SIGMA, GRAIN_SIGMA, EDGE_SIGMA = 4.0, 1.5, 0.6
MAX_GRAIN_AMPLITUDE = 0.05
# A pixel takes none of a guide's colour below the first fraction, and all of it above the second.
GLOW_FRACTIONS = (0.6, 0.9)
MIN_GLOW_DIFFERENCE = 0.15  # A guide that is closer to the unguided estimate has no visible glow.


def remove_glow(window_batch: WindowBatch, guided: Tensor, unguided: Tensor) -> Tensor:
    """Threshold the fraction of the guides' colour that the `guided` estimate has spread."""
    direction = prefill_holes(window_batch.guides[:, :3], 1 - window_batch.guide_mask) - unguided
    squared_norm = direction.square().sum(dim=1, keepdim=True)
    fraction = ((guided - unguided) * direction).sum(dim=1, keepdim=True) / (squared_norm + 1e-6)
    low, high = GLOW_FRACTIONS
    change = ((fraction - low) / (high - low)).clamp(0, 1) - fraction.clamp(0, 1)
    weight = squared_norm / (squared_norm + MIN_GLOW_DIFFERENCE**2)
    return guided + change * weight * direction


def composite_guides(compositor: FillCompositor, box: Box, colours: Colours) -> Colours:
    """Paint the guides that the native `colours` over `box` do not already follow."""
    guides, image = compositor.constraints.guides, compositor.composite.image
    if not guides or not (strokes := guides.crop_values(box)).any():
        return colours

    def blur_layer(layer: np.ndarray, sigma: float) -> np.ndarray:
        return np.atleast_3d(cv2.GaussianBlur(layer, (0, 0), sigma))

    stroke_mask = to_colours(strokes[..., 3:])
    guide_colours = get_colour_space(image.metadata.icc).from_srgb(to_colours(strokes[..., :3]))
    if image.is_grey:
        guide_colours = guide_colours.mean(axis=2, keepdims=True)
    offsets = (guide_colours - colours) * stroke_mask
    mean_offsets = blur_layer(offsets, GRAIN_SIGMA) / (blur_layer(stroke_mask, GRAIN_SIGMA) + 1e-6)
    differences = np.abs(mean_offsets).max(axis=2, keepdims=True) * stroke_mask
    differences = blur_layer(differences, DIFFERENCE_SIGMA)
    differences /= blur_layer(stroke_mask, DIFFERENCE_SIGMA) + 1e-6
    opacity = np.interp(differences, OPACITY_DIFFERENCES, (0, 1)).astype(np.float32) * stroke_mask
    grain = colours - blur_layer(colours, GRAIN_SIGMA)
    painted = guide_colours + grain.clip(-MAX_GRAIN_AMPLITUDE, MAX_GRAIN_AMPLITUDE)
    return colours + blur_layer((painted - colours) * opacity, EDGE_SIGMA)
