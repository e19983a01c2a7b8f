"""Backscatter removal and brush strokes, which change a photo before its colour is corrected."""

from collections.abc import Generator
from dataclasses import dataclass, replace
from functools import cached_property
from threading import Lock
from typing import Literal, NamedTuple

import cv2

from icdt.api.backscatter import SpotPatch, iter_remove_spot
from icdt.device import DeviceLike
from icdt.editing.mural.brush import BrushStroke
from icdt.editing.source_image import SourceImage
from icdt.editing.view_state import OVERVIEW_SIDE, ImageLayer, downscale_image
from icdt.engine import load_engine
from icdt.geometry import Box
from icdt.media.image import Pixels, RasterImage, get_max_value, to_uint8
from icdt.mural.masks.annotations import Point
from icdt.mural.masks.sparse_mask import SparseMask
from icdt.settings import StyleOptions
from icdt.underwater.backscatter import BackscatterLayer, iter_detect_backscatter
from icdt.underwater.correction import ColourCorrection
from icdt.underwater.gamut import get_converter
from icdt.underwater.rendering import PhotoRenderer

DIFFERENCE_GAIN = 6

RetouchTool = Literal["restore", "spot"]


@dataclass(frozen=True)
class RetouchStroke:
    """In pixels of the upright photo."""

    tool: RetouchTool
    points: tuple[Point, ...]
    size: int

    def to_mask(self, shape: tuple[int, int]) -> SparseMask:
        return BrushStroke(list(self.points), self.size).to_mask(shape)


class Retouching(NamedTuple):
    """`strokes` apply in order, after the backscatter removal."""

    backscatter: float = 0.0
    strokes: tuple[RetouchStroke, ...] = ()


NO_RETOUCHING = Retouching()


class RetouchedPhoto:
    """Without `pixels`, it is `source` itself."""

    def __init__(
        self, source: SourceImage, retouching: Retouching, pixels: Pixels | None = None
    ) -> None:
        self.retouching, self._source, self._pixels = retouching, source, pixels
        self._overview_lock = Lock()
        self._last_overview: tuple[ColourCorrection, StyleOptions, Pixels] | None = None

    @property
    def image(self) -> RasterImage:
        image = self._source.image
        return image if self._pixels is None else replace(image, pixels=self._pixels)

    @property
    def overview(self) -> Pixels:
        return self._source.overview if self._pixels is None else self._retouched_overview

    @cached_property
    def _retouched_overview(self) -> Pixels:
        return self._source.to_display(self.image.pixels, OVERVIEW_SIDE)

    @cached_property
    def renderer(self) -> PhotoRenderer:
        return PhotoRenderer(self.image)

    def draw_result(
        self, correction: ColourCorrection, style: StyleOptions, box: Box, max_side: int
    ) -> Pixels:
        """In 8-bit sRGB. The viewer, the histogram and the scores share one overview."""

        def render_region() -> Pixels:
            pixels = self.renderer.render_region(correction, style, box, max_side)
            space = correction.downsampled.colour_space
            if not space.is_srgb:  # The converter's tables are 40 times faster than `to_display`.
                pixels = get_converter(space, pixels.dtype).to_srgb(pixels)
            return to_uint8(pixels)

        if (box, max_side) != (Box.from_shape(self._source.shape), OVERVIEW_SIDE):
            return render_region()
        with self._overview_lock:
            last = self._last_overview
            if last is None or last[0] is not correction or last[1] != style:
                last = self._last_overview = correction, style, render_region()
            return last[2]

    def get_difference_layer(self) -> ImageLayer:
        """What the retouching changed, amplified, on black."""
        source = self._source

        def draw_region(box: Box, max_side: int) -> Pixels:
            difference = cv2.absdiff(source.image.pixels[box.slices], self.image.pixels[box.slices])
            gain = DIFFERENCE_GAIN * 255 / get_max_value(difference.dtype)
            return downscale_image(cv2.convertScaleAbs(difference, alpha=gain), max_side)

        return ImageLayer(("difference", source.id, self.retouching), source.shape, draw_region)

    def release_memory(self) -> None:
        vars(self).pop("renderer", None)
        self._last_overview = None


class Retoucher:
    """Caches the network's output and each stroke's patch, so that an edit repeats neither."""

    def __init__(self, source: SourceImage) -> None:
        self._source = source
        self.original = self._last_result = RetouchedPhoto(source, NO_RETOUCHING)
        self._layer: BackscatterLayer | None = None
        self._patches: dict[Retouching, SpotPatch] = {}  # by the retouching up to that stroke

    def iter_retouch(
        self, retouching: Retouching, device: DeviceLike
    ) -> Generator[float, None, RetouchedPhoto]:
        """Yield the fraction done of the removal, and then of each spot."""
        for result in (self.original, self._last_result):
            if result.retouching == retouching:
                return result
        image, (amount, strokes) = self._source.image, retouching
        if amount:
            layer = self._layer or (yield from iter_detect_backscatter(image.pixels, device))
            self._layer, pixels = layer, layer.apply_removal(amount)
        else:
            pixels = image.pixels.copy()
        patches = {}
        for count, stroke in enumerate(strokes, start=1):
            key = Retouching(amount, strokes[:count])
            patch = self._patches.get(key) or (yield from self._iter_patch(stroke, pixels, device))
            patches[key] = patch
            patch.paste_into(pixels)
        result = RetouchedPhoto(self._source, retouching, pixels)
        self._patches, self._last_result = patches, result
        return result

    def _iter_patch(
        self, stroke: RetouchStroke, pixels: Pixels, device: DeviceLike
    ) -> Generator[float, None, SpotPatch]:
        image = self._source.image
        mask = stroke.to_mask(image.shape)
        if stroke.tool == "restore":
            box = mask.box
            return SpotPatch(box, mask.crop_mask(box), image.pixels[box.slices].copy())
        engine, dense_mask = load_engine("mural", device), mask.to_dense_mask(image.shape)
        return (yield from iter_remove_spot(engine, replace(image, pixels=pixels), dense_mask))

    def release_memory(self) -> None:
        self._layer, self._last_result = None, self.original
        self.original.release_memory()
