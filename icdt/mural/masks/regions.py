"""Find clusters of damage, and the regions that are too wide for the network alone."""

from collections.abc import Iterator
from dataclasses import dataclass

import cv2
import numpy as np

from icdt.geometry import Box
from icdt.media.image import Mask
from icdt.mural.inpainting.constraints import SparseArray

CLUSTER_CELL_SIZE = 16
WIDE_REGION_DEPTH = 14  # A region is wide if any pixel is further than this from intact paint.
BORDER_WIDTH = 6  # of an upscaled or repeated fill; the network refines it at full size
COARSE_STRIDE = 2


@dataclass(frozen=True)
class DamageRegion:
    """The wide part of some damage, without the cracks that branch off it."""

    box: Box
    depth: int
    coarse_mask: Mask  # roughly, at every `COARSE_STRIDE`-th pixel of the box

    def crop_mask(self, box: Box) -> Mask:
        mask_crop = np.zeros(box.shape, bool)
        if not (overlap := box & self.box).is_empty:
            rows, columns = (
                np.r_[span] // COARSE_STRIDE for span in overlap.get_relative_slices(self.box)
            )
            mask_crop[overlap.get_relative_slices(box)] = self.coarse_mask[rows][:, columns]
        return mask_crop

    def has_guides(self, guides: SparseArray | None) -> bool:
        return bool(guides and guides.crop_values(self.box)[self.crop_mask(self.box)].any())


def iter_component_boxes(mask: Mask) -> Iterator[Box]:
    """Yield the bounding box of each connected component."""
    stats = cv2.connectedComponentsWithStats(mask.view(np.uint8))[2]
    for left, top, width, height, _ in stats[1:].tolist():
        yield Box(top, left, top + height, left + width)


def max_pool_mask(mask: Mask, cell_size: int) -> Mask:
    """Return whether each cell has any set pixel."""
    rows = np.stack(
        [mask[top : top + cell_size].any(axis=0) for top in range(0, len(mask), cell_size)]
    )
    return np.logical_or.reduceat(rows, range(0, mask.shape[1], cell_size), axis=1)


def iter_cluster_boxes(mask: Mask, box: Box) -> Iterator[Box]:
    """Yield the bounding box of each cluster of nearby components in `box`."""
    dilated_cells = cv2.dilate(
        max_pool_mask(mask[box.slices], CLUSTER_CELL_SIZE).view(np.uint8), np.ones((5, 5), np.uint8)
    )
    for group in iter_component_boxes(dilated_cells.view(bool)):
        yield group.scale_by(CLUSTER_CELL_SIZE).translate_by(box.top, box.left) & box


def iter_wide_regions(mask: Mask, box: Box) -> Iterator[DamageRegion]:
    box = box.expand_by(COARSE_STRIDE) & Box.from_shape(mask.shape)
    coarse_mask = np.ascontiguousarray(mask[box.slices][::COARSE_STRIDE, ::COARSE_STRIDE]).view(
        np.uint8
    )
    eroded = cv2.erode(coarse_mask, _create_disc_kernel(WIDE_REGION_DEPTH // COARSE_STRIDE))
    if not eroded.any():
        return
    dilated = cv2.dilate(coarse_mask, np.ones((3, 3), np.uint8))
    wide_mask = cv2.min(
        cv2.dilate(eroded, _create_disc_kernel(WIDE_REGION_DEPTH // COARSE_STRIDE + 3)), dilated
    )
    _, labels, stats, _ = cv2.connectedComponentsWithStats(wide_mask)
    for label, (left, top, width, height, _) in enumerate(stats[1:].tolist(), start=1):
        component_box = Box(top, left, top + height, left + width)
        component_mask = labels[component_box.slices] == label
        if eroded[component_box.slices][component_mask].any():
            depths = cv2.distanceTransform(coarse_mask[component_box.slices], cv2.DIST_L2, 5)
            depth = COARSE_STRIDE * int(min(depths[component_mask].max(), height + width))
            region_box = component_box.scale_by(COARSE_STRIDE).translate_by(box.top, box.left) & box
            yield DamageRegion(region_box, depth, component_mask)


def erode_border(mask: Mask, box: Box) -> Mask:
    """Return `mask` in `box`, eroded by `BORDER_WIDTH`."""
    padded_box = box.expand_by(BORDER_WIDTH) & Box.from_shape(mask.shape)
    eroded = cv2.erode(mask[padded_box.slices].view(np.uint8), _create_disc_kernel(BORDER_WIDTH))
    return eroded[box.get_relative_slices(padded_box)] > 0


def _create_disc_kernel(radius: int) -> np.ndarray:
    return cv2.getStructuringElement(cv2.MORPH_ELLIPSE, (2 * radius + 1,) * 2)
