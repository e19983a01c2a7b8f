"""Split fills into regions, and number them: the largest first, and specks as one group."""

import math
import weakref
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace

import cv2
import numpy as np

from icdt.geometry import Box
from icdt.mural.composite import FillTile
from icdt.mural.inpainting.constraints import SparseArray
from icdt.mural.masks.regions import max_pool_mask
from icdt.mural.masks.sparse_mask import SparseMask
from icdt.mural.restoration import Fill

MAX_NUMBERED_REGIONS = 40  # per fill; smaller regions join the specks
SPECK_AREA_PIXELS, SPECK_AREA_FRACTION = 100, 1e-5  # A speck is under either limit.
MAX_CELLS = 4_000_000  # In a larger image, components a few pixels apart count as one region.
MIN_MARGIN = 32

# By the `id()` of a live fill: the last mask that occluded it, and the part that was visible.
_VISIBLE_PARTS: dict[int, tuple[SparseMask, Fill | None]] = {}


@dataclass(frozen=True)
class CandidateSet:
    """Candidates for the same pixels."""

    candidates: tuple[Fill, ...]
    selected_index: int = 0

    @property
    def selected_fill(self) -> Fill:
        return self.candidates[self.selected_index]

    def split_by_region(self, shape: tuple[int, int]) -> list[CandidateSet]:
        return [
            CandidateSet(candidates, self.selected_index)
            for candidates in split_fills(self.candidates, shape)
        ]


def get_sort_key(fill: Fill) -> tuple[bool, int, Box]:
    """Regions are numbered in this order, on the page and in the record."""
    return fill.is_speck_group, -fill.area, fill.box


