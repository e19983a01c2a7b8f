"""Layers as PNG tiles, so that their cost depends on their content and not on their box."""

from typing import Any

import imagecodecs
import numpy as np
from numpy.typing import NDArray

from icdt.geometry import Box
from icdt.mural.inpainting.constraints import SparseArray
from icdt.mural.masks.sparse_mask import copy_overlap, get_tile_boxes


def encode_png(array: NDArray[Any]) -> bytes:
    levels = array.view(np.uint8) * np.uint8(255) if array.dtype == bool else array
    return bytes(imagecodecs.png_encode(np.ascontiguousarray(levels), level=2))


def encode_tiles(layer: SparseArray) -> dict[Box, bytes]:
    """Return a PNG for each tile of `layer` that has a non-zero value."""
    if isinstance(layer, TiledLayer):
        return layer.tiles
    boxes = (box & layer.box for box in get_tile_boxes(layer.box))
    tiles = ((box, layer.values[box.get_relative_slices(layer.box)]) for box in boxes)
    return {box: encode_png(values) for box, values in tiles if values.any()}


class TiledLayer(SparseArray):
    """A layer that stays compressed in memory: a mask if `channel_count` is 1, or else RGBA."""

    def __init__(self, box: Box, tiles: dict[Box, bytes], channel_count: int) -> None:
        object.__setattr__(self, "box", box)
        self.tiles, self._channel_count = tiles, channel_count

    @property
    def values(self) -> NDArray[Any]:
        return self.crop_values(self.box)

    def crop_values(self, box: Box) -> NDArray[Any]:
        channels, dtype = ((), bool) if self._channel_count == 1 else ((4,), np.uint8)
        values: NDArray[Any] = np.zeros((*box.shape, *channels), dtype)
        for tile_box, png in self.tiles.items():
            if not (box & tile_box).is_empty:
                copy_overlap(imagecodecs.png_decode(png), tile_box, values, box)
        return values
