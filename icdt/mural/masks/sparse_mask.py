"""An immutable set of pixels, which undo states and jobs can share."""

import zlib
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np

from icdt.geometry import Box
from icdt.media.image import Mask
from icdt.mural.masks import io

TILE_SIZE = 512


@dataclass(frozen=True)
class Tile:
    packed: bytes

    @classmethod
    def from_bits(cls, bits: np.ndarray) -> Tile:
        return cls(zlib.compress(bits.tobytes(), 1))

    def to_bits(self) -> np.ndarray:
        return np.frombuffer(zlib.decompress(self.packed), np.uint8)

    def to_mask(self) -> Mask:
        return np.unpackbits(self.to_bits()).view(bool).reshape(TILE_SIZE, TILE_SIZE)

    @cached_property
    def extent(self) -> tuple[Box, int]:
        mask = self.to_mask()
        return Box.from_mask(mask), int(np.count_nonzero(mask))


@dataclass(frozen=True)
class SparseMask:
    """Holds only non-empty tiles, compressed, so its cost is independent of the image size."""

    tiles: dict[Box, Tile] = field(default_factory=dict)

    @classmethod
    def from_mask(cls, mask: Mask) -> SparseMask:
        return cls.from_tiles([(Box.from_shape(mask.shape), mask)])

    @classmethod
    def from_tiles(cls, parts: Iterable[tuple[Box, Mask]]) -> SparseMask:
        """Each part is a box, and the mask within it, where any non-zero value is set."""
        tiles: dict[Box, Mask] = defaultdict(lambda: np.zeros((TILE_SIZE, TILE_SIZE), bool))
        for box, mask in parts:
            for tile_box in get_tile_boxes(box):
                if (mask_crop := mask[(tile_box & box).get_relative_slices(box)]).any():
                    tiles[tile_box][(tile_box & box).get_relative_slices(tile_box)] |= (
                        mask_crop.astype(bool, copy=False)
                    )
        return cls({box: Tile.from_bits(np.packbits(tile)) for box, tile in tiles.items()})

    def __bool__(self) -> bool:
        return bool(self.tiles)

    def __hash__(self) -> int:
        return hash(frozenset(self.tiles.items()))

    def __or__(self, other: SparseMask) -> SparseMask:
        return SparseMask(self.tiles | other.tiles | self._combine_tiles(other, np.bitwise_or))

    def __and__(self, other: SparseMask) -> SparseMask:
        return SparseMask(self._combine_tiles(other, np.bitwise_and))

    def __sub__(self, other: SparseMask) -> SparseMask:
        disjoint_tiles = {box: tile for box, tile in self.tiles.items() if box not in other.tiles}
        return SparseMask(disjoint_tiles | self._combine_tiles(other, lambda a, b: a & ~b))

    def _combine_tiles(
        self, other: SparseMask, combine: Callable[[Any, Any], Any]
    ) -> dict[Box, Tile]:
        return {
            box: Tile.from_bits(bits)
            for box in self.tiles.keys() & other.tiles.keys()
            if (bits := combine(self.tiles[box].to_bits(), other.tiles[box].to_bits())).any()
        }

    @property
    def area(self) -> int:
        return sum(tile.extent[1] for tile in self.tiles.values())

    @property
    def box(self) -> Box:
        boxes = [tile.extent[0].translate_by(*box[:2]) for box, tile in self.tiles.items()]
        return Box.from_boxes(boxes) if boxes else Box(0, 0, 0, 0)

    def crop_mask(self, box: Box) -> Mask:
        mask = np.zeros(box.shape, bool)  # Its untouched pages cost nothing.
        for tile_box in self.tiles.keys() & get_tile_boxes(box):
            copy_overlap(self.tiles[tile_box].to_mask(), tile_box, mask, box)
        return mask

    def to_dense_mask(self, shape: tuple[int, ...]) -> Mask:
        return self.crop_mask(Box.from_shape(shape))

    def grow_by(self, radius: int, shape: tuple[int, ...]) -> SparseMask:
        """Dilate within an image of `shape`, or erode if `radius` is negative."""
        image_box, margin = Box.from_shape(shape), abs(radius)

        def grow_tile(tile_box: Box) -> tuple[Box, Mask]:
            mask = self.crop_mask(padded_box := tile_box.expand_by(margin) & image_box)
            io.grow_mask(mask, radius)
            return tile_box, mask[tile_box.get_relative_slices(padded_box)]

        affected_boxes = {
            neighbour_box
            for tile_box in self.tiles
            for neighbour_box in get_tile_boxes(tile_box.expand_by(margin) & image_box)
        }
        return SparseMask.from_tiles(grow_tile(tile_box & image_box) for tile_box in affected_boxes)


def copy_overlap(source: np.ndarray, source_box: Box, target: np.ndarray, target_box: Box) -> None:
    """Copy the intersection of the boxes, which give the two arrays' positions in the image."""
    if not (box := source_box & target_box).is_empty:
        target[box.get_relative_slices(target_box)] = source[box.get_relative_slices(source_box)]


def get_tile_boxes(box: Box) -> Iterator[Box]:
    for top in range(box.top - box.top % TILE_SIZE, box.bottom, TILE_SIZE):
        for left in range(box.left - box.left % TILE_SIZE, box.right, TILE_SIZE):
            yield Box(top, left, top + TILE_SIZE, left + TILE_SIZE)
