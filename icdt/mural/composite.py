"""An image with fill tiles over it. The image is never copied whole or modified."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from icdt.geometry import Box
from icdt.media.image import Mask, Pixels, RasterImage


@dataclass(frozen=True)
class FillTile:
    """New pixels for part of a box. Only those under `mask` count."""

    box: Box
    mask: Mask
    pixels: Pixels
    std: NDArray[np.uint8] | None = None  # between samples, in 8-bit levels, once measured


LayerGetter = Callable[[FillTile], NDArray[Any]]


def subsample_box(array: NDArray[Any], box: Box, stride: int) -> NDArray[Any]:
    """A view of `box` at the image's every `stride`-th row and column."""
    return array[::stride, ::stride][box.downscale_by(stride).slices]


@dataclass(frozen=True)
class CompositeImage:
    image: RasterImage
    tiles: list[FillTile] = field(default_factory=list)

    @property
    def box(self) -> Box:
        return Box.from_shape(self.image.shape)

    def with_tiles(self, tiles: Iterable[FillTile]) -> CompositeImage:
        return CompositeImage(self.image, [*self.tiles, *tiles])

    @cached_property
    def _tile_bounds(self) -> NDArray[np.int64]:
        return np.array([tile.box for tile in self.tiles], np.int64).reshape(-1, 4).T

    def find_overlapping_tiles(self, box: Box) -> list[FillTile]:
        """The tiles that intersect `box`, in order."""
        if not self.tiles:
            return []
        top, left, bottom, right = self._tile_bounds
        overlaps = (top < box.bottom) & (left < box.right) & (bottom > box.top) & (right > box.left)
        return [self.tiles[index] for index in np.flatnonzero(overlaps)]

    def paste_layer(
        self, canvas: NDArray[Any], box: Box, get_layer: LayerGetter, stride: int = 1
    ) -> NDArray[Any]:
        """Copy one layer of each tile, in order, onto a canvas of `box` subsampled by `stride`."""
        for tile in self.find_overlapping_tiles(box):
            if (overlap := (tile.box & box).downscale_by(stride)).is_empty:
                continue
            rows, columns = overlap.scale_by(stride).get_relative_slices(tile.box)
            slices = np.s_[rows.start : rows.stop : stride, columns.start : columns.stop : stride]
            copy_mask = tile.mask[slices][..., None] if canvas.ndim == 3 else tile.mask[slices]
            target = canvas[overlap.get_relative_slices(box.downscale_by(stride))]
            np.copyto(target, get_layer(tile)[slices], where=copy_mask)
        return canvas

    def read_pixels(self, box: Box, stride: int = 1) -> Pixels:
        canvas = subsample_box(self.image.pixels, box, stride).copy()
        return self.paste_layer(canvas, box, lambda tile: tile.pixels, stride)

    def read_fill_mask(self, box: Box, stride: int = 1) -> Mask:
        canvas = np.zeros(box.downscale_by(stride).shape, bool)
        return self.paste_layer(canvas, box, lambda tile: tile.mask, stride)

    def read_std(self, box: Box, stride: int = 1) -> NDArray[np.int16]:
        """It is -1 in a fill that has not been measured."""

        def get_tile_std(tile: FillTile) -> NDArray[Any]:
            return np.broadcast_to(-1, tile.box.shape) if tile.std is None else tile.std

        canvas = np.zeros(box.downscale_by(stride).shape, np.int16)
        return self.paste_layer(canvas, box, get_tile_std, stride)
