"""The connected components of a mask, with their polygons and centre-line lengths."""

from collections.abc import Iterator
from typing import NamedTuple

import cv2
import numpy as np

from icdt.geometry import Box
from icdt.media.image import Mask

SIMPLIFICATION_TOLERANCE = 1.2  # in pixels; removes the staircase, which would add up to 8%

Polygon = list[np.ndarray]  # the exterior ring, then the holes; each is (N, 2) x and y, not closed


class Component(NamedTuple):
    box: Box
    mask: Mask  # within `box`

    def trace_polygons(self) -> list[Polygon]:
        """Follow pixel edges, so that the polygons' area equals the pixel count.

        Parts that touch only at a corner are separate polygons, because GIS programs reject a
        ring that touches itself. With y down, exteriors run anticlockwise and holes clockwise.
        """
        return [part._trace_rings() for part in iter_components(self.mask, self.box, 4)]

    def _trace_rings(self) -> Polygon:
        # At twice the size, each border pixel's centre is nearest to one corner of the grid.
        doubled = self.mask.view(np.uint8).repeat(2, axis=0).repeat(2, axis=1)
        contours, hierarchy = cv2.findContours(doubled, cv2.RETR_CCOMP, cv2.CHAIN_APPROX_SIMPLE)
        rings = []
        for index in np.argsort(hierarchy[0, :, 3], kind="stable"):  # The exterior has no parent.
            corners = (contours[index][:, 0] + 1) // 2 + (self.box.left, self.box.top)
            rings.append(corners[(corners != np.roll(corners, 1, axis=0)).any(axis=1)])
        return rings

    def measure_length(self) -> float:
        """The length of the centre line with all its branches, in pixels."""
        from skimage.morphology import skeletonize  # Importing it loads SciPy.

        skeleton = skeletonize(self.mask).astype(np.uint8)
        contours, _ = cv2.findContours(skeleton, cv2.RETR_LIST, cv2.CHAIN_APPROX_NONE)
        polylines = (cv2.approxPolyDP(entry, SIMPLIFICATION_TOLERANCE, True) for entry in contours)
        # A contour runs along both sides of each branch.
        return max(1.0, sum(cv2.arcLength(polyline, True) for polyline in polylines) / 2)


def iter_components(mask: Mask, box: Box, connectivity: int = 8) -> Iterator[Component]:
    """Yield the components of `mask`, which covers `box`, the largest first."""
    _, labels, stats, _ = cv2.connectedComponentsWithStats(
        mask.view(np.uint8), connectivity=connectivity
    )
    for label in (1 + np.argsort(-stats[1:, cv2.CC_STAT_AREA], kind="stable")).tolist():
        left, top, width, height, _ = stats[label].tolist()
        crop_box = Box(top, left, top + height, left + width)
        yield Component(crop_box.translate_by(*box[:2]), labels[crop_box.slices] == label)
