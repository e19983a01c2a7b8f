"""Split damage into tiles, each with the scale and the windows at which the network sees it.

The tiles of one group are independent, and treat earlier groups as known pixels.
"""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from math import ceil
from typing import NamedTuple

import numpy as np

from icdt.geometry import Box
from icdt.media.image import Mask
from icdt.mural.inpainting.codec import InpaintingCodec
from icdt.mural.masks.regions import (
    DamageRegion,
    erode_border,
    iter_cluster_boxes,
    iter_component_boxes,
    iter_wide_regions,
)

TARGET_HOLE_DEPTH = 34  # A region is downscaled until its depth is at most this.
# In a smaller image one patch would hold a whole face, so a region may stay deeper.
MIN_DOWNSCALED_SIZE, MAX_HOLE_DEPTH = 120, 80
WIDE_TILE_SIZE = 256
MIN_CONTEXT_SIZE = 4  # A speck then fits a window of 16 pixels, for 0.05 dB less than one of 32.


class ContextWindow(NamedTuple):
    context_box: Box  # It may extend past a small image's edge.
    target_box: Box


@dataclass(frozen=True)
class PlannedTile:
    box: Box
    mask: Mask  # the pixels for which its result is final
    windows: list[list[ContextWindow]]  # in groups of one shape
    downscale_factor: int = 1  # of the windows
    wide_mask: Mask | None = None  # Patch matching covers it. Outside `mask` it is a draft.


def plan_tile_groups(
    unfilled_mask: Mask, box: Box, codec: InpaintingCodec
) -> list[list[PlannedTile]]:
    """The widest regions come first. `unfilled_mask` lies within `box`, and is cleared."""
    tile_groups: dict[tuple[int, int], list[PlannedTile]] = defaultdict(list)
    regions_by_factor = defaultdict(list)
    for region in iter_wide_regions(unfilled_mask, box):
        factor = _compute_downscale_factor(region.depth, min(unfilled_mask.shape))
        regions_by_factor[factor].append(region)
    for factor in sorted(regions_by_factor, reverse=True):
        for group in _group_adjacent_regions(regions_by_factor[factor], WIDE_TILE_SIZE * factor):
            size = min(WIDE_TILE_SIZE, codec.tile_size) * factor
            group_box = Box.from_boxes(region.box for region in group)
            for phase, tile_box in _iter_checkerboard_tiles(group_box, size):
                if tile := _plan_wide_tile(unfilled_mask, tile_box, group, factor, codec):
                    tile_groups[-factor, phase].append(tile)
    for cluster in list(iter_cluster_boxes(unfilled_mask, box)):
        cluster_box = Box.from_mask(unfilled_mask, cluster)
        for phase, tile_box in _iter_checkerboard_tiles(cluster_box, codec.tile_size):
            if not (tile_box := Box.from_mask(unfilled_mask, tile_box)).is_empty:
                tile_groups[0, phase].append(_plan_narrow_tile(unfilled_mask, tile_box, codec))
    return [tile_groups[key] for key in sorted(tile_groups)]


def _compute_downscale_factor(depth: int, image_size: int) -> int:
    return max(
        min(ceil(depth / TARGET_HOLE_DEPTH), image_size // MIN_DOWNSCALED_SIZE),
        ceil(depth / MAX_HOLE_DEPTH),
    )


def _group_adjacent_regions(regions: list[DamageRegion], size: int) -> list[list[DamageRegion]]:
    """Regions that fit into one tile share it, and its patch bank."""
    groups: list[tuple[Box, list[DamageRegion]]] = []
    for region in regions:
        for index, (box, group) in enumerate(groups):
            if max((box | region.box).shape) <= size:
                groups[index] = box | region.box, [*group, region]
                break
        else:
            groups.append((region.box, [region]))
    return [group for _, group in groups]


def _iter_checkerboard_tiles(box: Box, size: int) -> Iterator[tuple[int, Box]]:
    """Yield tiles with a phase from 0 to 3. Adjacent tiles differ in phase."""
    columns = -(-box.shape[1] // size)
    for index, tile in enumerate(box.iter_tiles(size)):
        row, column = divmod(index, columns)
        yield 2 * (row % 2) + column % 2, tile


def _plan_wide_tile(
    unfilled_mask: Mask,
    box: Box,
    regions: list[DamageRegion],
    factor: int,
    codec: InpaintingCodec,
) -> PlannedTile | None:
    wide_mask = np.logical_or.reduce([region.crop_mask(box) for region in regions])
    wide_mask &= unfilled_mask[box.slices]
    if (bounding_box := Box.from_mask(wide_mask)).is_empty:
        return None
    box, wide_mask = bounding_box.translate_by(*box[:2]), wide_mask[bounding_box.slices]
    if factor == 1:
        mask = unfilled_mask[box.slices].copy()
    else:
        mask = wide_mask & erode_border(unfilled_mask, box)
    unfilled_mask[box.slices] &= ~mask
    window = _compute_window(
        box, codec.context_size, codec, Box.from_shape(unfilled_mask.shape), factor
    )
    return PlannedTile(box, mask, [[window]], factor, wide_mask)


def _plan_narrow_tile(unfilled_mask: Mask, box: Box, codec: InpaintingCodec) -> PlannedTile:
    """Use one window or, if their total area is smaller, one for each component."""
    mask, image_box = unfilled_mask[box.slices].copy(), Box.from_shape(unfilled_mask.shape)
    unfilled_mask[box.slices] = False

    def compute_padded_window(target_box: Box) -> ContextWindow:
        context = min(max(max(target_box.shape) // 2, MIN_CONTEXT_SIZE), codec.context_size)
        return _compute_window(target_box, context, codec, image_box)

    single_window = compute_padded_window(box)
    component_boxes = (component.translate_by(*box[:2]) for component in iter_component_boxes(mask))
    windows = list(map(compute_padded_window, component_boxes))
    if sum(window.context_box.area for window in windows) >= single_window.context_box.area:
        windows = [single_window]
    windows_by_shape = defaultdict(list)
    for window in windows:
        windows_by_shape[window.context_box.shape].append(window)
    return PlannedTile(box, mask, list(windows_by_shape.values()))


def _compute_window(
    target_box: Box, context: int, codec: InpaintingCodec, image_box: Box, factor: int = 1
) -> ContextWindow:
    height, width = (
        codec.get_input_size(min(-(-size // factor) + 2 * context, -(-max_size // factor))) * factor
        for size, max_size in zip(target_box.shape, image_box.shape, strict=True)
    )
    top, left, _, _ = target_box.resize_within(height, width, image_box)
    return ContextWindow(Box(top, left, top + height, left + width), target_box)
