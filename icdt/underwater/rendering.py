"""Render a photo's result. Exports and the page's previews share this path."""

from dataclasses import dataclass, replace
from functools import cached_property, lru_cache, partial

import cv2
import numpy as np

from icdt.geometry import Box
from icdt.media.image import Pixels, RasterImage, to_uint8
from icdt.media.resize import fit_to_long_edge
from icdt.settings import StyleOptions
from icdt.underwater.correction import ColourCorrection
from icdt.underwater.detail import (
    DetailFilter,
    estimate_denoise,
    estimate_sharpen,
    get_filter_context,
    measure_blockiness,
)
from icdt.underwater.lut_export import subsample_pixels

HISTOGRAM_BIN_COUNT, CLIPPING_SAMPLE_SIZE = 64, 384
MAX_NEW_HIGHLIGHTS = 0.005


class PhotoRenderer:
    def __init__(self, image: RasterImage) -> None:
        self._pixels, self._bounds = image.pixels, Box.from_shape(image.shape)
        # The overview and the region in view are reduced once for all the moves of a slider.
        self._reduce_region = lru_cache(maxsize=2)(partial(_reduce_region, image.pixels))

    def resolve_auto(self, correction: ColourCorrection, style: StyleOptions) -> StyleOptions:
        """`style` with this photo's value for each control that is None, but no cast removal."""
        style = correction.resolve_dehaze(style)
        if style.denoise is None:
            amount = estimate_denoise(self._blockiness, correction.get_base_grid(style))
            style = replace(style, denoise=correction.scale_auto_amount(style, amount))
        if style.sharpen is None:
            style = replace(style, sharpen=correction.scale_auto_amount(style, self._auto_sharpen))
        return style

    @cached_property
    def _blockiness(self) -> float:
        return measure_blockiness(self._pixels)

    @cached_property
    def _auto_sharpen(self) -> float:
        return estimate_sharpen(self._pixels)

    def render_pixels(
        self, correction: ColourCorrection, style: StyleOptions, out: Pixels | None = None
    ) -> Pixels:
        """The full-size result. `out` is a buffer that it may use, such as the photo's pixels."""
        return self._render_crop(correction, style, self._pixels, self._bounds, out=out)

    def render_region(
        self, correction: ColourCorrection, style: StyleOptions, box: Box, max_side: int
    ) -> Pixels:
        """`box` of the result, at a cost in proportion to the pixels returned.

        It equals `render_pixels` if `box` fits in `max_side`, and is otherwise rendered reduced.
        """
        if max(box.shape) <= max_side:
            context = get_filter_context(box) & self._bounds
            frame = self._bounds.translate_by(-context.top, -context.left)
            pixels = self._render_crop(correction, style, self._pixels[context.slices], frame)
            return pixels[box.get_relative_slices(context)]
        pixels, scale = self._reduce_region(box, max_side), max_side / max(box.shape)
        margins = np.rint(scale * np.subtract(self._bounds, box)).astype(int)
        frame = Box(*(margins + Box.from_shape(pixels.shape)).tolist())
        return self._render_crop(correction, style, pixels, frame, scale)

    def _render_crop(
        self,
        correction: ColourCorrection,
        style: StyleOptions,
        pixels: Pixels,
        frame: Box,
        scale: float = 1,
        out: Pixels | None = None,
    ) -> Pixels:
        resolved, weight = self.resolve_auto(correction, style), min(style.strength, 1)
        pixels = correction.get_native_transform(style).apply_to_array(pixels, out, frame)
        denoise, sharpen = (weight * (value or 0) for value in (resolved.denoise, resolved.sharpen))
        if not (denoise or sharpen):
            return pixels
        water_mask = correction.downsampled.water_mask[0, 0].numpy()
        return DetailFilter(denoise, sharpen, water_mask).apply_to_array(pixels, frame, scale)


def _reduce_region(pixels: Pixels, box: Box, max_side: int) -> Pixels:
    size = fit_to_long_edge(*box.shape[::-1], max_side)
    return cv2.resize(pixels[box.slices], size, interpolation=cv2.INTER_AREA)


@dataclass(frozen=True)
class ClippingStatistics:
    """Each value is a fraction of the pixels."""

    histogram: list[list[float]]  # for red, green and blue
    highlights: float  # with a channel at its maximum
    shadows: float  # black in every channel
    new_highlights: float  # `highlights` that the source does not have

    @property
    def has_warning(self) -> bool:
        return self.new_highlights > MAX_NEW_HIGHLIGHTS


def compute_clipping(source_pixels: Pixels, result_pixels: Pixels) -> ClippingStatistics:
    source, result = (
        to_uint8(subsample_pixels(pixels, CLIPPING_SAMPLE_SIZE)).reshape(-1, 3).T.copy()
        for pixels in (source_pixels, result_pixels)
    )
    counts = [np.bincount(channel, minlength=256) for channel in result]
    histogram = np.reshape(counts, (3, HISTOGRAM_BIN_COUNT, -1)).sum(axis=2) / result.shape[1]
    peaks = result.max(axis=0)
    return ClippingStatistics(
        histogram.tolist(),
        float((peaks == 255).mean()),
        float((peaks == 0).mean()),
        float(((peaks == 255) & (source.max(axis=0) < 255)).mean()),
    )
