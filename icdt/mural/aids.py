"""Viewing aids for faded paint. They change a copy of a view, never the image or its fills."""

from collections.abc import Callable
from pathlib import Path

import cv2
import numpy as np
from PIL import Image, ImageDraw, ImageFont

from icdt.geometry import Box
from icdt.media.colour.spaces import get_colour_space
from icdt.media.image import Colours, ImageMetadata, Pixels, RasterImage, to_colours, to_pixels
from icdt.media.io.writer import write_image
from icdt.mural.composite import CompositeImage, subsample_box
from icdt.mural.views import TILE_SIZE, render_resized_view
from icdt.settings import check_choice

AIDS = {"levels": "Levels", "contrast": "Local contrast", "decorrelation": "Decorrelation stretch"}

SAMPLE_SIZE = 192  # the longer side of the subsampled pixels that an aid is fitted to
CLIP_PERCENTILE = 0.5
MIN_RANGE = 0.08  # of `levels`, which limits its gain on a uniform area
BACKGROUND_SIGMA = 0.03  # of `contrast`, as a fraction of the sample's longer side
LOCAL_STD, MAX_LOCAL_GAIN = 0.18, 6
STRETCH_STD, MAX_STRETCH_GAIN = 0.17, 24
LUMA_WEIGHTS = np.array([0.299, 0.587, 0.114], np.float32)

# Given sRGB colours, and the box of the image that they cover at any scale, returns new colours.
AidTransform = Callable[[Colours, Box], Colours]


def render_aid_preview(
    composite: CompositeImage,
    box: Box,
    view: str,
    max_size: int,
    aid: str,
    fit_box: Box | None = None,
) -> Pixels:
    """`box` in 8-bit sRGB, under `aid` fitted to the source's pixels in `fit_box` or `box`."""
    transform = fit_aid(composite.image, fit_box or box, aid)
    pixels = render_resized_view(composite, box, view, max_size)
    return _apply_transform(transform, composite.image, pixels, box)


def write_enhanced_view(composite: CompositeImage, box: Box, aid: str, path: Path) -> None:
    """Write `box` at full size in 8-bit sRGB, labelled in a caption and in its metadata."""
    transform = fit_aid(composite.image, box, aid)
    lines = [f"ENHANCED VIEW: {AIDS[aid].lower()}", "Not the wall's true colours."]
    if composite.read_fill_mask(box).any():
        lines.append("Includes digital fills.")
    caption, (height, width) = _render_caption(lines, box.shape[1]), box.shape
    pixels = np.zeros((height + len(caption), caption.shape[1], 3), np.uint8)
    pixels[height:] = caption
    for tile in box.iter_tiles(TILE_SIZE):
        tile_pixels = _apply_transform(
            transform, composite.image, composite.read_pixels(tile), tile
        )
        pixels[tile.get_relative_slices(box)] = tile_pixels
    extent = f"x {box.left} to {box.left + width}, y {box.top} to {box.bottom} of the source."
    metadata = ImageMetadata(text={"Comment": "\n".join([*lines, extent])})
    write_image(RasterImage(pixels, metadata=metadata), path)


