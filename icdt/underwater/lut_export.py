"""A correction as a LUT for video editors, with its approximation error."""

from collections.abc import Sequence
from pathlib import Path

import cv2
import numpy as np
import torch

from icdt.media.colour.lut import apply_lut, fit_lut, write_cube_file
from icdt.media.image import Pixels, to_colours

IMAGE_SAMPLE_SIZE, FRAME_SAMPLE_SIZE, SAMPLED_FRAME_COUNT = 256, 96, 24


def subsample_pixels(pixels: Pixels, size: int) -> Pixels:
    """A uniform sample, on which a `ColourTransform` acts as on the whole image."""
    return cv2.resize(pixels, (size, size), interpolation=cv2.INTER_NEAREST_EXACT)


def export_lut(
    input_samples: Sequence[Pixels], output_samples: Sequence[Pixels], path: Path
) -> str:
    """Fit on half of the samples, and return a message with the error on the other half."""
    source, target = (
        torch.from_numpy(to_colours(np.stack(samples))).reshape(-1, 3)
        for samples in (input_samples, output_samples)
    )
    table = fit_lut(source[::2], target[::2])
    error = 255 * (apply_lut(table, source[1::2]) - target[1::2])
    psnr = 20 * torch.log10(255 / error.square().mean().sqrt().clamp(min=0.01))
    accuracy_message = (
        f"The LUT matches the full correction to {psnr:.1f} dB, or {error.abs().mean():.1f} of "
        "255 levels on average: it cannot vary across the picture or over time."
    )
    write_cube_file(table, path, accuracy_message)
    return accuracy_message
