"""Damage masks of a view, a region or a stroke, for one set of point labels."""

from collections.abc import Generator, Sequence

import cv2
import numpy as np

from icdt.damage.detector import DamageDetector
from icdt.damage.logits import LogitMap
from icdt.damage.point_labels import PointLabel, subsample_labels
from icdt.damage.pyramid import ImagePyramid
from icdt.damage.snap import infer_stroke_labels
from icdt.errors import InputError
from icdt.geometry import Box
from icdt.media.image import Mask
from icdt.settings import DEFAULT_SENSITIVITY, check_range

LOGIT_THRESHOLDS = (3.0, 0.0, -3.0)  # at sensitivities 0, 0.5 and 1
# A margin of one pixel covers the blurred edge, which a fill would otherwise continue.
MARGIN_KERNEL = cv2.getStructuringElement(cv2.MORPH_CROSS, (3, 3))
STEP_SIZE = 512  # of the box that is predicted between two progress updates
INITIAL_SEARCH_RADIUS = 64


class DamageSegmenter:
    """Caches its logits, so a change of sensitivity does not run the network again."""

    def __init__(
        self,
        pyramid: ImagePyramid,
        detector: DamageDetector,
        point_labels: Sequence[PointLabel] = (),
    ) -> None:
        self.pyramid, self.detector, self.point_labels = pyramid, detector, tuple(point_labels)
        height, width = pyramid.box.shape
        for x, y, _ in point_labels:
            if not (0 <= x < width and 0 <= y < height):
                raise InputError(f"The label at ({x:g}, {y:g}) is outside the picture.")
        self.logit_map = LogitMap(pyramid, detector, subsample_labels(point_labels))

    def predict_mask(self, box: Box, sensitivity: float = DEFAULT_SENSITIVITY) -> Mask:
        """The full-size mask in `box`."""
        padded_box = box.expand_by(1) & self.pyramid.box
        logits = self.logit_map.upsample_logits(0, padded_box, self.pyramid.downscale_factor)
        core = (logits > _compute_threshold(sensitivity)).view(np.uint8)
        mask = cv2.dilate(core, MARGIN_KERNEL)[box.get_relative_slices(padded_box)] > 0
        alpha = self.pyramid.image.alpha
        return mask if alpha is None else mask & (alpha[box.slices] > 0)

    def preview_mask(self, box: Box, max_pixels: int, sensitivity: float) -> Mask:
        """The mask in `box`, from one pass at the finest level where it has up to `max_pixels`."""
        for level, pixels in enumerate(self.pyramid.levels):
            level_box = box.downscale_by(self.pyramid.get_scale(level))
            height, width = (max(1, extent) for extent in level_box.shape)
            level_box = level_box.resize_within(height, width, Box.from_shape(pixels.shape))
            if level_box.area <= max_pixels:
                break
        logits = self.logit_map.predict_box(level, level_box)
        logits = self.logit_map.refine_logits(logits, level, level_box)
        return logits > _compute_threshold(sensitivity)

    def iter_predict_tiles(self, sensitivity: float) -> Generator[tuple[float, Box, Mask]]:
        """Yields the fraction done, and each box of the image with its mask."""
        boxes = list(self.pyramid.box.iter_tiles(STEP_SIZE))
        for completed_count, box in enumerate(boxes, 1):
            yield completed_count / len(boxes), box, self.predict_mask(box, sensitivity)

    def segment_region_at(
        self, x: float, y: float, sensitivity: float = DEFAULT_SENSITIVITY
    ) -> tuple[Box, Mask]:
        """Label (x, y) as damage, and return the box and mask of the connected region there."""
        segmenter = self._add_labels([PointLabel(x, y)])
        row, column, image_box = int(y), int(x), self.pyramid.box
        point = Box(row, column, row + 1, column + 1)
        search_box = point.expand_by(INITIAL_SEARCH_RADIUS) & image_box
        while True:
            mask = segmenter.predict_mask(search_box, sensitivity).astype(np.uint8)
            mask[point.get_relative_slices(search_box)] = 1
            seed_point = column - search_box.left, row - search_box.top
            cv2.floodFill(mask, None, seed_point, (2,), flags=8)
            region_mask = mask == 2
            box = Box.from_mask(region_mask).translate_by(search_box.top, search_box.left)
            if (box.expand_by(1) & image_box) | search_box == search_box:
                return box, region_mask[box.get_relative_slices(search_box)].copy()
            search_box = box.expand_by(max(box.shape)) & image_box

    def segment_stroke(self, box: Box, stroke_mask: Mask, sensitivity: float) -> Mask:
        """The damage within `stroke_mask`, which covers `box`."""
        if box.is_empty:
            return stroke_mask
        segmenter = self._add_labels(infer_stroke_labels(self.pyramid, box, stroke_mask))
        return stroke_mask & segmenter.predict_mask(box, sensitivity)

    def _add_labels(self, labels: Sequence[PointLabel]) -> DamageSegmenter:
        return DamageSegmenter(self.pyramid, self.detector, [*self.point_labels, *labels])


def _compute_threshold(sensitivity: float) -> float:
    check_range("Sensitivity", sensitivity, 0, 1)
    return float(np.interp(sensitivity, (0, 0.5, 1), LOGIT_THRESHOLDS))
