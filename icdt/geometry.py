"""Rectangles of pixels."""

from collections.abc import Iterable, Iterator
from itertools import pairwise, product
from typing import NamedTuple

import numpy as np

from icdt.media.image import Mask


class Box(NamedTuple):
    top: int
    left: int
    bottom: int
    right: int

    @classmethod
    def from_shape(cls, shape: tuple[int, ...]) -> Box:
        return cls(0, 0, shape[0], shape[1])

    @classmethod
    def from_mask(cls, mask: Mask, bounds: Box | None = None) -> Box:
        """The bounding box of the true pixels within `bounds`. It is empty if there are none."""
        bounds = bounds or cls.from_shape(mask.shape)
        mask_crop = mask[bounds.slices]
        rows = np.flatnonzero(mask_crop.any(axis=1)).tolist()
        if not rows:
            return cls(0, 0, 0, 0).translate_by(bounds.top, bounds.left)
        columns = np.flatnonzero(mask_crop[rows[0] : rows[-1] + 1].any(axis=0)).tolist()
        return cls(rows[0], columns[0], rows[-1] + 1, columns[-1] + 1).translate_by(*bounds[:2])

    @classmethod
    def from_boxes(cls, boxes: Iterable[Box]) -> Box:
        tops, lefts, bottoms, rights = zip(*boxes, strict=True)
        return cls(min(tops), min(lefts), max(bottoms), max(rights))

    @property
    def area(self) -> int:
        height, width = self.shape
        return height * width

    @property
    def centre(self) -> tuple[int, int]:
        return (self.top + self.bottom) // 2, (self.left + self.right) // 2

    @property
    def shape(self) -> tuple[int, int]:
        return max(0, self.bottom - self.top), max(0, self.right - self.left)

    @property
    def is_empty(self) -> bool:
        return 0 in self.shape

    @property
    def slices(self) -> tuple[slice, slice]:
        return slice(self.top, self.bottom), slice(self.left, self.right)

    def get_relative_slices(self, outer: Box) -> tuple[slice, slice]:
        """This box's slices of an array that covers `outer`."""
        return self.translate_by(-outer.top, -outer.left).slices

    def translate_by(self, rows: int, columns: int) -> Box:
        return Box(self.top + rows, self.left + columns, self.bottom + rows, self.right + columns)

    def expand_by(self, margin: int) -> Box:
        return Box(self.top - margin, self.left - margin, self.bottom + margin, self.right + margin)

    def scale_by(self, factor: int) -> Box:
        return Box(*(edge * factor for edge in self))

    def downscale_by(self, stride: int) -> Box:
        """The box's coordinates after subsampling the image by `stride`."""
        return Box(*(-(-edge // stride) for edge in self))

    def __and__(self, other: Box) -> Box:
        top, left = max(self.top, other.top), max(self.left, other.left)
        return Box(top, left, min(self.bottom, other.bottom), min(self.right, other.right))

    def __or__(self, other: Box) -> Box:
        top, left = min(self.top, other.top), min(self.left, other.left)
        return Box(top, left, max(self.bottom, other.bottom), max(self.right, other.right))

    def resize_within(self, height: int, width: int, bounds: Box) -> Box:
        """A box of this size with the same centre, shifted and clipped to fit `bounds`."""
        height, width = min(height, bounds.shape[0]), min(width, bounds.shape[1])
        top = min(max((self.top + self.bottom - height) // 2, bounds.top), bounds.bottom - height)
        left = min(max((self.left + self.right - width) // 2, bounds.left), bounds.right - width)
        return Box(top, left, top + height, left + width)

    def iter_tiles(self, max_size: int) -> Iterator[Box]:
        """Equal tiles no larger than `max_size`, row by row."""

        def compute_edges(start: int, end: int) -> list[int]:
            return np.linspace(start, end, -((start - end) // max_size) + 1).astype(int).tolist()

        rows = pairwise(compute_edges(self.top, self.bottom))
        columns = pairwise(compute_edges(self.left, self.right))
        for (top, bottom), (left, right) in product(rows, columns):
            yield Box(top, left, bottom, right)