def compute_detail_box(fill: Fill, shape: tuple[int, int]) -> Box:
    """Return a box around the region or, for specks, around a dense part."""
    box = fill.box
    if fill.is_speck_group:
        x, y = fill.label_anchor
        box &= Box(y, x, y + 1, x + 1).expand_by(max(64, max(shape) // 32))
    size = max(box.shape) + 2 * max(MIN_MARGIN, max(box.shape) // 8)
    return box.resize_within(size, size, Box.from_shape(shape))


def split_fills(fills: Sequence[Fill], shape: tuple[int, int]) -> list[tuple[Fill, ...]]:
    """For each region, its part of each of `fills`, which all cover the same pixels."""
    if fills[0].component_count:
        return [tuple(fills)]
    label_map = _RegionLabelMap(fills[0], shape)
    return list(zip(*(label_map.split_fill(fill) for fill in fills), strict=True))


def resolve_overlaps(layers: Sequence[Fill], detected_mask: SparseMask) -> list[Fill | None]:
    """Assign each pixel to the last of `layers` that covers it.

    Returns the visible part of each layer, or None if it is fully occluded. `detected_mask` holds
    the pixels that the detector marked.
    """
    top, left, bottom, right = np.array([layer.box for layer in layers]).reshape(-1, 4).T
    visible: list[Fill | None] = []
    for index, layer in enumerate(layers):
        box, occluded = layer.box, SparseMask()
        near = (top < box.bottom) & (left < box.right) & (bottom > box.top) & (right > box.left)
        for offset in np.flatnonzero(near[index + 1 :]).tolist():
            occluded |= layer.get_overlap(layers[index + 1 + offset])
        visible.append(_get_visible_part(layer, occluded, detected_mask) if occluded else layer)
    return visible


def _get_visible_part(fill: Fill, occluded: SparseMask, detected_mask: SparseMask) -> Fill | None:
    key = id(fill)
    if key not in _VISIBLE_PARTS:
        weakref.finalize(fill, _VISIBLE_PARTS.pop, key, None)
    elif _VISIBLE_PARTS[key][0] == occluded:
        return _VISIBLE_PARTS[key][1]
    _VISIBLE_PARTS[key] = occluded, (part := _subtract_pixels(fill, occluded, detected_mask))
    return part


def _subtract_pixels(fill: Fill, occluded: SparseMask, detected_mask: SparseMask) -> Fill | None:
    masks = ((tile, tile.mask & ~occluded.crop_mask(tile.box)) for tile in fill.tiles)
    if not (tiles := tuple(_crop_tile(tile, mask) for tile, mask in masks if mask.any())):
        return None
    part = replace(fill, tiles=tiles)
    # A later stroke can clear pixels of `detected_mask`, so the stored count bounds the new one.
    min_count, max_count = fill.detected_pixel_count - occluded.area, fill.detected_pixel_count
    detected_count = min(max((part.sparse_mask & detected_mask).area, min_count), max_count)
    part_mask = SparseArray(part.box, part.sparse_mask.crop_mask(part.box))
    patches = (patch for patch in fill.source_patches if part_mask.crop_values(patch.target).any())
    if fill.is_speck_group:
        component_count = sum(_RegionLabelMap(part, part.box.shape).component_counts)
        part = replace(part, component_count=component_count)
    return replace(
        part,
        source_patches=tuple(patches),
        detected_pixel_count=detected_count,
        detector_sha256=fill.detector_sha256 if detected_count else "",
    )


class _RegionLabelMap:
    """The region number of each cell of the image, or zero."""

    def __init__(self, fill: Fill, shape: tuple[int, int]) -> None:
        self._cell_size = cell_size = math.ceil(math.sqrt(shape[0] * shape[1] / MAX_CELLS))
        top, left, bottom, right = fill.box
        self._box = Box(top - top % cell_size, left - left % cell_size, bottom, right)
        cell_mask = max_pool_mask(fill.sparse_mask.crop_mask(self._box), cell_size)
        _, labels, stats, _ = cv2.connectedComponentsWithStats(cell_mask.view(np.uint8))
        sizes = stats[1:, cv2.CC_STAT_AREA] * cell_size**2
        min_area = max(SPECK_AREA_PIXELS, SPECK_AREA_FRACTION * shape[0] * shape[1])
        count = min(MAX_NUMBERED_REGIONS, int(np.count_nonzero(sizes >= min_area)))
        region_labels = np.zeros(len(stats), np.uint8)
        region_labels[1 + np.argsort(-sizes, kind="stable")] = (
            np.arange(len(sizes)).clip(max=count) + 1
        )
        self._labels = region_labels[np.asarray(labels, np.int32)]
        self.component_counts = np.bincount(region_labels[1:])[1:].tolist()

    def _crop_labels(self, box: Box) -> np.ndarray:
        rows, columns = (
            np.r_[span] // self._cell_size for span in box.get_relative_slices(self._box)
        )
        return self._labels[np.ix_(rows, columns)]

    def split_fill(self, fill: Fill) -> list[Fill]:
        if len(self.component_counts) == 1:
            return [replace(fill, component_count=self.component_counts[0])]
        tiles, source_patches = defaultdict(list), defaultdict(list)
        for tile in fill.tiles:
            region_labels = self._crop_labels(tile.box) * tile.mask
            for label in np.unique(region_labels[tile.mask]).tolist():
                tiles[label].append(_crop_tile(tile, region_labels == label))
        for source_patch in fill.source_patches:
            if not (target_box := source_patch.target & self._box).is_empty:
                covered_labels = set(np.unique(self._crop_labels(target_box)).tolist()) - {0}
                # Patches belong to wide regions, not to the specks beside them.
                wide_labels = {n for n in covered_labels if self.component_counts[n - 1] == 1}
                for label in wide_labels or covered_labels:
                    source_patches[label].append(source_patch)
        return [
            replace(
                fill,
                tiles=tuple(tiles[label]),
                source_patches=tuple(source_patches[label]),
                component_count=component_count,
            )
            for label, component_count in enumerate(self.component_counts, start=1)
        ]


def _crop_tile(tile: FillTile, mask: np.ndarray) -> FillTile:
    box = Box.from_mask(mask)
    mask = mask[box.slices].copy()
    std = None if tile.std is None else tile.std[box.slices] * mask
    return FillTile(
        box.translate_by(*tile.box[:2]), mask, tile.pixels[box.slices] * mask[..., None], std
    )
