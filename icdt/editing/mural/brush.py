"""Rasterise brush strokes, lasso polygons and guides, and vectorise an image of guides."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import pairwise

import cv2
import numpy as np

from icdt.geometry import Box
from icdt.media.image import Mask, Pixels
from icdt.mural.inpainting.constraints import SparseArray
from icdt.mural.masks.annotations import MAX_BRUSH_SIZE, GuideStroke, Point
from icdt.mural.masks.sparse_mask import SparseMask
from icdt.settings import check_range

MAX_GUIDE_COLOURS = 32
SEGMENT_LENGTH = 128  # A long line is split, so that each segment tests only nearby pixels.


@dataclass(frozen=True)
class BrushStroke:
    points: list[Point]
    size: int

    def __post_init__(self) -> None:
        check_range("The brush size", self.size, 1, MAX_BRUSH_SIZE, is_integer=True)

    def to_mask(self, shape: tuple[int, ...]) -> SparseMask:
        return SparseMask.from_tiles(self.iter_tiles(shape))

    def iter_tiles(self, shape: tuple[int, ...]) -> Iterator[tuple[Box, Mask]]:
        """Yield boxes, which may overlap, with the stroke's coverage of each."""
        path = self._snap_points(shape)
        for start, end in pairwise([path[0], *path]):
            point_count = int(np.abs(end - start).max() // SEGMENT_LENGTH) + 2
            for endpoints in map(np.array, pairwise(np.linspace(start, end, point_count))):
                box = _compute_bounding_box(endpoints, self.size // 2 + 2, shape)
                if not box.is_empty:
                    yield box, self._rasterise_segment(box, endpoints)

    def _snap_points(self, shape: tuple[int, ...]) -> np.ndarray:
        """An odd brush is centred on a pixel, and an even one between four."""
        points = np.clip(self.points, -MAX_BRUSH_SIZE, max(shape) + MAX_BRUSH_SIZE)
        return np.floor(points) + 0.5 if self.size % 2 else np.rint(points)

    def _rasterise_segment(self, box: Box, endpoints: np.ndarray) -> Mask:
        rows, columns = np.ogrid[box.slices]
        x, y = columns + 0.5 - endpoints[0, 0], rows + 0.5 - endpoints[0, 1]
        delta_x, delta_y = endpoints[1] - endpoints[0]
        projection = ((x * delta_x + y * delta_y) / (delta_x**2 + delta_y**2 or 1)).clip(0, 1)
        return (x - projection * delta_x) ** 2 + (y - projection * delta_y) ** 2 <= self.size**2 / 4


def rasterise_lasso(points: list[Point], shape: tuple[int, ...]) -> SparseMask:
    """Return the interior of the closed polygon through `points`."""
    outline = np.floor(np.clip(points, -max(shape), 2 * max(shape))).astype(np.int32)
    if len(points) < 3 or (box := _compute_bounding_box(outline, 1, shape)).is_empty:
        return SparseMask()
    polygon_mask = cv2.fillPoly(
        np.zeros(box.shape, np.uint8), [outline], (1,), offset=(-box.left, -box.top)
    )
    return SparseMask.from_tiles([(box, polygon_mask.view(bool))])


def find_component(mask: SparseMask, point: Point) -> SparseMask:
    """Return the 8-connected component of `mask` at `point`, which is empty outside `mask`."""
    box = mask.box
    column, row = int(point[0]) - box.left, int(point[1]) - box.top
    if not (0 <= row < box.shape[0] and 0 <= column < box.shape[1]):
        return SparseMask()
    labels = mask.crop_mask(box).view(np.uint8)
    if not labels[row, column]:
        return SparseMask()
    left, top, width, height = cv2.floodFill(labels, None, (column, row), (2,), flags=8)[3]
    component_box = Box(top, left, top + height, left + width)
    component = labels[component_box.slices] == 2
    return SparseMask.from_tiles([(component_box.translate_by(box.top, box.left), component)])


def rasterise_guides(
    guides: Sequence[GuideStroke], mask: SparseMask, shape: tuple[int, int]
) -> SparseArray | None:
    """Return the RGBA pixels of `guides` inside `mask`, or None if there are none."""
    strokes = [
        (BrushStroke(guide.points, guide.size).to_mask(shape) & mask, guide.colour)
        for guide in guides
    ]
    if not (boxes := [coverage.box for coverage, colour in strokes if coverage and colour]):
        return None
    box = Box.from_boxes(boxes)
    values = np.zeros((*box.shape, 4), np.uint8)
    for coverage, colour in strokes:
        if not (overlap := coverage.box & box).is_empty:
            rgba = list(bytes.fromhex(f"{colour[1:]}ff")) if colour else 0
            values[overlap.get_relative_slices(box)][coverage.crop_mask(overlap)] = rgba
    return SparseArray(box, values) if values.any() else None


def trace_guides(layer: Pixels) -> Iterator[GuideStroke]:
    """Yield strokes that cover the most frequent opaque colours of the RGBA `layer`."""
    opaque_mask = layer[..., 3] > 127
    colours, counts = np.unique(layer[opaque_mask, :3], axis=0, return_counts=True)
    for colour in colours[np.argsort(-counts)[:MAX_GUIDE_COLOURS]]:
        mask = opaque_mask & (layer[..., :3] == colour).all(axis=2)
        distance = cv2.distanceTransform(mask.view(np.uint8), cv2.DIST_L2, 3)
        # The outline of its inner half, drawn half as wide as the stroke, covers all of it.
        radius = int(0.65 * min(distance.max(), MAX_BRUSH_SIZE / 2))
        inner_mask = (distance > radius).view(np.uint8)
        for outline in cv2.findContours(inner_mask, cv2.RETR_LIST, cv2.CHAIN_APPROX_SIMPLE)[0]:
            points = [(x, y) for x, y in cv2.approxPolyDP(outline, 0.7, True)[:, 0].tolist()]
            yield GuideStroke([*points, points[0]], 2 * radius + 1, f"#{colour.tobytes().hex()}")


def _compute_bounding_box(points: np.ndarray, margin: int, shape: tuple[int, ...]) -> Box:
    (left, top), (right, bottom) = points.min(axis=0), points.max(axis=0)
    return Box(*map(int, (top, left, bottom, right))).expand_by(margin) & Box.from_shape(shape)
