"""Detect regions that are too large to reconstruct from the rest of the image."""

from collections.abc import Iterable
from typing import NamedTuple

import cv2
import numpy as np

from icdt.geometry import Box
from icdt.media.image import Mask
from icdt.mural.masks.regions import iter_wide_regions
from icdt.mural.masks.sparse_mask import SparseMask
from icdt.mural.restoration import Fill

# A region is too large if its width reaches both thresholds.
LARGE_PIXELS, LARGE_FRACTION = 64, 1 / 6  # of the image's shorter side


class LargeRegion(NamedTuple):
    box: Box
    mask: Mask  # without the cracks that branch off it
    width: int


def find_large_regions(damage: SparseMask, shape: tuple[int, int]) -> list[LargeRegion]:
    min_width = max(LARGE_PIXELS, LARGE_FRACTION * min(shape))
    # The smallest such region is a quarter disc of radius min_width / 2, in a corner.
    if min(damage.box.shape) < min_width or damage.area < min_width**2 / 8:
        return []
    mask = damage.to_dense_mask(shape)
    return [
        LargeRegion(
            region.box,
            _get_largest_component(region.crop_mask(region.box) & mask[region.box.slices]),
            width,
        )
        for region in iter_wide_regions(mask, damage.box)
        if (width := min(2 * region.depth, *region.box.shape)) >= min_width
    ]


def describe_large_regions(fills: Iterable[Fill], shape: tuple[int, int]) -> list[str]:
    """Return one warning for each region that was painted without evidence and is too large."""
    return [
        f"The loss at x {box.left} to {box.right}, y {box.top} to {box.bottom} is {width} pixels "
        "across, which is too large to reconstruct: its fill is invented. Consider the neutral "
        "treatment."
        for fill in fills
        if fill.constraints.treatment == "paint"
        for box, _, width in find_large_regions(fill.sparse_mask - fill.evidence_mask, shape)
    ]


def _get_largest_component(damage: Mask) -> Mask:
    _, labels, stats, _ = cv2.connectedComponentsWithStats(damage.view(np.uint8))
    return labels == 1 + stats[1:, cv2.CC_STAT_AREA].argmax()