def fit_aid(image: RasterImage, box: Box, aid: str) -> AidTransform:
    """The fit ignores fills, so that views before and after filling have the same colours."""
    check_choice("The viewing aid", aid, tuple(AIDS))
    if (box := box & Box.from_shape(image.shape)).is_empty:
        box = Box.from_shape(image.shape)
    # Averaging 2x2 samples halves the noise, which would otherwise set the gain.
    stride = max(1, min(max(box.shape) // (2 * SAMPLE_SIZE), *box.shape))
    sample = _to_srgb(image, subsample_box(image.pixels, box, stride))
    size = [-(-extent // 2) for extent in sample.shape[1::-1]]
    sample = np.asarray(cv2.resize(sample, size, interpolation=cv2.INTER_AREA), np.float32)
    if aid == "contrast":
        return _fit_local_contrast(sample, box)
    matrix = (_fit_levels if aid == "levels" else _fit_decorrelation)(sample.reshape(-1, 3))
    return lambda colours, _: np.asarray(cv2.transform(colours, matrix), np.float32)


def _fit_levels(samples: np.ndarray) -> np.ndarray:
    """Return a 3x4 affine matrix that stretches each channel to the full range."""
    low, high = np.percentile(samples, [CLIP_PERCENTILE, 100 - CLIP_PERCENTILE], axis=0)
    gains = 1 / np.maximum(high - low, MIN_RANGE)
    return np.column_stack([np.diag(gains), 0.5 - gains * (low + high) / 2])


def _fit_decorrelation(samples: np.ndarray) -> np.ndarray:
    """Return a 3x4 affine matrix that equalises the variances of the principal components.

    The matrix is symmetric, so hues keep their order (Gillespie, Kahle and Walker, 1986).
    """
    mean = samples.mean(axis=0, dtype=np.float64)
    variances, axes = np.linalg.eigh((samples - mean).T @ (samples - mean) / len(samples))
    stds = np.sqrt(variances.clip(min=(STRETCH_STD / MAX_STRETCH_GAIN) ** 2))
    matrix = (axes * (STRETCH_STD / stds)) @ axes.T
    return np.column_stack([matrix, 0.5 - matrix @ mean])


def _fit_local_contrast(sample: Colours, sample_box: Box) -> AidTransform:
    """A Wallis filter: it amplifies differences from the local mean to a constant local std."""

    def blur_array(array: np.ndarray) -> np.ndarray:
        return cv2.GaussianBlur(array, (0, 0), BACKGROUND_SIGMA * max(sample.shape[:2]))

    mean = blur_array(sample)
    variance = blur_array(((sample - mean) @ LUMA_WEIGHTS) ** 2)
    gain = (LOCAL_STD / np.sqrt(variance + (LOCAL_STD / MAX_LOCAL_GAIN) ** 2)).clip(min=1)
    # The local mean moves halfway to mid-grey, which leaves headroom in shadows and highlights.
    target = mean + (0.5 - mean @ LUMA_WEIGHTS)[..., None] / 2
    coefficients = np.dstack([target - gain[..., None] * mean, gain])  # (h, w, 4)
    sample_scale = np.divide(sample.shape[:2], sample_box.shape)

    def transform_colours(colours: Colours, box: Box) -> Colours:
        y_step, x_step = step = sample_scale * box.shape / colours.shape[:2]
        y, x = sample_scale * np.subtract(box[:2], sample_box[:2]) + step / 2 - 0.5
        local = cv2.warpAffine(
            coefficients,
            np.array([[x_step, 0, x], [0, y_step, y]]),
            colours.shape[1::-1],
            flags=cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP,
            borderMode=cv2.BORDER_REPLICATE,
        )
        return np.asarray(colours * local[..., 3:] + local[..., :3], np.float32)

    return transform_colours


def _to_srgb(image: RasterImage, pixels: Pixels) -> Colours:
    """In floating point, so that the gain does not amplify rounding in a 16-bit image."""
    return np.asarray(get_colour_space(image.metadata.icc).to_srgb(to_colours(pixels)), np.float32)


def _apply_transform(
    transform: AidTransform, image: RasterImage, pixels: Pixels, box: Box
) -> Pixels:
    return to_pixels(transform(_to_srgb(image, pixels), box), np.uint8)


def _render_caption(lines: list[str], min_width: int) -> Pixels:
    """White text on black. It is wider than `min_width` only if the text would not fit."""
    font_size, text = max(12, min_width // 70), "\n".join(lines)
    font, origin = ImageFont.load_default(font_size), (font_size // 2,) * 2
    *_, right, bottom = ImageDraw.Draw(Image.new("RGB", (1, 1))).textbbox(origin, text, font)
    caption = Image.new("RGB", (max(min_width, int(right) + origin[0]), int(bottom) + origin[1]))
    ImageDraw.Draw(caption).text(origin, text, "white", font)
    return np.asarray(caption)
