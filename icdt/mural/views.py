"""The views of a restoration. Each changes filled pixels only."""

from dataclasses import replace

import cv2
import numpy as np

from icdt.geometry import Box
from icdt.media.colour.spaces import get_colour_space
from icdt.media.image import (
    Colours,
    Mask,
    Pixels,
    RasterImage,
    get_max_value,
    to_colours,
    to_pixels,
)
from icdt.mural.composite import CompositeImage

HATCH_CONTRAST, HATCH_TINT = 0.17, 0.05
HATCH_STROKE_LENGTH = 14  # in line widths
UNMEASURED_COLOUR = (90, 130, 160)
MAX_DISPLAY_STD = 32  # the std, in 8-bit levels, at the hot end of the uncertainty scale
TILE_SIZE = 1024


def compute_line_width(shape: tuple[int, ...]) -> int:
    """The width scales with the image, so that it is similar in physical units."""
    return max(1, round(max(shape) / 3000))


def render_view(composite: CompositeImage, box: Box, view: str, stride: int = 1) -> Pixels:
    """`box` at every `stride`-th pixel, in the image's own depth and colour space."""
    pixels = composite.read_pixels(box, stride)
    if view == "seamless":
        return pixels
    canvas = box.downscale_by(stride)
    for tile in canvas.iter_tiles(TILE_SIZE):
        source_box = tile.scale_by(stride) & composite.box
        filled_mask = composite.read_fill_mask(source_box, stride)
        if filled_mask.any():
            target = pixels[tile.get_relative_slices(canvas)]
            colours = _VIEW_RENDERERS[view](composite, source_box, stride, to_colours(target))
            if composite.image.is_grey:
                colours = colours.mean(axis=2, keepdims=True)
            np.copyto(target, to_pixels(colours, pixels.dtype), where=filled_mask[..., None])
    return pixels


def render_image(composite: CompositeImage, view: str = "seamless") -> RasterImage:
    image, alpha = composite.image, composite.image.alpha
    if alpha is not None:  # Damage that was erased to transparency becomes opaque.
        opaque = alpha.dtype.type(get_max_value(alpha.dtype))
        alpha = np.where(composite.read_fill_mask(composite.box), opaque, alpha)
    return replace(image, pixels=render_view(composite, composite.box, view), alpha=alpha)


def _draw_outline(composite: CompositeImage, box: Box, stride: int, colours: Colours) -> Colours:
    """A white line inside the fill's edge, and a black one inside that: one shows on any paint."""
    width = max(1, compute_line_width(composite.image.shape) // stride)
    padded_box = box.expand_by(2 * width * stride) & composite.box
    filled_mask = composite.read_fill_mask(padded_box, stride)
    inner = box.downscale_by(stride).get_relative_slices(padded_box.downscale_by(stride))
    colours[_compute_inner_border(filled_mask, 2 * width)[inner]] = 0
    colours[_compute_inner_border(filled_mask, width)[inner]] = 1
    return colours


def _compute_inner_border(filled_mask: Mask, width: int) -> Mask:
    kernel = np.ones((2 * width + 1,) * 2, np.uint8)
    return filled_mask & (cv2.erode(filled_mask.view(np.uint8), kernel) == 0)


def _draw_tratteggio(composite: CompositeImage, box: Box, stride: int, colours: Colours) -> Colours:
    """Short vertical lines in pairs, one as far above the fill's colour as the other is below."""
    width = max(1, compute_line_width(composite.image.shape) // stride)
    canvas = box.downscale_by(stride)
    rows, columns = (axis // width for axis in np.ogrid[canvas.slices])
    pair = columns // 2
    position = rows / HATCH_STROKE_LENGTH + _hash_position(pair, 0)
    stroke = position.astype(np.int64)
    taper = np.sin(np.pi * (position - stroke)) ** 0.35
    weight = (1 - 2 * (columns % 2)) * taper * (0.6 + 0.4 * _hash_position(pair, stroke + 1))
    hue = 2 * np.pi * (_hash_position(stroke + 7, pair)[..., None] + np.arange(3) / 3)
    contrast = np.minimum(HATCH_CONTRAST + HATCH_TINT * np.cos(hue), 1)
    amplitude = contrast * 2 * np.sqrt(colours * (1 - colours))
    headroom = np.minimum(colours, 1 - colours)  # Clipping would shift the average.
    return (colours + weight[..., None] * np.minimum(amplitude, headroom)).astype(np.float32)


def _hash_position(first: np.ndarray, second: np.ndarray | int) -> np.ndarray:
    """A fixed pseudo-random number per position, so that any crop shows the same lines."""
    return (np.sin(first * 12.9898 + second * 78.233) * 43758.5453) % 1


def _draw_uncertainty(
    composite: CompositeImage, box: Box, stride: int, colours: Colours
) -> Colours:
    std = composite.read_std(box, stride)
    levels = cv2.convertScaleAbs(std, alpha=255 / MAX_DISPLAY_STD)
    heatmap = cv2.applyColorMap(levels, cv2.COLORMAP_INFERNO)[..., ::-1]
    heatmap[std < 0] = UNMEASURED_COLOUR
    return get_colour_space(composite.image.metadata.icc).from_srgb(to_colours(heatmap))


_VIEW_RENDERERS = {
    "outlined": _draw_outline,
    "tratteggio": _draw_tratteggio,
    "uncertainty": _draw_uncertainty,
}


def render_resized_view(composite: CompositeImage, box: Box, view: str, max_size: int) -> Pixels:
    """`box`, no larger than `max_size`. Its cost does not grow with the image."""
    scale = min(1, max_size / max(box.shape))
    pixels = render_view(composite, box, view, stride=max(1, int(0.75 / scale)))
    size = [max(1, round(extent * scale)) for extent in box.shape[::-1]]
    return cv2.resize(pixels, size, interpolation=cv2.INTER_AREA)


def render_preview(composite: CompositeImage, box: Box, view: str, max_size: int) -> Pixels:
    """`render_resized_view` in 8-bit sRGB."""
    pixels = render_resized_view(composite, box, view, max_size)
    return get_colour_space(composite.image.metadata.icc).to_display_pixels(pixels)


def downscale_mask(mask: Mask, max_size: int) -> Mask:
    """Max-pool to at most `max_size`, so that thin strokes stay visible."""
    scale = min(1, max_size / max(mask.shape))
    for _ in range(2):
        count = max(1, round(len(mask) * scale))
        edges = np.arange(count + 1) * len(mask) // count
        rows = mask[edges[:-1]]
        for offset in range(1, np.diff(edges).max()):
            rows |= mask[np.minimum(edges[:-1] + offset, edges[1:] - 1)]
        mask = np.ascontiguousarray(rows.T)
    return mask
